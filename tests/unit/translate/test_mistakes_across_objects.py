"""Ports, addresses, namespaces and claims that lead nowhere. Each mistake is paired with config that must be quiet."""

import pytest

from controlplane.injection import Template, inject
from tests.support.compiled import Compiled
from tests.support.field_values import JWKS
from tests.support.findings import BASE, SIDECAR, rules, said
from tests.support.objects import gateway, istio, manifest, pod, port, route, server, service, service_entry
from tests.support.policies import authentication, mesh_settings, policy, rule

ROOT = "istio-system"
EDGE = {"istio": "ingressgateway"}
BOOK = manifest("v1", "Namespace", "book", None)
DECLARED = [{"containerPort": 9080}]
TEAM = [{"headers": {"@request.auth.claims.team": {"exact": "blue"}}}]
BY_CLAIM = rules(route("web", match=TEAM), hosts=["shop.test"], gateways=["front"])


def prices(name="prices-1", labels=SIDECAR, **container):
    written = pod(name, "10.0.0.9", {"app": "prices", **labels})
    written["spec"]["containers"] = [{"name": "app", "image": "app", **container}]
    return written


def to_prices(target, name="prices", protocol="http"):
    return service(name, f"10.96.1.{len(name)}", [port(protocol, 80, target)], selector={"app": "prices"})


def probing(number):
    return {"readinessProbe": {"httpGet": {"port": number}}}


def edge_service(*ports, address="10.96.1.99"):
    return service("edge", address, list(ports), ROOT, selector=EDGE)


def edge_pod(**spec):
    written = pod("edge", "10.0.0.4", {**EDGE, "meshctl.io/proxy": "gateway"}, ROOT)
    return written | {"spec": written["spec"] | spec}


def ledger(protocol="TCP", resolution="DNS", **more):
    return service_entry("ledger", "ledger.test", ports=[(5432, protocol)], resolution=resolution, **more)


def tokens(**labels):
    return authentication("tokens", {"issuer": "a", "jwks": JWKS}, namespace=ROOT, selector={"matchLabels": labels})


def calling(source=None, when=None):
    return [BOOK, policy("x", rule(source, when), app="a")]


