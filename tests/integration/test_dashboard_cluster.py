"""`meshctl dashboard` on a real API server, and on files over it."""

import pytest
import yaml

from tests.support.dashboard import Dashboard
from tests.support.mesh import XDS
from tests.support.objects import destination_rule, manifest, route, security, virtual_service

RBAC = "rbac.authorization.k8s.io"


def node(mesh, name):
    return next((each for each in mesh["nodes"] if each["name"] == name), None)


def subsets_in_use(mesh):
    return [share["to"][1] for rule in node(mesh, "reviews")["rules"] if rule["source"] for share in rule["shares"]]


def test_it_follows_a_cluster_with_files_on_top(secure_mesh, tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text(yaml.safe_dump(destination_rule("reviews", "v1", "v2")))
    flags = ["--kubeconfig", secure_mesh.api.kubeconfig, "--live", "-f", rules, "--xds-address", XDS]
    with Dashboard(secure_mesh.network.hub, tmp_path, *flags) as dashboard:
        mesh = dashboard.wait_for("mesh")
        assert [tuple(each.values()) for each in node(mesh, "reviews")["subsets"]] == [
            ("", 1, "mutual"),
            ("v1", 1, "mutual"),
            ("v2", 0, "unknown"),
        ]
        assert node(mesh, "legacy")["subsets"] == [{"name": "", "endpoints": 1, "tls": "plain"}]

        strict = security("PeerAuthentication", "default", mtls={"mode": "STRICT"})
        secure_mesh.apply(strict, virtual_service("reviews", route("reviews", "v1")))
        mesh = dashboard.wait_for(
            "mesh", lambda mesh: subsets_in_use(mesh) and node(mesh, "reviews")["accepts"] == ["STRICT"]
        )
        assert subsets_in_use(mesh) == ["v1"]
        assert [each["code"] for each in mesh["diagnostics"]] == ["EmptySubset", "NoProxy"]
        secure_mesh.api.kubectl("delete", "-n", "book", "virtualservice", "reviews")
        dashboard.wait_for("mesh", lambda mesh: not subsets_in_use(mesh))

        pods = {"client.book", "reviews-v1.book", "shop.other", "gateway.istio-system"}
        assert {each["pod"] for each in dashboard.wait_for("sync")["proxies"]} == pods
        # With no kubelet there is no port-forward, and that must not pass for a mesh with no traffic.
        traffic = dashboard.wait_for("traffic", lambda traffic: traffic["failures"].keys() == pods)
        assert (traffic["measured"], traffic["calls"]) == (0, [])


@pytest.mark.slow
def test_a_user_with_rights_in_one_namespace_sees_it_change(secure_mesh, tmp_path):
    readable = {
        "apiGroups": ["", "networking.istio.io"],
        "verbs": ["list"],
        "resources": ["services", "virtualservices"],
    }
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "viewer"},
        "subjects": [{"kind": "ServiceAccount", "name": "client", "namespace": "book"}],
    }
    secure_mesh.apply(
        manifest(f"{RBAC}/v1", "Role", "viewer", rules=[readable]),
        manifest(f"{RBAC}/v1", "RoleBinding", "viewer", **binding),
    )
    token = secure_mesh.api.kubectl("create", "token", "client", "-n", "book").strip()
    flags = ["--kubeconfig", secure_mesh.api.write_kubeconfig("viewer", token), "-n", "book"]
    with Dashboard(secure_mesh.network.hub, tmp_path, *flags) as dashboard:
        assert any("you may not list" in note for note in dashboard.wait_for("mesh")["notes"])
        assert "cannot" in dashboard.wait_for("sync")["problems"][0]
        secure_mesh.apply(virtual_service("reviews", route("reviews", "v1")))
        dashboard.wait_for("mesh", lambda mesh: subsets_in_use(mesh) == ["v1"])
        assert dashboard.wait_for("problems") == []


@pytest.mark.slow
def test_it_says_when_the_cluster_goes_and_catches_up_when_it_is_back(cluster, tmp_path):
    with Dashboard(cluster.network.hub, tmp_path, "--kubeconfig", cluster.api.kubeconfig) as dashboard:
        dashboard.wait_for("mesh")
        cluster.api.kill()
        try:
            assert dashboard.wait_for("problems", bool)[0].startswith("cannot watch the cluster: ")
            assert node(dashboard.wait_for("mesh"), "reviews")
        finally:
            cluster.api.start()
        cluster.api.apply(virtual_service("reviews", route("reviews", "v1")))
        dashboard.wait_for("mesh", lambda mesh: subsets_in_use(mesh) == ["v1"], 60)
        dashboard.wait_for("problems", lambda problems: not problems, 60)
