"""`meshctl describe` on files."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT
from tests.support.inspection import meshctl
from tests.support.objects import (
    destination_rule,
    external_name,
    gateway,
    pod,
    port,
    route,
    security,
    server,
    service,
    service_entry,
    sidecar,
    to,
    virtual_service,
)
from tests.support.policies import authentication, mesh_settings, policy, rule
from tests.support.transcripts import transcripts

SIDECAR = {"meshctl.io/proxy": "sidecar"}
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
PORTS = [port("http", 9080), port("db", 9000, appProtocol="tcp"), port("web", 80, "web"), port("sql", 3306)]
BASE = [
    service("reviews", "10.96.0.20", PORTS),
    pod("reviews-v1", "10.244.0.21", {"app": "reviews", "version": "v1", **SIDECAR}),
    pod("reviews-v2", "10.244.0.22", {"app": "reviews", "version": "v2", **SIDECAR}),
    pod("client", "10.244.0.11", {"app": "client", **SIDECAR}),
    pod("shop", "10.244.0.41", {"app": "shop", **SIDECAR}, "other"),
    pod("edge", "10.244.0.61", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system"),
]
SUBSETS = destination_rule("reviews", "v1", "v2")


class Described:
    """`described["ports", "9080"]` is that setting's value, and its source as NAME FIELD."""

    def __init__(self, document):
        self.document = document

    def under(self, section, *names):
        settings = self.document["sections"][section]
        for name in names:
            settings = next(each for each in settings if each["name"] == name)["settings"]
        return settings

    def rows(self, *path):
        return [(each["name"], each["value"], self._source(each)) for each in self.under(*path)]

    def __getitem__(self, path):
        return next(row[1:] for row in self.rows(*path[:-1]) if row[0] == path[-1])

    @staticmethod
    def _source(setting):
        if source := setting["source"]:
            return f"{source['object']['name']} {source['field']}".strip()
        return "default" if setting["isDefault"] else None


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, *objects):
        Path("mesh.yaml").write_text(yaml.safe_dump_all([*BASE, *objects]))
        return meshctl("describe", *words.split(), "-f", ".")

    return run


@pytest.fixture
def describe(run):
    def describe(words, *objects):
        outcome = run(f"{words} -o json", *objects)
        assert outcome.status == 0, outcome.err
        return Described(json.loads(outcome.out))

    return describe


def peers(name, namespace="book", created=None, app=None, **spec):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    return security("PeerAuthentication", name, namespace, created, **selector, **spec)


def test_the_examples_in_the_docs_are_real(monkeypatch):
    monkeypatch.chdir(ROOT / "meshctl/demo/files")
    examples = transcripts(ROOT / "docs/reference/describe.md")
    assert len(examples) == 2
    for arguments, shown in examples:
        assert meshctl(*arguments).out == shown


def test_each_port_says_how_its_protocol_was_decided(describe):
    found = describe("pod reviews-v1")
    assert [found["ports", number, "protocol"] for number in ("9080", "9000", "8080", "3306")] == [
        ("HTTP", "reviews spec.ports[0].name"),
        ("TCP", "reviews spec.ports[1].appProtocol"),
        ("detected", "default"),
        ("TCP", "default"),
    ]
    assert found["workload", "identity"] == ("spiffe://cluster.local/ns/book/sa/default", "default")


def test_each_ports_mode_comes_from_the_narrowest_policy_and_the_rest_are_overruled(describe):
    found = describe(
        "pod reviews-v1",
        peers("mesh", "istio-system", mtls={"mode": "DISABLE"}),
        peers("namespace", mtls={"mode": "STRICT"}),
        peers(
            "own", created=OLD, app="reviews", portLevelMtls={"9000": {"mode": "PERMISSIVE"}, "7": {"mode": "DISABLE"}}
        ),
        peers("late", created=NEW, app="reviews", mtls={"mode": "DISABLE"}),
    )
    assert [found["ports", number, "mutual TLS"] for number in ("9080", "9000", "7", "any other")] == [
        ("STRICT", "namespace spec.mtls.mode"),
        ("PERMISSIVE", "own spec.portLevelMtls.9000"),
        ("DISABLE", "own spec.portLevelMtls.7"),
        ("STRICT", "namespace spec.mtls.mode"),
    ]
    assert {source for *_, source in found.rows("overruled")} == {"late", "mesh"}
    assert ("Conflict", "late") in [(each["code"], each["object"]["name"]) for each in found.document["diagnostics"]]


