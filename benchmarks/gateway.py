"""A real Envoy gateway with a VirtualService for each service, and the time until one more answers."""

import asyncio
import contextlib
import statistics
import sys
import time

import aiohttp

from benchmarks import servers, world
from benchmarks.cluster import Failure
from benchmarks.fleet import PATIENCE_SECONDS
from benchmarks.real_traffic import ADMIN, application, start_envoy
from controlplane.ports import XDS_PLAINTEXT
from tests.support import objects

PORT = 8000
POD = world.Pod("edge", world.SYSTEM, "10.247.0.1", {"app": "edge", "istio": "ingressgateway"})


def _host(service, subset):
    return f"{subset}.s{service}.example.com"


def _site(service, subset):
    name, namespace = f"s{service}", world.namespace_of(service)
    binding = {"hosts": [_host(service, subset)], "gateways": [f"{world.SYSTEM}/edge"], "namespace": namespace}
    return objects.virtual_service(f"{name}-{subset}-site", objects.route(name, subset), **binding)


def _cluster_name(service, subset):
    return f"outbound|{world.PORT}|{subset}|{world.host(service)}"


def start_gateway(cluster, pod):
    bootstrap = cluster.api.folder / "gateway.json"
    flags = [f"--pod={pod.name}", f"--namespace={pod.namespace}", f"--ip={pod.address}", f"--bootstrap={bootstrap}"]
    flags += [f"--label={key}={value}" for key, value in pod.labels.items()]
    cluster.network.run(
        sys.executable, "-m", "meshctl", "proxy", "init", "--gateway", "--xds-address", servers.XDS, *flags
    )
    return start_envoy(cluster, bootstrap)


async def _first_200(session, envoy, host):
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while time.perf_counter() < deadline:
        envoy.check()
        try:
            async with session.get(f"http://127.0.0.1:{PORT}/", headers={"Host": host}) as response:
                if response.status == 200:
                    return time.perf_counter()
            await asyncio.sleep(0.005)
        except aiohttp.ClientError:
            await asyncio.sleep(0.05)
    raise Failure(f"the gateway does not serve {host} after {PATIENCE_SECONDS} s; see {envoy.log}")


async def _outbound_clusters(session):
    async with session.get(f"{ADMIN}/clusters") as response:
        lines = (await response.text()).splitlines()
    return {line.partition("::")[0] for line in lines if line.startswith("outbound|")}


async def measure(bench, _name, size):
    cluster, sites = bench.cluster, [(service, "v1") for service in range(size.services)]
    await bench.world.prepare(size.services, scoped=False, keep_status=True)
    edge = objects.gateway("edge", objects.server("*.example.com", number=PORT), namespace=world.SYSTEM)
    await bench.world.add([POD.manifest(), edge, *(_site(*site) for site in sites)])
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(application(cluster.network))
        session = await stack.enter_async_context(aiohttp.ClientSession())
        server = await stack.enter_async_context(contextlib.aclosing(bench.start(servers.MESHCTL)))
        await server.listening(XDS_PLAINTEXT)
        envoy = await stack.enter_async_context(contextlib.aclosing(start_gateway(cluster, POD)))
        await _first_200(session, envoy, _host(*sites[-1]))
        figures = await bench.settle(server)
        times, cpu, envoy_cpu = [], server.cpu_seconds(), envoy.cpu_seconds()
        for service in range(min(bench.options.changes or 7, size.services)):
            sites.append(site := (service, "v2"))  # No route has used this subset, so a cluster must come first.
            started = time.perf_counter()
            await bench.world.add([_site(*site)])
            times.append((await _first_200(session, envoy, _host(*site)) - started) * 1000)
            await asyncio.sleep(bench.options.pause)
        figures |= {
            "first_200_ms": statistics.median(times),
            "first_200_samples_ms": times,
            "change_cpu_ms": (server.cpu_seconds() - cpu) * 1000 / len(times),
            "envoy_change_cpu_ms": (envoy.cpu_seconds() - envoy_cpu) * 1000 / len(times),
            "envoy_mib": envoy.mib("VmRSS"),
            "peak_mib": server.mib("VmHWM"),
        }
        held, used = await _outbound_clusters(session), {_cluster_name(*site) for site in sites}
        return figures | {
            "clusters": len(held),
            "unused_clusters": len(held - used),
            "missing_clusters": len(used - held),
        }
