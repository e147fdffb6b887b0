"""The status of objects: how far proxies have acknowledged them. It is worked out between pushes."""

import asyncio
import logging
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

from controlplane.config.gatewayapi.features import ClassDefinition
from controlplane.config.keys import POD, ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.config.kubernetes.pod import Pod
from controlplane.idle import IDLE_CHECK_SECONDS, wait_at_most, wait_until_idle
from controlplane.model.proxy import Proxy
from controlplane.model.value import Labels
from controlplane.pipeline.compiler import CommitResult, Compiler
from controlplane.sources.stored import StoredObject
from controlplane.status.proxy_acks import ConnectedProxy, ProxyAcks
from controlplane.status.replicas import UNREPORTED, Lag, ReplicaRecord, Replicas, tag
from controlplane.status.tracker import PendingChange, StatusTracker
from controlplane.status.writer import StatusPatch, StatusWriter
from controlplane.translate.checks.no_proxy import SecurityPolicy, is_about_whole_policy, selection_of

log = logging.getLogger(__name__)

# Proxies that lost a control plane try again within this long. Until then, having none that lag means nothing.
START_SECONDS = 3.0
MAX_IDLE_WAIT_SECONDS = 0.5
# For this long after a change, answers are looked for in every pause. Otherwise it is once in `IDLE_SECONDS`.
EAGER_SECONDS = 3.0
IDLE_SECONDS = 1.0
PROXIES_AT_ONCE = 50


class Streams(Protocol):
    """What status needs of the ADS service."""

    @property
    def activity(self) -> int:
        """Changes while anything is pushed or acknowledged."""

    def connections(self) -> Iterable[ConnectedProxy]: ...

    def unsettled(self) -> Iterable[ConnectedProxy]: ...


class Commits(Protocol):
    """What status needs of the committer."""

    compiler: Compiler
    ready: asyncio.Event

    def uncommitted(self) -> Collection[ObjectKey]:
        """The objects whose latest version the compiler has not taken up."""

    def publish_undeployed(self, reasons: Mapping[str, str]) -> None: ...


