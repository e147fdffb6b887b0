"""Service. The fields that kube-proxy acts on are kept only if it is handed to one of our providers instead."""

from enum import Enum, auto
from typing import Annotated, Any, Literal

from msgspec import field
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import SERVICE_ENTRY, ObjectKey
from controlplane.config.kubernetes.reported import Reported, reported
from controlplane.config.kubernetes.traffic_distribution import TrafficDistribution, service_distribution
from controlplane.config.meta import Meta, Visibility, annotations_of
from controlplane.config.schema import scalars
from controlplane.config.schema import spec as schema
from controlplane.model.balancer import ProviderName, Transport
from controlplane.model.names import is_ipv6
from controlplane.model.value import Labels, Value

LABEL = "service.kubernetes.io/service-proxy-name"
AFFINITY_SECONDS = 10_800  # The API server writes this where a Service has no timeout.
_PROVIDERS = (ProviderName.NODE, ProviderName.OVN)
_EXPORT_TO = "networking.istio.io/exportTo"
_NO_PORT_TRANSLATION = "experimental.istio.io/disable-gateway-port-translation"
_LEFT_OUT = schema.IfBroken("the Service is left out")
_ADDRESS_LEFT_OUT = schema.IfBroken("the address is left out")
_NEVER_HTTP = {25, 53, 3306, 27017}  # SMTP, DNS, MySQL and MongoDB, where detection would only add delay.


class Protocol(Enum):
    HTTP1 = auto()
    HTTP2 = auto()
    GRPC_WEB = auto()
    TLS = auto()
    TCP = auto()
    DETECTED = auto()

    @property
    def is_http(self) -> bool:
        return self in (Protocol.HTTP1, Protocol.HTTP2, Protocol.GRPC_WEB)

    @property
    def is_opaque(self) -> bool:
        return self in (Protocol.TLS, Protocol.TCP)


PROTOCOLS = {
    **dict.fromkeys(["http", "http_proxy", "kubernetes.io/ws"], Protocol.HTTP1),
    **dict.fromkeys(["http2", "grpc", "kubernetes.io/h2c"], Protocol.HTTP2),
    "grpc-web": Protocol.GRPC_WEB,
    **dict.fromkeys(["tls", "https", "kubernetes.io/wss"], Protocol.TLS),
    **dict.fromkeys(["tcp", "mongo", "mysql", "redis"], Protocol.TCP),
}


def _protocol_name(text: str) -> str:
    if text.lower() not in (*PROTOCOLS, "udp", ""):
        raise schema.Invalid(f"{text!r:.80} is not a protocol", "use one of HTTP, HTTP2, GRPC, HTTPS, TLS and TCP")
    return text.lower()


ProtocolName = Annotated[str, schema.Scalar("string", _protocol_name)]


class ExposedPort(Value, frozen=True):
    position: int
    name: str
    transport: Transport
    number: int
    target: int | str
    node_port: int


class Exposure(Value, frozen=True):
    """How a provider exposes a Service. `takes_published` says that the addresses in its status are served too."""

    provider: ProviderName
    ports: tuple[ExposedPort, ...]
    external_addresses: tuple[str, ...]
    takes_published: bool
    is_local_inside: bool
    is_local_outside: bool
    affinity_seconds: int
    health_port: int


class _ExposedPortSpec(schema.PartialSpec, frozen=True):
    node_port: Annotated[scalars.Port | None, schema.IfBroken("the node port is left out")] = None


class _ClientIp(schema.PartialSpec, frozen=True):
    timeout_seconds: Annotated[int, scalars.between(1, 86_400)] = AFFINITY_SECONDS


class _AffinityConfig(schema.PartialSpec, frozen=True):
    client_ip: _ClientIp = field(name="clientIP", default=_ClientIp())


class _ExposureSpec(schema.PartialSpec, frozen=True):
    ports: tuple[_ExposedPortSpec, ...] = ()
    external_ips: Annotated[tuple[scalars.IpAddress, ...], _ADDRESS_LEFT_OUT] = field(name="externalIPs", default=())
    external_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    session_affinity_config: _AffinityConfig = _AffinityConfig()
    health_check_node_port: Annotated[int, scalars.between(0, 65_535)] = 0
    load_balancer_source_ranges: tuple[str, ...] = ()


