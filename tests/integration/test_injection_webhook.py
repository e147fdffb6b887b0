"""The webhooks behind a real API server, which applies their patches and passes on their verdicts."""

import asyncio
import base64
import functools
import io
import json

import pytest
import yaml
from aiohttp.test_utils import TestClient, TestServer

from controlplane.injection import Template
from controlplane.server.webhooks import MAX_REVIEW_BYTES, webhook_app
from meshctl.demo.sandbox import Namespace
from meshctl.errors import CommandError
from meshctl.install.chart import injection_defaults
from tests.support.api_server import ApiServer
from tests.support.components import eventually, require_namespaces
from tests.support.control_plane import MESHCTL, ControlPlane
from tests.support.inspection import meshctl
from tests.support.objects import manifest, route, virtual_service
from tests.support.secure_mesh import MANIFESTS
from tests.support.team_gateway import gateway_pod
from tests.unit.injection.test_defaults import flag

VALUES = {
    "capture": {"enabled": True},
    "imagePullSecrets": [{"name": "registry"}],
    "sidecar": {"resources": {"limits": {"cpu": 3}}},
}
WORKERS = manifest("networking.istio.io/v1beta1", "ProxyConfig", "workers", "team") | {"spec": {"concurrency": 7}}
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def pod(**annotations):
    container = {
        "name": "app",
        "image": "app",
        "ports": [{"name": "web", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": "web", "path": "/", "httpHeaders": [{"name": "a", "value": "b"}]}},
        "livenessProbe": {"tcpSocket": {"port": 80}},
        "startupProbe": {"grpc": {"port": 81}},
    }
    spec = {"containers": [container], "initContainers": [{"name": "first", "image": "app"}], "serviceAccountName": "a"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "annotations": annotations}, "spec": spec}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    require_namespaces()
    namespace, tmp_path = Namespace(), tmp_path_factory.mktemp("webhooks")
    try:
        api = ApiServer(namespace, tmp_path)
        own = {"containers": [{"name": "meshctl", "image": "mirror/meshctl:1"}]}
        own["initContainers"] = [{"name": "envoy", "image": "mirror/envoy:1"}]
        api.apply(
            manifest("v1", "Namespace", "istio-system", None),
            manifest("v1", "Namespace", "team", None, labels=RESTRICTED),
            manifest("v1", "Pod", "meshctl-0", "istio-system") | {"spec": own},
        )
        api.install_crds(MANIFESTS)
        api.apply(WORKERS)
        flags = ["--kubeconfig", api.kubeconfig, "--xds-tls=127.0.0.1:15012", "--webhooks=127.0.0.1:15017"]
        flags.append(f"--injection={json.dumps(injection_defaults(VALUES))}")
        server = ControlPlane(
            namespace, tmp_path, "127.0.0.1:15010", *flags, program=["env", "POD_NAME=meshctl-0", *MESHCTL]
        )
        hook = {
            "name": "inject.meshctl.io",
            "clientConfig": {"url": "https://127.0.0.1:15017/inject"},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        api.apply(kind | {"metadata": {"name": "meshctl"}, "webhooks": [hook]})
        shipped = yaml.safe_load_all((MANIFESTS / "webhook.yaml").read_text())
        [validating] = (each for each in shipped if each["kind"] == "ValidatingWebhookConfiguration")
        for each in validating["webhooks"]:
            each["clientConfig"] = {"url": "https://127.0.0.1:15017/validate"}
        api.apply(validating)
        server.wait_until_ready()
        eventually(lambda: is_injecting(api))
        yield api
    finally:
        namespace.close()


def created(api, written, *flags):
    written = {"apiVersion": "v1", "kind": "Pod", **written, "metadata": {"name": "web"} | written["metadata"]}
    return json.loads(api.kubectl("create", "--dry-run=server", "-ojson", "-f-", *flags, stdin=json.dumps(written)))


def is_injecting(api):
    try:
        return "meshctl.io/proxy" in created(api, pod())["metadata"].get("labels", {})
    except CommandError:
        return False


def test_a_restricted_namespace_admits_a_gateway_and_a_pod_with_an_overridden_sidecar(api):
    context = gateway_pod()["spec"]["containers"][0]["securityContext"] | {"seccompProfile": {"type": "RuntimeDefault"}}
    application = pod(**{"sidecar.istio.io/userVolume": '{"certs": {"secret": {"secretName": "a"}}}'})
    for container in (*application["spec"]["containers"], *application["spec"]["initContainers"]):
        container["securityContext"] = context
    override = {"name": "istio-proxy", "image": "auto", "volumeMounts": [{"name": "certs", "mountPath": "/certs"}]}
    application["spec"]["containers"].append(override)
    for written in (gateway_pod(), application):
        spec = created(api, written, "-nteam", "--warnings-as-errors")["spec"]
        containers = {each["name"]: each for each in (*spec["initContainers"], *spec["containers"])}
        init, proxy = containers["meshctl-init"], containers["istio-proxy"]
        assert (init["image"], proxy["image"]) == ("mirror/meshctl:1", "mirror/envoy:1")
        assert (proxy["imagePullPolicy"], spec["imagePullSecrets"]) == ("IfNotPresent", [{"name": "registry"}])
        assert flag(proxy, "--concurrency") == "7"


@pytest.mark.parametrize(("namespace", "written"), [("default", pod()), ("team", gateway_pod())])
def test_a_pod_that_is_injected_by_hand_with_the_values_equals_the_webhooks(api, tmp_path, namespace, written):
    metadata = written["metadata"] | {"name": "web", "namespace": namespace}
    written = written | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    written["spec"] = written["spec"] | {"automountServiceAccountToken": False}  # Its volume has a random name.
    (tmp_path / "values.yaml").write_text(json.dumps(VALUES))
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump_all([written, WORKERS]))
    images = ("--image=mirror/meshctl:1", "--envoy-image=mirror/envoy:1")
    outcome = meshctl("inject", "-f", tmp_path / "pod.yaml", "--values", tmp_path / "values.yaml", *images)
    assert outcome.status == 0, outcome.err
    by_hand, _ = yaml.safe_load_all(outcome.out)
    ours, theirs = (created(api, each)["spec"] for each in (by_hand, written))
    for init in (ours["initContainers"][0], theirs["initContainers"][0]):  # By hand, this label keeps Istio out.
        init["args"] = [word for word in init["args"] if not word.startswith("--label=sidecar.istio.io/inject=")]
    assert ours == theirs


def test_the_api_server_accepts_the_patched_pod_and_passes_on_warnings_and_denials(api):
    create = functools.partial(created, api)
    spec = create(pod(), "--warnings-as-errors")["spec"]
    assert flag(spec["initContainers"][1], "--concurrency") == "3"
    assert [each["name"] for each in spec["initContainers"]] == ["meshctl-init", "istio-proxy", "first"]
    (app,) = spec["containers"]
    assert {app[f"{kind}Probe"]["httpGet"]["port"] for kind in ("readiness", "liveness", "startup")} == {15021}
    with pytest.raises(
        CommandError, match=r"Warning: annotation sidecar\.istio\.io/proxyImage: this annotation has no"
    ):
        create(pod(**{"sidecar.istio.io/proxyImage": "a"}), "--warnings-as-errors")
    with pytest.raises(CommandError, match=r"cannot add a meshctl sidecar: annotation .*proxyCPU: 'lots' is not"):
        create(pod(**{"sidecar.istio.io/proxyCPU": "lots"}))


def test_kubectl_is_refused_errors_with_the_field_and_a_hint_and_is_told_of_warnings(api):
    def complaint(written, *flags):
        try:
            api.kubectl("apply", "--dry-run=server", "-f-", *flags, stdin=json.dumps(written))
        except CommandError as error:
            return str(error)
        return ""

    def rules(**more):
        return virtual_service("a", route("a", **more), namespace="default")

    assert "spec.http[0].timeout: '5' is not a duration" in eventually(lambda: complaint(rules(timeout="5")))
    assert "such as 250ms" in complaint(rules(timeout="5"))
    assert complaint(rules(tiemout="5s")) == ""
    assert "did you mean timeout?" in complaint(rules(tiemout="5s"), "--warnings-as-errors")
    settings = manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"mesh": "rootNamespace: A_"})
    assert "data.mesh.rootNamespace" in complaint(settings)


