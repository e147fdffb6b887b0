"""While pods churn, a proxy's pushes are spaced out. Each costs the same however many changes it carries."""

import asyncio
import math
from collections.abc import Callable

BURST = 5
GAP_SECONDS = 0.05


class Pace:
    """The first changes after a rest are pushed at once. Later ones share a push, and wait at most a gap for it."""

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
