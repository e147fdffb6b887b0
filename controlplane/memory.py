"""Sets the garbage collector and the allocator for pushes, which make much that is short-lived."""

import asyncio
import ctypes
import gc
from collections.abc import Callable

from controlplane.idle import wait_until_idle

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_COLLECTION_SECONDS = 120


def tune() -> None:
    gc.set_threshold(1_000_000)  # Loading makes many objects, and next to no garbage.
    # glibc would give each large response's pages back to the kernel, and fault them in again for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
        mallopt(_M_ARENA_MAX, 1)  # Or each of gRPC's threads keeps free memory that no other can use.


async def collect_garbage(activity: Callable[[], int]) -> None:
    """Run this once everything is loaded. `activity` changes while anything is pushed."""
    gc.freeze()
    # What lives until a push is acknowledged would otherwise count as old, and set off a full collection mid-push.
    gc.set_threshold(100_000)
    while True:
        await asyncio.sleep(_COLLECTION_SECONDS)
        await wait_until_idle(activity, _COLLECTION_SECONDS)
        gc.collect()  # A stream that has ended leaves cycles.
