"""Follows kinds on a Kubernetes API server: list, then watch, and list again when it says so."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.kinds import Kind, Parsed, parse_as
from controlplane.sources.kube_client import ApiError, KubeClient
from controlplane.sources.publish import Publish

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 5.0
MISSING_CRD_SECONDS = 1.0
UNSUPPORTED_KIND_SECONDS = 30.0


class KubernetesSource:
    """`namespace` is for kinds that are read in the control plane's own namespace alone."""

    def __init__(
        self,
        client: KubeClient,
        kinds: Sequence[Kind],
        namespace: str = "",
        on_failure: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.client, self.namespace, self.on_failure = client, namespace, on_failure
        self._kinds = kinds

    async def run(self, publish: Publish, on_loaded: Callable[[], None]) -> None:
        followers = [_Follower(self, kind, publish) for kind in self._kinds]
        async with asyncio.TaskGroup() as tasks:
            for follower in followers:
                tasks.create_task(follower.run())
            for follower in followers:
                if follower.kind.parse:
                    await follower.listed.wait()
            on_loaded()


class _Follower:
    def __init__(self, source: KubernetesSource, kind: Kind, publish: Publish) -> None:
        self.kind = kind
        self.listed = asyncio.Event()
        self._client = source.client
        self._scope = f"namespaces/{source.namespace}/" if kind.only_own_namespace else ""
        self._publish = publish
        self._on_failure = source.on_failure
        self._known: set[ObjectKey] = set()
        self._path = ""
        self._version = ""
        self._complaint = ""

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if self._version or await self._list():
                    await self._watch()
                    failures, delay = 0, 0.05
                else:
                    delay = MISSING_CRD_SECONDS if self.kind.parse else UNSUPPORTED_KIND_SECONDS
            except Exception as error:  # Whatever goes wrong, the last config stays and we try again.
                failures += 1
                delay = self._recover(error, failures)
            await asyncio.sleep(delay)

    def _recover(self, error: Exception, failures: int) -> float:
        """Returns how long to wait."""
        backoff = min(0.05 * 2.0 ** min(failures, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
        status, retry_after = (error.status, error.retry_after) if isinstance(error, ApiError) else (0, 0)
        # History has been compacted, the CRD has gone, or the server is behind what we have seen.
        if status in (404, 410, 504):
            self._version = ""
            if failures == 1:
                return 0
        if not self.kind.parse:
            return UNSUPPORTED_KIND_SECONDS if status == 403 else max(backoff, retry_after)
        self._on_failure(self.kind.name)
        self._complain("cannot read from Kubernetes; retrying", str(error) or type(error).__name__)
        return max(backoff, min(retry_after, 60))

    def _complain(self, message: str, reason: str) -> None:
        if self._complaint != reason:
            self._complaint = reason
            log.warning(message, extra={"kind": self.kind.name, "error": reason})

    async def _list(self) -> bool:
        """Replace all that we know of this kind at once. Returns whether the server has the kind."""
        for version in self.kind.versions:
            root = f"/apis/{self.kind.group}" if self.kind.group else "/api"
            self._path = f"{root}/{version}/{self._scope}{self.kind.plural}"
            found: dict[ObjectKey, Parsed] = {}
            try:
                async for items, listed_at in self._client.list(self._path, self.kind.field_selector):  # noqa: B007
                    found |= {parsed.key: parsed for parsed in (parse_as(self.kind, item) for item in items)}
            except ApiError as error:
                if error.status == 404 and self.kind.group.endswith("istio.io"):
                    continue
                raise
            self._version = listed_at
            self._replace(found)
            return True
        if self.kind.parse:
            self._complain("the kind is not installed; it will be read once its CRD exists", "no such CRD")
        self._replace({})
        return False

    def _replace(self, found: dict[ObjectKey, Parsed]) -> None:
        if found or self._known:
            self._publish({**dict.fromkeys(self._known), **found})
        self._known = set(found)
        self.listed.set()

    async def _watch(self) -> None:
        async for event, raw in self._client.watch(self._path, self.kind.field_selector, self._version):
            self._complaint = ""
            if event != "BOOKMARK":
                parsed = parse_as(self.kind, raw)
                (self._known.discard if event == "DELETED" else self._known.add)(parsed.key)
                self._publish({parsed.key: None if event == "DELETED" else parsed})
            self._version = raw["metadata"]["resourceVersion"]
