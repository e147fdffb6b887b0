"""Endpoint changes are timed while the pods of one namespace come and go, and then while some proxies misbehave."""

import asyncio
import contextlib
import itertools
import statistics
import sys
import time

from benchmarks import misbehaving, world
from benchmarks.cluster import ROOT
from benchmarks.measure import endpoint_change
from benchmarks.servers import MESHCTL, Process, metric

RATE = 100
SHARED, BUSY, OTHER = 0, 1, 2  # Numbers of namespaces.
ROUNDS = 18


class _Churn:
    """A change is a pod's readiness and then its EndpointSlice, as the kubelet and the controller write them."""

    def __init__(self, cluster, services):
        self._cluster, self._services = cluster, services
        self._started, self._done = time.perf_counter(), 0

    @property
    def rate(self):
        return self._done / (time.perf_counter() - self._started)

    async def run(self):
        await asyncio.gather(*itertools.starmap(self._flap, enumerate(self._services)))

    async def _flap(self, position, service):
        for turn in itertools.count():
            await asyncio.sleep(self._started + (turn * len(self._services) + position) / RATE - time.perf_counter())
            await self._cluster.update_status(world.pod(service, 2).manifest(ready=turn % 2 == 1))
            await self._cluster.update(world.endpoint_slice(service, second_is_ready=turn % 2 == 1))
            self._done += 1


async def measure(bench, _name, size):
    await bench.world.prepare(size.services, scoped=True, keep_status=True)
    async with bench.running(MESHCTL, world.spread_pods(size.services, size.proxies)) as (server, fleet, _):
        audiences = {
            "other": (OTHER, fleet.in_namespace(f"n{OTHER}")),
            "busy": (BUSY, fleet.in_namespace(f"n{BUSY}")),
            "shared": (SHARED, fleet.proxies),
        }

        async def rounds(count):
            times = {name: [] for name in audiences}
            for _ in range(count):
                for name, (namespace, audience) in audiences.items():
                    service = world.services_in(namespace)[0]
                    times[name].append(await bench.time_change(fleet, endpoint_change, service, audience))
                    # The whole fleet's acknowledgements must not be in the way of the next change.
                    await asyncio.sleep(bench.options.pause / (1 if namespace == SHARED else 3))
            return times

        count = bench.options.changes or ROUNDS
        quiet = await rounds(max(1, count // 2))
        flapping = world.services_in(BUSY)[1:]
        bench.world.will_edit(flapping)
        churn, started, cpu = _Churn(bench.cluster, flapping), time.perf_counter(), server.cpu_seconds()
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(churn.run())
            busy = await rounds(count)
            rate, seconds = churn.rate, time.perf_counter() - started
            running.cancel()
        third = max(1, count // 3)
        figures = {
            "pod_changes_per_s": rate,
            "churn_s": seconds,
            "churn_cores": (server.cpu_seconds() - cpu) / seconds,
            **{f"quiet_{name}_ms": statistics.median(times) for name, times in quiet.items()},
            **{f"churning_{name}_ms": statistics.median(times) for name, times in busy.items()},
            "churning_write_ms": statistics.median(bench.write_times[-count * len(audiences) :]),
            "early_lag_ms": statistics.median(busy["busy"][:third]),
            "late_lag_ms": statistics.median(busy["busy"][-third:]),
            "churning_samples_ms": busy,
        }
        await bench.settle(server)
        argv = [sys.executable, "-m", misbehaving.__name__]
        async with contextlib.aclosing(Process(bench.cluster, "misbehaving", argv, cwd=ROOT)) as bad:
            while await metric("meshctl_xds_rejections_total") < 100:
                bad.check()
                await asyncio.sleep(0.2)
            beside = await rounds(max(1, count // 2))
            bad.check()
        fleet.check_streams()
        return figures | {f"beside_bad_{name}_ms": statistics.median(times) for name, times in beside.items()}
