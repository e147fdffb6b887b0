"""A real gateway terminates TLS with Secrets from a real API server."""

import contextlib
import http.client
import ssl

import pytest

from tests.lab import certificates
from tests.lab.components import eventually
from tests.lab.objects import gateway, route, secret, security, server, virtual_service

RULE = virtual_service("edge", route("reviews", port=9080), hosts=["*"], gateways=["front"])


def https(host, credential, mode="SIMPLE", **tls):
    return server(host, number=18443, protocol="HTTPS", tls={"mode": mode, "credentialName": credential, **tls})


@pytest.fixture
def root(tmp_path):
    return certificates.make(tmp_path, "root", is_ca=True)


@pytest.fixture
def visit(secure_mesh, root):
    def visit(name, host=None, identity=None):
        """The status, and the serial number of the gateway's certificate."""
        context = ssl.create_default_context(cafile=root.certificate)
        if identity:
            context.load_cert_chain(*identity)
        with contextlib.closing(http.client.HTTPConnection(host or name)) as client:
            client.sock = context.wrap_socket(secure_mesh["legacy"].connect("gateway", 18443), server_hostname=name)
            serial = client.sock.getpeercert()["serialNumber"]
            client.request("GET", "/")
            return client.getresponse().status, serial

    return visit


def test_certificates_are_served_by_name_and_rotated_and_a_bad_one_costs_its_host_alone(
    secure_mesh, visit, root, tmp_path
):
    first, second, other = (certificates.make(tmp_path, name, root) for name in ("a.test", "a.test", "b.test"))
    rsa = certificates.make(tmp_path, "c.test", root, key="rsa:2048")
    servers = [https(f"{name}.test", name) for name in "abcd"]
    secure_mesh.apply(
        secret("a", first.entries()),
        secret("b", other.entries() | {"tls.key": first.key.read_text()}),
        secret("c", rsa.entries("cert", "key")),
        secret("d", certificates.make(tmp_path, "d.test", root).entries(), namespace="book"),
        gateway("front", *servers),
        RULE,
        security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}),
    )
    eventually(lambda: visit("a.test")[0] == visit("c.test")[0] == 200)
    for name in ("b.test", "d.test"):
        with pytest.raises(OSError):
            visit(name)
    messages = " ".join(event["message"] for event in secure_mesh.control_plane.events(code="MissingSecret"))
    assert "the key does not belong to the certificate" in messages and "no Secret istio-system/d" in messages

    _, serial = visit("a.test")
    secure_mesh.apply(secret("a", second.entries()), secret("b", other.entries()))
    eventually(lambda: visit("a.test")[1] != serial and visit("b.test")[0] == 200)


def test_mutual_admits_the_named_clients_and_cannot_be_reached_through_another_host(secure_mesh, visit, root, tmp_path):
    clients = certificates.make(tmp_path, "clients", is_ca=True)
    friend, stranger = (certificates.make(tmp_path, name, clients) for name in ("friend", "stranger"))
    secure_mesh.apply(
        secret("wild", certificates.make(tmp_path, "*.shop.test", root).entries()),
        secret("wild-cacert", {"ca.crt": clients.certificate.read_text()}),
        gateway(
            "front",
            https("*.shop.test", "wild"),
            https("admin.shop.test", "wild", "MUTUAL", subjectAltNames=["friend"]),
        ),
        RULE,
    )
    eventually(lambda: visit("admin.shop.test", identity=friend)[0] == visit("www.shop.test")[0] == 200)
    for identity in (None, stranger, certificates.make(tmp_path, "friend", root)):
        with pytest.raises(OSError):
            visit("admin.shop.test", identity=identity)
    for host in ("admin.shop.test", "ADMIN.shop.test:443"):
        assert visit("www.shop.test", host)[0] == 421
