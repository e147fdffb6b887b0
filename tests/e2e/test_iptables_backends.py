"""Which backend of iptables gets the rules, with the real programs of both."""

import os
import shutil
import threading

import msgspec
import pytest

from controlplane.model.balancer import NodePlan
from meshctl.agent import netfilter, node
from meshctl.agent.netfilter import Capture
from meshctl.demo.sandbox import Namespace
from meshctl.errors import CommandError
from tests.support.components import eventually, require, require_namespaces

BACKENDS = ("nft", "legacy")
PLAN = NodePlan(proxy=("10.0.0.1",), served=(("10.96.0.9", 80),), refused=())


@pytest.fixture
def namespace():
    require("iptables-nft", "iptables-legacy")
    require_namespaces()
    namespace = Namespace()
    yield namespace
    namespace.close()


@pytest.fixture
def break_program(tmp_path, monkeypatch):
    """Makes a program fail, as it does where the kernel lacks what it needs."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda name: (tmp_path / name).symlink_to(shutil.which("false"))


def holders(namespace, program="iptables"):
    return [backend for backend in BACKENDS if "MESHCTL" in namespace.run(f"{program}-{backend}-save")]


def test_a_pod_keeps_its_backend_unless_told_another(namespace):
    for told, expected in (("auto", "nft"), ("legacy", "legacy"), ("auto", "legacy")):
        namespace.call(lambda told=told: netfilter.install(Capture(ipv6=True), told))
        assert holders(namespace) == holders(namespace, "ip6tables") == [expected]
    namespace.call(lambda: [command.run() for command in netfilter.removal_commands()])
    assert holders(namespace) == holders(namespace, "ip6tables") == []


def test_a_pod_joins_the_rules_that_it_has(namespace):
    namespace.run("iptables-legacy", "-t", "nat", "-A", "OUTPUT", "-p", "udp", "-j", "RETURN")
    namespace.call(lambda: netfilter.install(Capture()))
    assert holders(namespace) == ["legacy"]


@pytest.mark.parametrize("broken", ["iptables-nft-save", "iptables-nft-restore"])
def test_a_pod_takes_the_backend_that_works(namespace, break_program, broken):
    break_program(broken)
    namespace.call(lambda: netfilter.install(Capture()))
    assert "MESHCTL" in namespace.run("iptables-legacy-save")


def test_a_backend_that_is_named_has_no_substitute(namespace, break_program):
    break_program("iptables-nft-restore")
    with pytest.raises(CommandError, match="iptables-nft-restore failed"):
        namespace.call(lambda: netfilter.install(Capture(), "nft"))
    assert holders(namespace) == []


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([], "nft"),
        (["iptables-legacy -t mangle -N KUBE-IPTABLES-HINT", "iptables-nft -t nat -N KUBE-SERVICES"], "legacy"),
        (["ip6tables-legacy -t mangle -N KUBE-KUBELET-CANARY", "iptables-nft -A INPUT -j ACCEPT"], "legacy"),
        (["iptables-nft -t mangle -N KUBE-IPTABLES-HINT", "iptables-legacy -t nat -N KUBE-SERVICES"], "nft"),
        (["iptables-legacy -t nat -N KUBE-SERVICES", "iptables-nft -A INPUT -j ACCEPT"], "legacy"),
        (["iptables-legacy -A INPUT -j ACCEPT", "iptables-nft -N MESHCTL_NODE"], "legacy"),
    ],
)
def test_a_node_uses_the_backend_of_its_kubelet(namespace, commands, expected):
    for command in commands:
        namespace.run(*command.split())
    assert namespace.call(node.host_backend) == expected


def test_looking_creates_no_legacy_table(namespace):
    namespace.call(node.host_backend)
    assert namespace.run("cat", "/proc/net/ip_tables_names") == ""


def test_a_node_agent_moves_the_rules_of_its_predecessor_to_the_hosts_backend(namespace, monkeypatch, tmp_path):
    namespace.run("iptables-legacy", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
    namespace.call(lambda: node.enforce(PLAN, "nft"))
    monkeypatch.setattr(node, "_fetch_plan", lambda _: msgspec.json.encode(PLAN))
    stop = threading.Event()
    # A thread starts in its parent's namespace.
    agent = threading.Thread(target=lambda: node.NodeAgent(tmp_path, None, 5, "auto").run(stop))
    namespace.call(agent.start)
    try:
        eventually(lambda: holders(namespace) == ["legacy"])
        assert "-d 10.96.0.9/32 -p tcp -m tcp --dport 80 -j DNAT" in namespace.run("iptables-legacy-save")
    finally:
        stop.set()
        agent.join()
    assert holders(namespace) == []
