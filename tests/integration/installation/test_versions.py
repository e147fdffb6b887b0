"""`meshctl version`, and what `meshctl check` says of images, on a real API server."""

import json

import pytest

from controlplane import __version__
from controlplane.injection.settings import OWN_IMAGE
from meshctl import defaults
from meshctl.install.objects import Ref
from meshctl.kube import KubeCluster
from meshctl.tools.check import images
from tests.integration.installation.test_replicas import REPLICA, addresses, proxy
from tests.support.components import eventually
from tests.support.inspection import meshctl
from tests.support.objects import manifest

__all__ = ["addresses"]
OLD, OLD_ENVOY = "team/meshctl:old", "envoyproxy/envoy:v1.40.0"


def pod_spec(image=OLD, envoy=defaults.ENVOY_IMAGE):
    ours = [{"name": "meshctl-init", "image": image}, {"name": "istio-proxy", "image": envoy}]
    return {"initContainers": ours, "containers": [{"name": "main", "image": "absent"}]}


def add_pod(site, name, owner="", annotations=None, phase="Running", **images):
    labels = {"meshctl.io/proxy": "sidecar", "pod-template-hash": "abc"}
    pod = manifest("v1", "Pod", name, "book", labels=labels) | {"spec": pod_spec(**images)}
    pod["metadata"]["annotations"] = annotations
    if owner:
        kind, owner_name = owner.split("/")
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": "1", "controller": True}
        pod["metadata"]["ownerReferences"] = [reference]
    site.patch(Ref.to(site.create(pod)[0]), {"status": {"phase": phase}}, "/status")


def add_replica(site, name, image):
    spec = {"containers": [{"name": "meshctl", "image": image}]}
    [pod] = site.create(manifest("v1", "Pod", name, "istio-system", labels=REPLICA) | {"spec": spec})
    site.patch(Ref.to(pod), {"status": {"phase": "Running"}}, "/status")