def _labels(raw: dict[str, Any]) -> dict[str, Any]:
    written = raw["metadata"].get("labels")
    return written if isinstance(written, dict) else {}


def translates_gateway_ports(raw: dict[str, Any]) -> bool:
    """As in Istio, the label's value does not matter."""
    return _NO_PORT_TRANSLATION not in _labels(raw)


def provider_of(raw: dict[str, Any], report: Report) -> ProviderName | None:
    name = _labels(raw).get(LABEL)
    if name not in _PROVIDERS and str(name).startswith("meshctl"):
        message = f"there is no provider {name!r:.80}, and kube-proxy leaves the Service alone"
        report.add(Code.MISSING_PROVIDER, ("metadata", "labels", LABEL), message, f"use {' or '.join(_PROVIDERS)}")
    return ProviderName(name) if name in _PROVIDERS else None


def _external_addresses(written: object, key: ObjectKey) -> tuple[str, ...]:
    has_some = isinstance(written, dict) and "externalIPs" in written
    return schema.decode(_ExposureSpec, written, ("spec",), Report(key)).external_ips if has_some else ()


def exposure(provider: ProviderName, written: dict[str, Any], ports: list[ExposedPort], report: Report) -> Exposure:
    """The exposure of a Service. `ports` lack their node ports."""
    spec = schema.decode(_ExposureSpec, written, ("spec",), report)
    has_node_ports = written.get("type") in ("NodePort", "LoadBalancer")
    if spec.health_check_node_port and provider is not ProviderName.NODE:
        message = f"{provider} does not support this; nothing answers on the port"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("healthCheckNodePort"), message, f"use {ProviderName.NODE}")
    is_restricted = bool(spec.load_balancer_source_ranges or "load_balancer_source_ranges" in spec.broken)
    if is_restricted:
        message = "meshctl does not support this; the load balancer's own addresses are not served"
        hint = "restrict the sources in a firewall and remove this field, or leave the Service to kube-proxy"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("loadBalancerSourceRanges"), message, hint)
    for port in (port for port in spec.ports if port.node_port and not has_node_ports):
        report.add(Code.NO_EFFECT, port.at("nodePort"), "this type of Service has no node ports", "set type: NodePort")
    node_ports = [(port.node_port or 0) if has_node_ports else 0 for port in spec.ports]
    has_affinity = written.get("sessionAffinity") == "ClientIP"
    return Exposure(
        provider=provider,
        ports=tuple(replace(port, node_port=node_ports[port.position]) for port in ports),
        external_addresses=spec.external_ips,
        takes_published=written.get("type") == "LoadBalancer" and not is_restricted,
        is_local_inside=written.get("internalTrafficPolicy") == "Local",
        is_local_outside=spec.external_traffic_policy == "Local",
        affinity_seconds=spec.session_affinity_config.client_ip.timeout_seconds if has_affinity else 0,
        health_port=spec.health_check_node_port,
    )


class Resolution(Enum):
    """Where a host's endpoints come from, in a ServiceEntry's words. A Kubernetes Service's is STATIC."""

    NONE = auto()
    STATIC = auto()
    DNS = auto()
    DNS_ROUND_ROBIN = auto()
    DYNAMIC_DNS = auto()


class ServicePort(Value, frozen=True):
    position: int
    name: str
    number: int
    target: int | str
    protocol: Protocol
    has_target: bool = False  # Of a ServiceEntry: whether `target` is written.


