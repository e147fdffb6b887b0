"""What the Gateway API costs a cluster that lacks some or all of it."""

import asyncio

import pytest

from controlplane.config.keys import GATEWAY_API, HTTP_ROUTE, SERVICE, TCP_ROUTE
from controlplane.config.kinds import KINDS
from controlplane.kube.api import ApiError
from controlplane.kube.client import OPENED
from controlplane.sources import discovery
from controlplane.sources.kubernetes import KubernetesSource

ROOT = f"/apis/{GATEWAY_API}"


class Client:
    """It serves the resources in `served`, by version, and they have no objects."""

    def __init__(self, discovery_status):
        self.served, self.lists, self.polls, self._status = {}, [], asyncio.Queue(), discovery_status

    async def send(self, _method, path):
        if path != ROOT:
            return {"resources": [{"name": name} for name in self.served[path.rpartition("/")[2]]]}
        self.polls.put_nowait(None)
        if self._status or not self.served:
            raise ApiError(self._status or 404, "no")
        return {"versions": [{"version": version} for version in self.served]}

    async def list(self, path, _selector):
        self.lists.append(path)
        *_, version, plural = path.split("/")
        if plural not in self.served.get(version, ()):
            raise ApiError(404, "no")
        yield [], "1"

    async def watch(self, *_):
        yield OPENED, {}
        await asyncio.Event().wait()


def follow(scenario, discovery_status=0):
    async def run():
        client = Client(discovery_status)
        source = KubernetesSource(client, [kind for kind in KINDS if kind.is_gateway_api])
        running = asyncio.create_task(source.run(lambda _: None, lambda: None))
        async with asyncio.timeout(30):
            for _ in range(5):
                await client.polls.get()
            await scenario(client, source)
        running.cancel()

    asyncio.run(run())


@pytest.fixture(autouse=True)
def _without_pauses(monkeypatch):
    monkeypatch.setattr(discovery, "POLL_SECONDS", 0)
    monkeypatch.setattr(discovery, "FORBIDDEN_SECONDS", 0)


def test_a_missing_kind_is_listed_only_when_it_appears(caplog):
    async def scenario(client, source):
        assert not client.lists
        client.served = {"v1": ["httproutes"], "v1alpha2": ["tcproutes"]}
        assert [await source.served_version(kind) for kind in (HTTP_ROUTE, TCP_ROUTE)] == ["v1", "v1alpha2"]
        assert {path.rpartition("/")[2] for path in client.lists} == {"httproutes", "tcproutes"}

    follow(scenario)
    assert caplog.messages == []


def test_a_403_counts_as_no_objects_and_is_logged_once_but_not_while_everything_is_forbidden(caplog):
    class Forbidding(Client):
        is_starting = True

        async def list(self, path, _selector):
            self.lists.append(path)
            if self.is_starting or path.startswith(ROOT):
                self.is_starting = len(self.lists) < 2
                raise ApiError(403, "no")
            yield [], "1"

    async def run():
        client, loaded = Forbidding(403), asyncio.Event()
        kinds = [kind for kind in KINDS if kind.is_gateway_api or kind.group_kind == SERVICE]
        running = asyncio.create_task(KubernetesSource(client, kinds).run(lambda _: None, loaded.set))
        await asyncio.wait_for(loaded.wait(), 30)
        running.cancel()
        return client.lists

    assert asyncio.run(run())[:3] == ["/api/v1/services"] * 3
    assert caplog.messages[1:] == ["no right to read an API; its objects are ignored until there is"]


def test_kinds_are_found_where_discovery_is_forbidden():
    async def scenario(client, source):
        client.served = {"v1beta1": ["httproutes"]}
        assert await source.served_version(HTTP_ROUTE) == "v1beta1"

    follow(scenario, 403)
