"""The shape of an installation's values. It checks them in `meshctl install`, and generates the chart's schema.

The defaults are in the chart's values.yaml. REQUIRED marks those that `null` may not remove.
"""

from typing import Annotated, Literal

from msgspec import field

from controlplane import ports
from controlplane.config.mesh.mesh_config import MeshSpec
from controlplane.config.mesh.provider_settings import OvnSpec, PoolSpec
from controlplane.config.schema import scalars
from controlplane.config.schema.scalars import DnsLabel, Port, between, matching
from controlplane.config.schema.spec import REQUIRED, Invalid, Scalar, Spec
from controlplane.injection.defaults import ANNOTATIONS_WITH_DEFAULTS
from meshctl.arguments import IMAGE_PATTERN

_QUANTITY = matching(r"[+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+|[KMGTPE]i|[numkMGTPE])?", "such as 500m or 1Gi")
_WHOLE_UNITS = matching("(?:[0-9]+[hms])+", "a duration such as 24h")
_UNPRIVILEGED = between(ports.FIRST_UNPRIVILEGED, 65535)
_TAKEN_PORTS = (ports.XDS_PLAINTEXT, ports.XDS_TLS, ports.MONITORING)


def _webhook_port(number: int) -> int:
    if number in _TAKEN_PORTS:
        raise Invalid(f"the control plane uses port {number} for something else", "choose another, such as 10250")
    return int(_UNPRIVILEGED.convert(number))


def _lifetime(text: str) -> str:
    if scalars.duration(_WHOLE_UNITS.convert(text)) < 10 * 10**9:
        raise Invalid(f"{text} is too short", "write 10s or more")
    return text


def _or_number(text: Scalar) -> Scalar:
    return text._replace(json_type="number-or-string", convert=lambda amount: text.convert(str(amount)))


_WEBHOOK_PORT = Scalar("integer", _webhook_port, keywords=(*_UNPRIVILEGED.keywords, ("not", {"enum": _TAKEN_PORTS})))
_Switch = Annotated[bool, REQUIRED]
_Image = Annotated[str, matching(IMAGE_PATTERN, "an image, such as team/meshctl:1.0"), REQUIRED]
_Quantity = Annotated[str, _or_number(_QUANTITY)]
_UserId = Annotated[int, between(1, scalars.MAX_INT32)]
_Positive = Annotated[int, between(1, scalars.MAX_INT32)]
_Share = Annotated[str, _or_number(matching("[0-9]+%?", "a count or a percentage"))]
_EnvoyLogLevel = Annotated[Literal["trace", "debug", "info", "warning", "error", "critical", "off"], REQUIRED]
# Kubernetes' own structures, which the API server checks.
_Map = dict[str, object]
_Texts = dict[str, str]


class _Amounts(Spec, frozen=True):
    cpu: _Quantity | None = None
    memory: _Quantity | None = None
    ephemeral_storage: _Quantity | None = field(name="ephemeral-storage", default=None)


class _Resources(Spec, frozen=True):
    requests: _Amounts | None = None
    limits: _Amounts | None = None


class _Toleration(Spec, frozen=True):
    key: str = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int = 0


class _Pods(Spec, frozen=True):
    resources: _Resources | None = None
    pod_labels: _Texts = {}
    pod_annotations: _Texts = {}
    node_selector: _Texts = {}
    tolerations: tuple[_Toleration, ...] = ()
    affinity: _Map = {}
    priority_class_name: str = ""


class _DaemonSet(_Pods, frozen=True):
    enabled: _Switch = False


class _Autoscaling(Spec, frozen=True):
    enabled: _Switch = False
    min_replicas: Annotated[_Positive, REQUIRED] = 1
    max_replicas: Annotated[_Positive, REQUIRED] = 1
    cpu: _Positive | None = field(name="targetCPUUtilizationPercentage", default=None)
    memory: _Positive | None = field(name="targetMemoryUtilizationPercentage", default=None)


class _DisruptionBudget(Spec, frozen=True):
    enabled: _Switch = False
    min_available: _Share | None = None
    max_unavailable: _Share | None = None


class _Deployment(_Pods, frozen=True):
    replicas: scalars.Count | None = None
    autoscaling: Annotated[_Autoscaling, REQUIRED] = _Autoscaling()
    pod_disruption_budget: Annotated[_DisruptionBudget, REQUIRED] = _DisruptionBudget()
    topology_spread_constraints: tuple[_Map, ...] = ()
    user_id: _UserId | None = None


