"""A real gateway terminates TLS for a Gateway of the Gateway API, with Secrets from a real API server."""

import functools

import pytest

from tests.support import certificates, edge, gateway_api
from tests.support.components import eventually
from tests.support.gateway_objects import (
    a_filter,
    api_route,
    backend,
    kubernetes_gateway,
    listener,
    parent,
    reference_grant,
    rule,
)
from tests.support.objects import manifest, secret, security, service

INGRESS = service("ingress", namespace="istio-system", selector={"istio": "ingressgateway"})
STRICT = security("PeerAuthentication", "strict", mtls={"mode": "STRICT"})


@pytest.fixture
def root(secure_mesh, tmp_path):
    gateway_api.install_crds(secure_mesh.api)
    return certificates.make(tmp_path, "root", is_ca=True)


@pytest.fixture
def reach(secure_mesh, root):
    return functools.partial(edge.reach, secure_mesh["legacy"], root=root)


def https(name, hostname, certificate="wild", port=edge.PORT):
    return listener(name, port, "HTTPS", hostname, certificate)


def on(section, written, **more):
    return api_route(section, written, parents=[parent(sectionName=section)], **more)


def test_each_listener_has_its_own_connections_and_a_grant_lends_a_certificate(secure_mesh, root, reach, tmp_path):
    wild, lent = (certificates.make(tmp_path, name, root) for name in ("*.shop.test", "lent.shop.test"))
    listeners = [https("wild", "*.shop.test"), https("bank", "bank.shop.test")]
    listeners += [https("lent", "lent.shop.test", {"name": "lent", "namespace": "book"})]
    listeners += [listener("raw", edge.PORT, "TLS", "raw.shop.test", "wild")]
    secure_mesh.apply(
        *(INGRESS, STRICT, secret("wild", wild.entries()), secret("lent", lent.entries(), "book")),
        kubernetes_gateway(*listeners, bound_to="ingress"),
        on("wild", rule("reviews")),
        on("bank", rule(filters=[a_filter("RequestRedirect", hostname="else.test")])),
        on("lent", rule("legacy")),
        on("raw", rule(backend("legacy")), kind="TLSRoute", hostnames=["raw.shop.test"]),
    )
    expected = {
        "a.shop.test": "reviews-v1",
        "bank.shop.test": 302,
        "lent.shop.test": "closed",
        "raw.shop.test": "legacy",
    }
    eventually(lambda: {name: reach(name) for name in expected} == expected)
    hosts = ["b.shop.test", "bank.shop.test", "lent.shop.test", "else.test"]
    assert edge.browse(secure_mesh["legacy"], "a.shop.test", hosts, root=root) == ["reviews-v1", 421, 421, 404]
    assert reach("bank.shop.test", "a.shop.test") == 421
    secure_mesh.apply(reference_grant("book", "Gateway", "istio-system", "Secret"))
    eventually(lambda: reach("lent.shop.test") == "legacy")


@pytest.mark.slow
def test_clients_are_verified_port_by_port(secure_mesh, root, reach, tmp_path):
    def bundle(ca):
        return manifest("v1", "ConfigMap", "clients", "istio-system", data={"ca.crt": ca.certificate.read_text()})

    clients, others = (certificates.make(tmp_path, name, is_ca=True) for name in ("clients", "others"))
    friend, stranger = certificates.make(tmp_path, "friend", clients), certificates.make(tmp_path, "stranger", others)
    validation = {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "clients"}]}
    lenient = {"port": 18444, "tls": {"validation": validation | {"mode": "AllowInsecureFallback"}}}
    secure_mesh.apply(
        *(INGRESS, bundle(clients), secret("wild", certificates.make(tmp_path, "a.test", root).entries())),
        kubernetes_gateway(
            *(https("strict", None), https("lenient", None, port=18444)),
            bound_to="ingress",
            tls={"frontend": {"default": {"validation": validation}, "perPort": [lenient]}},
        ),
        api_route("all", rule("reviews")),
    )

    def outcomes(port):
        return [reach("a.test", identity=identity, port=port) for identity in (friend, stranger, None)]

    eventually(lambda: outcomes(edge.PORT) == ["reviews-v1", "closed", "closed"])
    eventually(lambda: outcomes(18444) == ["reviews-v1"] * 3)
    secure_mesh.apply(bundle(others))
    eventually(lambda: outcomes(edge.PORT) == ["closed", "reviews-v1", "closed"])
