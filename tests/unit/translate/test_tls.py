"""Policies, servers and CA Secrets that are wrong never weaken what is protected."""

from datetime import UTC, datetime, timedelta

import pytest

from controlplane.ca.authority import Authority, new_ca_secret, read_ca_secret
from controlplane.config.schema.spec import Invalid
from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS
from tests.support import certificates
from tests.support.compiled import GATEWAY, SIDECAR, Compiled, contents
from tests.support.components import require
from tests.support.objects import (
    destination_rule,
    endpoint_slice,
    gateway,
    pod,
    port,
    route,
    secret,
    security,
    server,
    service,
    virtual_service,
)

VERIFIED = Proxy("client", "book", ("10.244.0.11",), is_authenticated=True)
VERIFIED_GATEWAY = Proxy("edge", "istio-system", ("10.244.0.61",), True, is_authenticated=True)
EDGE = pod("edge", "10.244.0.61", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, "istio-system")
MESHED = {"app": "a", "meshctl.io/proxy": "sidecar"}
CLUSTER = "outbound|9080||a.book.svc.cluster.local"


@pytest.fixture
def make(tmp_path):
    require("openssl")
    return lambda *arguments, **options: certificates.make(tmp_path, *arguments, **options)


def https(**tls):
    return gateway(
        "front", server("*", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "a", **tls})
    )


def plaintext_targets(compiled, proxy):
    chains = (chain for chain in compiled.get(LDS, "virtualInbound", proxy).filter_chains if not chain.transport_socket)
    return {getattr(chain.filters[-1].typed_config.unpack(), "cluster", "http") for chain in chains}


@pytest.mark.parametrize(
    "spec",
    [
        {"mtls": {"mode": "STRICT"}},
        {"mtls": {"mode": "strict"}},
        {"mtls": {"mod": "STRICT"}},
        {"mtls": {"mode": "DISABLE"}, "selectors": {"matchLabels": {"app": "b"}}},
        {"mtls": {"mode": "DISABLE"}, "selector": {"matchLabels": {"version": 1}}},
    ],
)
def test_strict_and_what_cannot_be_read_accept_no_plaintext_with_or_without_a_certificate(spec):
    compiled = Compiled(service("a"), pod("client", "10.244.0.11", MESHED))
    assert plaintext_targets(compiled, VERIFIED) == {"BlackHoleCluster", "InboundPassthroughCluster", "http"}
    compiled.apply(security("PeerAuthentication", "default", **spec))
    assert plaintext_targets(compiled, VERIFIED) == plaintext_targets(compiled, SIDECAR) == {"BlackHoleCluster"}


def test_a_second_policy_for_a_namespace_is_reported():
    policies = (security("PeerAuthentication", name, mtls={"mode": "STRICT"}) for name in "ab")
    assert Compiled(*policies).problems() == [("Conflict", "spec")]


def test_only_a_proxy_that_proved_who_it_is_hears_of_secrets(make):
    compiled = Compiled(service("a"), pod("a", "10.0.0.1", MESHED), EDGE, https(), secret("a", make("a").entries()))
    assert compiled.names(SDS, VERIFIED_GATEWAY) == {"kubernetes://a"}
    assert compiled.get(CDS, CLUSTER, VERIFIED).transport_socket_matches
    for proxy in (SIDECAR, GATEWAY):
        served = b"".join(content for _, content in contents(compiled.snapshot(proxy)).values())
        assert b"PRIVATE KEY" not in served and b"transport_sockets.tls" not in served


def test_a_pod_of_a_known_service_account_changes_no_cluster():
    compiled = Compiled(service("a"), pod("a", "10.0.0.1", MESHED, ready=False))
    before = compiled.snapshot(VERIFIED)[CDS]
    compiled.apply(pod("b", "10.0.0.2", MESHED))
    assert compiled.snapshot(VERIFIED)[CDS] == before


def test_a_port_that_bypasses_the_sidecar_gets_plaintext():
    bypassed = pod("a", "10.0.0.1", MESHED)
    bypassed["metadata"]["annotations"] = {"traffic.sidecar.istio.io/excludeInboundPorts": "1, 9000"}
    compiled = Compiled(service("a", ports=[port("http", 9080), port("http-b", 9000)]), bypassed)
    served = contents(compiled.snapshot(VERIFIED))
    assert [b"tlsMode" in served["EDS", name][1] for name in (CLUSTER, CLUSTER.replace("9080", "9000"))] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "tls",
    [
        {"mode": "MUTUAL"},
        {"mode": "OPTIONAL_MUTUAL"},
        {"verifyCertificateHash": ["ab"]},
        {"credentialName": "other/a"},
        {"credentialName": "cacerts"},
        {"credentialName": "weak"},
        {"credentialName": "garbage"},
        {"credentialName": "nameless"},
    ],
    ids=str,
)
def test_a_server_that_cannot_be_secured_as_written_is_left_out_and_reported(make, tls):
    secrets = [secret(name, make("a").entries()) for name in ("a", "cacerts")]
    secrets += [
        secret("weak", make("a", key="rsa:1024").entries()),
        secret("garbage", {"tls.crt": "x", "tls.key": "y"}),
    ]
    secrets.append(secret("nameless", make("a", subject="/O=acme", extensions=[]).entries()))
    compiled = Compiled(EDGE, https(**tls), *secrets)
    assert compiled.names(LDS, VERIFIED_GATEWAY) == compiled.names(SDS, VERIFIED_GATEWAY) == set()
    assert compiled.problems()


