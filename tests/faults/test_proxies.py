"""Proxies misbehave, or all come at once."""

import re
import time
from pathlib import Path

import pytest

from controlplane.logs import LINES_A_MINUTE
from controlplane.server import stream_limits
from tests.faults import clients
from tests.faults.mesh import pin
from tests.support.components import eventually
from tests.support.objects import virtual_service


def resident_mib(control_plane):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{control_plane.process.pid}/status").read_text())[1]) / 1024


def swap(mesh, number):
    version = f"v{2 - number % 2}"
    mesh.api.apply(*pin(version, f"swap-{number}"))
    mesh.await_pods(f"reviews-{version}")


@pytest.mark.parametrize("swaps", [3, pytest.param(15, marks=pytest.mark.slow)])
def test_bad_proxies_hold_up_no_change_and_fill_neither_memory_nor_the_log(mesh, swaps):
    control_plane, started = mesh.control_plane, time.monotonic()
    bad = deaf, _, rejecting, looping = [kind(f"{kind.__name__.lower()}-{swaps}") for kind in clients.MISBEHAVING]
    with clients.running(mesh, bad):
        swap(mesh, 0)
        memory = resident_mib(control_plane)
        for number in range(1, swaps):
            swap(mesh, number)
        with clients.running(mesh, [newcomer := clients.Client(f"newcomer-{swaps}")]):
            eventually(lambda: newcomer.responses >= 2)
        eventually(lambda: rejecting.responses > 10 * LINES_A_MINUTE and looping.responses > 10)
        print(f"grew by {(growth := resident_mib(control_plane) - memory):.1f} MiB in {rejecting.responses} rejections")
    seconds = time.monotonic() - started
    assert growth < 20 and deaf.responses == 0
    assert looping.responses <= (seconds + stream_limits.FREE_DEBT_SECONDS) / stream_limits.MIN_DEBT_SECONDS + 1
    lines = [event for event in control_plane.events(level="error") if rejecting.name in event.get("proxy", "")]
    assert 0 < len(lines) <= LINES_A_MINUTE * (seconds // 60 + 2)
    eventually(lambda: control_plane.metric("meshctl_proxies") == len(mesh.proxies))


@pytest.mark.slow
def test_nothing_queues_up_for_proxies_that_stop_reading(mesh):
    """If each were kept every table, they would take 100 MiB."""

    def answer_with(number):
        body = f"{number:03}" * 70_000
        mesh.api.apply(virtual_service("spare", {"directResponse": {"status": 200, "body": {"string": body}}}))
        eventually(lambda: mesh["client"].get("http://spare:9080/").body == body)

    deaf = [clients.NeverReadsRoutes(f"deaf-{number}") for number in range(50)]
    answer_with(0)
    with clients.running(mesh, deaf):
        eventually(lambda: mesh.control_plane.metric("meshctl_proxies") == len(mesh.proxies) + len(deaf))
        answer_with(1)
        memory = resident_mib(mesh.control_plane)
        for number in range(2, 12):
            answer_with(number)
        assert resident_mib(mesh.control_plane) - memory < 30
        assert [each.ending for each in deaf if each.ending] == []
    mesh.api.kubectl("delete", "-n", "book", "vs/spare")


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.slow)])
def test_all_connect_at_once(mesh, count):
    control_plane = mesh.control_plane
    idle = [kind(f"idle-{n}") for kind in (clients.NeverSpeaks, clients.NeverAcknowledges) for n in range(50)]
    crowd = [clients.Client(f"crowd-{number}") for number in range(count)]

    def is_served():
        try:
            assert control_plane.get("/healthz")[0] == 200
        except (AssertionError, OSError) as error:
            pytest.fail(f"a health check failed: {error!r}")
        return all(each.responses >= 2 for each in crowd)

    with clients.running(mesh, [*idle, *crowd]):
        eventually(is_served, 120)
        swap(mesh, 0)
        assert [each.ending for each in crowd if each.ending] == []
        if count > 300:
            eventually(lambda: all("no request in 10 s" in (each.ending or "") for each in idle[:50]))
    eventually(lambda: control_plane.metric("meshctl_proxies") == len(mesh.proxies))
