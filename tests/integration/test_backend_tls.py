"""A real gateway originates TLS to real servers, as BackendTLSPolicies on a real API server ask."""

import contextlib
import functools
import json
import ssl

import pytest

from tests.support import certificates, echo, edge
from tests.support.components import eventually
from tests.support.gateway_objects import (
    a_filter,
    api_route,
    backend,
    backend_tls_policy,
    ca_config_map,
    kubernetes_gateway,
    listener,
    parent,
    passthrough,
    prefix,
    rule,
)
from tests.support.objects import port, secret, service
from tests.support.policies import listening, settles

HTTPS, GRPC = 9443, 9444
SPIFFE = "spiffe://app.test/shop"


class Reporting(echo.Http1):
    """Says how it was called over TLS."""

    def end_headers(self):
        subject = (self.connection.getpeercert() or {}).get("subject", [[("", "")]])
        self.send_header("x-tls", json.dumps([self.connection.asked_for, subject[0][0][1]]))
        super().end_headers()


@pytest.fixture
def root(tmp_path):
    return certificates.make(tmp_path, "root", is_ca=True)


@pytest.fixture
def mesh(gateway_api_mesh, root, tmp_path):
    """The pod `legacy` serves TLS as app.test, and takes a client's certificate if there is one."""
    pair = certificates.make(tmp_path, "app.test", root, extensions=[f"subjectAltName=DNS:app.test,URI:{SPIFFE}"])
    with contextlib.ExitStack() as stack:
        for number, handler, protocol in ((HTTPS, Reporting, "http/1.1"), (GRPC, echo.Http2, "h2")):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*pair)
            context.load_verify_locations(root.certificate)
            context.set_alpn_protocols([protocol])
            context.verify_mode = ssl.CERT_OPTIONAL
            context.sni_callback = lambda connection, name, _: setattr(connection, "asked_for", name)
            stack.enter_context(listening(gateway_api_mesh["legacy"], {number: handler}, context))
        yield gateway_api_mesh


def app(name, target=HTTPS):
    return service(name, None, [port("secure", 443, target)], selector={"app": "legacy"})


def front(*listeners, **spec):
    return kubernetes_gateway(*(listeners or [listener(port=18080)]), bound_to="ingress", **spec)


def routes_to(*names, **more):
    return api_route("apps", *(rule(backend(name, 443), match=prefix(f"/{name}")) for name in names), **more)


def visit(mesh, name, port=18080):
    """The SNI and the client's name that the server saw, or else the status."""
    answer = mesh["legacy"].get(f"http://shop.test/{name}", via="gateway", port=port)
    return tuple(json.loads(answer.headers["x-tls"])) if "x-tls" in answer.headers else answer.status


def test_the_server_is_verified_by_the_policys_ca_and_names(mesh, root, tmp_path):
    def named(type_, name):
        return {"hostname": "sni.test", "subjectAltNames": [{"type": type_, type_.lower(): name}]}

    cases = {
        "plain": ({}, ("app.test", "")),
        "in-secret": ({"ca": [{"group": "", "kind": "Secret", "name": "ca"}]}, ("app.test", "")),
        "by-dns": (named("Hostname", "app.test"), ("sni.test", "")),
        "by-uri": (named("URI", SPIFFE), ("sni.test", "")),
        "other-host": ({"hostname": "other.test"}, 503),
        "other-uri": (named("URI", f"{SPIFFE}s") | {"hostname": "app.test"}, 503),
        "other-ca": ({"ca": "stranger"}, 503),
        "public": ({"ca": None, "wellKnownCACertificates": "System"}, 503),
    }
    mesh.apply(
        ca_config_map("ca", root),
        ca_config_map("stranger", certificates.make(tmp_path, "stranger", is_ca=True)),
        secret("ca", {"ca.crt": root.certificate.read_text()}, "book"),
        *map(app, cases),
        *(backend_tls_policy(name, name, **fields) for name, (fields, _) in cases.items()),
        # This one would answer in plaintext.
        app("no-ca", 9080),
        backend_tls_policy("no-ca", "no-ca", ca="absent"),
        front(),
        routes_to(*cases, "no-ca"),
    )
    settles(lambda name: visit(mesh, name), {name: seen for name, (_, seen) in cases.items()} | {"no-ca": 503})
    for name, reason in {"plain": "Accepted", "no-ca": "NoValidCACertificate"}.items():
        path = '{.status.ancestors[?(@.ancestorRef.name=="edge")].conditions[?(@.type=="Accepted")].reason}'
        query = ("get", "-n", "book", "backendtlspolicy", name, f"--output=jsonpath={path}")
        eventually(lambda query=query, reason=reason: mesh.api.kubectl(*query) == reason)
    settles(lambda name: is_refused(mesh, name), {name: seen == 503 for name, (_, seen) in cases.items()})


