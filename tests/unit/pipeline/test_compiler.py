"""What the compiler makes of Services and rules, and how little it redoes."""

import pytest
from envoy_data_plane.envoy.config.cluster.v3 import ClusterLbPolicy

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support.compiled import GATEWAY, SIDECAR, Compiled, contents
from tests.support.objects import (
    destination_rule,
    endpoint_slice,
    external_name,
    gateway,
    pod,
    port,
    route,
    service,
    virtual_service,
)

HOST = "a.book.svc.cluster.local"
CLUSTER = f"outbound|9080||{HOST}"
ELSEWHERE = Proxy("shop", "other", ("10.244.0.41",))
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"


def test_names_are_istios():
    ports = [port("http", 9080, "web"), port("tcp", 9000)]
    me = pod("client", "10.244.0.11", {"app": "a"})
    compiled = Compiled(service("a", "10.96.0.1", ports), destination_rule("a", "v1"), me)
    assert compiled.names(LDS) == {"virtualOutbound", "virtualInbound", "0.0.0.0_9080", "10.96.0.1_9000"}
    assert compiled.names(RDS) == {"9080"}
    assert compiled.names(CDS) == {
        *(f"outbound|{number}|{subset}|{HOST}" for number in (9080, 9000) for subset in ("", "v1")),
        *(f"inbound|9080|http|{HOST}", f"inbound|9000|tcp|{HOST}"),
        *("PassthroughCluster", "BlackHoleCluster", "InboundPassthroughCluster"),
    }
    assert compiled.host(f"{HOST}:9080").domains == [HOST, f"{HOST}.", "a.book.svc", "a.book", "a", "10.96.0.1"]
    assert "a" not in compiled.host(f"{HOST}:9080", proxy=ELSEWHERE).domains
    assert compiled.get(LDS, "virtualOutbound").use_original_dst
    [group] = compiled.get(CDS, f"inbound|9080|http|{HOST}").load_assignment.endpoints
    application = group.lb_endpoints[0].endpoint.address.socket_address
    assert (application.address, application.port_value) == ("10.244.0.11", 8080)


def test_defaults():
    compiled = Compiled(service("a"))
    [default] = compiled.host(f"{HOST}:9080").routes
    assert (default.route.timeout.total_seconds(), default.route.retry_policy.num_retries) == (0, 2)
    cluster = compiled.get(CDS, CLUSTER)
    assert cluster.lb_policy == ClusterLbPolicy.LEAST_REQUEST
    assert cluster.circuit_breakers.thresholds[0].max_connections == 2**32 - 1


@pytest.mark.parametrize(
    ("declared", "listener", "chains"),
    [
        (port("grpc-web", 1), "0.0.0.0_1", ["http", "passthrough"]),
        (port("tcp", 1, appProtocol="HTTP"), "0.0.0.0_1", ["http", "passthrough"]),
        (port("http", 1, appProtocol="kubernetes.io/wss"), "10.96.0.1_1", ["tcp"]),
        (port("https", 1), "10.96.0.1_1", ["tcp"]),
        (port("httpish", 1), "10.96.0.1_1", ["http", "tcp"]),
        (port("db", 3306), "10.96.0.1_3306", ["tcp"]),
    ],
)
def test_protocol_selection(declared, listener, chains):
    compiled = Compiled(service("a", "10.96.0.1", [declared]))
    assert [chain.name for chain in compiled.get(LDS, listener).filter_chains] == chains


def test_services_that_share_a_target_port_share_the_oldest_ones_chain():
    services = service("a", created=NEW), service("z", ports=[port("tcp", 1, 9080)], created=OLD, selector={"app": "a"})
    compiled = Compiled(*services, pod("client", "10.244.0.11", {"app": "a"}))
    chains = {
        each.filter_chain_match.destination_port: each.name
        for each in compiled.get(LDS, "virtualInbound").filter_chains
        if each.filter_chain_match
    }
    assert chains[9080] == "inbound|1|tcp|z.book.svc.cluster.local"


