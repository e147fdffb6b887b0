"""`meshctl trace` follows an Ingress through either provider."""

import pytest

from controlplane.config.diagnostics import field_name
from controlplane.config.keys import INGRESS
from tests.support import ingress_cases
from tests.support.ingress_cases import BACKENDS, CASES, services, tls_secret
from tests.support.objects import (
    backend,
    gateway,
    host_rule,
    ingress,
    ingress_class,
    path,
    pod,
    route,
    security,
    server,
    virtual_service,
)
from tests.support.traced import answer_of, mesh_of, traced

ENVOY, HAPROXY = "meshctl.io/envoy", "meshctl.io/haproxy"
BOTH = pytest.mark.parametrize("controller", [ENVOY, HAPROXY])
EDGE = pod("edge", "10.0.0.61", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system")
PODS = [
    pod(name, f"10.0.0.{n}", {"app": name, "meshctl.io/proxy": "sidecar"}, namespace)
    for n, (name, namespace) in enumerate(BACKENDS.items(), 1)
]
BASE = [EDGE, *PODS, *services()]


def at(address, written):
    return written | {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}


def named(result, mark):
    """The fields of Ingresses that the steps with this mark name."""
    sources = (source for step in result.steps if step.mark == mark for source in step.sources)
    return [f"{each.key.name} {field_name(each.path)}".strip() for each in sources if each.key.is_a(INGRESS)]


@BOTH
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_agrees_with_the_table_that_real_proxies_are_held_to(controller, case, tmp_path):
    addresses = {each["metadata"]["name"]: f"192.0.2.{n}" for n, each in enumerate(case.written, 100)}
    objects = [
        at(addresses[each["metadata"]["name"]], each) if each["kind"] == "Ingress" else each
        for each in case.objects(controller, tmp_path)
    ]
    mesh = mesh_of(tmp_path, *BASE, *objects)
    for request in case.requests:
        via = f"{addresses[case.address_owner(request)[1]]}:{443 if request.certificate else 80}"
        result = traced(mesh, request.url, via)
        assert answer_of(result) == request.expected, request
        shown = [each for step in result.steps for each in step.sources if each.path[:2] == ("spec", "tls")]
        secrets = {mesh.raw(each.key)["spec"]["tls"][each.path[2]]["secretName"] for each in shown}
        assert secrets == {request.certificate} - {""}, request


@BOTH
def test_it_names_the_ingress_and_the_field(controller, tmp_path):
    old = ingress("old", host_rule("a.test", path("/a", "one"), path("/a/b", "two"), path("/lost", "absent")))
    young = ingress("young", host_rule("a.test", path("/a", "three")), created="2030")
    mesh = mesh_of(tmp_path, *BASE, ingress_class(ingress_cases.CLASS, controller), old, young)
    result = traced(mesh, "http://a.test/a/c")
    assert answer_of(result) == "one"
    assert named(result, "taken")[-2:] == ["old spec.rules[0].http.paths[0]", "old spec.rules[0].http.paths[0].backend"]
    assert "old spec.rules[0].host" in named(result, "taken")
    assert named(result, "missed") == [
        "young spec.rules[0].http.paths[0]",
        "old spec.rules[0].http.paths[2]",
        "old spec.rules[0].http.paths[1]",
    ]
    [nothing] = traced(mesh, "http://a.test/").outcomes
    assert (nothing.status, nothing.cause.text) == (404, "no path matches")
    [lost] = traced(mesh, "http://a.test/lost").outcomes
    assert lost.status == 503 and "there is no Service book/absent" in lost.cause.hint
    [secure] = traced(mesh, "https://a.test/a").outcomes
    assert secure.has_failed and "certificate" in secure.cause.hint


def test_the_closest_host_picks_the_provider_and_an_address_overrules_it(tmp_path):
    mesh = mesh_of(
        tmp_path,
        *BASE,
        ingress_class("metal", HAPROXY),
        at("192.0.2.1", ingress("edge", host_rule("*.test", path("/", "one")), of_class="istio")),
        at("192.0.2.2", ingress("metal", host_rule("a.test", path("/", "two")), of_class="metal")),
        at("192.0.2.3", ingress("rest", defaultBackend=backend("three"), of_class="metal")),
    )
    assert [answer_of(traced(mesh, f"http://{host}/")) for host in ("a.test", "b.test", "c")] == ["two", "one", "three"]
    assert [answer_of(traced(mesh, "http://a.test/", f"192.0.2.{n}")) for n in (1, 2, 3)] == ["one", "two", "three"]
    assert answer_of(traced(mesh, "http://192.0.2.3/", caller="one")) == "three"


def test_only_the_gateway_reaches_a_strict_backend(tmp_path):
    classes = {"mesh": ENVOY, "metal": HAPROXY}
    mesh = mesh_of(
        tmp_path,
        *BASE,
        *(ingress_class(*each) for each in classes.items()),
        *(ingress(name, host_rule(f"{name}.test", path("/", "one")), of_class=name) for name in classes),
        security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}),
    )
    assert [each.is_mutual_tls for each in traced(mesh, "http://mesh.test/").outcomes] == [True]
    assert [(each.status, each.is_denied) for each in traced(mesh, "http://metal.test/").outcomes] == [(502, True)]


def test_haproxy_refuses_a_name_that_it_has_no_certificate_for(tmp_path):
    written = ingress("a", defaultBackend=backend("one"), tls=[{"hosts": ["a.test"], "secretName": "a"}])
    mesh = mesh_of(tmp_path, *BASE, ingress_class("mesh", HAPROXY), tls_secret(tmp_path, "a", "a.test"), written)
    urls = ("https://a.test/", "https://b.test/", "http://a.test:443/", "http://a.test:81/")
    assert [answer_of(traced(mesh, url)) for url in urls] == ["one", "closed", "closed", "closed"]


@pytest.mark.parametrize(
    ("created", "answer", "loser"), [("2020", "one", "VirtualService"), ("2030", "two", "Ingress")]
)
def test_it_says_who_has_lost_the_host(created, answer, loser, tmp_path):
    rules = virtual_service("a", route("two", port=9080), hosts=["a.test"], gateways=["front"], created="2025")
    written = ingress("a", host_rule("a.test", path("/", "one")), of_class="istio", created=created)
    result = traced(mesh_of(tmp_path, *BASE, gateway("front"), rules, written), "http://a.test/")
    assert answer_of(result) == answer
    assert [step.sources[0].key.kind for step in result.steps if step.mark == "missed"] == [loser]


@pytest.mark.parametrize("default", [{}, {"defaultBackend": backend("one")}])
def test_a_name_with_too_many_labels_for_an_ingress_s_wildcard_goes_to_the_gateway_s(default, tmp_path):
    rule = route("two", port=9080, match=[{"uri": {"prefix": "/z"}}])
    mesh = mesh_of(
        tmp_path,
        *BASE,
        gateway("front", server("*.test", number=80)),
        virtual_service("rest", rule, hosts=["*.test"], gateways=["front"]),
        ingress("wild", host_rule("*.a.test", path("/a", "one")), of_class="istio", **default),
    )
    assert answer_of(traced(mesh, "http://x.y.a.test/z")) == "two"
    [nothing] = traced(mesh, "http://x.y.a.test/").outcomes
    assert (nothing.status, [source.key.name for source in nothing.cause.sources]) == (404, ["rest"])
