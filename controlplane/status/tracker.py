"""Every Istio object, how far its latest version has got, and which statuses may need writing. It does no I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.reported import PENDING, StatusCondition
from controlplane.pipeline.compiler import CommitResult, Compiler
from controlplane.sources.kubernetes import StoredObject
from controlplane.status import conditions
from controlplane.status.conditions import StoredStatus
from controlplane.status.replicas import UNREPORTED, Lag, ReplicaRecord, kind_name, tag
from controlplane.status.writer import StatusPatch
from controlplane.translate.checks.no_proxy import is_about_whole_policy

# Most changes are live sooner than this, and then cost one write and not two.
PATIENCE_SECONDS = 1.0
# Replicas that differ for longer than this on what objects lack are not behind one another, but of different versions.
AGREEMENT_SECONDS = 10.0


@dataclass(slots=True)
class TrackedObject:
    """An object with status. `has_acks` says that proxies' answers to its latest change have been collected."""

    stored: StoredObject
    tag: str
    version: int  # Where a replica's watch must have got to, to have seen this content.
    has_acks: bool = False
    waiting_since: float | None = None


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
        self.obstacles = 0
        self.unsettled: dict[ObjectKey, PendingChange] = {}
        self._compiler = compiler
        self._keys: dict[str, ObjectKey] = {}
        self._records: Sequence[ReplicaRecord] = ()
        self._dissenters: set[str] = set()
        self._agreed_at: float | None = None
        self._dirty: dict[ObjectKey, None] = {}
        self._unreported: set[ObjectKey] = set()  # Those that some replica has yet to see.
        self._reminders: dict[ObjectKey, float] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self.unsettled or self._dirty or self._unreported or any(record.lags for record in self._records))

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
        if not before and any(_says(stored, live) for live in conditions.ALL_LIVE):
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

    def committed(self, result: CommitResult, now: float) -> None:
        for located in (*result.appeared, *result.cleared):
            self.touch((diagnostic := located.diagnostic).subject)
            if conditions.holds_back(diagnostic):
                self.obstacles ^= int(tag(f"{diagnostic.subject} {diagnostic.code} {diagnostic.field}"), 16)
        for key in result.reworded:
            self.touch(key)
        if self._compiler.db.serial > 1:
            # The mesh's settings can change what an object means, and so can the arrival of what it lacked.
            self._unsettle((key for key in result.staged if key not in self.unsettled), PendingChange(now))
            cleared = (located.diagnostic for located in result.cleared)
            freed = {diagnostic.subject for diagnostic in cleared if conditions.holds_back(diagnostic)}
            self._unsettle(freed, PendingChange(now, result.staged))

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
        if is_final and not any(map(conditions.is_missing_reference, diagnostics)):
            tracked.waiting_since = None
        else:
            if tracked.waiting_since is None:
                tracked.waiting_since = now
            if now < tracked.waiting_since + PATIENCE_SECONDS:
                self._reminders[key] = tracked.waiting_since + PATIENCE_SECONDS
                return None
        return (*judged, programmed)

    def _programmed(self, key: ObjectKey, tracked: TrackedObject, judged: Sequence[StatusCondition]) -> StatusCondition:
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
        # A replica that has only just started knows nothing against an object that is live.
        is_dry_run = isinstance(policy := self._compiler.value_of(key), AuthorizationPolicy) and policy.is_dry_run
        live = conditions.LIVE_AS_DRY_RUN if is_dry_run else conditions.LIVE
        live = conditions.AT_START if kind_of(key).is_read_at_start else live
        if not lags and (not silent or _says(tracked.stored, *judged, live)):
            return live
        return conditions.of_lags(lags, silent)


def _says(stored: StoredObject, *expected: StatusCondition) -> bool:
    status = StoredStatus(msgspec.json.decode(stored.status))
    return all(status.get(condition.type, stored.generation) == condition for condition in expected)


def _enforced(records: Iterable[ReplicaRecord]) -> set[str]:
    return {name for record in records for name in record.enforced}


def _entries(records: Iterable[ReplicaRecord]) -> set[tuple[str, str, Lag]]:
    return {(record.replica, *entry) for record in records for entry in record.lags.items()}
