"""A sidecar's calls to a host outside the mesh leave through a real gateway. The pod `legacy` plays that host."""

import ssl

import pytest

from tests.support import certificates, edge
from tests.support.components import eventually
from tests.support.objects import destination_rule, gateway, istio, port, secret, service, to

HOST, EGRESS = "api.example.test", "egress.istio-system.svc.cluster.local"


@pytest.fixture(scope="module")
def outside(_secure_mesh, tmp_path_factory):
    """The root, and a client certificate that the host's port 9443 demands."""
    folder = tmp_path_factory.mktemp("outside")
    root = certificates.make(folder, "root", is_ca=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=root.certificate)
    tls.load_cert_chain(*certificates.make(folder, HOST, root))
    tls.verify_mode = ssl.CERT_REQUIRED
    _secure_mesh["legacy"].listen(9443, tls=tls)
    return root, certificates.make(folder, "mesh", root)


def way_out(mesh, server, section, first, second):
    """The host, the gateway's Service and server, and a rule for each of the two hops."""
    ports = [
        {"number": 80, "name": "http", "protocol": "HTTP"},
        {"number": 443, "name": "tls", "protocol": "TLS", "targetPort": 9443},
        {"number": 9000, "name": "tcp", "protocol": "TCP"},
    ]
    endpoints = [{"address": mesh["legacy"].ip}]
    rules = [
        {"match": [{"gateways": [name], **match}], "route": [destination]}
        for name, (match, destination) in (("mesh", first), ("out", second))
    ]
    return (
        istio(
            "ServiceEntry",
            "api",
            hosts=[HOST],
            addresses=["240.0.0.1"],
            ports=ports,
            resolution="STATIC",
            endpoints=endpoints,
        ),
        service(
            "egress",
            "10.96.0.61",
            [port("https", 443, edge.PORT)],
            "istio-system",
            selector={"istio": "ingressgateway"},
        ),
        gateway("out", server),
        istio("VirtualService", "api", hosts=[HOST], gateways=["mesh", "out"], **{section: rules}),
    )


TO_GATEWAY = destination_rule("egress", host=EGRESS, trafficPolicy={"tls": {"mode": "ISTIO_MUTUAL", "sni": HOST}})


def test_the_gateway_admits_the_named_sidecars_and_originates_mutual_tls(secure_mesh, outside):
    root, identity = outside
    server = edge.https(
        HOST, number=443, mode="ISTIO_MUTUAL", subjectAltNames=["spiffe://cluster.local/ns/book/sa/client"]
    )
    origination = {"port": {"number": 443}, "tls": {"mode": "MUTUAL", "credentialName": "api", "sni": HOST}}
    secure_mesh.apply(
        *way_out(secure_mesh, server, "http", ({"port": 80}, to(EGRESS, port=443)), ({}, to(HOST, port=443))),
        TO_GATEWAY,
        destination_rule("api", host=HOST, trafficPolicy={"portLevelSettings": [origination]}),
        secret("api", identity.entries() | {"ca.crt": root.certificate.read_text()}),
    )

    def call(pod):
        return secure_mesh[pod].get(f"http://{HOST}/", via="240.0.0.1")

    eventually(lambda: call("client").pod == "legacy")
    answer = call("client")
    assert answer.app["port"] == 9443 and answer.app["peer"][0].endswith(secure_mesh["gateway"].ip)
    assert "sa/client" in answer.seen["x-forwarded-client-cert"]
    secure_mesh.wait_until_synced()
    assert call("reviews-v1").status == 503
    assert edge.reach(secure_mesh["legacy"], HOST) == "closed"


def test_tcp_travels_to_the_gateway_inside_the_meshs_tls(secure_mesh):
    server = edge.https(HOST, number=443, protocol="TLS", mode="ISTIO_MUTUAL")
    hops = ({"port": 9000}, to(EGRESS, port=443)), ({}, to(HOST, port=9000))
    secure_mesh.apply(*way_out(secure_mesh, server, "tcp", *hops), TO_GATEWAY)
    secure_mesh.wait_until_synced()
    counter = "tcp.outbound.9000..api.example.test.downstream_cx_total"
    eventually(
        lambda: (
            secure_mesh["client"].greeting("240.0.0.1", 9000)["pod"] == "legacy"
            and secure_mesh["gateway"].stats(counter)
        )
    )


def test_the_applications_own_tls_passes_through(secure_mesh, outside):
    names = {"sniHosts": [HOST], "port": 443}
    hops = (names, to(EGRESS, port=443)), (names, to(HOST, port=443))
    secure_mesh.apply(*way_out(secure_mesh, edge.passthrough(HOST, number=443), "tls", *hops))

    def caller():
        with edge.dial(secure_mesh["client"], HOST, *outside, via="240.0.0.1", port=443) as connection:
            return edge.ask(connection, HOST)["peer"][0]

    eventually(lambda: caller().endswith(secure_mesh["gateway"].ip))
