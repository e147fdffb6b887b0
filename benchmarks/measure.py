"""The steps that scenarios share: a cold start, waiting for quiet, and timing changes."""

import asyncio
import collections
import contextlib
import gc
import ipaddress
import itertools
import statistics
import time

from benchmarks import servers, world
from benchmarks.cluster import Failure, path_of
from benchmarks.fleet import PATIENCE_SECONDS, Fleet, Target
from benchmarks.references import EDS, RDS
from controlplane.ports import XDS_PLAINTEXT

QUIET_CORES = 0.1
SETTLE_SECONDS = 600  # meshctl writes 100 statuses a second, and the largest mesh has 20,000 rules.
_serials = itertools.count()


def new_mark():
    return f"{next(_serials):X>32}X"  # A long text of a rare letter is found soonest in a large table.


def new_address():
    # With three digits in the last place, no address is the beginning of another.
    high, low = divmod(next(_serials), 100)
    return str(ipaddress.ip_address("10.246.0.100") + 256 * high + low)


def route_change(service):
    """The type of resource that will carry a change, a text by which to know it, and the object to write."""
    mark = new_mark()
    return RDS, mark, world.rule(service, mark)


def endpoint_change(service):
    address = new_address()
    return EDS, address, world.endpoint_slice(service, address)


class Bench:
    def __init__(self, cluster, options):
        self.cluster, self.options, self.world = cluster, options, world.World(cluster)
        self.write_times = []  # The API server's own part of each timed change.

    def start(self, name):
        if name in (servers.MESHCTL, servers.MESHCTL_ON_DEMAND):
            return servers.start_meshctl(self.cluster, self.options.meshctl)
        return servers.start_istiod(self.cluster, name, self.options.istiod)

    @contextlib.asynccontextmanager
    async def running(self, name, pods, calls=None):
        """Yields a server at rest, its fleet, and the figures of its start."""
        async with contextlib.aclosing(self.start(name)) as server:
            await server.listening(XDS_PLAINTEXT)
            async with contextlib.aclosing(Fleet(Target(XDS_PLAINTEXT))) as fleet:
                yield server, fleet, await self.cold_start(server, fleet, pods, calls=calls)

    async def cold_start(self, server, fleet, pods, tokens=None, calls=None):
        configured = await fleet.join(pods, tokens, calls)
        figures = {
            "start_s": configured - server.started,
            "start_cpu_s": server.cpu_seconds(),
            "start_kib_per_proxy": fleet.bytes / 1024 / len(pods),
            "clusters_per_proxy": max(len(proxy.subscribed[EDS]) for proxy in fleet.proxies),
        }
        return figures | await self.settle(server)

    async def settle(self, server):
        """Waits for some seconds in which the server writes no rule's status and uses little CPU."""
        window, writes = self.options.quiet, []
        watches = [asyncio.create_task(self.cluster.watch(path, lambda _: writes.append(1))) for path in world.RULES]
        Sample = collections.namedtuple("Sample", "at cpu writes")
        samples = [Sample(time.perf_counter(), server.cpu_seconds(), 0)]
        try:
            while samples[-1].at < samples[0].at + SETTLE_SECONDS:
                await asyncio.sleep(window / 10)
                samples.append(now := Sample(time.perf_counter(), server.cpu_seconds(), len(writes)))
                if len(samples) > 10 and (then := samples[-11]).writes == now.writes:
                    cores = (now.cpu - then.cpu) / (now.at - then.at)
                    if cores < QUIET_CORES:
                        gc.collect()
                        return {
                            "settle_s": then.at - samples[0].at,
                            "settle_cpu_s": then.cpu - samples[0].cpu,
                            "idle_cpu_ms_per_s": cores * 1000,
                        }
            raise Failure(f"{server.name} is still busy {SETTLE_SECONDS} s after its start")
        finally:
            for watch in watches:
                watch.cancel()

    async def until_idle(self, server):
        """Waits for a pause in which the server uses little CPU."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, self.options.pause
        while time.monotonic() < deadline:
            before = server.cpu_seconds()
            await asyncio.sleep(pause)
            if server.cpu_seconds() - before < QUIET_CORES * pause:
                return
        raise Failure(f"{server.name} is still busy after {PATIENCE_SECONDS} s")

    async def time_change(self, fleet, change, service, audience):
        """Milliseconds from the start of the write until the last proxy of the audience has it."""
        kind, text, manifest = change(service)
        self.world.will_edit([service])
        with fleet.expecting(kind, text, audience) as arrival:
            started = time.perf_counter()
            await self.cluster.update(manifest)
            self.write_times.append((time.perf_counter() - started) * 1000)
            return (await arrival() - started) * 1000

    async def time_changes(self, server, fleet, services, audience, count, less_idle=False):
        """Route changes and then endpoint changes. The CPU for each includes the pause after it."""
        count, figures = self.options.changes or count, {}
        for name, change in (("route", route_change), ("endpoint", endpoint_change)):
            times, costs, sent, own_cpu = [], [], fleet.bytes, time.process_time()
            for service in itertools.islice(itertools.cycle(services), count):
                started, before = time.perf_counter(), server.cpu_seconds()
                times.append(await self.time_change(fleet, change, service, audience))
                # None of a change's work may spill into the idle spell that is subtracted from it.
                await asyncio.sleep(self.options.pause * (1.5 if less_idle else 1))
                after = server.cpu_seconds()
                if less_idle:
                    await asyncio.sleep(time.perf_counter() - started)
                    before += server.cpu_seconds() - after
                costs.append((after - before) * 1000)
            figures |= {
                f"{name}_ms": statistics.median(times),
                f"{name}_write_ms": statistics.median(self.write_times[-count:]),
                f"{name}_cpu_ms": (statistics.median if less_idle else statistics.mean)(costs),
                f"{name}_kib_per_proxy": (fleet.bytes - sent) / 1024 / count / len(audience),
                f"{name}_fleet_cpu_ms": (time.process_time() - own_cpu) * 1000 / count,
                f"{name}_samples_ms": times,
                f"{name}_cpu_samples_ms": costs,
            }
        if server.name == servers.MESHCTL:
            await self._check_health(fleet, world.rule(services[0]))
        return figures | {"peak_mib": server.mib("VmHWM"), "broken_streams": fleet.broken_streams}

    async def _check_health(self, fleet, edited):
        """Figures count only if no stream broke, and status was written."""
        fleet.check_streams()
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            live = await self.cluster.call("GET", path_of(edited))
            conditions = live.get("status", {}).get("conditions", ())
            if any(condition.get("observedGeneration") == live["metadata"]["generation"] for condition in conditions):
                return
            await asyncio.sleep(0.2)
        raise Failure("the status of an edited rule was not written")
