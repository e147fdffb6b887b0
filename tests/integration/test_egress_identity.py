"""Traffic rules and settings that need certificates, between real sidecars."""

import ssl

import pytest

from tests.support import certificates, echo
from tests.support.access import right_to
from tests.support.components import eventually
from tests.support.load import steady_load
from tests.support.objects import destination_rule, secret, security, service_entry, to, virtual_service
from tests.support.policies import hears_greeting, listening, mesh_settings, policy, rule, settles

pytestmark = pytest.mark.slow

URL = "http://reviews.book:9080/"
STRICT = security("PeerAuthentication", "default", mtls={"mode": "STRICT"})
CLIENT = {"principals": ["cluster.local/ns/book/sa/client"]}


def test_the_trust_domain_changes_under_load_and_policies_follow(secure_mesh):
    client = secure_mesh["client"]

    def move_to(domain, *aliases):
        secure_mesh.apply(mesh_settings(trustDomain=domain, trustDomainAliases=list(aliases)))
        eventually(lambda: all(f"spiffe://{each}/" in client.admin("/config_dump") for each in (domain, *aliases)))
        eventually(lambda: all(f"spiffe://{domain}/ns/" in each.admin("/certs") for each in secure_mesh.proxies[:3]))
        secure_mesh.wait_until_synced()

    secure_mesh.apply(STRICT, policy("client", rule(CLIENT), app="reviews"))
    eventually(lambda: secure_mesh["shop"].get(URL).status == 403)
    with steady_load(lambda: client.get(URL)) as outcomes:
        move_to("cluster.local", "corp.test")
        move_to("corp.test", "cluster.local")
        move_to("corp.test")
        eventually(
            lambda: "URI=spiffe://corp.test/ns/book/sa/client" in client.get(URL).seen["x-forwarded-client-cert"]
        )
    assert set(outcomes) == {200}
    assert secure_mesh["shop"].get(URL).status == 403
    move_to("corp.test", "cluster.local")
    move_to("cluster.local", "corp.test")


def test_a_service_entry_inside_the_mesh_gets_mutual_tls_and_policy(secure_mesh):
    ports, selector = [(80, "HTTP", 9080), (81, "TCP", 9000)], {"labels": {"app": "reviews"}}
    entry = service_entry("inner", "inner.test", ports=ports, workloadSelector=selector, location="MESH_INTERNAL")
    shares = [to("inner.test", port=81, weight=1), to("reviews", port=9000, weight=1)]
    rules = virtual_service("inner", hosts=["inner.test"], tcp=[{"route": shares}])
    secure_mesh.apply(STRICT, entry, rules, policy("client", rule(CLIENT), app="reviews"))

    def outcome(name):
        caller = secure_mesh[name]
        return caller.get("http://inner.test/", via="legacy").status, {
            hears_greeting(caller, "legacy", 81) for _ in range(6)
        }

    settles(outcome, {"client": (200, {True}), "shop": (403, {False})})


def test_only_the_sidecars_that_a_rule_selects_get_its_secret(secure_mesh, tmp_path):
    authority = certificates.make(tmp_path, "ca", is_ca=True)
    server, own = (certificates.make(tmp_path, name, authority) for name in ("bank.test", "client"))
    strict = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    strict.load_cert_chain(*server)
    strict.load_verify_locations(authority.certificate)
    strict.verify_mode = ssl.CERT_REQUIRED
    policy = {"trafficPolicy": {"tls": {"mode": "MUTUAL", "credentialName": "bank"}}, "host": "bank.test"}
    with listening(secure_mesh["legacy"], {8444: echo.Http1}, strict):
        secure_mesh.apply(
            *right_to("get", "bank", group="system:serviceaccounts"),
            secret("bank", own.entries() | {"ca.crt": authority.certificate.read_text()}, "book"),
            service_entry("bank", "bank.test", ports=[(80, "HTTP", 8444)], endpoints=[secure_mesh["legacy"].ip]),
            destination_rule("everyone", **policy),
            destination_rule("client", workloadSelector={"matchLabels": {"app": "client"}}, **policy),
        )
        expected = {"client": 200, "reviews-v1": 503, "shop": 503}
        settles(lambda name: secure_mesh[name].get("http://bank.test/", via="legacy").status, expected)
    assert "kubernetes://bank" not in secure_mesh["reviews-v1"].admin("/config_dump")


def test_mesh_tls_to_an_address_of_unknown_identity_takes_any_in_the_mesh_unless_names_are_given(secure_mesh):
    def entry(name, **tls):
        host, policy = f"{name}.test", {"tls": {"mode": "ISTIO_MUTUAL", **tls}}
        return (
            service_entry(name, host, ports=[(80, "HTTP", 9080)], endpoints=[secure_mesh["reviews-v1"].ip]),
            destination_rule(name, host=host, trafficPolicy=policy),
        )

    secure_mesh.apply(STRICT, *entry("any"), *entry("named", subjectAltNames=["spiffe://cluster.local/ns/a/sa/b"]))
    settles(
        lambda name: secure_mesh["client"].get(f"http://{name}.test/", via="legacy").status, {"any": 200, "named": 503}
    )
