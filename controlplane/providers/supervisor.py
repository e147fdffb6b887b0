"""Starts each provider once there is work for it, and keeps the faults of one from the mesh and from the others."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import Callable

from controlplane.config.keys import ObjectKey
from controlplane.errors import UserError
from controlplane.incremental import Database
from controlplane.model.balancer import ProviderName
from controlplane.providers.context import BalancerState, Installation, ProviderContext
from controlplane.translate.balancers import is_needed

log = logging.getLogger(__name__)

RESTART_SECONDS = 5.0
_MODULES = {
    ProviderName.GATEWAY: "controlplane.providers.envoy.gateway",
    ProviderName.HAPROXY: "controlplane.providers.haproxy",
    ProviderName.NODE: "controlplane.providers.envoy.node",
    ProviderName.OVN: "controlplane.providers.ovn.provider",
}


class Supervisor:
    def __init__(self, db: Database, installation: Installation, on_report: Callable[[], None]) -> None:
        self._db, self._installation, self._on_report = db, installation, on_report
        self._states: dict[ProviderName, dict[ObjectKey, BalancerState]] = {}

    def state(self, provider: ProviderName, key: ObjectKey) -> BalancerState | None:
        return self._states.get(provider, {}).get(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for provider in ProviderName:
                    tasks.create_task(self._supervise(provider))
        finally:
            self._states.clear()

    async def _supervise(self, provider: ProviderName) -> None:
        changed = asyncio.Event()
        with contextlib.closing(self._db.watch(changed.set, is_needed, provider)) as needed:
            while needed.has_failed or not needed.value:
                await changed.wait()
                changed.clear()
        while True:
            await self._run(provider)
            await asyncio.sleep(RESTART_SECONDS)

    async def _run(self, provider: ProviderName) -> None:
        def take_report() -> None:
            for key, state in context.states.items():
                if self.state(provider, key) != state:
                    details = {"object": str(key), "reason": state.reason, "detail": state.message}
                    level = logging.INFO if state.is_programmed else logging.WARNING
                    log.log(level, "a load balancer has a new state", extra=details)
            self._states[provider] = context.states
            self._on_report()

        with contextlib.closing(ProviderContext(self._db, provider, self._installation, take_report)) as context:
            try:
                await importlib.import_module(_MODULES[provider]).run(context)
            except Exception as error:
                is_bug = not isinstance(error, UserError)
                log.error("a provider has stopped", extra={"provider": provider, "error": str(error)}, exc_info=is_bug)
                reason = "InternalError" if is_bug else "ProviderFailed"
                with contextlib.suppress(Exception):  # The bug may be in compiling them.
                    context.report(dict.fromkeys(context.balancers, BalancerState(False, reason, str(error))))
