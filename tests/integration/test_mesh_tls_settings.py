"""The mesh's settings for mutual TLS, and a client that speaks late over it."""

import ssl
import time

from tests.support.components import eventually
from tests.support.objects import gateway, route, server, virtual_service
from tests.support.policies import mesh_settings, policy, rule, settles

URL = "http://reviews:9080/"


def speaks_tls_1_2(caller, host, port, ciphers="DEFAULT"):
    """Whether the server gets as far as to miss the caller's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_2
    context.set_ciphers(ciphers)
    context.set_alpn_protocols(["istio"])
    with context.wrap_socket(caller.connect(host, port), do_handshake_on_connect=False) as connection:
        try:
            connection.do_handshake()
        except ssl.SSLError:
            return connection.cipher() is not None
    raise AssertionError("the server took a client with no certificate")


def test_mesh_mtls_holds_for_sidecars_and_for_gateways(secure_mesh):
    legacy, servers = secure_mesh["legacy"], (("reviews-v1", 9080), ("gateway", 15443))
    edge = gateway("front", server("*", number=15443, protocol="HTTPS", tls={"mode": "ISTIO_MUTUAL"}))
    secure_mesh.apply(edge, virtual_service("edge", route("reviews", port=9080), hosts=["*"], gateways=["front"]))
    settles(lambda at: speaks_tls_1_2(legacy, *at), dict.fromkeys(servers, True))
    strong, weak = "ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-ECDSA-AES128-GCM-SHA256"
    secure_mesh.apply(mesh_settings(meshMTLS={"cipherSuites": [strong]}))
    settles(lambda ciphers: speaks_tls_1_2(legacy, *servers[0], ciphers), {strong: True, weak: False})
    secure_mesh.api.apply(mesh_settings(meshMTLS={"minProtocolVersion": "TLSV1_3"}))
    settles(lambda at: speaks_tls_1_2(legacy, *at), dict.fromkeys(servers, False))
    assert "URI=" in secure_mesh["client"].get(URL).seen["x-forwarded-client-cert"]


def test_proxy_headers_choose_what_is_told_of_the_callers_certificate(secure_mesh):
    def fields():
        header = secure_mesh["client"].get(URL).seen.get("x-forwarded-client-cert", "")
        return {field.partition("=")[0] for field in header.split(";") if field}

    details = {"setCurrentClientCertDetails": {"cert": True, "subject": False}}
    secure_mesh.apply(mesh_settings(defaultConfig={"proxyHeaders": details}))
    eventually(lambda: fields() == {"By", "Hash", "Cert", "URI"})
    secure_mesh.api.apply(mesh_settings(defaultConfig={"proxyHeaders": {"forwardedClientCert": "SANITIZE"}}))
    eventually(lambda: not fields())


def test_a_client_that_speaks_late_is_judged_by_its_requests_where_others_may_speak_tcp(secure_mesh):
    anything, reading = rule({"namespaces": ["other"]}), rule({"namespaces": ["book"]}, methods=["GET"])
    secure_mesh.apply(policy("mixed", anything, reading, app="reviews"))

    def late(method):
        with secure_mesh["client"].pooled("http://reviews:8080/") as call:
            time.sleep(1.3)
            return call(method=method).status

    settles(late, {"GET": 200, "POST": 403})
