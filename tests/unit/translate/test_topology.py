"""Node-local Services, traffic distribution, and the labels that a workload has from its node."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import EDS
from tests.support.compiled import Compiled
from tests.support.objects import (
    annotated,
    destination_rule,
    endpoint_slice,
    handed_to,
    istio,
    manifest,
    pod,
    port,
    route,
    service,
    service_entry,
    virtual_service,
)
from tests.support.traced import mesh_of, traced

ANNOTATION = "networking.istio.io/traffic-distribution"
REGION, ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
CLUSTER = "outbound|9080||web.book.svc.cluster.local"
PLACES = {"n1": ("r", "a"), "n2": ("r", "a"), "n3": ("r", "b"), "n4": ("s", "a")}
SIDECAR = {"meshctl.io/proxy": "sidecar"}
WORLD = [
    *(manifest("v1", "Node", name, None, labels={REGION: at[0], ZONE: at[1]}) for name, at in PLACES.items()),
    *(pod(f"web-{n}", f"10.0.0.{n}", {"app": "web", **SIDECAR}, node=f"n{n}") for n in (1, 2, 3, 4)),
    pod("client", "10.244.0.11", SIDECAR, node="n1"),
]
ANY, BY_ZONE, BY_NODE = ["1234"], ["12", "3", "4"], ["1", "2", "3", "4"]


def web(**spec):
    return service("web", "10.96.0.1", **spec)


def asking(written, value):
    return annotated(written, {ANNOTATION: value}) if value else written


def priorities(mesh, cluster=CLUSTER, **options):
    """The last digit of each endpoint's address, in a text for each priority."""
    found = {}
    for group in mesh.get(EDS, cluster, **options).endpoints:
        found.setdefault(group.priority, []).extend(
            one.endpoint.address.socket_address.address[-1] for one in group.lb_endpoints
        )
    return ["".join(sorted(found[priority])) for priority in sorted(found)]


@pytest.mark.parametrize(
    ("field", "own", "of_namespace", "expected", "is_reported"),
    [
        ("PreferClose", None, None, BY_ZONE, False),
        ("PreferSameNode", "PreferClose", None, BY_NODE, False),
        (None, "prefersamezone", "PreferSameNode", BY_ZONE, False),
        (None, None, "PreferSameNode", BY_NODE, False),
        ("example.com/Near", "PreferClose", None, BY_ZONE, True),
        (None, "Near", "PreferSameNode", ANY, True),
    ],
)
def test_the_field_comes_before_the_annotation_and_that_before_the_namespaces(
    field, own, of_namespace, expected, is_reported
):
    mesh = Compiled(*WORLD, web())
    assert priorities(mesh) == ANY
    namespace = asking(manifest("v1", "Namespace", "book", None), of_namespace)
    mesh.apply(asking(web(trafficDistribution=field), own), namespace)
    assert priorities(mesh) == expected
    assert [code for code, _ in mesh.problems()] == ["NoEffect"] * is_reported


def test_the_annotation_for_kube_proxy_is_reported_and_not_read():
    mesh = Compiled(*WORLD, annotated(web(), {"service.kubernetes.io/topology-mode": "Auto"}))
    assert priorities(mesh) == ANY
    assert [code for code, _ in mesh.problems()] == ["NoEffect"]


@pytest.mark.parametrize(
    ("balancer", "expected"),
    [
        ({"simple": "RANDOM"}, BY_ZONE),
        ({"localityLbSetting": {}}, ANY),
        ({"localityLbSetting": {"enabled": False}}, ANY),
    ],
)
def test_only_a_rules_own_locality_setting_overrides_the_distribution(balancer, expected):
    rule = destination_rule("web", trafficPolicy={"loadBalancer": balancer})
    assert priorities(Compiled(*WORLD, web(trafficDistribution="PreferClose"), rule)) == expected


def test_a_service_entry_takes_the_annotation():
    endpoints = [{"address": "192.0.2.1", "locality": "r/b"}, {"address": "192.0.2.2", "locality": "r/a"}]
    entry = asking(service_entry("pay", "pay.test", endpoints=endpoints), "PreferClose")
    assert priorities(Compiled(*WORLD, entry), "outbound|80||pay.test") == ["2", "1"]


def test_a_node_local_service_follows_the_caller_and_has_nothing_for_one_whose_node_is_not_known():
    mesh = Compiled(*WORLD, web(internalTrafficPolicy="Local"))
    assert (priorities(mesh), mesh.problems()) == (["1"], [])
    assert priorities(mesh, proxy=Proxy("unseen", "book", ("10.244.0.12",))) == []
    mesh.apply(pod("client", "10.244.0.11", SIDECAR, node="n3"), pod("web-4", "10.0.0.4", {"app": "web"}, node="n3"))
    assert priorities(mesh) == ["34"]


