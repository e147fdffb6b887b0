"""The objects that make up an installation: where the API server keeps them, as shipped, and as a cluster has them."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.kube import KubeCluster, has_condition, pod_state

CRD = "CustomResourceDefinition"
WEBHOOKS = "MutatingWebhookConfiguration"
VALIDATORS = "ValidatingWebhookConfiguration"
WEBHOOK_KINDS = (WEBHOOKS, VALIDATORS)

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_APIS = {
    "ClusterRole": _RBAC,
    "ClusterRoleBinding": _RBAC,
    "ConfigMap": "/api/v1",
    CRD: "/apis/apiextensions.k8s.io/v1",
    "DaemonSet": "/apis/apps/v1",
    "Deployment": "/apis/apps/v1",
    "Lease": "/apis/coordination.k8s.io/v1",
    WEBHOOKS: "/apis/admissionregistration.k8s.io/v1",
    "Namespace": "/api/v1",
    "Pod": "/api/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
    "Role": _RBAC,
    "RoleBinding": _RBAC,
    "Secret": "/api/v1",
    "Service": "/api/v1",
    "ServiceAccount": "/api/v1",
    VALIDATORS: "/apis/admissionregistration.k8s.io/v1",
}
KINDS_WITH_READINESS = (CRD, "DaemonSet", "Deployment", *WEBHOOK_KINDS)


def collection(kind: str, namespace: str = "") -> str:
    return f"{_APIS[kind]}{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower()}s"


def list_all(cluster: KubeCluster, kind: str, namespace: str = "", **query: str) -> list[Object]:
    return cluster.items(collection(kind, namespace), f"{kind}s", **query)


class Ref(NamedTuple):
    kind: str
    name: str
    namespace: str = ""

    @classmethod
    def to(cls, manifest: Object) -> "Ref":
        return cls(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"].get("namespace", ""))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    @property
    def path(self) -> str:
        return f"{collection(self.kind, self.namespace)}/{self.name}"

    def find(self, cluster: KubeCluster) -> Object | None:
        return cluster.find(self.path, str(self))


def labels(resource: Object) -> dict[str, str]:
    return resource["metadata"].get("labels") or {}


def is_ours(resource: Object | None) -> bool:
    # Istio, installed after us, takes over the CRDs and adds its label to ours.
    object_labels = labels(resource) if resource else {}
    return object_labels.get("app.kubernetes.io/part-of") == defaults.NAME and object_labels.get("app") != "istio-pilot"


def selects(selector: Object, object_labels: dict[str, str]) -> bool:
    """Whether a Kubernetes label selector matches these labels."""

    def holds(requirement: Object) -> bool:
        key, operator = requirement["key"], requirement["operator"]
        found = object_labels.get(key) in requirement["values"] if operator in ("In", "NotIn") else key in object_labels
        return found == (operator in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= object_labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", ())))


class InstallSettings(NamedTuple):
    namespace: str = defaults.NAMESPACE
    image: str = defaults.IMAGE
    envoy_image: str = defaults.ENVOY_IMAGE
    gateway: str | None = defaults.GATEWAY  # Its name, if there is to be one.
    beside_istio: bool = False
    add_ons: tuple[str, ...] = ()


def render(settings: InstallSettings) -> list[Object]:
    """The manifests, in the order to apply them."""
    return [manifest for folder in ("", *settings.add_ons) for manifest in render_folder(settings, folder)]


def render_folder(settings: InstallSettings, folder: str) -> list[Object]:
    replacements = {
        defaults.NAMESPACE: settings.namespace,
        f"meshctl.{defaults.NAMESPACE}.svc:15012": f"meshctl.{settings.namespace}.svc:15012",
        defaults.IMAGE: settings.image,
        defaults.ENVOY_IMAGE: settings.envoy_image,
        defaults.GATEWAY: settings.gateway or defaults.GATEWAY,
    }
    manifests = [
        manifest if manifest["kind"] == CRD else _replaced(manifest, replacements) for manifest in _shipped(folder)
    ]
    for manifest in manifests:
        if settings.beside_istio and manifest["kind"] in WEBHOOK_KINDS:
            manifest["webhooks"] = [
                webhook for webhook in manifest["webhooks"] if webhook["name"] in defaults.WEBHOOKS_BESIDE_ISTIO
            ]
        if settings.beside_istio and manifest["kind"] == "Service" and is_of_gateway(manifest):
            manifest["spec"]["type"] = "ClusterIP"  # It serves Istio's Gateways, which may be meant for few.
    return [manifest for manifest in manifests if settings.gateway or not is_of_gateway(manifest)]


def is_of_gateway(manifest: Object) -> bool:
    return manifest["metadata"]["name"] in (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO)


@functools.cache
def _shipped(name: str) -> list[Object]:
    package = Path(__file__).parent.parent
    # A wheel holds them inside the package; a checkout, next to it.
    folder = (package if (package / "manifests").is_dir() else package.parent) / "manifests" / name
    files = yaml.safe_load((folder / "kustomization.yaml").read_bytes())["resources"]
    return [manifest for file in files for manifest in yaml.load_all((folder / file).read_bytes(), yaml.CSafeLoader)]


def _replaced(value: Any, replacements: dict[str, str]) -> Any:
    """Replaces whole values only, so that no choice can change the structure or be taken for another's default."""
    if isinstance(value, dict):
        return {key: _replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, replacements) for item in value]
    return replacements.get(value, value)


