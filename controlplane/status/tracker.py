"""Every object with status, how far its latest version has got, and which statuses may need writing. It does no I/O."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from controlplane.config.diagnostics import Code
from controlplane.config.gatewayapi.features import ClassDefinition
from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.keys import GATEWAY_CLASS, ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.reported import PENDING, PROGRAMMED, StatusCondition
from controlplane.pipeline.compiler import CommitResult, Compiler
from controlplane.sources.stored import StoredObject
from controlplane.status import conditions, gateway_api
from controlplane.status.compiled import CompiledStatuses
from controlplane.status.conditions import StoredStatus
from controlplane.status.replicas import UNREPORTED, Lag, ReplicaRecord, kind_name, tag
from controlplane.status.writer import StatusPatch
from controlplane.translate.checks.no_proxy import is_about_whole_policy

# Most changes are live sooner than this, and then cost one write and not two.
PATIENCE_SECONDS = 1.0
# Replicas that differ for longer than this on what objects lack are not behind one another, but of different versions.
AGREEMENT_SECONDS = 10.0
# Every new route changes its Gateway's status, which is written once in this long at most.
GATEWAY_SECONDS = 0.25


@dataclass(slots=True)
class TrackedObject:
    """An object with status. `has_acks` says that proxies' answers to its latest change have been collected."""

    stored: StoredObject
    tag: str
    version: int  # Where a replica's watch must have got to, to have seen this content.
    is_compiled: bool = False
    has_acks: bool = False
    waiting_since: float | None = None
    written_at: float = -math.inf


@dataclass(frozen=True, slots=True)
class PendingChange:
    """A change that this replica's proxies may lack. It takes effect along with the objects in `rides_on`."""

    since: float
    rides_on: frozenset[ObjectKey] = frozenset()


