"""An upgrade keeps what the operator set, however meshctl was installed and however it is upgraded."""

import copy
import json

import pytest
import yaml

from meshctl.defaults import IMAGE
from meshctl.install.chart import render
from meshctl.install.edits import with_edits
from meshctl.install.objects import CRD, WEBHOOKS, Ref
from tests.support.installation import MERGE
from tests.support.secure_mesh import MANIFESTS

SERVICE = Ref("Service", "istio-ingressgateway", "istio-system")
GATEWAY = Ref("Deployment", "istio-ingressgateway", "istio-system")
CONTROL_PLANE = Ref("Deployment", "meshctl", "istio-system")
BUDGET = Ref("PodDisruptionBudget", "meshctl", "istio-system")
INJECTOR = Ref(WEBHOOKS, "meshctl")
NEXT = "team/meshctl:next"


def container(resource):
    return resource["spec"]["template"]["spec"]["containers"][0]


def edit_container(site, ref, **fields):
    changed = {"name": container(site.find(*ref))["name"], **fields}
    site.patch(ref, {"spec": {"template": {"spec": {"containers": [changed]}}}})


def apply_dry_run(site, *flags):
    outcome = site.meshctl("install", "--dry-run", *flags)
    assert outcome.status == 0, outcome
    site.api.kubectl("apply", "-f-", stdin=outcome.out)


def apply_as_an_install(site, manifests):
    """With nothing on record but the field manager's name."""
    flags = ["--server-side", "--field-manager=meshctl-install"]
    site.api.kubectl("apply", *flags, "-f-", stdin=yaml.safe_dump_all(manifests))


INSTALLS = {
    "meshctl": lambda site: apply_as_an_install(site, render()),
    "kustomize": lambda site: site.api.kubectl("apply", "-k", MANIFESTS),
}
UPGRADES = {"meshctl": lambda site, *flags: site.install(*flags), "kubectl": apply_dry_run}


