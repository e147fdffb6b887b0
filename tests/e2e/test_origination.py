"""What a DestinationRule wraps connections in: TLS of the user's own, a PROXY header, a tunnel."""

import json
import socketserver
import ssl

import pytest

from tests.lab import certificates, echo
from tests.lab.components import eventually
from tests.lab.objects import destination_rule, service_entry
from tests.lab.policies import listening, settles

pytestmark = pytest.mark.sotw_is_slow
OUTSIDE, ANYWHERE = "10.244.0.71", "10.96.9.9"


def originating(name, port, **tls):
    entry = service_entry(name, f"{name}.test", ports=[(80, "HTTP", port)], endpoints=[OUTSIDE])
    return entry, destination_rule(name, host=f"{name}.test", trafficPolicy={"tls": tls})


def test_tls_origination_verifies_the_server_and_shows_a_certificate(mesh, client, tmp_path):
    authority = certificates.make(tmp_path, "ca", is_ca=True)
    server, own = (certificates.make(tmp_path, name, authority) for name in ("right.test", "client"))
    strict = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    strict.load_cert_chain(*server)
    strict.load_verify_locations(authority.certificate)
    strict.verify_mode = ssl.CERT_REQUIRED
    roots = {"caCertificates": str(authority.certificate)}
    mutual = {"mode": "MUTUAL", "clientCertificate": str(own.certificate), "privateKey": str(own.key), **roots}
    named = {"subjectAltNames": ["right.test"]}
    cases = {
        "right": (200, 8444, mutual),
        "wrong": (503, 8444, mutual),
        "named": (200, 8444, mutual | named),
        "revoked": (503, 8444, mutual | named | {"caCrl": str(certificates.revocation_list(authority, server))}),
        "anonymous": (503, 8444, {"mode": "SIMPLE", **roots, **named}),
        "unknown-root": (503, 8443, {"mode": "SIMPLE", "sni": "app"}),
        "unverified": (200, 8443, {"mode": "SIMPLE", "insecureSkipVerify": True}),
        "misspelt": (503, 8080, {"mode": "SIMPEL"}),
        "no-secrets": (503, 8080, {"mode": "SIMPLE", "credentialName": "roots"}),
    }
    with listening(mesh["outside"], {8444: echo.Http1}, strict):
        mesh.apply(*(each for name, (_, port, tls) in cases.items() for each in originating(name, port, **tls)))
        settles(
            lambda name: client.get(f"http://{name}.test/", via=ANYWHERE).status,
            {name: cases[name][0] for name in cases},
        )


def test_a_missing_file_costs_only_its_own_host_through_later_edits(mesh, client, tmp_path):
    mesh.allowed_rejections = ("SDS",)
    entry, lacking = originating("lacking", 8443, mode="SIMPLE", caCertificates=str(tmp_path / "none"))
    for name in ("a", "b"):
        lacking["spec"]["trafficPolicy"]["tls"]["sni"] = name
        mesh.apply(entry, lacking, *originating(name, 8443, mode="SIMPLE", insecureSkipVerify=True), wait=False)
        settles(lambda host: client.get(f"http://{host}.test/", via="legacy-v1").status, {name: 200, "lacking": 503})


class FirstLine(socketserver.StreamRequestHandler):
    """Tells the client how its connection began, after agreeing to a tunnel if it is asked for one."""

    def handle(self):
        line = self.rfile.readline().decode().strip()
        if line.startswith("CONNECT"):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.wfile.write(json.dumps(line).encode() + b"\n")


@pytest.mark.parametrize(
    ("policy", "beginning"),
    [
        ({"proxyProtocol": {"version": "V1"}}, "PROXY TCP4 10.244.0.11 10.96.9.9 "),
        ({"tunnel": {"targetHost": "far.test", "targetPort": 25}}, "CONNECT far.test:25 HTTP/1.1"),
    ],
    ids=["proxy-protocol", "tunnel"],
)
def test_what_goes_before_a_connection(mesh, client, policy, beginning):
    entry = service_entry("a", "a.test", ports=[(9001, "TCP")], addresses=[ANYWHERE], endpoints=[OUTSIDE])
    with listening(mesh["outside"], {9001: FirstLine}):
        mesh.apply(entry, destination_rule("a", host="a.test", trafficPolicy=policy))
        assert eventually(lambda: client.greeting(ANYWHERE, 9001)).startswith(beginning)