def test_a_port_that_bypasses_the_sidecar_is_not_called_strict(describe):
    open_pod = pod("open", "10.244.0.23", {"app": "reviews", **SIDECAR})
    open_pod["metadata"]["annotations"] = {"traffic.sidecar.istio.io/excludeInboundPorts": "9000"}
    found = describe("pod open", open_pod, peers("namespace", mtls={"mode": "STRICT"}))
    assert [found["ports", number, "mutual TLS"][0] for number in ("9080", "9000")] == ["STRICT", "none"]


def test_policies_are_in_the_order_in_which_they_are_asked(describe):
    found = describe(
        "pod reviews-v1",
        policy("a-allow", rule({"namespaces": ["book"]}, methods=["GET", "HEAD"]), app="reviews"),
        policy("b-deny", rule(notPaths=["/ok"]), app="reviews", action="DENY"),
        policy("c-custom", {}, app="reviews", action="CUSTOM", provider={"name": "absent"}),
        policy("d-trial", {}, app="reviews", action="DENY", dry_run="true"),
        policy("elsewhere", {}, app="ratings", action="DENY"),
        authentication("jwt", {"issuer": "me", "jwksUri": "http://keys.test/"}, app="reviews"),
    )
    assert [row[:2] for row in found.rows("authorization")] == [
        ("DENY", "book/d-trial"),
        ("DENY", "book/b-deny"),
        ("DENY", "book/c-custom"),
        ("ALLOW", "book/a-allow"),
        ("otherwise", "deny"),
    ]
    assert found["authorization", "ALLOW", "rule 0"] == (
        "namespace is book and method is GET|HEAD",
        "a-allow spec.rules[0]",
    )
    assert found["tokens", "issuer"] == ("me", "jwt spec.jwtRules[0]")


def test_reach_and_the_outbound_policy_name_the_sidecar_or_the_settings(describe):
    settings = mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})
    found = describe("pod client", settings, sidecar("own", "./*", app="client"), sidecar("default", "other/*"))
    assert found["outbound", "reach"] == ("book/*", "own spec.egress")
    assert found["outbound", "unknown hosts"] == ("REGISTRY_ONLY", "meshctl data.mesh.outboundTrafficPolicy")
    assert found.rows("overruled") == [("Sidecar", "Sidecar book/own is used instead", "default")]
    assert describe("pod client")["outbound", "unknown hosts"] == ("ALLOW_ANY", "default")


def test_a_pod_learns_which_routes_lead_to_it_and_for_whom(describe):
    only_http = service("reviews", "10.96.0.20")
    for_client = route("reviews", "v2", match=[{"sourceLabels": {"app": "client"}, "uri": {"prefix": "/new"}}])
    found = describe(
        "pod reviews-v2", only_http, SUBSETS, virtual_service("reviews", for_client, route("reviews", "v1"))
    )
    assert found.rows("incoming") == [("reviews.book:9080", "from sidecar of client.book", None)]
    assert found.rows("incoming", "reviews.book:9080") == [
        ("path starts with /new", "reviews.book:9080 v2", "reviews spec.http[0]")
    ]
    found = describe("pod reviews-v2", only_http, SUBSETS, virtual_service("reviews", route("reviews", "v1")))
    assert found["incoming", "none", "reviews.book:9080", "any request"] == (
        "reviews.book:9080 v1",
        "reviews spec.http[0]",
    )


def test_a_gateway_has_servers_routes_and_losers(describe):
    https = server("shop.test", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "absent"})
    found = describe(
        "pod edge",
        gateway("front", server("*.test"), https, server("*", number=9000, protocol="TCP"), created=OLD),
        gateway("late", server("*", protocol="TCP"), created=NEW),
        virtual_service(
            "page",
            route("reviews", port=9080),
            hosts=["shop.test"],
            gateways=["front"],
            tcp=[route("reviews", port=9000)],
        ),
    )
    assert found["servers", "80", "VirtualService"] == ("book/page", "page spec.gateways")
    assert found["servers", "443", "certificate"] == ("none", "front spec.servers[1].tls")
    assert found["routes", "shop.test:80", "any request"] == ("reviews.book:9080", "page spec.http[0]")
    assert found["routes", "*:9000", "any connection"] == ("reviews.book:9000", "page spec.tcp[0]")
    assert found.rows("overruled") == [("port 80", "Gateway book/front has it", "late spec.servers[0]")]


