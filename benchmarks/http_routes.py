"""A real Envoy gateway with many HTTPRoutes, and what one more costs at a tenth of their number and at all of it."""

import asyncio
import collections
import contextlib
import random
import statistics
import time
from typing import NamedTuple

import aiohttp

from benchmarks import gateway, servers, world
from benchmarks.cluster import Failure, collection
from benchmarks.fleet import PATIENCE_SECONDS
from benchmarks.measure import SETTLE_SECONDS
from benchmarks.real_traffic import application
from controlplane.ports import XDS_PLAINTEXT
from controlplane.status.gateway_api import ENTRY_PROGRAMMED
from tests.support import gateway_api, gateway_objects, objects

BACKENDS = {"shared": "a Service in use", "own": "a new Service"}
POD = gateway.POD._replace(labels={"app": "edge", "meshctl.io/proxy": "gateway"})
_ROUTES = collection(f"{gateway_objects.GROUP}/v1", "HTTPRoute")
_LIVE = {"Accepted", "ResolvedRefs", ENTRY_PROGRAMMED}
_LOAD_PAUSE_SECONDS = 0.01


def base_objects():
    """The Gateway binds to a proxy that exists, since there is no kubelet to run its own."""
    yield POD.manifest()
    yield objects.service("edge", None, [objects.port("http", gateway.PORT)], world.SYSTEM)
    yield gateway_objects.kubernetes_gateway(gateway_objects.listener(port=gateway.PORT), bound_to="edge")


class Route(NamedTuple):
    """It has a host or a path of its own. It is in the namespace of its Service, which it brings if that is its own."""

    by_path: bool
    number: int
    service: int

    @property
    def name(self):
        return f"r{self.number}"

    @property
    def address(self):
        """That of its backend, which answers with it."""
        return str(world.POD_NETWORK[self.service + 1])

    @property
    def host_and_path(self):
        return ("shop.example.com", f"/{self.name}") if self.by_path else (f"{self.name}.example.com", "/")

    def manifests(self):
        (host, path), name, namespace = self.host_and_path, f"b{self.service}", world.namespace_of(self.service)
        if self.service == self.number:
            endpoint = {"addresses": [self.address], "conditions": {"ready": True}}
            yield objects.service(name, namespace=namespace)
            yield objects.endpoint_slice(name, name, [objects.port("http", world.PORT)], [endpoint], namespace)
        rule = gateway_objects.rule(gateway_objects.backend(name, world.PORT), match=gateway_objects.prefix(path))
        yield gateway_objects.api_route(self.name, rule, hostnames=[host], namespace=namespace)


class Statuses:
    """When each route first said that it is accepted, and that its proxies have it."""

    def __init__(self):
        self.accepted, self.live = {}, {}

    def note(self, route):
        now = time.perf_counter()
        for parent in route.get("status", {}).get("parents", ()):
            true = {condition["type"] for condition in parent["conditions"] if condition["status"] == "True"}
            if "Accepted" in true:
                self.accepted.setdefault(route["metadata"]["name"], now)
            if true >= _LIVE:
                self.live.setdefault(route["metadata"]["name"], now)

    async def wait_for(self, count, patience):
        deadline = time.monotonic() + patience
        while len(self.live) < count:
            if time.monotonic() > deadline:
                raise Failure(f"only {len(self.live)} of {count} routes say that they are programmed")
            await asyncio.sleep(0.01)


