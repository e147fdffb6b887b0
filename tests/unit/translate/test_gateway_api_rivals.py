"""Routes beside the objects of other teams and other APIs, and backends that proxies could not call."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.translate.frontends.gatewayapi import frontend
from controlplane.xds.resources import CDS, LDS, RDS
from tests.support.compiled import Compiled
from tests.support.gateway_objects import (
    EVERYWHERE,
    NAME_LABEL,
    a_filter,
    api_route,
    backend,
    kubernetes_gateway,
    listener,
    listener_set,
    passthrough,
    prefix,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.objects import (
    annotated,
    external_name,
    gateway,
    istio,
    pod,
    port,
    route,
    server,
    service,
    service_entry,
    to,
    virtual_service,
)
from tests.unit.translate.test_gateway_api import EDGE, HEALTHY, NEW, OLD, REVIEWS, reasons, status

BETWEEN = "2020-06-01T00:00:00Z"
ON_REVIEWS = [service_parent("reviews")]


def by_host(host, number=80):
    return backend(host, number, group="networking.istio.io", kind="Hostname")


def of_route(compiled, written):
    return reasons(status(compiled, written).parents[0])


def test_an_old_route_for_every_host_does_not_help_a_new_one_to_take_a_virtual_services():
    labels = {NAME_LABEL: "edge", "meshctl.io/proxy": "gateway"}
    fronts = kubernetes_gateway(), gateway("front", selector=labels), pod("edge", "10.0.0.9", labels, "istio-system")
    istios = virtual_service("a", route("reviews", port=9080), hosts=["a.test"], gateways=["front"], created=BETWEEN)
    for_all = api_route("all", rule("reviews"), created=OLD)
    new = api_route("new", rule("reviews", match=prefix("/login")), hostnames=["a.test"], created=NEW)
    compiled = Compiled(REVIEWS, *fronts, istios, for_all, new)
    assert [found.subject.name for found in compiled.diagnostics() if found.code == "Conflict"] == ["new"]


def test_a_route_that_is_merged_with_the_oldest_has_not_lost_to_a_virtual_service():
    old = api_route("old", rule("reviews"), parents=ON_REVIEWS, created=OLD)
    new = api_route("new", rule("reviews", match=prefix("/a")), parents=ON_REVIEWS, created=NEW)
    compiled = Compiled(REVIEWS, old, new, virtual_service("reviews", route("reviews", port=9080), created=BETWEEN))
    assert of_route(compiled, new) == HEALTHY
    assert [found.subject.kind for found in compiled.diagnostics()] == ["VirtualService"]


def test_a_route_that_loses_only_some_callers_is_accepted():
    written = api_route("a", rule("reviews"), parents=ON_REVIEWS, created=NEW)
    for_some = route("reviews", port=9080, match=[{"sourceLabels": {"app": "tester"}}])
    compiled = Compiled(REVIEWS, written, virtual_service("reviews", for_some, created=OLD))
    assert of_route(compiled, written) == HEALTHY | {"meshctl.io/Conflicted": "Conflicted"}


def test_a_listener_that_loses_its_wildcard_takes_no_name_within_it():
    labels = {NAME_LABEL: "edge", "meshctl.io/proxy": "gateway"}
    passing = server("*.test", number=443, protocol="TLS", tls={"mode": "PASSTHROUGH"})
    rules = [{"match": [{"sniHosts": ["*.test"]}], "route": [to("reviews", port=9000)]}]
    compiled = Compiled(
        REVIEWS,
        pod("edge", "10.0.0.9", labels, "istio-system"),
        gateway("front", passing, selector=labels, created=OLD),
        istio("VirtualService", "all", hosts=["*.test"], gateways=["front"], tls=rules),
        kubernetes_gateway(passthrough(hostname="*.test"), created=NEW),
        api_route("a", rule("reviews"), kind="TLSRoute", hostnames=["a.test"]),
    )
    chains = compiled.get(LDS, "0.0.0.0_443", EDGE).filter_chains
    assert [chain.filter_chain_match.server_names for chain in chains] == [["*.test"]]
    assert compiled.problems() == [("Conflict", "spec.listeners[0].hostname")]


@pytest.mark.parametrize(("kind", "shape"), [("HTTPRoute", listener), ("TLSRoute", passthrough)])
def test_a_host_that_belongs_to_a_listener_which_the_route_is_not_on_is_reported(kind, shape):
    own = shape("own", hostname="a.test")
    written = api_route("a", rule("reviews"), kind=kind, hostnames=["b.test", "a.test"])
    compiled = Compiled(REVIEWS, kubernetes_gateway(shape(), own), written)
    assert compiled.problems() == []
    compiled.apply(kubernetes_gateway(shape(), own | {"allowedRoutes": {}}))
    assert compiled.problems() == [("ShadowedRule", "spec.hostnames[1]")]
    assert of_route(compiled, written) == HEALTHY | {"meshctl.io/Conflicted": "Conflicted"}


@pytest.mark.parametrize(
    "shape",
    [
        {"location": "MESH_INTERNAL", "endpoints": ["10.0.0.5"]},
        {"location": "MESH_INTERNAL", "workloadSelector": {"labels": {"app": "db"}}},
    ],
)
def test_another_namespaces_workloads_need_a_grant_behind_a_service_entry_too(shape):
    written = api_route("a", rule(by_host("db.test")))
    compiled = Compiled(kubernetes_gateway(), service_entry("db", "db.test", namespace="other", **shape), written)
    assert of_route(compiled, written)["ResolvedRefs"] == "!RefNotPermitted" and not compiled.names(CDS, EDGE)
    grant = reference_grant("other", "HTTPRoute", "book", "ServiceEntry")
    grant["spec"]["to"][0]["group"] = "networking.istio.io"
    compiled.apply(grant)
    assert of_route(compiled, written) == HEALTHY and compiled.names(CDS, EDGE) == {"outbound|80||db.test"}


BACKENDS = {
    "an outside host of another namespace": (rule(by_host("a.test")), {}, "ResolvedRefs"),
    "a port that a ServiceEntry lacks": (rule(by_host("a.test", 81)), {}, "!BackendNotFound"),
    "a ServiceEntry that the gateway cannot see": (rule(by_host("own.test")), {}, "!RefNotPermitted"),
    "a port that an ExternalName lacks": (rule("outside"), {}, "!BackendNotFound"),
    "the same in the mesh": (rule("outside"), {"parents": ON_REVIEWS}, "!BackendNotFound"),
    "a port of an alias's target": (rule("alias"), {"parents": ON_REVIEWS}, "ResolvedRefs"),
    "UDP to an ExternalName": (rule(backend("outside", 53)), {"kind": "UDPRoute"}, "!UnsupportedProtocol"),
    "a Service that sidecars cannot see": (
        rule(backend("db", namespace="other")),
        {"parents": ON_REVIEWS},
        "!RefNotPermitted",
    ),
}


@pytest.mark.parametrize(("only_rule", "more", "expected"), BACKENDS.values(), ids=BACKENDS)
def test_a_backend_that_proxies_cannot_call_is_not_resolved(only_rule, more, expected):
    written = api_route("a", only_rule, **more)
    compiled = Compiled(
        REVIEWS,
        kubernetes_gateway(listener(), listener("dns", 53, "UDP")),
        service_entry("a", "a.test", endpoints=["192.0.2.1"], namespace="other", created=OLD),
        service_entry("a", "a.test", endpoints=["10.0.0.5"], location="MESH_INTERNAL", namespace="third", created=NEW),
        service_entry("own", "own.test", endpoints=["192.0.2.1"], exportTo=["."]),
        external_name("outside", "api.example.com", [port("dns", 53, protocol="UDP")]),
        external_name("alias", "reviews.book.svc.cluster.local"),
        annotated(service("db", namespace="other"), {"networking.istio.io/exportTo": "."}),
        written,
    )
    assert of_route(compiled, written) == HEALTHY | {"ResolvedRefs": expected}


def test_a_backends_filter_that_cannot_be_applied_makes_its_rule_invalid():
    front, rewriting = kubernetes_gateway(), backend("reviews", filters=[a_filter("URLRewrite", hostname="a.test")])
    partly = api_route("partly", rule(rewriting, "reviews"), hostnames=["a.test"])
    wholly = api_route("wholly", rule(rewriting), hostnames=["b.test"])
    compiled = Compiled(REVIEWS, front, partly, wholly)
    assert of_route(compiled, partly) == HEALTHY | {"PartiallyInvalid": "UnsupportedValue"}
    assert of_route(compiled, wholly) == HEALTHY | {"Accepted": "!UnsupportedValue"}
    assert [own.attached_routes for own in status(compiled, front).listeners] == [1]


def test_a_listener_set_is_not_accepted_unless_its_gateway_is():
    absent = {"parametersRef": {"group": "", "kind": "ConfigMap", "name": "absent"}}
    written = listener_set("more", listener(port=81))
    compiled = Compiled(kubernetes_gateway(allowedListeners=EVERYWHERE, infrastructure=absent), written)
    assert reasons(status(compiled, written)) == {"Accepted": "!ParentNotAccepted", "Programmed": "!Invalid"}
    compiled.apply(kubernetes_gateway(allowedListeners=EVERYWHERE))
    assert reasons(status(compiled, written)) == {"Accepted": "Accepted", "Programmed": "Programmed"}


def test_a_star_exposes_no_header_to_requests_with_credentials():
    cors = a_filter("CORS", allowOrigins=["https://a.test"], allowCredentials=True, exposeHeaders=["*", "x-id"])
    compiled = Compiled(REVIEWS, kubernetes_gateway(), api_route("a", rule("reviews", filters=[cors])))
    assert compiled.problems() == [("NoEffect", "spec.rules[0].filters[0].cors.exposeHeaders")]
    [config] = compiled.get(RDS, "http.80", EDGE).virtual_hosts[0].routes[0].typed_per_filter_config.values()
    assert b"x-id" in config.value and b"*," not in config.value


def test_a_sidecar_resolves_no_route_of_another_consumer(monkeypatch):
    parents, only_rule = [service_parent("reviews", namespace="book")], rule(backend("reviews", namespace="book"))
    compiled = Compiled(REVIEWS, *(api_route("a", only_rule, parents=parents, namespace=name) for name in "ab"))
    seen, resolved = set(), frontend.resolved
    monkeypatch.setattr(frontend, "resolved", lambda db, own, at: seen.add(own.meta.namespace) or resolved(db, own, at))
    compiled.snapshot(Proxy("client", "a", ("10.0.0.1",)))
    assert seen == {"a"}
