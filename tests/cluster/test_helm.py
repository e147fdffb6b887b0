"""The chart's whole life: installed, used for the tutorial, upgraded under load, uninstalled and installed again."""

import json

import pytest

from tests.cluster import objects, tutorial
from tests.cluster.installation import SYSTEM_NAMESPACE, ca_secret, gateway_url, meshctl, system, without_meshctl
from tests.cluster.workloads import PATIENCE, TIMEOUT, Workloads, fetch_from_outside, load_from_outside
from tests.support import ROOT
from tests.support.components import eventually, require
from tests.support.node_build import MESHCTL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

RESOURCES = {"resources": {"requests": {"cpu": "70m"}}}
NEW_VALUES = {
    "controlPlane": {"webhookPort": 9443, **RESOURCES},
    "gateways": {"istio-ingressgateway": RESOURCES, "internal": {"service": {"type": "NodePort"}}},
    "meshConfig": {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}},
    "sidecar": RESOURCES,
}
UNKNOWN_URL = "http://10.200.0.100:9080/"


def helm(node, *arguments, stdin=""):
    done = node.run("helm", *arguments, "--namespace", SYSTEM_NAMESPACE, "--wait", TIMEOUT, stdin=stdin)
    assert done.returncode == 0, done.stdout + done.stderr


def deploy(node, command, *options, stdin=""):
    helm(node, command, "meshctl", ROOT / "manifests/chart", "--set", f"image={MESHCTL}", *options, stdin=stdin)


@pytest.fixture
def book(node, tmp_path):
    """The namespace as the tutorial leaves it before it cleans up, with one more pod to send requests from."""
    require("helm")
    (installing, _), *steps, (cleaning_up, _) = tutorial.steps()
    assert "meshctl install" in installing and "meshctl uninstall" in cleaning_up
    book = Workloads(node, "book")
    with without_meshctl(node):
        try:
            deploy(node, "install", "--create-namespace")
            tutorial.follow(node, steps, tmp_path)
            book.apply(objects.programs(), *objects.pod("client", objects.idle()))
            book.wait("wait", "--for=condition=Ready", "pod/client")
            yield book
        finally:
            node.kubectl("delete", "namespace", "book", "--ignore-not-found", "--wait=false")
            helm(node, "uninstall", "meshctl", "--ignore-not-found")


def requested_cpu(pod, name):
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    return next(container["resources"]["requests"]["cpu"] for container in containers if container["name"] == name)


def new_sidecars_cpu(book):
    pod = book.kubectl("run", "new", f"--image={MESHCTL}", "--dry-run=server", "--output=json")
    return requested_cpu(json.loads(pod), "istio-proxy")


def is_whole(page):
    """productpage answers 200 even if its own calls fail."""
    return "Imre Halloway" in page and '"reviews": {"version"' in page and "error" not in page


def upgrade_under_load(node, book):
    control_plane = system(node)
    book.await_status("client", UNKNOWN_URL, 503)
    assert new_sidecars_cpu(book) == "100m"
    with (
        load_from_outside(node, f"{gateway_url(node)}/api/book") as outside,
        book.steady_load("client", "http://productpage:9080/api/book") as inside,
        control_plane.replacing_pods("meshctl", "istio-ingressgateway"),
    ):
        deploy(node, "upgrade", "--values=-", stdin=json.dumps(NEW_VALUES))
        book.await_status("client", UNKNOWN_URL, 502)
    assert [page for page in outside.servers() | inside.servers() if not is_whole(page)] == []

    assert new_sidecars_cpu(book) == "70m"
    for selector, container in (("app.kubernetes.io/name=meshctl", "meshctl"), ("istio=ingressgateway", "istio-proxy")):
        pods = control_plane.get("pods", "--selector", selector)["items"]
        assert {requested_cpu(pod, container) for pod in pods} == {"70m"}
    assert 9443 in {port["port"] for port in control_plane.get("endpoints", "meshctl")["subsets"][0]["ports"]}
    book.apply(*objects.through_gateway("*", "productpage", 9080, "internal"))
    await_bookshop(node, "internal")
    meshctl(node, "check")


def await_bookshop(node, gateway):
    url = f"{gateway_url(node, gateway)}/api/book"
    eventually(lambda: is_whole(fetch_from_outside(node, url)[1]), PATIENCE)


def test_an_upgrade_fails_no_request_and_an_uninstall_keeps_the_ca_the_crds_and_the_rules(node, book):
    def rules():
        kinds = "gateways,virtualservices,destinationrules,peerauthentications,authorizationpolicies"
        return {rule["metadata"]["uid"]: rule["spec"] for rule in book.get(kinds)["items"]}

    ca = ca_secret(node)
    upgrade_under_load(node, book)
    written = rules()
    assert len(written) >= 5

    helm(node, "uninstall", "meshctl")
    eventually(lambda: not system(node).get("deployments,services,pods")["items"], PATIENCE)
    assert node.kubectl("get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--output=name") == ""
    assert (ca_secret(node), rules()) == (ca, written)

    # The new gateway is let in under STRICT by sidecars whose certificates are from before.
    deploy(node, "install")
    await_bookshop(node, "istio-ingressgateway")
    assert (ca_secret(node), rules()) == (ca, written)