class Service(Value, frozen=True, cache_hash=True):
    """A Kubernetes Service, or one host of a ServiceEntry and of any others that are `merged` into it.

    `servers` are names that its servers' certificates have. Where entries are merged, `by_port` has each port's own.
    """

    meta: Meta
    host: str
    ports: tuple[ServicePort, ...]
    addresses: tuple[str, ...]
    visibility: Visibility
    selector: Labels = frozenset()
    is_headless: bool = False
    external_name: str = ""
    prefers_ipv6: bool = False
    has_client_affinity: bool = False
    publishes_unready: bool = False
    resolution: Resolution = Resolution.STATIC
    subnets: tuple[str, ...] = ()
    is_outside_mesh: bool = False
    servers: tuple[str, ...] = ()
    merged: tuple[ObjectKey, ...] = ()
    exposure: Exposure | None = None
    reported: Reported = Reported()
    external_addresses: tuple[str, ...] = ()
    is_node_local: bool = False
    distribution: TrafficDistribution | None = None
    translates_gateway_ports: bool = True
    is_load_balancer: bool = False
    by_port: tuple[tuple[int, "Service"], ...] = ()
    udp_ports: tuple[ServicePort, ...] = ()  # No sidecar captures these.

    @property
    def is_entry(self) -> bool:
        return self.meta.key.is_a(SERVICE_ENTRY)

    def port(self, number: int) -> ServicePort | None:
        return next((port for port in self.ports if port.number == number), None)

    def udp_port(self, number: int) -> ServicePort | None:
        return next((port for port in self.udp_ports if port.number == number), None)

    def on_port(self, number: int) -> "Service":
        """The host with the resolution, the addresses and the endpoints that it has for one port."""
        return dict(self.by_port).get(number, self) if self.by_port else self


def _target_port(value: int | str) -> int | str:
    target: int | str = (scalars.between(0, 65535) if isinstance(value, int) else scalars.DNS_LABEL).convert(value)
    return target


_ClusterIp = Annotated[
    str, schema.Scalar("string", lambda text: text if text in ("", "None") else scalars.ip_address(text))
]


class _ServicePortSpec(schema.Spec, frozen=True):
    name: scalars.OptionalDnsLabel = ""
    port: Annotated[scalars.Port, schema.REQUIRED] = 0
    target_port: Annotated[int | str, schema.Scalar("int-or-string", _target_port)] = 0
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    app_protocol: str = ""
    node_port: schema.Irrelevant = None


class _ServiceSpec(schema.Spec, frozen=True):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"] = "ClusterIP"
    ports: Annotated[tuple[_ServicePortSpec, ...], schema.IfBroken("the port is left out")] = ()
    selector: Annotated[dict[str, str], _LEFT_OUT] = {}
    cluster_ip: Annotated[_ClusterIp, _ADDRESS_LEFT_OUT] = field(name="clusterIP", default="")
    cluster_ips: Annotated[tuple[_ClusterIp, ...], _ADDRESS_LEFT_OUT] = field(name="clusterIPs", default=())
    ip_families: tuple[Literal["IPv4", "IPv6"], ...] = ()
    external_name: Annotated[scalars.HostName, _LEFT_OUT] = ""
    session_affinity: Literal["None", "ClientIP"] = "None"
    publish_not_ready_addresses: bool = False
    internal_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    traffic_distribution: str = ""
    # Affinity is by hash and never expires, so it lasts at least as long as any timeout set here.
    session_affinity_config: schema.Irrelevant = None
    ip_family_policy: schema.Irrelevant = None
    external_ips: schema.Irrelevant = field(name="externalIPs", default=None)
    external_traffic_policy: schema.Irrelevant = None
    health_check_node_port: schema.Irrelevant = None
    allocate_load_balancer_node_ports: schema.Irrelevant = None
    load_balancer_class: schema.Irrelevant = None
    load_balancer_ip: schema.Irrelevant = field(name="loadBalancerIP", default=None)
    load_balancer_source_ranges: schema.Irrelevant = None


class _ServiceAnnotations(schema.Spec, frozen=True):
    export_to: scalars.ExportTo = field(name=_EXPORT_TO, default=())


def declared_protocol(text: str) -> Protocol | None:
    """The protocol that a port's `appProtocol` or name declares."""
    written = text.lower()
    return PROTOCOLS.get("grpc-web" if written.startswith("grpc-web") else written.partition("-")[0])


