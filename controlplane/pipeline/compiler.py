"""The compiler as its users see it: objects in, snapshots and diagnostics out. It does no I/O."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from controlplane.config.diagnostics import Diagnostic, Severity
from controlplane.config.keys import POD, ObjectKey
from controlplane.config.kinds import Changes, Origin, kind_of
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.incremental import Database, Index, Watch
from controlplane.model.auth_policy import DiscoveredKeys
from controlplane.model.demand import Demand
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.pipeline.discovery_filter import DiscoveryFilter
from controlplane.pipeline.gateway import gateway_snapshot
from controlplane.pipeline.node import node_snapshot
from controlplane.pipeline.quarantine import Quarantine
from controlplane.pipeline.sidecar import sidecar_snapshot
from controlplane.translate.checks import findings, has_checks
from controlplane.translate.registry.workloads import proxy_with
from controlplane.translate.tables import (
    BY_KIND,
    CLOCK,
    DEMANDS,
    DEPLOYMENT_FAILURES,
    DISCOVERED_KEYS,
    PODS,
    SECRETS,
    SETTINGS,
)
from controlplane.xds.resources import Snapshot

_EXPIRIES = Index(SECRETS, lambda secret: [] if secret.expires is None else [(None, secret.expires)])


class Located(NamedTuple):
    diagnostic: Diagnostic
    file: str | None
    line: int | None


class CommitResult(NamedTuple):
    appeared: list[Located]
    cleared: list[Located]
    staged: frozenset[ObjectKey]
    reworded: list[ObjectKey]  # Objects with a problem that stays, and has another hint.


class Compiler:
    """Compiles objects into each proxy's snapshot, and into diagnostics.

    A watch that changes has as its `causes` the edited objects that were behind that, and none for churn. Without
    `checks_objects`, diagnostics that span objects are not looked for.
    """

    def __init__(self, settings: CompilerSettings, on_error: Callable[[str, Exception], None] | None = None) -> None:
        self.db = Database(on_error)
        self.db.stage(SETTINGS, None, settings)
        self.checks_objects = True
        self.discovery_filter = DiscoveryFilter(settings.namespace, on_error)
        self.quarantine = Quarantine(self.db, self._stage_row)
        self._of_bugs: dict[ObjectKey, Diagnostic] = {}
        self.staged: set[ObjectKey] = set()
        self._undiagnosed: set[ObjectKey] = set()
        self._of_form: dict[ObjectKey, tuple[Diagnostic, ...]] = {}
        self._origins: dict[ObjectKey, Origin] = {}
        self._existing: set[ObjectKey] = set()
        self._findings: dict[ObjectKey, Watch[tuple[Diagnostic, ...]]] = {}
        self._reported: dict[ObjectKey, list[Located]] = {}

    def stage(self, changes: Changes) -> None:
        """Take these at the next commit. None deletes an object."""
        self.stage_taken(self.discovery_filter.take(changes))

    def stage_taken(self, changes: Changes) -> None:
        """The same, for changes that have been through `discovery_filter`."""
        for key, parsed in changes.items():
            value = parsed.value if parsed else None
            if key.group_kind in BY_KIND:
                self._stage_row(key, value)
            self.staged.add(key)
            self._of_form.pop(key, None)
            self._origins.pop(key, None)
            self._existing.discard(key)
            if parsed and parsed.diagnostics:
                self._of_form[key] = parsed.diagnostics
            if parsed and parsed.origin:
                self._origins[key] = parsed.origin
            if value is not None and has_checks(key) and self.checks_objects:
                self._existing.add(key)

    def _stage_row(self, key: ObjectKey, value: object) -> None:
        # Pod, endpoint and node churn names no cause, and the first commit has no proxy to reach.
        is_traced = self.db.serial > 0 and not kind_of(key).churns
        self.db.stage(BY_KIND[key.group_kind], key, value, key if is_traced else None)

    def commit(self) -> CommitResult:
        """Bring every watched snapshot up to date, and say how the diagnostics changed."""
        self.quarantine.commit(self.staged)
        for key in self.staged:
            if key in self._existing and key not in self._findings:
                self._findings[key] = self.db.watch(functools.partial(self._undiagnosed.add, key), findings, key)
            elif key not in self._existing and key in self._findings:
                self._findings.pop(key).close()
        earlier_bugs, self._of_bugs = self._of_bugs, self.quarantine.diagnostics()
        outcome = CommitResult([], [], frozenset(self.staged), [])
        for key in sorted(self.staged.union(self._undiagnosed, earlier_bugs, self._of_bugs)):
            before, now = self._reported.pop(key, []), self._diagnose(key)
            if now:
                self._reported[key] = now
            outcome.appeared.extend(_only_in(now, before))
            outcome.cleared.extend(_only_in(before, now))
            hints = {located.diagnostic.problem: located.diagnostic.hint for located in before}
            if any(hints.get(found.problem, found.hint) != found.hint for found, _, _ in now):
                outcome.reworded.append(key)
        self.staged.clear()
        self._undiagnosed.clear()
        return outcome

    def watch(self, proxy: Proxy, on_change: Callable[[], None] = lambda: None, stream: int = 0) -> Watch[Snapshot]:
        if proxy.role == "sidecar":
            return self.db.watch(on_change, sidecar_snapshot, proxy, stream)
        return self.db.watch(on_change, gateway_snapshot if proxy.is_gateway else node_snapshot, proxy)

    def stage_demand(self, stream: int, demand: Demand | None) -> None:
        """Take this at the next commit, for the snapshot that is watched with this stream's number."""
        self.db.stage(DEMANDS, stream, demand)

    def stage_keys(self, url: str, keys: DiscoveredKeys | None) -> None:
        """Take this at the next commit, as what the OpenID discovery document at this URL leads to."""
        self.db.stage(DISCOVERED_KEYS, url, keys)

    def stage_undeployed(self, gateway: ObjectKey, reason: str | None) -> None:
        """Take this at the next commit, as why the Gateway's own proxies are not as it asks."""
        self.db.stage(DEPLOYMENT_FAILURES, gateway, reason)

    def stage_time(self, now: float) -> bool:
        """Take this as the time at the next commit. Says whether a certificate has expired since the last."""
        last = self.db.peek(CLOCK, None) or now
        self.db.stage(CLOCK, None, now)
        return any(last <= moment < now for moment in self.db.find(_EXPIRIES, None))

    def watch_pod(self, identity: PodIdentity, on_change: Callable[[], None]) -> Watch[Proxy | None]:
        return self.db.watch(on_change, proxy_with, identity)

    def workload_id(self, identity: PodIdentity) -> str:
        pod = self.db.peek(PODS, POD.key(identity.namespace, identity.name))
        return pod.workload_id if pod else ""

    def diagnostics(self) -> Iterator[Located]:
        for key in sorted(self._reported):
            yield from self._reported[key]

    def unread(self) -> list[Located]:
        """The errors in the input of which no version could ever be read."""
        found = (located for key in sorted(self.discovery_filter.unread) for located in self._reported.get(key, ()))
        return [located for located in found if located.diagnostic.code.severity is Severity.ERROR]

    def diagnostics_of(self, key: ObjectKey) -> list[Diagnostic]:
        return [located.diagnostic for located in self._reported.get(key, ())]

    def value_of(self, key: ObjectKey) -> object:
        """An object's compiled value, or None if nothing of it is compiled."""
        return self.db.peek(BY_KIND[key.group_kind], key) if key.group_kind in BY_KIND else None

    def readers_of(
        self, keys: Collection[ObjectKey], watches: Sequence[Watch[Snapshot]]
    ) -> dict[ObjectKey, tuple[int, ...]]:
        """For each object, the positions of the snapshots that it may have shaped."""
        compiled = [key for key in keys if key.group_kind in BY_KIND]
        rows = [(BY_KIND[key.group_kind], key) for key in compiled]
        return dict(zip(compiled, self.db.dependents(rows, watches), strict=True))

    def _diagnose(self, key: ObjectKey) -> list[Located]:
        found = self._of_form.get(key, ())
        if key in self._findings and not self._findings[key].has_failed:
            found += self._findings[key].value
        if key in self._of_bugs:
            found = (self._of_bugs[key], *found)
        origin = self._origins.get(key)
        return [
            Located(diagnostic, origin and origin.file, origin and origin.line(diagnostic.path)) for diagnostic in found
        ]


def _only_in(these: list[Located], those: list[Located]) -> list[Located]:
    """The diagnostics that only the first list has. One that has only moved to another line is the same one."""
    known = {located.diagnostic.problem for located in those}
    found = {located.diagnostic.problem: located for located in these}
    return [located for problem, located in found.items() if problem not in known]
