"""Whatever stops a node from serving moves the address, and the node comes back as the standby."""

import os
import signal

import pytest

from meshctl.demo.sandbox import HUB_V4
from tests.haproxy.lab import Node, web
from tests.support.components import eventually

pytestmark = pytest.mark.slow

FAULTS = {
    "the master is killed": lambda node, address: os.kill(node.pid(address), signal.SIGKILL),
    "the worker is killed": lambda node, address: os.kill(node.worker(address), signal.SIGKILL),
    "the worker hangs": lambda node, address: os.kill(node.worker(address), signal.SIGSTOP),
    "keepalived is killed": lambda node, address: os.killpg(node.pid(address, "keepalived"), signal.SIGKILL),
}


def await_takeover(lab, address, by):
    eventually(lambda: lab.pair(address)[0] is by, 60)
    lab.await_pods(address, "one")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_moves_the_address(lab, fault):
    address = lab.serve_web()
    active, standby = lab.pair(address)
    FAULTS[fault](active, address)
    await_takeover(lab, address, standby)
    assert lab.await_state("web", saying=f"active on {standby.name}, standby on {active.name}") == address
    assert len(active.programs(address)) == 4


def test_an_agent_removes_what_a_killed_one_has_left(lab):
    address = lab.serve_web()
    active, standby = lab.pair(address)
    active.agent.send_signal(signal.SIGSTOP)
    os.killpg(active.pid(address, "keepalived"), signal.SIGKILL)
    active.agent.kill()
    eventually(lambda: standby.holds(address) and not active.programs(address))
    assert active.holds(address)
    active.start()
    await_takeover(lab, address, standby)
    lab.await_state("web", saying=f"active on {standby.name}, standby on {active.name}")


def test_too_few_nodes_are_reported(lab):
    first, second = lab.nodes.values()
    address = lab.serve_web()
    second.stop()
    assert lab.await_state("web", "NoStandby", "active on node1") == address
    lab.apply(web(name="alone"))
    lab.await_pods(alone := lab.await_state("alone", "NoStandby", "active on node1"), "one")
    second.start()
    assert lab.await_state("alone", saying="active on node1, standby on node2") == alone

    first.stop()
    second.stop()
    assert lab.await_state("web", "NoAgents") == address
    waiting = [f"waiting-{number}" for number in range(4)]
    lab.apply(*(web(name=each) for each in waiting))
    assert lab.await_state(waiting[-1], "NoAgents", "meshctl install --with haproxy") is None
    first.start()  # The second node is then added to plans whose keepalived is only just starting.
    second.start()
    assert len({lab.await_state(each) for each in ("web", "alone", *waiting)}) == 6


def test_nodes_that_cannot_hear_each_other_are_reported(lab):
    lab.serve_web()
    try:
        for node in lab.nodes.values():
            node.netns.run("iptables", "--append", "INPUT", "--protocol", "112", "--jump", "DROP")
        lab.await_state("web", "BothActive", "VRRP")
    finally:
        for node in lab.nodes.values():
            node.netns.run("iptables", "--flush")
    lab.await_state("web")


def test_a_node_that_loses_the_api_server_is_replaced_and_lets_go(lab):
    address = lab.serve_web()
    active, standby = lab.pair(address)
    third = lab.nodes["node3"] = Node(lab, 3)
    try:
        active.netns.run("iptables", "--append", "OUTPUT", "--destination", HUB_V4, "--jump", "DROP")
        eventually(lambda: third.programs(address), 90)
        lab.apply(web("two"))
        lab.await_pods(address, "two")
        assert lab.pair(address)[0] in (standby, third)
        assert active.programs(address)
    finally:
        active.netns.run("iptables", "--flush")
    eventually(lambda: not active.programs(address), 90)
    lab.nodes.pop("node3").stop()
    eventually(lambda: active.programs(address), 90)
    assert lab.await_state("web", saying=active.name) == address
