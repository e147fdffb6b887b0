"""`meshctl capture` and `meshctl proxy init --wait-for-capture`, with real iptables in real network namespaces.

Each has only the capabilities that it has in a cluster. A folder of links stands in for the container runtime's mounts.
"""

import fcntl
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from meshctl.agent import capture_request, netfilter
from meshctl.agent.capture_request import SOCKET, encode, is_captured
from meshctl.agent.iptables import IPV4, IPV6
from meshctl.agent.netfilter import Capture
from meshctl.demo.sandbox import Network
from meshctl.errors import CommandError
from tests.support.components import eventually, require, require_namespaces
from tests.support.control_plane import MESHCTL

POD = ("10.244.1.1", "fd00:244::1:1")
PEER = ("10.244.1.2", "fd00:244::1:2")
AGENT_CAPABILITIES = "--bounding-set=-all,+sys_admin,+net_admin,+net_raw"
slow = pytest.mark.slow


class Node:
    def __init__(self, network, folder):
        self.network, self.folder, self.host = network, folder, network.hub
        self.netns_dir = folder / "netns"
        self.netns_dir.mkdir()

    def mount(self, name, namespace):
        # The agent may follow such a link only to a process that has no more capabilities than itself.
        sandbox = namespace.spawn(["setpriv", "--bounding-set=-all", "sleep", "infinity"], self.folder / "sandbox.log")
        (self.netns_dir / name).symlink_to(f"/proc/{sandbox.pid}/ns/net")
        return namespace

    def pod(self, name, *addresses):
        return self.mount(name, self.network.join(*addresses))

    def start_agent(self, *flags):
        flags = (f"--netns-dir={self.netns_dir}", f"--ready-file={self.folder / 'ready'}", *flags)
        return self.host.spawn(["setpriv", AGENT_CAPABILITIES, *MESHCTL, "capture", *flags], self.folder / "agent.log")

    def init_command(self, *flags):
        flags = ("--pod=a", "--xds-address=cp:15010", f"--bootstrap={self.folder / 'envoy.json'}", *flags)
        return ["setpriv", "--bounding-set=-all", *MESHCTL, "proxy", "init", "--wait-for-capture", *flags]

    def start_init(self, pod, *flags):
        return pod.spawn(self.init_command(*flags), self.folder / "init.log")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()


@pytest.fixture
def node(tmp_path, monkeypatch):
    require("iptables-nft", "iptables-legacy", "nsenter", "unshare")
    require_namespaces()
    monkeypatch.setenv("XTABLES_LOCKFILE", str(tmp_path / "xtables.lock"))
    network = Network(ipv6=True)
    yield Node(network, tmp_path)
    network.close()


def rules(namespace, backend="nft"):
    saved = namespace.run(f"iptables-{backend}-save") + namespace.run(f"ip6tables-{backend}-save")
    return [line for line in saved.splitlines() if line.startswith("-A")]


def listen(namespace):
    listener = namespace.socket(socket.AF_UNIX)
    listener.bind(SOCKET)
    listener.listen(0)
    listener.settimeout(60)
    return listener


def is_listening(namespace):
    return f"@{SOCKET[1:]}" in namespace.call(Path("/proc/thread-self/net/unix").read_text)


def ask(namespace, request):
    with listen(namespace) as listener, listener.accept()[0] as connection:
        connection.sendall(request)
        return connection.makefile().readline()


def lands_on(port, listening, calling, address):
    """Whether a call to port 80 of the address arrives at this port of the namespace `listening`."""
    options = {"family": socket.AF_INET6, "dualstack_ipv6": True}
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with listening.call(lambda: socket.create_server(("::", port), **options)), calling.socket(family) as caller:
        return caller.connect_ex((address, 80)) == 0


def test_a_pod_waits_for_the_agent_which_captures_it_and_nothing_else(node):
    pod, peer = node.pod("pod", *POD), node.pod("peer", *PEER)
    (node.netns_dir / "not-yet-mounted").touch()
    node.mount("host", node.host)
    init = node.start_init(pod, "--exclude-outbound-ports=5432")
    eventually(lambda: is_listening(pod))
    assert init.poll() is None and rules(pod) == []

    with listen(node.host) as on_the_host, listen(peer) as silent:
        agent = node.start_agent()
        with silent.accept()[0]:
            assert init.wait(60) == 0, node.log("init")
        on_the_host.setblocking(False)
        with pytest.raises(BlockingIOError):
            on_the_host.accept()
    agent.terminate()
    assert agent.wait(30) == 0

    for own, other in zip(POD, PEER, strict=True):
        assert lands_on(15001, pod, pod, other) and lands_on(15006, pod, peer, own)
    assert "-A MESHCTL_OUTBOUND -p tcp -m tcp --dport 5432 -j RETURN" in rules(pod)
    assert rules(peer) == rules(node.host) == rules(pod, "legacy") == []


@slow
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_the_rules_are_seen_to_work_though_they_capture_nothing(node, backend):
    node.start_agent(f"--iptables={backend}")
    pod = node.pod("pod", *POD)
    nothing = ("--include-inbound-ports=", "--include-outbound-cidrs=", "--exclude-outbound-cidrs=0.0.0.0/0,::/0")
    assert node.start_init(pod, *nothing, "--exclude-interfaces=lo,eth0").wait(60) == 0, node.log("init")
    assert rules(pod, backend) and not rules(pod, "nft" if backend == "legacy" else "legacy")


