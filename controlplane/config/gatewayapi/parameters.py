"""The ConfigMap that a `parametersRef` names: Istio's patches of a Gateway's objects, cut down to what is safe.

meshctl may make any pod and the author of a Gateway may not, so only the fields that are declared here pass.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import field

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import (
    NARROWS,
    REQUIRED,
    Invalid,
    ListOf,
    NotSupported,
    Scalar,
    Shape,
    SubsetSpec,
    decode,
    fields,
    likely_field,
)
from controlplane.config.schema.yaml_text import YAML_MAP

Patch = dict[str, Any]
ServiceType = Literal["LoadBalancer", "NodePort", "ClusterIP"]

DEPLOYMENT, SERVICE, ACCOUNT = "deployment", "service", "serviceAccount"
AUTOSCALER, DISRUPTION_BUDGET = "horizontalPodAutoscaler", "podDisruptionBudget"
PROXY_CONTAINER = "istio-proxy"
UNUSABLE = "the proxies are left as they are"

# Kubernetes' own structures, which give no access to anything. The API server checks them.
_Map = Annotated[object, Scalar("object")]
_Share = Annotated[object, Scalar("int-or-string")]
_Amounts = dict[str, Annotated[object, Scalar("number-or-string")]]
_NotForGateways = Annotated[
    object, NotSupported(hint="run a gateway of your own, and name its Service in the Gateway's spec.addresses")
]


class _Metadata(SubsetSpec, frozen=True):
    labels: dict[str, str] = {}
    annotations: Annotated[dict[str, str], NARROWS] = {}  # They make a load balancer internal.


class _Object(SubsetSpec, frozen=True):
    metadata: Annotated[_Metadata, NARROWS] = _Metadata()


class _Resources(SubsetSpec, frozen=True):
    requests: _Amounts = {}
    limits: _Amounts = {}


class _Container(SubsetSpec, frozen=True):
    name: Annotated[str, REQUIRED] = ""
    resources: _Resources = _Resources()
    image: _NotForGateways = None
    command: _NotForGateways = None
    args: _NotForGateways = None
    env: _NotForGateways = None
    volume_mounts: _NotForGateways = None


class _PodTerm(SubsetSpec, frozen=True):
    """It has no namespaces, since anti-affinity would also keep their pods off the gateway's nodes."""

    label_selector: _Map = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _PreferredPodTerm(SubsetSpec, frozen=True):
    weight: int = 0
    pod_affinity_term: _PodTerm = _PodTerm()


