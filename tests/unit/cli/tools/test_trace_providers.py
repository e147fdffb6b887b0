"""`meshctl trace` for Services that are handed to a provider."""

import pytest
import yaml

from meshctl.errors import CommandError
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.tracer import find_caller, trace
from tests.support.objects import (
    destination_rule,
    handed_to,
    manifest,
    pod,
    port,
    security,
    service,
    to,
    virtual_service,
)

OVN, NODE = "meshctl-ovn", "meshctl-envoy"
PLAIN = {"sidecar.istio.io/inject": "false"}
SIDECAR = {"meshctl.io/proxy": "sidecar"}
NODES = [
    manifest("v1", "Node", f"node-{name}", None, status={"addresses": [{"type": "InternalIP", "address": address}]})
    for name, address in {"a": "192.0.2.1", "b": "192.0.2.2", "c": "192.0.2.3"}.items()
]
CALLERS = [pod("client", "10.0.0.9", PLAIN), pod("meshed", "10.0.0.8", SIDECAR)]
WEB = [
    pod("web-a", "10.0.0.1", PLAIN | {"app": "web"}),
    pod("web-b", "10.0.0.2", PLAIN | {"app": "web"}, node="node-b"),
]
BOTH = {"web-a.book", "web-b.book"}


@pytest.fixture
def traced(tmp_path):
    def traced(provider, caller, address, pods=WEB, **spec):
        ports = [port("http", 8080, 80, nodePort=30062), port("dns", 53, protocol="UDP")]
        web = handed_to(
            provider, service("web", "10.96.0.1", ports, type="NodePort", externalIPs=["192.0.2.80"], **spec)
        )
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([*NODES, *CALLERS, *pods, web]))
        mesh = CompiledMesh(load(InputOptions((str(tmp_path),), namespace="book")))
        return trace(mesh, find_caller(mesh, caller), parse_request(f"http://{address}"))

    return traced


def reached(result):
    return {each.pod for each in result.outcomes}


def fields(result, stage):
    steps = (step for step in result.steps if step.stage == stage)
    return [str(source).partition(" (")[0] for step in steps for source in step.sources]


@pytest.mark.parametrize("provider", [OVN, NODE])
@pytest.mark.parametrize("caller", ["client", "outside", "node/node-c"])
@pytest.mark.parametrize(
    ("address", "field"),
    [("web:8080", "ports[0]"), ("192.0.2.2:30062", "ports[0].nodePort"), ("192.0.2.80:8080", "externalIPs[0]")],
)
def test_each_frontend_leads_to_the_target_port(traced, provider, caller, address, field):
    result = traced(provider, caller, address)
    assert {(each.pod, each.port, each.share) for each in result.outcomes} == {(name, 80, 0.5) for name in BOTH}
    assert f"Service book/web spec.{field}" in fields(result, "provider")


def test_a_sidecar_balances_the_cluster_ip_itself_and_passes_a_node_port_on(traced):
    assert not fields(traced(OVN, "meshed", "web:8080"), "provider")
    result = traced(OVN, "meshed", "192.0.2.1:30062")
    assert fields(result, "provider") and reached(result) == BOTH


@pytest.mark.parametrize(
    ("caller", "address", "policy", "expected"),
    [
        ("client", "web:8080", "internalTrafficPolicy", {"web-a.book"}),
        ("node/node-b", "web:8080", "internalTrafficPolicy", {"web-b.book"}),
        ("node/node-c", "web:8080", "internalTrafficPolicy", {""}),
        ("outside", "192.0.2.2:30062", "externalTrafficPolicy", {"web-b.book"}),
        ("outside", "192.0.2.3:30062", "externalTrafficPolicy", {""}),
        ("outside", "192.0.2.80:8080", "externalTrafficPolicy", BOTH),
    ],
)
def test_only_the_node_proxy_honours_local(traced, caller, address, policy, expected):
    for provider, pods in ((NODE, expected), (OVN, BOTH)):
        result = traced(provider, caller, address, **{policy: "Local"})
        assert reached(result) == pods
        assert fields(result, "policy") == [f"Service book/web spec.{policy}"]


def test_affinity_names_its_field(traced):
    result = traced(OVN, "client", "web:8080", sessionAffinity="ClientIP")
    assert fields(result, "affinity") == ["Service book/web spec.sessionAffinity"]


@pytest.mark.parametrize(("address", "text"), [("web:8080", "refused: "), ("web:53", "has no port 53")])
def test_a_connection_with_no_backend_is_closed(traced, address, text):
    (outcome,) = traced(OVN, "client", address, pods=[]).outcomes
    assert outcome.status is None and text in outcome.cause.text


def test_a_hairpin_has_the_vip_as_its_source(traced):
    # The sidecar passes a node port on, and the pod's own policy then sees who calls.
    pods = [pod(f"web-{n}", f"10.0.0.{n}", SIDECAR | {"app": "web"}) for n in (1, 2)]
    only_vip = security("AuthorizationPolicy", "vip", rules=[{"from": [{"source": {"ipBlocks": ["192.0.2.1"]}}]}])
    result = traced(OVN, "web-1", "192.0.2.1:30062", pods=[*pods, only_vip])
    assert {(each.pod, each.status) for each in result.outcomes} == {("web-1.book", 200), ("", 403)}


def test_an_unknown_node_is_an_error(traced):
    with pytest.raises(CommandError, match="no node 'x' with an address; there are node-a, node-b, node-c"):
        traced(OVN, "node/x", "web:8080")


def test_the_node_proxy_is_traced_through_its_rules(traced):
    pods = [
        pod(f"web-{n}", f"10.0.0.{n}", PLAIN | {"app": "web", "version": f"v{n}"}, node=node)
        for n, node in ((1, "node-a"), (2, "node-b"))
    ]
    weights = {"route": [to("web", "v1", weight=25), to("web", "v2", weight=75)]}
    rules = [destination_rule("web", "v1", "v2"), virtual_service("web", weights)]
    result = traced(NODE, "client", "web:8080", pods=[*pods, *rules])
    assert {(each.pod, each.subset, each.share) for each in result.outcomes} == {
        ("web-1.book", "v1", 0.25),
        ("web-2.book", "v2", 0.75),
    }
    assert fields(result, "rule") == ["VirtualService book/web spec.http[0]"]

    result = traced(NODE, "outside", "192.0.2.1:30062", pods=[*pods, *rules], externalTrafficPolicy="Local")
    assert [(each.status, each.share) for each in result.outcomes] == [(503, 0.75), (200, 0.25)]
    assert "has no ready pod on node-a" in result.outcomes[0].cause.text


def test_the_node_proxy_refuses_with_no_backend_and_is_refused_by_a_strict_one(traced):
    (outcome,) = traced(NODE, "client", "web:8080", pods=[]).outcomes
    assert outcome.status is None and outcome.cause.text.startswith("refused: no pod is behind")
    strict = security("PeerAuthentication", "default", mtls={"mode": "STRICT"})
    (outcome,) = traced(NODE, "client", "web:8080", [pod("web", "10.0.0.1", SIDECAR | {"app": "web"}), strict]).outcomes
    assert outcome.is_denied