def installed_namespace(cluster: KubeCluster) -> str | None:
    """The namespace, read from the binding that an install makes before anything runs and an uninstall removes last."""
    binding = Ref("ClusterRoleBinding", defaults.NAME).find(cluster)
    return str(binding["subjects"][0]["namespace"]) if binding and is_ours(binding) else None


def istio_injectors(cluster: KubeCluster) -> list[Object]:
    webhooks = (
        webhook for configuration in list_all(cluster, WEBHOOKS) for webhook in configuration.get("webhooks", ())
    )
    return [webhook for webhook in webhooks if webhook["name"].endswith("sidecar-injector.istio.io")]


def has_istio(cluster: KubeCluster) -> bool:
    """Whether Istio is installed. CRDs alone do not count: removing Istio leaves them behind."""
    return bool(istio_injectors(cluster) or list_all(cluster, "Deployment", labelSelector="app=istiod"))


def gateway_name(cluster: KubeCluster, namespace: str, *, beside_istio: bool = False) -> str:
    """The name for our gateway. One that is installed keeps its name, and so its load balancer's address."""
    if is_ours(Ref("Service", defaults.GATEWAY_BESIDE_ISTIO, namespace).find(cluster)):
        return defaults.GATEWAY_BESIDE_ISTIO
    holders = [Ref(kind, defaults.GATEWAY, namespace).find(cluster) for kind in ("Service", "Deployment")]
    is_available = all(is_ours(holder) for holder in holders if holder) if any(holders) else not beside_istio
    return defaults.GATEWAY if is_available else defaults.GATEWAY_BESIDE_ISTIO


def installed_gateway(cluster: KubeCluster, namespace: str) -> str | None:
    name = gateway_name(cluster, namespace)
    holders = (Ref(kind, name, namespace).find(cluster) for kind in ("Service", "Deployment"))
    return name if any(map(is_ours, holders)) else None


def images_of(deployment: Object | None) -> tuple[str, str]:
    """meshctl's image and Envoy's, as the control plane's flags name them."""
    containers = deployment["spec"]["template"]["spec"]["containers"] if deployment and is_ours(deployment) else ()
    words = [part for container in containers for word in container.get("args", ()) for part in word.split("=", 1)]
    following = dict(itertools.pairwise(words))
    return following.get("--image", defaults.IMAGE), following.get("--envoy-image", defaults.ENVOY_IMAGE)


def installed_add_ons(cluster: KubeCluster, namespace: str) -> dict[str, Ref]:
    """The DaemonSet of each add-on that is installed."""
    shipped = (
        (name, manifest) for name in defaults.ADD_ONS for manifest in render_folder(InstallSettings(namespace), name)
    )
    refs = {name: Ref.to(manifest) for name, manifest in shipped if manifest["kind"] == "DaemonSet"}
    return {name: ref for name, ref in refs.items() if is_ours(ref.find(cluster))}


def why_not_ready(cluster: KubeCluster, ref: Ref) -> str | None:
    """None if the object, of one of KINDS_WITH_READINESS, is ready."""
    resource = ref.find(cluster)
    if resource is None:
        return "it does not exist"
    if ref.kind == CRD:
        return None if has_condition(resource, "Established") else "the API server does not serve it yet"
    if ref.kind in WEBHOOK_KINDS:
        is_trusted = all(webhook["clientConfig"].get("caBundle") for webhook in resource.get("webhooks", ()))
        return None if is_trusted else "the control plane has not given it the root certificate"
    if resource.get("status", {}).get("observedGeneration", 0) < resource["metadata"]["generation"]:
        return "its rollout has not started"
    return (_daemon_set_problem if ref.kind == "DaemonSet" else _deployment_problem)(cluster, resource)


def _daemon_set_problem(cluster: KubeCluster, daemon_set: Object) -> str | None:
    status = daemon_set["status"]
    ready = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
    if ready >= (wanted := status["desiredNumberScheduled"]):
        return None
    progress = f"its pod is up to date and ready on {ready} of {wanted} nodes"
    cause = _pod_problem(cluster, daemon_set)
    return f"{progress}; {cause}" if cause else progress


def _deployment_problem(cluster: KubeCluster, deployment: Object) -> str | None:
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    updated, available = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
    old = status.get("replicas", 0) - updated
    if min(updated, available) >= wanted and not old:
        return None
    progress = f"{max(0, available - old)} of {wanted} replicas are up to date and ready"
    refusals = (
        condition["message"] for condition in status.get("conditions", ()) if condition["type"] == "ReplicaFailure"
    )
    cause = next(refusals, None) or _pod_problem(cluster, deployment)
    return f"{progress}; {cause}" if cause else progress


def _pod_problem(cluster: KubeCluster, deployment: Object) -> str | None:
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
    for pod in list_all(cluster, "Pod", deployment["metadata"]["namespace"], labelSelector=selector):
        if not has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]:
            detail = _explanation(pod["status"])
            return f"pod {pod['metadata']['name']} is {pod_state(pod)}{f': {detail}' if detail else ''}"
    return None


def _explanation(status: Object) -> str:
    """The last line of what the scheduler, the kubelet or a crashed container said."""
    messages = [
        condition.get("message") for condition in status.get("conditions", ()) if condition["type"] == "PodScheduled"
    ]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if waiting := container.get("state", {}).get("waiting"):
            messages += [container.get("lastState", {}).get("terminated", {}).get("message"), waiting.get("message")]
    return str(next(filter(None, messages), "")).strip().rpartition("\n")[2]