def test_a_server_that_loses_its_port_or_its_host_to_an_older_one_is_reported(make):
    first, second = https(), https(credentialName="b")
    second["metadata"]["name"] = "second"
    compiled = Compiled(
        EDGE, first, second, gateway("third", server("*", number=443)), *(secret(n, make(n).entries()) for n in "ab")
    )
    assert compiled.names(SDS, VERIFIED_GATEWAY) == {"kubernetes://a"}
    assert [(each.subject.name, each.code) for each in compiled.diagnostics()] == [
        ("second", "Conflict"),
        ("third", "Conflict"),
    ]


def test_an_operators_ca_must_be_a_ca_under_its_own_root(make):
    root, other = make("root", is_ca=True), make("other", is_ca=True)
    middle = make("middle", root, is_ca=True)
    signer = make("signer", middle, is_ca=True)

    def read(pair, roots, **more):
        entries = pair.entries("ca-cert.pem", "ca-key.pem") | {"root-cert.pem": roots.certificate.read_text()}
        return read_ca_secret({"stringData": entries | more})

    assert read(signer, root, **{"cert-chain.pem": middle.certificate.read_text()}).signer.chain.count(b"BEGIN") == 2
    for pair, roots, reason in (
        (signer, root, "does not lead"),
        (middle, other, "does not lead"),
        (make("leaf", root), root, "not a CA"),
        (make("idle", root, is_ca=True, extensions=["keyUsage=digitalSignature"]), root, "not a CA that may sign"),
    ):
        with pytest.raises(Invalid, match=reason):
            read(pair, roots)


def test_a_certificate_never_outlives_its_ca_or_shows_its_key():
    now = datetime.now(UTC)
    own = read_ca_secret({"stringData": new_ca_secret(now - timedelta(days=3649))})
    authority = Authority(own.signer, [own.ca_bundle])
    issued = authority.issue(["spiffe://cluster.local/ns/a/sa/b"], now, timedelta(days=30))
    assert issued.expires_at == authority.expires_at < now + timedelta(days=2)
    assert "PRIVATE" not in repr(issued) + repr(own)


@pytest.mark.parametrize("slip", [{"spec": {"selector": {"app": "a"}}}, {"spec": {}, "mtls": {"mode": "STRICT"}}])
def test_a_policy_that_cannot_be_read_does_not_lose_to_an_older_one(slip):
    older = security("PeerAuthentication", "a", mtls={"mode": "PERMISSIVE"})
    compiled = Compiled(pod("client", "10.244.0.11", MESHED), older, security("PeerAuthentication", "b") | slip)
    assert plaintext_targets(compiled, VERIFIED) == {"BlackHoleCluster"}


def test_switching_to_strict_changes_no_field_of_the_listener_itself():
    compiled = Compiled(security("AuthorizationPolicy", "all", rules=[{}]))
    before = compiled.get(LDS, "virtualInbound", VERIFIED)
    compiled.apply(security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}))
    after = compiled.get(LDS, "virtualInbound", VERIFIED)
    assert after.filter_chains != before.filter_chains
    after.filter_chains = before.filter_chains
    assert after == before


def test_a_slice_that_still_lists_a_deleted_pod_does_not_turn_a_headless_service_to_plaintext():
    entries = [{"addresses": [f"10.0.0.{n}"], "targetRef": {"kind": "Pod", "name": f"a-{n}"}} for n in (1, 2)]
    members = service("a", "None"), endpoint_slice("a", "a", [port("http", 9080)], entries)
    compiled = Compiled(*members, pod("a-1", "10.0.0.1", MESHED), derives_endpoints=False)
    cluster = compiled.get(CDS, CLUSTER, VERIFIED)
    assert cluster.transport_socket and not cluster.transport_socket_matcher
    compiled.apply(pod("a-2", "10.0.0.2", {"app": "a"}))
    cluster = compiled.get(CDS, CLUSTER, VERIFIED)
    assert cluster.transport_socket
    assert list(cluster.transport_socket_matcher.matcher_tree.exact_match_map.map) == ["10.0.0.2:9080"]


@pytest.mark.parametrize("mode", ["SIMPLE", "MUTUAL", "ISTIO_MUTAL"])
def test_tls_that_we_cannot_originate_is_not_replaced_by_plaintext(mode):
    rule = destination_rule("a", trafficPolicy={"tls": {"mode": mode}})
    compiled = Compiled(service("a"), pod("a", "10.0.0.1", {"app": "a"}), rule)
    assert not compiled.get(CDS, CLUSTER).load_assignment and not compiled.names(EDS)


def test_an_hmac_key_reaches_no_proxy():
    rules = [{"issuer": "a", "jwks": '{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}'}]
    compiled = Compiled(security("RequestAuthentication", "a", jwtRules=rules))
    listener = contents(compiled.snapshot())["LDS", "virtualInbound"][1]
    assert b"c2VjcmV0" not in listener and compiled.problems()


def test_a_wildcard_does_not_serve_the_hosts_of_a_mutual_server_that_is_left_out(make):
    def at(*hosts, **tls):
        return server(*hosts, number=443, protocol="HTTPS", tls={"credentialName": "a", **tls})

    front = gateway("front", at("*", "www.admin.test", mode="SIMPLE"), at("*.admin.test", mode="MUTUAL", caCrl="x"))
    rules = virtual_service("a", route("a"), hosts=["*", "db.admin.test", "www.admin.test"], gateways=["front"])
    compiled = Compiled(EDGE, service("a"), front, rules, secret("a", make("a").entries()))
    [table] = (compiled.get(RDS, name, VERIFIED_GATEWAY) for name in compiled.names(RDS, VERIFIED_GATEWAY))
    answers = {host.domains[0]: getattr(host.routes[0].direct_response, "status", 200) for host in table.virtual_hosts}
    assert answers == {"*": 200, "www.admin.test": 200, "*.admin.test": 421}
