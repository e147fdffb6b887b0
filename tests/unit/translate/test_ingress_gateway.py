"""Ingresses on the gateway: who is sent them, what they share with Istio's rules, and what a change costs."""

import pytest
from msgspec.structs import replace

from controlplane.providers.envoy.gateway import states
from controlplane.xds.resources import CDS, LDS, RDS, SDS
from tests.support import edge
from tests.support.compiled import GATEWAY, Compiled, contents
from tests.support.ingress_cases import services, tls_secret
from tests.support.objects import (
    annotated,
    backend,
    external_name,
    gateway,
    host_rule,
    ingress,
    ingress_class,
    path,
    pod,
    port,
    route,
    server,
    service,
    service_entry,
    virtual_service,
)
from tests.support.traced import answer_of, mesh_of, traced

TRUSTED = replace(GATEWAY, is_authenticated=True)
LABELS = {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}
EDGE = pod("edge", "10.244.0.61", LABELS, "istio-system")
OLD, MIDDLE, YOUNG = "2020", "2025", "2030"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    secrets = [tls_secret(folder, "cert", "*.test", namespace) for namespace in ("book", "other", "istio-system")]
    pods = [pod(name, f"10.0.0.{n}", {"app": name}) for n, name in enumerate(("one", "two"), 1)]
    return [ingress_class("mesh", "meshctl.io/envoy"), EDGE, *services(), *pods, *secrets]


@pytest.fixture
def outcome(base, tmp_path):
    def outcome(objects, *urls):
        """Who answers for each, and who is told of a conflict."""
        mesh, found = mesh_of(tmp_path, *base, *objects), Compiled(*base, *objects).diagnostics()
        told = [f"{each.subject.kind} {each.field}" for each in found if each.code == "Conflict"]
        return [answer_of(traced(mesh, url)) for url in urls], told

    return outcome


def serving(host, created=MIDDLE, name="a", is_secure=False, **more):
    tls = {"tls": [{"hosts": [host], "secretName": "cert"}]} if is_secure else {}
    return ingress(name, host_rule(host, path("/", "one")), created=created, **tls, **more)


def routing(host, created, **more):
    return virtual_service("rules", route("two", port=9080), hosts=[host], gateways=["front"], created=created, **more)


def secure(*hosts, created, **tls):
    return gateway("front", edge.https(*hosts, number=443, credentialName="cert", **tls), created=created)


def test_keys_go_only_to_an_authenticated_gateway_in_the_control_plane_s_namespace(base):
    compiled = Compiled(*base, serving("a.test", is_secure=True))
    assert compiled.names(SDS, TRUSTED) == {"ingress://book/cert"}
    assert compiled.names(LDS, TRUSTED) == {"0.0.0.0_80", "0.0.0.0_443"}
    assert (compiled.names(SDS, GATEWAY), compiled.names(LDS, GATEWAY)) == (set(), {"0.0.0.0_80"})
    egress = replace(TRUSTED, name="egress", labels=frozenset({("istio", "egressgateway")}))
    for proxy in (replace(TRUSTED, namespace="other"), egress):
        assert compiled.names(SDS, proxy) == compiled.names(LDS, proxy) == set()
    assert not any(name.startswith("ingress") for name in compiled.names(SDS, replace(TRUSTED, is_gateway=False)))


def test_a_host_goes_to_the_oldest(outcome):
    front, url = gateway("front", created=OLD), "http://a.test/"
    assert outcome([front, routing("a.test", OLD), serving("a.test")], url) == (["two"], ["Ingress spec.rules[0].host"])
    assert outcome([front, routing("a.test", YOUNG), serving("a.test")], url) == (
        ["one"],
        ["VirtualService spec.hosts"],
    )
    only_tcp = edge.tcp_rule("rules", route("two")["route"][0], hosts=["a.test"], created=OLD)
    assert outcome([front, only_tcp, serving("a.test")], url) == (["one"], [])
    default = ingress("a", defaultBackend=backend("one"), created=MIDDLE)
    assert outcome([front, routing("*", OLD), default], url) == (["two"], ["Ingress spec.defaultBackend"])


def test_a_wildcard_leaves_longer_names_to_whoever_had_them(outcome):
    urls, narrow = ("http://x.a.test/in", "http://x.a.test/", "http://y.x.a.test/in"), path("/in", "one")
    written = ingress("a", host_rule("*.a.test", narrow))
    assert outcome([gateway("front"), routing("*.test", OLD), written], *urls) == (["one", 404, "two"], [])
    assert outcome([gateway("front", server("*", tls={"httpsRedirect": True})), written], *urls) == (
        ["one", 404, 301],
        [],
    )