# The code, the field, a part of the message or hint, the mistake, and each thing that works.
CASES = {
    "targetPort": (
        "UndeclaredPort", "ports[0]", "set targetPort to 9080",
        [to_prices(9081), prices(ports=DECLARED)],
        [to_prices(9080), prices(ports=DECLARED)],
        [to_prices(9081), prices()],
        [to_prices(9081), prices(ports=DECLARED, **probing(9081))],
        [to_prices(9081), inject(prices(labels={}, ports=DECLARED, **probing(9081)), Template("", "", "")).pod],
        [to_prices(9081), prices(ports=DECLARED, args=["--listen=:9081"])],
        [to_prices(9081), prices(ports=DECLARED, env=[{"name": "PORT", "value": "9081"}])],
        [to_prices(9081), prices(ports=[{"name": "http-metrics", "containerPort": 9090}])],
        [to_prices(9081), prices(ports=DECLARED), to_prices(9080, "prices-old")],
        [to_prices(9081), prices(ports=DECLARED), prices("prices-2", ports=[{"containerPort": 9081}])],
        [to_prices(9081), prices(ports=DECLARED), istio("Sidecar", "x", ingress=[{"port": {"number": 9081}}])],
    ),
    "targetPort with no sidecar": (
        "UndeclaredPort", "ports[0]", "5000",
        [to_prices(5000), prices(labels={}, ports=DECLARED)], [to_prices(5000), prices(labels={}, **probing(9080))],
    ),
    "one targetPort of several": (
        "UndeclaredPort", "ports[1]", "set targetPort to 7070",
        *(
            [
                service("prices", "10.96.1.1", [port("http", 9080), port("grpc", target)]),
                prices(ports=[*DECLARED, {"containerPort": 7070}]),
            ]
            for target in (7071, 7070, 5000)
        ),
    ),
    "targetPort by name": (
        "MissingPort", "ports[0]", "are named http",
        [to_prices("web"), prices(ports=[{"name": "http", "containerPort": 9080}])],
        [to_prices("http"), prices(ports=[{"name": "http", "containerPort": 9080}])],
        [to_prices("web")],
    ),
    "the proxy's port": (
        "ReservedPort", "ports[0]", "15001",
        [to_prices(15001)], [to_prices(15090), prices(ports=DECLARED)],
        [edge_service(port("status-port", 15021), port("http", 80))],
    ),
    "an application on the port for metrics": (
        "ReservedPort", "ports[0]", "15090", [to_prices(15090), prices(ports=[{"containerPort": 15090}])],
    ),
    "TCP on an HTTP port": (
        "Conflict", "ports[0]", "Service book/prices also leads to the pods' port 9080; they take it for HTTP",
        [prices(), to_prices(9080), to_prices(9080, "prices-raw", "tcp")],
        [prices(), to_prices(9080), to_prices(9080, "prices-raw", "grpc")],
        [prices(), to_prices(9080), to_prices(9080, "prices-raw", "main")],
        [prices(labels={}), to_prices(9080), to_prices(9080, "prices-raw", "tcp")],
    ),
    "HTTP on a TLS port": (
        "Conflict", "ports[0]", "apply no HTTP policy",
        [prices(), to_prices(9080, protocol="tls"), to_prices(9080, "prices-web")],
        [prices(), to_prices(9080, protocol="tls"), to_prices(9080, "prices-raw", "tcp")],
    ),
    "server's port": (
        "UnexposedPort", "servers[0].port.number", "or use 8080",
        [edge_service(port("http", 8080))],
        [edge_service(port("http", 80, 8080))],
        [edge_service(port("http", 8080, 80))],
        [edge_service(port("http", 8080), address="None")],
        [edge_service(port("http", 8080)), edge_pod(hostNetwork=True)],
        [edge_service(port("http", 8080)), edge_pod(containers=[{"ports": [{"containerPort": 80, "hostPort": 80}]}])],
        [edge_service(port("http", 8080)), gateway("front", server("*", bind="127.0.0.1"))],
    ),
    "TCP entry": (
        "NoAddress", "ports[0]", "is sent to ledger.test",
        [ledger()], [ledger(addresses=["240.0.0.1"])], [ledger("TLS")], [ledger(resolution="NONE")],
    ),
    "entry with no protocol": ("NoAddress", "ports[0]", "that is not HTTP", [ledger("")], [ledger("HTTP")]),
    "TCP entry under REGISTRY_ONLY": (
        "NoAddress", "ports[0]", "is let out",
        [ledger(resolution="NONE"), mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})],
    ),
    "namespace": (
        "UnknownNamespace", "rules[0]", "no namespace boko; it matches nobody did you mean book?",
        calling({"namespaces": ["boko"]}),
        calling({"namespaces": ["book", "team-*", ROOT]}),
        [*calling({"namespaces": ["empty"]}), manifest("v1", "Namespace", "empty", None)],
        calling({"namespaces": ["boko"]})[1:],
    ),
    "namespace in a condition": ("UnknownNamespace", "rules[0]", "boko", calling(when=("source.namespace", "boko"))),
    "namespace in a principal": (
        "UnknownNamespace", "rules[0]", "excepts nobody",
        calling({"notPrincipals": ["cluster.local/ns/boko/*"]}),
        calling({"principals": ["cluster.local/ns/book/sa/not-read-by-the-server", "far.test/ns/boko/sa/a"]}),
    ),
    "sourceNamespace": (
        "UnknownNamespace", "http[0].match[0].sourceNamespace", "boko",
        [BOOK, rules(route("a", match=[{"sourceNamespace": "boko"}]))],
        [BOOK, rules(route("a", match=[{"sourceNamespace": ROOT}]))],
    ),
    "claims": (
        "NoEffect", "http[0].match[0]", "no RequestAuthentication selects the pods of Gateway book/front",
        [BY_CLAIM, tokens(app="web")], [BY_CLAIM, tokens(**EDGE)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_mistake_is_found_and_what_works_is_quiet(case):
    code, field, words, mistake, *working = case
    [found] = said(*mistake)
    assert (found.code, found.field) == (code, f"spec.{field}")
    assert words in f"{found.message} {found.hint}"
    assert [said(*objects) for objects in working] == [[]] * len(working)


def test_the_findings_follow_changes_as_a_fresh_compile_would():
    compiled, objects = Compiled(*BASE), [*BASE]
    for step in (step for case in CASES.values() for step in case[3:]):
        compiled.apply(*step)
        objects += step
        assert list(compiled.compiler.diagnostics()) == list(Compiled(*objects).compiler.diagnostics())
