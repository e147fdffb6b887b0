"""Which ports and names a rule's hosts get, how rules with selectors merge, and what the tools say of both."""

import pytest

from controlplane.xds.resources import CDS, LDS, RDS
from tests.support.compiled import GATEWAY, Compiled
from tests.support.objects import (
    destination_rule,
    endpoint_slice,
    external_name,
    gateway,
    pod,
    port,
    route,
    service,
    service_entry,
    sidecar,
    virtual_service,
)
from tests.support.traced import answer_of, mesh_of, traced

REVIEWS = "reviews.book.svc.cluster.local"
SIDECAR = {"meshctl.io/proxy": "sidecar"}
CLIENT = pod("client", "10.244.0.11", {"app": "client", "version": "v1", **SIDECAR})
BASE = [CLIENT, service("reviews", "10.96.0.20"), pod("reviews-v1", "10.244.0.21", {"app": "reviews", **SIDECAR})]
ON_80 = service("web", "10.96.0.80", [port("http", 80)])
TEAPOT = {"directResponse": {"status": 418}}
CLOSED = sidecar("default", outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})


def tables_with(mesh, domain):
    return {
        name for name in mesh.names(RDS) if any(domain in host.domains for host in mesh.get(RDS, name).virtual_hosts)
    }


@pytest.mark.parametrize(
    ("hosts", "more", "expected"),
    [
        (["ghost.test"], [], set()),
        (["ghost.test"], [ON_80], {"80"}),
        (["ghost.test", "reviews"], [ON_80], {"80", "9080"}),
        (["ghost.test", "*.book.svc.cluster.local"], [], {"9080"}),
        (["*.a.test", "reviews"], [service_entry("a", "x.a.test", resolution="NONE")], {"9080"}),
        (["*.a.test"], [service_entry("a", "*.test", resolution="NONE")], {"80"}),
    ],
)
def test_the_ports_of_a_host_that_only_a_rule_names(hosts, more, expected):
    assert tables_with(Compiled(*BASE, *more, virtual_service("rules", TEAPOT, hosts=hosts)), hosts[0]) == expected


def test_rules_that_no_port_gets_are_reported():
    mesh = Compiled(*BASE, virtual_service("ghost", TEAPOT, hosts=["ghost.test"]))
    assert mesh.problems() == [("NoEffect", "spec.hosts")]
    mesh.apply(ON_80)
    assert mesh.problems() == []
    mesh.apply(external_name("alias", REVIEWS), virtual_service("alias", TEAPOT))
    assert mesh.problems() == [("NoEffect", "spec.hosts")]
    mesh.apply(external_name("alias", REVIEWS, [port("http", 9080)]))
    assert mesh.problems() == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("alias.book.svc.cluster.local/new", 418),
        ("alias.book.svc.cluster.local/old", 404),
        ("alias/new", "reviews-v1"),
        ("alias.book.svc.cluster.local:9080/new", "reviews-v1"),
        ("10.244.0.21:9080/", "reviews-v1"),
        ("10.244.0.99:9080/", 502),
    ],
)
def test_trace_follows_an_external_names_rules_and_a_headless_pods_address(tmp_path, url, expected):
    mesh = mesh_of(
        tmp_path,
        *BASE[::2],
        CLOSED,
        service("reviews", "10.96.0.20", [port("http", 9080), port("http-web", 80, 9080)]),
        service("peers", "None", selector={"app": "reviews"}),
        external_name("alias", REVIEWS),
        virtual_service("alias", TEAPOT | {"match": [{"uri": {"prefix": "/new"}}]}),
    )
    assert answer_of(traced(mesh, f"http://{url}", caller="client")) == expected


def test_pods_of_a_headless_service_are_in_no_route_table_where_unknown_hosts_pass():
    mesh = Compiled(*BASE, service("peers", "None", selector={"app": "reviews"}))
    assert tables_with(mesh, "10.244.0.21") == set()
    mesh.apply(CLOSED, service_entry("own", "own.test", ports=((9080, "HTTP"),), addresses=["10.244.0.21"]))
    hosts = [host.name for host in mesh.get(RDS, "9080").virtual_hosts if "10.244.0.21" in host.domains]
    assert hosts == ["own.test:9080"]


def selecting(name, **labels):
    return destination_rule(name, name, host="reviews", workloadSelector={"matchLabels": labels})


def plain(**more):
    return destination_rule("plain", "plain", host="reviews", **more)


TO_PLAIN = virtual_service("reviews", route("reviews", "plain"))
POOL = {"connectionPool": {"tcp": {"maxConnections": 5}}}


@pytest.mark.parametrize(
    ("rules", "subsets", "conflicting"),
    [
        ([selecting("a", app="client"), selecting("b", app="client")], {"a", "b"}, []),
        ([selecting("a", app="client"), selecting("b", version="v1")], {"a"}, ["b"]),
        ([selecting("a", app="other"), selecting("b", version="v1")], {"b"}, []),
        ([selecting("a", app="other"), plain(), TO_PLAIN], {"plain"}, ["a"]),
        ([selecting("a", app="client"), plain()], {"a"}, []),
        ([selecting("a", app="client"), plain(trafficPolicy=POOL)], {"a"}, ["a"]),
        ([selecting("a", app="client"), plain(exportTo=[".", "*"]), TO_PLAIN], {"a", "plain"}, []),
    ],
)
def test_a_rule_with_a_selector_is_merged_as_in_istio(rules, subsets, conflicting):
    mesh = Compiled(*BASE, *rules)
    assert {name.split("|")[2] for name in mesh.names(CDS) if name.startswith("outbound|")} - {""} == subsets
    assert [found.subject.name for found in mesh.diagnostics() if found.code == "Conflict"] == conflicting


def test_a_service_with_no_selector_translates_a_gateways_port_only_if_none_selects_its_pod():
    listing = service("listing", "10.96.0.61", [port("http", 80)], "istio-system", selector=None)
    endpoints = endpoint_slice("a", "listing", [{"name": "http", "port": 8081}], GATEWAY.addresses, "istio-system")
    edge = pod(GATEWAY.name, GATEWAY.addresses, dict(GATEWAY.labels), GATEWAY.namespace)
    compiled = Compiled(gateway("front"), edge, listing, endpoints)
    assert compiled.names(LDS, GATEWAY) == {"0.0.0.0_8081"}
    compiled.apply(service("z", "10.96.0.62", [port("http", 80, 8082)], "istio-system", selector=dict(GATEWAY.labels)))
    assert compiled.names(LDS, GATEWAY) == {"0.0.0.0_8082"}
