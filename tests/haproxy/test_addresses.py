"""An Ingress gets an address, keeps it, and gives it back. One that cannot be served says why."""

import socket

import pytest

from tests.haproxy.lab import web
from tests.support.components import eventually
from tests.support.control_plane import MESHCTL
from tests.support.objects import backend, ingress, security

pytestmark = pytest.mark.slow
TWO = {"defaultBackend": backend("two")}


def await_removal(lab, address):
    eventually(lambda: address not in lab.plans(), 60)
    for node in lab.nodes.values():
        eventually(lambda node=node: not (node.state / address).exists())
        assert not node.holds(address) and not node.programs(address)


def test_deleting_an_ingress_removes_all_that_is_its_own(lab):
    address = lab.serve_web(ingress("stays", **TWO))
    other = lab.await_state("stays")
    assert all(len(each.programs(address)) == 4 for each in lab.nodes.values())
    listing = lab.network.hub.run(*MESHCTL, "get", "loadbalancers", f"--kubeconfig={lab.api.kubeconfig}")
    assert ["book", "ingress/web", "meshctl.io/haproxy", address, f"{lab['one'].ip}:9080", "Programmed"] in [
        line.split() for line in listing.splitlines()
    ]
    lab.delete(web())
    await_removal(lab, address)
    assert lab.get(other).pod == "two"


def test_an_ingress_that_goes_to_another_controller_is_cleared(lab):
    address = lab.serve_web()
    lab.apply(web(of_class="theirs"))
    await_removal(lab, address)
    eventually(lambda: "meshctl.io/conditions" not in lab.ingress("web")["metadata"]["annotations"])
    assert lab.ingress("web")["status"] == {"loadBalancer": {}}


def test_addresses_survive_a_restart_of_everything(lab):
    first = lab.serve_web(name="first")
    address = lab.serve_web()
    lab.delete(web(name="first"))  # A fresh start would now choose the lower address.
    await_removal(lab, first)
    workers = [each.worker(address) for each in lab.nodes.values()]
    lab.restart_control_plane(meanwhile=lambda: lab.await_pods(address, "one"))
    assert lab.serve_web(name="later") == first
    assert [each.worker(address) for each in lab.nodes.values()] == workers

    def restart_agents():
        for node in lab.nodes.values():
            node.stop()
            assert not node.holds(address) and not node.programs(address)
        for node in lab.nodes.values():
            node.start()
        lab.await_pods(address, "one")

    lab.restart_control_plane(meanwhile=restart_agents)
    lab.apply(web("two"))
    lab.await_pods(address, "two")
    assert lab.await_state("web") == address


def test_the_last_ingress_is_removed_though_the_control_plane_was_down(lab):
    address = lab.serve_web()
    lab.restart_control_plane(meanwhile=lambda: lab.delete(web()))
    await_removal(lab, address)


@pytest.mark.parametrize(
    ("pool", "reason", "saying"),
    [
        (None, "PoolEmpty", "there is no address in the entry haproxy"),
        ("addresses: [10.244.9.300]", "PoolInvalid", "data.haproxy.addresses[0]: '10.244.9.300' is not an address"),
        ("addresses: [", "PoolInvalid", "data.haproxy: line"),
        ("addresses: [192.0.2.0/28]", "NoNodes", "no node with an agent is on the network"),
        ("addresses: [10.244.1.1-10.244.1.2]", "PoolEmpty", "is in use"),
    ],
)
def test_a_pool_with_nothing_to_give_is_reported(lab, pool, reason, saying):
    lab.use_pool(pool)
    lab.apply(web())
    assert lab.await_state("web", reason, saying) is None
    lab.use_pool("addresses: [10.244.8.1]")
    assert lab.await_state("web") == "10.244.8.1"


def test_an_ingress_waits_for_an_address_and_keeps_one_that_leaves_the_pool(lab):
    lab.use_pool("addresses: [10.244.7.1]")
    address = lab.serve_web(name="first")
    lab.apply(ingress("web", **TWO))
    assert lab.await_state("web", "PoolEmpty", "is in use") is None
    lab.delete(web(name="first"))
    assert lab.await_state("web") == address
    lab.await_pods(address, "two")
    lab.use_pool("addresses: [10.244.7.2]")
    assert lab.await_state("web", saying="no longer in the pool") == address


def test_a_port_that_is_taken_on_one_node_is_reported(lab):
    with eventually(lambda: lab.nodes["node1"].netns.call(lambda: socket.create_server(("", 80)))):
        lab.apply(web())
        address = lab.await_state("web", "Failed", "cannot bind socket")
        assert lab.pair(address)[0].name == "node2"
        lab.await_pods(address, "one")
    assert lab.await_state("web", saying="active on node2, standby on node1") == address


def test_plain_text_to_a_strict_backend_is_reported(lab):
    lab.serve_web()
    lab.api.kubectl("label", "-n", "book", "pod/one", "meshctl.io/proxy=sidecar")
    try:
        lab.apply(security("PeerAuthentication", "default", mtls={"mode": "STRICT"}))
        lab.await_state("web", "Accepted", "sends plain text, which the STRICT pods of one refuse", of="Accepted")
    finally:
        lab.api.kubectl("label", "-n", "book", "pod/one", "meshctl.io/proxy-")
