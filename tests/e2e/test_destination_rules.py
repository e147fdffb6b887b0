"""DestinationRules, through real sidecars."""

import collections
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import destination_rule, route, virtual_service
from tests.support.policies import settles

pytestmark = pytest.mark.sotw_is_slow

URL = "http://reviews:9080/"
TIGHT_POOL = {"tcp": {"maxConnections": 1}, "http": {"http1MaxPendingRequests": 1, "maxRequestsPerConnection": 1}}


def burst(client, url):
    with ThreadPoolExecutor(10) as pool:
        return collections.Counter(pool.map(lambda _: client.get(f"{url}?delay=0.5").status, range(10)))


def balanced_by(**balancer):
    return destination_rule("reviews", trafficPolicy={"loadBalancer": balancer})


def test_round_robin(mesh, client):
    def takes_turns():
        order = [client.get(URL).pod for _ in range(30)]
        return set(order[:3]) == REVIEWS and order == order[:3] * 10

    mesh.apply(balanced_by(simple="ROUND_ROBIN"))
    eventually(takes_turns)
    mesh.apply(balanced_by(simple="RANDOM"))
    eventually(lambda: not takes_turns() and client.pods_answering(URL) == REVIEWS)


def test_passthrough_keeps_the_address_that_the_client_chose(mesh, client):
    mesh.apply(balanced_by(simple="PASSTHROUGH"))
    eventually(lambda: client.pods_answering(URL, via="reviews-v2") == {"reviews-v2"})


def test_consistent_hash_on_a_header(mesh, client):
    mesh.apply(balanced_by(consistentHash={"httpHeaderName": "x-user", "maglev": {"tableSize": 101}}))
    eventually(lambda: len(client.pods_answering(URL, headers={"x-user": "a"})) == 1)
    assert {client.get(URL, {"x-user": str(user)}).pod for user in range(60)} == REVIEWS


def test_consistent_hash_on_a_cookie_that_the_proxy_issues(mesh, client):
    mesh.apply(balanced_by(consistentHash={"httpCookie": {"name": "visit", "ttl": "0s"}}))
    cookie = eventually(lambda: client.get(URL).headers.get("set-cookie")).partition(";")[0]
    assert len(client.pods_answering(URL, headers={"cookie": cookie})) == 1


def test_the_connection_pool_is_a_circuit_breaker(mesh, client):
    assert burst(client, "http://ratings:9080/") == {200: 10}
    mesh.apply(destination_rule("ratings", trafficPolicy={"connectionPool": TIGHT_POOL}))
    eventually(lambda: (counts := burst(client, "http://ratings:9080/"))[503] >= 5 and counts[200] >= 1)
    assert client.get("http://ratings:9080/").status == 200


def test_a_subsets_policy_applies_to_that_subset_alone(mesh, client):
    subsets = [
        {"name": "v1", "labels": {"version": "v1"}, "trafficPolicy": {"connectionPool": TIGHT_POOL}},
        {"name": "v2", "labels": {"version": "v2"}},
    ]
    rules = [route("reviews", "v1", match=[{"uri": {"prefix": "/one"}}]), route("reviews", "v2")]
    mesh.apply(destination_rule("reviews", subsets=subsets), virtual_service("reviews", *rules))
    eventually(lambda: burst(client, f"{URL}one")[503] >= 5)
    assert burst(client, f"{URL}two") == {200: 10}


def test_outlier_detection_ejects_a_failing_pod(mesh, client):
    failing = f"{URL}?status=500&only=reviews-v2"
    eventually(lambda: client.pods_answering(failing) == REVIEWS)
    outliers = {"consecutive5xxErrors": 2, "interval": "1s", "baseEjectionTime": "1m", "maxEjectionPercent": 100}
    mesh.apply(destination_rule("reviews", trafficPolicy={"outlierDetection": outliers}))
    eventually(lambda: client.pods_answering(failing) == {"reviews-v1", "reviews-v3"})


def test_http2_upgrade_between_sidecars_is_invisible_to_the_applications(mesh, client):
    def upgraded():
        return sum(client.stats("outbound.9080..ratings.*upstream_cx_http2_total").values())

    before = upgraded()
    pool = {"http": {"h2UpgradePolicy": "UPGRADE"}, "tcp": {"tcpKeepalive": {"time": "500ms", "probes": 3}}}
    mesh.apply(destination_rule("ratings", trafficPolicy={"connectionPool": pool}))
    eventually(lambda: client.get("http://ratings:9080/").pod == "ratings-v1" and upgraded() > before)


def test_a_rule_with_a_selector_is_for_those_callers_alone(mesh):
    def one_version(name, version, **more):
        return destination_rule(name, host="reviews", subsets=[{"name": "one", "labels": {"version": version}}], **more)

    selecting = one_version("page", "v2", workloadSelector={"matchLabels": {"app": "productpage"}})
    mesh.apply(one_version("reviews", "v1"), selecting, virtual_service("reviews", route("reviews", "one")))
    expected = {"productpage-v1": {"reviews-v2"}, "ratings-v1": {"reviews-v1"}, "shop": {"reviews-v1"}}
    settles(lambda caller: mesh[caller].pods_answering("http://reviews.book:9080/", 6), expected)


def test_chosen_statuses_count_as_errors_and_a_retry_budget_bounds_retries(mesh, client):
    outliers = {"consecutive5xxErrors": 1, "outlierDetectionHttpErrorCodes": [429], "maxEjectionPercent": 100}
    budget = {"percent": 0, "minRetryConcurrency": 1, "budgetInterval": "1s"}
    mesh.apply(
        destination_rule("reviews", trafficPolicy={"outlierDetection": outliers}),
        destination_rule("legacy", trafficPolicy={"retryBudget": budget}),
        virtual_service("legacy", route("legacy", port=9080, retries={"attempts": 1, "retryOn": "500"})),
    )
    eventually(lambda: client.get(f"{URL}?status=429&only=reviews-v2").status == 429)
    eventually(lambda: client.pods_answering(URL) == REVIEWS - {"reviews-v2"})
    with ThreadPoolExecutor(10) as pool:
        tries = [
            len(each.deliveries) for each in pool.map(client.get, ["http://legacy:9080/?status=500&delay=0.5"] * 10)
        ]
    assert set(tries) == {1, 2}


def test_envoy_takes_the_warm_up_as_written(mesh, client):
    mesh.apply(balanced_by(warmup={"duration": "20s", "minimumPercent": 1, "aggression": 2}))
    dump = client.admin("/config_dump?resource=dynamic_active_clusters&name_regex=outbound.9080..reviews.*")
    [cluster] = json.loads(dump)["configs"]
    assert cluster["cluster"]["least_request_lb_config"]["slow_start_config"] == {
        "slow_start_window": "20s",
        "aggression": {"default_value": 2},
        "min_weight_percent": {"value": 1},
    }
    assert client.pods_answering(URL) == REVIEWS
