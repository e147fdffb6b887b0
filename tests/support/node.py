"""A real cluster, with kubelets, Services and DNS, in namespaces and cgroups of its own.

Node N is `nodeN`, at 10.200.0.N on its link `lan`, with pods in 10.244.N.0/24. A machine outside the cluster is on the
same LAN, at 10.200.0.100, and has no route to pods or cluster IPs. The addresses above that one are free.
"""

import contextlib
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from meshctl.demo.sandbox import Namespace
from tests.support.components import eventually, require, require_namespaces
from tests.support.node_images import write_images

CGROUPS = Path("/sys/fs/cgroup")
UNSHARE = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
# Joins the cgroups named before `--`, then becomes the command after it.
JOIN_CGROUPS = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


def require_node():
    if not os.access(CGROUPS / "memory", os.W_OK):
        pytest.skip("a kubelet needs real root and cgroup v1")
    require("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl")
    require("kube-proxy", "coredns", "iptables")
    require("containerd", "ctr", "runc", "/usr/lib/cni/bridge", "busybox", "envoy", "openssl", "unshare")
    require_namespaces()


class Host:
    """A machine on the LAN. Its programs share its network, and see this machine's files and processes."""

    def __init__(self, namespace, state, address):
        self.namespace = namespace
        self.address = address
        self.kubeconfig = state / "kubeconfig"
        self._environment = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(state / "cache"), "no_proxy": "*"}

    def start(self, *argv, variables=None, **options):
        """Start a program on its network, with the administrator's kubeconfig."""
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        environment = os.environ | self._environment | (variables or {})
        return self.namespace.call(lambda: subprocess.Popen(argv, text=True, env=environment, **options))

    def run(self, *argv, stdin="", **options):
        with self.start(*argv, **options) as process:
            try:
                output = process.communicate(stdin, timeout=400)
            finally:
                process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, *output)

    def kubectl(self, *arguments, stdin=""):
        done = self.run("kubectl", *arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Node(Host):
    """The first node, from which the API server and Services can be reached. `hosts` has every node, by name."""

    def __init__(self, started, outside, state):
        self.hosts = {name: host for name, (host, _) in started.items()}
        super().__init__(self.hosts["node1"].namespace, state, self.hosts["node1"].address)
        self.outside = outside
        self._pids = [process.pid for _, process in started.values()]

    def import_image(self, archive):
        """Moves it into every node."""
        for pid in self._pids:
            done = self.run("nsenter", f"--target={pid}", "--mount", "ctr", "-n", "k8s.io", "images", "import", archive)
            assert done.returncode == 0, done.stderr
        archive.unlink()


@contextlib.contextmanager
def running_node(state, images=(), nodes=1):
    """`images` are archives, which are moved into the nodes. Afterwards nothing is left but the logs, in `state`."""
    require_node()
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_all_but_logs, state)
        (state / "log").mkdir()
        write_images(state / "images")
        for archive in images:
            shutil.move(archive, state / "images")
        # The switch is outside, because a bridge shows what crosses it to the firewall rules of its namespace.
        outside = Host(stack.enter_context(contextlib.closing(Namespace())), state, "10.200.0.100")
        _ip(outside, "link add lan up type bridge", f"address add {outside.address}/24 dev lan")
        numbers = range(1, nodes + 1)
        started = {f"node{number}": _start_node(stack, state, outside, number, numbers) for number in numbers}
        deadline = time.monotonic() + 180
        while not all((state / name / "ready").exists() for name in started):
            for name, (_, process) in started.items():
                log = state / f"log/{name}.log"
                assert process.poll() is None and time.monotonic() < deadline, f"see {log.parent}:\n{log.read_text()}"
            time.sleep(0.2)
        yield Node(started, outside, state)


def _start_node(stack, state, outside, number, numbers):
    name = f"node{number}"
    # Below our own cgroups, so that the limits set on this process bind the cluster too.
    cgroup = f"meshctl-node-{uuid.uuid4().hex[:8]}"
    cgroups = [stack.enter_context(_new_cgroup(parent / cgroup)) for parent in _own_cgroups()]
    host = Host(stack.enter_context(contextlib.closing(Namespace())), state, f"10.200.0.{number}")
    _ip(outside, f"link add {name} up master lan type veth peer name lan netns {host.namespace.thread_id}")
    routes = [f"route add 10.244.{other}.0/24 via 10.200.0.{other}" for other in numbers if other != number]
    _ip(host, "link set lan up", f"address add {host.address}/24 dev lan", *routes)
    script = [Path(__file__).with_name("node.sh"), state, name, host.address, f"10.244.{number}.0/24", "10.200.0.1"]
    argv = ["sh", "-ec", JOIN_CGROUPS, "sh", *cgroups, "--", *UNSHARE, *script]
    return host, host.namespace.spawn(argv, state / f"log/{name}.log")


def _ip(host, *commands):
    host.namespace.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))


def _own_cgroups():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = CGROUPS / (controllers.removeprefix("name=") or "unified") / path.lstrip("/")
        if folder.is_dir():
            yield folder


@contextlib.contextmanager
def _new_cgroup(cgroup):
    cgroup.mkdir()
    try:
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (cgroup / name).exists():
                (cgroup / name).write_text((cgroup.parent / name).read_text())
        yield cgroup
    finally:
        # The kernel refuses while a process is inside, so this also proves that they have all ended.
        eventually(lambda: _remove_cgroup(cgroup), seconds=60)


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        Path(folder).rmdir()
    return True


def _remove_all_but_logs(state):
    for path in state.iterdir():
        if not path.is_dir():
            path.unlink()
        elif path.name != "log":
            shutil.rmtree(path)
