"""Notices when an API group gains a kind, for kinds that many clusters never have."""

import asyncio

from controlplane.config.kinds import Kind
from controlplane.kube.api import status_of
from controlplane.kube.client import API_FAILURES, KubeClient

POLL_SECONDS = 2.0
# How often a kind is simply listed again, if we may not ask whether the server has it.
FORBIDDEN_SECONDS = 10.0


class GroupDiscovery:
    """Polls one API group's discovery documents, once for all of its kinds that are missing.

    The documents lag behind the CRDs, so they only say when to list, and never show that objects are gone.
    """

    def __init__(self, client: KubeClient, group: str) -> None:
        self._client, self._root = client, f"/apis/{group}"
        self._asking, self._polling = asyncio.Lock(), asyncio.Lock()
        self._polls = 0
        self._served: set[tuple[str, str]] | None = set()
        self._may_exist: bool | None = None

    async def may_exist(self) -> bool:
        """False if the server lacked the whole group when first asked. That spares a list of each kind and version."""
        async with self._asking:
            if self._may_exist is None:
                self._may_exist = True
                try:
                    await self._client.send("GET", self._root)
                except API_FAILURES as error:
                    self._may_exist = status_of(error) != 404
        return self._may_exist

    async def until_served(self, kind: Kind) -> None:
        """Returns once the server seems to have the kind, in a version that we read."""
        while True:
            polls = self._polls
            async with self._polling:
                if polls == self._polls:
                    await asyncio.sleep(POLL_SECONDS)
                    self._served, self._polls = await self._poll(), polls + 1
            if self._served is None:
                return await asyncio.sleep(FORBIDDEN_SECONDS)
            if any((version, kind.plural) in self._served for version in kind.versions):
                return None

    async def _poll(self) -> set[tuple[str, str]] | None:
        """Each version and resource that is served, or None if we may not know."""
        served: set[tuple[str, str]] = set()
        try:
            group = await self._client.send("GET", self._root)
            for version in (listed["version"] for listed in group.get("versions") or ()):
                found = await self._client.send("GET", f"{self._root}/{version}")
                served.update((version, resource["name"]) for resource in found.get("resources") or ())
        except API_FAILURES as error:
            if status_of(error) == 403:
                return None
        return served