@slow
def test_a_pod_takes_no_word_for_it_and_waits_for_each_family(node):
    pod = node.pod("pod", *POD)
    pod.call(lambda: netfilter.install(Capture(is_testable=True)))
    assert pod.call(lambda: (is_captured(IPV4), is_captured(IPV6))) == (True, False)
    init = node.start_init(pod)
    eventually(lambda: "Waiting for the capture of IPv6: the node component meshctl-capture" in node.log("init"))
    for _ in range(2):  # It would not be there to ask again if it had believed the first answer.
        with pod.socket(socket.AF_UNIX) as connection:
            connection.connect(SOCKET)
            assert json.loads(capture_request.read_line(connection))["ipv6"] == "True"
            connection.sendall(b"\n")
    node.start_agent()
    assert init.wait(60) == 0


@slow
def test_a_waiting_pod_can_be_deleted_and_a_captured_one_needs_no_agent(node):
    pod = node.pod("pod", *POD)
    init = node.start_init(pod)
    eventually(lambda: is_listening(pod))
    init.terminate()
    assert init.wait(30) == 143
    pod.call(lambda: netfilter.install(Capture(ipv6=True, is_testable=True)))
    assert node.start_init(pod).wait(60) == 0


@slow
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_rules_that_exist_are_never_changed(node, backend):
    pod = node.pod("pod", POD[0])
    pod.call(lambda: netfilter.install(Capture(), backend))
    before = rules(pod), rules(pod, "legacy")
    node.start_agent("--iptables=nft")
    ask(pod, encode(Capture(proxy_uid=1000, included_inbound_ports=frozenset())))
    assert (rules(pod), rules(pod, "legacy")) == before


@slow
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_nor_are_rules_that_the_agent_cannot_read(node, backend, monkeypatch):
    """As the legacy tables may be, in a pod with user ids of its own."""
    pod = node.pod("pod", POD[0])
    pod.call(lambda: netfilter.install(Capture(), backend))
    before = rules(pod, backend)
    (node.folder / f"iptables-{backend}-save").symlink_to(shutil.which("false"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(node.folder), prepend=":")
        node.start_agent(f"--iptables={backend}")
    answer = ask(pod, encode(Capture(proxy_uid=1000)))
    assert rules(pod, backend) == before and "restore failed" in answer


@slow
def test_bad_requests_cost_only_their_own_pods(node):
    node.start_agent()
    refused, endless, pod = node.pod("refused"), node.pod("endless"), node.pod("pod", POD[0])
    assert "is not an interface name" in ask(refused, b'{"excluded_interfaces": "lo -j ACCEPT"}\n')
    assert "no whole line came" in ask(endless, b" " * capture_request.MAX_LINE_BYTES)
    with listen(node.pod("never-accepts")):
        assert node.start_init(pod).wait(60) == 0
    assert rules(refused) == rules(endless) == []


@slow
def test_pods_share_no_lock_of_the_legacy_backend(node):
    busy, pod = node.pod("busy"), node.pod("pod", POD[0])
    with (node.folder / "xtables.lock").open("w") as shared, (node.netns_dir / "busy").open() as own:
        for lock in (shared, own):
            fcntl.flock(lock, fcntl.LOCK_EX)
        with listen(busy) as listener:
            node.start_agent("--iptables=legacy")
            with listener.accept()[0] as connection:
                connection.sendall(encode(Capture()))
                assert node.start_init(pod).wait(60) == 0, node.log("init")


@slow
def test_a_pod_ends_with_the_reason_when_the_agent_fails(node):
    pod = node.pod("pod", POD[0])
    pod.run("sysctl", "-w", "net.ipv6.conf.all.disable_ipv6=1")
    node.start_agent()
    assert node.start_init(pod, f"--ip={','.join(POD)}").wait(60) == 1
    assert "error: meshctl-capture on this node cannot install the pod's capture rules: ip failed" in node.log("init")


@slow
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_a_pod_with_user_ids_of_its_own(node, backend):
    """As with `hostUsers: false`. The proxy's id is the one inside the pod."""
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("missing component: a second user id (run as root)")
    sandbox = node.host.spawn(["unshare", "--user", "--net", "sleep", "infinity"], node.folder / "sandbox.log")
    process = Path(f"/proc/{sandbox.pid}")
    eventually(lambda: (process / "comm").read_text() == "sleep\n")
    for name in ("uid_map", "gid_map"):
        (process / name).write_text("0 100000 65536")
    enter = ["nsenter", f"--net={process}/ns/net"]
    subprocess.run([*enter, "ip", "link", "set", "lo", "up"], check=True)
    (node.netns_dir / "pod").symlink_to(process / "ns/net")
    node.start_agent(f"--iptables={backend}")
    init = node.host.spawn([*enter, *node.init_command(f"--ip={POD[0]}")], node.folder / "init.log")
    assert init.wait(60) == 0, node.log("init")
    inside = [*enter, f"--user={process}/ns/user", f"iptables-{backend}-save", "-t", "nat"]
    assert "--uid-owner 1337 " in node.host.run(*inside)


@slow
def test_an_agent_without_its_capabilities_says_so_and_is_not_ready(node):
    argv = [*MESHCTL, "capture", f"--netns-dir={node.netns_dir}", f"--ready-file={node.folder / 'ready'}"]
    with pytest.raises(CommandError, match="takes the SYS_ADMIN, NET_ADMIN and NET_RAW capabilities"):
        node.host.run("setpriv", "--bounding-set=-sys_admin", *argv)
    assert not (node.folder / "ready").exists()
