"""What `meshctl check` says of the node component. There is no kubelet, so the tests write each status."""

from datetime import UTC, datetime, timedelta

import pytest

from meshctl.install.objects import Ref
from meshctl.tools.check import capture, workloads
from tests.support.components import eventually
from tests.support.objects import manifest

LABELS = {"app.kubernetes.io/name": "meshctl-capture", "app.kubernetes.io/part-of": "meshctl"}
# With no kubelet, a pod that has a node and a grace period would never be deleted.
SPEC = {"containers": [{"name": "main", "image": "absent"}], "terminationGracePeriodSeconds": 0}
DONE = {"state": {"terminated": {"exitCode": 0}}}


def running_for(seconds):
    return {"state": {"running": {"startedAt": f"{datetime.now(UTC) - timedelta(seconds=seconds):%FT%TZ}"}}}


def add_pod(site, name, node, status, args=("--wait-for-capture",), before=()):
    init = [*({"name": name, "image": "absent"} for name in before), {"name": "meshctl-init", "image": "absent"}]
    init[-1]["args"] = list(args)
    spec = {"nodeName": node, "initContainers": init, **SPEC}
    [pod] = site.create(manifest("v1", "Pod", name, "book", labels={"meshctl.io/proxy": "sidecar"}) | {"spec": spec})
    site.patch(Ref.to(pod), {"status": {"initContainerStatuses": [{"name": "meshctl-init", **status}]}}, "/status")


def add_agents(site, *nodes, wanted=None):
    site.namespace("meshctl-capture")
    template = {"metadata": {"labels": LABELS}, "spec": SPEC}
    spec = {"selector": {"matchLabels": LABELS}, "template": template}
    site.create(manifest("apps/v1", "DaemonSet", *capture.AGENTS[1:], labels=LABELS) | {"spec": spec})
    counts = dict.fromkeys(("updatedNumberScheduled", "numberAvailable"), len(nodes))
    status = {"observedGeneration": 1, "desiredNumberScheduled": wanted or len(nodes), **counts}
    site.patch(capture.AGENTS, {"status": status}, "/status")
    for node in nodes:
        spec = {"nodeName": node, **SPEC}
        [pod] = site.create(manifest("v1", "Pod", node, "meshctl-capture", labels=LABELS) | {"spec": spec})
        site.patch(Ref.to(pod), {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "/status")


@pytest.fixture
def book(site):
    site.namespace("book")
    return site


def results(site, check=capture.pods_captured):
    found = site.inside(lambda: list(check(site.cluster, "istio-system")))
    return {f"{result.status} {result.message}": result.hint for result in found}


def test_pods_that_outlive_the_component(book):
    add_pod(book, "root", "a", running_for(3600), args=())
    assert results(book) == {}
    add_pod(book, "running", "a", DONE)
    [(message, hint)] = results(book).items()
    assert message.startswith("warn pods would not start after a reboot") and message.endswith(": running.book on a")
    assert "rollout restart" in hint
    add_pod(book, "new", "b", running_for(0))
    assert list(results(book)) == ["FAIL pods wait for meshctl-capture, which is not installed: new.book on b"]


def test_each_reason_why_a_pod_waits(book):
    add_agents(book, "a", wanted=2)
    add_pod(book, "running", "b", DONE, before=["fetch-secrets"])
    add_pod(book, "alone", "b", running_for(0))
    add_pod(book, "starting", "a", running_for(-3600))
    add_pod(book, "unseen", "a", running_for(3600))
    end = {"exitCode": 1, "message": "Wrote it\nerror: no IPv6\n"}
    add_pod(book, "refused", "a", {"state": {"waiting": {}}, "lastState": {"terminated": end}})
    assert list(results(book)) == [
        "FAIL meshctl-capture is not ready: its pod is up to date and ready on 1 of 2 nodes",
        "FAIL pods wait for capture rules, and their node has no agent: alone.book on b",
        "FAIL meshctl-init fails in refused.book on a: no IPv6",
        "FAIL pods wait for capture rules, and their node's agent does not come: unseen.book on a",
        "warn init containers run before their pod is captured: fetch-secrets in running.book",
    ]


@pytest.mark.slow
def test_a_node_that_takes_pods_needs_an_agent(book):
    add_agents(book, "a")
    nodes = [manifest("v1", "Node", name, None) for name in "ab"]
    book.api.apply(*nodes)
    try:
        assert list(results(book)) == ["ok meshctl-capture is ready on each node (1)"], "a new node is tainted"
        book.api.kubectl("taint", "node", "b", "node.kubernetes.io/not-ready-")
        [(message, hint)] = results(book).items()
        assert message.startswith("FAIL meshctl-capture does not run on b,") and "capture.nodeSelector" in hint
    finally:
        book.api.delete(*nodes)


@pytest.mark.slow
def test_restricted_passes_with_the_component_and_a_hint_names_the_webhooks_port(site, control_planes):
    site.install("--with", "capture", "--set", "controlPlane.webhookPort=9443")
    [hint] = results(site, workloads.validation).values()
    assert "its pods on 9443" in hint

    site.install("--set", "controlPlane.webhookPort=15017")
    site.namespace("guarded", {"meshctl.io/injection": "enabled", "pod-security.kubernetes.io/enforce": "restricted"})
    control_planes("istio-system")()
    eventually(lambda: "ok new pods in namespace guarded get a sidecar" in results(site, workloads.injection))

    site.namespace("open", {"meshctl.io/injection": "enabled"})
    site.api.kubectl("-n", "meshctl-capture", "delete", "daemonset", "meshctl-capture")
    expected = "FAIL new pods in namespace open would wait for meshctl-capture, which is not installed"
    eventually(lambda: expected in results(site, workloads.injection))
