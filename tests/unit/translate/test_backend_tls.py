"""Which BackendTLSPolicy a Gateway obeys, what its status says, and who is sent a client certificate."""

import pytest
from envoy_data_plane.envoy.extensions.transport_sockets.tls.v3 import UpstreamTlsContext

from controlplane.model.proxy import Proxy
from controlplane.translate.checks.gatewayapi.status import status_of
from controlplane.xds.resources import CDS, EDS, SDS
from tests.support import certificates
from tests.support.compiled import SIDECAR, Compiled, contents, parsed
from tests.support.gateway_objects import (
    NAME_LABEL,
    api_route,
    backend,
    backend_tls_policy,
    ca_config_map,
    kubernetes_gateway,
    listener,
    parent,
    passthrough,
    reference_grant,
    rule,
)
from tests.support.objects import (
    destination_rule,
    external_name,
    istio,
    manifest,
    pod,
    port,
    secret,
    security,
    service,
)
from tests.support.work import steps

HOST = "app.book.svc.cluster.local"
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
APP = service("app", "10.96.0.1", [port("one", 443), port("two", 8443)])
ROUTE = api_route("app", rule(backend("app", 443), backend("app", 8443)))
POLICY = backend_tls_policy("policy", "app")
VALID = {"Accepted": "Accepted", "ResolvedRefs": "ResolvedRefs"}


def gateway_pod(name, gateway="edge", account=None):
    """A Pod, and its proxy."""
    written = pod(name, "10.244.0.61", {NAME_LABEL: gateway, "meshctl.io/proxy": "gateway"}, "istio-system")
    written["spec"]["serviceAccountName"] = account or f"{gateway}-meshctl"
    return written, Proxy(name, "istio-system", ("10.244.0.61",), is_gateway=True, is_authenticated=True)


POD, EDGE = gateway_pod("edge")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return certificates.make(tmp_path_factory.mktemp("root"), "root", is_ca=True)


@pytest.fixture
def mesh(root):
    return Compiled(APP, POD, kubernetes_gateway(), ROUTE, ca_config_map("ca", root))


def server_names(mesh, proxy=EDGE):
    """For each port that is called: the SNI, "plaintext", or "fails" for a cluster with no endpoints."""
    found = {}
    for name in mesh.names(CDS, proxy):
        socket = mesh.get(CDS, name, proxy).transport_socket
        untouched = "plaintext" if name in mesh.names(EDS, proxy) else "fails"
        found[int(name.split("|")[1])] = (
            UpstreamTlsContext.parse(socket.typed_config.value).sni if socket else untouched
        )
    return found


def reasons(mesh, written):
    """Of each condition, by the name of the ancestor."""
    status = status_of(mesh.compiler.db, parsed(written).key)
    return {
        own.ref.name: {is_.type: is_.reason for is_ in own.conditions} for own in (status.parents if status else ())
    }


def test_a_policy_holds_for_each_port_that_it_names(mesh):
    policy = backend_tls_policy("both", "app", "one")
    policy["spec"]["targetRefs"] += backend_tls_policy("both", "app", "two")["spec"]["targetRefs"]
    mesh.apply(policy)
    assert server_names(mesh) == {443: "app.test", 8443: "app.test"}
    assert reasons(mesh, policy) == {"edge": VALID}


def test_a_ports_own_policy_beats_the_services_and_otherwise_the_oldest_wins(mesh):
    whole = backend_tls_policy("z", "app", created=OLD, hostname="whole.test")
    younger = backend_tls_policy("a", "app", created=NEW, hostname="younger.test")
    first, second = (backend_tls_policy(name, "app", "two", NEW, hostname=f"{name}.test") for name in "bc")
    mesh.apply(whole, younger, first, second)
    assert server_names(mesh) == {443: "whole.test", 8443: "b.test"}
    accepted = [reasons(mesh, own)["edge"]["Accepted"] for own in (whole, younger, first, second)]
    assert accepted == ["Accepted", "Conflicted", "Accepted", "Conflicted"]
    assert mesh.problems() == [("Conflict", "spec.targetRefs[0]")] * 2
    mesh.apply(delete=[whole, younger, first])
    assert server_names(mesh) == {443: "plaintext", 8443: "c.test"}


NO_CA = {"Accepted": "NoValidCACertificate", "ResolvedRefs": "InvalidCACertificateRef"}
INVALID = VALID | {"Accepted": "Invalid"}
NAMES = "spec.validation.subjectAltNames"