class _PodAntiAffinity(SubsetSpec, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[_PodTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[_PreferredPodTerm, ...] = ()


class _Affinity(SubsetSpec, frozen=True):
    node_affinity: _Map = None
    pod_affinity: _Map = None
    pod_anti_affinity: _PodAntiAffinity = _PodAntiAffinity()


class _PodSpec(SubsetSpec, frozen=True):
    containers: tuple[_Container, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[_Map, ...] = ()
    topology_spread_constraints: tuple[_Map, ...] = ()
    termination_grace_period_seconds: Annotated[int, scalars.between(0, 3600)] = 0
    priority_class_name: str = ""
    init_containers: _NotForGateways = None
    volumes: _NotForGateways = None
    service_account_name: _NotForGateways = None
    security_context: _NotForGateways = None
    host_network: _NotForGateways = None


class _PodTemplate(_Object, frozen=True):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(SubsetSpec, frozen=True):
    replicas: scalars.Count = 0
    strategy: _Map = None
    min_ready_seconds: scalars.Count = 0
    progress_deadline_seconds: scalars.Count = 0
    revision_history_limit: scalars.Count = 0
    template: _PodTemplate = _PodTemplate()


class _Deployment(_Object, frozen=True):
    spec: _DeploymentSpec = _DeploymentSpec()


class _ServicePort(SubsetSpec, frozen=True):
    port: Annotated[scalars.Port, REQUIRED] = 0
    protocol: Literal["TCP", "UDP"] = "TCP"
    name: scalars.OptionalDnsLabel = ""
    node_port: scalars.Port = 0
    app_protocol: str = ""
    directive: Literal["", "delete"] = field(name="$patch", default="")


class _ServiceSpec(SubsetSpec, frozen=True):
    type: Annotated[ServiceType, NARROWS] = "LoadBalancer"
    ports: tuple[_ServicePort, ...] = ()
    external_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    internal_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    traffic_distribution: str = ""
    session_affinity: Literal["None", "ClientIP"] = "None"
    session_affinity_config: _Map = None
    ip_families: tuple[Literal["IPv4", "IPv6"], ...] = ()
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] = "SingleStack"
    allocate_load_balancer_node_ports: bool = True
    load_balancer_class: Annotated[str, NARROWS] = ""
    load_balancer_ip: scalars.IpAddress = field(name="loadBalancerIP", default="")
    load_balancer_source_ranges: Annotated[tuple[scalars.Subnet, ...], NARROWS] = ()
    # With it, a Service takes the cluster's traffic to any address at all.
    external_ips: _NotForGateways = field(name="externalIPs", default=None)


class _Service(_Object, frozen=True):
    spec: Annotated[_ServiceSpec, NARROWS] = _ServiceSpec()


class _AutoscalerSpec(SubsetSpec, frozen=True):
    min_replicas: scalars.Count = 0
    max_replicas: scalars.Count = 0
    metrics: tuple[_Map, ...] = ()
    behavior: _Map = None


class _Autoscaler(_Object, frozen=True):
    spec: _AutoscalerSpec = _AutoscalerSpec()


class _DisruptionBudgetSpec(SubsetSpec, frozen=True):
    min_available: _Share = None
    max_unavailable: _Share = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "AlwaysAllow"


class _DisruptionBudget(_Object, frozen=True):
    spec: _DisruptionBudgetSpec = _DisruptionBudgetSpec()


_SPECS: dict[str, type[_Object]] = {
    DEPLOYMENT: _Deployment,
    SERVICE: _Service,
    ACCOUNT: _Object,
    AUTOSCALER: _Autoscaler,
    DISRUPTION_BUDGET: _DisruptionBudget,
}


def read_patches(entries: Mapping[str, str], report: Report) -> dict[str, Patch]:
    """Each entry's patch. Containers and ports become maps, by name and by `PORT/PROTOCOL`, so that they merge.

    If an error is reported, the result must not be used.
    """
    patches = {}
    for name, text in entries.items():
        if name not in _SPECS:
            likely = likely_field(name, _SPECS)
            hint = f"did you mean {likely}?" if likely else f"the entries are {', '.join(_SPECS)}"
            report.add(Code.INVALID_FIELD, (name,), f"there is no such entry; {UNUSABLE}", hint)
            continue
        try:
            written = YAML_MAP.convert(text)
        except Invalid as error:
            report.add(Code.INVALID_FIELD, (name,), f"{error}; {UNUSABLE}", error.hint)
            continue
        if not decode(_SPECS[name], written, (name,), report, UNUSABLE).broken:
            patches[name] = _declared(_SPECS[name], written)
    pod = part_of(patches, DEPLOYMENT, "spec", "template", "spec")
    if "containers" in pod:
        pod["containers"] = _proxy_alone(pod["containers"] or [], report)
    if ports := (service := part_of(patches, SERVICE, "spec")).pop("ports", None):
        service["ports"] = {
            f"{port['port']}/{port.get('protocol') or 'TCP'}": None if port.pop("$patch", "") else port
            for port in ports
        }
    return patches


def _declared(shape: Shape, raw: Any) -> Any:
    if isinstance(shape, type) and isinstance(raw, dict):
        shapes = {name: own.shape for name, own in fields(shape).items() if not isinstance(own.shape, NotSupported)}
        return {name: _declared(shapes[name], entry) for name, entry in raw.items() if name in shapes}
    if isinstance(shape, ListOf) and isinstance(raw, list):
        return [_declared(shape.item, entry) for entry in raw]
    return raw


def _proxy_alone(containers: list[Patch], report: Report) -> Patch:
    for position, container in enumerate(containers):
        if container["name"] != PROXY_CONTAINER:
            path = (DEPLOYMENT, "spec", "template", "spec", "containers", position)
            message = f"the pods have no container but {PROXY_CONTAINER}; this one is ignored"
            report.add(Code.UNSUPPORTED_FIELD, path, message, "remove it")
    return {PROXY_CONTAINER: merged(*(own for own in containers if own["name"] == PROXY_CONTAINER))}


def part_of(patch: Patch, *steps: str) -> Patch:
    """The map at this path, or an empty one."""
    for step in steps:
        patch = patch.get(step) or {}
    return patch


def merged(*patches: Patch) -> Patch:
    """Later patches win, and maps are merged. A null stays, so that it also removes a default that is added later."""
    result: Patch = {}
    for name, value in (entry for patch in patches for entry in patch.items()):
        earlier = result.get(name)
        result[name] = merged(earlier if isinstance(earlier, dict) else {}, value) if isinstance(value, dict) else value
    return result
