"""What the Gateway API's objects come to, and what their status says of it."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.translate.checks.gatewayapi.status import status_of
from controlplane.xds.resources import LDS, RDS, SDS
from tests.support import certificates
from tests.support.compiled import Compiled, parsed
from tests.support.gateway_objects import (
    NAME_LABEL,
    a_filter,
    api_object,
    api_route,
    backend,
    kubernetes_gateway,
    listener,
    listener_set,
    parent,
    prefix,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.objects import (
    endpoint_slice,
    gateway,
    manifest,
    pod,
    port,
    route,
    secret,
    security,
    service,
    virtual_service,
)

OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
EDGE = Proxy("edge", "istio-system", ("10.0.0.9",), True, frozenset({(NAME_LABEL, "edge")}), is_authenticated=True)
REVIEWS = service("reviews", "10.96.0.1", [port("http", 9080), port("tcp", 9000), port("dns", 53, protocol="UDP")])
OPEN = {"namespaces": {"from": "All"}}
BAD_MATCH = {"path": {"type": "RegularExpression", "value": "("}}
HEALTHY = {"Accepted": "Accepted", "ResolvedRefs": "ResolvedRefs"}


def status(compiled, written):
    return status_of(compiled.compiler.db, parsed(written).key)


def reasons(holder):
    """Each condition's reason, after a mark if it is false."""
    return {found.type: ("!" if found.status == "False" else "") + found.reason for found in holder.conditions}


def of_listeners(compiled, written, name):
    return {found.name: reasons(found)[name] for found in status(compiled, written).listeners}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return certificates.make(tmp_path_factory.mktemp("pair"), "a.test")


# fmt: off
ROUTES = {
    "healthy": ({}, {}),
    "no such section": ({"parents": [parent(sectionName="x")]}, {"Accepted": "!NoMatchingParent"}),
    "no such port": ({"parents": [parent(sectionName="http", port=81)]}, {"Accepted": "!NoMatchingParent"}),
    "another kind": ({"parents": [parent(sectionName="tcp")]}, {"Accepted": "!NotAllowedByListeners"}),
    "another namespace": ({"parents": [parent(sectionName="own")]}, {"Accepted": "!NotAllowedByListeners"}),
    "another host": ({"hostnames": ["a.else"]}, {"Accepted": "!NoMatchingListenerHostname"}),
    "only invalid hosts": ({"hostnames": ["a b"]}, {"Accepted": "!NoMatchingListenerHostname"}),
    "no such Service": ({"rules": [rule("absent")]}, {"ResolvedRefs": "!BackendNotFound"}),
    "no such backend port": ({"rules": [rule(backend("reviews", 1))]}, {"ResolvedRefs": "!BackendNotFound"}),
    "a UDP port": ({"rules": [rule(backend("reviews", 53))]}, {"ResolvedRefs": "!UnsupportedProtocol"}),
    "another kind of backend": ({"rules": [rule(backend("a", kind="Pod"))]}, {"ResolvedRefs": "!InvalidKind"}),
    "no grant, whether or not it exists": (
        {"rules": [rule(backend("absent", namespace="other"))]}, {"ResolvedRefs": "!RefNotPermitted"}),
    "a Service by its host": (
        {"rules": [rule(backend("db.other.svc.cluster.local", group="networking.istio.io", kind="Hostname"))]},
        {"ResolvedRefs": "!BackendNotFound"}),
    "an alias of a Service": ({"rules": [rule("alias")]}, {"ResolvedRefs": "!RefNotPermitted"}),
    "another namespace's pods": ({"rules": [rule("listed")]}, {"ResolvedRefs": "!RefNotPermitted"}),
    "one invalid rule": (
        {"rules": [rule("reviews"), rule("reviews", match=BAD_MATCH)]}, {"PartiallyInvalid": "UnsupportedValue"}),
    "only invalid rules": ({"rules": [rule("reviews", match=BAD_MATCH)]}, {"Accepted": "!UnsupportedValue"}),
    "an unknown filter": (
        {"rules": [rule("reviews", filters=[a_filter("ExtensionRef", group="a.b", kind="Login", name="a")])]},
        {"Accepted": "!UnsupportedValue", "ResolvedRefs": "!InvalidKind"}),
    "a Service": ({"parents": [service_parent("reviews", sectionName="http")]}, {}),
    "an absent Service": ({"parents": [service_parent("absent")]}, {"Accepted": "!NoMatchingParent"}),
    "a TCP port": ({"parents": [service_parent("reviews", port=9000)]}, {"Accepted": "!NotAllowedByListeners"}),
    "a consumer needs no grant": (
        {"parents": [service_parent("db", namespace="other")], "rules": [rule(backend("db", namespace="other"))]}, {}),
}
# fmt: on