def test_a_policy_is_traced_through_the_rule_the_port_and_the_subset(describe):
    own = {"name": "v2", "labels": {"version": "v2"}, "trafficPolicy": {"loadBalancer": {"simple": "RANDOM"}}}
    shared = {
        "loadBalancer": {"simple": "ROUND_ROBIN"},
        "connectionPool": {"tcp": {"connectTimeout": "250ms"}},
        "outlierDetection": {"consecutive5xxErrors": 3},
        "portLevelSettings": [{"port": {"number": 9000}, "tls": {"mode": "DISABLE"}}],
    }
    found = describe("service reviews", destination_rule("reviews", subsets=[own], trafficPolicy=shared))
    where = "reviews spec.trafficPolicy"
    assert found["ports", "9080", "load balancer"] == ("ROUND_ROBIN", f"{where}.loadBalancer")
    assert found.rows("ports", "9080", "connection pool") == [
        ("tcp.connectTimeout", "250ms", f"{where}.connectionPool.tcp.connectTimeout")
    ]
    assert found["ports", "9080", "outlier detection", "consecutive5xxErrors"][0] == "3"
    assert found["ports", "9080", "TLS"] == ("ISTIO_MUTUAL", "default")
    assert found.rows("ports", "9080", "subset v2") == [
        ("endpoints", "reviews-v2", None),
        ("load balancer", "RANDOM", "reviews spec.subsets[0].trafficPolicy.loadBalancer"),
    ]
    # A port's settings replace all of the rule's, even those that they do not mention.
    assert found["ports", "9000", "load balancer"] == ("LEAST_REQUEST", "default")
    assert found["ports", "9000", "TLS"] == ("DISABLE", f"{where}.portLevelSettings[0].tls")


def test_routes_have_their_options_and_a_delegate_inherits_them(describe):
    split = {
        "match": [{"uri": {"prefix": "/a/b"}}],
        "route": [to("reviews", "v1", weight=1), to("reviews", "v2", weight=3)],
    }
    root = {"match": [{"uri": {"prefix": "/a"}}], "delegate": {"name": "inner"}, "timeout": "2s"}
    found = describe(
        "service reviews",
        SUBSETS,
        virtual_service("reviews", root, tcp=[route("reviews", "v2", match=[{"port": 9000}])]),
        virtual_service("inner", split | {"retries": {"attempts": 0}}, hosts=[]),
    )
    assert found.rows("routes", "reviews.book:9080") == [
        ("path starts with /a/b", "reviews.book:9080 v1 25%, v2 75%", "inner spec.http[0]"),
        ("any other request", "answer 404", None),
    ]
    assert found.rows("routes", "reviews.book:9080", "path starts with /a/b") == [
        ("timeout", "2s", "reviews spec.http[0].timeout"),
        ("retries", "none", "inner spec.http[0].retries"),
    ]
    assert found.rows("routes", "reviews.book:9000") == [
        ("any connection", "reviews.book:9000 v2", "reviews spec.tcp[0]")
    ]
    assert found.rows("routes", "reviews.book:3306") == [("any connection", "reviews.book:3306", "default")]
    assert found.rows("overruled") == []


