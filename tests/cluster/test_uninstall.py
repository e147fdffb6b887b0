import pytest

from tests.cluster import objects
from tests.cluster.installation import meshctl, system
from tests.cluster.workloads import PATIENCE, injected_namespace
from tests.support.components import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_uninstall_keeps_the_rules_and_lets_pods_start_without_a_sidecar(mesh):
    def init_containers(pod):
        return [each["name"] for each in workloads.get("pod", pod)["spec"].get("initContainers", [])]

    with injected_namespace(mesh, "left", objects.strict(), *objects.pod("before", objects.idle())) as workloads:
        assert "istio-proxy" in init_containers("before")
        meshctl(mesh, "uninstall")

        eventually(lambda: not system(mesh).get("deployments,services,pods")["items"], PATIENCE)
        assert mesh.kubectl("get", "mutatingwebhookconfigurations", "--output=name") == ""
        assert "meshctl" not in mesh.kubectl("get", "clusterroles,clusterrolebindings", "--output=name")
        assert workloads.get("peerauthentication", "default")["spec"] == objects.strict()["spec"]

        workloads.apply(*objects.pod("after", objects.idle()))
        workloads.wait("wait", "--for=condition=Ready", "pod/after")
        assert init_containers("after") == []