def test_a_redirect_and_a_port_go_to_the_oldest(outcome):
    redirect, tcp = server("a.test", tls={"httpsRedirect": True}), server("*", protocol="TCP")
    both, urls = [serving("a.test"), serving("b.test", name="b")], ("http://a.test/", "http://b.test/")
    assert outcome([gateway("front", redirect, created=OLD), *both], *urls) == (
        [301, "one"],
        ["Ingress spec.rules[0].host"],
    )
    assert outcome([gateway("front", redirect, created=YOUNG), *both], *urls) == (
        ["one"] * 2,
        ["Gateway spec.servers[0].hosts"],
    )
    assert outcome([gateway("front", tcp, created=OLD), *both], *urls) == (["closed"] * 2, ["Ingress spec"] * 2)
    assert outcome([gateway("front", tcp, created=YOUNG), *both], *urls) == (
        ["one"] * 2,
        ["Gateway spec.servers[0].port"],
    )


@pytest.mark.parametrize("of_server", ["a.test", "*.test", "*"])
@pytest.mark.parametrize("of_ingress", ["a.test", "*.test"])
def test_a_younger_certificate_draws_no_connection_from_a_virtual_service(outcome, of_server, of_ingress):
    objects = [secure(of_server, created=OLD), routing("a.test", OLD), serving(of_ingress, is_secure=True)]
    answers, told = outcome(objects, "https://a.test/")
    assert answers == ["two"]
    assert [each.split()[0] for each in told] == (
        [] if (of_server, of_ingress) == ("a.test", "*.test") else ["Ingress"]
    )


def test_an_older_certificate_keeps_its_name(outcome):
    written, url = serving("a.test", is_secure=True), "https://a.test/"
    rules = routing("a.test", YOUNG)
    assert outcome([secure("a.test", created=YOUNG), rules, written], url) == (
        ["one"],
        ["Gateway spec.servers[0].hosts"],
    )
    assert outcome([secure("*", created=OLD), rules, written], url) == (["one"], ["VirtualService spec.hosts"])


def test_another_namespace_cannot_change_a_host_s_certificate_without_consent(base):
    owner = serving("a.test", OLD)
    other = ingress("b", defaultBackend=backend("four"), namespace="other", created=YOUNG)
    other["spec"]["tls"] = [{"hosts": ["a.test"], "secretName": "cert"}]
    compiled = Compiled(*base, owner, other)
    assert (compiled.problems(), compiled.names(SDS, TRUSTED)) == ([("Conflict", "spec.tls[0].hosts")], set())
    compiled.apply(annotated(owner, {"meshctl.io/share-hosts-with": "other"}))
    assert (compiled.problems(), compiled.names(SDS, TRUSTED)) == ([], {"ingress://other/cert"})


def test_another_spelling_of_a_path_takes_nothing(outcome):
    owner = ingress("a", host_rule("a.test", path("/a{", "one"), path("/login", "one")), created=OLD)
    other = ingress(
        "b", host_rule("a.test", path("/a%7B/x", "four"), path("/%6cogin/x", "four")), namespace="other", created=YOUNG
    )
    answers, told = outcome([owner, other], "http://a.test/a%7B/x", "http://a.test/%6cogin/x")
    assert (answers, told) == (["one", "one"], ["Ingress spec.rules[0].http.paths[0]"])


def test_what_the_gateway_cannot_serve_is_reported(base):
    private = annotated(service("private"), {"networking.istio.io/exportTo": "."})
    paths = host_rule(
        "a.test", path("/%41", "one"), path("/a/..*", "one", "ImplementationSpecific"), path("/", "private")
    )
    defaults = [ingress(name, defaultBackend=backend("one")) for name in "bc"]
    assert Compiled(*base, private, ingress("a", paths), *defaults).problems() == [
        ("NoEffect", "spec.rules[0].http.paths[0].path"),
        ("MissingHost", "spec.rules[0].http.paths[2].backend.service.name"),
        ("Conflict", "spec.defaultBackend"),
    ]


def test_an_ingress_leaves_a_gateway_s_listener_as_it_is(base):
    compiled = Compiled(
        *base, gateway("front", server("*", protocol="GRPC-WEB"), created=YOUNG), routing("b.test", YOUNG)
    )
    before = contents(compiled.snapshot(TRUSTED))["LDS", "0.0.0.0_80"]
    compiled.apply(serving("a.test"))
    assert contents(compiled.snapshot(TRUSTED))["LDS", "0.0.0.0_80"] == before