def test_endpoints_from_slices():
    def entry(address, **conditions):
        return {"addresses": [address], "conditions": conditions}

    ports = [port("http", 8080), port("other", 1)]
    draining = entry("10.0.0.3", ready=False, serving=True, terminating=True)
    dead = [entry("10.0.0.4", ready=False), entry("10.0.0.5", ready=False, serving=False, terminating=True)]
    first, second = (endpoint_slice(name, "a", ports, ["10.0.0.1", entry("10.0.0.2", ready=None)]) for name in "12")
    rest = endpoint_slice("3", "a", ports, [draining, *dead])
    empty = endpoint_slice("4", "a", None, []) | {"endpoints": None}
    ignored_pod = pod("p", "10.0.0.9", {"app": "a"})
    compiled = Compiled(service("a"), first, second, rest, empty, ignored_pod, derives_endpoints=False)
    assert (compiled.endpoints(CLUSTER), compiled.problems()) == (["10.0.0.1:8080", "10.0.0.2:8080"], [])
    compiled.apply(delete=[first, second])
    assert compiled.endpoints(CLUSTER) == ["10.0.0.3:8080"]


def test_a_dual_stack_pod_counts_once_in_the_services_first_family():
    both = pod("p", ["10.0.0.1", "fd00::1"], {"app": "a"})
    assert Compiled(service("a", "10.96.0.1"), both).endpoints(CLUSTER) == ["10.0.0.1:9080"]
    assert Compiled(service("a", "fd00:96::1"), both).endpoints(CLUSTER) == ["fd00::1:9080"]


def test_a_headless_endpoint_cannot_take_over_another_services_address():
    ports = [port("tcp", 9000)]
    thief = service("thief", "None", ports, "other", OLD, selector=None)
    claim = endpoint_slice("thief", "thief", ports, ["10.96.0.1"], "other")
    compiled = Compiled(service("a", "10.96.0.1", ports, created=NEW), thief, claim)
    [chain] = compiled.get(LDS, "10.96.0.1_9000").filter_chains
    assert chain.filters[0].typed_config.unpack().cluster == f"outbound|9000||{HOST}"


def test_no_route_leads_a_gateway_to_its_own_admin_port():
    admin = [port("http", 15000)]
    services = external_name("a", "localhost", admin), service("b", None, admin), pod("b", "127.0.0.1", {"app": "b"})
    rules = virtual_service(
        "a", route("a", match=[{"uri": {"exact": "/a"}}]), route("b"), hosts=["*"], gateways=["front"]
    )
    compiled = Compiled(*services, gateway("front"), rules)
    by_name = compiled.get(CDS, "outbound|15000|*|a.book.svc.cluster.local", GATEWAY)
    assert (by_name.type.name, by_name.load_assignment) == ("STATIC", None)
    assert compiled.endpoints("outbound|15000||b.book.svc.cluster.local", GATEWAY) == []


def test_external_names_that_form_a_loop_resolve_to_nothing():
    compiled = Compiled(external_name("a", "b.book.svc.cluster.local"), external_name("b", HOST))
    assert compiled.names(RDS) == set()


def test_destination_rules_are_looked_up_by_namespace_and_then_by_closest_host():
    def limit(name, host, namespace, connections):
        policy = {"connectionPool": {"tcp": {"maxConnections": connections}}}
        return destination_rule(name, host=host, namespace=namespace, trafficPolicy=policy)

    def limits():
        clusters = (compiled.get(CDS, CLUSTER, proxy) for proxy in (SIDECAR, ELSEWHERE))
        return [cluster.circuit_breakers.thresholds[0].max_connections for cluster in clusters]

    compiled = Compiled(service("a"), limit("all", "*.local", "istio-system", 1), limit("x", HOST, "third", 9))
    assert limits() == [1, 1]
    compiled.apply(limit("book", "*.book.svc.cluster.local", "book", 2))
    assert limits() == [2, 2]
    compiled.apply(limit("exact", "a", "book", 3), limit("callers", "*", "other", 4))
    assert limits() == [3, 4]


