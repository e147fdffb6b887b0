"""What a caller says of itself or of its destination takes it around no rule."""

from tests.integration.test_mutual_tls import caller
from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import gateway, route, virtual_service
from tests.support.policies import listening, policy, rule, settles

FORGED = "By=a;URI=spiffe://cluster.local/ns/book/sa/admin"


def test_the_certificate_header_is_the_sidecars_on_ports_of_no_protocol_and_of_no_service(secure_mesh):
    headers = {"x-forwarded-client-cert": FORGED, "x_forwarded_client_cert": FORGED, "x.forwarded-client-cert": FORGED}
    with listening(secure_mesh["reviews-v1"], {6006: echo.Http1}):
        for number in (9080, 8080, 6006):
            answer = secure_mesh["legacy"].get(f"http://reviews-v1:{number}/", headers)
            assert answer.status == 200 and answer.seen.keys().isdisjoint(headers)
    assert caller(secure_mesh["client"].get("http://reviews:8080/")) == "ns/book/sa/client"
    assert (
        secure_mesh["client"]
        .get("http://reviews:8080/", headers)
        .seen.keys()
        .isdisjoint(headers.keys() - {"x-forwarded-client-cert"})
    )


def test_a_deny_on_a_host_covers_every_spelling_that_routing_takes(secure_mesh):
    front = virtual_service("front", route("reviews", port=9080), hosts=["*.test"], gateways=["front"])
    secure_mesh.apply(
        gateway("front"),
        front,
        policy("own", rule(hosts=["reviews.book.svc.cluster.local"], ports=["9080"]), app="reviews", action="DENY"),
        policy(
            "edge",
            rule(hosts=["admin.test"]),
            rule(when=("request.headers[host]", "b.test")),
            app=None,
            action="DENY",
            namespace="istio-system",
        ),
    )
    names = [
        "reviews",
        "REVIEWS:9080",
        "reviews.book:80",
        "reviews.book.svc",
        "reviews.book.svc.cluster.local.",
        "10.96.0.20",
    ]
    settles(
        lambda host: secure_mesh["client"].get(f"http://{host}/", via="reviews", port=9080).status,
        dict.fromkeys(names, 403),
    )
    expected = dict.fromkeys(["admin.test", "admin.test:80", "Admin.Test:1", "admin.test.:80", "b.test:80"], 403) | {
        "notadmin.test:80": 200
    }
    settles(lambda host: secure_mesh["legacy"].get(f"http://{host}/", via="gateway", port=80).status, expected)


def test_x_forwarded_for_is_believed_of_a_gateway_and_of_no_other_caller(secure_mesh):
    legacy, client = secure_mesh["legacy"], secure_mesh["client"]
    secure_mesh.apply(
        gateway("front"),
        virtual_service("front", route("reviews", port=9080), hosts=["a.test"], gateways=["front"]),
        policy("office", rule({"remoteIpBlocks": [legacy.ip]}), app="reviews"),
    )
    eventually(lambda: client.get("http://reviews:9080/").status == 403)
    eventually(lambda: legacy.get("http://a.test/", via="gateway").status == 200)
    forged = {"x-forwarded-for": legacy.ip}
    assert client.get("http://reviews:9080/", forged).status == 403
    assert secure_mesh["shop"].get("http://a.test/", forged, via="gateway").status == 403
    assert legacy.get("http://reviews-v1:9080/", {"x-forwarded-for": "192.0.2.1"}).status == 200
