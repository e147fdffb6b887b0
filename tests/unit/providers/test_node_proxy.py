"""What the provider meshctl-envoy says of a Service, who is a node's proxy, and the firewall's transactions."""

import pytest
from envoy.config.core.v3 import base_pb2

from controlplane.config.keys import SERVICE
from controlplane.model.balancer import NodePlan
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.providers.envoy.node import states
from controlplane.xds.messages import ProtocolError, proxy_of
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from meshctl.agent.netfilter import IPV4
from meshctl.agent.node import transaction, wanted_rules
from tests.support.compiled import Compiled, contents
from tests.support.objects import (
    destination_rule,
    handed_to,
    manifest,
    pod,
    port,
    route,
    security,
    service,
    service_entry,
    sidecar,
    virtual_service,
)

PROXY = Proxy("meshctl-node-a", "istio-system", ("192.0.2.1",), node="node-a")
NODES = [
    manifest("v1", "Node", f"node-{name}", None, status={"addresses": [{"type": "InternalIP", "address": address}]})
    for name, address in {"a": "192.0.2.1", "b": "192.0.2.2"}.items()
]
WEB_POD = pod("web", "10.0.0.1", {"app": "web", "version": "v1", "meshctl.io/proxy": "sidecar"})
STRICT = security("PeerAuthentication", "default", mtls={"mode": "STRICT"})


def web(*ports, **spec):
    return handed_to("meshctl-envoy", service("web", "10.96.0.1", list(ports) or None, type="NodePort", **spec))


def proxy_pod(node, namespace="istio-system", **more):
    return pod(f"proxy-{node}", "192.0.2.1", {"meshctl.io/proxy": "node"}, namespace, node=node, **more)


def policy(**settings):
    return destination_rule("web", trafficPolicy=settings)


def outside(**more):
    return [service_entry("far", "far.example", **more), virtual_service("web", route("far.example"))]


@pytest.mark.parametrize(
    ("objects", "code", "field", "words"),
    [
        ([web(port("dns", 53, protocol="UDP"))], "UnsupportedField", "spec.ports[0].protocol", "only TCP"),
        ([web(port("s", 53, protocol="SCTP"))], "UnsupportedField", "spec.ports[0].protocol", "SCTP"),
        ([web(port("http", 80, nodePort=15001))], "ReservedPort", "spec.ports[0]", "15001"),
        ([web(healthCheckNodePort=15001)], "Conflict", "spec.healthCheckNodePort", "in use"),
        ([web(), policy(tls={"mode": "ISTIO_MUTUAL"})], "NoEffect", "spec.ports[0]", "plain text"),
        ([web(externalIPs=["fd00::1"])], "NoEffect", "spec.externalIPs", "fd00::1"),
        ([web(externalIPs=["127.0.0.1"])], "NoEffect", "spec.externalIPs", "127.0.0.1"),
        ([web(), STRICT], "TlsMismatch", "spec.ports[0]", "STRICT pods of web"),
        (
            [
                web(selector=None),
                STRICT,
                service("next", selector={"app": "web"}),
                virtual_service("web", route("next")),
            ],
            "TlsMismatch",
            "spec.ports[0]",
            "STRICT pods of next",
        ),
        ([web(), *outside(resolution="DNS")], "UnsupportedField", "spec.ports[0]", "cannot send to far.example"),
        ([web(), *outside(resolution="NONE")], "UnsupportedField", "spec.ports[0]", "cannot send to far.example"),
        ([web(), *outside(endpoints=["169.254.1.1"])], "UnsupportedField", "spec.ports[0]", "leaves out"),
        (
            [web(), *outside(endpoints=["10.96.0.1"], ports=[(9080, "HTTP")])],
            "UnsupportedField",
            "spec.ports[0]",
            "out",
        ),
        (
            [web(), policy(tls={"mode": "SIMPLE", "caCertificates": "/ca.pem"})],
            "UnsupportedField",
            "spec.ports[0]",
            "web",
        ),
        (
            [web(sessionAffinity="ClientIP"), policy(loadBalancer={"simple": "RANDOM"})],
            "NoEffect",
            "spec.sessionAffinity",
            "does not keep a client",
        ),
    ],
)
def test_what_cannot_be_served_is_said_on_the_service(objects, code, field, words):
    compiled = Compiled(*NODES, WEB_POD, *objects)
    (found,) = (each for each in compiled.diagnostics() if each.subject == SERVICE.key("book", "web"))
    assert (found.code, found.field) == (code, field) and words in found.message
    assert "0.0.0.0_15001" not in compiled.names(LDS, PROXY)


