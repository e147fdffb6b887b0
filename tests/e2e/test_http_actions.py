"""What an HTTP rule can do besides forwarding, through real sidecars."""

import uuid

import pytest

from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import istio, route, to, virtual_service
from tests.support.policies import settles

pytestmark = pytest.mark.sotw_is_slow
URL = "http://reviews:9080"


def at(prefix, **more):
    return {"match": [{"uri": {"prefix": prefix}}], **more}


def test_rewrites_redirects_and_direct_responses(mesh, client):
    by_regex = {"uriRegexRewrite": {"match": "^/regex/([0-9]+)/(.*)$", "rewrite": r"/\2/\1"}}
    rules = (
        route("reviews", **at("/old/", rewrite={"uri": "/new/", "authority": "inner.test"})),
        route("reviews", **at("/regex/", rewrite=by_regex)),
        at("/moved", redirect={"uri": "/there", "authority": "far.test", "scheme": "https", "redirectCode": 308}),
        at("/port", redirect={"authority": "far.test", "derivePort": "FROM_REQUEST_PORT"}),
        at("/text", directResponse={"status": 418, "body": {"string": "100% %REQ(:PATH)%"}}),
        at("/bytes", directResponse={"status": 200, "body": {"bytes": "aGk="}}),
    )
    mesh.apply(virtual_service("reviews", *rules))

    def outcome(path):
        answer = client.get(URL + path)
        if answer.pod:
            return answer.seen["host"] + answer.app["path"]
        return answer.status, answer.headers.get("location", answer.body)

    expected = {
        "/old/a?b=c": "inner.test/new/a?b=c",
        "/regex/7/x": "reviews:9080/x/7",
        "/moved": (308, "https://far.test/there"),
        "/port": (301, "http://far.test:9080/port"),
        "/text": (418, "100% %REQ(:PATH)%"),
        "/bytes": (200, "hi"),
    }
    settles(outcome, expected)


def test_cors(mesh, client):
    cors = {"allowOrigins": [{"prefix": "https://shop."}], "allowMethods": ["PUT"], "maxAge": "1m"}
    mesh.apply(virtual_service("reviews", route("reviews", corsPolicy=cors | {"unmatchedPreflights": "IGNORE"})))

    def preflight(origin):
        answer = client.get(URL, {"origin": origin, "access-control-request-method": "PUT"}, "OPTIONS")
        names = ("allow-origin", "allow-methods", "max-age")
        return answer.status, *(answer.headers.get(f"access-control-{name}") for name in names)

    settles(
        preflight, {"https://shop.a": (200, "https://shop.a", "PUT", "60"), "https://else": (200, None, "PUT", "60")}
    )


def test_mirrors_get_a_copy_and_cannot_fail_the_request(mesh, client):
    mirrors = [to("reviews", "v2"), to("reviews", "v3", percentage={"value": 0}), to("nowhere")]
    mesh.apply(virtual_service("reviews", route("reviews", "v1", mirrors=mirrors)))

    def is_copied():
        test_id = uuid.uuid4().hex
        assert client.get(URL, {"x-test-id": test_id}).pod == "reviews-v1"
        return eventually(lambda: sorted(echo.deliveries[test_id]) == ["reviews-v1", "reviews-v2"], 2)

    eventually(is_copied)


def test_a_delegate_serves_only_its_part_and_a_missing_one_fails_only_its_own(mesh, client):
    inner = istio(
        "VirtualService",
        "inner",
        "other",
        http=[
            route("reviews.book.svc.cluster.local", "v2", **at("/team/a")),
            route("reviews.book.svc.cluster.local", "v3"),
        ],
    )
    rules = at("/team", delegate={"name": "inner", "namespace": "other"}), at("/gone", delegate={"name": "gone"})
    mesh.apply(inner, virtual_service("reviews", *rules, route("reviews", "v1")))
    expected = {"/team/a": {"reviews-v2"}, "/team/b": {"reviews-v3"}, "/gone": {503}, "/a": {"reviews-v1"}}
    settles(lambda path: client.pods_answering(URL + path, 6), expected)


def test_rules_can_choose_by_the_callers_labels_and_namespace(mesh):
    rules = (
        route("reviews", "v2", match=[{"sourceLabels": {"app": "productpage", "version": "v1"}}]),
        route("reviews", "v3", match=[{"sourceNamespace": "other"}]),
        route("reviews", "v1"),
    )
    mesh.apply(virtual_service("reviews", *rules))
    expected = {"productpage-v1": {"reviews-v2"}, "shop": {"reviews-v3"}, "ratings-v1": {"reviews-v1"}}
    settles(lambda caller: mesh[caller].pods_answering("http://reviews.book:9080/", 6), expected)