def test_a_nodes_proxy_keeps_node_ports_whole_and_other_services_local():
    node = Proxy("proxy", "istio-system", ("192.0.2.9",), node="n2")
    ports = [port("http", 9080, nodePort=30080)]
    exposed = handed_to("meshctl-envoy", web(ports=ports, type="NodePort", internalTrafficPolicy="Local"))
    mesh = Compiled(*WORLD, exposed)
    assert {name: priorities(mesh, name, proxy=node) for name in mesh.names(EDS, node)} == {
        CLUSTER: ANY,
        CLUSTER.replace("outbound", "local"): ["2"],
    }
    front = handed_to("meshctl-envoy", service("front", "10.96.0.2"))
    mesh.apply(web(internalTrafficPolicy="Local"), front, virtual_service("front", route("web")))
    assert [priorities(mesh, name, proxy=node) for name in mesh.names(EDS, node)] == [["2"]]
    mesh.apply(web(trafficDistribution="PreferSameNode"))
    assert priorities(mesh, proxy=node) == ["2", "1", "3", "4"]


def test_ovn_reports_a_distribution():
    mesh = Compiled(*WORLD, handed_to("meshctl-ovn", web(trafficDistribution="PreferClose")))
    assert ("UnsupportedField", "spec.trafficDistribution") in mesh.problems()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({ZONE: "a"}, ["1245678"]),
        ({ZONE: "a", REGION: "s", "app": "web"}, ["4"]),
        ({"kubernetes.io/hostname": "n2"}, ["27"]),
        ({ZONE: "c"}, []),
    ],
)
def test_a_subset_selects_by_where_an_endpoint_runs(labels, expected):
    older = manifest("v1", "Node", "n5", None, labels={"failure-domain.beta.kubernetes.io/zone": "a"})
    mesh = Compiled(
        *WORLD,
        older,
        web(),
        pod("web-3", "10.0.0.3", {"app": "web", ZONE: "a"}, node="n3"),
        pod("web-5", "10.0.0.5", {"app": "web"}, node="n5"),
        pod("web-6", "10.0.0.6", {"app": "web", "topology.istio.io/locality": "r.a"}, node="n3"),
        endpoint_slice("bare", "web", [port("http", 9080)], [{"addresses": ["10.0.0.7"], "nodeName": "n2"}]),
        istio("WorkloadEntry", "machine", address="10.0.0.8", labels={"app": "web"}, locality="r/a"),
        destination_rule("web", subsets=[{"name": "there", "labels": labels}]),
    )
    assert priorities(mesh, CLUSTER.replace("||", "|there|")) == expected
    is_empty = any(found.diagnostic.code == "EmptySubset" for found in mesh.compiler.diagnostics())
    assert is_empty == (not expected)


def test_an_entrys_selector_picks_pods_by_their_zone():
    selector = {"labels": {"app": "web", ZONE: "b"}}
    mesh = Compiled(*WORLD, service_entry("pay", "pay.test", workloadSelector=selector))
    assert priorities(mesh, "outbound|80||pay.test") == ["3"]


@pytest.mark.parametrize(
    ("written", "from_sidecar", "by_kube_proxy"),
    [
        (web(internalTrafficPolicy="Local"), "1", "1"),
        (web(trafficDistribution="PreferSameNode"), "1", "1"),
        (asking(web(), "PreferClose"), "12", "1234"),
    ],
)
def test_trace_knows_the_callers_node(tmp_path, written, from_sidecar, by_kube_proxy):
    plain = pod("plain", "10.244.0.12", {"sidecar.istio.io/inject": "false"}, node="n1")
    mesh = mesh_of(tmp_path, *WORLD, plain, written)
    for caller, expected in (("client", from_sidecar), ("plain", by_kube_proxy)):
        outcomes = traced(mesh, "http://web:9080/", caller=caller).outcomes
        assert {outcome.pod for outcome in outcomes} == {f"web-{n}.book" for n in expected}


def test_trace_says_that_the_callers_node_has_no_pod(tmp_path):
    lonely = pod("lonely", "10.244.0.12", SIDECAR, node="n9")
    mesh = mesh_of(tmp_path, *WORLD, lonely, web(internalTrafficPolicy="Local"))
    [outcome] = traced(mesh, "http://web:9080/", caller="lonely").outcomes
    assert outcome.status == 503 and "internalTrafficPolicy is Local" in outcome.cause.text
