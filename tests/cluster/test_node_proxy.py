"""The provider meshctl-envoy as an operator installs it, on two nodes that also run kube-proxy."""

import json
import sys

import pytest

from tests.cluster import objects
from tests.cluster.installation import meshctl, system
from tests.cluster.workloads import PATIENCE, injected_namespace
from tests.support.components import eventually
from tests.support.node_build import MESHCTL
from tests.support.objects import handed_to

pytestmark = pytest.mark.timeout(900)

NAMESPACE = "on-nodes"
URL = f"http://web.{NAMESPACE}:8080/"  # In the pod `web`, the bare name is the pod's own.


def on_node(name, pod):
    account, described = pod
    return [account, described | {"spec": described["spec"] | {"nodeName": name}}]


@pytest.fixture(scope="module")
def workloads(mesh):
    ports = [{"name": "http", "port": 8080, "targetPort": 80, "nodePort": 30062}]
    ports.append({"name": "dns", "port": 53, "protocol": "UDP"})
    spec = {"type": "NodePort", "selector": {"app": "web"}, "ports": ports}
    server = objects.server("http", 80) | {"securityContext": {"runAsUser": 0}}
    items = [
        handed_to("meshctl-envoy", objects.resource("v1", "Service", "web", spec=spec)),
        *on_node("node2", objects.pod("web", server, labels=objects.NO_SIDECAR)),
        *on_node("node1", objects.pod("plain", objects.idle(), labels=objects.NO_SIDECAR)),
    ]
    meshctl(mesh, "install", "--image", MESHCTL, "--with", "node", "--timeout", "0")
    try:
        with injected_namespace(mesh, NAMESPACE, *items) as workloads:
            system(mesh).wait("rollout", "status", "daemonset/meshctl-node")
            yield workloads
    finally:
        meshctl(mesh, "uninstall", "--only", "node")


def fetch(host, url):
    return tuple(json.loads(host.run(sys.executable, objects.PROGRAMS / "client.py", "get", url).stdout))


def conditions(workloads):
    listed = workloads.get("service", "web")["status"].get("conditions", ())
    return {each["type"].removeprefix("meshctl.io/"): each for each in listed}


def our_rules(mesh):
    return [
        line
        for host in mesh.hosts.values()
        for line in host.run("iptables-save").stdout.splitlines()
        if "MESHCTL_NODE" in line
    ]


def test_a_service_answers_from_a_plain_pod_the_host_and_outside(mesh, workloads):
    cluster_ip = workloads.get("service", "web")["spec"]["clusterIP"]
    assert workloads.await_status("plain", URL, 200) == workloads.await_status("web", URL, 200) == "web"
    for host in mesh.hosts.values():
        node_port = f"http://{host.address}:30062/"
        assert fetch(host, f"http://{cluster_ip}:8080/") == fetch(host, node_port) == (200, "web")
        assert fetch(mesh.outside, node_port) == workloads.fetch("plain", node_port) == (200, "web")
        assert f"{NAMESPACE}/web" not in host.run("iptables-save").stdout, "kube-proxy serves it too"
    eventually(lambda: conditions(workloads).get("Programmed", {}).get("reason") == "Programmed", PATIENCE)
    assert any("serves only TCP" in each["message"] for each in conditions(workloads).values())


@pytest.mark.slow
def test_the_commands_know_the_nodes_proxies(mesh, workloads):
    workloads.await_status("plain", URL, 200)
    meshctl(mesh, "install", "--image", MESHCTL)
    assert "the node provider is ready" in eventually(lambda: meshctl(mesh, "check"), PATIENCE)
    assert meshctl(mesh, "proxy-status").count("meshctl-node-") == 2
    meshctl(mesh, "proxy-status", "node/node2")
    assert "30062" in meshctl(mesh, "proxy-config", "listener", "node/node1")
    assert "node~10.200.0.2~meshctl-node-" in meshctl(mesh, "render", "--proxy", "node/node2")
    assert "to the Envoy on node1" in meshctl(mesh, "trace", "--from", f"plain.{NAMESPACE}", URL)
    assert "to the Envoy on node2" in meshctl(mesh, "trace", "http://10.200.0.2:30062/")
    assert "meshctl-envoy" in meshctl(mesh, "get", "loadbalancers", "-n", NAMESPACE)


@pytest.mark.slow
def test_a_pod_with_a_sidecar_calls_it(workloads):
    workloads.apply(*objects.pod("meshed", objects.idle()))
    workloads.wait("wait", "--for=condition=Ready", "pod/meshed")
    for url in (URL, "http://10.200.0.1:30062/"):
        assert workloads.await_status("meshed", url, 200) == "web"


@pytest.mark.slow
def test_the_rules_outlast_an_upgrade(mesh, workloads):
    workloads.await_status("plain", URL, 200)
    rules, old = sorted(our_rules(mesh)), system(mesh).pods("--selector=meshctl.io/proxy=node")
    system(mesh).kubectl("rollout", "restart", "daemonset/meshctl-node")
    seen = []

    def is_over():
        seen.append(sorted(our_rules(mesh)))
        return not old & system(mesh).pods()

    eventually(is_over, PATIENCE)
    assert all(each == rules for each in (*seen, sorted(our_rules(mesh))))
    assert fetch(mesh.outside, "http://10.200.0.1:30062/") == (200, "web")


def test_uninstalling_it_removes_its_rules_and_no_others(mesh, workloads):
    eventually(lambda: our_rules(mesh), PATIENCE)
    assert "DaemonSet istio-system/meshctl-node: deleted" in meshctl(mesh, "uninstall", "--only", "node")
    eventually(lambda: not our_rules(mesh), PATIENCE)
    assert all("KUBE-SERVICES" in host.run("iptables-save").stdout for host in mesh.hosts.values())
    eventually(lambda: conditions(workloads).get("Programmed", {}).get("reason") == "NoProxy", PATIENCE)
