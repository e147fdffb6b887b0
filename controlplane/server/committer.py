"""Runs the compiler on the event loop, and logs what it has to say."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping

from controlplane.config.diagnostics import Code, Severity
from controlplane.config.keys import FILE, KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.kinds import Changes, kind_of
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.incremental import Watch
from controlplane.model.auth_policy import DiscoveredKeys
from controlplane.model.demand import Demand
from controlplane.model.proxy import Proxy
from controlplane.pipeline.compiler import CommitResult, Compiler, Located
from controlplane.pipeline.hold import Hold
from controlplane.server import metrics
from controlplane.xds.resources import Snapshot

log = logging.getLogger(__name__)

CLOCK_SECONDS = 60.0  # How often certificates are compared with the time.
_LEVELS = {Severity.ERROR: logging.ERROR, Severity.WARNING: logging.WARNING, Severity.INFO: logging.INFO}


class Committer:
    """The compiler's driver. It commits as soon as the loop is free, so changes are batched only while that is busy."""

    def __init__(self, settings: CompilerSettings) -> None:
        self.compiler = Compiler(settings, _log_bug)
        self.ready = asyncio.Event()
        self.obstacles = ["not every source has been read yet"]  # Why `ready` is not set.
        self.on_commit: Callable[[CommitResult], None] = lambda _: None
        self._hold = Hold(settings, _log_bug)
        self._hold_timer: asyncio.TimerHandle | None = None
        self._scheduled: asyncio.Handle | None = None
        self._is_loaded = self._has_demands = False
        self._undeployed: Mapping[str, str] = {}
        self._policy_log = PolicyLog(self.compiler.discovery_filter.settings_key)
        self._diagnostics = {severity: metrics.DIAGNOSTICS.labels(severity) for severity in Severity}
        metrics.HELD_EDITS.set_function(lambda: len(self._hold.held))

    def publish(self, changes: Changes) -> None:
        loop = asyncio.get_running_loop()
        taken = self.compiler.discovery_filter.take(changes)
        self._policy_log.note(changes, taken)
        try:
            admitted = self._hold.admit(taken, loop.time())
        except Exception as error:
            _log_bug("the hold", error)
            admitted = {**self._hold.abandon(), **taken}
        for key in taken.keys() - admitted.keys():
            log.info("holding an edit that would leave a route without its destination", extra={"object": str(key)})
        if self._hold_timer is None and (deadline := self._hold.deadline) is not None:
            # uvloop's clock counts milliseconds, and may otherwise wake us just short of the deadline.
            self._hold_timer = loop.call_at(deadline + 0.002, self._end_holds)
        self.compiler.stage_taken(admitted)
        if changes or admitted:
            self._commit_soon()

    def publish_demand(self, stream: int, demand: Demand | None) -> None:
        self.compiler.stage_demand(stream, demand)
        self._has_demands = True
        self._commit_soon()

    def publish_keys(self, url: str, keys: DiscoveredKeys | None) -> None:
        self.compiler.stage_keys(url, keys)
        self._commit_soon()

    def publish_undeployed(self, reasons: Mapping[str, str]) -> None:
        """Takes all of them, each by its Gateway's NAMESPACE/NAME."""
        before, self._undeployed = self._undeployed, reasons
        for name, _ in before.items() ^ reasons.items():
            namespace, _, gateway = name.partition("/")
            self.compiler.stage_undeployed(KUBERNETES_GATEWAY.key(namespace, gateway), reasons.get(name))
            self._commit_soon()

    def commit_demands(self) -> None:
        """For a request that waits for them."""
        if self._has_demands:
            self._commit()

    def _commit_soon(self) -> None:
        if self._is_loaded and not self._scheduled:
            self._scheduled = asyncio.get_running_loop().call_soon(self._commit)

    def watch(self, proxy: Proxy, on_change: Callable[[], None], stream: int) -> Watch[Snapshot]:
        watch = self.compiler.watch(proxy, on_change, stream)
        if self.compiler.quarantine.has_work():  # An object is compiled only once some proxy needs it.
            self._commit()
        return watch

    def uncommitted(self) -> Collection[ObjectKey]:
        return self.compiler.staged.union(self._hold.held)

    def _end_holds(self) -> None:
        self._hold_timer = None
        self.publish({})

    def open(self) -> None:
        """Nothing is compiled or served before every source's first list is in: config would be missing."""
        self._is_loaded = True
        self._read_clock()
        self._commit()

    def _read_clock(self) -> None:
        if self.compiler.stage_time(time.time()):
            self._commit_soon()
        asyncio.get_running_loop().call_later(CLOCK_SECONDS, self._read_clock)

    def _commit(self) -> None:
        if self._scheduled:
            self._scheduled.cancel()
        self._scheduled, self._has_demands = None, False
        may_open = self._is_loaded and not self.ready.is_set() and not self.compiler.discovery_filter.unread
        if may_open:
            self._hold.open()
        with metrics.COMMIT_SECONDS.time():
            result = self.compiler.commit()
        self.on_commit(result)
        for located in result.cleared:
            self._count(located.diagnostic.code, -1)
            log.info("a problem is gone", extra={"cleared": located.diagnostic.code, **_place(located)})
        for located in result.appeared:
            diagnostic = located.diagnostic
            self._count(diagnostic.code, 1)
            details = {"code": diagnostic.code, **_place(located), "hint": diagnostic.hint}
            log.log(_LEVELS[diagnostic.code.severity], "%s", diagnostic.message, extra=details)
        if may_open:
            self.obstacles = []
            self.ready.set()
        elif not self.ready.is_set():
            # Proxies keep the config that they have, which is safer than one that lacks some of the policies.
            before, self.obstacles = self.obstacles, [*map(_describe, self.compiler.unread())]
            for reason in self.obstacles:
                if reason not in before:
                    log.error("not ready", extra={"reason": reason})

    def _count(self, code: Code, change: int) -> None:
        self._diagnostics[code.severity].inc(change)
        if code is Code.INTERNAL_ERROR:
            metrics.INTERNAL_ERRORS.inc(change)


