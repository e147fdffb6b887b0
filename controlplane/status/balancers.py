"""The status of Services and Ingresses that meshctl balances: what their provider and the compiler say of them."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.reported import PREFIX, PROGRAMMED, Reported, StatusCondition, cleared, patch_body
from controlplane.kube.api import STRATEGIC_MERGE, api_path
from controlplane.model.balancer import ProviderName
from controlplane.pipeline.compiler import Compiler
from controlplane.providers.context import BalancerState
from controlplane.status import conditions
from controlplane.status.writer import StatusPatch, StatusWriter
from controlplane.translate.balancers import balanced_objects

PAUSE_SECONDS = 0.2


class BalancerReporter:
    """Hands the writer each Service and Ingress whose status is out of date. It runs on the replica with the Lease."""

    def __init__(self, writer: StatusWriter, compiler: Compiler) -> None:
        self._writer, self._compiler = writer, compiler
        self._changed = asyncio.Event()

    def wake(self) -> None:
        """Call this when a state or a diagnostic changes."""
        self._changed.set()

    async def run(self, state_of: Callable[[ProviderName, ObjectKey], BalancerState | None]) -> None:
        def make_patch(key: ObjectKey) -> StatusPatch | None:
            if not is_running or (found := objects.value.get(key)) is None:
                return None
            state = state_of(found.provider, key) if found.provider else None
            return None if found.provider and state is None else self._patch(key, found.reported, state, objects.serial)

        objects, is_running = self._compiler.db.watch(self.wake, balanced_objects), True
        try:
            while True:
                self._changed.clear()
                if not objects.has_failed:
                    self._writer.enqueue(filter(make_patch, reversed(objects.value)), make_patch)
                await asyncio.sleep(PAUSE_SECONDS)  # For the watch to show us our own writes.
                await self._changed.wait()
        finally:
            is_running = False  # What is still in the queue is now another replica's to write.
            objects.close()

    def _patch(self, key: ObjectKey, before: Reported, state: BalancerState | None, serial: int) -> StatusPatch | None:
        ours = self._conditions(key, state) if state else []
        wanted = replace(before, conditions=conditions.stamped(ours, before.conditions)) if state else cleared(before)
        if state and state.addresses is not None and not key.is_a(SERVICE):
            wanted = replace(wanted, addresses=state.addresses, own_addresses=state.addresses)
        if set(wanted.conditions) == set(before.conditions) and replace(wanted, conditions=before.conditions) == before:
            return None
        path = api_path(key.group, kind_of(key).plural, key.namespace, key.name)
        # The compiler keeps no generation or version of these kinds. What is to be said stands for the first, and the
        # commit for the second: `before` would not tell a status that was erased from one that we have yet to see.
        return StatusPatch(f"{path}/status", patch_body(key, before, wanted), STRATEGIC_MERGE, (*ours, state), serial)

    def _conditions(self, key: ObjectKey, state: BalancerState) -> list[StatusCondition]:
        status, message = "True" if state.is_programmed else "False", state.message[: conditions.MAX_MESSAGE_LENGTH]
        judged = conditions.of_diagnostics(self._compiler.diagnostics_of(key), is_used=True)
        found = (*judged, StatusCondition(PROGRAMMED, status, state.reason, message))
        return [replace(condition, type=PREFIX + condition.type) for condition in found]