def test_a_node_holds_only_what_its_services_use_and_pod_churn_changes_only_endpoints():
    compiled = Compiled(WEB_POD, web(), service("other", "10.96.0.2"), destination_rule("web", "v1"))
    assert compiled.names(CDS, PROXY) == {"BlackHoleCluster", "outbound|9080||web.book.svc.cluster.local"}
    before = contents(compiled.snapshot(PROXY))
    compiled.apply(pod("web-2", "10.0.0.2", {"app": "web"}))
    assert {kind for kind, _ in dict(contents(compiled.snapshot(PROXY)).items() - before.items())} == {EDS.name}


def test_only_the_rules_for_every_caller_apply():
    compiled = Compiled(WEB_POD, web())
    before = contents(compiled.snapshot(PROXY))
    compiled.apply(
        virtual_service("web", route("web", match=[{"sourceNamespace": "istio-system"}])),
        virtual_service("private", route("web"), hosts=["web"], exportTo=[".", "istio-system"]),
        sidecar("default", "./*", namespace="istio-system"),
    )
    assert contents(compiled.snapshot(PROXY)) == before and compiled.names(RDS, PROXY) == {"node-plan"}


@pytest.mark.parametrize(("namespace", "node"), [("istio-system", "node-b"), ("book", None)])
def test_the_pod_decides_whose_proxy_it_is(namespace, node):
    compiled = Compiled(proxy_pod("node-b", namespace))
    assert compiled.compiler.watch_pod(PodIdentity(namespace, "proxy-node-b", "", "x"), print).value.node == node


def test_a_node_id_without_a_node_is_refused():
    with pytest.raises(ProtocolError, match="NODE_NAME"):
        proxy_of(base_pb2.Node(id="node~192.0.2.1~a.istio-system~x"))


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([web(), proxy_pod("node-a", "book")], (False, "NoProxy")),
        ([web(), proxy_pod("node-a"), proxy_pod("node-b", ready=False)], (True, "Degraded")),
        ([web(), proxy_pod("node-a"), proxy_pod("node-b")], (True, "Programmed")),
        ([web(port("dns", 53, protocol="UDP")), proxy_pod("node-a")], (False, "NothingToServe")),
    ],
)
def test_a_services_state_follows_the_proxies(objects, expected):
    (state,) = states(Compiled(*NODES, *objects).compiler.db, True).values()
    assert state[:2] == expected


@pytest.mark.parametrize("socket", [("10.0.0.1 -j ACCEPT", 80), ("fe80::1%x\n-F", 80), ("10.0.0.1", 65536)])
def test_only_addresses_and_ports_reach_a_rule(socket):
    with pytest.raises(ValueError, match="address"):
        wanted_rules(NodePlan(("192.0.2.1",), (socket,), ()), IPV4)


def test_a_chain_that_another_rule_leads_to_is_emptied_and_kept():
    ours = ["-A OUTPUT -p tcp -j MESHCTL_NODE", "-A MESHCTL_NODE -j RETURN"]
    saved = "\n".join([":MESHCTL_NODE - [0:0]", *ours, "-A THEIRS -j MESHCTL_NODE"])
    expected = ["*nat", ":MESHCTL_NODE - [0:0]", "-D OUTPUT -p tcp -j MESHCTL_NODE", "COMMIT"]
    assert transaction("nat", [], saved).splitlines() == expected