@pytest.mark.parametrize(
    ("fields", "expected", "field"),
    [
        ({"ca": "absent"}, NO_CA, "spec.validation.caCertificateRefs[0]"),
        ({"ca": "empty"}, NO_CA, "spec.validation.caCertificateRefs[0]"),
        ({"ca": "garbage"}, NO_CA, "spec.validation.caCertificateRefs[0]"),
        (
            {"ca": [{"group": "example.com", "kind": "ConfigMap", "name": "ca"}]},
            NO_CA | {"ResolvedRefs": "InvalidKind"},
            "spec.validation.caCertificateRefs[0]",
        ),
        ({"ca": None}, INVALID, "spec.validation"),
        ({"wellKnownCACertificates": "System"}, INVALID, "spec.validation"),
        ({"ca": None, "wellKnownCACertificates": "a.test/b"}, INVALID, "spec.validation.wellKnownCACertificates"),
        # This compiler has no system roots.
        ({"ca": None, "wellKnownCACertificates": "System"}, INVALID, "spec.validation.wellKnownCACertificates"),
        ({"hostname": None}, INVALID, "spec.validation.hostname"),
        ({"hostname": ""}, INVALID, "spec.validation.hostname"),
        ({"hostname": "*.test"}, INVALID, "spec.validation.hostname"),
        ({"hostname": "10.0.0.1"}, INVALID, "spec.validation.hostname"),
        ({"subjectAltName": [{"type": "Hostname", "hostname": "a.test"}]}, INVALID, NAMES.removesuffix("s")),
        ({"subjectAltNames": [{"type": "URI", "hostname": "a.test"}]}, INVALID, f"{NAMES}[0].uri"),
        ({"subjectAltNames": [{"type": "URI", "uri": "a.test"}]}, INVALID, f"{NAMES}[0].uri"),
        ({"subjectAltNames": [{"type": "", "hostname": "a.test"}]}, INVALID, f"{NAMES}[0].type"),
        ({"section": "Not a name"}, INVALID, "spec.targetRefs[0].sectionName"),
    ],
)
def test_an_invalid_policy_fails_calls_and_never_leaves_them_in_plaintext(mesh, fields, expected, field):
    policy = backend_tls_policy("policy", "app", **fields)
    empty, garbage = manifest("v1", "ConfigMap", "empty"), manifest("v1", "ConfigMap", "garbage", data={"ca.crt": "x"})
    mesh.apply(policy, empty, garbage)
    assert server_names(mesh) == {443: "fails", 8443: "fails"}
    assert reasons(mesh, policy) == {"edge": expected}
    assert [found.field for found in mesh.diagnostics() if found.subject.name == "policy"] == [field]


def test_one_usable_ca_is_enough_and_options_are_reported(mesh):
    references = [{"group": "", "kind": "ConfigMap", "name": name} for name in ("absent", "ca")]
    policy = backend_tls_policy("policy", "app", ca=references)
    policy["spec"]["options"] = {"example.com/speed": "high"}
    mesh.apply(policy | {"apiVersion": "gateway.networking.k8s.io/v1alpha3"})
    assert server_names(mesh) == {443: "app.test", 8443: "app.test"}
    assert reasons(mesh, policy) == {"edge": NO_CA | {"Accepted": "Accepted"}}
    assert [code for code, _ in mesh.problems()] == ["UnsupportedField", "MissingSecret"]


def test_a_port_that_does_not_exist_is_no_target(mesh):
    mesh.apply(policy := backend_tls_policy("policy", "app", "three"))
    assert reasons(mesh, policy) == {"edge": VALID | {"Accepted": "TargetNotFound"}}
    assert mesh.problems() == [("MissingPort", "spec.targetRefs[0]")]


def test_it_replaces_only_the_tls_of_a_destination_rule_and_changes_no_sidecar(mesh):
    traffic = {"tls": {"mode": "DISABLE"}, "connectionPool": {"tcp": {"maxConnections": 7}}}
    mesh.apply(destination_rule("app", trafficPolicy=traffic))
    before = contents(mesh.snapshot(SIDECAR))
    mesh.apply(POLICY)
    assert server_names(mesh) == {443: "app.test", 8443: "app.test"}
    assert mesh.get(CDS, f"outbound|443|*tls|{HOST}", EDGE).circuit_breakers.thresholds[0].max_connections == 7
    assert contents(mesh.snapshot(SIDECAR)) == before


def test_rotating_the_ca_changes_only_a_secret(mesh, root, tmp_path):
    mesh.apply(POLICY)
    before = contents(mesh.snapshot(EDGE))
    mesh.apply(ca_config_map("ca", root, certificates.make(tmp_path, "next", is_ca=True)))
    changed = contents(mesh.snapshot(EDGE)).items() - before.items()
    assert [name for name, _ in changed] == [("SDS", "backend-tls://book/policy/ca")]


def test_an_external_name_has_its_own_policy_even_if_a_service_entry_has_its_host(mesh):
    ports = [{"name": "https", "number": 443, "protocol": "HTTP"}]
    entry = istio("ServiceEntry", "api", hosts=["api.example.com"], ports=ports, resolution="DNS")
    alias = external_name("app", "api.example.com", [port("one", 443)])
    mesh.apply(entry, alias, api_route("app", rule(backend("app", 443))), POLICY)
    assert server_names(mesh) == {443: "app.test"}


