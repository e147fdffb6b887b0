"""What is said about Gateways that are wrong or that compete, and what is served all the same."""

import pytest

from controlplane.config.diagnostics import Report
from controlplane.config.istio.server_tls import ServerTlsSpec, cipher_suites
from controlplane.config.keys import DOCUMENT
from controlplane.xds.resources import LDS
from tests.support.compiled import GATEWAY, Compiled
from tests.support.edge import https, passthrough, tcp_rule, tls_rule
from tests.support.objects import gateway, pod, port, server, service, to

FILES = {"serverCertificate": "/a.crt", "privateKey": "/a.key"}
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
BACKEND = service("a", "10.96.0.1", [port("tcp", 9000)])


def said(compiled):
    return [(each.subject.name, each.code, each.field, each.message) for each in compiled.diagnostics()]


def chains(compiled):
    listeners = (compiled.get(LDS, name, GATEWAY) for name in compiled.names(LDS, GATEWAY))
    return sorted(chain.name for listener in listeners for chain in listener.filter_chains)


@pytest.mark.parametrize(
    ("older", "younger", "field", "served"),
    [
        (server("a.test"), https("b.test", number=80, **FILES), "port", ["http"]),
        (https("a.test", number=80, **FILES), server("b.test"), "port", ["https.a.test"]),
        (server("*", protocol="TCP"), server("*"), "port", ["tcp"]),
        (server("*", protocol="TCP"), server("*", protocol="TCP"), "port", ["tcp"]),
        (https("a.test", **FILES), https("a.test", "b.test", **FILES), "hosts", ["https.a.test", "https.b.test"]),
        (https("a.test", protocol="TLS", **FILES), https("other/a.test", **FILES), "hosts", ["tls.a.test"]),
    ],
)
def test_the_older_server_wins_and_the_younger_is_told_who_did(older, younger, field, served):
    rule = tcp_rule("raw", to("a"), gateways=["z-old"])
    rules = [rule] if older["port"]["protocol"] in ("TCP", "TLS") else []
    compiled = Compiled(BACKEND, gateway("z-old", older, created=OLD), gateway("new", younger, created=NEW), *rules)
    [(subject, code, where, message)] = said(compiled)
    assert (subject, code, where) == ("new", "Conflict", f"spec.servers[0].{field}")
    assert "Gateway book/z-old" in message
    assert chains(compiled) == served


def test_servers_conflict_through_the_pod_and_the_service_that_they_share():
    labels = {"istio": "ingressgateway", "app": "edge", "meshctl.io/proxy": "gateway"}
    compiled = Compiled(gateway("a"), gateway("b", server("*", number=8080, protocol="TCP"), selector={"app": "edge"}))
    assert said(compiled) == []
    compiled.apply(pod("edge", "10.0.0.1", labels), service("edge", ports=[port("http", 80, 8080)]))
    assert compiled.problems() == [("Conflict", "spec.servers[0].port")]


def test_a_rule_that_loses_its_connections_is_told_to_whom():
    front = gateway("front", passthrough("*.test"), server("*", protocol="TCP"))
    names = tls_rule("names", ["a.test"], "a"), tls_rule("names-2", ["a.test", "b.test", "c.else"], "a")
    compiled = Compiled(BACKEND, front, *names, tcp_rule("raw", to("a")), tcp_rule("raw-2", to("a")))
    assert [
        (subject, code, field, message.split(" already")[0]) for subject, code, field, message in said(compiled)
    ] == [
        ("names-2", "Conflict", "spec.tls[0]", "VirtualService book/names"),
        ("names-2", "NoEffect", "spec.tls[0]", "no PASSTHROUGH server admits the TLS name c.else from this namespace"),
        ("raw-2", "Conflict", "spec.tcp[0]", "VirtualService book/raw"),
    ]
    assert chains(compiled) == ["tcp", "tls.a.test", "tls.b.test"]


def test_a_rule_is_used_only_where_it_is_exported_and_for_the_gateways_that_it_matches():
    front = gateway("front", server("*", protocol="TCP"))
    for more, served in (
        ({"exportTo": ["."]}, []),
        ({"exportTo": ["istio-system"]}, ["tcp"]),
        ({"match": {"gateways": ["mesh"]}}, []),
        ({"match": {"gateways": ["front"], "port": 81}}, []),
        ({"match": {"gateways": ["front"], "port": 80, "sourceLabels": {"app": "x"}}}, ["tcp"]),
    ):
        assert chains(Compiled(BACKEND, front, tcp_rule("raw", to("a"), **more))) == served, more


@pytest.mark.parametrize(
    ("bad", "code", "field"),
    [
        (https("*-dev.test", **FILES), "InvalidField", "hosts"),
        (https("b.test"), "InvalidField", "tls.mode"),
        (https("b.test", serverCertificate="/a"), "InvalidField", "tls.serverCertificate"),
        (https("b.test", mode="MUTUAL", **FILES), "InvalidField", "tls.mode"),
        (https("b.test", mode="ISTIO_MUTUAL", **FILES), "InvalidField", "tls.serverCertificate"),
        (https("b.test", mode="AUTO_PASSTHROUGH"), "UnsupportedField", "tls.mode"),
        (https("b.test", maxProtocolVersion="TLSV1_1", **FILES), "InvalidField", "tls.maxProtocolVersion"),
        (https("b.test", cipherSuites=["AES128-SHA", "!ALL"], **FILES), "InvalidField", "tls.cipherSuites"),
        (https("b.test", ecdhCurves=["P-1"], **FILES), "InvalidField", "tls.ecdhCurves"),
        (https("b.test", subjectAltName=["a"], **FILES), "InvalidField", "tls"),
        (https("b.test", protocol="HTTP", number=80, **FILES), "InvalidField", "tls"),
        (server("b.test", number=0, bind="unix:///run/a"), "UnsupportedField", "bind"),
        (server("b.test", number=0), "InvalidField", "port.number"),
    ],
)
def test_a_bad_server_is_reported_and_costs_only_itself(bad, code, field):
    compiled = Compiled(gateway("front", bad, https("a.test", **FILES)))
    assert (code, f"spec.servers[0].{field}") in compiled.problems()
    assert chains(compiled) == ["https.a.test"]


def test_rules_for_cipher_suites_are_read_as_openssl_reads_them():
    rules = ("[AES128-SHA|AES256-SHA]:ECDHE-RSA-AES128-SHA", "+AES128-SHA", "!AES256", "AES256-SHA")
    spec = ServerTlsSpec(cipher_suites=rules)
    assert cipher_suites(spec, Report(DOCUMENT.key("", ""))) == ("ECDHE-RSA-AES128-SHA", "AES128-SHA")