class _ControlPlane(_Deployment, frozen=True):
    webhook_port: Annotated[int, _WEBHOOK_PORT, REQUIRED] = 0
    log_level: Annotated[Literal["debug", "info", "warning", "error"], REQUIRED] = "info"
    certificate_lifetime: Annotated[str, _WHOLE_UNITS._replace(convert=_lifetime), REQUIRED] = ""


class _Sidecar(Spec, frozen=True):
    resources: _Resources | None = None
    init_resources: _Resources | None = None
    log_level: _EnvoyLogLevel = "warning"
    user_id: _UserId | None = None
    # `read_defaults` checks them, with better hints than a schema can give.
    annotations: dict[Annotated[str, Scalar("string", keywords=(("enum", ANNOTATIONS_WITH_DEFAULTS),))], str] = {}


class _ServicePort(Spec, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""
    port: Annotated[Port, REQUIRED] = 0
    target_port: Port | None = None
    node_port: Port | None = None
    protocol: Literal["TCP"] = "TCP"
    app_protocol: str = ""


class _Service(Spec, frozen=True):
    type: Literal["", "ClusterIP", "NodePort", "LoadBalancer"] = ""
    labels: _Texts = {}
    annotations: _Texts = {}
    status_port: _Switch = True
    ports: Annotated[tuple[_ServicePort, ...], REQUIRED] = ()
    external_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    external_ips: tuple[scalars.IpAddress, ...] = field(name="externalIPs", default=())
    load_balancer_ip: scalars.IpAddress | None = field(name="loadBalancerIP", default=None)
    load_balancer_class: str = ""
    load_balancer_source_ranges: tuple[scalars.Subnet, ...] = ()
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] = "SingleStack"


class GatewayValues(_Deployment, frozen=True):
    enabled: _Switch = True
    namespace: scalars.OptionalDnsLabel = ""
    service: Annotated[_Service, REQUIRED] = _Service()
    concurrency: Annotated[int, between(1, 256), REQUIRED] = 1
    log_level: _EnvoyLogLevel = "warning"
    volumes: tuple[_Map, ...] = ()
    volume_mounts: tuple[_Map, ...] = ()


class _Capture(_DaemonSet, frozen=True):
    netns_dir: Annotated[str, matching("/[-/._A-Za-z0-9]+", "an absolute path"), REQUIRED] = ""


class _NodeProvider(_DaemonSet, frozen=True):
    user_id: Annotated[_UserId, REQUIRED] = 1


class _HaproxyProvider(_DaemonSet, frozen=True):
    settings: PoolSpec | None = None
    update_strategy: Annotated[Literal["OnDelete", "RollingUpdate"], REQUIRED] = "OnDelete"


class _OvnProvider(Spec, frozen=True):
    settings: OvnSpec | None = None


class _Providers(Spec, frozen=True):
    node: Annotated[_NodeProvider, REQUIRED] = _NodeProvider()
    haproxy: Annotated[_HaproxyProvider, REQUIRED] = _HaproxyProvider()
    ovn: Annotated[_OvnProvider, REQUIRED] = _OvnProvider()


class _Monitoring(Spec, frozen=True):
    pod_monitors: _Switch = False
    prometheus_rule: _Switch = False
    labels: _Texts = {}


class _PullSecret(Spec, frozen=True):
    name: Annotated[str, matching("[a-z0-9][-a-z0-9.]{0,252}", "a Secret's name"), REQUIRED] = ""


# It is a Service's name too. Up to 61 characters, since `meshctl-` may replace a leading `istio-`.
_GatewayName = Annotated[str, matching("[a-z]([-a-z0-9]{0,59}[a-z0-9])?", "a name of lower-case letters, digits and -")]


class ValuesSpec(Spec, frozen=True):
    image: _Image = ""
    envoy_image: _Image = ""
    image_pull_policy: Annotated[Literal["Always", "IfNotPresent", "Never"], REQUIRED] = "IfNotPresent"
    image_pull_secrets: tuple[_PullSecret, ...] = ()
    crds: _Switch = True
    beside_istio: _Switch = False
    iptables: Annotated[Literal["auto", "nft", "legacy"], REQUIRED] = "auto"
    mesh_config: MeshSpec | None = None
    jwks_roots: str = ""
    control_plane: Annotated[_ControlPlane, REQUIRED] = _ControlPlane()
    sidecar: Annotated[_Sidecar, REQUIRED] = _Sidecar()
    capture: Annotated[_Capture, REQUIRED] = _Capture()
    gateways: dict[_GatewayName, GatewayValues] = {}
    gateway_defaults: Annotated[GatewayValues, REQUIRED] = GatewayValues()
    deploy_gateways: _Switch = True
    providers: Annotated[_Providers, REQUIRED] = _Providers()
    monitoring: Annotated[_Monitoring, REQUIRED] = _Monitoring()