class StatusReporter:
    """Asks this replica's proxies what they lack, tells the other replicas, and hands the writer what has changed."""

    def __init__(self, writer: StatusWriter, replicas: Replicas, commits: Commits, streams: Streams) -> None:
        self._writer, self._replicas, self._commits, self._streams = writer, replicas, commits, streams
        self.undeployed: Callable[[], dict[str, str]] = dict
        self._tracker = StatusTracker(commits.compiler)
        self._enforcement = Enforcement(commits.compiler)
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._changed_at = 0.0
        self._knows_replicas = False

    def observe(self, key: ObjectKey, stored: StoredObject | None) -> None:
        if self._tracker.observe(key, stored, self._loop.time()):
            self._note_change()
        elif kind_of(key).is_gateway_api:  # The next write may have waited for the watch to show the last.
            self._write_now([key])

    def define_classes(self, definition: ClassDefinition) -> None:
        self._tracker.define_classes(definition)
        self._note_change()

    def committed(self, result: CommitResult) -> None:
        changed = self._tracker.committed(result, self._loop.time())
        self._write_now(changed)
        self._enforcement.committed(result)
        if changed or result.appeared or result.cleared or not self._tracker.unsettled.keys().isdisjoint(result.staged):
            self._note_change()

    def _write_now(self, keys: Iterable[ObjectKey]) -> None:
        """Without waiting for a pause between pushes. Under a burst, the keys just stay with the tracker."""
        if self._knows_replicas and self._replicas.is_writer and not self._writer.is_busy:
            self._writer.enqueue(keys, self._patch)

    def _note_change(self) -> None:
        self._changed_at = self._loop.time()
        self._changed.set()

    async def run(self) -> None:
        await self._commits.ready.wait()
        try:
            started_by = self._loop.time() + START_SECONDS
            while self._loop.time() < started_by:
                await self._replicas.exchange(ReplicaRecord(self._replicas.name))
                await asyncio.sleep(IDLE_SECONDS)
            while True:
                try:
                    await self._report()
                except Exception:  # Proxies must be served whatever goes wrong here.
                    log.exception("a bug raised while reporting status")
                    await asyncio.sleep(IDLE_SECONDS)
        finally:
            await self._replicas.leave()

    async def _report(self) -> None:
        await wait_until_idle(lambda: self._streams.activity, MAX_IDLE_WAIT_SECONDS)
        self._changed.clear()
        tracker, uncommitted = self._tracker, self._commits.uncommitted()
        seen, obstacles = dict(tracker.seen), tracker.obstacles
        unsettled = {key: change for key, change in tracker.unsettled.items() if key not in uncommitted}
        lags, spent = await self._collect_acks(unsettled)
        lags |= dict.fromkeys(uncommitted, UNREPORTED)
        tagged = {tracker.objects[key].tag: lag for key, lag in lags.items() if key in tracker.objects}
        enforced = self._enforcement.by_unlabelled(stream.proxy for stream in self._streams.connections())
        record = ReplicaRecord(self._replicas.name, seen, tagged, obstacles, enforced, self.undeployed())
        if (others := await self._replicas.exchange(record)) is not None:
            # The leader, which deploys Gateways' proxies, need not be the replica that writes status.
            self._commits.publish_undeployed(dict(ChainMap(record.undeployed, *(own.undeployed for own in others))))
            tracker.learn([record, *others], self._loop.time())
            tracker.note_acks(unsettled, lags)
            self._knows_replicas = True
            if self._replicas.is_writer:
                self._writer.enqueue(tracker.take_dirty(), self._patch)
        await asyncio.sleep(min(10 * spent, IDLE_SECONDS))  # However large the mesh, this takes little of our time.
        await self._rest()

    async def _collect_acks(self, unsettled: Mapping[ObjectKey, PendingChange]) -> tuple[dict[ObjectKey, Lag], float]:
        """The objects that lag, and the seconds that it took to find them, without the pauses."""
        started = time.thread_time()
        acks = ProxyAcks(self._commits.compiler, unsettled, self._loop.time())
        for number, connected in enumerate(self._streams.unsettled(), 1):
            acks.add(connected)
            if number % PROXIES_AT_ONCE == 0:
                paused = time.thread_time()
                await asyncio.sleep(0)
                started += time.thread_time() - paused
        return acks.lags(self._tracker.objects), time.thread_time() - started

    async def _rest(self) -> None:
        is_waiting = self._tracker.is_waiting or self._writer.is_busy
        is_eager = is_waiting and self._loop.time() < self._changed_at + EAGER_SECONDS
        await wait_at_most(2 * IDLE_CHECK_SECONDS if is_eager else IDLE_SECONDS, self._changed.wait())

    def _patch(self, key: ObjectKey) -> StatusPatch | None:
        if self._replicas.is_writer:
            return self._tracker.patch(key, self._loop.time())
        self._tracker.touch(key)  # For when this replica is the writer again.
        return None


class Enforcement:
    """Policies that no pod with the proxy's label enforces. A proxy that was started by hand may still do so."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._unenforced: set[ObjectKey] = set()

    def committed(self, result: CommitResult) -> None:
        self._unenforced -= {located.diagnostic.subject for located in result.cleared}
        for key in {located.diagnostic.subject for located in (*result.appeared, *result.cleared)}:
            if any(map(is_about_whole_policy, self._compiler.diagnostics_of(key))):
                self._unenforced.add(key)

    def by_unlabelled(self, proxies: Iterable[Proxy]) -> frozenset[str]:
        """The tags of those that select the pod of one of these connected proxies."""
        if not self._unenforced:
            return frozenset()
        connected = defaultdict[str, set[Labels]](set)
        for proxy in proxies:
            pod = self._compiler.value_of(POD.key(proxy.namespace, proxy.name))
            if isinstance(pod, Pod) and pod.no_proxy and proxy.node is None:
                connected[proxy.namespace].add(pod.labels)

        def is_enforced(key: ObjectKey) -> bool:
            if not (connected and isinstance(policy := self._compiler.value_of(key), SecurityPolicy)):
                return False
            selection = selection_of(self._compiler.db, policy)
            namespaces = [selection.namespace] if selection.namespace else connected
            return any(
                selection.selects(namespace, labels)
                for namespace in namespaces
                for labels in connected.get(namespace, ())
            )

        return frozenset(map(tag, filter(is_enforced, self._unenforced)))
