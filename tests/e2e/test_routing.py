"""VirtualServices, through real sidecars."""

import collections

import pytest

from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import destination_rule, route, to, virtual_service

pytestmark = pytest.mark.sotw_is_slow

URL = "http://reviews:9080"
ALWAYS = {"value": 100}


def when(*matches, subset="v2"):
    return route("reviews", subset, match=list(matches))


def test_all_traffic_to_one_subset_on_every_port_and_back(mesh, client):
    mesh.apply(virtual_service("reviews", route("reviews", "v1")))
    eventually(lambda: client.pods_answering(URL) == {"reviews-v1"})
    eventually(lambda: mesh["shop"].pods_answering("http://reviews.book/") == {"reviews-v1"})
    mesh.apply()
    eventually(lambda: client.pods_answering(URL) == REVIEWS)


def test_weights(mesh, client):
    shares = [to("reviews", "v1", weight=80), to("reviews", "v2", weight=0), to("reviews", "v3", weight=20)]
    mesh.apply(virtual_service("reviews", {"route": shares}))
    eventually(lambda: client.pods_answering(URL) == {"reviews-v1", "reviews-v3"})
    counts = collections.Counter(client.get(URL).pod for _ in range(600))
    assert 420 <= counts["reviews-v1"] <= 540  # Six standard deviations either way.
    assert counts["reviews-v1"] + counts["reviews-v3"] == 600


def test_matches(mesh, client):
    rules = [
        when({"uri": {"exact": "/exact"}}, {"uri": {"regex": "/item/[0-9]+"}}),
        when({"uri": {"prefix": "/Loose"}, "ignoreUriCase": True}),
        when({"headers": {"End-User": {"exact": "tester"}}}, {"headers": {"x-team": {"prefix": "qa-"}}}),
        when({"headers": {"cookie": {"regex": ".*beta=1.*"}}}, {"headers": {"x-debug": {}}}),
        when({"method": {"exact": "POST"}, "queryParams": {"beta": {"exact": "1"}}}),
        when({"queryParams": {"id": {"regex": r"\d+"}}}, {"queryParams": {"flag": {}}}),
        when({"uri": {"prefix": "/anon"}, "withoutHeaders": {"x-role": {"exact": "admin"}}}),
        when({"authority": {"prefix": "reviews.book"}, "scheme": {"exact": "http"}}, {"port": 80}),
        route("reviews", "v1"),
    ]
    mesh.apply(virtual_service("reviews", *rules))
    eventually(lambda: client.pods_answering(URL) == {"reviews-v1"})
    cases = [
        ("GET", "/exact?x=1", {}, "v2"),
        ("GET", "/exactly", {}, "v1"),
        ("GET", "/other/../exact", {}, "v2"),
        ("GET", "/item/42", {}, "v2"),
        ("GET", "/item/42/more", {}, "v1"),
        ("GET", "/loosely", {}, "v2"),
        ("GET", "/", {"end-user": "tester"}, "v2"),
        ("GET", "/", {"end-user": "tester2"}, "v1"),
        ("GET", "/", {"x-team": "qa-3"}, "v2"),
        ("GET", "/", {"cookie": "a=b; beta=1"}, "v2"),
        ("GET", "/", {"x-debug": "anything"}, "v2"),
        ("POST", "/?beta=1", {}, "v2"),
        ("GET", "/?beta=1", {}, "v1"),
        ("POST", "/?beta=2", {}, "v1"),
        ("GET", "/?id=12", {}, "v2"),
        ("GET", "/?id=12a", {}, "v1"),
        ("GET", "/?flag", {}, "v2"),
        ("GET", "/anon", {}, "v2"),
        ("GET", "/anon", {"x-role": "guest"}, "v2"),
        ("GET", "/anon", {"x-role": "admin"}, "v1"),
        ("GET", "/", {"host": "reviews.book:9080"}, "v2"),
    ]
    landed = [(*case, client.get(URL + case[1], case[2], case[0]).pod[-2:]) for case in cases]
    assert [case for case in landed if case[3] != case[4]] == []
    assert client.get("http://reviews/").pod == "reviews-v2"


def test_a_request_that_matches_no_rule_gets_404(mesh, client):
    mesh.apply(virtual_service("reviews", when({"uri": {"prefix": "/api"}})))
    eventually(lambda: client.get(f"{URL}/other").status == 404)
    assert client.get(f"{URL}/api").pod == "reviews-v2"


def test_a_host_that_no_service_has_is_routed_on_port_80(mesh, client):
    mesh.apply(virtual_service("facade", route("ratings"), hosts=["stars.test", "*.stars.test"]))
    eventually(lambda: client.get("http://stars.test/", via="outside").pod == "ratings-v1")
    assert client.get("http://eu.stars.test/", via="outside").pod == "ratings-v1"


def test_timeout(mesh, client):
    mesh.apply(virtual_service("ratings", route("ratings", timeout="300ms")))
    eventually(lambda: client.get("http://ratings:9080/?delay=3").status == 504)


def test_retries(mesh, client):
    mesh.apply(virtual_service("ratings", route("ratings", retries={"attempts": 3, "retryOn": "5xx,409"})))
    eventually(lambda: client.get("http://ratings:9080/?status=500&times=3").status == 200)
    exhausted = client.get("http://ratings:9080/?status=409")
    assert (exhausted.status, len(exhausted.deliveries)) == (409, 4)
    assert len(client.get("http://ratings:9080/?status=404").deliveries) == 1


