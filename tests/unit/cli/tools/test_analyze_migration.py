"""What a move from Istio would lose or have refused."""

import pytest
import yaml

from tests.support.gateway_objects import listener
from tests.support.objects import manifest, service, workload
from tests.unit.cli.tools.test_analyze import repository, settings  # noqa: F401

API = "gateway.networking.k8s.io/v1"
CPU = "sidecar.istio.io/proxyCPU"


@pytest.fixture
def found(repository):  # noqa: F811
    def run(*manifests):
        repository.write("all.yaml", *manifests)
        diagnostics = repository.report()["diagnostics"]
        assert all(each["hint"] for each in diagnostics)
        return [(each["severity"], each["object"]["kind"], each["field"]) for each in diagnostics]

    return run


def template(annotations=None, labels=None, **spec):
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"}], **spec}}


def deployment(*arguments, **more):
    return workload("a", {}, template=template(*arguments, **more))


@pytest.mark.parametrize(
    ("api_version", "kind", "path"),
    [
        ("apps/v1", "DaemonSet", "spec.template."),
        ("argoproj.io/v1alpha1", "Rollout", "spec.template."),
        ("batch/v1", "CronJob", "spec.jobTemplate.spec.template."),
        ("v1", "Pod", ""),
    ],
)
def test_every_annotation_of_any_workload_is_checked(found, api_version, kind, path):
    body = template({CPU: "lots", "sidecar.istio.io/logLevel": "loud", "sidecar.istio.io/proxyImage": "a", "a": "b"})
    for step in reversed(path.split(".")[:-1]):
        body = {step: body}
    written = manifest(api_version, kind, "a")
    assert found(body | written | {"metadata": body.get("metadata", {}) | written["metadata"]}) == [
        ("error", kind, f"{path}metadata.annotations.sidecar.istio.io/logLevel"),
        ("error", kind, f"{path}metadata.annotations.{CPU}"),
        ("warning", kind, f"{path}metadata.annotations.sidecar.istio.io/proxyImage"),
    ]


@pytest.mark.parametrize(
    ("written", "severity", "field"),
    [
        (deployment({CPU: "2", f"{CPU}Limit": "1"}), "error", ""),
        (deployment({"sidecar.istio.io/inject": True}), "error", ".metadata.annotations.sidecar.istio.io/inject"),
        (
            deployment({"meshctl.io/outbound-discovery": "SOME"}),
            "error",
            ".metadata.annotations.meshctl.io/outbound-discovery",
        ),
        (deployment(securityContext={"runAsUser": 1337}), "warning", ".spec.securityContext.runAsUser"),
        (
            deployment(containers=[{"name": "app"}, {"name": "istio-proxy", "image": "a", "args": ["proxy"]}]),
            "warning",
            ".spec.containers",
        ),
        (
            deployment(labels={"istio.io/dataplane-mode": "ambient"}),
            "warning",
            ".metadata.labels.istio.io/dataplane-mode",
        ),
    ],
)
def test_what_else_injection_would_say(found, written, severity, field):
    assert found(written) == [(severity, "Deployment", f"spec.template{field}")]


def test_working_pods_and_those_without_a_proxy_are_quiet(found):
    assert found(deployment({CPU: "200m", "prometheus.io/port": "80"}, {"istio.io/dataplane-mode": "none"})) == []
    assert found(deployment({"proxy.istio.io/config": '{ "holdApplicationUntilProxyStarts": true }'})) == []
    assert found(deployment({CPU: "lots"}, {"sidecar.istio.io/inject": "false"})) == []
    assert (
        found(workload("a", {}, "Service", "serving.knative.dev/v1", template=template(containers=[{"image": "a"}])))
        == []
    )


def test_ambient_labels_of_namespaces_and_services(found):
    labelled = service("a")
    labelled["metadata"]["labels"] = {"istio.io/use-waypoint": "waypoint"}
    assert found(
        manifest("v1", "Namespace", "book", None, labels={"istio.io/dataplane-mode": "ambient"}), labelled
    ) == [
        ("warning", "Namespace", "metadata.labels.istio.io/dataplane-mode"),
        ("warning", "Service", "metadata.labels.istio.io/use-waypoint"),
    ]


MESH = {
    "defaultConfig": {"discoveryAddress": "istiod:15012", "proxyMetadata": {"ISTIO_META_DNS_CAPTURE": "true"}},
    "outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"},
    "rootNamespace": "istio-system",
    "trustDomain": "Not One",
}


def istios(text, name="istio"):
    return manifest("v1", "ConfigMap", name, "istio-system", data={"mesh": text})


@pytest.mark.parametrize(
    ("written", "within"),
    [
        (istios(yaml.safe_dump(MESH)), "data.mesh"),
        (istios(yaml.safe_dump(MESH), "istio-1-24"), "data.mesh"),
        (manifest("install.istio.io/v1alpha1", "IstioOperator", "a", spec={"meshConfig": MESH}), "spec.meshConfig"),
        (
            manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "a", spec={"values": {"meshConfig": MESH}}),
            "spec.values.meshConfig",
        ),
    ],
)
def test_istios_settings_are_reported_by_field(found, written, within):
    def fields(*manifests):
        assert {severity for severity, _, _ in found(*manifests)} == {"warning"}
        return sorted(field for _, _, field in found(*manifests))

    whole = ["kind"] if written["kind"] == "IstioOperator" else []
    lost = [f"{within}.defaultConfig.proxyMetadata.ISTIO_META_DNS_CAPTURE", f"{within}.trustDomain"]
    assert fields(written) == sorted([*whole, *lost, f"{within}.outboundTrafficPolicy"])
    assert fields(written, settings("outboundTrafficPolicy: {mode: REGISTRY_ONLY}")) == [*whole, *lost]


def test_a_setting_of_istio_has_its_own_line(repository):  # noqa: F811
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: istio}\ndata:\n  mesh: |\n    # A.\n    ingressClass: a\n"
    repository.write("a.yaml", text)
    assert [each["line"] for each in repository.report()["diagnostics"]] == [7]


def gateway_of(name):
    return manifest(API, "Gateway", "front", spec={"gatewayClassName": name, "listeners": [listener()]})


def gateway_class(controller):
    return manifest(API, "GatewayClass", "public", None, spec={"controllerName": controller})


@pytest.mark.parametrize(
    ("objects", "is_reported"),
    [
        ([gateway_of("istio")], False),
        ([gateway_of("istio-waypoint")], True),
        ([gateway_of("public"), gateway_class("istio.io/gateway-controller")], True),
        ([gateway_of("public"), gateway_class("example.com/other")], False),
    ],
)
def test_a_class_of_istio_that_meshctl_does_not_take_over_is_reported(found, objects, is_reported):
    assert found(*objects) == [("warning", "Gateway", "spec.gatewayClassName")] * is_reported