def test_the_ancestors_are_our_gateways_that_originate_the_tls(mesh):
    own_only = listener() | {"allowedRoutes": {}}
    mesh.apply(
        POLICY,
        kubernetes_gateway(name="theirs", gatewayClassName="other"),
        kubernetes_gateway(own_only, name="closed"),
        kubernetes_gateway(passthrough(), name="through"),
        kubernetes_gateway(name="ungranted"),
        api_route("more", rule(backend("app", 443)), parents=[parent("theirs"), parent("closed")]),
        api_route("tls", rule(backend("app", 443)), kind="TLSRoute", parents=[parent("through")], hostnames=["a.test"]),
        api_route("far", rule(backend("app", 443, namespace="book")), parents=[parent("ungranted")], namespace="far"),
    )
    assert reasons(mesh, POLICY) == {"edge": VALID}
    mesh.apply(delete=[ROUTE])
    assert reasons(mesh, POLICY) == {}
    assert [found.code for found in mesh.diagnostics() if found.subject.name == "policy"] == ["NoEffect"]
    names = [f"g{number:02}" for number in range(20)]
    gateways = [kubernetes_gateway(name=name) for name in names]
    mesh.apply(*gateways, api_route("app", rule(backend("app", 443)), parents=list(map(parent, names))))
    assert list(reasons(mesh, POLICY)) == names[:16]


def test_nothing_is_said_of_a_policy_for_another_controllers_gateway(mesh):
    mesh.apply(kubernetes_gateway(gatewayClassName="other"), policy := backend_tls_policy("policy", "app", ca="absent"))
    assert (mesh.problems(), reasons(mesh, policy)) == ([], {})


def test_a_server_that_takes_only_the_meshs_tls_is_reported(mesh):
    server = pod("app", "10.244.0.5", {"app": "app", "meshctl.io/proxy": "sidecar"})
    mesh.apply(POLICY, server)
    assert mesh.problems() == []
    mesh.apply(security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}))
    assert mesh.problems() == [("TlsMismatch", "spec.targetRefs[0]")] * 2


def test_one_more_route_costs_the_policy_the_same_however_many_lead_to_its_service(root):
    def cost(count):
        routes = [api_route(f"r{n}", rule(backend("app", 443)), hostnames=[f"h{n}.test"]) for n in range(count + 1)]
        mesh = Compiled(APP, kubernetes_gateway(), ca_config_map("ca", root), *routes[1:])
        without = steps(lambda: mesh.apply(routes[0]))
        mesh.apply(POLICY, delete=routes[:1])
        mesh.compiler.db.watch(lambda: None, status_of, parsed(POLICY).key)
        return steps(lambda: mesh.apply(routes[0])) - without

    assert cost(300) <= cost(30) + 50


def showing(**reference):
    return kubernetes_gateway(tls={"backend": {"clientCertificateRef": {"name": "client", **reference}}})


def resolved_refs(mesh):
    conditions = status_of(mesh.compiler.db, parsed(showing()).key).conditions
    return next(own.reason for own in conditions if own.type == "ResolvedRefs")


def keys_of(mesh, proxy):
    return {name for name in mesh.names(SDS, proxy) if not name.endswith("/ca")}


def test_a_client_certificate_goes_only_to_its_gateways_own_proxies(mesh, root, tmp_path):
    (neighbour, of_neighbour), (poser, of_poser) = gateway_pod("b", "neighbour"), gateway_pod("c", account="default")
    mesh.apply(
        POLICY,
        showing(namespace="vault"),
        secret("client", certificates.make(tmp_path, "client", root).entries(), "vault"),
        kubernetes_gateway(name="neighbour"),
        api_route("app", rule(backend("app", 443)), parents=[parent(), parent("neighbour")]),
        neighbour,
        poser,
    )
    assert (resolved_refs(mesh), keys_of(mesh, EDGE)) == ("RefNotPermitted", set())
    mesh.apply(reference_grant("vault", "Gateway", "istio-system", "Secret"))
    assert (resolved_refs(mesh), keys_of(mesh, EDGE)) == ("ResolvedRefs", {"kubernetes-gateway://vault/client"})
    for other in (of_neighbour, of_poser, Proxy("edge", "istio-system", EDGE.addresses, is_gateway=True)):
        assert (keys_of(mesh, other), server_names(mesh, other)) == (set(), {443: "app.test"})


@pytest.mark.parametrize("reference", [{"name": "absent"}, {}, {"kind": "Other"}, {"group": "example.com"}])
def test_a_client_certificate_that_cannot_be_used_is_left_out(mesh, reference):
    mesh.apply(POLICY, showing(**reference), secret("client", {}))
    assert resolved_refs(mesh) == "InvalidClientCertificateRef"
    assert server_names(mesh) == {443: "app.test", 8443: "app.test"}
    assert [field for _, field in mesh.problems()] == ["spec.tls.backend.clientCertificateRef"]
