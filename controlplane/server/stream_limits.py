"""Limits on streams: when a new one is served, and how often it is pushed pod churn.

New streams take turns to have their config compiled and their certificate signed, and after each `SLICE_SECONDS` of
those the loop does everything else. A turn ends with that work, not with the proxy's answer, so none holds up the next.
"""

import asyncio
import collections
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Hashable

from controlplane.model.proxy import Proxy
from controlplane.server import metrics

SLICE_SECONDS = 0.005
_NEXT_IN_LINE = 16
# Each stream puts its proxy in debt for this long, or for a multiple of the time that its turn took if that is more.
MIN_DEBT_SECONDS = 0.5
DEBT_FOR_WORK = 10
# A proxy waits while it owes more than the first, and never owes more than the second.
FREE_DEBT_SECONDS, MAX_DEBT_SECONDS = 5.0, 20.0
MAX_STREAMS_OF_PROXY = 16

BURST = 5
GAP_SECONDS = 0.05

_Name = tuple[str, str]


class TooManyStreams(Exception):
    pass


class StreamLimiter:
    """The limits on how many streams a proxy has, and how often it may open one.

    One for each port, so that a name which anyone may claim does not count against the pod that has it.
    """

    def __init__(self) -> None:
        self._front_of_queue = asyncio.Semaphore(_NEXT_IN_LINE)
        self._slice_ends_at = math.inf
        self._streams = collections.Counter[_Name]()
        self._in_debt_until = collections.OrderedDict[Hashable, float]()

    @contextlib.asynccontextmanager
    async def admit(self, proxy: Proxy) -> AsyncIterator[None]:
        """Lasts as long as the stream. The turn lasts until the block first waits."""
        name = proxy.namespace, proxy.name
        if self._streams[name] >= MAX_STREAMS_OF_PROXY:
            raise TooManyStreams(f"the proxy already has {MAX_STREAMS_OF_PROXY} streams")
        self._streams[name] += 1
        try:
            with metrics.WAITING_STREAMS.track_inprogress():
                await self.throttle(name)
                async with self._front_of_queue:
                    while time.monotonic() >= self._slice_ends_at:
                        await asyncio.sleep(0)
            self._slice_ends_at = min(self._slice_ends_at, time.monotonic() + SLICE_SECONDS)
            asyncio.get_running_loop().call_soon(self._end_turn, name, time.thread_time())
            yield
        finally:
            self._streams[name] -= 1
            if not self._streams[name]:
                del self._streams[name]

    async def throttle(self, name: Hashable) -> None:
        """Waits if whoever has this name has come too often."""
        while (wait := self._debt(name) - FREE_DEBT_SECONDS) > 0:
            await asyncio.sleep(wait + 0.002)
        self._charge(name, MIN_DEBT_SECONDS)

    def _debt(self, name: Hashable) -> float:
        return max(self._in_debt_until.get(name, 0) - time.monotonic(), 0)

    def _charge(self, name: Hashable, seconds: float) -> None:
        self._in_debt_until[name] = time.monotonic() + min(self._debt(name) + seconds, MAX_DEBT_SECONDS)
        self._in_debt_until.move_to_end(name)
        while self._in_debt_until and not self._debt(next(iter(self._in_debt_until))):
            self._in_debt_until.popitem(last=False)

    def _end_turn(self, name: _Name, started: float) -> None:
        self._slice_ends_at = math.inf
        if (more := DEBT_FOR_WORK * (time.thread_time() - started) - MIN_DEBT_SECONDS) > 0:
            self._charge(name, more)


class PushRateLimiter:
    """The rate limit on one proxy's pushes.

    The first changes after a rest are pushed at once. Later ones share a push, and wait at most a gap for it.
    """

    __slots__ = ("_is_waiting", "_loop", "_push", "_rested_at")

    def __init__(self, loop: asyncio.AbstractEventLoop, push: Callable[[], None]) -> None:
        self._loop, self._push = loop, push
        self._rested_at = -math.inf  # When the whole burst is allowed again.
        self._is_waiting = False

    def push_soon(self) -> None:
        if self._is_waiting:
            return
        now = self._loop.time()
        self._rested_at = max(self._rested_at, now) + GAP_SECONDS
        # A wait of under a millisecond is rounding, and finer than uvloop's clock.
        if (due := self._rested_at - BURST * GAP_SECONDS) > now + 0.001:
            self._is_waiting = True
            self._loop.call_at(due, self._end_wait)
        else:
            self._push()

    def _end_wait(self) -> None:
        self._is_waiting = False
        self._push()
