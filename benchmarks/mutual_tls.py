"""The scoped fleet with mutual TLS and authenticated streams, and pushes while most of it connects again."""

import asyncio
import itertools
import statistics
import time

from benchmarks import world
from benchmarks.crowd import crowd
from benchmarks.installed import installed_fleet
from benchmarks.measure import endpoint_change

BYSTANDERS = 1  # The number of the namespace whose proxies stay connected.


async def measure(bench, _name, size):
    await bench.world.prepare(size.services, scoped=True, mutual_tls=True, keep_status=True)
    async with installed_fleet(bench, world.spread_pods(size.services, size.proxies)) as (server, fleet, start):
        figures = start | await bench.time_changes(server, fleet, world.services_in(0), fleet.proxies, count=5)

        bystanders = fleet.in_namespace(f"n{BYSTANDERS}")
        others = [proxy for proxy in fleet.proxies if proxy not in bystanders]
        await fleet.leave(others)
        await bench.settle(server)
        services = itertools.cycle(world.services_in(BYSTANDERS))

        async def push():
            await asyncio.sleep(0.05)
            return await bench.time_change(fleet, endpoint_change, next(services), bystanders)

        quiet = [await push() for _ in range(15)]
        async with crowd(others, fleet.target) as joining:
            started, during = time.perf_counter(), [await push()]
            while not joining.done():
                during.append(await push())
            await joining
            fleet.check_streams()
            return figures | {
                "crowd": len(others),
                "crowd_s": time.perf_counter() - started,
                "quiet_push_ms": statistics.median(quiet),
                "crowded_push_ms": statistics.median(during),
                "slowest_crowded_push_ms": max(during),
                "slowest_crowded_write_ms": max(bench.write_times[-len(during) :]),
                "crowded_push_samples_ms": during,
            }
