"""When status is worked out and written: in the pauses between pushes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Protocol

from controlplane.config.keys import ObjectKey
from controlplane.idle import IDLE_CHECK_SECONDS, wait_until_idle
from controlplane.kube.client import KubeClient
from controlplane.pipeline.compiler import CommitResult, Compiler
from controlplane.sources.stored import StoredObject
from controlplane.status.enforcement import Enforcement
from controlplane.status.proxy_acks import ConnectedProxy, ProxyAcks
from controlplane.status.record import UNREPORTED, Lag, ReplicaRecord
from controlplane.status.replicas import Replicas
from controlplane.status.tracker import PendingChange, StatusTracker
from controlplane.status.writer import StatusWriter

log = logging.getLogger(__name__)

# Proxies that lost a control plane try again within this long. Until then, having none that lag means nothing.
START_SECONDS = 3.0
MAX_LULL_WAIT_SECONDS = 0.5
# For this long after a change, answers are looked for at every lull. Otherwise it is once in `IDLE_SECONDS`.
EAGER_SECONDS = 3.0
IDLE_SECONDS = 1.0
WRITES_PER_SECOND = 100
PROXIES_AT_ONCE = 50


class Streams(Protocol):
    @property
    def activity(self) -> int:
        """Changes while anything is pushed or acknowledged."""

    def connections(self) -> Iterable[ConnectedProxy]: ...

    def unsettled(self) -> Iterable[ConnectedProxy]: ...


class Commits(Protocol):
    compiler: Compiler
    ready: asyncio.Event

    def uncommitted(self) -> Collection[ObjectKey]:
        """The objects whose latest version the compiler has not taken up."""


class StatusReporter:
    def __init__(
        self,
        client: KubeClient,
        roster: Replicas,
        commits: Commits,
        streams: Streams,
        count_write: Callable[[str], None],
    ) -> None:
        self._roster, self._commits, self._streams = roster, commits, streams
        self._board = StatusTracker(commits.compiler)
        self._enforcement = Enforcement(commits.compiler)
        self._writer = StatusWriter(client, self._board, count_write)
        self._loop = asyncio.get_running_loop()
        self._changed, self._may_write = asyncio.Event(), asyncio.Event()
        self._changed_at = 0.0

    def observe(self, key: ObjectKey, stored: StoredObject | None) -> None:
        if self._board.observe(key, stored, self._loop.time()):
            self._note_change()

    def committed(self, outcome: CommitResult) -> None:
        self._commits.compiler.traces_causes = True  # From the second commit on: the first has no proxy to reach.
        self._board.committed(outcome, self._loop.time())
        self._enforcement.committed(outcome)
        if outcome.appeared or outcome.cleared or not self._board.unsettled.keys().isdisjoint(outcome.staged):
            self._note_change()

    def _note_change(self) -> None:
        self._changed_at = self._loop.time()
        self._changed.set()

    async def run(self) -> None:
        await self._commits.ready.wait()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_repeat(self._write))
                started_by = self._loop.time() + START_SECONDS
                while self._loop.time() < started_by:
                    await self._roster.exchange(ReplicaRecord(self._roster.replica))
                    await asyncio.sleep(IDLE_SECONDS)
                await _repeat(self._report)
        finally:
            await self._roster.leave()

    async def _report(self) -> None:
        await self._lull()
        self._changed.clear()
        board, uncommitted = self._board, self._commits.uncommitted()
        seen, obstacles = dict(board.seen), board.obstacles
        unsettled = {key: change for key, change in board.unsettled.items() if key not in uncommitted}
        lags, spent = await self._survey(unsettled)
        lags |= dict.fromkeys(uncommitted, UNREPORTED)
        tagged = {board.objects[key].tag: lag for key, lag in lags.items() if key in board.objects}
        enforced = self._enforcement.by_unlabelled(each.proxy for each in self._streams.connections())
        record = ReplicaRecord(self._roster.replica, seen, tagged, obstacles, enforced)
        if (others := await self._roster.exchange(record)) is not None:
            board.learn([record, *others], self._loop.time())
            board.surveyed(unsettled, lags)
            self._may_write.set()
        await asyncio.sleep(min(10 * spent, IDLE_SECONDS))  # However large the mesh, surveys take little of our time.
        await self._rest()

    async def _survey(self, unsettled: Mapping[ObjectKey, PendingChange]) -> tuple[dict[ObjectKey, Lag], float]:
        """Also returns the seconds that it took, without the pauses."""
        started = time.thread_time()
        survey = ProxyAcks(self._commits.compiler, unsettled, self._loop.time())
        for number, connected in enumerate(self._streams.unsettled(), 1):
            survey.add(connected)
            if number % PROXIES_AT_ONCE == 0:
                paused = time.thread_time()
                await asyncio.sleep(0)
                started += time.thread_time() - paused
        return survey.lags(self._board.objects), time.thread_time() - started

    async def _rest(self) -> None:
        is_eager = self._loop.time() < self._changed_at + EAGER_SECONDS and self._board.is_waiting
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * IDLE_CHECK_SECONDS if is_eager else IDLE_SECONDS):
                await self._changed.wait()

    async def _write(self) -> None:
        await self._may_write.wait()
        self._may_write.clear()
        while self._roster.is_writer and (count := await self._writer.write_batch()):
            await asyncio.sleep(count / WRITES_PER_SECOND)
            await self._lull()

    async def _lull(self) -> None:
        await wait_until_idle(lambda: self._streams.activity, MAX_LULL_WAIT_SECONDS)


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await step()
        except Exception:  # Proxies must be served whatever goes wrong here.
            log.exception("a bug raised while reporting status")
            await asyncio.sleep(IDLE_SECONDS)
