"""Large responses take turns. gRPC copies each, so sending one to every proxy at once would hold as many copies."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

LARGE_BYTES = 8 * 2**10
_HUGE_BYTES = 128 * 2**10
_TURN_SECONDS = 0.25  # A proxy that reads slowly keeps its own copy, and gives up its turn after this long.


class LargeWrites:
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