class Edge:
    """Adds routes, while a client requests those that have been served before."""

    def __init__(self, bench, by_path, session, server, envoy):
        self._bench, self._by_path, self._session, self._server, self._envoy = bench, by_path, session, server, envoy
        self.routes, self.statuses, self.requests = [], Statuses(), collections.Counter()

    async def _is_served(self, route):
        host, path = route.host_and_path
        with contextlib.suppress(aiohttp.ClientError):
            async with self._session.get(f"http://127.0.0.1:{gateway.PORT}{path}", headers={"Host": host}) as response:
                return response.status == 200 and await response.text() == route.address
        return False

    async def _first_200(self, route):
        deadline = time.perf_counter() + PATIENCE_SECONDS
        while not await self._is_served(route):
            self._envoy.check()
            if time.perf_counter() > deadline:
                raise Failure(f"the gateway does not serve {route.name}; see {self._envoy.log}")
            await asyncio.sleep(0.005)
        return time.perf_counter()

    async def keep_requesting(self):
        pick = random.Random(0).choice
        while True:
            if self.routes:
                self.requests["served" if await self._is_served(pick(self.routes)) else "failed"] += 1
            await asyncio.sleep(_LOAD_PAUSE_SECONDS)

    async def grow(self, count):
        """As quickly as the API server takes them, after a Service for each."""
        added = [Route(self._by_path, number, number) for number in range(len(self.routes), count)]
        manifests = [manifest for route in added for manifest in route.manifests()]
        await self._bench.world.add(sorted(manifests, key=lambda manifest: manifest["kind"] == "HTTPRoute"))
        await self.statuses.wait_for(len(self.routes) + len(added), SETTLE_SECONDS)
        for route in added:
            await self._first_200(route)
        self.routes += added

    async def _add_one(self, service):
        """Milliseconds from the first write to its first 200, to Accepted, and to Programmed."""
        route = Route(self._by_path, len(self.routes), len(self.routes) if service is None else service)
        manifests = list(route.manifests())
        await self._bench.world.create_namespaces({manifests[-1]["metadata"]["namespace"]})
        started = time.perf_counter()
        for manifest in manifests:
            await self._bench.cluster.create(manifest)
        served = await self._first_200(route)
        self.routes.append(route)
        await self.statuses.wait_for(len(self.routes), PATIENCE_SECONDS)
        moments = served, self.statuses.accepted[route.name], self.statuses.live[route.name]
        return [(moment - started) * 1000 for moment in moments]

    async def time_more(self, backend):
        """The CPU is all that the server used until it was idle again."""
        options, samples = self._bench.options, []
        count = options.changes or 20
        cpu, envoy_cpu = self._server.cpu_seconds(), self._envoy.cpu_seconds()
        for number in range(count):
            samples.append(await self._add_one(None if backend == "own" else number % 3))
            await asyncio.sleep(options.pause * 0.6)  # Long enough for each to cost a write of the Gateway's status.
        await self._bench.until_idle(self._server)
        times = zip(("first_200", "accepted", "programmed"), zip(*samples, strict=True), strict=True)
        return {
            **{f"{name}_ms": statistics.median(values) for name, values in times},
            "cpu_ms": (self._server.cpu_seconds() - cpu) * 1000 / count,
            "envoy_cpu_ms": (self._envoy.cpu_seconds() - envoy_cpu) * 1000 / count,
        }


async def measure(by_path, bench, _name, size):
    cluster, figures = bench.cluster, {}
    gateway_api.install_crds(cluster.api)
    await bench.world.prepare(0, scoped=False)
    await bench.world.add(list(base_objects()))
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(application(cluster.network))
        session = await stack.enter_async_context(aiohttp.ClientSession())
        server = await stack.enter_async_context(contextlib.aclosing(bench.start(servers.MESHCTL)))
        await server.listening(XDS_PLAINTEXT)
        envoy = await stack.enter_async_context(contextlib.aclosing(gateway.start_gateway(cluster, POD)))
        edge = Edge(bench, by_path, session, server, envoy)
        watch, client = map(asyncio.create_task, (cluster.watch(_ROUTES, edge.statuses.note), edge.keep_requesting()))
        stack.callback(watch.cancel)
        stack.callback(client.cancel)
        await asyncio.sleep(bench.options.pause)  # For the watch to open.
        for stage, count in (("few", size.services // 10), ("many", size.services)):
            await edge.grow(count)
            await bench.until_idle(server)
            for backend in BACKENDS:
                timed = await edge.time_more(backend)
                figures |= {f"{stage}_{backend}_{name}": value for name, value in timed.items()}
        if client.done():
            raise Failure(f"the client stopped: {client.exception()!r}")
        return figures | {
            "requests": edge.requests.total(),
            "failed_requests": edge.requests["failed"],
            "envoy_mib": envoy.mib("VmRSS"),
            "peak_mib": server.mib("VmHWM"),
        }
