"""A real gateway terminates TLS with Secrets from a real API server."""

import functools
import ssl

import pytest

from controlplane.config.istio.server_tls import CURVES
from tests.support import certificates, edge
from tests.support.components import eventually
from tests.support.objects import gateway, route, secret, security, virtual_service

RULE = virtual_service("edge", route("reviews", port=9080), hosts=["*"], gateways=["front"])
TLS_1_2 = ssl.TLSVersion.TLSv1_2


def https(host, credential, mode="SIMPLE", **tls):
    return edge.https(host, mode=mode, credentialName=credential, **tls)


def answering(status, *hosts, gateways=("front",), **more):
    rule = {"directResponse": {"status": status}}
    return virtual_service(f"says-{status}", rule, hosts=list(hosts), gateways=list(gateways), **more)


@pytest.fixture
def root(tmp_path):
    return certificates.make(tmp_path, "root", is_ca=True)


@pytest.fixture
def reach(secure_mesh, root):
    return functools.partial(edge.reach, secure_mesh["legacy"], root=root)


@pytest.fixture
def visit(secure_mesh, root):
    def visit(name, host=None, identity=None):
        """The status, and the serial number of the gateway's certificate."""
        with edge.dial(secure_mesh["legacy"], name, root, identity) as connection:
            pod = edge.ask(connection, host or name)["pod"]
            return 200 if pod == "reviews-v1" else pod, connection.getpeercert()["serialNumber"]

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


def test_each_way_of_checking_a_client(secure_mesh, reach, root, tmp_path):
    clients = certificates.make(tmp_path, "clients", is_ca=True)
    ann, bob = (certificates.make(tmp_path, name, clients) for name in ("ann", "bob"))
    forged = certificates.make(tmp_path, "ann", root)
    own = certificates.make(tmp_path, "*.shop.test", root).entries()
    roots = {"ca.crt": clients.certificate.read_text()}
    lists = certificates.revocation_list(root).read_text() + certificates.revocation_list(clients, bob).read_text()
    # Whether each admits no certificate, Ann's, Bob's, and one from another CA.
    cases = {
        "optional": ({"mode": "OPTIONAL_MUTUAL"}, "yyyn"),
        "optional-name": ({"mode": "OPTIONAL_MUTUAL", "subjectAltNames": ["ann"]}, "nynn"),
        "hash": ({"verifyCertificateHash": [certificates.pins(ann)[0]]}, "nynn"),
        "key": ({"verifyCertificateSpki": [certificates.pins(bob)[1]]}, "nnyn"),
        "revoked": ({"caCertCredentialName": "revoking"}, "nynn"),
        "bad-list": ({"caCertCredentialName": "garbled"}, "nnnn"),
        "untrusted": ({"insecureSkipVerify": True}, "nyyy"),
    }
    servers = (https(f"{name}.shop.test", "wild", **{"mode": "MUTUAL", **tls}) for name, (tls, _) in cases.items())
    secure_mesh.apply(
        secret("wild", own | {"ca.crt": root.certificate.read_text()}),
        secret("wild-cacert", roots),
        secret("revoking", roots | {"ca.crl": lists}),
        secret("garbled", roots | {"ca.crl": lists[:-60]}),
        gateway("front", *servers),
        RULE,
    )
    eventually(lambda: reach("revoked.shop.test", identity=ann) == "reviews-v1")
    marks = {"reviews-v1": "y", "closed": "n"}
    admitted = {
        name: "".join(marks[reach(f"{name}.shop.test", identity=each)] for each in (None, ann, bob, forged))
        for name in cases
    }
    assert admitted == {name: expected for name, (_, expected) in cases.items()}
    with edge.dial(secure_mesh["legacy"], "hash.shop.test", root, ann) as connection:
        assert 'Subject="CN=ann"' in edge.ask(connection, "hash.shop.test")["seen"]["x-forwarded-client-cert"]


