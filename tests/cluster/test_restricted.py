"""The bookshop with strict mutual TLS, in a namespace that enforces `restricted`, with and without the node's agent."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.cluster.installation import meshctl
from tests.cluster.workloads import PATIENCE, Workloads
from tests.support import ROOT
from tests.support.components import eventually
from tests.support.node_build import MESHCTL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

BOOKSHOP = ROOT / "examples/bookshop"
URL = "http://productpage:9080/api/book"
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=10).read().decode())"


@pytest.fixture(scope="module")
def book(mesh):
    book = Workloads(mesh, "restricted")
    mesh.kubectl("create", "namespace", book.namespace)
    try:
        labels = ["istio-injection=enabled", "pod-security.kubernetes.io/enforce=restricted"]
        mesh.kubectl("label", "namespace", book.namespace, *labels)
        meshctl(mesh, "install", "--with", "capture")
        application = (BOOKSHOP / "application.yaml").read_text().replace("MESHCTL_IMAGE", MESHCTL)
        book.kubectl("apply", "-f", BOOKSHOP / "strict.yaml", "-f", "-", stdin=application)
        book.wait("wait", "--for=condition=Available", "deployments", "--all")
        yield book
    finally:
        mesh.kubectl("delete", "namespace", book.namespace, "--wait=false")
        meshctl(mesh, "install", "--set", "capture.enabled=false")


@contextlib.contextmanager
def agents_stopped(mesh):
    agents = Workloads(mesh, "meshctl-capture")

    def select(value):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"stopped": value}}}}}
        agents.kubectl("patch", "daemonset/meshctl-capture", "--patch", json.dumps(patch))

    select("true")
    try:
        eventually(lambda: not agents.pods(), PATIENCE)
        yield
    finally:
        select(None)


def processes(pod):
    """The command line of each of the pod's processes, by its id on this machine."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"/pod{pod['metadata']['uid']}/" in (folder / "cgroup").read_text():
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


def runs_application(pod):
    return any("meshctl.demo.bookshop" in command for command in processes(pod).values())


def says_it_waits(book, name):
    return "meshctl-capture has not installed this pod's capture rules" in book.kubectl("logs", name, "-cmeshctl-init")


def serves_only_the_mesh(book):
    """Productpage gets its parts from the others, which refuse the node's plaintext."""
    page = json.loads(book.kubectl("exec", "deploy/ratings-v1", "--", "python", "-c", FETCH, URL))
    assert page["details"]["version"] == "v1" and page["reviews"]["version"], page
    for pod in book.get("pods")["items"]:
        refused = book.node.run(sys.executable, "-c", FETCH, f"http://{pod['status']['podIP']}:9080/")
        assert "Connection reset" in refused.stderr or "RemoteDisconnected" in refused.stderr, refused
    return True


def test_the_bookshop_runs_with_mutual_tls(book):
    eventually(lambda: serves_only_the_mesh(book), PATIENCE)
    checked = meshctl(book.node, "check")
    assert "new pods in namespace restricted get a sidecar" in checked and "meshctl-capture is ready" in checked


def test_no_application_runs_until_its_agent_is_back(book):
    [rebooted] = book.get("pods", "--selector=app=productpage")["items"]
    assert runs_application(rebooted)
    with agents_stopped(book.node):
        assert serves_only_the_mesh(book)
        old = book.pods()
        book.kubectl("scale", "deployment/details-v1", "--replicas=2")
        for process in processes(rebooted):  # The sandbox's too, so that the kubelet makes a new one.
            with contextlib.suppress(ProcessLookupError):  # It may have ended with another.
                os.kill(process, signal.SIGKILL)
        [name] = eventually(lambda: book.pods() - old, PATIENCE)
        waiting = [name, rebooted["metadata"]["name"]]
        eventually(lambda: all(says_it_waits(book, name) for name in waiting), PATIENCE)

        checked = book.node.run(sys.executable, "-m", "meshctl", "check")
        assert checked.returncode == 1 and "meshctl-capture does not run on node1" in checked.stdout, checked.stdout
        [line] = [line for line in checked.stdout.splitlines() if "FAIL  pods wait for capture rules" in line]
        for pod in (book.get("pod", name) for name in waiting):
            assert f"{pod['metadata']['name']}.restricted on {pod['spec']['nodeName']}" in line
            assert processes(pod) and not runs_application(pod)
    book.wait("wait", "--for=condition=Ready", "pods", "--all")
    eventually(lambda: serves_only_the_mesh(book), PATIENCE)
