"""`meshctl proxy-config POD` through a real API server and kubelet, to a real Envoy whose admin port is on loopback."""

import json
import sys

import pytest
import yaml

from tests.support.components import eventually
from tests.support.node import running_node
from tests.support.node_images import ENVOY, PAUSE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# Enough for a dump that crosses many WebSocket frames.
CLUSTERS = 400


def bootstrap(admin_port, clusters):
    def address(port):
        return {"socket_address": {"address": "127.0.0.1", "port_value": port}}

    def cluster(port):
        name = f"outbound|{port}||ratings.book.svc.cluster.local"
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]
        return {"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}}

    resources = {"clusters": [cluster(9000 + index) for index in range(clusters)]}
    node = {"id": "$(POD)", "cluster": "lab"}  # The kubelet fills in the pod's name.
    return json.dumps({"node": node, "admin": {"address": address(admin_port)}, "static_resources": resources})


def envoy(admin_port=15000, clusters=1):
    return {
        "name": "proxy",
        "image": ENVOY,
        "args": ["--config-yaml", bootstrap(admin_port, clusters), "--concurrency", "1", "--disable-hot-restart"],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    }


def pod(name, *containers, **spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers, **spec}}


def deployment(name, labels, replicas):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [envoy()]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    idle = {"name": "app", "image": PAUSE}
    never_started = {"restartPolicy": "Always", "startupProbe": {"tcpSocket": {"port": 1}, "failureThreshold": 1000}}
    objects = [
        deployment("reviews-v1", {"app": "reviews", "version": "v1"}, replicas=1),
        deployment("reviews", {"app": "reviews"}, replicas=0),
        pod("large", envoy(clusters=CLUSTERS)),
        pod("other-port", envoy(admin_port=9901)),
        pod("no-sidecar", idle),
        pod("starting", idle, initContainers=[envoy() | never_started]),
        pod("no-image", {"name": "app", "image": "localhost/absent:lab", "imagePullPolicy": "Never"}),
    ]
    with running_node(tmp_path_factory.mktemp("node")) as node:
        node.kubectl("create", "namespace", "book")
        eventually(lambda: node.kubectl("-n", "book", "get", "serviceaccount", "default"))
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        node.kubectl("-n", "book", "create", "-f", "-", stdin=manifest)
        node.kubectl("-n", "book", "rollout", "status", "deployment/reviews-v1", "--timeout=180s")
        node.kubectl("-n", "book", "wait", "--for=condition=Ready", "pod/no-sidecar", "--timeout=180s")
        yield node


def pc(node, *arguments):
    # --context keeps a demo that happens to be running out of it.
    return node.run(sys.executable, "-m", "meshctl", "pc", "--context", "lab", *arguments)


def shown(node, *arguments):
    """A pod is Running a moment before its Envoy listens."""

    def attempt():
        done = pc(node, *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return eventually(attempt, seconds=90)


def node_id(node, *arguments):
    return json.loads(shown(node, "bootstrap", *arguments))["bootstrap"]["node"]["id"]


def failure(node, *arguments):
    done = pc(node, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_every_way_to_name_a_pod_reaches_its_envoy(node):
    name = node.kubectl("-n", "book", "get", "pods", "-l", "version=v1", "-o", "jsonpath={.items[0].metadata.name}")
    assert node_id(node, name, "-n", "book") == name
    for target in (f"{name}.book", f"pod/{name}.book", "deployment/reviews-v1.book", "deploy/reviews-v1.book"):
        assert node_id(node, target) == name


def test_a_large_dump_arrives_whole(node):
    assert len(json.loads(shown(node, "cluster", "large.book", "-o", "json"))) == CLUSTERS
    statuses = json.loads(shown(node, "endpoint", "large.book", "-o", "json"))
    ports = [status["hostStatuses"][0]["address"]["socketAddress"]["portValue"] for status in statuses]
    assert ports == list(range(9000, 9000 + CLUSTERS))


def test_all_forwards_twice(node):
    tables = shown(node, "all", "deployment/reviews-v1", "-n", "book")
    assert "ratings.book.svc.cluster.local     9000   -        outbound    STATIC" in tables
    assert "127.0.0.1:9000   " in tables


def test_another_admin_port(node):
    assert node_id(node, "other-port.book", "--proxy-admin-port", "9901") == "other-port"


def test_a_native_sidecar_can_be_read_while_it_holds_the_pod_back(node):
    assert node_id(node, "starting.book") == "starting"
    assert node.kubectl("-n", "book", "get", "pod", "starting", "-o", "jsonpath={.status.phase}") == "Pending"


def test_a_pod_without_envoy(node):
    assert "nothing listens on port 15000 of pod no-sidecar.book" in failure(node, "cluster", "no-sidecar.book")


def test_a_pod_that_cannot_start(node):
    expected = "error: pod no-image.book is not running: it is Pending (ErrImageNeverPull)\n"
    eventually(lambda: failure(node, "cluster", "no-image.book") == expected)


def test_a_deployment_does_not_borrow_the_pods_of_another(node):
    assert "deployment reviews in namespace book has no pods" in failure(node, "cluster", "deployment/reviews.book")


def test_a_service_through_a_socks_proxy(node, tmp_path):
    node.kubectl("-n", "book", "expose", "deployment/reviews-v1", "--name=reviews", "--port=80")
    config = yaml.safe_load(node.kubeconfig.read_text())
    # The node's commands have a network of their own.
    program = "from tests.support.proxies import run_through_socks; run_through_socks()"
    config["clusters"][0]["cluster"]["proxy-url"] = "socks5://127.0.0.1:1080"
    (tmp_path / "socks").write_text(yaml.safe_dump(config))
    shown(node, "bootstrap", "svc/reviews.book")
    arguments = "pc", "bootstrap", "svc/reviews.book", "--kubeconfig", str(tmp_path / "socks")
    done = node.run(sys.executable, "-c", program, *arguments)
    assert json.loads(done.stdout)["bootstrap"]["node"]["id"].startswith("reviews-v1-")
    assert done.stderr == "2 connections\n"


def test_missing_objects(node):
    assert "there is no pod large in namespace default" in failure(node, "cluster", "large")
    assert "there is no deployment large in namespace book" in failure(node, "cluster", "deploy/large.book")


def test_the_documented_permissions_are_needed_and_enough(node, tmp_path):
    def allow(name, *rule):
        node.kubectl("-n", "book", "create", "role", name, *rule)
        node.kubectl("-n", "book", "create", "rolebinding", name, "--role", name, "--serviceaccount", "book:viewer")

    node.kubectl("-n", "book", "create", "serviceaccount", "viewer")
    config = yaml.safe_load(node.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = node.kubectl("-n", "book", "create", "token", "viewer").strip()
    config["contexts"][0]["context"]["namespace"] = "book"
    (tmp_path / "viewer").write_text(yaml.safe_dump(config))
    target = ("deployment/reviews-v1", "--kubeconfig", str(tmp_path / "viewer"))

    assert 'cannot get resource "deployments"' in failure(node, "bootstrap", *target)
    allow("find", "--verb=get,list", "--resource=pods,deployments")
    eventually(lambda: 'resource "pods/portforward"' in failure(node, "bootstrap", *target))
    allow("forward", "--verb=get,create", "--resource=pods/portforward")
    assert node_id(node, *target).startswith("reviews-v1-")