@pytest.mark.parametrize(
    ("install", "upgrade"), [("meshctl", "meshctl"), ("meshctl", "kubectl"), ("kustomize", "meshctl")]
)
def test_edits_outlast_two_upgrades(site, install, upgrade):
    INSTALLS[install](site)
    only_https = [{"name": "https", "port": 8443, "targetPort": 8443}]
    if install == "meshctl":  # With no record it is the first release's, which gains the port if it lacks it.
        only_https.insert(0, {"name": "status-port", "port": 15021})
    site.patch(SERVICE, {"spec": {"type": "ClusterIP", "ports": only_https}}, media_type=MERGE)
    site.patch(BUDGET, {"spec": {"maxUnavailable": None, "minAvailable": 3}}, media_type=MERGE)
    site.patch(INJECTOR, {"webhooks": [{"name": "namespace.inject.meshctl.io", "timeoutSeconds": 20}]})
    site.patch(CONTROL_PLANE, {"spec": {"replicas": 5, "strategy": {"type": "Recreate", "rollingUpdate": None}}})
    annotations = {"prometheus.io/scrape": "false", "meshctl.io/max-connections": "7"}
    site.patch(GATEWAY, {"spec": {"replicas": 3, "template": {"metadata": {"annotations": annotations}}}})
    arguments = container(site.find(*GATEWAY))["args"]
    arguments[arguments.index("--concurrency") + 1] = "8"
    edit_container(
        site,
        GATEWAY,
        args=[*arguments, "--component-log-level", "rbac:debug"],
        resources={"requests": {"cpu": "2"}, "limits": {"memory": "4Gi"}},
        env=[{"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "service.name=edge"}],
    )
    edit_container(
        site,
        CONTROL_PLANE,
        args=[*container(site.find(*CONTROL_PLANE))["args"], "--log-level=debug"],
        resources={"limits": None},
        imagePullPolicy="Always",
        startupProbe={"failureThreshold": 600},
    )

    def contents():
        found = (site.find(*ref) for ref in (SERVICE, GATEWAY, CONTROL_PLANE, BUDGET, INJECTOR))
        return [each.get("spec") or each["webhooks"] for each in found]

    before = json.dumps(contents())
    for image in ("team/meshctl:between", NEXT):
        UPGRADES[upgrade](site, "--image", image)
    assert contents() == json.loads(before.replace(IMAGE, NEXT))


def test_what_nobody_edited_follows_the_new_version(site):
    shipped = {Ref.to(each): each for each in render() if each["kind"] != CRD}
    older = copy.deepcopy(shipped)
    older[CONTROL_PLANE]["spec"]["replicas"] = 1
    container(older[GATEWAY])["resources"]["limits"]["memory"] = "512Mi"
    container(older[GATEWAY])["args"].remove("--disable-hot-restart")
    older[GATEWAY]["spec"]["template"]["metadata"]["annotations"].pop("prometheus.io/path")
    apply_as_an_install(site, [with_edits(each, None) for each in older.values()])

    site.install()

    gateway = site.find(*GATEWAY)
    assert site.find(*CONTROL_PLANE)["spec"]["replicas"] == 2
    assert "prometheus.io/path" in gateway["spec"]["template"]["metadata"]["annotations"]
    assert all(container(gateway)[field] == container(shipped[GATEWAY])[field] for field in ("resources", "args"))


def test_restrictions_written_into_a_dry_run_are_in_the_next_one(site):
    """kubectl removes what it applied last time and is not given again."""
    manifests = {Ref.to(each): each for each in yaml.safe_load_all(site.meshctl("install", "--dry-run").out)}
    manifests[SERVICE]["metadata"]["annotations"] = {"example.com/internal": "true"}
    manifests[SERVICE]["spec"]["loadBalancerSourceRanges"] = ["10.0.0.0/8"]
    manifests[GATEWAY]["spec"]["replicas"] = 4
    manifests[GATEWAY]["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "edge"}
    site.api.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(manifests.values()))

    apply_dry_run(site, "--image", NEXT)

    service, gateway = site.find(*SERVICE), site.find(*GATEWAY)["spec"]
    assert service["metadata"]["annotations"].get("example.com/internal") == "true"
    assert service["spec"].get("loadBalancerSourceRanges") == ["10.0.0.0/8"]
    assert (gateway["replicas"], gateway["template"]["spec"].get("nodeSelector")) == (4, {"pool": "edge"})


def test_images_stay_unless_they_are_named_or_are_older_defaults(site):
    def images():
        return container(site.find(*CONTROL_PLANE))["image"], container(site.find(*GATEWAY))["image"]

    site.install("--image", NEXT, "--envoy-image", "team/envoy:1")
    assert f"The image stays {NEXT}" in site.install()
    assert images() == (NEXT, "team/envoy:1")
    site.install("--image", "meshctl:0.0.9", "--envoy-image", "envoyproxy/envoy:v1.40.99")
    site.install()
    assert images() == (IMAGE, "envoyproxy/envoy:v1.40.99")


def test_an_installation_with_no_record_gets_what_is_new_and_keeps_its_edits(site):
    older = {Ref.to(each): each for each in render({"image": "team/meshctl:old"}) if each["kind"] != CRD}
    arguments = older[GATEWAY]["spec"]["template"]["spec"]["initContainers"][0]["args"]
    del arguments[arguments.index("--drain-time-s") :]
    older[INJECTOR]["webhooks"][-1]["namespaceSelector"]["matchExpressions"].pop(0)
    older[SERVICE]["spec"]["ports"].pop(0)
    apply_as_an_install(site, older.values())
    arguments = container(site.find(*GATEWAY))["args"]
    arguments[arguments.index("--drain-time-s") + 1] = "300"
    edit_container(site, GATEWAY, args=arguments, image="team/envoy:patched")
    first = {"spec": {"template": {"spec": {"initContainers": [{"name": "first", "image": "own"}]}}}}
    site.patch(GATEWAY, first)
    assert "name this version's with --image" in site.meshctl("install").err

    site.install("--image", NEXT)

    own, ours = site.find(*GATEWAY)["spec"]["template"]["spec"]["initContainers"]
    assert (own["name"], ours["image"], container(site.find(*GATEWAY))["image"]) == (
        "first",
        NEXT,
        "team/envoy:patched",
    )
    assert "--drain-time-s 300 --memory-limit=$(MEMORY_LIMIT)" in " ".join(ours["args"])
    assert [port["port"] for port in site.find(*SERVICE)["spec"]["ports"]] == [15021, 80, 443]
    assert "istio.io/rev" in json.dumps(site.find(*INJECTOR)["webhooks"][-1]["namespaceSelector"])
