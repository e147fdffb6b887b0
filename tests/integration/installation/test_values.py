"""`meshctl install` remembers its values, and a change of them reaches the cluster whole or not at all."""

import subprocess

import pytest
import yaml

from meshctl.install import installer, objects
from meshctl.install.chart import FOLDER
from meshctl.install.objects import Ref
from tests.support import ROOT
from tests.support.components import require
from tests.support.installation import MERGE
from tests.support.secure_mesh import MANIFESTS

CONTROL_PLANE = Ref("Deployment", "meshctl", "istio-system")
SERVICE = Ref("Service", "istio-ingressgateway", "istio-system")
SETTINGS = Ref("ConfigMap", "meshctl", "istio-system")
VALUES = Ref("ConfigMap", "meshctl-values", "istio-system")
EVERY_VALUE = ROOT / "tests/unit/cli/install/every_value.yaml"


def spec(site, ref):
    return site.find(*ref)["spec"]


def mesh(site):
    return yaml.safe_load(site.find(*SETTINGS).get("data", {}).get("mesh", "{}"))


def helm(site, *arguments):
    require("helm")
    argv = ["env", "NO_PROXY=*", "helm", f"--kubeconfig={site.api.kubeconfig}", "--namespace=istio-system", *arguments]
    done = site.inside(lambda: subprocess.run(argv, capture_output=True, text=True, check=False))
    assert done.returncode == 0, done.stderr


def test_values_last_until_they_are_changed_or_reset(site):
    site.install("--set=controlPlane.replicas=3,controlPlane.nodeSelector.pool=mesh,gateways.edge.replicas=2")
    edge = Ref("Deployment", "edge", "istio-system")

    assert "gateways.edge.replicas" in site.install("--set=controlPlane.replicas=4,controlPlane.nodeSelector=null")
    assert (spec(site, CONTROL_PLANE)["replicas"], spec(site, edge)["replicas"]) == (4, 2)
    assert "nodeSelector" not in spec(site, CONTROL_PLANE)["template"]["spec"]

    assert f"{edge}: deleted" in site.install("--reset-values")
    assert spec(site, CONTROL_PLANE)["replicas"] == 2
    assert not site.find(*edge) and not site.find("Service", "edge", "istio-system") and site.find(*SERVICE)


@pytest.mark.slow
def test_an_api_server_takes_every_value_and_an_uninstall_finds_every_object(site):
    site.namespace("shop")
    site.install("-f", str(EVERY_VALUE))
    again = site.install()
    assert "keeps your edits" not in again and ": updated" not in again and ": created" not in again
    assert mesh(site) == yaml.safe_load(EVERY_VALUE.read_text())["meshConfig"]

    assert site.meshctl("uninstall").status == 0
    left = [each for kind in objects.REMOVAL_ORDER if kind != "Namespace" for each in site.list(kind)]
    assert not [each["metadata"]["name"] for each in left if objects.is_ours(each)]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["meshctl", "kustomize"])
def test_an_edit_lasts_until_its_value_changes(site, first):
    site.install() if first == "meshctl" else site.api.kubectl("apply", "-k", MANIFESTS)
    site.patch(CONTROL_PLANE, {"spec": {"replicas": 5}})
    site.patch(SERVICE, {"spec": {"type": "NodePort"}})

    assert "keeps your edits, where the values say otherwise: spec.replicas" in site.install()
    port = "gatewayDefaults.service.ports[0]"
    site.install("--set=controlPlane.replicas=3", f"--set={port}.name=db,{port}.port=5432")
    assert (spec(site, CONTROL_PLANE)["replicas"], spec(site, SERVICE)["type"]) == (3, "NodePort")
    assert [each["port"] for each in spec(site, SERVICE)["ports"]] == [15021, 5432]

    site.install("--set=gateways.istio-ingressgateway.service.type=ClusterIP,controlPlane.autoscaling.enabled=true")
    assert (spec(site, CONTROL_PLANE)["replicas"], spec(site, SERVICE)["type"]) == (3, "ClusterIP")
    assert site.find("HorizontalPodAutoscaler", "meshctl", "istio-system")


@pytest.mark.slow
def test_values_replace_what_kubectl_has_set(site, monkeypatch):
    def apply_before_a_controller_writes(cluster, manifest, *action, dry_run=False, apply=installer.apply):
        applied = apply(cluster, manifest, *action, dry_run=dry_run)
        if manifest["kind"] == "Deployment" and not dry_run:
            status = {"status": {"observedGeneration": applied["metadata"]["generation"]}}
            cluster.write("PATCH", f"{Ref.to(manifest).path}/status", status, "report", MERGE)
        return applied

    site.api.kubectl("apply", "-k", MANIFESTS)
    monkeypatch.setattr(installer, "apply", apply_before_a_controller_writes)
    port = "gatewayDefaults.service.ports[0]"
    site.install(
        "--set=controlPlane.webhookPort=10250,controlPlane.podDisruptionBudget.minAvailable=1",
        "--set=controlPlane.autoscaling.enabled=true,gatewayDefaults.userId=null",
        f"--set={port}.name=http,{port}.port=81,{port}.targetPort=8080",
    )
    [server] = spec(site, CONTROL_PLANE)["template"]["spec"]["containers"]
    assert [each["containerPort"] for each in server["ports"]] == [15012, 10250, 15014]
    assert spec(site, CONTROL_PLANE)["replicas"] == 2
    assert "maxUnavailable" not in spec(site, CONTROL_PLANE._replace(kind="PodDisruptionBudget"))
    assert [each["port"] for each in spec(site, SERVICE)["ports"]] == [15021, 81]
    assert "runAsUser" not in spec(site, SERVICE._replace(kind="Deployment"))["template"]["spec"]["securityContext"]
    assert "keeps your edits" not in site.install()

    outcome = site.meshctl("install", "--timeout=0", "--set=controlPlane.resources.requests.memory=9Gi")
    assert outcome.status == 1 and "memory limit" in outcome.err and "9Gi" not in str(site.find(*VALUES))


