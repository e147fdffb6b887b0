"""What Istio's webhook accepts, ours does: it is served as Istio serves it, or costs a warning."""

import pytest

from controlplane.config.istio.server_tls import SUITES
from controlplane.model.tls import KeyFiles, Roots
from controlplane.server.webhooks import validate
from controlplane.xds.resources import CDS
from tests.support.compiled import Compiled, parsed
from tests.support.objects import destination_rule, gateway, route, server, service, sidecar, virtual_service


def traffic(**policy):
    return destination_rule("a", trafficPolicy=policy)


def https(**tls):
    return gateway(
        "front", server("*", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "a", **tls})
    )


def rule(**fields):
    return virtual_service("a", route("a") | fields)


def client_tls(**tls):
    return parsed(traffic(tls={"mode": "SIMPLE", **tls})).value.policy.default.tls


def credential(**tls):
    return parsed(https(**tls)).value.servers[0].credential


BY_ADDRESS = virtual_service("a", tls=[route("a", match=[{"sniHosts": ["192.0.2.7"]}])])
SERVED = [
    traffic(tls={"mode": "SIMPLE", "caCertificates": "system"}),
    traffic(tls={"mode": "MUTUAL", "clientCertificate": "my certs/a.pem", "privateKey": "key"}),
    traffic(tls={"mode": "SIMPLE", "credentialName": "istio-system/vendor"}),
    traffic(outlierDetection={"consecutive5xxErrors": 2**32 - 1}),
    traffic(loadBalancer={"warmup": {"duration": "1m", "aggression": 0.5}}),
    traffic(loadBalancer={"consistentHash": {"httpHeaderName": "", "useSourceIp": True}}),
    https(cipherSuites=["-ECDHE-ECDSA-AES128-SHA"]),
    rule(timeout="999999h"),
    rule(match=[{"statPrefix": "two words"}]),
    rule(corsPolicy={"allowOrigins": [{"exact": "*"}], "allowHeaders": ["a,b"]}),
    virtual_service("a", {"redirect": {"uri": "/", "port": 0}}),
    sidecar("a", ingress=[{"port": {"number": 8080, "name": ""}}]),
]
WARNED_OF = [
    traffic(tls={"mode": "ISTIO_MUTUAL", "caCrl": "/revoked.pem"}),
    traffic(tls={"mode": "SIMPLE", "credentialName": "configmap://book/roots"}),
    traffic(connectionPool={"tcp": {"tcpKeepalive": {"probes": 200}}}),
    traffic(loadBalancer={"consistentHash": {"useSourceIp": False}}),
    traffic(loadBalancer={"consistentHash": {"httpCookie": {"name": "two words"}}}),
    traffic(loadBalancer={"localityLbSetting": {"failover": [{"from": "east"}]}}),
    traffic(portLevelSettings=[{"port": {"number": 0}}]),
    https(caCrl="/revoked.pem"),
    https(cipherSuites=["TLS_AES_256_GCM_SHA384"]),
    BY_ADDRESS,
    rule(match=[{"sourceNamespace": "*"}]),
    virtual_service("a", route("a"), hosts=["a", "2001:db8::1", "*."]),
    virtual_service("a", {"delegate": {}}),
    rule(fault={"delay": {"fixedDelay": "1s", "percent": 101}}),
    sidecar("a", ingress=[{"port": {"number": 53, "protocol": "UDP"}}]),
    sidecar("a", egress=[{"port": {"number": 15021, "protocol": "HTTP"}, "hosts": ["*/*"]}]),
]


@pytest.mark.parametrize("written", SERVED)
def test_it_is_served(written):
    assert validate(written, None) == {"allowed": True, "warnings": []}


@pytest.mark.parametrize("written", WARNED_OF)
def test_it_costs_a_warning(written):
    verdict = validate(written, None)
    assert verdict["allowed"]
    assert verdict["warnings"]


@pytest.mark.parametrize(
    "written",
    [
        https(mode="MUTUAL", caCrl="/revoked.pem"),
        https(ecdhCurves=["X25519Kyber768Draft00"]),
        traffic(tls={"mode": "SIMPLE", "caCertificates": "system", "caCrl": "/revoked.pem"}),
    ],
)
def test_what_would_be_served_with_less_protection_than_is_written_is_still_refused(written):
    assert not validate(written, None)["allowed"]


def test_system_means_the_usual_roots_and_a_relative_path_is_the_proxys_to_resolve():
    assert client_tls(caCertificates="system") == client_tls()
    assert client_tls().verifies
    assert client_tls(caCertificates="etc/roots.pem").root_files == Roots("etc/roots.pem", "")
    assert client_tls(mode="MUTUAL", clientCertificate="a", privateKey="b").key_files == KeyFiles("a", "b")


def test_certificates_that_meshctl_cannot_read_never_mean_plain_text():
    assert client_tls(credentialName="configmap://book/roots").mode == "BROKEN"


def test_ciphers_that_add_none_start_from_the_defaults():
    assert credential(cipherSuites=["TLS_AES_256_GCM_SHA384"]) == credential(caCrl="/revoked.pem") == credential()
    left = credential(cipherSuites=["!AES128"]).handshake.ciphers
    assert set(left) == {
        suite for suite in SUITES if suite.startswith("ECDHE") and ("256-GCM" in suite or "CHA" in suite)
    }


def test_an_address_is_matched_as_a_tls_name():
    assert parsed(BY_ADDRESS).value.tls[0].matches[0].server_names == ("192.0.2.7",)


def test_a_subset_may_have_capitals():
    compiled = Compiled(
        service("a", "10.96.0.1"), destination_rule("a", "Blue"), virtual_service("a", route("a", "Blue"))
    )
    assert compiled.problems() == []
    assert "outbound|9080|Blue|a.book.svc.cluster.local" in compiled.names(CDS)