@pytest.mark.parametrize(("changes", "expected"), ROUTES.values(), ids=ROUTES)
def test_a_routes_status_has_the_specifications_reasons(changes, expected):
    own = listener("own", 8080, hostname="own.test", allowedRoutes={})
    front = kubernetes_gateway(listener(hostname="*.test"), own, listener("tcp", 9000, "TCP"))
    more = dict(changes)
    written = api_route("a", *more.pop("rules", [rule("reviews")]), **more)
    others = [
        service("db", namespace="other"),
        pod("db", "10.0.0.5", {"app": "db"}, "other"),
        service("alias", type="ExternalName", externalName="db.other.svc.cluster.local", selector=None),
        service("listed", selector=None),
        endpoint_slice("listed", "listed", [{"name": "http", "port": 9080}], ["10.0.0.5"]),
    ]
    compiled = Compiled(REVIEWS, *others, front, written)
    [entry] = status(compiled, written).parents
    assert reasons(entry) == HEALTHY | expected
    assert bool([found for found in compiled.diagnostics() if found.subject.kind == "HTTPRoute"]) == bool(expected)


def test_another_controllers_objects_are_left_alone():
    theirs = api_object("GatewayClass", "istio", None, controllerName="istio.io/gateway-controller")
    front = kubernetes_gateway(listener(protocol="HBONE"), listener("b"), gatewayClassName="istio")
    written = api_route("a", rule("absent", match=BAD_MATCH))
    compiled = Compiled(theirs, front, written)
    assert [status(compiled, found) for found in (theirs, front, written)] == [None] * 3
    assert compiled.diagnostics() == [] and compiled.names(LDS, EDGE) == set()
    compiled.apply(delete=[theirs])
    assert status(compiled, written).parents and compiled.names(LDS, EDGE) == {"0.0.0.0_80"}


def test_listeners_of_one_object_all_lose_a_conflict_and_of_two_the_later_does():
    front = kubernetes_gateway(
        *(listener("a"), listener("b", 81), listener("c", 81), listener("d", 82), listener("e", 82, "TCP")),
        *(listener("udp", 80, "UDP"), listener("own", 15021), listener("odd", 83, "SCTP")),
        allowedListeners=OPEN,
    )
    old = listener_set("z", listener("same"), listener("raw", 80, "TCP"), listener("a", hostname="a.test"), created=OLD)
    new = listener_set("a", listener("a", hostname="a.test"), created=NEW)
    compiled = Compiled(front, old, new)
    assert of_listeners(compiled, front, "Accepted") == {
        **dict.fromkeys(("a", "udp"), "Accepted"),
        **dict.fromkeys("bc", "!HostnameConflict"),
        **dict.fromkeys("de", "!ProtocolConflict"),
        "own": "!PortUnavailable",
        "odd": "!UnsupportedProtocol",
    }
    expected = {"same": "HostnameConflict", "raw": "ProtocolConflict", "a": "!NoConflicts"}
    assert of_listeners(compiled, old, "Conflicted") == expected
    assert reasons(status(compiled, new)) == dict.fromkeys(("Accepted", "Programmed"), "!ListenersNotValid")
    assert status(compiled, front).attached_listener_sets == 1
    assert compiled.names(LDS, EDGE) == {"0.0.0.0_80", "udp_0.0.0.0_80"}


def test_a_namespaces_label_lets_its_routes_and_listener_sets_attach():
    chosen = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"team": "shop"}}}}
    front = kubernetes_gateway(listener(allowedRoutes=chosen), allowedListeners=chosen)
    team = listener_set("team", listener(port=81))
    compiled = Compiled(
        REVIEWS, front, team, api_route("a", rule("reviews")), manifest("v1", "Namespace", "book", None)
    )
    assert status(compiled, front).listeners[0].attached_routes == 0
    assert reasons(status(compiled, team))["Accepted"] == "!NotAllowed"
    assert compiled.get(RDS, "http.80", EDGE).virtual_hosts == []
    compiled.apply(manifest("v1", "Namespace", "book", None, labels={"team": "shop"}))
    assert status(compiled, front).listeners[0].attached_routes == 1
    assert compiled.names(LDS, EDGE) == {"0.0.0.0_80", "0.0.0.0_81"} and compiled.host("*:80", "http.80", EDGE).routes


