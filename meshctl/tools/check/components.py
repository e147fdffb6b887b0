"""What a check yields, and the checks of the cluster, of the installed objects and of the root certificate."""

import base64
import enum
import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509

from controlplane.kube.api import api_path
from meshctl import defaults
from meshctl.install import objects
from meshctl.kube import KubeCluster
from meshctl.output.terminal import some

# Native sidecars are on by default from 1.29, and the preStop sleep action from 1.30.
_OLDEST_KUBERNETES = (1, 30)
REINSTALL = "run `meshctl install` again, with the flags that you installed with"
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
    version = cluster.get("/version", "Kubernetes version")["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_KUBERNETES:
        return ok(f"Kubernetes {version} is recent enough")
    oldest = ".".join(map(str, _OLDEST_KUBERNETES))
    return failure(f"Kubernetes {version} is too old", f"upgrade the cluster to {oldest} or later")


def objects_exist(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    manifests = objects.render(
        objects.InstallSettings(namespace, gateway=objects.installed_gateway(cluster, namespace))
    )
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
    for role in objects.render(objects.InstallSettings(namespace)):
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
    if (name := objects.installed_gateway(cluster, namespace)) is None:
        return
    yield _deployment(cluster, objects.Ref("Deployment", name, namespace), "the gateway")
    service = objects.Ref("Service", name, namespace).find(cluster)
    if service and service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"].get("ingress"):
        hint = f"use its node ports, or `kubectl -n {namespace} port-forward service/{name} 8080:80`"
        yield warning("no load balancer has given the gateway an address", hint)


def add_ons(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    for name, ref in objects.installed_add_ons(cluster, namespace).items():
        if reason := objects.why_not_ready(cluster, ref):
            hint = f"see `kubectl -n {ref.namespace} describe daemonset/{ref.name}`"
            yield failure(f"the {name} provider is not ready: {reason}", hint)
        else:
            yield ok(f"the {name} provider is ready")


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
        hint = "put the image where the nodes can pull it, and name it with `meshctl install --image` or --envoy-image"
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
