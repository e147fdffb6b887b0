"""Writes on each Service and Ingress what its provider and the compiler say of it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.config.kubernetes.reported import ANNOTATION, OWN_ADDRESSES, PREFIX, Reported, ReportedCondition
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index, query
from controlplane.kube.api import reason_of, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.balancer import ProviderName
from controlplane.model.names import is_dns_name
from controlplane.pipeline.compiler import Compiler
from controlplane.providers.context import BalancerState
from controlplane.status import conditions
from controlplane.translate.frontends.ingress.paths import provider_of_class
from controlplane.translate.tables import INGRESSES, SERVICES

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.2
RETRY_SECONDS = 5.0
_WRITES_PER_SECOND = 50
_STATUS_PATHS = {
    "Service": "/api/v1/namespaces/{}/services/{}/status",
    "Ingress": "/apis/networking.k8s.io/v1/namespaces/{}/ingresses/{}/status",
}
_SERVICES = Index[None, Service](
    SERVICES, lambda each: [(None, each)] if each.exposure or each.reported.conditions else []
)
_INGRESSES = Index[None, Ingress](INGRESSES, lambda each: [(None, each)])


class _Subject(NamedTuple):
    """One with no `provider` has been ours, and has yet to be cleared."""

    provider: ProviderName | None
    reported: Reported


@query
def _subjects(db: Database) -> dict[ObjectKey, _Subject]:
    found = {
        each.meta.key: _Subject(each.exposure.provider if each.exposure else None, each.reported)
        for each in db.find(_SERVICES, None)
    }
    for each in db.find(_INGRESSES, None):
        if (provider := provider_of_class(db, each.class_name)) or each.reported.conditions:
            found[each.meta.key] = _Subject(provider, each.reported)
    return found


def _patch(key: ObjectKey, before: Reported, wanted: Reported) -> dict[str, Any]:
    if key.is_a(SERVICE):
        gone = [{"type": each.type, "$patch": "delete"} for each in before.conditions if not wanted.conditions]
        return {"status": {"conditions": [*msgspec.to_builtins(wanted.conditions), *gone]}}
    addresses = [{"hostname" if is_dns_name(each) else "ip": each} for each in wanted.addresses]
    text = msgspec.json.encode(wanted.conditions).decode() if wanted.conditions else None
    metadata = {"annotations": {ANNOTATION: text, OWN_ADDRESSES: " ".join(wanted.own_addresses) or None}}
    if wanted.addresses == before.addresses:
        return {"metadata": metadata}
    # Another controller may have written its own since we last looked.
    unchanged = {"resourceVersion": before.version} if before.version else {}
    return {"metadata": metadata | unchanged, "status": {"loadBalancer": {"ingress": addresses or None}}}


def _cleared(before: Reported) -> Reported:
    others = tuple(each for each in before.addresses if each not in before.own_addresses)
    return replace(before, conditions=(), addresses=others, own_addresses=())


class BalancerReporter:
    def __init__(self, client: KubeClient, compiler: Compiler) -> None:
        self._client, self._compiler = client, compiler
        self._changed = asyncio.Event()
        self._failures: dict[ObjectKey, str] = {}

    def wake(self) -> None:
        """Call this when a state or a diagnostic changes."""
        self._changed.set()

    async def run(self, state_of: Callable[[ProviderName, ObjectKey], BalancerState | None]) -> None:
        with contextlib.closing(self._compiler.db.watch(self.wake, _subjects)) as subjects:
            while True:
                self._changed.clear()
                failures = {}
                for key in () if subjects.has_failed else list(subjects.value):
                    if subject := subjects.value.get(key):
                        state = state_of(subject.provider, key) if subject.provider else None
                        if reason := await self._write(key, subject, state):
                            failures[key] = reason
                            if self._failures.get(key) != reason:
                                details = {"object": str(key), "error": reason}
                                log.warning("cannot write status; retrying", extra=details)
                self._failures = failures
                await asyncio.sleep(PAUSE_SECONDS)  # For the watch to show us our own writes.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_SECONDS if failures else None):
                        await self._changed.wait()

    def _wanted(self, key: ObjectKey, before: Reported, state: BalancerState) -> Reported:
        status = "True" if state.is_programmed else "False"
        said = conditions.of_diagnostics(self._compiler.diagnostics_of(key), is_used=True)
        programmed = conditions.Condition(
            conditions.PROGRAMMED, status, state.reason, state.message[: conditions.MAX_MESSAGE_LENGTH]
        )
        since = {(each.type, each.status): each.last_transition_time for each in before.conditions}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        written = [
            ReportedCondition(PREFIX + name, status, str(reason), message, since.get((PREFIX + name, status)) or now)
            for name, status, reason, message in (*said, programmed)
        ]
        if key.is_a(SERVICE) or state.addresses is None:
            return replace(before, conditions=tuple(written))
        return replace(before, conditions=tuple(written), addresses=state.addresses, own_addresses=state.addresses)

    async def _write(self, key: ObjectKey, subject: _Subject, state: BalancerState | None) -> str | None:
        """Returns why it failed."""
        before = subject.reported
        if subject.provider and state is None:
            return None
        wanted = self._wanted(key, before, state) if state else _cleared(before)
        if set(wanted.conditions) == set(before.conditions) and replace(wanted, conditions=before.conditions) == before:
            return None
        path = _STATUS_PATHS[key.kind].format(key.namespace, key.name)
        failure = None
        try:
            await self._client.send("PATCH", path, _patch(key, before, wanted))
        except API_FAILURES as error:
            if status_of(error) not in (404, 409):  # The watch will tell us more.
                failure = reason_of(error)
        await asyncio.sleep(1 / _WRITES_PER_SECOND)
        return failure