def _ports(spec: _ServiceSpec, report: Report) -> tuple[ServicePort, ...]:
    ports: dict[int, ServicePort] = {}
    for position, port in enumerate(spec.ports):
        if port.broken or port.protocol != "TCP":  # Only TCP is captured.
            continue
        if port.port in ports:
            message = f"port {port.port} is listed twice; the first is used"
            report.add(Code.INVALID_FIELD, port.at("port"), message, "remove one, or give it another number")
        elif any(port.name == other.name for other in ports.values()):
            message = "endpoints are matched to ports by name, and another port has this one; the port is left out"
            report.add(Code.INVALID_FIELD, port.at("name"), message, "give each port a name of its own")
        else:
            undeclared = Protocol.TCP if port.port in _NEVER_HTTP else Protocol.DETECTED
            protocol = declared_protocol(port.app_protocol or port.name) or undeclared
            ports[port.port] = ServicePort(position, port.name, port.port, port.target_port or port.port, protocol)
    return tuple(ports.values())


def _visibility(meta: Meta, raw: dict[str, Any], report: Report) -> Visibility:
    written = annotations_of(raw).get(_EXPORT_TO)
    names = [name.strip() for name in written.split(",") if name.strip()] if isinstance(written, str) else written
    spec = schema.decode(
        _ServiceAnnotations, {_EXPORT_TO: names}, ("metadata", "annotations"), report, "the entry is left out"
    )
    return Visibility.of(spec.export_to, bool(spec.broken), meta)


def _exposure(spec: _ServiceSpec, raw: dict[str, Any], report: Report) -> Exposure | None:
    if (provider := provider_of(raw, report)) is None or not isinstance(raw.get("spec"), dict):
        return None
    ports: dict[tuple[str, int], ExposedPort] = {}
    for position, port in enumerate(spec.ports):
        if port.protocol == "SCTP":
            message = "meshctl does not support SCTP; the port is not served"
            report.add(
                Code.UNSUPPORTED_FIELD, port.at("protocol"), message, "move it to a Service that kube-proxy serves"
            )
        elif not port.broken:
            exposed = ExposedPort(position, port.name, port.protocol, port.port, port.target_port or port.port, 0)
            ports.setdefault((port.protocol, port.port), exposed)
    return exposure(provider, raw["spec"], list(ports.values()), report)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Service | None:
    spec = schema.decode(_ServiceSpec, raw.get("spec") or {}, ("spec",), report)
    is_external = spec.type == "ExternalName"
    if spec.broken & {"selector", "external_name"}:
        return None
    if is_external and not spec.external_name:
        message = f"this field is required; {_LEFT_OUT.consequence}"
        report.add(
            Code.INVALID_FIELD, spec.at("externalName"), message, "write the DNS name that the Service stands for"
        )
        return None
    listed = () if is_external else dict.fromkeys((spec.cluster_ip, *spec.cluster_ips))
    addresses = tuple(address for address in listed if address not in ("", "None"))
    return Service(
        meta=meta,
        host=meta.qualify(meta.name),
        ports=_ports(spec, report),
        addresses=() if "None" in listed else addresses,
        visibility=_visibility(meta, raw, report),
        selector=frozenset(() if is_external else spec.selector.items()),
        is_headless="None" in listed,
        external_name=spec.external_name if is_external else "",
        prefers_ipv6=is_ipv6(addresses[0]) if addresses else spec.ip_families[:1] == ("IPv6",),
        has_client_affinity=spec.session_affinity == "ClientIP",
        publishes_unready=spec.publish_not_ready_addresses,
        exposure=_exposure(spec, raw, report),
        reported=reported(raw),
        external_addresses=_external_addresses(raw.get("spec"), meta.key),
        # To Kubernetes, the policy is about the cluster IP.
        is_node_local=spec.internal_traffic_policy == "Local" and not (is_external or "None" in listed),
        distribution=service_distribution(spec.traffic_distribution, raw, report),
        translates_gateway_ports=translates_gateway_ports(raw),
        udp_ports=tuple(
            ServicePort(position, port.name, port.port, port.target_port or port.port, Protocol.TCP)
            for position, port in enumerate(spec.ports)
            if port.protocol == "UDP" and not port.broken
        ),
        is_load_balancer=spec.type == "LoadBalancer",
    )
