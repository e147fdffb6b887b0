"""The connections that `meshctl diff` says will be drained are the ones that Envoy closes."""

import contextlib
import http.client
import json
from typing import NamedTuple

import pytest
import yaml

from meshctl.cli import main
from tests.support import policies
from tests.support.components import eventually
from tests.support.objects import (
    destination_rule,
    port,
    route,
    security,
    service,
    service_entry,
    sidecar,
    virtual_service,
)

pytestmark = pytest.mark.slow


class Held(NamedTuple):
    """A connection that passes through one proxy only. `called` is how a drain of its chain is worded."""

    caller: str
    host: str
    port: int
    proxy: str
    listener: str
    called: str


HELD = {
    "HTTP out": Held("productpage-v1", "legacy", 9080, "productpage-v1", "0.0.0.0_9080", "HTTP"),
    "TCP out": Held("productpage-v1", "legacy", 9000, "productpage-v1", "10.96.0.50_9000", "TCP"),
    "TCP to outside": Held("productpage-v1", "outside", 9000, "productpage-v1", "0.0.0.0_9000", "TCP"),
    "HTTP in": Held("outside", "reviews-v1", 9080, "reviews-v1", "virtualInbound", "all to port 9080"),
    "TCP in": Held("outside", "reviews-v1", 9000, "reviews-v1", "virtualInbound", "all to port 9000"),
}
OUTSIDE = service_entry("outside", "outside.test", ports=[(9000, "TCP")], resolution="NONE")
REVIEWS = {"matchLabels": {"app": "reviews"}}
CHANGES = {
    "a route": (virtual_service("legacy", route("legacy", port=9080, timeout="5s")), set()),
    "a chain is added": (service("more", "10.96.0.21", [port("http", 7070)], selector={"app": "reviews"}), set()),
    "a port is left out of detection": (
        service("more", "10.96.0.21", [port("tcp", 7070)], selector={"app": "reviews"}),
        {"HTTP in", "TCP in"},
    ),
    "an outbound chain changes": (
        destination_rule("legacy", trafficPolicy={"connectionPool": {"tcp": {"idleTimeout": "100s"}}}),
        {"TCP out"},
    ),
    "an inbound chain changes": (
        security("PeerAuthentication", "one", selector=REVIEWS, portLevelMtls={"9000": {"mode": "STRICT"}}),
        {"TCP in"},
    ),
    "a policy allows everything": (policies.policy("open", {}, app="reviews"), set()),
    "a policy refuses a TCP port": (policies.policy("web", policies.rule(ports=["9080"]), app="reviews"), {"TCP in"}),
    "only the listener's own fields change": (
        service_entry("by-name", "tls.test", ports=[(9000, "TLS")], resolution="NONE"),
        {"TCP to outside"},
    ),
    "listeners are removed": (sidecar("few", "./reviews.book.svc.cluster.local"), {"TCP out", "TCP to outside"}),
}


def answers(connection, held):
    try:
        if held.port == 9000:
            connection.sendall(b"ping\n")
            return b"ping" in connection.recv(4096) or b"ping" in connection.recv(4096)  # The greeting may be first.
        connection.sendall(f"GET / HTTP/1.1\r\nhost: {held.host}\r\n\r\n".encode())
        response = http.client.HTTPResponse(connection)
        response.begin()
        return bool(response.read()) and not response.will_close
    except OSError:
        return False


def wait_until_drained(mesh):
    for name in {held.proxy for held in HELD.values()}:
        gauges = "listener_manager.total_(listeners_warming|listeners_draining|filter_chains_draining)"
        eventually(lambda name=name, gauges=gauges: not any(mesh[name].stats(gauges).values()))


def is_predicted(held, drain):
    is_its_proxy = not {"*/*", "book/*", f"book/{held.proxy}"}.isdisjoint(drain["workloads"])
    return is_its_proxy and drain["listener"] == held.listener and (drain["all"] or held.called in drain["connections"])


@pytest.mark.parametrize("case", CHANGES)
def test_the_predicted_connections_are_closed_and_no_others(mesh, case, tmp_path, capsys):
    change, expected = CHANGES[case]
    mesh.apply(OUTSIDE)
    wait_until_drained(mesh)
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(change))
    assert main(["diff", f"--base={mesh.config}", f"-f{tmp_path}/new.yaml", "-ojson"]) == 1
    drains = json.loads(capsys.readouterr().out)["drains"]
    predicted = {name for name, held in HELD.items() if any(is_predicted(held, each) for each in drains)}

    with contextlib.ExitStack() as stack:
        opened = {
            name: stack.enter_context(mesh[each.caller].connect(each.host, each.port)) for name, each in HELD.items()
        }
        assert all(answers(opened[name], held) for name, held in HELD.items())
        mesh.apply(OUTSIDE, change)
        wait_until_drained(mesh)
        closed = {name for name, held in HELD.items() if not answers(opened[name], held)}
    assert predicted == closed == expected
