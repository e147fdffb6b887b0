"""The fields of Istio's ProxyConfig, in the settings' `defaultConfig` and in a pod's annotations."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import field
from msgspec.structs import replace

from controlplane import ports
from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.proxy_config import Concurrency, ImageSpec, Variables, environment, only
from controlplane.config.mesh.proxy_headers import ProxyHeadersSpec, proxy_headers
from controlplane.config.mesh.proxy_stats import STATS_ANNOTATIONS, StatsMatcherSpec, annotated_stats, stats_matcher
from controlplane.config.mesh.proxy_tracing import TracingSpec, sampling
from controlplane.config.schema import scalars
from controlplane.config.schema import spec as schema
from controlplane.config.schema.proto_json import canonical
from controlplane.config.schema.spec import NotSupported, Spec
from controlplane.config.schema.yaml_text import YAML_MAP
from controlplane.model.proxy import CertificateHeader, Topology
from controlplane.model.proxy_config import ListenerConfig, ProxyConfig

ANNOTATION = "proxy.istio.io/config"
ANNOTATIONS = frozenset({ANNOTATION, *STATS_ANNOTATIONS})
_ANNOTATIONS = ("metadata", "annotations")
UNKNOWN_CLIENT = "the client's address is unknown, so rules that depend on it fail closed"
# What is left of `gatewayTopology` and its fields after a slip. An annotation without any of it sets no topology.
OF_TOPOLOGY = re.compile(r"(?i)gateway|topo|trusted|proxy_?proto|forward_?client")
_SECOND = 10**9
_LONGEST_DRAIN = 999_999

_OwnBootstrap = Annotated[object, NotSupported(hint="remove it; meshctl writes Envoy's bootstrap and command itself")]
_OwnControlPlane = Annotated[object, NotSupported(hint="remove it; a proxy calls the control plane that injected it")]
_PushesMetrics = Annotated[object, NotSupported(hint=f"scrape the proxy's port {ports.PROXY_METRICS} instead")]
_FIXED_PORT = "remove it; the proxy's own ports cannot be moved"


class _Present(Spec, frozen=True):
    """A setting that has no fields, and is written as `{}`."""


class TopologySpec(Spec, frozen=True):
    num_trusted_proxies: Annotated[int, scalars.between(0, 1000)] = 0
    forward_client_cert_details: Literal["UNDEFINED", CertificateHeader] = "UNDEFINED"
    proxy_protocol: _Present | None = None


class ProxyFieldsSpec(Spec, frozen=True):
    concurrency: Concurrency | None = None
    drain_duration: scalars.Duration | None = None
    termination_drain_duration: scalars.DurationOrZero | None = None
    proxy_stats_matcher: StatsMatcherSpec | None = None
    proxy_metadata: Annotated[Variables, schema.IfBroken("the variable is left out")] = {}
    tracing: TracingSpec | None = None
    # Under the default, `remoteIpBlocks` would judge the load balancer's address and not the client's.
    gateway_topology: Annotated[TopologySpec | None, schema.IfBroken(UNKNOWN_CLIENT)] = None
    proxy_headers: ProxyHeadersSpec = ProxyHeadersSpec()

    hold_application_until_proxy_starts: bool = True  # To wait does no harm to a pod that need not.
    image: ImageSpec = ImageSpec()
    status_port: Annotated[int, only("integer", ports.PROXY_STATUS, hint=_FIXED_PORT)] = ports.PROXY_STATUS
    proxy_admin_port: Annotated[int, only("integer", ports.PROXY_ADMIN, hint=_FIXED_PORT)] = ports.PROXY_ADMIN
    interception_mode: Annotated[
        str, only("string", "REDIRECT", hint="read the caller from X-Forwarded-Client-Cert, or exclude the port")
    ] = ""
    control_plane_auth_policy: Annotated[
        str, only("string", "MUTUAL_TLS", "INHERIT", hint="remove it; injected proxies always prove who they are")
    ] = ""
    tracing_service_name: Annotated[
        str,
        only(
            "string",
            *("APP_LABEL_AND_NAMESPACE", "CANONICAL_NAME_AND_NAMESPACE"),
            hint="set OTEL_RESOURCE_ATTRIBUTES to service.name=NAME in the pod's proxyMetadata",
        ),
    ] = ""
    service_cluster: Annotated[
        str, only("string", "istio-proxy", hint="set the pod's label service.istio.io/canonical-name")
    ] = ""
    stats_compression: Annotated[bool, only("boolean", False, hint="remove it; metrics are sent uncompressed")] = False

    discovery_address: _OwnControlPlane = None
    mesh_id: Annotated[object, NotSupported(hint="remove it; meshctl joins no other meshes")] = None
    config_path: _OwnBootstrap = None
    binary_path: _OwnBootstrap = None
    custom_config_file: _OwnBootstrap = None
    proxy_bootstrap_template_path: _OwnBootstrap = None
    runtime_values: _OwnBootstrap = None
    file_flush_interval: _OwnBootstrap = None
    file_flush_min_size_kb: _OwnBootstrap = None
    private_key_provider: Annotated[object, NotSupported(hint="remove it; stock Envoy has no such provider")] = None
    statsd_udp_address: _PushesMetrics = None
    envoy_metrics_service: _PushesMetrics = None
    envoy_access_log_service: Annotated[object, NotSupported(hint="set accessLogFile, and collect the pod's log")] = (
        None
    )
    extra_stat_tags: Annotated[object, NotSupported(hint="remove it; it labels metrics that only Istio has")] = None
    zipkin_address: Annotated[object, NotSupported(hint="name an opentelemetry provider in defaultProviders")] = None
    readiness_probe: Annotated[object, NotSupported(hint="give the application's container a readinessProbe")] = None
    ca_certificates_pem: Annotated[object, NotSupported(hint="add the certificates to the CA's root-cert.pem")] = None
    connection_settings: Annotated[
        object, NotSupported(hint="use gatewayLimits in the mesh's settings, or a DestinationRule's connectionPool")
    ] = None
    discovery_refresh_delay: schema.Inert = None
    envoy_metrics_service_address: schema.Inert = None
    availability_zone: schema.Inert = None
    stat_name_length: schema.Inert = None
    sds: schema.Inert = None


def _seconds(duration: int | None) -> int | None:
    return duration and min(math.ceil(duration / _SECOND), _LONGEST_DRAIN)


def proxy_config(spec: ProxyFieldsSpec, report: Report) -> ProxyConfig:
    return ProxyConfig(
        concurrency=spec.concurrency,
        drain_seconds=_seconds(spec.drain_duration),
        termination_drain_seconds=_seconds(spec.termination_drain_duration),
        stats=stats_matcher(spec.proxy_stats_matcher, report) if spec.proxy_stats_matcher else None,
        environment=environment(spec.proxy_metadata, spec.at("proxyMetadata"), report),
    )


def _topology(spec: TopologySpec) -> Topology:
    header = spec.forward_client_cert_details
    expects_proxy_header = spec.proxy_protocol is not None
    return Topology(spec.num_trusted_proxies, "SANITIZE_SET" if header == "UNDEFINED" else header, expects_proxy_header)


def listener_config(spec: ProxyFieldsSpec, report: Report) -> ListenerConfig:
    return ListenerConfig(
        sampling=sampling(spec.tracing, report) if spec.tracing else None,
        topology=_topology(spec.gateway_topology) if spec.gateway_topology else None,
        headers=proxy_headers(spec.proxy_headers),
    )


class _Annotations(schema.PartialSpec, frozen=True):
    config: Annotated[dict[str, Any] | None, YAML_MAP] = field(name=ANNOTATION, default=None)


def _strays(written: dict[str, Any], path: FieldPath) -> list[FieldPath]:
    """The fields that seem to be meant for `gatewayTopology`, and are misspelt or wrongly indented."""
    topology, known = written.get("gatewayTopology"), schema.fields(TopologySpec)
    inner = topology.keys() - known.keys() if isinstance(topology, dict) else ()
    outer = written.keys() - schema.fields(ProxyFieldsSpec).keys()
    inside = [(*path, "gatewayTopology", name) for name in inner]
    return inside + [(*path, name) for name in outer if OF_TOPOLOGY.search(name)]


def annotated(
    annotations: Mapping[str, Any], wider: ProxyConfig, report: Report, *, is_gateway: bool = True
) -> tuple[ProxyConfig, ListenerConfig]:
    """What a pod starts with, and what it asks of xDS. `wider` is what the settings and ProxyConfigs give it."""
    path, own = (*_ANNOTATIONS, ANNOTATION), Report(report.subject)
    text = schema.decode(_Annotations, dict(annotations), _ANNOTATIONS, own, "none of its fields applies")
    written = canonical(ProxyFieldsSpec, text.config or {})
    spec = schema.decode(ProxyFieldsSpec, written, path, own)
    config, listeners = proxy_config(spec, own).over(wider), listener_config(spec, own)
    strays = _strays(written, path)
    is_unreadable = text.broken and OF_TOPOLOGY.search(str(annotations[ANNOTATION]))
    if strays or is_unreadable or "gateway_topology" in spec.broken:
        expects_header = bool(listeners.topology and listeners.topology.expects_proxy_header)
        listeners = replace(listeners, topology=Topology(expects_proxy_header=expects_header, is_unknown=True))
    elif spec.gateway_topology and not is_gateway:
        message = "this is for gateways; a sidecar takes the client's address from the gateway that calls it"
        own.add(Code.NO_EFFECT, spec.at("gatewayTopology"), message, "move it to the annotation of the gateway's pods")
    as_error = {"code": Code.INVALID_FIELD, "message": f"there is no such field; {UNKNOWN_CLIENT}"}
    report.diagnostics += [replace(found, **as_error) if found.path in strays else found for found in own.diagnostics]
    return replace(config, stats=annotated_stats(annotations, config.stats, report)), listeners
