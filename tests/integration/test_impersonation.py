"""A kubeconfig that impersonates a user has only that user's rights, on a real API server."""

import pytest
import yaml

from controlplane.errors import UserError
from meshctl.kube import ForbiddenError, KubeCluster, PodRef
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane

ADA = {"as": "adå", "as-uid": "7", "as-groups": ["one", "two"], "as-user-extra": {"a.test/scopes": ["x", "y"]}}


def kubeconfig(mesh, folder, fields):
    content = yaml.safe_load(mesh.api.kubeconfig.read_text())
    content["users"][0]["user"] |= fields
    (path := folder / "kubeconfig").write_text(yaml.safe_dump(content))
    return str(path)


def test_commands_and_port_forwards_act_as_that_user(cluster, tmp_path):
    client, inside = KubeCluster(kubeconfig(cluster, tmp_path, ADA), None), cluster.network.hub.call
    review = inside(lambda: client.write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, "ask"))
    groups = ["one", "two", "system:authenticated"]
    assert review["status"]["userInfo"] == {
        "username": "adå",
        "uid": "7",
        "groups": groups,
        "extra": ADA["as-user-extra"],
    }
    with pytest.raises(ForbiddenError, match="adå"):
        inside(lambda: client.get("/api/v1/namespaces/book/pods", "pods"))
    with pytest.raises(ForbiddenError, match="pods/portforward"):
        inside(client.port_forward(PodRef("client", "book"), 15000).__enter__)


def test_so_does_the_server(cluster, tmp_path):
    flags = "--kubeconfig", kubeconfig(cluster, tmp_path, ADA)
    server = ControlPlane(cluster.network.hub, tmp_path, "127.0.0.1:15030", *flags, monitoring=15034)
    try:
        eventually(lambda: any("adå" in str(each) and "403" in str(each) for each in server.events()))
        assert server.get("/ready")[0] == 503
    finally:
        server.kill()


@pytest.mark.parametrize("fields", [{"as": "a\nb: c"}, {"as": 7}, {"as": "a", "as-groups": "one"}])
def test_a_value_that_is_no_name_is_refused(cluster, tmp_path, fields):
    with pytest.raises(UserError, match="cannot use kubeconfig"):
        KubeCluster(kubeconfig(cluster, tmp_path, fields), None)
