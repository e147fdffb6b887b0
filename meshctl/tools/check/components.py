"""What a check yields, and the checks of the cluster, of the installed objects and of the root certificate."""

import base64
import enum
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509

from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.kube.api import api_path
from meshctl import defaults
from meshctl.install import chart, installed, objects
from meshctl.kube import KubeCluster
from meshctl.output.terminal import counted, some

REINSTALL = "run `meshctl install` again, or `helm upgrade` if you installed with Helm"
_ISTIOS_CONTROLLER = "istio.io/gateway-controller"
_NOTICE = timedelta(days=30)


class CheckStatus(enum.StrEnum):
    OK = "ok"
    WARNING = "warn"
    FAILURE = "FAIL"


class CheckResult(NamedTuple):
    status: CheckStatus
    message: str
    hint: str = ""


def ok(message: str) -> CheckResult:
    return CheckResult(CheckStatus.OK, message)


def warning(message: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.WARNING, message, hint)


def failure(message: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.FAILURE, message, hint)


def kubernetes_version(cluster: KubeCluster) -> CheckResult:
    if objects.is_too_old(version := objects.kubernetes_version(cluster)):
        hint = f"upgrade the cluster to {objects.OLDEST_KUBERNETES} or later"
        return failure(f"Kubernetes {version} is too old", hint)
    return ok(f"Kubernetes {version} is recent enough")


def objects_exist(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    values = installed.installed_values(cluster, namespace)
    if installed.helm_release(cluster):  # Its values are not known, so only what every release has is looked for.
        crds = [ref for ref in map(objects.Ref.to, chart.render()) if ref.kind == objects.CRD]
        has_crds = any(objects.is_ours(ref.find(cluster)) for ref in crds if ref.name.endswith(".istio.io"))
        values = {"crds": has_crds, "gateways": None, "controlPlane": {"podDisruptionBudget": {"enabled": False}}}
    manifests = chart.render(values, namespace)
    if missing := [str(ref) for ref in map(objects.Ref.to, manifests) if not ref.find(cluster)]:
        yield failure(f"missing: {some(missing)}", REINSTALL)
    else:
        yield ok(f"the CRDs and all other objects are installed, in namespace {namespace}")


def permissions(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    denied = [
        f"{attributes['verb']} {attributes['resource']}/{attributes['subresource']}".removesuffix("/")
        for attributes in _needed_permissions(namespace)
        if not _is_allowed(cluster, f"system:serviceaccount:{namespace}:{defaults.NAME}", attributes)
    ]
    if denied:
        yield failure(f"the control plane may not {some(denied)}", REINSTALL)
    else:
        yield ok("the control plane has the permissions that it needs")


def _needed_permissions(namespace: str) -> Iterator[dict[str, str]]:
    for role in chart.render({"crds": False}, namespace):
        for rule in role.get("rules", ()):
            lists = (rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""]))
            for group, path, verb, name in itertools.product(*lists):
                resource, _, subresource = path.partition("/")
                target = {"group": group, "resource": resource, "subresource": subresource, "name": name}
                yield {**target, "verb": verb, "namespace": role["metadata"].get("namespace", "")}


def _is_allowed(cluster: KubeCluster, user: str, attributes: dict[str, str]) -> bool:
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = api_path("authorization.k8s.io", "subjectaccessreviews")
    return bool(cluster.write("POST", path, review, "review permissions")["status"]["allowed"])