def test_a_proxy_is_sent_only_the_secrets_that_its_gateway_may_use(pair):
    def https(name, **reference):
        return listener(name, 443, "HTTPS", f"{name}.test", {"name": name, **reference})

    front = kubernetes_gateway(https("own"), https("lent", namespace="book"), allowedListeners=OPEN)
    team = listener_set("team", https("team"), https("taken", namespace="istio-system"))
    other = kubernetes_gateway(https("other"), name="other")
    secrets = [secret(name, pair.entries()) for name in ("own", "taken", "other")]
    secrets += [secret(name, pair.entries(), "book") for name in ("lent", "team")]
    compiled = Compiled(front, team, other, *secrets)
    sent = {"kubernetes-gateway://istio-system/own", "kubernetes-gateway://book/team"}
    assert compiled.names(SDS, EDGE) == sent
    assert of_listeners(compiled, team, "ResolvedRefs") == {"team": "ResolvedRefs", "taken": "!RefNotPermitted"}
    grant = reference_grant("book", "Gateway", "istio-system", "Secret", "lent")
    compiled.apply(grant)
    assert compiled.names(SDS, EDGE) == sent | {"kubernetes-gateway://book/lent"}
    compiled.apply(delete=[grant])
    assert compiled.names(SDS, EDGE) == sent


@pytest.mark.parametrize(
    "tls",
    [
        {"frontend": {"default": {"validaton": {}}}},
        {"frontent": {}},
        {"frontend": {"default": {"validation": {"caCertificateRefs": []}}}},
        {"frontend": {"perPort": [{"port": "https", "tls": {}}]}},
        "verify",
    ],
)
def test_client_validation_that_is_in_doubt_closes_https(pair, tls):
    front = kubernetes_gateway(listener(), listener("https", 443, "HTTPS", secret="a"), tls=tls)
    compiled = Compiled(front, secret("a", pair.entries()))
    assert of_listeners(compiled, front, "Accepted") == {"http": "Accepted", "https": "!NoValidCACertificate"}
    assert compiled.names(RDS, EDGE) == {"http.80"} and compiled.names(SDS, EDGE) == set()


def test_a_gateway_binds_only_to_a_service_of_its_own_namespace():
    labels = {"istio": "ingressgateway"}
    proxy = Proxy("edge", "istio-system", ("10.0.0.9",), True, frozenset(labels.items()))
    ingress = service("ingress", namespace="istio-system", selector=labels)
    thief = kubernetes_gateway(listener(port=81), namespace="book", bound_to="ingress.istio-system.svc.cluster.local")
    assert Compiled(ingress, thief, kubernetes_gateway(bound_to="ingress")).names(LDS, proxy) == {"0.0.0.0_80"}


@pytest.mark.parametrize(("of_route", "of_virtual_service"), [(OLD, NEW), (NEW, OLD)])
def test_the_younger_of_a_route_and_a_virtual_service_is_told_that_it_loses(of_route, of_virtual_service):
    written = api_route("a", rule("reviews"), parents=[service_parent("reviews")], created=of_route)
    compiled = Compiled(
        REVIEWS, written, virtual_service("reviews", route("reviews", port=9080), created=of_virtual_service)
    )
    loser, accepted = ("VirtualService", "Accepted") if of_route == OLD else ("HTTPRoute", "!Conflicted")
    assert [(found.subject.kind, found.code) for found in compiled.diagnostics()] == [(loser, "Conflict")]
    assert reasons(status(compiled, written).parents[0])["Accepted"] == accepted


@pytest.mark.parametrize(("of_route", "of_virtual_service"), [(OLD, NEW), (NEW, OLD)])
def test_on_shared_proxies_too(of_route, of_virtual_service):
    labels = {NAME_LABEL: "edge", "meshctl.io/proxy": "gateway"}
    written = api_route("a", rule("reviews"), hostnames=["a.test"], created=of_route)
    istios = virtual_service(
        "a", route("reviews", port=9080), hosts=["a.test"], gateways=["front"], created=of_virtual_service
    )
    fronts = kubernetes_gateway(), gateway("front", selector=labels), pod("edge", "10.0.0.9", labels, "istio-system")
    compiled = Compiled(REVIEWS, *fronts, written, istios)
    lost = [found.subject.kind for found in compiled.diagnostics() if found.code == "Conflict"]
    assert lost == ["VirtualService" if of_route == OLD else "HTTPRoute"]
    assert ("meshctl.io/Conflicted" in reasons(status(compiled, written).parents[0])) == (of_route == NEW)


