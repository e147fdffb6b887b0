"""`meshctl diff` on a real API server."""

import json
import sys

import pytest
import yaml

from tests.support import policies
from tests.support.components import eventually
from tests.support.objects import destination_rule, manifest, pod, port, route, service, virtual_service, workload

CART = service("cart", ports=[port("http", 9080)])
TO_V1 = virtual_service("cart", route("cart", "v1"))
SUBSETS = destination_rule("cart", "v1", "v2")
SIDECAR = {"meshctl.io/proxy": "sidecar"}


def deployment(name, **labels):
    return workload(name, {"app": name, **labels}, selector={"matchLabels": {"app": name}})


@pytest.fixture
def diff(secure_mesh):
    def run(*files, kubeconfig=secure_mesh.api.kubeconfig):
        argv = [sys.executable, "-m", "meshctl", "diff", f"--kubeconfig={kubeconfig}", "-ojson", "-f-"]
        output = secure_mesh.network.hub.run(
            "sh", "-c", '"$@" 2>&1; echo $?', "-", *argv, stdin=yaml.safe_dump_all(files)
        )
        text, _, status = output.strip().rpartition("\n")
        if status == "2":
            return text
        report = json.loads(text)
        assert status == str(int(report["summary"]["differences"]))
        objects = [f"{each['action']} {each['object']['kind']} {each['object']['name']}" for each in report["objects"]]
        return objects + [each["text"] for each in report["changes"]]

    return run


@pytest.fixture
def cart(secure_mesh):
    """A Deployment with a running pod. No controller makes pods here, so it is written as one would."""
    labels = {"app": "cart", "version": "v1", "pod-template-hash": "abc12", **SIDECAR}
    running = pod("cart-abc12-x", "10.244.0.99", labels)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "cart-abc12", "uid": "1", "controller": True}
    running["metadata"]["ownerReferences"] = [owner]
    running["spec"] = {
        "nodeName": "node-a",
        "containers": [{"name": "app", "image": "app"}],
        "terminationGracePeriodSeconds": 0,
    }
    files = [CART, SUBSETS, TO_V1, deployment("cart", version="v1", **SIDECAR)]
    secure_mesh.apply(*files, running)
    eventually(lambda: "10.244.0.99" in secure_mesh.api.kubectl("get", "endpointslices", "-n", "book"))
    return files


def test_what_is_applied_already_is_no_difference(secure_mesh, cart, diff):
    without_pods = [deployment("idle"), service("idle", "None"), policies.policy("idle", {}, app="idle")]
    secure_mesh.apply(*without_pods)
    secure_mesh.api.kubectl("patch", "vs", "cart", "-n", "book", "--type=merge", "-p", '{"spec":{"exportTo":["."]}}')
    bare_pod = secure_mesh.pod(secure_mesh["client"]) | {"status": None}
    assert diff(*cart, *without_pods, bare_pod, manifest("v1", "Namespace", "book", None)) == []


def test_changes_to_rules_selectors_and_templates(cart, diff):
    assert diff(virtual_service("cart", route("cart", "v2")), deployment("cart", version="v2", **SIDECAR)) == [
        "changed Deployment cart",
        "changed VirtualService cart",
        "cart:9080 from */*: v1 100% -> v2 100%",
        "cart:9080 v1 from */*: loses cart-abc12-x; has no endpoint",
        "cart:9080 v2 from */*: gains cart-abc12-x; has 1 endpoint",
    ]
    reselected = diff(service("cart", selector={"app": "legacy"}))
    assert "cart:9080 from */*: gains legacy; loses cart-abc12-x; has 1 endpoint" in reselected


def test_an_object_that_the_user_may_not_see_is_not_taken_for_new(secure_mesh, diff):
    secure_mesh.apply(manifest("v1", "ServiceAccount", "nobody"), TO_V1)
    token = secure_mesh.api.kubectl("create", "token", "nobody", "-n", "book").strip()
    kubeconfig = secure_mesh.api.write_kubeconfig("nobody", token)
    assert "cannot compare VirtualService book/cart: you may not list" in diff(TO_V1, kubeconfig=kubeconfig)


def test_endpoints_are_compared_with_the_clusters_own(secure_mesh, diff):
    def endpoints(address):
        return manifest(
            "v1", "Endpoints", "db", subsets=[{"addresses": [{"ip": address}], "ports": [port("tcp", 5432)]}]
        )

    secure_mesh.apply(service("db", ports=[port("tcp", 5432)], selector=None), endpoints("192.0.2.7"))
    assert diff(endpoints("192.0.2.7")) == []
    assert diff(endpoints("192.0.2.8"))[0] == "changed Endpoints db"