def test_versions_ciphers_curves_and_a_certificate_for_each_kind_of_key(secure_mesh, reach, root, tmp_path):
    with_rsa, with_ec, strong = (
        f"ECDHE-{each}" for each in ("RSA-AES128-GCM-SHA256", "ECDSA-AES128-GCM-SHA256", "ECDSA-AES256-GCM-SHA384")
    )
    secure_mesh.apply(
        secret("ec", certificates.make(tmp_path, "*.shop.test", root).entries()),
        secret("rsa", certificates.make(tmp_path, "*.shop.test", root, key="rsa:2048").entries()),
        gateway(
            "front",
            edge.https("both.shop.test", credentialNames=["ec", "rsa"]),
            edge.https("half.shop.test", credentialNames=["absent", "rsa"]),
            https("new.shop.test", "ec", minProtocolVersion="TLSV1_3"),
            https("old.shop.test", "ec", maxProtocolVersion="TLSV1_2", cipherSuites=[strong, "NO-SUCH-CIPHER"]),
            https("curve.shop.test", "rsa", ecdhCurves=["P-384"]),
            https(
                "all.shop.test",
                "ec",
                minProtocolVersion="TLSV1_0",
                cipherSuites=["ALL", "3DES"],
                ecdhCurves=list(CURVES),
            ),
        ),
        RULE,
    )
    eventually(lambda: reach("both.shop.test") == reach("half.shop.test") == "reviews-v1")
    for name, accepted, refused in (
        ("both", {"highest": TLS_1_2, "ciphers": with_rsa}, None),
        ("both", {"highest": TLS_1_2, "ciphers": with_ec}, None),
        ("half", {"highest": TLS_1_2, "ciphers": with_rsa}, {"highest": TLS_1_2, "ciphers": with_ec}),
        ("new", {}, {"highest": TLS_1_2}),
        ("old", {"ciphers": strong}, {"ciphers": with_ec}),
        ("curve", {"curve": "secp384r1"}, {"curve": "prime256v1"}),
        ("all", {"highest": TLS_1_2, "ciphers": "ECDHE-ECDSA-AES128-SHA"}, None),
    ):
        assert reach(f"{name}.shop.test", **accepted) == "reviews-v1", name
        assert refused is None or reach(f"{name}.shop.test", **refused) == "closed", name


def test_one_connection_reaches_each_host_of_its_certificate_whose_terms_it_meets(secure_mesh, reach, root, tmp_path):
    wild, friend = (certificates.make(tmp_path, name, root) for name in ("*.shop.test", "friend"))
    secure_mesh.apply(
        secret("wild", wild.entries() | {"ca.crt": root.certificate.read_text()}),
        secret("copy", wild.entries()),
        secret("else", certificates.make(tmp_path, "else.test", root).entries()),
        gateway(
            "front",
            https("a.shop.test", "wild"),
            https("new.shop.test", "wild", minProtocolVersion="TLSV1_3"),
            https("optional.shop.test", "wild", "OPTIONAL_MUTUAL"),
            https("mutual.shop.test", "wild", "MUTUAL"),
            https("pinned.shop.test", "wild", "MUTUAL", verifyCertificateSpki=[certificates.pins(wild)[1]]),
            https("else.test", "else"),
            edge.passthrough("through.shop.test"),
        ),
        gateway("second", https("b.shop.test", "wild"), https("copy.shop.test", "copy")),
        edge.tls_rule("through", ["through.shop.test"], "reviews", port=8443),
        answering(201, "*"),
        answering(202, "*", gateways=["second"]),
    )
    eventually(lambda: (reach("a.shop.test"), reach("copy.shop.test")) == (201, 202))
    hosts = [f"{name}.shop.test" for name in ("a", "b", "copy", "new", "optional", "mutual", "pinned", "through")]
    browse = functools.partial(edge.browse, secure_mesh["legacy"], hosts=[*hosts, "else.test"], root=root)
    assert browse("a.shop.test", highest=TLS_1_2) == [201, 202, 202, 421, 421, 421, 421, 421, 404]
    assert browse("new.shop.test") == [201, 202, 202, 201, 421, 421, 421, 421, 404]
    assert browse("optional.shop.test") == [201, 202, 202, 421, 201, 421, 421, 421, 404]
    assert browse("mutual.shop.test", identity=friend) == [201, 202, 202, 421, 421, 201, 421, 421, 404]


def test_a_wildcard_server_cannot_route_for_a_host_that_has_its_own(secure_mesh, reach, root, tmp_path):
    secure_mesh.apply(
        secret("wild", certificates.make(tmp_path, "*.shop.test", root).entries()),
        gateway("front", https("*", "wild"), https("book/pay.shop.test", "wild"), https("book/idle.shop.test", "wild")),
        answering(201, "*", "pay.shop.test", "idle.shop.test", gateways=["book/front"], namespace="other"),
        answering(202, "pay.shop.test"),
    )
    eventually(lambda: (reach("www.shop.test"), reach("pay.shop.test")) == (201, 202))
    hosts = ["www.shop.test", "pay.shop.test", "idle.shop.test"]
    for name in (*hosts, None):
        assert [reach(name, host) for host in hosts] == [201, 202, 404]