def test_a_try_that_takes_too_long_is_retried(mesh, client):
    retries = {"attempts": 5, "perTryTimeout": "500ms", "retryOn": "gateway-error"}
    mesh.apply(virtual_service("ratings", route("ratings", retries=retries)))
    eventually(lambda: len(client.get("http://ratings:9080/?delay=3&times=1").deliveries) > 1)


def test_by_default_a_refused_connection_is_retried_elsewhere_but_an_error_is_not(mesh, client):
    dead = mesh["outside"].manifest() | {
        "metadata": {"name": "dead", "namespace": "book", "labels": {"app": "reviews"}}
    }
    dead["spec"]["containers"][0]["ports"][0]["containerPort"] = 1
    mesh.apply(dead)
    eventually(lambda: client.get("http://reviews/") and client.stats(r"outbound.80..reviews.*rq_retry_success"))
    assert client.pods_answering("http://reviews/", 100) == REVIEWS
    assert len(client.get("http://reviews/?status=503&times=1").deliveries) == 1


def test_fault_delay(mesh, client):
    fault = {"delay": {"fixedDelay": "0.4s", "percentage": ALWAYS}}
    slow = route("ratings", fault=fault, match=[{"uri": {"prefix": "/slow"}}])
    mesh.apply(virtual_service("ratings", slow, route("ratings")))

    def delays():
        return sum(client.stats("fault.delays_injected").values())

    before = delays()
    eventually(lambda: client.get("http://ratings:9080/slow") and delays() > before)
    before = delays()
    assert client.get("http://ratings:9080/slow").seconds > 0.39
    assert client.get("http://ratings:9080/").status == 200
    assert delays() == before + 1


def test_fault_abort(mesh, client):
    fault = {"abort": {"httpStatus": 500, "percentage": {"value": 30}}}
    mesh.apply(virtual_service("ratings", route("ratings", fault=fault)))
    eventually(lambda: client.get("http://ratings:9080/").status == 500)
    counts = collections.Counter(client.get("http://ratings:9080/").status for _ in range(600))
    assert 112 <= counts[500] <= 248  # Six standard deviations either way.
    assert counts[200] + counts[500] == 600


def test_header_edits_keep_users_text_as_text(mesh, client):
    texts = {"x-set": "new", "x-sale": "50%", "x-path": "a%20b%20c", "x-secret": "%ENVIRONMENT(PATH)%", "x-empty": ""}
    edits = {
        "request": {"set": {**texts, "x-method": "%REQ(:METHOD)%"}, "add": {"x-add": "two"}, "remove": ["x-drop"]},
        "response": {"set": {"x-answer": "1"}, "remove": ["x-app"]},
    }
    destination = to("ratings", headers={"request": {"set": {"Host": "inner.test"}}})
    mesh.apply(virtual_service("ratings", {"headers": edits, "route": [destination]}))
    eventually(lambda: client.get("http://ratings:9080/").headers.get("x-answer") == "1")
    answer = client.get("http://ratings:9080/", {"x-set": "old", "x-add": "one", "x-drop": "secret"})
    expected = {**texts, "x-method": "GET", "x-add": "one,two", "x-drop": None, "host": "inner.test"}
    assert {name: answer.seen.get(name) for name in expected} == expected
    assert "x-app" not in answer.headers


def test_export_to_and_a_callers_own_destination_rule(mesh, client):
    swapped = [{"name": "v1", "labels": {"version": "v3"}}]
    callers = destination_rule("mine", host="reviews.book.svc.cluster.local", namespace="other", subsets=swapped)
    private = virtual_service("ratings", route("legacy"), exportTo=["."])
    mesh.apply(virtual_service("reviews", route("reviews", "v1")), callers, private)
    eventually(lambda: client.pods_answering(URL) == {"reviews-v1"})
    eventually(lambda: mesh["shop"].pods_answering("http://reviews.book:9080/") == {"reviews-v3"})
    assert client.get("http://ratings:9080/").pod == "legacy-v1"
    assert mesh["shop"].get("http://ratings.book:9080/").pod == "ratings-v1"


def test_each_mistake_costs_only_its_own_rule(mesh, client):
    def at(path):
        return [{"uri": {"prefix": path}}]

    rules = [
        when({"uri": {"regex": "/(?!admin).*"}}),
        when({"heders": {"a": {"exact": "b"}}}),
        {"match": at("/no-action")},
        route("reviews", "v9", match=at("/no-subset")),
        route("nowhere", match=at("/no-host")),
        route("reviews", "v3", match=at("/bad-option"), timeout="soon"),
        route("reviews", "v1"),
    ]
    mesh.apply(virtual_service("reviews", *rules), virtual_service("ratings", route("legacy")))
    eventually(lambda: client.pods_answering(URL) == {"reviews-v1"})
    assert [client.get(URL + path).status for path in ("/no-action", "/no-subset", "/no-host")] == [500, 503, 503]
    assert client.get(f"{URL}/bad-option").pod == "reviews-v3"
    assert client.get("http://ratings:9080/").pod == "legacy-v1"
