"""The objects that make up an installation: where the API server keeps them, and how a cluster has them."""

import re
from typing import NamedTuple

from controlplane.config.keys import GATEWAY_API
from controlplane.kube.api import Object, api_path
from meshctl import defaults
from meshctl.kube import KubeCluster, RefusedError, has_condition, pod_state

FIELD_MANAGER = "meshctl-install"
OLDEST_KUBERNETES = "1.30"  # As in Chart.yaml, which says why.
CRD = "CustomResourceDefinition"
WEBHOOKS = "MutatingWebhookConfiguration"
VALIDATORS = "ValidatingWebhookConfiguration"
WEBHOOK_KINDS = (WEBHOOKS, VALIDATORS)
PROMETHEUS_KINDS = ("PodMonitor", "PrometheusRule")  # A cluster has them only with the Prometheus Operator.

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_APIS = {
    "ClusterRole": _RBAC,
    "ClusterRoleBinding": _RBAC,
    "ConfigMap": "/api/v1",
    CRD: "/apis/apiextensions.k8s.io/v1",
    "DaemonSet": "/apis/apps/v1",
    "Deployment": "/apis/apps/v1",
    "HorizontalPodAutoscaler": "/apis/autoscaling/v2",
    "Lease": "/apis/coordination.k8s.io/v1",
    WEBHOOKS: "/apis/admissionregistration.k8s.io/v1",
    "Namespace": "/api/v1",
    "Pod": "/api/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
    "ResourceQuota": "/api/v1",
    "Role": _RBAC,
    "RoleBinding": _RBAC,
    "Secret": "/api/v1",
    "Service": "/api/v1",
    "ServiceAccount": "/api/v1",
    VALIDATORS: "/apis/admissionregistration.k8s.io/v1",
    **dict.fromkeys(PROMETHEUS_KINDS, "/apis/monitoring.coreos.com/v1"),
}
KINDS_WITH_READINESS = (CRD, "DaemonSet", "Deployment", *WEBHOOK_KINDS)
KINDS_WITH_VALUES = (
    "HorizontalPodAutoscaler",
    "PodDisruptionBudget",
    "Service",
    "Deployment",
    "DaemonSet",
    "ConfigMap",
    *PROMETHEUS_KINDS,
)
# The webhooks go first, since one refuses pods once nothing answers it. Then the control plane loses its rights,
# so that it cannot put back what is removed while it shuts down.
REMOVAL_ORDER = (
    *(*WEBHOOK_KINDS, "ClusterRole", "Role"),
    *("HorizontalPodAutoscaler", "PodDisruptionBudget", "Service", "Deployment", "DaemonSet", "ResourceQuota"),
    *("RoleBinding", "ServiceAccount", "Namespace", "ClusterRoleBinding"),
)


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


def has_kind(cluster: KubeCluster, ref: Ref) -> bool:
    return (
        ref.kind not in PROMETHEUS_KINDS
        or cluster.all_items(collection(ref.kind, ref.namespace), f"{ref.kind}s") is not None
    )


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


def applied_fields(resource: Object) -> Object:
    """The fields that still are as `meshctl install` applied them, in the form of managedFields."""
    entries = resource["metadata"].get("managedFields", ())
    ours = (entry for entry in entries if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply"))
    return next((entry["fieldsV1"] for entry in ours), {})


def is_gateway(resource: Object) -> bool:
    """Whether it is the Deployment of a gateway."""
    template = resource.get("spec", {}).get("template")
    return bool(template) and labels(template).get(defaults.PROXY_LABEL) == "gateway"


def kubernetes_version(cluster: KubeCluster) -> str:
    return str(cluster.get("/version", "Kubernetes version")["gitVersion"])


def is_too_old(version: str) -> bool:
    has, needs = ([*map(int, re.findall(r"\d+", text)[:2])] for text in (version, OLDEST_KUBERNETES))
    return has < needs


def installed_namespace(cluster: KubeCluster) -> str | None:
    """The namespace, read from the binding that an install makes before anything runs and an uninstall removes last."""
    binding = Ref("ClusterRoleBinding", defaults.NAME).find(cluster)
    return str(binding["subjects"][0]["namespace"]) if binding and is_ours(binding) else None


def find_replicas(cluster: KubeCluster, namespace: str = "") -> list[Object]:
    """The control plane's pods that have not ended, in one namespace or in all."""
    try:
        pods = list_all(cluster, "Pod", namespace, labelSelector=f"app.kubernetes.io/name={defaults.NAME}")
    except RefusedError:
        if namespace:
            raise
        return find_replicas(cluster, defaults.NAMESPACE)  # For a user whose rights end at that namespace.
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def istio_injectors(cluster: KubeCluster) -> list[Object]:
    webhooks = (
        webhook for configuration in list_all(cluster, WEBHOOKS) for webhook in configuration.get("webhooks", ())
    )
    return [webhook for webhook in webhooks if webhook["name"].endswith("sidecar-injector.istio.io")]


def has_istio(cluster: KubeCluster) -> bool:
    """Whether Istio is installed. CRDs alone do not count: removing Istio leaves them behind."""
    return bool(istio_injectors(cluster) or list_all(cluster, "Deployment", labelSelector="app=istiod"))


def gateway_classes(cluster: KubeCluster) -> dict[str, Object]:
    """By their paths. A cluster without the Gateway API has none."""
    for version in ("v1", "v1beta1"):
        path = api_path(GATEWAY_API, "gatewayclasses", version=version)
        if (found := cluster.all_items(path, "GatewayClasses")) is not None:
            return {f"{path}/{item['metadata']['name']}": item for item in found}
    return {}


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


def add_on_daemon_set(add_on: str, namespace: str) -> Ref:
    name = f"{defaults.NAME}-{add_on}"
    return Ref("DaemonSet", name, name if name in defaults.ADD_ON_NAMESPACES else namespace)


def installed_add_ons(cluster: KubeCluster, namespace: str) -> dict[str, Ref]:
    """The DaemonSet of each add-on that is installed."""
    refs = {name: add_on_daemon_set(name, namespace) for name in defaults.ADD_ONS}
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


def pods_awaiting_deletion(daemon_set: Object) -> int:
    """How many of its pods are out of date, and stay so until someone deletes them."""
    status, is_manual = daemon_set["status"], daemon_set["spec"]["updateStrategy"]["type"] == "OnDelete"
    return max(0, int(status["currentNumberScheduled"] - status.get("updatedNumberScheduled", 0))) if is_manual else 0


def _daemon_set_problem(cluster: KubeCluster, daemon_set: Object) -> str | None:
    status, old = daemon_set["status"], pods_awaiting_deletion(daemon_set)
    ready = min(status.get("updatedNumberScheduled", 0) + old, status.get("numberAvailable", 0))
    if ready >= (wanted := status["desiredNumberScheduled"]):
        return None
    progress = f"its pod is {'ready' if old else 'up to date and ready'} on {ready} of {wanted} nodes"
    if old:
        progress += ", and an old pod is replaced only when you delete it"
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