def _describe(located: Located) -> str:
    diagnostic = located.diagnostic
    place = ":".join(str(part) for part in (located.file, located.line) if part)
    subject = "" if diagnostic.subject.is_a(FILE) else str(diagnostic.subject)
    text = ": ".join(filter(None, (place, subject, diagnostic.field, diagnostic.message)))
    return f"{text} ({diagnostic.hint})" if diagnostic.hint else text


def _place(located: Located) -> dict[str, object]:
    diagnostic = located.diagnostic
    return {"object": str(diagnostic.subject), "field": diagnostic.field, "file": located.file, "line": located.line}


def _log_bug(query: str, error: Exception) -> None:
    metrics.COMPILER_ERRORS.inc()
    log.error("a bug raised while compiling", extra={"query": query[:300]}, exc_info=error)


class PolicyLog:
    """Logs each security policy that goes out of force, whatever its source, and the mesh's settings if they do."""

    def __init__(self, settings: ObjectKey) -> None:
        self._settings = settings
        self._files: dict[ObjectKey, str | None] = {}  # Of all that are in force.

    def note(self, written: Changes, taken: Changes) -> None:
        """`written` is what a source published, and `taken` what the mesh's settings made of that."""
        for key, parsed in taken.items():
            if not kind_of(key).is_security_policy and key != self._settings:
                continue
            if parsed:
                self._files[key] = parsed.origin.file if parsed.origin else None
            elif key in self._files:
                details = {"object": str(key), "file": self._files.pop(key)}
                if key == self._settings:
                    log.warning("the mesh's settings are gone; the defaults apply", extra=details)
                else:
                    is_deleted = key in written and written[key] is None
                    reason = "it was deleted" if is_deleted else "discoverySelectors leave out its namespace"
                    log.warning("a security policy is gone", extra=details | {"reason": reason})
