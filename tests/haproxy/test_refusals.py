"""What an Ingress must not expose, on a real HAProxy."""

import pytest

from tests.haproxy.lab import web
from tests.support.access import network_policy
from tests.support.components import eventually
from tests.support.objects import annotated, path
from tests.support.policies import settles

pytestmark = pytest.mark.slow


def answers(lab, address, expected):
    settles(lambda asked: (found := lab.get(address, asked)).pod or found.status, expected)


def test_an_ingress_that_asks_for_a_restriction_is_served_to_nobody(lab):
    address = lab.serve_web()
    admin = web("one", name="admin")
    admin["spec"]["rules"][0]["http"]["paths"] = [path("/admin", "two")]
    lab.apply(annotated(admin, {"haproxy.org/allow-list": "192.0.2.0/24"}))
    answers(lab, address, {"/": "one", "/admin/users": 503})
    answers(lab, lab.await_state("admin", "Refused", "haproxy.org/allow-list"), {"/": "one", "/admin/users": 503})


def test_a_backend_is_served_only_if_its_network_policy_admits_the_nodes(lab):
    lab.apply(web("one", path("/two", "two")))
    address = lab.await_state("web")
    lab.apply(network_policy("two", {"from": [{"podSelector": {}}]}, app="two"))
    answers(lab, address, {"/": "one", "/two": 503})
    lab.await_state("web", "Accepted", "NetworkPolicy book/two", of="Accepted")
    lab.apply(network_policy("nodes", {"from": [{"ipBlock": {"cidr": "10.244.1.0/24"}}]}, app="two"))
    eventually(lambda: lab.get(address, "/two").pod == "two")
