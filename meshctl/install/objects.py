"""Where the API server keeps each kind that we install, and which objects are ours."""

from typing import NamedTuple

from controlplane.kube.api import Object
from meshctl.defaults import NAME
from meshctl.kube import KubeCluster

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
    return object_labels.get("app.kubernetes.io/part-of") == NAME and object_labels.get("app") != "istio-pilot"


def selects(selector: Object, object_labels: dict[str, str]) -> bool:
    """Whether a Kubernetes label selector matches these labels."""

    def holds(requirement: Object) -> bool:
        key, operator = requirement["key"], requirement["operator"]
        found = object_labels.get(key) in requirement["values"] if operator in ("In", "NotIn") else key in object_labels
        return found == (operator in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= object_labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", ())))
