"""Limits on pushes: how often one proxy is pushed pod churn, and how many large responses are sent at once."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable

BURST = 5
GAP_SECONDS = 0.05
LARGE_BYTES = 8 * 2**10
_HUGE_BYTES = 128 * 2**10
_TURN_SECONDS = 0.25  # A proxy that reads slowly keeps its own copy, and gives up its turn after this long.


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


class LargeWrites:
    """A limit on large responses in flight. gRPC copies each, so a push to every proxy would hold as many copies."""

    def __init__(self) -> None:
        self._large, self._huge = asyncio.Semaphore(48), asyncio.Semaphore(8)

    @contextlib.asynccontextmanager
    async def turn(self, size: int) -> AsyncIterator[None]:
        turns = self._large if size < _HUGE_BYTES else self._huge
        await turns.acquire()
        is_ours = True

        def give_up() -> None:
            nonlocal is_ours
            if is_ours:
                is_ours = False
                turns.release()

        timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, give_up)
        try:
            yield
        finally:
            timer.cancel()
            give_up()
