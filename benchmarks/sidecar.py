"""What one real Envoy sidecar pays for a large mesh, of which it calls ten services."""

import asyncio
import contextlib
import json
import statistics
import time

import aiohttp

from benchmarks import servers, world
from benchmarks.cluster import Failure, collection
from benchmarks.fleet import PATIENCE_SECONDS
from benchmarks.measure import endpoint_change, route_change
from benchmarks.real_traffic import ADMIN, application, start_envoy
from controlplane.ports import OUTBOUND_CAPTURE, PROXY_ADMIN, XDS_PLAINTEXT

CALLER, CALLED, UNCALLED = world.pod(19, 1), range(10), range(40, 47)
SERVICE_NETWORK = "10.96.0.0/16"


def _bootstrap(pod):
    """The least that Envoy needs, so that neither control plane has the benefit of its own tuning."""

    def address(port):
        return {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}

    http = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
    http2 = {"@type": f"type.googleapis.com/{http}", "explicit_http_config": {"http2_protocol_options": {}}}
    endpoints = [{"lb_endpoints": [{"endpoint": address(XDS_PLAINTEXT)}]}]
    xds = {
        "name": "xds-grpc",
        "typed_extension_protocol_options": {http: http2},
        "load_assignment": {"cluster_name": "xds-grpc", "endpoints": endpoints},
    }
    ads = {"api_type": "DELTA_GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": xds["name"]}}]}
    from_ads = {"ads": {}, "initial_fetch_timeout": "0s"}
    return {
        "node": pod.node(),
        "admin": address(PROXY_ADMIN),
        "dynamic_resources": {"ads_config": ads, "cds_config": from_ads, "lds_config": from_ads},
        "static_resources": {"clusters": [xds]},
    }


@contextlib.contextmanager
def _capture(network):
    rule = ["OUTPUT", "-t", "nat", "-p", "tcp", "-d", SERVICE_NETWORK, "-j", "REDIRECT", f"--to={OUTBOUND_CAPTURE}"]
    network.run("ip", "route", "replace", "local", SERVICE_NETWORK, "dev", "lo")
    network.run("iptables", "-A", *rule)
    try:
        yield
    finally:
        network.run("iptables", "-D", *rule)


class _Client:
    """The application in the caller's pod. Each request has a connection of its own."""

    def __init__(self, session, envoy, addresses):
        self._session, self._envoy, self._addresses = session, envoy, addresses

    async def until_ready(self):
        async def is_ready():
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with self._session.get(f"{ADMIN}/ready") as response:
                    return response.status == 200

        await self._until(is_ready, "is not ready", interval=0.01)

    async def clusters(self):
        async with self._session.get(f"{ADMIN}/stats?filter=cluster_manager.active_clusters") as response:
            return int((await response.text()).split()[-1])

    async def reaches(self, service, version, mark=""):
        headers = {"Host": f"s{service}:{world.PORT}", "x-mark": mark}
        async with self._session.get(f"http://{self._addresses[f's{service}']}:{world.PORT}/", headers=headers) as got:
            if got.status != 200:
                raise Failure(f"a call to s{service} got {got.status}; see {self._envoy.log}")
            return await got.text() == world.pod(service, version).address

    async def until_obeyed(self, service, mark):
        await self._until(lambda: self.reaches(service, 2, mark), "does not obey an edited rule", interval=0.002)

    async def _until(self, holds, problem, interval):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not await holds():
            self._envoy.check()
            if time.monotonic() > deadline:
                raise Failure(f"Envoy {problem} after {PATIENCE_SECONDS} s; see {self._envoy.log}")
            await asyncio.sleep(interval)


async def _time_calls(bench, client):
    first_calls, changes = [], []
    for service in CALLED:
        started = time.perf_counter()
        if not await client.reaches(service, 1):
            raise Failure(f"the first call to s{service} skipped its rule")
        first_calls.append((time.perf_counter() - started) * 1000)
        await asyncio.sleep(bench.options.pause / 10)
    for service in CALLED[: bench.options.changes]:
        await asyncio.sleep(bench.options.pause)
        _, mark, rule = route_change(service)
        started = time.perf_counter()
        await bench.cluster.update(rule)
        await client.until_obeyed(service, mark)
        changes.append((time.perf_counter() - started) * 1000)
    return {
        "first_call_ms": statistics.median(first_calls),
        "first_call_samples_ms": first_calls,
        "obeyed_ms": statistics.median(changes),
        "obeyed_samples_ms": changes,
    }


async def _uncalled_cpu_ms(bench, envoy, change):
    await asyncio.sleep(bench.options.pause)
    services, before = UNCALLED[: bench.options.changes], envoy.cpu_seconds()
    for service in services:
        await bench.cluster.update(change(service)[2])
        await asyncio.sleep(bench.options.pause)
    return (envoy.cpu_seconds() - before) * 1000 / len(services)


async def measure(bench, name, size):
    cluster, is_on_demand = bench.cluster, name == servers.MESHCTL_ON_DEMAND
    await bench.world.prepare(size.services, scoped=False, keep_status=True, on_demand=is_on_demand)
    bench.world.will_edit([*CALLED, *UNCALLED])
    services = await cluster.items(collection("v1", "Service", CALLER.namespace))
    addresses = {service["metadata"]["name"]: service["spec"]["clusterIP"] for service in services}
    (bootstrap := cluster.api.folder / "sidecar.json").write_text(json.dumps(_bootstrap(CALLER)))
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.enter_context(_capture(cluster.network))
        await enter(application(cluster.network))
        session = await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)))
        server = await enter(contextlib.aclosing(bench.start(name)))
        await server.listening(XDS_PLAINTEXT)
        await bench.settle(server)
        envoy = await enter(contextlib.aclosing(start_envoy(cluster, bootstrap)))
        client = _Client(session, envoy, addresses)
        await client.until_ready()
        figures = {"ready_ms": (time.perf_counter() - envoy.started) * 1000}
        await bench.until_idle(server)
        figures |= {
            **await _time_calls(bench, client),
            "uncalled_route_cpu_ms": await _uncalled_cpu_ms(bench, envoy, route_change),
            "uncalled_endpoint_cpu_ms": await _uncalled_cpu_ms(bench, envoy, endpoint_change),
            "envoy_mib": envoy.mib("VmHWM"),
        }
        if is_on_demand and await client.clusters() > size.services:
            raise Failure("the sidecar was sent the whole mesh")
        return figures