@pytest.mark.parametrize("change", ["path", "new host", "new certificate"])
def test_one_ingress_s_change_rebuilds_no_other(base, change):
    changed = {
        "path": ingress(
            "n1",
            host_rule("n1.test", path("/a", "two")),
            created=MIDDLE,
            tls=[{"hosts": ["n1.test"], "secretName": "cert"}],
        ),
        "new host": serving("new.test", YOUNG, "new"),
        "new certificate": serving("new.test", YOUNG, "new", is_secure=True),
    }[change]

    def cost(count):
        compiled = Compiled(*base, *(serving(f"n{n}.test", name=f"n{n}", is_secure=True) for n in range(count)))
        db, before = compiled.compiler.db, contents(compiled.snapshot(TRUSTED))
        db.watch(lambda: None, states)
        runs = db.runs
        compiled.apply(changed)
        after = contents(compiled.snapshot(TRUSTED))
        assert compiled.names(RDS, TRUSTED) == {"http.80", "https.443.ingress"}
        assert (before["LDS", "0.0.0.0_443"] == after["LDS", "0.0.0.0_443"]) == (change != "new certificate")
        assert before["RDS", "http.80"] != after["RDS", "http.80"]
        return db.runs - runs

    assert cost(5) == cost(50)


def runs_for(compiled, changed):
    runs = compiled.compiler.db.runs
    compiled.apply(changed)
    return compiled.compiler.db.runs - runs


def test_the_first_ingress_checks_no_virtual_service_again(base):
    def cost(count):
        rules = (virtual_service(f"v{n}", route("one")) for n in range(count))
        return runs_for(Compiled(*base, *rules), serving("first.test"))

    assert cost(5) == cost(50)


def test_a_rollout_of_the_gateway_checks_no_ingress_again(base):
    def cost(count):
        compiled = Compiled(*base, *(serving(f"n{n}.test", name=f"n{n}") for n in range(count)))
        return runs_for(compiled, pod("next", "10.244.0.62", LABELS | {"pod-template-hash": "2"}, "istio-system"))

    assert cost(5) == cost(50)


def test_an_edit_to_one_host_of_an_ingress_recompiles_no_other(base):
    def cost_of_gateway(count):
        def many(first):
            others = (host_rule(f"n{n}.test", path("/", "one")) for n in range(count))
            return ingress("many", host_rule("edited.test", path(first, "one")), *others)

        alone, watched = Compiled(*base, many("/a")), Compiled(*base, many("/a"))
        watched.snapshot(TRUSTED)
        return runs_for(watched, many("/b")) - runs_for(alone, many("/b"))

    assert 0 < cost_of_gateway(5) == cost_of_gateway(50)


def test_the_state_of_each(base):
    def front(**more):
        return service("front", None, [port("http", 80, 8080)], "istio-system", selector=LABELS, **more)

    def found():
        return {key.name: (each.reason, each.addresses) for key, each in states(compiled.compiler.db).items()}

    published = front(externalIPs=["192.0.2.2"]) | {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}}}
    compiled = Compiled(*base, front(), serving("a.test", OLD, of_class="istio"), serving("a.test", name="b"))
    assert found() == {"a": ("Programmed", ()), "b": ("Conflict", ())}
    compiled.apply(published)
    assert found()["a"] == ("Programmed", addresses := ("192.0.2.2", "lb.test"))
    compiled.apply(service("istiod", namespace="istio-system"))
    assert found() == {"a": ("Programmed", None), "b": ("Conflict", addresses)}
    compiled.apply(delete=[EDGE])
    assert found()["a"] == ("NoGateway", None)


def test_an_external_name_is_followed(base):
    names = [
        external_name("outside", "example.org", [port("http", 9080)]),
        external_name("alias", "partner.test", [port("http", 9080), port("http-other", 81)]),
        service_entry("partner", "partner.test", ports=[(9080, "HTTP")], endpoints=["192.0.2.1"]),
    ]
    paths = path("/", "outside"), path("/alias", "alias"), path("/other", "alias", port=81)
    compiled = Compiled(*base, *names, ingress("a", host_rule("a.test", *paths)))
    assert compiled.names(CDS, TRUSTED) == {
        "outbound|9080|*|outside.book.svc.cluster.local",
        "outbound|9080||partner.test",
    }
    assert compiled.problems() == [("MissingPort", "spec.rules[0].http.paths[2].backend.service.port")]


def test_another_namespace_takes_nothing_from_a_host_s_default_backend_without_consent(outcome):
    owner = ingress("a", host_rule("a.test", path("/a", "one")), defaultBackend=backend("one"), created=OLD)
    own = ingress("b", host_rule("a.test", path("/b", "two")), created=YOUNG)
    urls = ("http://a.test/b", "http://a.test/login")
    for taken in ("/login", "/"):
        other = ingress("c", host_rule("a.test", path(taken, "four")), namespace="other", created=MIDDLE)
        assert outcome([owner, own, other], *urls) == (["two", "one"], ["Ingress spec.rules[0].http.paths[0]"])
        assert outcome([annotated(owner, {"meshctl.io/share-hosts-with": "other"}), other], urls[1])[1] == []
