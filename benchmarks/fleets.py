"""Scenarios that start a server under a fleet and time single changes."""

from benchmarks import world
from benchmarks.cluster import Failure

CALLS, CALLERS = 10, 20  # How many services a proxy on demand calls, and how many proxies call the changed one.


async def _measure(bench, name, size, scoped, keep_status=False, has_teams=False, namespace=0, **changes):
    await bench.world.prepare(size.services, scoped, keep_status=keep_status or bench.options.keep_status)
    if has_teams:
        await bench.world.add_teams_rules()
    async with bench.running(name, world.spread_pods(size.services, size.proxies)) as (server, fleet, start):
        audience = fleet.in_namespace(f"n{namespace}") if namespace else fleet.proxies
        return start | await bench.time_changes(server, fleet, world.services_in(namespace), audience, **changes)


async def small(bench, name, size):
    # Its times are a few milliseconds, so it takes more of them to see through the noise.
    return await _measure(bench, name, size, scoped=False, count=21)


async def wide(bench, name, size):
    return await _measure(bench, name, size, scoped=False, count=5)


async def teams(bench, name, size):
    return await _measure(bench, name, size, scoped=False, has_teams=True, count=5)


async def scoped(bench, name, size):
    return await _measure(bench, name, size, scoped=True, count=11)


async def growth(bench, name, size):
    """The change is in an ordinary namespace, so that as many proxies need it in a mesh of any size."""
    return await _measure(bench, name, size, scoped=True, keep_status=True, count=11, namespace=1, less_idle=True)


def _calls(pods, services):
    """By pod name. Calls are spread over the mesh, but the first service has as many callers in a mesh of any size."""
    callers, calls = {number * len(pods) // CALLERS for number in range(CALLERS)}, {}
    for number, pod in enumerate(pods):
        called = [1 + (number * 7 + step * (services // CALLS)) % (services - 1) for step in range(CALLS)]
        if number in callers:
            called[0] = 0
        calls[pod.name] = [(world.host(service), world.PORT) for service in called]
    return calls


async def _measure_on_demand(bench, name, size, **changes):
    await bench.world.prepare(size.services, scoped=False, keep_status=True, on_demand=True)
    pods = world.spread_pods(size.services, size.proxies)
    calls = _calls(pods, size.services)
    async with bench.running(name, pods, calls) as (server, fleet, start):
        if not all(proxy.is_on_demand for proxy in fleet.proxies):
            raise Failure("a proxy was sent the whole mesh")
        audience = [proxy for proxy in fleet.proxies if (world.host(0), world.PORT) in calls[proxy.pod.name]]
        return start | {"callers": len(audience)} | await bench.time_changes(server, fleet, [0], audience, **changes)


async def wide_on_demand(bench, name, size):
    return await _measure_on_demand(bench, name, size, count=11)


async def growth_on_demand(bench, name, size):
    return await _measure_on_demand(bench, name, size, count=11, less_idle=True)