@pytest.mark.parametrize(("kind", "protocol", "number"), [("TCPRoute", "TCP", 9000), ("UDPRoute", "UDP", 53)])
def test_the_younger_route_for_a_port_is_accepted_and_told(kind, protocol, number):
    old, new = (api_route(at[:4], rule(backend("reviews", number)), kind=kind, created=at) for at in (OLD, NEW))
    compiled = Compiled(REVIEWS, kubernetes_gateway(listener(protocol=protocol)), old, new)
    assert reasons(status(compiled, old).parents[0]) == HEALTHY
    assert reasons(status(compiled, new).parents[0]) == HEALTHY | {"meshctl.io/Conflicted": "Conflicted"}


def test_a_match_that_an_older_route_has_too_is_reported():
    old = api_route("old", rule("reviews", match=prefix("/a")), hostnames=["a.test"], created=OLD)
    rules = rule("reviews", match=prefix("/a/b")), rule("reviews", match=prefix("/a/"))
    new = api_route("new", *rules, hostnames=["a.test", "b.test"], created=NEW)
    compiled = Compiled(REVIEWS, kubernetes_gateway(), old, new)
    [found] = compiled.diagnostics()
    assert (found.subject.name, found.code, found.field) == ("new", "ShadowedRule", "spec.rules[1]")
    assert "HTTPRoute book/old" in found.message and "a.test" in found.message
    assert "meshctl.io/Conflicted" in reasons(status(compiled, new).parents[0])
    compiled.apply(delete=[old])
    assert compiled.diagnostics() == []


def test_so_is_one_in_the_mesh_and_one_that_its_own_route_has():
    parents = [service_parent("reviews")]
    old = api_route("old", rule("reviews"), rule("reviews"), parents=parents, created=OLD)
    new = api_route("new", rule("reviews", match=prefix("/a")), rule("reviews"), parents=parents, created=NEW)
    found = [(own.subject.name, own.code, own.field) for own in Compiled(REVIEWS, old, new).diagnostics()]
    assert found == [(name, "ShadowedRule", "spec.rules[1]") for name in ("new", "old")]


@pytest.mark.parametrize(
    "misspelt",
    [
        {"matchs": [prefix("/a")]},
        {"matches": [{"pth": {"value": "/a"}}]},
        {"matches": prefix("/a")},
        {"matches": [prefix("a")]},
    ],
)
def test_a_match_that_is_in_doubt_takes_nothing(misspelt):
    compiled = Compiled(REVIEWS, kubernetes_gateway(), api_route("a", rule("reviews", **misspelt)))
    assert compiled.get(RDS, "http.80", EDGE).virtual_hosts == []
    assert "InvalidField" in [code for code, _ in compiled.problems()]


def test_a_route_is_not_programmed_while_its_listener_is_closed(pair):
    written = api_route("a", rule("reviews"))
    compiled = Compiled(REVIEWS, kubernetes_gateway(listener("https", 443, "HTTPS", secret="a")), written)
    assert reasons(status(compiled, written).parents[0]) == HEALTHY | {"meshctl.io/Programmed": "!ListenersNotValid"}
    compiled.apply(secret("a", pair.entries()))
    assert reasons(status(compiled, written).parents[0]) == HEALTHY


@pytest.mark.parametrize(
    ("action", "written", "is_open"),
    [
        ("ALLOW", {"to": [{"operation": {"ports": ["53"]}}]}, True),
        ("ALLOW", {"to": [{"operation": {"ports": ["80"]}}]}, False),
        ("ALLOW", {"from": [{"source": {"ipBlocks": ["10.0.0.0/8"]}}]}, False),
        ("DENY", {"from": [{"source": {"ipBlocks": ["10.0.0.0/8"]}}]}, False),
        ("DENY", {"to": [{"operation": {"ports": ["80"], "paths": ["/admin"]}}]}, True),
    ],
)
def test_a_policy_that_restricts_a_udp_port_closes_it(action, written, is_open):
    target = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}
    compiled = Compiled(
        *(
            REVIEWS,
            pod("reviews", "10.0.0.1", {"app": "reviews"}),
            kubernetes_gateway(listener(port=53, protocol="UDP")),
        ),
        api_route("dns", rule(backend("reviews", 53)), kind="UDPRoute"),
        security("AuthorizationPolicy", "a", "istio-system", action=action, rules=[written], targetRefs=[target]),
    )
    assert compiled.endpoints("udp|53", EDGE) == (["10.0.0.1:53"] if is_open else [])
    assert (("Refused", "spec.listeners[0].port") in compiled.problems()) != is_open