def test_each_caller_has_its_own_view_and_its_own_losers(describe):
    host = "reviews.book.svc.cluster.local"
    rules = (
        destination_rule("home", host=host, trafficPolicy={"loadBalancer": {"simple": "RANDOM"}}),
        destination_rule(
            "away", host=host, namespace="other", trafficPolicy={"loadBalancer": {"simple": "ROUND_ROBIN"}}
        ),
        virtual_service("first", route("reviews"), hosts=[host], created=OLD, exportTo=["."]),
        virtual_service("second", route(host), hosts=[host], created=NEW),
    )
    usual, other = describe("service reviews", *rules), describe("service reviews --from shop", *rules)
    assert usual["ports", "9080", "load balancer"][0] == "RANDOM"
    assert other["ports", "9080", "load balancer"][0] == "ROUND_ROBIN"
    assert "shop.other" in usual["service", "differs for"][0] and "client" not in usual["service", "differs for"][0]
    assert usual.rows("overruled") == [
        ("VirtualService", "VirtualService book/first comes first", "second"),
        ("DestinationRule", "DestinationRule book/home is used instead", "away"),
    ]
    assert other.rows("overruled") == [
        ("VirtualService", "it is not exported to the caller", "first"),
        ("DestinationRule", "DestinationRule other/away is used instead", "home"),
    ]
    assert (
        describe("service reviews --from shop", sidecar("own", "./*", namespace="other")).rows("routes")[0][0] == "none"
    )


def test_a_service_lists_the_other_hosts_and_the_gateways_that_lead_to_it(describe):
    found = describe(
        "service reviews",
        gateway("front"),
        service("web", "10.96.0.80", [port("http", 80)]),
        external_name("alias", "reviews.book.svc.cluster.local"),
        virtual_service("page", route("reviews", port=9080), hosts=["shop.test"], gateways=["front", "mesh"]),
    )
    assert {
        ("alias.book:9080", "from every sidecar", None),
        ("shop.test:80", "from every sidecar", None),
        ("shop.test:80", "from gateway edge.istio-system", None),
    } <= set(found.rows("incoming"))


@pytest.mark.parametrize("name", ["api.test", "API.test.", "api"])
def test_a_service_entry_is_found_by_its_host_or_its_name(describe, name):
    origination = destination_rule("api", host="api.test", trafficPolicy={"tls": {"mode": "SIMPLE"}})
    found = describe(f"service {name}", service_entry("api", "api.test", endpoints=["192.0.2.1"]), origination)
    assert found["ports", "80", "endpoints"] == ("192.0.2.1:80", None)
    assert found["ports", "80", "TLS"] == ("SIMPLE", "api spec.trafficPolicy.tls")


def test_a_source_has_its_file_and_line_and_users_text_stays_text(run):
    Path("rule.yaml").write_text(
        "apiVersion: networking.istio.io/v1\nkind: VirtualService\nmetadata: {name: a, namespace: book}\n"
        'spec:\n  hosts: [reviews]\n  http:\n  - match: [{uri: {regex: "\\e\\\\[2J"}}]\n'
        "    route: [{destination: {host: reviews}}]\n    timeout: 3s\n    retrys: 1\n"
    )
    out = run("service reviews").out
    assert re.search(
        r"VirtualService book/a spec.http\[0\] \(rule.yaml:7\)\n +timeout +3s +\.timeout \(rule.yaml:9\)", out
    )
    assert "rule.yaml:10: warning[UnknownField]" in out and "\x1b" not in out and "\\x1b" in out


@pytest.mark.parametrize(
    ("words", "objects", "message"),
    [
        ("service revews", [], "there is no Service or ServiceEntry revews; did you mean reviews.book?"),
        ("service reviews", [service("reviews", namespace="other")], "reviews may be any of reviews.book.svc"),
        ("service reviews -n other", [], "there is no Service or ServiceEntry reviews in other"),
        (
            "service a.test --from shop",
            [service_entry("a", "a.test", exportTo=["."])],
            "a.test is not exported to other",
        ),
        (
            "service reviews --from bare",
            [pod("bare", "10.244.0.9", {"sidecar.istio.io/inject": "false"})],
            "has no proxy",
        ),
    ],
)
def test_what_cannot_be_described_is_one_line(run, words, objects, message):
    outcome = run(words, *objects)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1) and message in outcome.err


def test_a_service_shows_what_keeps_its_traffic_nearby(describe):
    nearby = service("near", "10.96.0.21", internalTrafficPolicy="Local", trafficDistribution="PreferClose")
    found = describe("service near", nearby)
    assert found["ports", "9080", "traffic distribution"] == ("PreferClose", "near spec.trafficDistribution")
    assert found["ports", "9080", "traffic policy"] == ("Local", "near spec.internalTrafficPolicy")
