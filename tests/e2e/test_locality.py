"""Locality load balancing, through real sidecars. The client is in north/a."""

import collections

import pytest

from tests.support.components import eventually
from tests.support.objects import destination_rule, manifest

pytestmark = pytest.mark.sotw_is_slow
URL = "http://reviews:9080/"
PLACES = {"productpage-v1": "north.a", "reviews-v1": "north.a", "reviews-v2": "south.a", "reviews-v3": "east.a"}
OUTLIERS = {"consecutive5xxErrors": 1, "baseEjectionTime": "1m", "maxEjectionPercent": 100}


def place(mesh, locality, outliers=OUTLIERS, **balancer):
    objects = []
    for name, where in PLACES.items():
        labels = dict(
            zip(("topology.kubernetes.io/region", "topology.kubernetes.io/zone"), where.split("."), strict=True)
        )
        objects += [manifest("v1", "Node", where, None, labels=labels), mesh[name].manifest(node=where)]
    policy = {"loadBalancer": {"localityLbSetting": locality, **balancer}, "outlierDetection": outliers}
    mesh.apply(*objects, destination_rule("reviews", trafficPolicy=policy))


def test_traffic_stays_local_and_fails_over_to_the_region_that_is_named(mesh, client):
    place(mesh, {"failover": [{"from": "north", "to": "east"}]})
    eventually(lambda: client.pods_answering(URL, 20) == {"reviews-v1"})
    assert client.get(f"{URL}?status=500").pod == "reviews-v1"
    eventually(lambda: client.pods_answering(URL, 20) == {"reviews-v3"})


def test_failover_priority_compares_labels(mesh, client):
    place(mesh, {"failoverPriority": ["app=reviews", "version=v2"]})
    eventually(lambda: client.pods_answering(URL, 20) == {"reviews-v2"})


def test_distribute_gives_each_locality_its_share(mesh, client):
    place(mesh, {"distribute": [{"from": "north/*", "to": {"south/*": 80, "east/a/*": 20}}]}, outliers=None)

    def is_shared():
        counts = collections.Counter(client.get(URL).pod for _ in range(50))
        return counts.keys() == {"reviews-v2", "reviews-v3"} and 38 <= counts["reviews-v2"] <= 42

    eventually(is_shared)
