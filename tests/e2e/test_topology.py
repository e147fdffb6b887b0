"""Node-local Services, traffic distribution and topology labels, through real proxies. The client is on `near`."""

import pytest

from tests.support.components import eventually
from tests.support.objects import destination_rule, gateway, manifest, route, service, virtual_service

pytestmark = pytest.mark.sotw_is_slow
URL = "http://reviews:9080/"
ZONE = "topology.kubernetes.io/zone"
ZONES = {"near": "a", "beside": "a", "far": "b"}
NODES = {"productpage-v1": "near", "reviews-v1": "near", "reviews-v2": "beside", "reviews-v3": "far", "gateway": "far"}


def place(mesh, *more, unready=(), **spec):
    nodes = [manifest("v1", "Node", name, None, labels={ZONE: zone}) for name, zone in ZONES.items()]
    pods = [mesh[name].manifest(node=node, ready=name not in unready) for name, node in NODES.items()]
    mesh.apply(*nodes, *pods, service("reviews", "10.96.0.20", **spec), *more)


def test_a_node_local_service_is_served_only_by_the_callers_node(mesh, client):
    edge = gateway("front"), virtual_service("front", route("reviews"), hosts=["*"], gateways=["front"])
    place(mesh, *edge, internalTrafficPolicy="Local")
    eventually(lambda: client.pods_answering(URL, 20) == {"reviews-v1"})
    eventually(lambda: mesh["outside"].pods_answering("http://gateway:18080/", 20) == {"reviews-v3"})
    place(mesh, unready=["reviews-v1"], internalTrafficPolicy="Local")
    eventually(lambda: client.pods_answering(URL, 5) == {503})


def test_traffic_prefers_the_callers_node_then_its_zone_and_then_any(mesh, client):
    place(mesh, trafficDistribution="PreferSameZone")
    eventually(lambda: client.pods_answering(URL, 40) == {"reviews-v1", "reviews-v2"})
    pods = ["reviews-v1", "reviews-v2", "reviews-v3"]
    for count, nearest in enumerate(pods):
        place(mesh, unready=pods[:count], trafficDistribution="PreferSameNode")
        eventually(lambda nearest=nearest: client.pods_answering(URL, 20) == {nearest})


def test_rules_pick_callers_and_endpoints_by_their_nodes_labels(mesh, client):
    subsets = [{"name": "b", "labels": {ZONE: "b"}}, {"name": "beside", "labels": {"kubernetes.io/hostname": "beside"}}]
    rules = route("reviews", "b", match=[{"sourceLabels": {ZONE: "a"}}]), route("reviews", "beside")
    place(mesh, destination_rule("reviews", subsets=subsets), virtual_service("reviews", *rules))
    eventually(lambda: client.pods_answering(URL, 20) == {"reviews-v3"})
    eventually(lambda: mesh["ratings-v1"].pods_answering(URL, 20) == {"reviews-v2"})
