"""The one writer of status, for every kind: a queue, a rate limit, and what happens after a conflict or a refusal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import NamedTuple

from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.kube.api import MERGE, Object, reason_of, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.sources.stored import StoredObject

log = logging.getLogger(__name__)

BATCH_SIZE = 16
WRITES_PER_SECOND = 100
RETRY_SECONDS = 5.0
# However often somebody undoes our write, it is made this many times in `RETRY_SECONDS` at most.
MAX_REWRITES = 5


class StatusPatch(NamedTuple):
    """A PATCH of an object's status subresource.

    `generation` tells a new status from a rewrite. `replaces` stands for the stored status, so that no patch is sent
    again while the watch has yet to show its result.
    """

    path: str
    body: Object
    media_type: str
    generation: Hashable
    replaces: Hashable

    @classmethod
    def of(cls, stored: StoredObject, status: Object) -> "StatusPatch":
        """For a custom resource. It fails if anyone has written the object since, which the watch then shows."""
        body = {"metadata": {"resourceVersion": stored.resource_version}, "status": status}
        return cls(f"{stored.path}/status", body, MERGE, stored.generation, stored.resource_version)


# Called just before each attempt, so that a retry writes what is true by then. None if there is nothing to write.
MakePatch = Callable[[ObjectKey], StatusPatch | None]


class StatusWriter:
    """The queue of objects whose status may be out of date.

    Writes the newest entry of its queue first: somebody may be waiting for an edit, while thousands are older. It does
    not know which replica may write; whoever enqueues does. `idle` is awaited between batches.
    """

    def __init__(self, client: KubeClient, count: Callable[[str], None], idle: Callable[[], Awaitable[None]]) -> None:
        self._client, self._count, self._idle = client, count, idle
        self._queue: dict[ObjectKey, MakePatch] = {}
        self._enqueued = asyncio.Event()
        self._logged: dict[GroupKind, int] = {}
        # These three last until the next retry.
        self._deferred: dict[ObjectKey, MakePatch] = {}
        self._refused: set[GroupKind] = set()
        self._sent: dict[ObjectKey, tuple[Hashable, list[Hashable]]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._queue)

    def enqueue(self, keys: Iterable[ObjectKey], make_patch: MakePatch) -> None:
        for key in keys:
            self._queue.pop(key, None)
            self._queue[key] = make_patch
            self._enqueued.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._retry())
            while await self._enqueued.wait():
                self._enqueued.clear()
                while count := await self._write_batch():
                    await asyncio.sleep(count / WRITES_PER_SECOND)
                    await self._idle()

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            # What failed was deferred first, so it is tried last and cannot starve the rest of its kind.
            self._queue = self._deferred | self._queue
            self._deferred, self._refused, self._sent = {}, set(), {}
            self._enqueued.set()

    async def _write_batch(self) -> int:
        """Returns how many writes it tried."""
        batch: list[tuple[ObjectKey, MakePatch, StatusPatch]] = []
        while self._queue and len(batch) < BATCH_SIZE:
            key, make_patch = self._queue.popitem()
            try:
                if patch := self._next_patch(key, make_patch):
                    batch.append((key, make_patch, patch))
            except Exception:  # Proxies must be served whatever goes wrong here.
                log.exception("a bug raised while reporting status")
            await asyncio.sleep(0)  # After a restart there are thousands to compare, and pushes come first.
        for error in await asyncio.gather(*(self._write(*write) for write in batch), return_exceptions=True):
            if error:
                log.error("a bug raised while reporting status", exc_info=error)
        return len(batch)

    def _next_patch(self, key: ObjectKey, make_patch: MakePatch) -> StatusPatch | None:
        if (patch := make_patch(key)) is None:
            return None
        generation, replaced = self._sent.get(key, (None, []))
        if generation != patch.generation:
            replaced = []
        if key.group_kind in self._refused or len(replaced) >= MAX_REWRITES or patch.replaces in replaced:
            self._deferred[key] = make_patch
            return None
        self._sent[key] = patch.generation, [*replaced, patch.replaces]
        return patch

    async def _write(self, key: ObjectKey, make_patch: MakePatch, patch: StatusPatch) -> None:
        try:
            await self._client.send("PATCH", patch.path, patch.body, patch.media_type)
        except API_FAILURES as error:
            self._deferred[key] = make_patch
            self._note_failure(key, error)
        else:
            self._count("written")
            self._logged.pop(key.group_kind, None)

    def _note_failure(self, key: ObjectKey, error: Exception) -> None:
        if (status := status_of(error)) in (404, 409):
            self._count("outdated")
            return
        self._count("failed")
        if status not in (400, 413, 422):  # Those are about this object alone.
            self._refused.add(key.group_kind)
        if self._logged.get(key.group_kind) != status:
            self._logged[key.group_kind] = status
            log.warning("cannot write status; retrying", extra={"object": str(key), "error": reason_of(error)})
