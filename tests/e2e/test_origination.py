"""What a DestinationRule wraps connections in: TLS of the user's own, a PROXY header, a tunnel."""

import json
import socketserver
import ssl

import pytest

from tests.support import certificates, echo
from tests.support.components import eventually
from tests.support.objects import destination_rule, service_entry
from tests.support.policies import hears_greeting, listening, mesh_settings, policy, settles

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


def test_tls_origination_verifies_the_sni_or_else_the_host(mesh, client, tmp_path):
    authority = certificates.make(tmp_path, "ca", is_ca=True)
    names = ["subjectAltName=DNS:db.right.test,DNS:*.pool.test,IP:192.0.2.1"]
    context, asked_for = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), set()
    context.load_cert_chain(*certificates.make(tmp_path, "db", authority, extensions=names))
    context.sni_callback = lambda _, name, __: asked_for.add(name)
    cases = {
        ("TCP", "db.right.test", ()): True,
        ("TCP", "one.pool.test", ()): True,
        ("TCP", "db.wrong.test", ()): False,
        ("TCP", "*.right.test", ()): True,
        ("TCP", "*.wrong.test", ()): False,
        ("TCP", "192.0.2.1", ()): True,
        ("TCP", "192.0.2.2", ()): False,
        ("TCP", "a.test", (("sni", "db.right.test"),)): True,
        ("TCP", "two.pool.test", (("sni", "db.wrong.test"),)): False,
        ("TCP", "b.test", (("insecureSkipVerify", True),)): True,
        ("HTTP", "c.test", (("sni", "db.right.test"),)): True,
        ("HTTP", "three.pool.test", (("sni", "db.wrong.test"),)): False,
        ("HTTP", "d.test", (("sni", "db.wrong.test"), ("subjectAltNames", ("db.right.test",)))): True,
        ("HTTP", "e.test", (("sni", "db.wrong.test"), ("insecureSkipVerify", True))): True,
        ("HTTP", "*.pool.test", ()): True,
        ("HTTP", "*-api.pool.test", ()): True,
    }
    addresses, objects = {case: f"10.96.9.{number}" for number, case in enumerate(cases, 10)}, []
    for (protocol, host, written), address in addresses.items():
        name, ports = address.replace(".", "-"), [(9001, "TCP", 8445) if protocol == "TCP" else (80, "HTTP", 8444)]
        tls = {"mode": "SIMPLE", "caCertificates": str(authority.certificate), **json.loads(json.dumps(dict(written)))}
        objects.append(service_entry(name, host, ports=ports, addresses=[address], endpoints=[OUTSIDE]))
        objects.append(destination_rule(name, host=host, trafficPolicy={"tls": tls}))

    def is_answered(case):
        if case[0] == "TCP":
            return hears_greeting(client, addresses[case], 9001)
        return client.get(f"http://{case[1].replace('*', 'any')}/", via=addresses[case]).status == 200

    with listening(mesh["outside"], {8444: echo.Http1, 8445: echo.Greeter}, context):
        mesh.apply(*objects)
        settles(is_answered, cases)
    assert {"one.pool.test", "any.pool.test", "b.test"} <= asked_for
    assert not {"*.right.test", "192.0.2.1"} & asked_for


def test_an_authorizer_is_verified_by_its_own_name_and_not_by_the_callers_host(mesh, client, tmp_path):
    authority = certificates.make(tmp_path, "ca", is_ca=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.make(tmp_path, "right.test", authority))
    with listening(mesh["outside"], {8444: echo.Http1}, context):
        for name, host, status in (("wrong", "right.test", 403), ("right", "any.test", 200)):
            provider = {"name": "own", "envoyExtAuthzHttp": {"service": f"{name}.test", "port": 80}}
            mesh.apply(
                *originating(name, 8444, mode="SIMPLE", caCertificates=str(authority.certificate)),
                mesh_settings(extensionProviders=[provider]),
                policy("asks", {}, action="CUSTOM", provider={"name": "own"}),
            )
            settles(lambda each: mesh["legacy-v1"].get(f"http://{each}:9080/", via="ratings-v1").status, {host: status})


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
    ("written", "beginning"),
    [
        ({"proxyProtocol": {"version": "V1"}}, "PROXY TCP4 10.244.0.11 10.96.9.9 "),
        ({"tunnel": {"targetHost": "far.test", "targetPort": 25}}, "CONNECT far.test:25 HTTP/1.1"),
    ],
    ids=["proxy-protocol", "tunnel"],
)
def test_what_goes_before_a_connection(mesh, client, written, beginning):
    entry = service_entry("a", "a.test", ports=[(9001, "TCP")], addresses=[ANYWHERE], endpoints=[OUTSIDE])
    with listening(mesh["outside"], {9001: FirstLine}):
        mesh.apply(entry, destination_rule("a", host="a.test", trafficPolicy=written))
        assert eventually(lambda: client.greeting(ANYWHERE, 9001)).startswith(beginning)
