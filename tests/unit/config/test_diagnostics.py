"""Each mistake is reported at its field, and config that works is not."""

import re

import pytest

from controlplane.config import crds
from controlplane.config.diagnostics import Code
from controlplane.xds.resources import CDS, LDS
from tests.support import ROOT
from tests.support.compiled import GATEWAY, Compiled, parsed
from tests.support.objects import (
    destination_rule,
    endpoint_slice,
    gateway,
    istio,
    manifest,
    pod,
    port,
    route,
    server,
    service,
    to,
    virtual_service,
)

POD = pod("a-1", "10.0.0.1", {"app": "a", "version": "v1", "istio": "ingressgateway"})
BASE = [POD, service("a", "10.96.0.1"), destination_rule("a", "v1"), gateway("front", server("*.test"))]
RULE = "spec.http[0]"


def rule(**fields):
    return virtual_service("a", route("a") | fields)


def policy(**fields):
    return destination_rule("a", trafficPolicy=fields)


CASES = [
    (rule(timeout="5"), "InvalidField", f"{RULE}.timeout"),
    (rule(timeout=5), "InvalidField", f"{RULE}.timeout"),
    (rule(tiemout="5s"), "UnknownField", f"{RULE}.tiemout"),
    (rule(rewrite={"uri": "/a b"}), "InvalidField", f"{RULE}.rewrite.uri"),
    (rule(match=[{"uri": {"regex": "(?=a)"}}]), "InvalidField", f"{RULE}.match[0].uri.regex"),
    (rule(match=[{"uri": {"regex": r"\x{100}"}}]), "InvalidField", f"{RULE}.match[0].uri.regex"),
    (rule(match=[{"uri": {"exact": "/", "prefix": "/"}}]), "InvalidField", f"{RULE}.match[0].uri"),
    (rule(match=[{"headers": {"a b": {"exact": "c"}}}]), "InvalidField", f"{RULE}.match[0].headers.a b"),
    (rule(match=[{"sourceNamespace": "a", "gateways": ["mesh"]}]), "NoEffect", f"{RULE}.match[0].gateways"),
    (rule(match=[{"gateways": ["front"]}]), "NoEffect", f"{RULE}.match[0].gateways"),
    (rule(retries={"attempts": 1, "retryOn": "5XX"}), "InvalidField", f"{RULE}.retries.retryOn"),
    (rule(retries={"perTryTimeout": "1s"}), "NoEffect", f"{RULE}.retries"),
    (rule(fault={"abort": {"httpStatus": 500}}), "NoEffect", f"{RULE}.fault.abort"),
    (rule(fault={"delay": {"fixedDelay": "1s", "percent": 101}}), "UnusableValue", f"{RULE}.fault.delay.percent"),
    (rule(headers={"request": {"set": {"a": "b\nc: d"}}}), "InvalidField", f"{RULE}.headers.request.set.a"),
    (rule(headers={"request": {"remove": ["Host"]}}), "InvalidField", f"{RULE}.headers.request.remove"),
    (rule(route=[]), "InvalidField", RULE),
    (rule(route=[to("a"), to("a", "v1")]), "InvalidField", f"{RULE}.route"),
    (rule(route=[to("b")]), "MissingHost", f"{RULE}.route[0].destination.host"),
    (rule(route=[to("a", "v2")]), "MissingSubset", f"{RULE}.route[0].destination.subset"),
    (rule(route=[to("a", port=1)]), "MissingPort", f"{RULE}.route[0].destination.port"),
    (virtual_service("b", route("a")), "MissingHost", "spec.hosts"),
    (virtual_service("b", route("a"), hosts=["a.book"]), "NoEffect", "spec.hosts"),
    (virtual_service("b", route("a"), hosts=["*"]), "NoEffect", "spec.hosts"),
    (virtual_service("a", route("a"), gateways=["back"]), "MissingGateway", "spec.gateways"),
    (virtual_service("a", route("a"), gateways=["front"]), "NoEffect", "spec.hosts"),
    (destination_rule("b"), "MissingHost", "spec.host"),
    (destination_rule("b", "v1", host="a"), "Conflict", "spec.subsets[0]"),
    (destination_rule("a", "v1", "v1"), "InvalidField", "spec.subsets[1].name"),
    (destination_rule("a", 1), "InvalidField", "spec.subsets[0].name"),
    (policy(tls={"mode": "MUTUAL"}), "InvalidField", "spec.trafficPolicy.tls"),
    (policy(loadBalancer={"simple": "FASTEST"}), "InvalidField", "spec.trafficPolicy.loadBalancer.simple"),
    (policy(loadBalancer={"consistentHash": {}}), "UnusableValue", "spec.trafficPolicy.loadBalancer.consistentHash"),
    (gateway("front", server("*", protocol="UDP")), "NoEffect", "spec.servers[0].port.protocol"),
    (gateway("front", server("*", protocol="HTTPS")), "InvalidField", "spec.servers[0].tls"),
    (gateway("front", server("*", number=15021)), "ReservedPort", "spec.servers[0].port.number"),
    (gateway("front", server("a.test", "a.*.test")), "InvalidField", "spec.servers[0].hosts[1]"),
    (service("b", "10.96.0.1"), "Conflict", "spec.clusterIP"),
    (service("b", None, [port("tcp", 1)]), "NoEffect", "spec.ports[0]"),
    (service("b", ports=[port("http", 80, targetport=1)]), "UnknownField", "spec.ports[0].targetport"),
    (service("b", ports=[{"port": 80}, {"port": 81}]), "InvalidField", "spec.ports[1].name"),
    (virtual_service("a") | {"http": []}, "UnknownField", "http"),
    (service("b") | {"metadata": {"name": "b", "namepsace": "book"}}, "UnknownField", "metadata.namepsace"),
    (manifest("v1", "Pod", "a", status={"podIp": "10.0.0.1"}), "NoEffect", "status.podIP"),
    (rule(match=[{"port": 80}]), "NoEffect", f"{RULE}.match[0].port"),
    (
        service("b") | {"metadata": {"name": "b", "annotations": {"networking.istio.io/exportTo": "A!"}}},
        "InvalidField",
        "metadata.annotations.networking.istio.io/exportTo[0]",
    ),
    (service("B.c"), "InvalidField", "metadata.name"),
    (endpoint_slice("a", "a", [], ["0.0.0.0"]), "InvalidField", "endpoints[0].addresses[0]"),
    (istio("WorkloadGroup", "a"), "UnsupportedKind", "kind"),
    (istio("VirtualServise", "a"), "UnsupportedKind", "kind"),
    (manifest("networking.istio.io/v2", "Gateway", "a"), "InvalidObject", "apiVersion"),
    (manifest("example.com/v1", "Gateway", "a"), "UnrelatedKind", "kind"),
]


