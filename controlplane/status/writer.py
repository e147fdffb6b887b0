"""Writes statuses that differ from what they should be, a few at a time."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.kube.api import MERGE, reason_of, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.sources.stored import StoredObject
from controlplane.status.conditions import StoredStatus
from controlplane.status.tracker import StatusTracker

log = logging.getLogger(__name__)

BATCH_SIZE = 16
RETRY_SECONDS = 5.0
# However often somebody undoes our write, an object is written this many times in `RETRY_SECONDS` at most.
MAX_REWRITES = 5


class _Write(NamedTuple):
    key: ObjectKey
    stored: StoredObject
    status: dict[str, Any]


class StatusWriter:
    def __init__(self, client: KubeClient, board: StatusTracker, count: Callable[[str], None]) -> None:
        self._client, self._board, self._count = client, board, count
        self._complaints: dict[GroupKind, int] = {}
        self._refused_until: dict[GroupKind, float] = {}
        self._recent: dict[tuple[ObjectKey, int], list[str]] = {}
        self._recent_until = 0.0

    async def write_batch(self) -> int:
        """Returns how many writes it tried."""
        batch: list[_Write] = []
        while len(batch) < BATCH_SIZE and (key := self._board.next_dirty()):
            batch += filter(None, [self._plan(key, asyncio.get_running_loop().time())])
            await asyncio.sleep(0)  # After a restart there are thousands to compare, and pushes come first.
        await asyncio.gather(*map(self._write, batch))
        return len(batch)

    def _plan(self, key: ObjectKey, now: float) -> _Write | None:
        if now >= self._recent_until:
            self._recent, self._recent_until = {}, now + RETRY_SECONDS
        stored = self._board.objects[key].stored
        replaced = self._recent.get((key, stored.generation), [])
        if len(replaced) >= MAX_REWRITES or stored.resource_version in replaced:
            self._board.remind(key, self._recent_until)  # If the watch shows us our own write first, that does too.
            return None
        if now < self._refused_until.get(key.group_kind, 0):
            self._board.remind(key, self._refused_until[key.group_kind])
            return None
        ours = self._board.conditions(key, now)
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if ours is None or not (status := StoredStatus(stored.status).patch(ours, stored.generation, time)):
            return None
        self._recent[key, stored.generation] = [*replaced, stored.resource_version]
        return _Write(key, stored, status)

    async def _write(self, write: _Write) -> None:
        # The version makes it fail if the object or another writer's condition has changed, which the watch then shows.
        patch = {"metadata": {"resourceVersion": write.stored.resource_version}, "status": write.status}
        try:
            await self._client.send("PATCH", f"{write.stored.path}/status", patch, MERGE)
        except API_FAILURES as error:
            self._failed(write.key, error)
        else:
            self._count("written")
            self._complaints.pop(write.key.group_kind, None)

    def _failed(self, key: ObjectKey, error: Exception) -> None:
        status, retry_at = status_of(error), asyncio.get_running_loop().time()
        retry_at += RETRY_SECONDS
        self._board.remind(key, retry_at)
        if status in (404, 409):
            self._count("outdated")
            return
        self._count("failed")
        if status not in (400, 413, 422):  # Those are about this object alone.
            self._refused_until[key.group_kind] = retry_at
        if self._complaints.get(key.group_kind) != status:
            self._complaints[key.group_kind] = status
            details = {"object": str(key), "error": reason_of(error)}
            log.warning("cannot write status; retrying", extra=details)
