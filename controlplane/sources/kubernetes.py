"""Follows kinds on a Kubernetes API server: list, then watch, and list again when it says so."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kinds import Kind, Parsed
from controlplane.kube.api import MOST_RETRY_SECONDS, ApiError, reason_of, status_of
from controlplane.kube.client import OPENED, KubeClient
from controlplane.sources.catch_up import CatchUp, WatchEvents
from controlplane.sources.discovery import FORBIDDEN_SECONDS, GroupDiscovery
from controlplane.sources.parsing import Publish, parse_as
from controlplane.sources.stored import Observe, StoredObject, Writes, key_of, stored

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 5.0
MISSING_CRD_SECONDS = 1.0
UNSUPPORTED_KIND_SECONDS = 5.0
# A watch that is open for this long has been sent what it missed, or told that it cannot be.
REPLAY_SECONDS = 1.0


class KubernetesSource:
    """The source for a cluster: one list and watch for each kind.

    `namespace` is for kinds that are read in the control plane's own namespace alone. `observe` hears of every write to
    a kind with our status, just before it is published if it changes more than that. `on_read` is shown each object as
    the server sent it.
    """

    def __init__(
        self,
        client: KubeClient,
        kinds: Sequence[Kind],
        namespace: str = "",
        on_failure: Callable[[str], None] = lambda _: None,
        observe: Observe = lambda _key, _stored: None,
        on_read: Callable[[ObjectKey, dict[str, Any]], None] = lambda _key, _raw: None,
    ) -> None:
        self.client, self.namespace, self.on_failure, self.observe = client, namespace, on_failure, observe
        self._on_read = on_read
        self.discovery = {kind.group: GroupDiscovery(client, kind.group) for kind in kinds if kind.is_often_absent}
        self.has_usual_kinds = asyncio.Event()  # All but those that are often absent have been listed.
        self._kinds = kinds
        self._versions: dict[GroupKind, str] = {}
        self._served = {kind.group_kind: asyncio.Event() for kind in kinds}
        self._forbidden: set[GroupKind] = set()
        self._named: list[_NamedReflector] = []
        self._reflectors: list[_Reflector] = []
        self._catch_up: CatchUp | None = None

    @property
    def staleness(self) -> float:
        return self._catch_up.staleness if self._catch_up else 0

    async def served_version(self, kind: GroupKind) -> str:
        """The version in which a kind is read, as soon as the server has the kind."""
        await self._served[kind].wait()
        return self._versions[kind]

    def note_version(self, kind: GroupKind, version: str | None) -> None:
        """A kind is being watched. None says that the server has no such kind."""
        self._forbidden.discard(kind)
        if version:
            self._versions[kind] = version
            self._served[kind].set()
        else:
            self._served[kind].clear()

    def note_forbidden(self, kind: GroupKind, error: Exception) -> None:
        """Logs it once for the whole API group."""
        if not any(other.group == kind.group for other in self._forbidden):
            hint = "apply this version's manifests, with `meshctl install` or `helm upgrade`"
            details = {"group": kind.group, "error": reason_of(error), "hint": hint}
            log.warning("no right to read an API; its objects are ignored until there is", extra=details)
        self._forbidden.add(kind)
        self._served[kind].clear()

    def on_read(self, key: ObjectKey, raw: dict[str, Any]) -> None:
        self._on_read(key, raw)
        for reflector in self._named:
            reflector.notice(key, raw)

    async def has_named_objects(self) -> None:
        """Returns once the kinds that objects have named so far have been listed."""
        for reflector in self._named:
            if reflector.is_needed:
                await reflector.listed.wait()

    def doubt_connections(self) -> None:
        """One has gone silent, and the others would each take their own time to show that they have too."""
        for reflector in self._reflectors:
            reflector.interrupt()

    async def run(self, publish: Publish, on_loaded: Callable[[], None]) -> None:
        self._catch_up = CatchUp(publish, self.observe)
        always = [_Reflector(self, kind, self._catch_up) for kind in self._kinds if not kind.is_needed_for]
        self._named = [_NamedReflector(self, kind, self._catch_up) for kind in self._kinds if kind.is_needed_for]
        reflectors = self._reflectors = [*always, *self._named]
        async with asyncio.TaskGroup() as tasks:
            for reflector in reflectors:
                tasks.create_task(reflector.run())
            for reflector in always:
                if reflector.is_needed and not reflector.kind.is_often_absent:
                    await reflector.listed.wait()
            self.has_usual_kinds.set()
            for reflector in reflectors:  # Those that are named come last, when it is known whether they are needed.
                if reflector.is_needed:
                    await reflector.listed.wait()
            self._catch_up.release()  # A first list may be among what is kept for a kind that has fallen behind.
            on_loaded()


class _Read(NamedTuple):
    """One object of a list or a watch. `parsed` is None if there is nothing new to compile."""

    key: ObjectKey
    stored: StoredObject | None
    parsed: Parsed | None


class _Reflector:
    """The list and watch of one kind."""

    def __init__(self, source: KubernetesSource, kind: Kind, catch_up: CatchUp) -> None:
        self.kind = kind
        self.listed = asyncio.Event()
        self.is_needed = bool(kind.parse)  # Nothing is served before its first list.
        self._client = source.client
        self._scope = f"namespaces/{source.namespace}/" if kind.only_own_namespace else ""
        self._source, self._catch_up = source, catch_up
        self._loop = asyncio.get_running_loop()
        self._heard_at = self._loop.time()
        self._attempt: asyncio.Timeout | None = None
        self._failures = 0
        self._known: dict[ObjectKey, StoredObject | None] = {}
        self._root = ""
        self._path = ""
        self._version = ""
        self._complaint = ""

    async def run(self) -> None:
        if self.kind.is_often_absent:
            if not await self._source.discovery[self.kind.group].may_exist():
                self._replace([])
                await self._until_installed()
            await self._source.has_usual_kinds.wait()  # An API server that is starting forbids everything for a moment.
        while True:
            try:
                delay = await self._follow()
            except Exception as error:  # Whatever goes wrong, the last config stays and we try again.
                is_left_out = self.kind.is_often_absent and status_of(error) == 403 and not self._known
                delay = self._leave_out(error) if is_left_out else self._recover(error)
            await (self._until_installed() if delay is None else asyncio.sleep(delay))

    async def _until_installed(self) -> None:
        if self.kind.is_often_absent:
            await self._source.discovery[self.kind.group].until_served(self.kind)
        else:
            await asyncio.sleep(MISSING_CRD_SECONDS if self.kind.parse else UNSUPPORTED_KIND_SECONDS)

    async def _follow(self) -> float | None:
        """Returns how long to wait, or None if the server has no such kind."""
        try:
            async with asyncio.timeout(None) as self._attempt:
                if not (self._version or await self._list()):
                    self._failures = 0
                    return None
                started = self._loop.time()
                await self._watch()
                return max(started + 0.05 - self._loop.time(), 0)
        finally:
            self._attempt = None

    def interrupt(self) -> None:
        if self._attempt and self._attempt.when() is None and not self._catch_up.is_behind(self):
            self._attempt.reschedule(self._loop.time())

    def _fall_behind(self, error: Exception) -> None:
        if self.kind.parse and self.listed.is_set() and not self._catch_up.is_behind(self):
            self._catch_up.fall_behind(self, self._heard_at)
            if isinstance(error, TimeoutError):
                self._source.doubt_connections()

    def _confirm(self) -> None:
        self._failures, self._complaint = 0, ""
        self._catch_up.arrive(self)

    def _leave_out(self, error: Exception) -> float:
        """Takes a kind that we may not read to have no objects. Returns how long to wait."""
        self._source.note_forbidden(self.kind.group_kind, error)
        self._version = ""
        self._replace([])
        return FORBIDDEN_SECONDS

    def _recover(self, error: Exception) -> float:
        """Returns how long to wait."""
        self._failures += 1
        self._fall_behind(error)
        backoff = min(0.05 * 2.0 ** min(self._failures, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
        status, retry_after = (error.status, error.retry_after or 0) if isinstance(error, ApiError) else (0, 0)
        delay = max(backoff, min(retry_after, MOST_RETRY_SECONDS))
        # History has been compacted, the CRD has gone, or the server is behind what we have seen.
        if status in (404, 410, 504):
            self._version = ""
            if self._failures == 1:
                return 0
        if not self.kind.parse:
            return UNSUPPORTED_KIND_SECONDS if status == 403 else delay
        self._source.on_failure(self.kind.name)
        self._complain("cannot read from Kubernetes; retrying", reason_of(error))
        return delay

    def _complain(self, message: str, reason: str) -> None:
        if self._complaint != reason:
            self._complaint = reason
            log.warning(message, extra={"kind": self.kind.name, "error": reason})

    async def _list(self) -> bool:
        """Replace all that we know of this kind at once. Returns whether the server has the kind."""
        for version in self.kind.versions:
            root = f"/apis/{self.kind.group}" if self.kind.group else "/api"
            self._root = f"{root}/{version}"
            self._path = f"{self._root}/{self._scope}{self.kind.plural}"
            if self.kind.label_selector:
                self._path += f"?labelSelector={quote(self.kind.label_selector)}"
            found: list[_Read] = []
            try:
                async for items, listed_at in self._client.list(self._path, self.kind.field_selector):  # noqa: B007
                    found += map(self._read, items)
            except ApiError as error:
                if error.status == 404 and self.kind.has_optional_crd:
                    continue
                raise
            self._version = listed_at
            self._replace(found)
            return True
        self._source.note_version(self.kind.group_kind, None)
        if self.kind.parse and not self.kind.is_often_absent:
            self._complain("the kind is not installed; it will be read once its CRD exists", "no such CRD")
        self._replace([])
        return False

    def _read(self, raw: dict[str, Any]) -> _Read:
        if not self.kind.has_status:
            parsed = parse_as(self.kind, raw)
            self._source.on_read(parsed.key, raw)
            return _Read(parsed.key, None, parsed)
        key, now = key_of(self.kind, raw), stored(self.kind, self._root, raw)
        self._source.on_read(key, raw)
        before = self._known.get(key)
        return _Read(key, now, None if before and now.has_content_of(before) else parse_as(self.kind, raw))

    def _replace(self, found: list[_Read]) -> None:
        self._take(found, self._known.keys() - {read.key for read in found})
        self.listed.set()
        self._heard_at = self._loop.time()
        self._catch_up.arrive(self)

    def _take(self, written: list[_Read], deleted: Collection[ObjectKey] = ()) -> None:
        writes: Writes = [(key, None) for key in deleted if self._known.pop(key, None)]
        for read in written:
            self._known[read.key] = read.stored
            if read.stored:
                writes.append((read.key, read.stored))
        changes = {**dict.fromkeys(deleted), **{read.key: read.parsed for read in written if read.parsed}}
        if writes or changes:
            self._catch_up.tell(self, WatchEvents(writes, changes))

    async def _watch(self) -> None:
        with contextlib.ExitStack() as stack:
            async for event, raw in self._client.watch(self._path, self.kind.field_selector, self._version):
                self._heard_at = self._loop.time()
                if event == OPENED:
                    self._source.note_version(self.kind.group_kind, self._root.rpartition("/")[2])
                    stack.callback(self._loop.call_later(REPLAY_SECONDS, self._confirm).cancel)
                    continue
                if event == "DELETED":
                    self._take([], [self._read(raw).key])
                elif event != "BOOKMARK":
                    self._take([self._read(raw)])
                self._version = raw["metadata"]["resourceVersion"]


class _NamedReflector(_Reflector):
    """The list and watch of a kind whose objects matter only where others name them.

    It starts with the first object that may name one. An edit to what is not kept of an object is not published.
    """

    def __init__(self, source: KubernetesSource, kind: Kind, catch_up: CatchUp) -> None:
        super().__init__(source, kind, catch_up)
        self.is_needed = False
        self._started = asyncio.Event()
        self._values: dict[ObjectKey, object] = {}

    def notice(self, key: ObjectKey, raw: dict[str, Any]) -> None:
        if not self.is_needed and self.kind.is_needed_for and self.kind.is_needed_for(key, raw):
            self.is_needed = True
            self._started.set()

    async def run(self) -> None:
        await self._started.wait()
        await super().run()

    def _recover(self, error: Exception) -> float:
        delay = super()._recover(error)
        if status_of(error) == 403:  # That costs only the objects that name one.
            self.listed.set()
            self._catch_up.arrive(self)
        return delay

    def _take(self, written: list[_Read], deleted: Collection[ObjectKey] = ()) -> None:
        for key in deleted:
            self._values.pop(key, None)
        changed = []
        for read in written:
            if read.parsed and read.parsed.value != self._values.get(read.key):
                self._values[read.key] = read.parsed.value
                changed.append(read)
        super()._take(changed, deleted)