@pytest.mark.parametrize(("mistake", "code", "field"), CASES, ids=[f"{code}-{field}" for _, code, field in CASES])
def test_a_mistake_is_reported(mistake, code, field):
    assert (code, field) in Compiled(*BASE, mistake).problems()


def test_working_config_is_quiet():
    everything = route("a", "v1", timeout="1m30s", retries={"attempts": 0}, match=[{"uri": {"prefix": "/"}}])
    both = virtual_service("a", everything, hosts=["a", "a.test"], gateways=["mesh", "front.book.svc.cluster.local"])
    dns = service("dns", "10.96.0.2", [port("dns", 53, protocol="UDP"), port("dns-tcp", 53, nodePort=30053)])
    assert Compiled(*BASE, both, dns).problems() == []


def test_a_diagnostic_comes_and_goes_with_other_objects():
    compiled = Compiled(POD, service("a"), virtual_service("a", route("a", "v1")))
    outcome = compiled.apply(destination_rule("a", "v1"))
    assert ([each.diagnostic.code for each in outcome.cleared], outcome.appeared) == (["MissingSubset"], [])
    [conflict] = compiled.apply(virtual_service("z", route("a"), hosts=["a"])).appeared
    assert (conflict.diagnostic.subject.name, conflict.diagnostic.code) == ("z", "Conflict")
    assert "VirtualService book/a" in conflict.diagnostic.message


def test_a_subset_that_only_the_rules_own_namespace_has_is_reported():
    host = "a.book.svc.cluster.local"
    rules = destination_rule("a", "v1", host=host, namespace="team"), service("a"), POD
    everywhere = virtual_service("a", route(host, "v1"), hosts=[host], namespace="team")
    assert Compiled(*rules, everywhere).problems() == [("MissingSubset", f"{RULE}.route[0].destination.subset")]
    private = virtual_service("a", route(host, "v1"), hosts=[host], namespace="team", exportTo=["."])
    assert Compiled(*rules, private).problems() == []


def test_a_mistake_never_widens_what_an_object_applies_to():
    assert parsed(virtual_service("a", gateways=["Front!"])).value.parents == ()
    assert parsed(virtual_service("a", exportTo="other")).value.visibility.namespaces == {"book"}
    assert parsed(gateway("front", selector={"version": 1})).value is None
    assert parsed(service("a", selector={"app": "a", "version": 1})).value is None
    assert parsed(destination_rule("a", workloadSelector={"matchLabel": {"a": "b"}})).value is None
    assert parsed(rule(match=[{"uri": {"prefx": "/a"}}])).value.http == ()
    assert parsed(rule(match={"uri": {"prefix": "/a"}})).value.http == ()
    assert parsed(rule(matches=[{"uri": {"prefix": "/a"}}])).value.http == ()
    assert parsed(virtual_service("a", gateway=["front"])).value.parents == ()
    assert parsed(istio("Gateway", "a", selectors={"a": "b"}, servers=[server("*")])).value is None
    unlabelled = destination_rule("a", subsets=[{"name": "v1", "labels": {"version": 1}}])
    assert "outbound|9080|v1|a.book.svc.cluster.local" not in Compiled(service("a"), unlabelled).names(CDS)
    assert Compiled(gateway("front", server("*", tls={"mode": "SIMPLE"}))).names(LDS, GATEWAY) == set()


def test_the_docs_list_every_code():
    assert set(
        re.findall(
            r"^\| `([A-Z]\w+)` \| (?:error|warning|info)", (ROOT / "docs/reference/diagnostics.md").read_text(), re.M
        )
    ) == set(Code)


def test_the_crds_are_generated_from_the_types():
    assert (ROOT / "manifests/crds.yaml").read_text() == crds.manifest(), "run `make generate`"
    assert (ROOT / "manifests/chart/files/own-crds.yaml").read_text() == crds.manifest(with_istios=False)
