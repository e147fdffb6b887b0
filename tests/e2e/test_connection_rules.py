"""A VirtualService's tcp and tls rules, through real sidecars."""

import pytest

from tests.support.components import eventually
from tests.support.objects import to, virtual_service
from tests.support.policies import hears_greeting, settles

pytestmark = pytest.mark.sotw_is_slow


def greeters(client, count=40):
    return {client.greeting("reviews", 9000)["pod"] for _ in range(count)}


def test_tcp_rules_share_connections_by_weight_and_choose_by_caller(mesh, client):
    rules = [
        {"match": [{"sourceNamespace": "other"}], "route": [to("reviews", "v3")]},
        {"match": [{"port": 1}], "route": [to("legacy")]},
        {"route": [to("reviews", "v1", weight=50), to("reviews", "v2", weight=50), to("reviews", "v3", weight=0)]},
    ]
    mesh.apply(virtual_service("reviews", tcp=rules))
    eventually(lambda: greeters(client) == {"reviews-v1", "reviews-v2"})
    eventually(lambda: greeters(mesh["shop"], 10) == {"reviews-v3"})


def test_a_tcp_rule_that_leads_nowhere_closes_only_its_own_connections(mesh, client):
    mesh.apply(virtual_service("reviews", tcp=[{"route": [to("nowhere")]}]))
    eventually(lambda: not hears_greeting(client, "reviews", 9000))
    assert client.get("http://reviews:9080/").pod and hears_greeting(client, "legacy", 9000)


def test_tls_rules_choose_by_server_name(mesh, client):
    rules = [
        {"match": [{"sniHosts": ["one.test"]}], "route": [to("reviews", "v1")]},
        {"match": [{"sniHosts": ["*.test"]}], "route": [to("reviews", "v2")]},
    ]
    mesh.apply(virtual_service("reviews", hosts=["reviews", "*.test"], tls=rules))
    expected = {"one.test": {"reviews-v1"}, "two.test": {"reviews-v2"}}
    settles(lambda name: {client.pod_over_tls(name, "reviews", 443) for _ in range(6)}, expected)
