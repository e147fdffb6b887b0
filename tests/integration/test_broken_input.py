"""Input that cannot be read never takes a policy or a setting out of force."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from controlplane.xds.resources import LDS
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane, on_loopback
from tests.support.mesh import Mesh
from tests.support.objects import service
from tests.support.policies import mesh_settings, policy, rule
from tests.support.xds_stream import XdsStream, request

CLOSED = yaml.safe_dump(policy("closed", rule(paths=["/closed"], ports=["9080"]), action="DENY"))
REGISTRY_ONLY = {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}}
GONE = "a security policy is gone"


def await_refusal(control_plane, reason):
    def check():
        status, text = control_plane.get("/ready")
        assert (status, reason in text) == (503, True), text
        return [each for each in control_plane.events(message="not ready") if reason in each["reason"]]

    eventually(check)


def await_report(control_plane, words, earlier):
    eventually(
        lambda: [each for each in control_plane.events(code="InvalidFile")[earlier:] if words in each["message"]]
    )


@pytest.fixture(scope="module")
def _mesh(tmp_path_factory):
    with contextlib.closing(Mesh(tmp_path_factory.mktemp("broken-input"))) as mesh:
        mesh.add("client", 11, {"app": "client"}, proxy=None)
        ratings = mesh.add("ratings-v1", 31, {"app": "ratings"})
        mesh.rules = mesh.folder / "rules"
        mesh.rules.mkdir()
        (mesh.folder / "pods.yaml").write_text(yaml.safe_dump_all([ratings.manifest(), service("ratings")]))
        mesh.serve("--config", mesh.folder / "pods.yaml", "--config", mesh.rules)
        yield mesh


@pytest.fixture
def mesh(_mesh):
    _mesh.rules.mkdir(exist_ok=True)
    (_mesh.rules / "other.yaml").write_text(yaml.safe_dump(service("other", "10.96.0.2")))
    (_mesh.rules / "policy.yaml").unlink(missing_ok=True)
    (_mesh.rules / "policy.yaml").write_text(CLOSED)
    eventually(lambda: _mesh.control_plane.metric('meshctl_diagnostics{severity="error"}') == 0)
    eventually(lambda: status(_mesh) == 403)
    return _mesh


def status(mesh):
    return mesh["client"].get("http://ratings-v1:9080/closed").status


def dangle(file):
    file.unlink()
    file.symlink_to("nowhere")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.write_text(""), "the file is empty"),
        (lambda file: file.write_text("# Generated.\n---\n"), "holds no Kubernetes object"),
        (lambda file: file.write_text(CLOSED.replace("istio.io/v1", "istio.io/v7")), "may be a security policy"),
        (dangle, "No such file"),
        (lambda file: [each.unlink() for each in file.parent.iterdir()], "the folder holds no manifests"),
        (lambda file: shutil.rmtree(file.parent), "it is gone"),
    ],
    ids=["cut", "comments", "envelope", "dangling", "emptied", "vanished"],
)
def test_a_policy_outlasts_damage_to_its_file(mesh, damage, words):
    control_plane = mesh.control_plane
    earlier, gone = len(control_plane.events(code="InvalidFile")), control_plane.events(message=GONE)
    damage(mesh.rules / "policy.yaml")
    await_report(control_plane, words, earlier)
    mesh.wait_until_synced()
    assert (status(mesh), control_plane.events(message=GONE)) == (403, gone)


def test_deleting_a_file_removes_its_policy_and_says_so(mesh):
    earlier = len(mesh.control_plane.events(message=GONE))
    (mesh.rules / "policy.yaml").unlink()
    eventually(lambda: status(mesh) == 200)
    [event] = eventually(lambda: mesh.control_plane.events(message=GONE)[earlier:])
    assert (event["level"], event["object"]) == ("warning", "AuthorizationPolicy book/closed")
    assert event["file"] == str(mesh.rules / "policy.yaml")


def test_a_start_on_broken_files_serves_nothing_until_all_are_mended(config, tmp_path):
    (config / "policy.yaml").write_text(CLOSED + "\t{")
    (config / "settings.yaml").write_text(yaml.safe_dump(mesh_settings(trustDomain="Bad!", **REGISTRY_ONLY)))
    control_plane = on_loopback(tmp_path, "--config", config)
    try:
        await_refusal(control_plane, f"{config}/policy.yaml:")
        await_refusal(control_plane, "data.mesh.trustDomain")
        with ThreadPoolExecutor(1) as pool, XdsStream(control_plane.xds) as stream:
            stream.send(request(LDS))
            listeners = pool.submit(stream.receive)
            (config / "policy.yaml").write_text(CLOSED)
            eventually(lambda: control_plane.events(cleared="InvalidFile"))
            assert "policy.yaml" not in control_plane.get("/ready")[1]
            assert (control_plane.metric("meshctl_ready"), control_plane.get("/healthz")[0]) == (0, 200)
            assert not listeners.done()
            (config / "settings.yaml").write_text(yaml.safe_dump(mesh_settings(**REGISTRY_ONLY)))
            assert b"BlackHoleCluster" in listeners.result().SerializeToString()
        control_plane.wait_until_ready()
    finally:
        control_plane.kill()


def test_a_replica_that_starts_on_broken_settings_neither_serves_nor_leads(secure_mesh, tmp_path):
    api = secure_mesh.api
    secure_mesh.apply(mesh_settings("other", trustDomain="Bad!", **REGISTRY_ONLY), policy("closed", app="nobody"))
    flags = ["--kubeconfig", api.kubeconfig, "--namespace", "other"]
    replica = ControlPlane(secure_mesh.network.hub, tmp_path, "127.0.0.1:15020", *flags, monitoring=15024)
    try:
        await_refusal(replica, "ConfigMap other/meshctl: data.mesh.trustDomain")
        assert not api.succeeds("get", "-n", "other", "lease", "meshctl")
        api.apply(mesh_settings("other", **REGISTRY_ONLY))
        replica.wait_until_ready()
        eventually(lambda: replica.metric("meshctl_leader") == 1)

        api.apply(mesh_settings("other", discoverySelectors=[{"matchLabels": {"no": "namespace"}}]))
        [event] = eventually(lambda: replica.events(message=GONE, object="AuthorizationPolicy book/closed"))
        assert "discoverySelectors" in event["reason"]
        api.delete(mesh_settings("other"), policy("closed"))
        eventually(lambda: secure_mesh.control_plane.events(message=GONE, object="AuthorizationPolicy book/closed"))
        eventually(lambda: replica.events(message="the mesh's settings are gone; the defaults apply"))
    finally:
        replica.kill()
        api.kubectl("delete", "-n", "other", "lease", "meshctl", "meshctl-status", "--ignore-not-found")
