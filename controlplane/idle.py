"""Work that can wait is done in the pauses between pushes."""

import asyncio
from collections.abc import Callable

IDLE_CHECK_SECONDS = 0.04


async def wait_until_idle(activity: Callable[[], int], patience: float) -> None:
    """Wait until `activity` stands still, or for `patience` seconds."""
    loop = asyncio.get_running_loop()
    deadline, before = loop.time() + patience, None
    while before != activity() and loop.time() < deadline:
        before = activity()
        await asyncio.sleep(IDLE_CHECK_SECONDS)
