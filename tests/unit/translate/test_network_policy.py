"""Which NetworkPolicies make the providers that call from a node refuse a Service or leave a pod out."""

import pytest

from controlplane.config.keys import INGRESS
from controlplane.translate.balancers import balancer_of
from tests.support.access import network_policy
from tests.support.compiled import Compiled
from tests.support.objects import (
    backend,
    handed_to,
    ingress,
    ingress_class,
    manifest,
    pod,
    port,
    route,
    service,
    service_entry,
    virtual_service,
)
from tests.support.traced import mesh_of, traced

WEB = service("web", "10.96.0.1", [port("http", 80, "web")])
ON_NODES = handed_to("meshctl-envoy", WEB)
BASE = [
    manifest("v1", "Node", "node-a", None, status={"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}),
    pod("web", "10.0.0.1", {"app": "web"}),
    pod("client", "10.0.0.2", {"sidecar.istio.io/inject": "false"}),
]
FROM_PODS = {"from": [{"podSelector": {}}]}


def block(cidr, *exceptions):
    return {"from": [{"ipBlock": {"cidr": cidr, "except": list(exceptions)}}]}


def refusals(*objects):
    return [each.message for each in Compiled(*BASE, *objects).diagnostics() if each.code == "Refused"]


@pytest.mark.parametrize(
    ("policy", "is_refused"),
    [
        (network_policy("p"), True),
        (network_policy("p", FROM_PODS, app="web"), True),
        (network_policy("p", block("192.0.2.0/24")), True),
        (network_policy("p", policyTypes=["Ingress", "Egress"]), True),
        (network_policy("p", {"ports": [{"port": 80}]}), True),
        (network_policy("p", {"ports": [{"port": 8080, "protocol": "UDP"}]}), True),
        (network_policy("p", {"form": [{"podSelector": {}}]}), True),
        (network_policy("p", {"from": "nobody"}), True),
        (network_policy("p", {}, podSelector={"matchLabel": {"app": "other"}}), True),
        (network_policy("p", app="other"), False),
        (network_policy("p", namespace="other"), False),
        (network_policy("p", policyTypes=["Egress"]), False),
        (network_policy("p", FROM_PODS, {}), False),
        (network_policy("p", {"ports": [{"port": "web"}]}), False),
        (network_policy("p", {"ports": [{"port": 8000, "endPort": 8080}]}), False),
    ],
)
def test_a_service_on_the_node_proxy_is_refused_unless_its_port_is_open_to_all(policy, is_refused):
    assert ["NetworkPolicy book/p" in each for each in refusals(ON_NODES, policy)] == [True] * is_refused


def test_a_pod_on_its_node_s_network_is_under_no_policy():
    assert refusals(ON_NODES, pod("web", "192.0.2.1", {"app": "web"}), network_policy("p")) == []


@pytest.mark.parametrize("address", ["10.0.0.9", "10.96.0.9"])
def test_a_rule_leads_neither_to_a_selected_pod_nor_to_its_cluster_ip(address):
    theirs = service("db", "10.96.0.9", namespace="other"), pod("db", "10.0.0.9", {"app": "db"}, "other")
    entry = service_entry("a", "a.test", ports=[(9080, "HTTP")], endpoints=[address])
    objects = ON_NODES, *theirs, entry, virtual_service("web", route("a.test", port=9080))
    assert refusals(*objects) == []
    [message] = refusals(*objects, network_policy("p", namespace="other"))
    assert "NetworkPolicy other/p" in message


def test_trace_gives_the_reason(tmp_path):
    mesh = mesh_of(tmp_path, *BASE, ON_NODES, network_policy("p", app="web"))
    [outcome] = traced(mesh, "http://web/", caller="client").outcomes
    assert not outcome.pod and "NetworkPolicy book/p" in outcome.cause.text


def test_ovn_keeps_the_caller_s_address_and_so_is_not_refused():
    assert refusals(handed_to("meshctl-ovn", WEB), network_policy("p")) == []


@pytest.mark.parametrize(
    ("controller", "rule", "is_served"),
    [
        ("haproxy", FROM_PODS, False),
        ("haproxy", block("198.51.100.0/24"), False),
        ("haproxy", block("192.0.2.0/24", "192.0.2.0/30"), False),
        ("haproxy", block("::/0"), False),
        ("haproxy", block("192.0.2.0/24"), True),
        ("envoy", FROM_PODS, True),
    ],
)
def test_haproxy_serves_a_pod_only_if_its_policy_admits_the_node(controller, rule, is_served):
    written = ingress_class("mesh", f"meshctl.io/{controller}"), ingress("a", defaultBackend=backend("web", 80))
    objects = WEB, *written, network_policy("p", rule)
    [pool] = balancer_of(Compiled(*BASE, *objects).compiler.db, INGRESS.key("book", "a")).pools
    assert bool(pool.servers) == is_served != bool(refusals(*objects))
