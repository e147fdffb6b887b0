"""Automatic mutual TLS and PeerAuthentication, between real sidecars."""

import pytest

from tests.support.components import eventually
from tests.support.objects import destination_rule, endpoint_slice, port, security, service

URL = "http://reviews:9080/"
DIRECT = "http://reviews-v1:9080/"


def peers(mode, namespace="book", name="default", **more):
    return security("PeerAuthentication", name, namespace, mtls={"mode": mode}, **more)


def caller(answer):
    """The identity that the server's sidecar verified."""
    assert answer.status == 200
    return answer.seen.get("x-forwarded-client-cert", "").partition("URI=spiffe://cluster.local/")[2].partition(";")[0]


def refuses(call):
    try:
        call()
    except ConnectionError:
        return True
    return False


def test_sidecars_use_mutual_tls_and_others_get_plaintext(secure_mesh):
    client, legacy = secure_mesh["client"], secure_mesh["legacy"]
    assert caller(client.get(URL)) == "ns/book/sa/client"
    assert caller(secure_mesh["shop"].get("http://reviews.book:9080/")) == "ns/other/sa/shop"
    assert caller(secure_mesh["reviews-v1"].get(URL)) == "ns/book/sa/reviews-v1"
    assert caller(client.get("http://legacy:9080/")) == ""
    assert caller(legacy.get(DIRECT, {"x-forwarded-client-cert": "URI=spiffe://cluster.local/forged"})) == ""
    assert legacy.greeting("reviews-v1", 9000)["pod"] == legacy.get("https://reviews-v1:8443/").pod == "reviews-v1"


def test_strict_refuses_plaintext_on_every_port_and_admits_sidecars(secure_mesh):
    client, legacy = secure_mesh["client"], secure_mesh["legacy"]
    secure_mesh["reviews-v1"].listen(6001)
    members = service("members", "None", [port("http", 9080)], selector={"app": "reviews"})
    secure_mesh.apply(peers("STRICT", "istio-system"), members)
    eventually(lambda: refuses(lambda: legacy.get(DIRECT)))
    assert refuses(lambda: legacy.greeting("reviews-v1", 9000))
    assert refuses(lambda: legacy.get("http://reviews-v1:6001/"))
    with pytest.raises(OSError):
        legacy.get("https://reviews-v1:8443/")
    assert [client.get(url).pod for url in (URL, "http://reviews:8080/", "https://reviews:8443/")] == ["reviews-v1"] * 3
    assert client.greeting("reviews", 9000)["pod"] == "reviews-v1"
    eventually(lambda: caller(client.get("http://members:9080/", via="reviews-v1")) == "ns/book/sa/client")


def test_the_narrowest_policy_wins(secure_mesh):
    client, legacy = secure_mesh["client"], secure_mesh["legacy"]
    ports = {"9080": {"mode": "DISABLE"}, "9000": {"mode": "PERMISSIVE"}}
    workload = peers("UNSET", name="reviews", selector={"matchLabels": {"app": "reviews"}}, portLevelMtls=ports)
    secure_mesh.apply(peers("DISABLE", "istio-system"), peers("STRICT"), workload)
    eventually(lambda: caller(client.get(URL)) == "")
    eventually(lambda: refuses(lambda: legacy.get("http://reviews-v1:8080/")))
    assert legacy.greeting("reviews-v1", 9000)["pod"] == client.greeting("reviews", 9000)["pod"] == "reviews-v1"
    assert legacy.get("http://shop:8080/").pod == "shop"


def test_a_client_refuses_a_server_with_another_identity(secure_mesh):
    """The slice says that the pod reviews-v1 is at shop's address, where shop's sidecar answers."""

    def claiming(pod):
        entry = {"addresses": [secure_mesh["shop"].ip], "targetRef": {"kind": "Pod", **pod}}
        return endpoint_slice("moved", "moved", [port("http", 9080)], [entry])

    client, moved = secure_mesh["client"], service("moved", "10.96.1.1", selector=None)
    secure_mesh.learn_addresses([moved])
    secure_mesh.apply(moved, claiming({"name": "shop", "namespace": "other"}))
    eventually(lambda: client.get("http://moved:9080/").pod == "shop")
    secure_mesh.apply(claiming({"name": "reviews-v1"}))
    eventually(lambda: client.get("http://moved:9080/").status == 503 and client.stats("moved.*ssl.fail_verify_san"))


def test_a_destination_rule_can_demand_mutual_tls_or_turn_it_off(secure_mesh):
    client = secure_mesh["client"]
    secure_mesh.apply(
        destination_rule("reviews", trafficPolicy={"tls": {"mode": "DISABLE"}}),
        destination_rule("legacy", trafficPolicy={"tls": {"mode": "ISTIO_MUTUAL"}}),
    )
    eventually(lambda: caller(client.get(URL)) == "" and client.get("http://legacy:9080/").status == 503)


def test_a_principal_rule_admits_one_service_account_on_every_kind_of_port(secure_mesh):
    client, shop = secure_mesh["client"], secure_mesh["shop"]
    rules = [{"from": [{"source": {"principals": ["cluster.local/ns/book/sa/client"]}}]}]
    secure_mesh.apply(
        security("AuthorizationPolicy", "only-client", selector={"matchLabels": {"app": "reviews"}}, rules=rules)
    )
    eventually(lambda: shop.get("http://reviews.book:9080/").status == 403)
    eventually(lambda: shop.get("http://reviews.book:8080/").status == 403)
    assert [secure_mesh["legacy"].get(url).status for url in (DIRECT, "http://reviews-v1:8080/")] == [403, 403]
    assert refuses(lambda: shop.greeting("reviews", 9000))
    eventually(lambda: [client.get(url).status for url in (URL, "http://reviews:8080/")] == [200, 200])
    assert client.greeting("reviews", 9000)["pod"] == "reviews-v1"
