"""What the compiler says of each Gateway API object, and which objects a commit gave another meaning."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.gatewayapi.status import Status
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.reported import ACCEPTED, RESOLVED_REFS, StatusCondition
from controlplane.incremental import Watch
from controlplane.pipeline.compiler import Compiler
from controlplane.status.replicas import tag
from controlplane.translate.checks.gatewayapi.status import status_of


class StatusChange(NamedTuple):
    """`causes` are the edits that changed an object's conditions, or None if only its counts or addresses changed."""

    key: ObjectKey
    causes: frozenset[ObjectKey] | None


class CompiledStatuses:
    """A watch on `status_of` for each object, so that a commit costs only the statuses that it changes.

    `obstacles` is a checksum of the Gateways that are ours and of all that is refused or unresolved. Two replicas
    differ in it while one has seen a route, but not yet its Gateway, grant or backend.
    """

    def __init__(self, compiler: Compiler) -> None:
        self.obstacles = 0
        self._compiler = compiler
        self._watches: dict[ObjectKey, Watch[Status | None]] = {}
        self._statuses: dict[ObjectKey, Status] = {}
        self._changed: dict[ObjectKey, None] = {}

    def get(self, key: ObjectKey) -> Status | None:
        """None if the object is not ours."""
        return self._statuses.get(key)

    def has_failed(self, key: ObjectKey) -> bool:
        return key in self._watches and self._watches[key].has_failed

    def committed(self, staged: Iterable[ObjectKey]) -> list[StatusChange]:
        for key in staged:
            if (kind := kind_of(key)).is_gateway_api and kind.has_status:
                self._follow(key)
        changed, self._changed = self._changed, {}
        return [self._take(key) for key in changed]

    def _follow(self, key: ObjectKey) -> None:
        self._note(key)
        if self._compiler.value_of(key) is None:
            if watch := self._watches.pop(key, None):
                watch.close()
        elif key not in self._watches:
            self._watches[key] = self._compiler.db.watch(functools.partial(self._note, key), status_of, key)

    def _note(self, key: ObjectKey) -> None:
        self._changed[key] = None

    def _take(self, key: ObjectKey) -> StatusChange:
        before, watch = self._statuses.pop(key, None), self._watches.get(key)
        now = watch.value if watch and not watch.has_failed else None
        if now:
            self._statuses[key] = now
        if [*_conditions(before)] == [*_conditions(now)]:
            return StatusChange(key, None)
        self.obstacles ^= _checksum(key, before) ^ _checksum(key, now)
        return StatusChange(key, watch.causes if watch else frozenset())


def _conditions(status: Status | None) -> Iterator[tuple[object, StatusCondition]]:
    """Each with the listener or the parent that it is about."""
    if status:
        yield from ((None, condition) for condition in status.conditions)
        yield from ((listener.name, condition) for listener in status.listeners for condition in listener.conditions)
        yield from ((parent.ref, condition) for parent in status.parents for condition in parent.conditions)


def _checksum(key: ObjectKey, status: Status | None) -> int:
    # A route that is in order counts for nothing, or replicas would disagree for as long as routes keep coming.
    counted = [
        (place, condition.type, condition.reason)
        for place, condition in _conditions(status)
        if condition.type in (ACCEPTED, RESOLVED_REFS) and (place is None or condition.status != "True")
    ]
    return int(tag(f"{key} {counted}"), 16) if counted else 0