def control_plane(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    yield _deployment(cluster, objects.Ref("Deployment", defaults.NAME, namespace), "the control plane")


def gateway(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    ours = objects.list_all(cluster, "Deployment", labelSelector=f"app.kubernetes.io/part-of={defaults.NAME}")
    refs = [
        objects.Ref.to(deployment | {"kind": "Deployment"}) for deployment in ours if objects.is_gateway(deployment)
    ]
    for ref in refs:
        what = f"the gateway {ref.namespace}/{ref.name}" if refs[1:] else "the gateway"
        yield _deployment(cluster, ref, what)
        service = ref._replace(kind="Service").find(cluster)
        is_balanced = service and service["spec"]["type"] == "LoadBalancer"
        if service and is_balanced and not service["status"]["loadBalancer"].get("ingress"):
            hint = f"use its node ports, or `kubectl -n {ref.namespace} port-forward service/{ref.name} 8080:80`"
            yield warning(f"no load balancer has given {what} an address", hint)


def gateway_classes(cluster: KubeCluster, _namespace: str) -> Iterator[CheckResult]:
    """A class's controller cannot be changed, and meshctl never deletes one by itself."""
    classes = objects.gateway_classes(cluster).values()
    controllers = {found["metadata"]["name"]: found["spec"]["controllerName"] for found in classes}
    if controllers.get(defaults.NAME) == CONTROLLER:
        yield ok(f"the Gateway API is installed, with the GatewayClass {defaults.NAME}")
    elif defaults.NAME in controllers:
        hint = f"delete it, or give your Gateways another class whose controllerName is {CONTROLLER}"
        yield warning(f"the GatewayClass {defaults.NAME} names another controller", hint)
    delete = "run `kubectl delete gatewayclass istio`"
    if controllers.get("istio") == _ISTIOS_CONTROLLER and not objects.has_istio(cluster):
        message = "the GatewayClass istio names Istio's controller, which is gone, so nothing serves its Gateways"
        yield warning(message, f"{delete}; meshctl then makes its own, unless it is still installed with besideIstio")
    elif controllers.get("istio") == CONTROLLER and objects.has_istio(cluster):
        message = "Istio is installed, but meshctl has the GatewayClass istio and serves its Gateways"
        yield warning(message, f"to hand them to Istio, {REINSTALL}, with besideIstio, and then {delete}")


def add_ons(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    providers = objects.installed_add_ons(cluster, namespace)
    providers.pop("capture", None)  # It has checks of its own.
    for name, ref in providers.items():
        if reason := objects.why_not_ready(cluster, ref):
            hint = f"see `kubectl -n {ref.namespace} describe daemonset/{ref.name}`"
            yield failure(f"the {name} provider is not ready: {reason}", hint)
        else:
            yield ok(f"the {name} provider is ready")
        if (daemon_set := ref.find(cluster)) and (old := objects.pods_awaiting_deletion(daemon_set)):
            where = f"daemonset/{ref.name} in namespace {ref.namespace}"
            hint = (
                "replacing a pod resets its node's connections, so at a quiet time delete them one at a time: "
                f"see `kubectl -n {ref.namespace} get pods -o wide`"
            )
            yield warning(f"{where} needs a restart: it is out of date on {counted(old, 'node')}", hint)


def _deployment(cluster: KubeCluster, ref: objects.Ref, what: str) -> CheckResult:
    deployment = ref.find(cluster)
    kubectl = f"kubectl -n {ref.namespace}"
    if deployment is None:
        return failure(f"{what} has no Deployment", REINSTALL)
    if not deployment["spec"]["replicas"]:
        return failure(f"{what} is scaled to 0", f"run `{kubectl} scale deployment/{ref.name} --replicas 2`")
    if not (reason := objects.why_not_ready(cluster, ref)):
        return ok(f"{what} is ready")
    hint = f"see `{kubectl} describe deployment/{ref.name}` and `{kubectl} logs deployment/{ref.name}`"
    if re.search("ErrImage|ImagePull|InvalidImage", reason):
        hint = "put the image where the nodes can pull it, and name it in the value image or envoyImage"
    return failure(f"{what} is not ready: {reason}", hint)


def root_certificate(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    published = {
        config_map["metadata"]["namespace"]: _certificates(
            config_map.get("data", {}).get(defaults.ROOT_KEY, "").encode()
        )
        for config_map in objects.list_all(
            cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}"
        )
    }
    hint = f"the control plane's leader writes it: see `kubectl -n {namespace} logs -l app.kubernetes.io/name=meshctl`"
    if not (ca_bundle := published.get(namespace)):
        yield failure(f"ConfigMap {namespace}/{defaults.ROOT_CONFIG_MAP} holds no root certificate", hint)
        return
    yield _expiry(ca_bundle)

    if different := [name for name, bundle in published.items() if bundle != ca_bundle]:
        yield failure(f"ConfigMap {defaults.ROOT_CONFIG_MAP} holds other roots in {some(different)}", hint)
    configurations = filter(None, (objects.Ref(kind, defaults.NAME).find(cluster) for kind in objects.WEBHOOK_KINDS))
    webhooks = (webhook for configuration in configurations for webhook in configuration.get("webhooks", ()))
    if any(
        _certificates(base64.b64decode(webhook["clientConfig"].get("caBundle", ""))) != ca_bundle
        for webhook in webhooks
    ):
        yield failure("the webhook's caBundle is not the root certificate", hint)


def _expiry(ca_bundle: set[x509.Certificate]) -> CheckResult:
    """Reports the earliest expiry in the CA bundle, which holds two certificates during a rotation."""
    expiry, now = min(root.not_valid_after_utc for root in ca_bundle), datetime.now(UTC)
    hint = "replace the root, as docs/operations/security.md describes"
    if max(root.not_valid_after_utc for root in ca_bundle) <= now:
        return failure(f"the root certificate expired on {expiry:%Y-%m-%d}", hint)
    if expiry - now < _NOTICE:
        return warning(f"a root certificate is valid only until {expiry:%Y-%m-%d}", hint)
    return ok(f"the root certificate is valid until {expiry:%Y-%m-%d}")


def _certificates(pem: bytes) -> set[x509.Certificate]:
    try:
        return set(x509.load_pem_x509_certificates(pem))
    except ValueError:
        return set()