def is_refused(mesh, name):
    """Whether the gateway has a server to call, and gives up the connection."""
    return "connection failure" in mesh["legacy"].get(f"http://shop.test/{name}", via="gateway", port=18080).body


@pytest.mark.slow
def test_a_ca_is_rotated_without_failing_a_request(mesh, root, tmp_path):
    other = certificates.make(tmp_path, "other", is_ca=True)
    mesh.apply(ca_config_map("ca", other), app("app"), backend_tls_policy("app", "app"), front(), routes_to("app"))
    eventually(lambda: is_refused(mesh, "app"))
    mesh.apply(ca_config_map("ca", other, root))
    eventually(lambda: visit(mesh, "app") == ("app.test", ""))
    for bundle in ([root], [root, other], [root]):
        mesh.apply(ca_config_map("ca", *bundle))
        assert {visit(mesh, "app") for _ in range(50)} == {("app.test", "")}
    mesh.api.delete(ca_config_map("ca"))
    eventually(lambda: visit(mesh, "app") == 503)


def test_gateways_on_one_proxy_each_show_their_own_certificate(mesh, root, tmp_path):
    def showing(name, number):
        tls = {"backend": {"clientCertificateRef": {"name": name}}}
        return front(listener(port=number), name=name, tls=tls)

    def issued(name, subject):
        return secret(name, certificates.make(tmp_path, subject, root).entries())

    mesh.apply(
        ca_config_map("ca", root),
        app("app"),
        backend_tls_policy("app", "app"),
        *(front(), showing("first", 18081), showing("second", 18082), issued("first", "one"), issued("second", "two")),
        routes_to("app", parents=[parent(), parent("first"), parent("second")]),
    )
    expected = {18080: ("app.test", ""), 18081: ("app.test", "one"), 18082: ("app.test", "two")}
    eventually(lambda: {number: visit(mesh, "app", number) for number in expected} == expected)


@pytest.mark.slow
def test_grpc_mirrors_and_terminated_tls_are_encrypted_again_and_passed_tls_is_not(mesh, root, tmp_path):
    def tls_route(name, section):
        parents = [parent(sectionName=section)]
        return api_route(name, rule(backend("app", 443)), kind="TLSRoute", parents=parents, hostnames=[f"{name}.test"])

    ending = listener("ends", edge.PORT, "TLS", "edge.test", "edge")
    ending["tls"]["mode"] = "Terminate"
    mirror = a_filter("RequestMirror", backendRef=backend("app", 443))
    mesh.apply(
        ca_config_map("ca", root),
        secret("edge", certificates.make(tmp_path, "edge.test", root).entries()),
        *(app("app"), app("rpc", GRPC), backend_tls_policy("app", "app"), backend_tls_policy("rpc", "rpc")),
        front(listener(port=18080), ending, passthrough("passes", edge.PORT, "app.test")),
        tls_route("edge", "ends"),
        tls_route("app", "passes"),
        api_route("mirrored", rule("reviews", filters=[mirror]), hostnames=["mirror.test"]),
        api_route("rpc", rule(backend("rpc", 443)), kind="GRPCRoute", hostnames=["rpc.test"]),
    )
    client = mesh["legacy"]
    settles(lambda name: edge.reach(client, name, root=root), {"edge.test": "legacy", "app.test": "legacy"})
    grpc = {"content-type": "application/grpc"}
    call = functools.partial(client.get, "http://rpc.test/a.B/C", grpc, "POST", via="gateway", port=18080)
    eventually(lambda: f'"port": {GRPC}' in call().body)

    def is_mirrored():
        answer = client.get("http://mirror.test/", via="gateway", port=18080)
        return answer.pod and eventually(lambda: "legacy" in answer.deliveries, 3)

    eventually(is_mirrored)
