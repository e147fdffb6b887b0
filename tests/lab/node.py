"""A real one-node cluster, with a kubelet, Services and DNS, in namespaces and cgroups of its own."""

import contextlib
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from meshctl.sandbox.namespace import Namespace
from tests.lab.components import eventually, require, require_namespaces
from tests.lab.node_images import write_images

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


class Node:
    def __init__(self, namespace, state):
        self.namespace = namespace
        self.kubeconfig = state / "kubeconfig"
        self._environment = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(state / "cache"), "no_proxy": "*"}

    def start(self, *argv, variables=None, **options):
        """Start a program where it can reach the API server and Services, with the administrator's kubeconfig."""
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


@contextlib.contextmanager
def running_node(state, images=()):
    """`images` are archives, which are moved into the node. Afterwards nothing is left but the logs, in `state`."""
    require_node()
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_all_but_logs, state)
        (state / "log").mkdir()
        write_images(state / "images")
        for archive in images:
            shutil.move(archive, state / "images")
        # Below our own cgroups, so that the limits set on this process bind the cluster too.
        name = f"meshctl-node-{uuid.uuid4().hex[:8]}"
        cgroups = [stack.enter_context(_new_cgroup(parent / name)) for parent in _own_cgroups()]
        namespace = stack.enter_context(contextlib.closing(Namespace()))
        script = Path(__file__).with_name("node.sh")
        log = state / "log/node.log"
        process = namespace.spawn(["sh", "-ec", JOIN_CGROUPS, "sh", *cgroups, "--", *UNSHARE, script, state], log)
        deadline = time.monotonic() + 180
        while not (state / "ready").exists():
            assert process.poll() is None and time.monotonic() < deadline, f"see {log.parent}:\n{log.read_text()}"
            time.sleep(0.2)
        yield Node(namespace, state)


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