class StatusTracker:
    """Works out each object's conditions from its diagnostics and the replicas' records."""

    def __init__(self, compiler: Compiler) -> None:
        self.objects: dict[ObjectKey, TrackedObject] = {}
        self.seen: dict[str, int] = {}
        self.unsettled: dict[ObjectKey, PendingChange] = {}
        self._compiler, self._compiled = compiler, CompiledStatuses(compiler)
        self._definition: ClassDefinition | None = None
        self._obstacles = 0
        self._keys: dict[str, ObjectKey] = {}
        self._records: Sequence[ReplicaRecord] = ()
        self._dissenters: set[str] = set()
        self._agreed_at: float | None = None
        self._dirty: dict[ObjectKey, None] = {}
        self._unreported: set[ObjectKey] = set()  # Those that some replica has yet to see.
        self._reminders: dict[ObjectKey, float] = {}

    @property
    def obstacles(self) -> int:
        return self._obstacles ^ self._compiled.obstacles

    @property
    def is_waiting(self) -> bool:
        is_due = self.unsettled or self._dirty or self._unreported or self._reminders
        return bool(is_due or any(record.lags for record in self._records))

    def define_classes(self, definition: ClassDefinition) -> None:
        self._definition = definition
        self.touch(*(key for key in self.objects if key.is_a(GATEWAY_CLASS)))

    def observe(self, key: ObjectKey, stored: StoredObject | None, now: float) -> bool:
        """Returns whether more than the status changed."""
        before = self.objects.get(key)
        if stored is None:
            self._forget(key)
            return True
        # Within one kind, a later write has a greater resourceVersion.
        version = int(stored.resource_version) if stored.resource_version.isdecimal() else 0
        self.seen[kind_name(key)] = max(self.seen.get(kind_name(key), 0), version)
        if before and stored.has_content_of(before.stored):
            before.stored = stored
            self.touch(key)
            return False
        tracked = self.objects[key] = TrackedObject(stored, tag(key), version)
        self._keys[tracked.tag] = key
        self.touch(key)
        # After a restart, what was live stays so.
        if not before and _is_live(key, stored):
            tracked.has_acks = self._compiler.db.serial == 0
        if not tracked.has_acks:
            self.unsettled[key] = PendingChange(self.unsettled[key].since if key in self.unsettled else now)
        return True

    def _forget(self, key: ObjectKey) -> None:
        if tracked := self.objects.pop(key, None):
            self._keys.pop(tracked.tag, None)
        for by_key in (self.unsettled, self._dirty, self._reminders):
            by_key.pop(key, None)
        self._unreported.discard(key)

    def committed(self, result: CommitResult, now: float) -> list[ObjectKey]:
        """Returns the Gateway API's objects that have something new to say, whatever proxies answer."""
        for tracked in filter(None, map(self.objects.get, result.staged)):
            tracked.is_compiled = True
        changes = self._compiled.committed(result.staged)
        self.touch(*(change.key for change in changes))
        for located in (*result.appeared, *result.cleared):
            self.touch((diagnostic := located.diagnostic).subject)
            if conditions.holds_back(diagnostic):
                self._obstacles ^= int(tag(f"{diagnostic.subject} {diagnostic.code} {diagnostic.field}"), 16)
        for key in result.reworded:
            self.touch(key)
        if self._compiler.db.serial > 1:
            # The mesh's settings can change what an object means, and so can the arrival of what it lacked.
            self._unsettle((key for key in result.staged if key not in self.unsettled), PendingChange(now))
            cleared = (located.diagnostic for located in result.cleared)
            freed = {diagnostic.subject for diagnostic in cleared if conditions.holds_back(diagnostic)}
            self._unsettle(freed, PendingChange(now, result.staged))
            for key, causes in changes:
                if causes and (causes := causes - {key}):
                    earlier = self.unsettled.get(key, PendingChange(now))
                    self._unsettle([key], PendingChange(now, earlier.rides_on | causes))
        return [change.key for change in changes]

    def _unsettle(self, keys: Iterable[ObjectKey], change: PendingChange) -> None:
        for key in keys:
            if tracked := self.objects.get(key):
                tracked.has_acks, self.unsettled[key] = False, change

    def note_acks(self, changes: Mapping[ObjectKey, PendingChange], lagging: Collection[ObjectKey]) -> None:
        """Proxies' answers to these changes have been collected. An object that has changed since then waits again."""
        for key, change in changes.items():
            if self.unsettled.get(key) is change:
                if not self.objects[key].has_acks:
                    self.objects[key].has_acks = True
                    self.touch(key)
                if key not in lagging:
                    del self.unsettled[key]

    def learn(self, records: Sequence[ReplicaRecord], now: float) -> None:
        """Take the records of all live replicas, this one's first."""
        # One that has seen a VirtualService but not yet its Gateway takes it to affect no proxy.
        dissenters = {record.replica for record in records if record.obstacles != records[0].obstacles}
        if not dissenters or self._agreed_at is None:
            self._agreed_at = now
        elif now >= self._agreed_at + AGREEMENT_SECONDS:
            dissenters = set()
        if (records, dissenters) != (self._records, self._dissenters):
            tags = {name for _, name, _ in _entries(records) ^ _entries(self._records)}
            tags |= _enforced(records) ^ _enforced(self._records)
            self.touch(*self._unreported, *filter(None, map(self._keys.get, tags)))
            self._records, self._dissenters = records, dissenters
        for key in [key for key, time in self._reminders.items() if time <= now]:
            self.touch(key)
            del self._reminders[key]

    def touch(self, *keys: ObjectKey) -> None:
        for key in keys:
            if key in self.objects:
                self._dirty.pop(key, None)
                self._dirty[key] = None

    def take_dirty(self) -> Iterable[ObjectKey]:
        """The objects whose status may have to change, the newest last."""
        dirty, self._dirty = self._dirty, {}
        return dirty

    def patch(self, key: ObjectKey, now: float) -> StatusPatch | None:
        if key in self.objects and kind_of(key).is_gateway_api:
            return self._gateway_api_patch(key, self.objects[key], now)
        if key not in self.objects or (ours := self.conditions(key, now)) is None:
            return None
        stored = self.objects[key].stored
        status = StoredStatus(msgspec.json.decode(stored.status)).patch(ours, stored.generation)
        return StatusPatch.of(stored, status) if status else None

    def conditions(self, key: ObjectKey, now: float) -> tuple[StatusCondition, ...] | None:
        """What its status should say, or None if it is too early to tell."""
        tracked = self.objects[key]
        if not tracked.has_acks:
            return None
        self._unreported.discard(key)
        diagnostics, is_used = self._compiler.diagnostics_of(key), self._compiler.value_of(key) is not None
        if not (is_used or diagnostics):
            return ()  # The mesh's settings leave its namespace out, so it is somebody else's.
        if any(tracked.tag in record.enforced for record in self._records):
            diagnostics = [diagnostic for diagnostic in diagnostics if not is_about_whole_policy(diagnostic)]
        judged = conditions.of_diagnostics(diagnostics, is_used)
        programmed = self._programmed(key, tracked, judged) if is_used else conditions.UNUSED
        if programmed.status == "True":
            programmed = conditions.of_acknowledged(diagnostics, programmed)
        # What an object refers to may be further down in the same `kubectl apply`.
        is_final = programmed.reason not in (PENDING, conditions.NO_PROXY)
        is_waiting = not is_final or any(map(conditions.is_missing_reference, diagnostics))
        return None if self._is_patient(key, is_waiting, now) else (*judged, programmed)

    def _is_patient(self, key: ObjectKey, is_waiting: bool, now: float) -> bool:
        """Whether an object has been waiting for so short a time that the reason is not worth a write."""
        tracked = self.objects[key]
        if not is_waiting:
            tracked.waiting_since = None
            self._reminders.pop(key, None)
            return False
        if tracked.waiting_since is None:
            tracked.waiting_since = now
        if is_patient := now < tracked.waiting_since + PATIENCE_SECONDS:
            self._reminders[key] = tracked.waiting_since + PATIENCE_SECONDS
        return is_patient

    def _gateway_api_patch(self, key: ObjectKey, tracked: TrackedObject, now: float) -> StatusPatch | None:
        if not tracked.is_compiled or self._compiled.has_failed(key):
            return None
        if gateway_api.has_listeners(key) and now < tracked.written_at + GATEWAY_SECONDS:
            self._reminders[key] = tracked.written_at + GATEWAY_SECONDS
            return None
        self._unreported.discard(key)
        stored, status = tracked.stored, self._compiled.get(key)
        before = msgspec.json.decode(stored.status) or {}
        programmed = self._acknowledged(key, tracked) if status else conditions.LIVE
        merge = gateway_api.StatusMerge(before, stored.generation, programmed)
        fields = merge.patch(key, status, self._definition)
        if self._is_patient(key, merge.is_pending, now):
            # A route says at once whether it is accepted. A Gateway must not seem to fail at every edit.
            if gateway_api.has_listeners(key):
                return None
            fields = gateway_api.StatusMerge(before, stored.generation, conditions.SENT).patch(key, status, None)
        if not fields:
            return None
        tracked.written_at = now
        return StatusPatch.of(stored, fields)._replace(generation=(stored.generation, status))

    def _acknowledged(self, key: ObjectKey, tracked: TrackedObject) -> StatusCondition:
        """Programmed, for whatever the compiler finds valid in a Gateway API object."""
        for diagnostic in self._compiler.diagnostics_of(key):
            if diagnostic.code is Code.INTERNAL_ERROR:  # What is compiled may be an earlier version.
                return StatusCondition(PROGRAMMED, "False", diagnostic.code, conditions.shortened(diagnostic.message))
        if not tracked.has_acks:
            return conditions.SENT
        lags, silent = self._lags(key, tracked)
        return conditions.of_lags(lags, silent) if lags or silent else conditions.LIVE

    def _lags(self, key: ObjectKey, tracked: TrackedObject) -> tuple[list[Lag], list[str]]:
        """What the replicas have against an object, and those that cannot yet tell."""
        lags = [record.lags[tracked.tag] for record in self._records if tracked.tag in record.lags]
        silent = [
            record.replica
            for record in self._records
            if record.seen.get(kind_name(key), -1) < tracked.version
            or record.lags.get(tracked.tag) == UNREPORTED
            or record.replica in self._dissenters
        ]
        if silent:
            self._unreported.add(key)
        return lags, silent

    def _programmed(self, key: ObjectKey, tracked: TrackedObject, judged: Sequence[StatusCondition]) -> StatusCondition:
        lags, silent = self._lags(key, tracked)
        # A replica that has only just started knows nothing against an object that is live.
        is_dry_run = isinstance(policy := self._compiler.value_of(key), AuthorizationPolicy) and policy.is_dry_run
        live = conditions.LIVE_AS_DRY_RUN if is_dry_run else conditions.LIVE
        live = conditions.AT_START if kind_of(key).is_read_at_start else live
        if not lags and (not silent or _says(tracked.stored, *judged, live)):
            return live
        return conditions.of_lags(lags, silent)


def _is_live(key: ObjectKey, stored: StoredObject) -> bool:
    if kind_of(key).is_gateway_api:
        return gateway_api.says_programmed(msgspec.json.decode(stored.status) or {}, stored.generation)
    return any(_says(stored, live) for live in conditions.ALL_LIVE)


def _says(stored: StoredObject, *expected: StatusCondition) -> bool:
    status = StoredStatus(msgspec.json.decode(stored.status))
    return all(status.get(condition.type, stored.generation) == condition for condition in expected)


def _enforced(records: Iterable[ReplicaRecord]) -> set[str]:
    return {name for record in records for name in record.enforced}


def _entries(records: Iterable[ReplicaRecord]) -> set[tuple[str, str, Lag]]:
    return {(record.replica, *entry) for record in records for entry in record.lags.items()}
