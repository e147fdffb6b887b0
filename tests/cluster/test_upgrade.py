"""The last release, with its own CLI and image, is upgraded while requests flow."""

import shutil
import subprocess

import pytest

from tests.cluster import objects
from tests.cluster.haproxy import ADDRESS, serving_pair
from tests.cluster.installation import ca_secret, gateway_url, install, meshctl, system, without_meshctl
from tests.cluster.workloads import PATIENCE, fetch_from_outside, injected_namespace, load_from_outside
from tests.support import ROOT
from tests.support.components import eventually, require
from tests.support.node_build import MESHCTL, build_meshctl_image
from tests.support.objects import host_rule, path

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

RELEASE = "ded171d"
RELEASED_IMAGE = f"localhost/meshctl:{RELEASE}"
# A request for /slow is nearly always in flight.
PATHS = ("/", "/slow")
HTTP_URLS = [f"http://server:8080{path}" for path in PATHS]
TCP_URL = "http://server:8081/"
UNKNOWN_URL = "http://10.200.0.100:8080/"


@pytest.fixture
def released(node, tmp_path):
    require("git")
    archive, source = tmp_path / "source.tar", tmp_path / "source"
    subprocess.run(["git", "-C", ROOT, "archive", "--output", archive, RELEASE], check=True)
    shutil.unpack_archive(archive, source)
    node.import_image(build_meshctl_image(tmp_path, source, RELEASED_IMAGE))
    with without_meshctl(node):
        # `python -m` looks in the working directory first.
        meshctl(node, "install", "--image", RELEASED_IMAGE, "--with", "haproxy", cwd=source)
        yield node


@pytest.fixture
def pair(released):
    with serving_pair(released, mesh="outboundTrafficPolicy: {mode: REGISTRY_ONLY}") as pair:
        yield pair


@pytest.fixture
def workloads(released, pair):
    items = [
        objects.strict(),
        *objects.through_gateway("*", "server", 8080),
        objects.service("server", http=8080, tcp=8081),
        objects.deployment("server", objects.server("http", 8080), objects.server("tcp", 8081), replicas=1),
        *objects.pod("client", objects.idle()),
    ]
    with injected_namespace(released, "upgraded", *items) as workloads:
        workloads.wait("rollout", "status", "deployment/server")
        yield workloads


def images(workloads, selector):
    """Those of meshctl that the installation has put in these pods."""
    pods = [pod["spec"] for pod in workloads.get("pods", "--selector", selector)["items"]]
    containers = [container for pod in pods for container in pod.get("initContainers", []) + pod["containers"]]
    return {container["image"] for container in containers if "command" not in container} & {MESHCTL, RELEASED_IMAGE}


def await_drained(workloads):
    """A sidecar closes the connections of a listener that has changed only after its drain time."""
    url = "http://127.0.0.1:15000/stats?filter=^listener_manager.total_.*_draining"
    for pod in workloads.pods():
        eventually(lambda pod=pod: workloads.fetch(pod, url)[1].split()[1::2] == ["0", "0"], PATIENCE)


def test_an_upgrade_fails_no_request_and_keeps_the_ca_the_settings_and_the_addresses(released, pair, workloads):
    node, control_plane = released, system(released)

    def kept():
        return ca_secret(node), control_plane.get("configmap", "meshctl")["data"], gateway_url(node)

    before = kept()
    assert images(control_plane, "") == images(workloads, "") == {RELEASED_IMAGE}
    workloads.await_status("client", UNKNOWN_URL, 502)
    outside_urls = [address + path for address in (gateway_url(node), f"http://{ADDRESS}") for path in PATHS]

    with load_from_outside(node, *outside_urls), workloads.steady_load("client", *HTTP_URLS) as load:
        # As the changelog says, a plain TCP connection from before the upgrade is closed: its filter chain changes.
        with workloads.steady_load("client", TCP_URL, keeps_connections=False):
            with control_plane.replacing_pods("meshctl", "istio-ingressgateway"):
                install(node)
            meshctl(node, "wait", "peerauthentication/default", "--namespace", workloads.namespace)
            await_drained(workloads)
        assert images(control_plane, "") == {MESHCTL}
        assert images(workloads, "") == {RELEASED_IMAGE}
        assert kept() == before
        assert workloads.fetch("client", UNKNOWN_URL)[0] == 502
        pair.settle()

        # Not under TCP_URL: a plain TCP connection ends with the server that it leads to.
        workloads.restart("server")
        assert images(workloads, "app=server") == {MESHCTL}
    assert len(load.servers()) == 2

    # What still runs the release follows the new control plane.
    workloads.apply(objects.teapot("server"))
    workloads.await_status("client", HTTP_URLS[0], 418)
    web = pair.workloads.get("ingress", "web")
    web["spec"]["rules"] = [host_rule("", path("/gone", "gone"))]
    pair.workloads.apply(web | {"metadata": {"name": "web"}})
    eventually(lambda: fetch_from_outside(node, f"http://{ADDRESS}/gone")[0] == 503, PATIENCE)

    # Replacing an agent resets its connections, so that is left to the operator.
    assert "daemonset/meshctl-haproxy in namespace meshctl-haproxy needs a restart" in meshctl(node, "check")
    for name in node.hosts:
        pair.delete_agent(name)
        pair.settle(away_from=name)
    assert images(pair.agents, "") == {MESHCTL}
    assert pair.get().status == 200
