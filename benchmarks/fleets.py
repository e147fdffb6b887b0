"""Scenarios that start a server under a fleet and time single changes."""

from benchmarks import world


async def _measure(bench, name, size, scoped, keep_status=False, **changes):
    await bench.world.prepare(size.services, scoped, keep_status=keep_status or bench.options.keep_status)
    async with bench.running(name, world.spread_pods(size.services, size.proxies)) as (server, fleet, start):
        return start | await bench.time_changes(server, fleet, **changes)


async def small(bench, name, size):
    # Its times are a few milliseconds, so it takes more of them to see through the noise.
    return await _measure(bench, name, size, scoped=False, count=21)


async def wide(bench, name, size):
    return await _measure(bench, name, size, scoped=False, count=5)


async def scoped(bench, name, size):
    return await _measure(bench, name, size, scoped=True, count=11)


async def growth(bench, name, size):
    """The change is in an ordinary namespace, so that as many proxies need it in a mesh of any size."""
    return await _measure(bench, name, size, scoped=True, keep_status=True, count=21, namespace=1, less_idle=True)