def test_a_subset_inherits_sections_and_a_port_inherits_nothing():
    pool, random = {"tcp": {"maxConnections": 5}}, {"simple": "RANDOM"}
    subsets = [{"name": "v1", "trafficPolicy": {"loadBalancer": random}}]
    policy = {"connectionPool": pool, "portLevelSettings": [{"port": {"number": 80}, "loadBalancer": random}]}
    two_ports = service("a", ports=[port("http", 9080), port("http-b", 80)])
    compiled = Compiled(two_ports, destination_rule("a", subsets=subsets, trafficPolicy=policy))
    clusters = [compiled.get(CDS, f"outbound|{name}|{HOST}") for name in ("9080|", "9080|v1", "80|")]
    found = [(each.lb_policy.name, each.circuit_breakers.thresholds[0].max_connections) for each in clusters]
    assert found == [("LEAST_REQUEST", 5), ("RANDOM", 5), ("RANDOM", 2**32 - 1)]


def test_the_oldest_virtual_service_wins_a_host():
    rules = [
        virtual_service(name, route("a", name), hosts=["a"], created=when) for name, when in (("x", NEW), ("y", OLD))
    ]
    [only] = Compiled(service("a"), *rules).host(f"{HOST}:9080").routes
    assert only.route.cluster == f"outbound|9080|y|{HOST}"


def test_a_rule_for_every_host_that_forgets_its_gateway_leaves_sidecars_alone():
    compiled = Compiled(service("a"), service("b"))
    before = contents(compiled.snapshot())
    compiled.apply(virtual_service("edge", route("b"), hosts=["*"]))
    assert contents(compiled.snapshot()) == before


def test_a_gateway_gets_only_the_clusters_that_its_routes_use():
    bound = virtual_service("a", route("a", "v1"), hosts=["*"], gateways=["front"])
    compiled = Compiled(service("a"), service("b"), destination_rule("a", "v1", "v2"), gateway("front"), bound)
    assert compiled.names(CDS, GATEWAY) == compiled.names(EDS, GATEWAY) == {f"outbound|9080|v1|{HOST}"}
    assert (compiled.names(LDS, GATEWAY), compiled.names(RDS, GATEWAY)) == ({"0.0.0.0_80"}, {"http.80"})


@pytest.mark.parametrize(
    ("change", "touched"),
    [
        (pod("p", "10.0.0.1", {"app": "s0"}, "n0"), {"EDS"}),
        (virtual_service("s0", route("s0", timeout="1s"), namespace="n0"), {"RDS"}),
        (destination_rule("s0", namespace="n0", trafficPolicy={"outlierDetection": {}}), {"CDS"}),
    ],
)
def test_a_change_touches_one_resource_at_a_cost_that_does_not_grow_with_the_mesh(change, touched):
    def cost(services):
        compiled = Compiled(*(service(f"s{n}", namespace=f"n{n // 10}") for n in range(services)))
        before, runs = contents(compiled.snapshot()), compiled.compiler.db.runs
        compiled.apply(change)
        after = contents(compiled.snapshot())
        assert [kind for kind, name in after if after[kind, name] != before[kind, name]] == [*touched]
        return compiled.compiler.db.runs - runs

    assert cost(20) == cost(400)


def test_proxies_in_different_namespaces_share_their_resources():
    compiled = Compiled(service("a"), destination_rule("a", "v1"))
    here, there = compiled.snapshot(SIDECAR), compiled.snapshot(ELSEWHERE)
    assert all(here[kind].layers[at] is there[kind].layers[at] for kind, at in ((CDS, 0), (EDS, 0), (LDS, 1)))
