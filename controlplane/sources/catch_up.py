"""Publishes what several watches missed in an outage as one change."""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Changes, Parsed
from controlplane.sources.parsing import Publish
from controlplane.sources.stored import Observe, Writes

# A kind that stays unreadable holds back the others for this long.
PATIENCE_SECONDS = 20.0


class WatchEvents(NamedTuple):
    """What a list or a watch has just brought."""

    writes: Writes
    changes: Changes


class CatchUp:
    """A buffer that publishes what several kinds missed in an outage as one change. Times are the event loop's.

    Their watches come back seconds apart, and a route must not arrive that long before its subset.
    """

    def __init__(self, publish: Publish, observe: Observe) -> None:
        self._publish, self._observe = publish, observe
        self._behind: dict[Hashable, float] = {}
        self._kept: list[WatchEvents] = []
        self._kept_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def staleness(self) -> float:
        """0 while all that is published is current, and otherwise the seconds since it last was."""
        times = [*self._behind.values(), *([self._kept_since] if self._kept else [])]
        return asyncio.get_running_loop().time() - min(times) if times else 0

    def is_behind(self, reflector: Hashable) -> bool:
        return reflector in self._behind

    def fall_behind(self, reflector: Hashable, since: float) -> None:
        self._behind.setdefault(reflector, since)

    def arrive(self, reflector: Hashable) -> None:
        self._behind.pop(reflector, None)
        if not self._behind:
            self.release()

    def tell(self, reflector: Hashable, events: WatchEvents) -> None:
        if not self._kept and reflector in self._behind:
            self._kept_since = min(self._behind.values())
            self._timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self.release)
        self._kept.append(events)
        if self._timer is None:
            self.release()

    def release(self) -> None:
        if self._timer:
            self._timer.cancel()
        kept, self._kept, self._timer = self._kept, [], None
        changes: dict[ObjectKey, Parsed | None] = {}
        for events in kept:
            for write in events.writes:
                self._observe(*write)
            changes.update(events.changes)
        if changes:
            self._publish(changes)
