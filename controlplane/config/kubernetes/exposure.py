"""The fields of a Service that kube-proxy acts on, for one that is handed to a provider of ours instead."""

from typing import Annotated, Any, Literal

from msgspec import field
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema.scalars import IpAddress, Port, between
from controlplane.config.schema.spec import IfBroken, PartialSpec, decode
from controlplane.model.balancer import ProviderName, Transport
from controlplane.model.value import Value

LABEL = "service.kubernetes.io/service-proxy-name"
AFFINITY_SECONDS = 10_800  # The API server writes this where a Service has no timeout.
_PROVIDERS = (ProviderName.NODE, ProviderName.OVN)


class ExposedPort(Value, frozen=True):
    position: int
    name: str
    transport: Transport
    number: int
    target: int | str
    node_port: int


class Exposure(Value, frozen=True):
    """`takes_published` says that the addresses in its status are served too."""

    provider: ProviderName
    ports: tuple[ExposedPort, ...]
    external_addresses: tuple[str, ...]
    takes_published: bool
    is_local_inside: bool
    is_local_outside: bool
    affinity_seconds: int
    health_port: int


class _ExposedPortSpec(PartialSpec, frozen=True):
    node_port: Annotated[Port | None, IfBroken("the node port is left out")] = None


class _ClientIp(PartialSpec, frozen=True):
    timeout_seconds: Annotated[int, between(1, 86_400)] = AFFINITY_SECONDS


class _AffinityConfig(PartialSpec, frozen=True):
    client_ip: _ClientIp = field(name="clientIP", default=_ClientIp())


class _ExposureSpec(PartialSpec, frozen=True):
    ports: tuple[_ExposedPortSpec, ...] = ()
    external_ips: Annotated[tuple[IpAddress, ...], IfBroken("the address is left out")] = field(
        name="externalIPs", default=()
    )
    external_traffic_policy: Literal["Cluster", "Local"] = "Cluster"
    session_affinity_config: _AffinityConfig = _AffinityConfig()
    health_check_node_port: Annotated[int, between(0, 65_535)] = 0
    load_balancer_source_ranges: tuple[str, ...] = ()


def provider_of(raw: dict[str, Any], report: Report) -> ProviderName | None:
    labels = raw["metadata"].get("labels")
    name = labels.get(LABEL) if isinstance(labels, dict) else None
    if name not in _PROVIDERS and str(name).startswith("meshctl"):
        message = f"there is no provider {name!r:.80}, and kube-proxy leaves the Service alone"
        report.add(Code.MISSING_PROVIDER, ("metadata", "labels", LABEL), message, f"use {' or '.join(_PROVIDERS)}")
    return ProviderName(name) if name in _PROVIDERS else None


def external_addresses(written: object, report: Report) -> tuple[str, ...]:
    has_some = isinstance(written, dict) and "externalIPs" in written
    return decode(_ExposureSpec, written, ("spec",), report).external_ips if has_some else ()


def exposure(provider: ProviderName, written: dict[str, Any], ports: list[ExposedPort], report: Report) -> Exposure:
    """`ports` lack their node ports."""
    spec = decode(_ExposureSpec, written, ("spec",), report)
    has_node_ports = written.get("type") in ("NodePort", "LoadBalancer")
    if spec.health_check_node_port and provider is not ProviderName.NODE:
        message = f"{provider} does not support this; nothing answers on the port"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("healthCheckNodePort"), message)
    is_restricted = bool(spec.load_balancer_source_ranges or "load_balancer_source_ranges" in spec.broken)
    if is_restricted:
        message = "meshctl does not support this; the load balancer's own addresses are not served"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("loadBalancerSourceRanges"), message)
    for port in (each for each in spec.ports if each.node_port and not has_node_ports):
        report.add(Code.NO_EFFECT, port.at("nodePort"), "this type of Service has no node ports", "set type: NodePort")
    node_ports = [(each.node_port or 0) if has_node_ports else 0 for each in spec.ports]
    has_affinity = written.get("sessionAffinity") == "ClientIP"
    return Exposure(
        provider=provider,
        ports=tuple(replace(each, node_port=node_ports[each.position]) for each in ports),
        external_addresses=spec.external_ips,
        takes_published=written.get("type") == "LoadBalancer" and not is_restricted,
        is_local_inside=written.get("internalTrafficPolicy") == "Local",
        is_local_outside=spec.external_traffic_policy == "Local",
        affinity_seconds=spec.session_affinity_config.client_ip.timeout_seconds if has_affinity else 0,
        health_port=spec.health_check_node_port,
    )