def post(body, content_type="application/json"):
    async def call():
        async with TestClient(TestServer(webhook_app(Template("a", "b", "c:1")))) as client:
            response = await client.post("/inject", data=io.BytesIO(body), headers={"content-type": content_type})
            return response.status, await response.text()

    return asyncio.run(call())


def review(version="v1", **changes):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": pod()} | changes
    return json.dumps(
        {"apiVersion": f"admission.k8s.io/{version}", "kind": "AdmissionReview", "request": request}
    ).encode()


def test_each_review_goes_to_a_replica_that_is_in_the_service_now():
    async def call():
        async with TestClient(TestServer(webhook_app(Template("a", "b", "c:1")))) as client:
            response = await client.post("/inject", json=json.loads(review()))
            return response.status, response.headers.get("connection")

    assert asyncio.run(call()) == (200, "close")


def test_malformed_reviews_are_refused():
    deep = review(object={"spec": "HERE"}).replace(b'"HERE"', b"[" * 100_000 + b"]" * 100_000)
    for body in (b"", b"[]", b'{"kind": "\xff"}', review("v1beta1"), review(uid=""), review(object=None)):
        assert post(body)[0] == 400
    assert json.loads(post(deep)[1])["response"]["allowed"] is False
    assert post(review(), "text/plain")[0] == 415
    assert post(review() + b" " * MAX_REVIEW_BYTES)[0] == 413


def test_only_a_new_pod_is_patched():
    for body in (review(operation="UPDATE"), review(kind={"kind": "Pod", "group": "example.com"})):
        assert json.loads(post(body)[1])["response"] == {"uid": "1", "allowed": True}


def test_istios_label_is_left_alone_for_selectors_that_hold_it():
    patch = base64.b64decode(json.loads(post(review())[1])["response"]["patch"])
    assert b"meshctl.io" in patch and b"sidecar.istio.io" not in patch
