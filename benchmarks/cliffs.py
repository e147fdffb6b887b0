"""Measures a shape: its start, one edit, and what that edit does to other Services and to health checks."""

import asyncio
import contextlib
import statistics
import threading
import time
from http.client import HTTPConnection

from benchmarks import world
from benchmarks.cluster import Failure
from benchmarks.installed import installed_fleet
from benchmarks.measure import endpoint_change
from benchmarks.references import EDS
from controlplane.ports import MONITORING

ROUNDS = 3
BYSTANDER = 1  # The service whose endpoints change just after an edit.
EDIT_INTERVAL_SECONDS = 0.02
HEALTH_INTERVAL_SECONDS = 0.1


def _check_health(is_done):
    """The seconds that each check took, from when the port opens."""
    times = []
    while not is_done.wait(HEALTH_INTERVAL_SECONDS):
        started = time.perf_counter()
        with contextlib.closing(HTTPConnection("127.0.0.1", MONITORING)) as connection:
            with contextlib.suppress(ConnectionRefusedError):
                connection.connect()
            if connection.sock:
                connection.request("GET", "/healthz")
                if (status := connection.getresponse().status) != 200:
                    raise Failure(f"a health check got {status}")
                times.append(time.perf_counter() - started)
    return times


async def _edit_cpu_ms(bench, server, fleet, shape):
    (kind, text, manifest), before = shape.edit(), server.cpu_seconds()
    with fleet.expecting(kind, text, fleet.proxies) as arrival:
        await bench.cluster.put(manifest)
        if kind:
            await arrival()
    await bench.until_idle(server)
    return (server.cpu_seconds() - before) * 1000


async def _bystander_ms(bench, server, fleet, shape):
    for _ in range(shape.edits_in_a_row):
        await bench.cluster.put(shape.edit()[2])
        await asyncio.sleep(EDIT_INTERVAL_SECONDS)
    cluster = f"outbound|{world.PORT}||{world.host(BYSTANDER)}"
    audience = [proxy for proxy in fleet.proxies if cluster in proxy.subscribed[EDS]]
    elapsed = await bench.time_change(fleet, endpoint_change, BYSTANDER, audience)
    await bench.until_idle(server)
    return elapsed


async def measure(build, services, bench, name, size):
    """`build` makes a shape of this size, to be added to a usual mesh of so many `services`, or else of that size."""
    shape, rounds = build(*size), range(bench.options.changes or ROUNDS)
    await bench.world.prepare(services or size.services, scoped=False, mutual_tls=shape.mutual_tls, keep_status=True)
    bench.world.will_edit([0])
    await bench.world.replace_rules(shape.rules)
    await bench.world.add(shape.objects)
    running = installed_fleet(bench, shape.pods) if shape.mutual_tls else bench.running(name, shape.pods)
    # In a thread, so that the simulated proxies' work does not count as the server's.
    checks = asyncio.create_task(asyncio.to_thread(_check_health, is_done := threading.Event()))
    try:
        async with running as (server, fleet, start):
            costs = [await _edit_cpu_ms(bench, server, fleet, shape) for _ in rounds]
            delays = [await _bystander_ms(bench, server, fleet, shape) for _ in rounds]
            is_done.set()
            fleet.check_streams()
            return start | {
                "peak_mib": server.mib("VmHWM"),
                "edit_cpu_ms": statistics.median(costs),
                "edit_cpu_samples_ms": costs,
                "bystander_ms": statistics.median(delays),
                "bystander_samples_ms": delays,
                "slowest_health_ms": max(await checks) * 1000,
            }
    finally:
        is_done.set()
        await asyncio.gather(checks, return_exceptions=True)
