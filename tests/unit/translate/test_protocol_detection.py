"""On which ports a proxy waits for a silent client for as long as it takes."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import LDS
from tests.support.compiled import Compiled
from tests.support.objects import destination_rule, handed_to, pod, port, route, service, virtual_service
from tests.support.policies import policy, rule

SERVER = pod("queue", "10.244.0.21", {"app": "queue", "meshctl.io/proxy": "sidecar"})
SERVER["spec"]["containers"] = [{"name": "queue", "ports": [{"name": "monitor", "containerPort": 8222}]}]
QUEUE = service("queue", "10.96.0.20", [port("client", 4222), port("monitor", 80, "monitor")])
NODE = Proxy("node-a", "istio-system", ("10.0.0.1",), node="node-a")


def _waits(listener):
    return bool(listener.listener_filters) and not listener.listener_filters_timeout


def waiting_ports(mesh, *proxy):
    listeners = {number: mesh.get(LDS, f"10.96.0.20_{number}", *proxy) for number in (80, 4222)}
    return {number for number, listener in listeners.items() if _waits(listener)}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (virtual_service("queue", route("queue", port=80)), {80, 4222}),
        (virtual_service("queue", route("queue", match=[{"port": 80}])), {80}),
        (policy("p", rule(ports=["4222"]), app="queue"), set()),
        (policy("p", rule(ports=["4222"]), rule(paths=["/metrics"]), app="queue"), {80, 4222}),
        (policy("p", rule(ports=["4222"]), rule(paths=["/metrics"], ports=["8222"]), app="queue"), {80}),
        (policy("p", rule(paths=["/admin"], notPorts=["8222"]), app="queue", action="DENY"), {4222}),
    ],
)
def test_a_server_may_speak_first_on_a_port_that_no_http_rule_or_policy_is_for(written, expected):
    mesh = Compiled(QUEUE, SERVER)
    assert waiting_ports(mesh) == set()
    mesh.apply(written)
    assert waiting_ports(mesh) == expected


def test_a_nodes_proxy_never_waits_for_ever():
    pooled = destination_rule("queue", trafficPolicy={"loadBalancer": {"simple": "RANDOM"}})
    mesh = Compiled(handed_to("meshctl-envoy", QUEUE), SERVER, pooled)
    assert waiting_ports(mesh, NODE) == set()
    mesh.apply(virtual_service("queue", route("queue", match=[{"port": 80}])))
    assert waiting_ports(mesh, NODE) == set()
