import pytest

from meshctl.demo.sandbox import Namespace
from tests.support.api_server import ApiServer
from tests.support.components import eventually, require_namespaces
from tests.support.control_plane import ControlPlane
from tests.support.installation import Site


@pytest.fixture(scope="session")
def _site(tmp_path_factory):
    require_namespaces()
    namespace = Namespace()
    try:
        yield Site(ApiServer(namespace, tmp_path_factory.mktemp("installation")))
    finally:
        namespace.close()


@pytest.fixture
def site(_site):
    _site.clear()
    return _site


@pytest.fixture
def control_planes(site, tmp_path):
    """For an installation's namespace, a function that starts the real control plane with its arguments and rights."""
    started = []

    def prepare(namespace):
        site.call_webhooks_on_loopback()
        eventually(lambda: "has the permissions" in site.meshctl("check").out)
        token = site.api.kubectl("create", "token", "meshctl", "-n", namespace)
        pod = site.find("Deployment", "meshctl", namespace)["spec"]["template"]["spec"]
        [envoy], [container] = pod["initContainers"], pod["containers"]
        flags = [each.replace("0.0.0.0", "127.0.0.1") for each in container["args"][1:]]
        flags += ["--image", container["image"], "--envoy-image", envoy["image"]]  # It has no pod to take them from.
        flags += ["--kubeconfig", site.api.write_kubeconfig("meshctl", token), "--namespace", namespace]

        def start():
            started.append(ControlPlane(site.api.namespace, tmp_path, "127.0.0.1:15010", *flags))
            started[-1].wait_until_ready()
            return started[-1]

        return start

    yield prepare
    for control_plane in started:
        control_plane.kill()
    site.meshctl("uninstall")  # It has written to Kubernetes' own namespaces too.
