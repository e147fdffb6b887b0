"""Work that comes in heaps is done a piece for each turn of the event loop, and what was missed is done at once."""

import asyncio
import itertools

import uvloop
from prometheus_client import REGISTRY

from controlplane.ca.trust import CaManager
from controlplane.config.kinds import KINDS
from controlplane.kube.api import ApiError
from controlplane.model.proxy import Proxy
from controlplane.server.stream_limits import StreamLimiter
from controlplane.sources.catch_up import CatchUp, WatchEvents
from controlplane.sources.kubernetes import KubernetesSource
from tests.support.objects import security, service


async def is_interleaved(done, count):
    """Whether we got to run between any two additions to `done`."""
    sizes = [len(done)]
    while len(done) < count:
        await asyncio.sleep(0)
        sizes.append(len(done))
    return max(after - before for before, after in itertools.pairwise(sizes)) == 1


def test_streams_are_admitted_in_order_and_none_waits_for_another_to_end(monkeypatch):
    monkeypatch.setattr("controlplane.server.stream_limits.SLICE_SECONDS", 0)

    async def scenario():
        admission, admitted = StreamLimiter(), []

        async def stream(number):
            async with admission.admit(Proxy(f"p{number}", "book", ())):
                admitted.append(number)
                await asyncio.Event().wait()

        streams = [asyncio.create_task(stream(number)) for number in range(100)]
        await asyncio.sleep(0)
        assert REGISTRY.get_sample_value("meshctl_xds_waiting_streams") == len(streams) - len(admitted) > 0
        assert await is_interleaved(admitted, len(streams))
        assert admitted == list(range(100))
        assert REGISTRY.get_sample_value("meshctl_xds_waiting_streams") == 0

    uvloop.run(scenario())


def test_certificates_are_renewed_one_at_a_time():
    async def scenario():
        trust, renewed = CaManager(None, ""), []
        trust.listeners.update(lambda: renewed.append(None) for _ in range(100))
        turns = asyncio.create_task(trust._take_turns())
        for listener in trust.listeners:
            trust.call_in_turn(listener)
        assert await is_interleaved(renewed, 100)
        turns.cancel()

    uvloop.run(scenario())


def test_what_kinds_missed_is_published_together_unless_one_stays_away(monkeypatch):
    async def scenario():
        published = []
        gate = CatchUp(published.append, None)
        for kind in ("routes", "subsets"):
            gate.fall_behind(kind, 0)
        gate.tell("pods", WatchEvents([], {"pod": 1}))
        gate.tell("routes", WatchEvents([], {"route": 1}))
        gate.arrive("routes")
        gate.tell("routes", WatchEvents([], {"route": 2}))
        gate.tell("subsets", WatchEvents([], {"subset": 1}))
        assert published == [{"pod": 1}] and gate.staleness > 0
        gate.arrive("subsets")
        assert published[1:] == [{"route": 2, "subset": 1}] and gate.staleness == 0

        monkeypatch.setattr("controlplane.sources.catch_up.PATIENCE_SECONDS", 0)
        for kind in ("routes", "subsets"):
            gate.fall_behind(kind, 0)
        gate.tell("routes", WatchEvents([], {"route": 3}))
        gate.arrive("routes")
        await asyncio.sleep(0.01)
        assert published[2:] == [{"route": 3}] and gate.staleness > 0

    uvloop.run(scenario())


def test_a_first_list_is_not_held_back_for_a_kind_that_has_fallen_behind():
    class Client:
        """Services fail and come back with news while the policies are still being listed."""

        def __init__(self):
            self.watches, self.has_news = 0, asyncio.Event()

        async def list(self, path, _selector):
            if "authorizationpolicies" in path:
                await self.has_news.wait()
                yield [security("AuthorizationPolicy", "deny-all", "book")], "1"
            else:
                yield [], "1"

        async def watch(self, path, _selector, _version):
            if "services" in path:
                self.watches += 1
                if self.watches == 1:
                    raise ApiError(429, "too many requests")
                yield (
                    "ADDED",
                    service("reviews") | {"metadata": {"name": "a", "namespace": "b", "resourceVersion": "2"}},
                )
                self.has_news.set()
            await asyncio.Event().wait()

    async def scenario():
        published, loaded = {}, asyncio.get_running_loop().create_future()
        source = KubernetesSource(Client(), [each for each in KINDS if each.name in ("Service", "AuthorizationPolicy")])
        running = asyncio.create_task(source.run(published.update, lambda: loaded.set_result([*published])))
        assert {key.kind for key in await loaded} == {"Service", "AuthorizationPolicy"}
        running.cancel()

    uvloop.run(scenario())
