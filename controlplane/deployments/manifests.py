"""The objects of one managed Gateway. Its pods are what injection makes of a gateway, so no webhook need see them."""

from typing import Any

from controlplane import ports
from controlplane.config.gatewayapi.parameters import (
    ACCOUNT,
    AUTOSCALER,
    DEPLOYMENT,
    DISRUPTION_BUDGET,
    PROXY_CONTAINER,
    SERVICE,
    Patch,
    merged,
    part_of,
)
from controlplane.config.keys import GATEWAY_API, GroupKind
from controlplane.config.kubernetes.pod import AUTO_IMAGE
from controlplane.injection import NamespaceDefaults, Template, inject
from controlplane.injection.overrides import Override
from controlplane.injection.resources import Resources
from controlplane.injection.settings import TEMPLATES, read_settings
from controlplane.kube.api import Object
from controlplane.translate.frontends.gatewayapi.infrastructure import CLASS_LABEL, NAME_LABEL, Infrastructure

MANAGED = {"meshctl.io/managed": "gateway"}
# By the entry of the parameters, in the order to apply them: pods cannot be made before their account.
KINDS = {
    ACCOUNT: (GroupKind("", "ServiceAccount"), "v1"),
    SERVICE: (GroupKind("", "Service"), "v1"),
    DEPLOYMENT: (GroupKind("apps", "Deployment"), "v1"),
    AUTOSCALER: (GroupKind("autoscaling", "HorizontalPodAutoscaler"), "v2"),
    DISRUPTION_BUDGET: (GroupKind("policy", "PodDisruptionBudget"), "v1"),
}
_REQUESTS, _LIMITS = {"cpu": "20m", "memory": "64Mi"}, {"memory": "1Gi"}
_ONLY_FOR_LOAD_BALANCERS = (
    "allocateLoadBalancerNodePorts",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
)


def manifests(
    wanted: Infrastructure, template: Template, namespace: NamespaceDefaults, selector: dict[str, str] | None = None
) -> dict[str, Object]:
    """By the entries of `KINDS`. `selector` is that of a Deployment that exists, which cannot be changed.

    Raises `InjectionError` if an annotation or an amount is not valid.
    """
    gateway, name = wanted.gateway, wanted.name
    labels = {NAME_LABEL: gateway.name, CLASS_LABEL: wanted.class_name}
    selector = selector or labels
    bodies: dict[str, Object] = {
        ACCOUNT: {"automountServiceAccountToken": False},
        SERVICE: {"spec": _service_spec(wanted) | {"selector": selector}},
        DEPLOYMENT: {"spec": _deployment_spec(wanted, template, namespace, labels, selector)},
    }
    if AUTOSCALER in wanted.patches:
        target = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}}
        spec = _spec(wanted, AUTOSCALER)
        bodies[AUTOSCALER] = {"spec": {"maxReplicas": spec.get("minReplicas", 1)} | spec | target}
    if DISRUPTION_BUDGET in wanted.patches:
        spec = {"unhealthyPodEvictionPolicy": "AlwaysAllow"} | _spec(wanted, DISRUPTION_BUDGET)
        least = {} if "minAvailable" in spec else {"maxUnavailable": 1}
        bodies[DISRUPTION_BUDGET] = {"spec": least | spec | {"selector": {"matchLabels": selector}}}
    owner = {"apiVersion": f"{GATEWAY_API}/v1", "kind": gateway.kind, "name": gateway.name, "uid": wanted.uid}
    fixed = {
        "name": name,
        "namespace": gateway.namespace,
        "labels": labels | MANAGED,
        "ownerReferences": [owner | {"controller": True}],
    }
    return {
        entry: {
            "apiVersion": f"{kind.group}/{version}".lstrip("/"),
            "kind": kind.kind,
            "metadata": _without_nulls(merged(part_of(wanted.patches, entry, "metadata"), fixed)),
            **bodies[entry],
        }
        for entry, (kind, version) in KINDS.items()
        if entry in bodies
    }


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(entry) for name, entry in value.items() if entry is not None}
    return [_without_nulls(entry) for entry in value] if isinstance(value, list) else value


def _spec(wanted: Infrastructure, entry: str) -> Patch:
    spec: Patch = _without_nulls(part_of(wanted.patches, entry, "spec"))
    return spec


def _service_spec(wanted: Infrastructure) -> Object:
    spec: Object = _spec(wanted, SERVICE) | {"type": wanted.service_type}
    patches, opened = spec.get("ports", {}), list(wanted.ports)
    # A Service must have a port, and to delete it would give up its address.
    if not opened or f"{ports.PROXY_READINESS}/TCP" in patches:
        opened.insert(0, (ports.PROXY_READINESS, "TCP"))  # AWS's classic load balancer checks the first port.
    spec["ports"] = [
        {"name": f"{protocol.lower()}-{port}"}
        | {name: value for name, value in patches.get(f"{port}/{protocol}", {}).items() if value}
        | {"port": port, "targetPort": port, "protocol": protocol}
        for port, protocol in opened
    ]
    if wanted.addresses:
        spec["loadBalancerIP"] = wanted.addresses[0]
    # Kubernetes refuses these, and they may be the class's defaults for Gateways of another type.
    refused = [] if wanted.service_type == "LoadBalancer" else [*_ONLY_FOR_LOAD_BALANCERS]
    if wanted.service_type == "ClusterIP":
        refused.append("externalTrafficPolicy")
        for port in spec["ports"]:
            port.pop("nodePort", None)
    return {name: value for name, value in spec.items() if name not in refused}


def _deployment_spec(
    wanted: Infrastructure,
    template: Template,
    namespace: NamespaceDefaults,
    labels: dict[str, str],
    selector: dict[str, str],
) -> Object:
    """It names no listener's port, so that an edit to one restarts no pod."""
    spec = _spec(wanted, DEPLOYMENT)
    if AUTOSCALER in wanted.patches:
        spec.pop("replicas", None)  # The two would undo each other's work.
    if part_of(spec, "strategy").get("type") != "Recreate":
        spec = merged({"strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}}}, spec)
    proxy = {
        "name": PROXY_CONTAINER,
        "image": AUTO_IMAGE,
        "resources": _resources(wanted, part_of(spec, "template", "metadata", "annotations")).requirements,
        "readinessProbe": {"periodSeconds": 1, "failureThreshold": 6},
    }
    fixed = {
        "metadata": {"labels": labels | selector, "annotations": {TEMPLATES: "gateway"}},
        "spec": {
            "serviceAccountName": wanted.name,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [proxy],
        },
    }
    pod = inject(merged(part_of(spec, "template"), fixed), template, namespace, workload=wanted.name).pod
    return spec | {"selector": {"matchLabels": selector}, "template": pod}


def _resources(wanted: Infrastructure, annotations: dict[str, str]) -> Resources:
    container = part_of(wanted.patches, DEPLOYMENT, "spec", "template", "spec", "containers", PROXY_CONTAINER)
    has_no_limits = part_of(container, "resources").get("limits", {}) is None
    defaults = Resources.read("the default resources", _REQUESTS, {} if has_no_limits else _LIMITS)
    return Override(container).resources.over(read_settings(annotations).resources.over(defaults))
