"""Who gets what from the xDS ports, and how certificates and roots are replaced."""

import asyncio
import base64
import json
import signal
import ssl
from types import SimpleNamespace

import grpc
import pytest
from cryptography import x509
from envoy.extensions.transport_sockets.tls.v3.secret_pb2 import Secret

from controlplane.api import INTROSPECTION
from controlplane.kube.client import KubeClient
from controlplane.kube.lease import Lease
from controlplane.xds.resources import SDS
from tests.support import certificates
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.load import steady_load
from tests.support.mesh import XDS
from tests.support.objects import destination_rule, manifest, pod, secret
from tests.support.secure_mesh import XDS_TLS
from tests.support.xds_stream import NODE_ID, XdsStream, request

URL = "http://reviews:9080/"
OWN_SECRETS = ["default", "ROOTCA"]


def ask_for_secrets(stream, node_id=NODE_ID, metadata=None):
    stream.send(request(SDS, node_id, metadata, resource_names_subscribe=OWN_SECRETS))
    return {each.name: Secret.FromString(each.resource.value) for each in stream.receive().resources}


def certificate_of(workload):
    dump = json.loads(workload.admin("/config_dump?resource=dynamic_active_secrets&name_regex=default"))
    chain = dump["configs"][0]["secret"]["tls_certificate"]["certificate_chain"]["inline_bytes"]
    return x509.load_pem_x509_certificate(base64.b64decode(chain))


