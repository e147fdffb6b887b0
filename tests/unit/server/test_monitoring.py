"""Probes are answered while the event loop is busy. Here it is busy making the probe itself."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest
import uvloop

from controlplane.errors import UserError
from controlplane.server import metrics, monitoring
from controlplane.server.listening import listen_http_in_thread
from tests.support.control_plane import Host, http_get


async def listen(stack, address, obstacles=()):
    await listen_http_in_thread(stack, address, "--monitoring", monitoring.monitoring_app(lambda: obstacles))


def serving(scenario, obstacles=()):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    async def run():
        async with AsyncExitStack() as stack:
            await listen(stack, address, obstacles)
            await scenario(lambda path: http_get(Host(), address, path))

    uvloop.run(run())


def test_probes_are_answered_while_the_loop_is_busy():
    obstacles = ["it is starting"]

    async def scenario(get):
        assert (get("/healthz"), get("/ready")) == ((200, "ok\n"), (503, "not ready\nit is starting\n"))
        obstacles.clear()
        assert get("/ready") == (200, "ready\n")

    serving(scenario, obstacles)


@pytest.mark.parametrize(("path", "limit"), [("/healthz", "HUNG_SECONDS"), ("/ready", "UNREADY_SECONDS")])
def test_a_probe_fails_for_as_long_as_the_loop_stays_busy_past_its_limit(path, limit, monkeypatch):
    async def scenario(get):
        now = 0
        monkeypatch.setattr(monitoring, "monotonic", lambda: now)
        assert get(path)[0] == 200
        now += getattr(monitoring, limit) + 1
        assert get(path)[1].endswith(f"the event loop has been busy for {now} s\n")
        assert get(path)[0] == 503
        await asyncio.sleep(0)
        assert get(path)[0] == 200

    serving(scenario)


def test_gauges_are_read_on_the_loop_whose_state_they_show():
    async def scenario(get):
        loop = asyncio.get_running_loop()
        metrics.LEADER.set_function(lambda: asyncio.get_running_loop() is loop)
        try:
            assert "\nmeshctl_leader 1.0\n" in (await asyncio.to_thread(get, "/metrics"))[1]
        finally:
            metrics.LEADER.set_function(lambda: 0)

    serving(scenario)


def test_a_port_that_is_taken_names_the_flag():
    async def run(address):
        async with AsyncExitStack() as stack:
            await listen(stack, address)

    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="see --monitoring"):
        uvloop.run(run(taken.getsockname()))
