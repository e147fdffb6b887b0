"""Waits that give up after a while."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

IDLE_CHECK_SECONDS = 0.04


async def wait_at_most(seconds: float | None, awaited: Awaitable[object]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaited


async def wait_until_idle(activity: Callable[[], int], patience: float) -> None:
    """For work that can wait for a pause between pushes: until `activity` stands still, or for `patience` seconds."""
    loop = asyncio.get_running_loop()
    deadline, before = loop.time() + patience, None
    while before != activity() and loop.time() < deadline:
        before = activity()
        await asyncio.sleep(IDLE_CHECK_SECONDS)