@pytest.mark.slow
def test_an_install_finishes_what_one_that_timed_out_began(site):
    site.api.kubectl("apply", "-k", MANIFESTS)
    flags = ("--set=gatewayDefaults.service.type=ClusterIP", "--image=team/meshctl:next")
    assert "timed out waiting for Deployment" in site.meshctl("install", "--timeout=1", *flags).err

    assert "keeps your edits" not in site.install()
    [init] = spec(site, SERVICE._replace(kind="Deployment"))["template"]["spec"]["initContainers"]
    assert (spec(site, SERVICE)["type"], init["image"]) == ("ClusterIP", "team/meshctl:next")
    assert [each["metadata"]["name"] for each in site.list("ConfigMap", "istio-system")] == [VALUES.name]


@pytest.mark.slow
def test_the_default_gateway_stays_in_the_namespace_of_gateway_defaults(site):
    site.namespace("edge")
    site.install("--set=crds=false,gatewayDefaults.namespace=edge")
    assert "deleted" not in site.install() and site.find(*SERVICE._replace(namespace="edge"))

    assert site.meshctl("uninstall", "--only=gateway").status == 0
    assert "created" not in site.install() and not site.find(*SERVICE._replace(namespace="edge"))


def test_a_namespace_that_was_made_beforehand_is_said_to_need_its_label(site):
    site.namespace("meshctl-capture")
    assert "label it pod-security.kubernetes.io/enforce=privileged" in site.install(
        "--set=crds=false", "--with=capture"
    )


@pytest.mark.slow
def test_settings_from_values_and_from_edits_live_together(site):
    site.install("--set=meshConfig.accessLogFile=/dev/stdout,meshConfig.enableTracing=false")
    edited = mesh(site) | {"accessLogFile": "/dev/stderr", "accessLogEncoding": "JSON"}
    site.patch(SETTINGS, {"data": {"mesh": f"# Ours.\n{yaml.safe_dump(edited)}"}})

    assert "keeps your edits, where the values say otherwise: mesh.accessLogFile" in site.install()
    assert site.find(*SETTINGS)["data"]["mesh"].startswith("# Ours.")

    site.install("--set=meshConfig.enableTracing=null,meshConfig.outboundTrafficPolicy.mode=REGISTRY_ONLY")
    del edited["enableTracing"]
    assert mesh(site) == edited | {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gateways.edge.podLabels.a=not a label", "Deployment istio-system/edge"),
        ("gateways.edge.namespace=absent", "namespace absent; create that first"),
    ],
)
def test_nothing_is_written_if_the_cluster_would_refuse_a_part(site, assignment, message):
    outcome = site.meshctl("install", "--timeout=0", "--set", assignment)
    assert outcome.status == 1 and message in outcome.err
    assert not site.list(objects.CRD) and not site.find(*VALUES)


def test_nothing_is_written_to_a_cluster_that_is_too_old(site, monkeypatch):
    monkeypatch.setattr(objects, "OLDEST_KUBERNETES", "1.100")
    outcome = site.meshctl("install", "--timeout=0")
    assert outcome.status == 1 and "is too old; meshctl needs 1.100 or later" in outcome.err
    assert not site.list(objects.CRD)


@pytest.mark.slow
def test_helm_takes_over_an_installation_and_then_has_it_alone(site, tmp_path):
    site.install("--set=meshConfig.accessLogFile=/dev/stdout")
    (values := tmp_path / "values.yaml").write_text(site.find(*VALUES)["data"]["values.yaml"])
    uid = site.find(*SERVICE)["metadata"]["uid"]
    helm(site, "install", "mesh", FOLDER, f"--values={values}", "--take-ownership", "--force-conflicts")
    site.delete(*VALUES)
    helm(site, "upgrade", "mesh", FOLDER, f"--values={values}", "--set=controlPlane.replicas=3", "--force-conflicts")
    assert (site.find(*SERVICE)["metadata"]["uid"], spec(site, CONTROL_PLANE)["replicas"]) == (uid, 3)

    assert "use `helm upgrade mesh -n istio-system`" in site.meshctl("install").err
    assert "use `helm uninstall mesh -n istio-system`" in site.meshctl("uninstall").err

    helm(site, "uninstall", "mesh")
    assert not site.find(*CONTROL_PLANE) and site.list(objects.CRD)
    site.install()
    assert site.find(*CONTROL_PLANE) and mesh(site) == {"accessLogFile": "/dev/stdout"}