def workload(kind, name, spec=None, namespace="book", **fields):
    spec = spec or {"containers": [{"name": "main", "image": "absent"}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template, **fields}
    return manifest("apps/v1", kind, name, namespace) | {"spec": spec}


def results(site):
    found = site.inside(lambda: list(images.images(site.cluster, "istio-system")))
    return {f"{result.status} {result.message}": result.hint for result in found}


def test_version_needs_no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    status, out, err = meshctl("version")
    assert (status, out) == (0, f"meshctl {__version__}\n") and "there is no kubeconfig" in err
    assert meshctl("version", "--client") == (0, out, "")
    status, out, err = meshctl("version", "-o", "json", "--context", "absent")
    assert (status, json.loads(out)) == (1, {"client": {"version": __version__}}) and "no kubeconfig at" in err


def test_version_groups_the_proxies_and_shows_every_replica(site, serve, config, addresses):
    assert "has no meshctl pods" in site.meshctl("version").err
    site.namespace("istio-system"), site.namespace("book")
    server = serve("--config", config)
    # Both names lead to one server, so each proxy is reported twice, as it is while it moves between replicas.
    addresses |= {"one": server.xds, "two": server.xds, "deaf": f"127.0.0.1:{server.monitoring}"}
    for name in addresses:
        add_replica(site, name, f"team/meshctl:{name}")
    for name, image in (("a", OLD), ("b", OLD), ("c", "team/meshctl:new")):
        add_pod(site, name, image=image)

    with proxy(server, "a"), proxy(server, "b"), proxy(server, "c"):
        text, document = site.meshctl("version"), json.loads(site.meshctl("version", "-o", "json").out)
        direct = meshctl("version", "--xds-address", server.xds)

    assert [" ".join(line.split()) for line in text.out.splitlines() if line] == [
        f"meshctl {__version__}",
        "REPLICA VERSION IMAGE",
        "deaf.istio-system no answer team/meshctl:deaf",
        f"one.istio-system {__version__} team/meshctl:one",
        f"two.istio-system {__version__} team/meshctl:two",
        "PROXIES ROLE ENVOY SET UP BY",
        "1 sidecar - team/meshctl:new",
        f"2 sidecar - {OLD}",
    ]
    assert text.status == 1 and "1 of 3 replicas are not shown. deaf.istio-system: " in text.err
    assert document["proxies"][1] == {"count": 2, "role": "sidecar", "envoyVersion": "", "image": OLD}
    assert [bool(replica["problem"]) for replica in document["replicas"]] == [True, False, False]
    assert direct.status == 0 and direct.out.split()[-4:] == ["3", "sidecar", "-", "-"]


@pytest.fixture
def installed(site):
    """Of an installation, only what these checks read."""
    site.namespace("istio-system"), site.namespace("book")
    spec = {
        "initContainers": [{"name": "envoy", "image": defaults.ENVOY_IMAGE}],
        "containers": [{"name": "meshctl", "image": defaults.IMAGE}],
    }
    site.create(workload("Deployment", "meshctl", spec, "istio-system"))
    return site


def test_check_says_how_to_restart_each_workload_with_old_images(installed):
    site, current = installed, defaults.IMAGE
    add_pod(site, "current", image=current)
    add_pod(site, "own", image=current, envoy="team/envoy:debug", annotations={OWN_IMAGE: "true"})
    add_pod(site, "ended", phase="Succeeded")
    assert list(results(site)) == ["ok no pod needs a restart to get the current images (2)"]

    site.create(
        workload("Deployment", "web"),
        workload("Deployment", "by-hand", pod_spec()),
        workload("DaemonSet", "logs", updateStrategy={"type": "OnDelete"}),
    )
    add_pod(site, "web-abc-1", "ReplicaSet/web-abc")
    add_pod(site, "web-abc-2", "ReplicaSet/web-abc", image=current, envoy=OLD_ENVOY)
    add_pod(site, "by-hand-abc-1", "ReplicaSet/by-hand-abc")
    add_pod(site, "logs-1", "DaemonSet/logs")
    add_pod(site, "report-1", "Job/report")
    add_pod(site, "bare", envoy="team/envoy:debug", annotations={OWN_IMAGE: "true"})
    found, due = results(site), "in namespace book needs a restart:"
    web = found.pop(f"warn deployment/web {due} {OLD}, {OLD_ENVOY} in 2 pods")
    assert web == "run `kubectl -n book rollout restart deployment/web`"
    assert f"set them there: {current} and" in found.pop(f"warn deployment/by-hand {due} {OLD} in 1 pod")
    assert "`kubectl -n book delete pod logs-1`" in found.pop(f"warn daemonset/logs {due} {OLD} in 1 pod")
    assert "let it finish" in found.pop(f"warn job/report {due} {OLD} in 1 pod")
    assert "create it again" in found.pop(f"warn pod/bare {due} {OLD} in 1 pod")
    assert not found


def test_more_old_workloads_cost_no_more_lines_or_requests(installed, monkeypatch):
    requests, find = [], KubeCluster.find
    monkeypatch.setattr(KubeCluster, "find", lambda *arguments: requests.append(1) or find(*arguments))
    monkeypatch.setattr(images, "_MOST_WORKLOADS", 2)
    costs = []
    for numbers in (range(3), range(3, 9)):
        for number in numbers:
            add_pod(installed, f"w{number}-abc-1", f"ReplicaSet/w{number}-abc")
        requests.clear()
        costs.append((len(found := results(installed)), len(requests)))
    assert costs[0] == costs[1] and list(found)[2:] == ["warn a restart is due for 7 more workloads, in book"]


def test_no_restart_is_advised_while_new_pods_may_get_the_wrong_image(installed):
    add_pod(installed, "old")
    container = {"name": "meshctl", "image": "mirror/meshctl:2", "args": ["serve", "--image", "meshctl:1"]}
    patch = {"spec": {"template": {"spec": {"containers": [container]}}}}
    installed.patch(Ref("Deployment", "meshctl", "istio-system"), patch)
    [(message, hint)] = results(installed).items()
    assert message == "FAIL new pods get the image meshctl:1, but the control plane has mirror/meshctl:2"
    assert "take --image out" in hint

    add_replica(installed, "one", "meshctl:1"), add_replica(installed, "two", "mirror/meshctl:2")
    [(message, hint)] = results(installed).items()
    assert "replicas have different images" in message and "rollout status" in hint


@pytest.mark.slow
def test_the_image_that_the_webhook_really_injects_is_checked(site, control_planes):
    site.install()
    site.namespace("book", {"meshctl.io/injection": "enabled"})
    control_planes("istio-system")()
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "meshctl", "image": "team/meshctl:2"}]}}}}
    patch["spec"]["template"]["spec"]["containers"][0]["args"] = ["serve"]
    site.patch(Ref("Deployment", "meshctl", "istio-system"), patch)
    expected = f"warn new pods get the image {defaults.IMAGE}, but the control plane has team/meshctl:2"
    eventually(lambda: expected in results(site))