def admits(mesh, identity):
    """Whether a server's sidecar answers a caller that has this certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["istio"])
    context.load_cert_chain(*identity)
    try:
        with context.wrap_socket(mesh["legacy"].connect("reviews-v1", 9000)) as connection:
            return b"reviews-v1" in connection.recv(100)
    except OSError:
        return False


def test_a_token_gets_its_own_pods_certificate_and_nothing_else(secure_mesh):
    client, roots = secure_mesh["client"], secure_mesh.roots()
    token = secure_mesh.token(client)
    with secure_mesh.forwarded(XDS_TLS) as address:
        with XdsStream(address, roots, token) as stream:
            secrets = ask_for_secrets(stream)
        leaf = x509.load_pem_x509_certificate(secrets["default"].tls_certificate.certificate_chain.inline_bytes)
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert [str(name.value) for name in names] == ["spiffe://cluster.local/ns/book/sa/client", client.ip]
        assert secrets["ROOTCA"].validation_context.trusted_ca.inline_bytes.decode() == roots

        attempts = [
            (token, "sidecar~10.244.0.21~reviews-v1.book~book.svc.cluster.local", "PERMISSION_DENIED"),
            (token, NODE_ID.replace("sidecar", "router"), "PERMISSION_DENIED"),
            (None, NODE_ID, "UNAUTHENTICATED"),
            ("garbage", NODE_ID, "UNAUTHENTICATED"),
            (secure_mesh.token(client, audience="https://test"), NODE_ID, "UNAUTHENTICATED"),
            (secure_mesh.token(client, bound=False), NODE_ID, "UNAUTHENTICATED"),
        ]
        for credential, node_id, expected in attempts:
            with XdsStream(address, roots, credential) as stream, pytest.raises(grpc.RpcError) as refusal:
                ask_for_secrets(stream, node_id)
            assert refusal.value.code().name == expected

        options = [("grpc.ssl_target_name_override", "meshctl.istio-system.svc"), ("grpc.enable_http_proxy", 0)]
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(roots.encode()), options)
        with channel, pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary(f"/{INTROSPECTION}/ListProxies")(b"", timeout=30)
    assert token not in secure_mesh.control_plane.log.read_text()


def test_a_nodes_proxy_is_served_as_its_own_node_and_gets_no_certificate(secure_mesh):
    def ask(namespace, role, node):
        token = secure_mesh.token(SimpleNamespace(name="on-node", namespace=namespace))
        with secure_mesh.forwarded(XDS_TLS) as address, XdsStream(address, secure_mesh.roots(), token) as stream:
            return ask_for_secrets(stream, f"{role}~10.244.0.98~on-node.{namespace}~x", {"NODE_NAME": node})

    for namespace in ("istio-system", "book"):
        proxy = pod("on-node", "10.244.0.98", {"meshctl.io/proxy": "node"}, namespace)
        proxy["spec"] |= {"serviceAccountName": "on-node", "terminationGracePeriodSeconds": 0}
        secure_mesh.apply(manifest("v1", "ServiceAccount", "on-node", namespace), proxy)
    assert ask("istio-system", "node", "node-a") == {}
    for claim in (("istio-system", "node", "node-b"), ("istio-system", "sidecar", ""), ("book", "node", "node-a")):
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            ask(*claim)


def test_no_key_is_on_the_plaintext_port_or_in_logs_or_dumps(secure_mesh):
    with secure_mesh.forwarded(XDS) as address, XdsStream(address) as stream:
        assert ask_for_secrets(stream) == {}
    dump = secure_mesh["client"].admin("/config_dump")
    assert "certificate_chain" in dump
    assert "LS0tLS1CRUdJTiBQUklWQVRF" not in dump  # The start of a PEM private key, in base64.
    assert "PRIVATE KEY" not in secure_mesh.control_plane.log.read_text()


def test_a_stream_ends_with_its_pod(secure_mesh):
    brief = pod("brief", "10.244.0.99", {})
    brief["spec"]["serviceAccountName"] = "brief"
    secure_mesh.api.apply(manifest("v1", "ServiceAccount", "brief"), brief)
    token = secure_mesh.token(SimpleNamespace(name="brief", namespace="book"))
    with secure_mesh.forwarded(XDS_TLS) as address, XdsStream(address, secure_mesh.roots(), token) as stream:
        assert ask_for_secrets(stream, NODE_ID.replace("client", "brief")).keys() == {*OWN_SECRETS}
        secure_mesh.api.kubectl("delete", "-n", "book", "pod", "brief", "--force")
        with pytest.raises(grpc.RpcError, match="has ended"):
            stream.receive()


@pytest.mark.slow
def test_certificates_and_then_the_root_are_replaced_under_load(secure_mesh, tmp_path):
    api, client, control_plane = secure_mesh.api, secure_mesh["client"], secure_mesh.control_plane
    root = certificates.make(tmp_path, "operator root", is_ca=True, key="rsa:2048")
    signer = certificates.make(tmp_path, "operator signer", root, is_ca=True)
    bundle = {"root-cert.pem": root.certificate.read_text()}
    # A handshake for every request, so that each one is checked against the certificates of the moment.
    secure_mesh.apply(
        destination_rule("reviews", trafficPolicy={"connectionPool": {"http": {"maxRequestsPerConnection": 1}}})
    )
    first_expiry = control_plane.metric("meshctl_root_certificate_expiry_timestamp_seconds")

    def await_roots(count):
        eventually(lambda: secure_mesh.roots().count("BEGIN") == count)
        secure_mesh.mount_roots()
        secure_mesh.wait_until_synced()

    with (
        client.connect("reviews", 9000) as connection,
        steady_load(lambda: client.get(URL), 1, 0.02) as delta,
        steady_load(lambda: secure_mesh["shop"].get("http://reviews.book:9080/"), 1, 0.02) as sotw,
    ):
        lasting = connection.makefile("rwb", buffering=0)
        lasting.readline()
        serial = certificate_of(client).serial_number
        eventually(lambda: certificate_of(client).serial_number != serial, 60)

        api.apply(secret("cacerts", bundle))
        await_roots(2)
        for domain, is_admitted in (("cluster.local", True), ("elsewhere.test", False)):
            names = [f"subjectAltName=URI:spiffe://{domain}/ns/book/sa/client"]
            identity = certificates.make(tmp_path, "caller", root, extensions=names)
            eventually(lambda who=identity, expected=is_admitted: admits(secure_mesh, who) == expected)
        api.apply(secret("cacerts", bundle | signer.entries("ca-cert.pem", "ca-key.pem")))
        for workload in secure_mesh.proxies[:-1]:
            eventually(lambda each=workload: certificate_of(each).issuer.rfc4514_string() == "CN=operator signer")
        api.kubectl("delete", "-n", "istio-system", "secret", "meshctl-ca")
        await_roots(1)
        assert control_plane.metric("meshctl_root_certificate_expiry_timestamp_seconds") < first_expiry

        api.apply(secret("cacerts", bundle | signer.entries("ca-cert.pem", "other") | root.entries("x", "ca-key.pem")))
        eventually(lambda: control_plane.events(secret="cacerts", error="the key does not belong to the certificate"))
        api.apply(secret("cacerts", bundle | signer.entries("ca-cert.pem", "ca-key.pem")))

        control_plane.process.send_signal(signal.SIGTERM)
        assert control_plane.process.wait(30) == 0
        control_plane.start()
        control_plane.wait_until_ready()
        secure_mesh.wait_until_synced()
        lasting.write(b"still here\n")
        assert lasting.readline() == b"still here\n"
    assert set(delta) == set(sotw) == {200}
    assert not api.succeeds("get", "-n", "istio-system", "secret", "meshctl-ca")


def test_one_replica_writes_and_another_takes_over(secure_mesh, tmp_path):
    api, first = secure_mesh.api, secure_mesh.control_plane
    flags = ["--kubeconfig", api.kubeconfig, "--xds-tls", "127.0.0.1:15022"]
    eventually(lambda: first.metric("meshctl_leader") == 1)
    second = ControlPlane(secure_mesh.network.hub, tmp_path, "127.0.0.1:15020", *flags, monitoring=15024)
    try:
        second.wait_until_ready()
        assert second.metric("meshctl_leader") == 0
        first.process.send_signal(signal.SIGTERM)
        first.process.wait(30)
        api.apply(manifest("v1", "Namespace", "newcomer", None))
        assert secure_mesh.roots("newcomer") == secure_mesh.roots()
        assert second.metric("meshctl_leader") == 1
    finally:
        second.process.send_signal(signal.SIGTERM)
        second.process.wait(30)
        first.kill()
        first.start()
        first.wait_until_ready()


def test_a_replica_with_no_ca_never_leads_in_place_of_one_that_has(secure_mesh):
    async def claims(*replicas):
        async with KubeClient(str(secure_mesh.api.kubeconfig), None) as client:
            leases = {name: Lease(client, "book", name, has_ca=name == "secure") for name in ("plain", "secure")}
            held = [await leases[name]._claim() for name in replicas]
            await leases["plain"]._release()
            held.append(await leases["secure"]._claim())
            await leases["secure"]._release()
            return [*held, await leases["plain"]._claim()]

    try:
        held = secure_mesh.network.hub.call(lambda: asyncio.run(claims("plain", "plain", "secure", "plain")))
        assert held == [True, True, False, False, True, False]
    finally:
        secure_mesh.api.kubectl("delete", "-n", "book", "lease", "meshctl")
