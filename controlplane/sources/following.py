"""For the sources that fetch whatever the compiler asks for."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from controlplane.incremental import Database, Query

K = TypeVar("K")
V = TypeVar("V")


async def follow_each(
    db: Database,
    wanted: Query[[], dict[K, V]],
    follow: Callable[[K, V], Coroutine[Any, Any, None]],
    forget: Callable[[K], None],
) -> None:
    """Runs `follow` for each entry of the query's result, and anew if its value changes. If it goes, `forget`."""
    changed = asyncio.Event()
    following: dict[K, tuple[V, asyncio.Task[None]]] = {}
    with contextlib.closing(db.watch(changed.set, wanted)) as watch:
        async with asyncio.TaskGroup() as tasks:
            while True:
                entries = {} if watch.has_failed else watch.value
                for key in [key for key, (value, _) in following.items() if entries.get(key) != value]:
                    following.pop(key)[1].cancel()
                    if key not in entries:
                        forget(key)
                for key in entries.keys() - following.keys():
                    following[key] = entries[key], tasks.create_task(follow(key, entries[key]))
                await changed.wait()
                changed.clear()
