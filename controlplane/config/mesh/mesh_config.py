"""The mesh's settings: the ConfigMap `meshctl`, whose entry `mesh` has the field names of Istio's MeshConfig."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import field

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.http_options import RetriesSpec, retries
from controlplane.config.keys import CONFIG_MAP
from controlplane.config.kubernetes.namespace import DiscoverySelectors, discovery
from controlplane.config.label_selector import SelectorSpec
from controlplane.config.mesh.extension_provider import LEFT_OUT, ProviderSpec, providers
from controlplane.config.mesh.mesh_tls import ONLY_TLS_1_3, MeshTlsSpec, mesh_handshake
from controlplane.config.mesh.provider_settings import OVN_KEPT, AddressPool, address_pool, ovn_settings
from controlplane.config.mesh.proxy_config import ProxyFieldsSpec, TopologySpec, listener_config, proxy_config
from controlplane.config.mesh.telemetry_providers import MeshTelemetry, TelemetrySettingsSpec, mesh_telemetry
from controlplane.config.meta import Meta
from controlplane.config.schema import pem, scalars
from controlplane.config.schema import spec as schema
from controlplane.config.schema.documents import Document, lines_within
from controlplane.config.schema.proto_json import canonical
from controlplane.config.schema.scalars import MAX_INT32, between, matching
from controlplane.config.schema.yaml_text import YAML_MAP
from controlplane.model.auth_policy import Authorizer
from controlplane.model.demand import OutboundDiscovery
from controlplane.model.names import CLUSTER_DOMAIN, ROOT_NAMESPACE, TRUST_DOMAIN, Naming
from controlplane.model.ovn import OvnSettings
from controlplane.model.proxy import (
    GatewayLimits,
    PathNormalization,
    ProxyHeaders,
    ProxySettings,
    Topology,
)
from controlplane.model.proxy_config import ListenerConfig, ProxyConfig
from controlplane.model.rate_limit import RateLimitService
from controlplane.model.route import Retries
from controlplane.model.telemetry import Sampling
from controlplane.model.tls import Handshake
from controlplane.model.value import Value

_DEFAULT = GatewayLimits()
NAME = "meshctl"
JWKS_ROOTS = "jwks-roots.pem"
_MESH = ("data", "mesh")
# Falling back to the defaults would drop the root namespace's policies, or let traffic out.
_KEPT = schema.IfBroken("the last settings that could be read stay in force, and with none nothing is served")


_Window = Annotated[int, between(65535, MAX_INT32)]


class GatewayLimitsSpec(schema.Spec, frozen=True):
    handshake_timeout: scalars.Duration = _DEFAULT.handshake_timeout
    request_headers_timeout: scalars.DurationOrZero = _DEFAULT.request_headers_timeout
    idle_timeout: scalars.Duration = _DEFAULT.idle_timeout
    stream_idle_timeout: scalars.DurationOrZero = _DEFAULT.stream_idle_timeout
    send_timeout: scalars.DurationOrZero = _DEFAULT.send_timeout
    max_request_headers_kb: Annotated[int, between(1, 8192)] = _DEFAULT.max_request_headers_kb
    max_request_headers_count: Annotated[int, between(1, MAX_INT32)] = _DEFAULT.max_request_headers_count
    buffer_bytes: Annotated[int, between(16 * 2**10, MAX_INT32)] = _DEFAULT.buffer_bytes
    http2_max_concurrent_streams: Annotated[int, between(1, MAX_INT32)] = _DEFAULT.http2_max_concurrent_streams
    http2_stream_window_bytes: _Window = _DEFAULT.http2_stream_window_bytes
    http2_connection_window_bytes: _Window = _DEFAULT.http2_connection_window_bytes


class MeshConfig(Value, frozen=True):
    """The mesh's settings. Certificates get the first trust domain."""

    proxies: ProxySettings = ProxySettings()
    telemetry: MeshTelemetry = MeshTelemetry()
    proxy_defaults: ProxyConfig = ProxyConfig()
    authorizers: tuple[Authorizer, ...] = ()
    rate_limit_services: tuple[RateLimitService, ...] = ()
    jwks_roots: bytes = b""
    naming: Naming = Naming()
    outbound_policy: OutboundPolicy = OutboundPolicy()
    outbound_discovery: OutboundDiscovery = "ALL"
    matches_cluster_ips: bool = False
    retries: Retries = Retries()
    handshake: Handshake = Handshake()
    trust_domains: tuple[str, ...] = (TRUST_DOMAIN,)
    discovery: DiscoverySelectors = DiscoverySelectors()
    haproxy: AddressPool | None = None
    ovn: OvnSettings | str | None = None  # Text says why they cannot be read.


def setting_lines(document: Document) -> dict[FieldPath, int]:
    lines: dict[FieldPath, int] = {}
    match document.content:
        case {"metadata": {"name": name}, "data": dict(data)} if name == NAME:
            for entry in ("mesh", "haproxy", "ovn"):
                if isinstance(text := data.get(entry), str):
                    lines |= lines_within(document, ("data", entry), text)
    return lines


def _ca_bundle(text: str) -> bytes:
    return pem.encode_certificates(pem.certificates(text.encode()))


class _Data(schema.Spec, frozen=True):
    mesh: Annotated[dict[str, Any] | None, YAML_MAP, _KEPT, schema.NARROWS] = None
    jwks_roots: Annotated[bytes, schema.Scalar("string", _ca_bundle), schema.IfBroken("none of them is trusted")] = (
        field(name=JWKS_ROOTS, default=b"")
    )
    haproxy: Annotated[dict[str, Any] | None, YAML_MAP, schema.IfBroken("the pool is empty")] = None
    ovn: Annotated[dict[str, Any] | None, YAML_MAP, schema.IfBroken(OVN_KEPT)] = None


_TrustDomain = Annotated[
    str, matching(r"[-._a-z0-9]{1,63}", "a trust domain of lower-case letters, digits, dots and hyphens")
]


class _OutboundPolicy(schema.SubsetSpec, frozen=True):
    mode: Annotated[Literal["ALLOW_ANY", "REGISTRY_ONLY", "ALLOW_ANY_DYNAMIC_DNS"], schema.NARROWS] = "ALLOW_ANY"
    tls: schema.Unsupported = None


class _PathNormalization(schema.Spec, frozen=True):
    normalization: Literal["DEFAULT", PathNormalization] = "DEFAULT"


class _ProxyDefaults(ProxyFieldsSpec, frozen=True):
    gateway_topology: Annotated[TopologySpec | None, _KEPT] = None


class MeshSpec(TelemetrySettingsSpec, frozen=True):
    root_namespace: Annotated[scalars.DnsLabel, _KEPT] = ROOT_NAMESPACE
    cluster_domain: Annotated[scalars.HostName, _KEPT] = CLUSTER_DOMAIN
    trust_domain: Annotated[_TrustDomain, _KEPT] = TRUST_DOMAIN
    trust_domain_aliases: Annotated[tuple[_TrustDomain, ...], _KEPT] = ()
    discovery_selectors: Annotated[tuple[SelectorSpec, ...], _KEPT] = ()
    default_service_export_to: Annotated[scalars.ExportTo, _KEPT] = ()
    default_virtual_service_export_to: Annotated[scalars.ExportTo, _KEPT] = ()
    default_destination_rule_export_to: Annotated[scalars.ExportTo, _KEPT] = ()
    outbound_traffic_policy: Annotated[_OutboundPolicy, _KEPT] = _OutboundPolicy()
    outbound_discovery: OutboundDiscovery = "ALL"
    service_matching: Literal["HOST", "CLUSTER_IP"] = "HOST"
    path_normalization: _PathNormalization = _PathNormalization()
    default_http_retry_policy: RetriesSpec | None = None
    mesh_mtls: Annotated[MeshTlsSpec, schema.IfBroken(ONLY_TLS_1_3)] = field(name="meshMTLS", default=MeshTlsSpec())
    extension_providers: Annotated[tuple[ProviderSpec, ...], schema.IfBroken(LEFT_OUT)] = ()
    default_config: _ProxyDefaults = _ProxyDefaults()
    gateway_limits: GatewayLimitsSpec = GatewayLimitsSpec()


# The settings that nothing is served without: each one's attribute, by its name in YAML.
_VITAL = {
    name: found.attribute for name, found in schema.fields(MeshSpec).items() if found.consequence == _KEPT.consequence
}


def written_root_namespace(raw: dict[str, Any]) -> str | None:
    """The root namespace that a ConfigMap of settings names, whatever mistakes its other settings have.

    It is empty if none is named, and None if that cannot be told.
    """
    report = Report(CONFIG_MAP.key("", NAME))
    data = schema.decode(_Data, raw.get("data") or {}, (), report)
    if (root := (data.mesh or {}).get("rootNamespace")) in (None, ""):
        return None if "mesh" in data.broken else ""
    spec = schema.decode(MeshSpec, {"rootNamespace": root}, (), report)
    return None if spec.broken else spec.root_namespace


def _misplaced(raw: dict[str, Any], mesh: dict[str, Any]) -> Iterator[tuple[FieldPath, str]]:
    """The settings that are misspelt or wrongly indented, where ignoring them would leave the mesh more open.

    Each is a path and a hint. `raw` is the ConfigMap, and `mesh` its entry of that name.
    """
    path: FieldPath
    for name in raw.keys() - {"data", "metadata"}:
        if schema.likely_field(name, ["data"], 0.7):
            yield (name,), "did you mean data?"
        elif isinstance(raw[name], dict) and "mesh" in raw[name]:
            yield (name, "mesh"), "it belongs under data"
    for path, outer in (((), raw), (("metadata",), raw.get("metadata"))):
        if isinstance(outer, dict):
            yield from (((*path, name), "it belongs under data") for name in outer.keys() & {"mesh"})
    if isinstance(metadata := raw.get("metadata"), dict) and "data" in metadata:
        yield ("metadata", "data"), "it belongs beside metadata"
    nested = ((("data", "mesh", name), entry) for name, entry in mesh.items())
    for path, outer in (((), raw), (("data",), raw.get("data")), *nested):
        if isinstance(outer, dict):
            yield from (((*path, name), "it belongs at the top of data.mesh") for name in outer.keys() & _VITAL.keys())
    for name in mesh.keys() - _VITAL.keys():
        if name == "mode":
            yield ("data", "mesh", name), "it belongs under outboundTrafficPolicy"
        elif likely := schema.likely_field(name, _VITAL, schema.SLIP):
            yield ("data", "mesh", name), f"did you mean {likely}?"


def _outbound_policy(spec: _OutboundPolicy, report: Report) -> OutboundPolicy:
    if spec.mode != "ALLOW_ANY_DYNAMIC_DNS":
        return OutboundPolicy(spec.mode == "ALLOW_ANY")
    # With `tls`, Istio encrypts what goes to unknown hosts. Passing that on would send it in plaintext.
    instead = "ALLOW_ANY" if spec.tls is None else "REGISTRY_ONLY"
    message = f"meshctl does not support the mode ALLOW_ANY_DYNAMIC_DNS; {instead} applies"
    hint = "for the domains that proxies should look up themselves, add a ServiceEntry with resolution DYNAMIC_DNS"
    report.add(Code.UNSUPPORTED_FIELD, spec.at("mode"), message, hint)
    return OutboundPolicy(instead == "ALLOW_ANY")


def _proxy_settings(spec: MeshSpec, defaults: ListenerConfig) -> ProxySettings:
    limits = {name: getattr(spec.gateway_limits, name) for name in GatewayLimits.__struct_fields__}
    normalization = spec.path_normalization.normalization
    return ProxySettings(
        topology=defaults.topology or Topology(),
        gateway_limits=GatewayLimits(**limits),
        path_normalization="BASE" if normalization == "DEFAULT" else normalization,
        headers=ProxyHeaders(**dict(defaults.headers)),
    )


def _naming(spec: MeshSpec, report: Report) -> Naming:
    for_rules = spec.default_destination_rule_export_to
    if for_rules and set(for_rules) not in ({"."}, {"*"}):
        where = "their own namespace" if "." in for_rules else "every namespace"
        message = f"as in Istio, this default is either . or *; such rules are exported to {where}"
        hint = "list only . here, and name other namespaces in the exportTo of each DestinationRule"
        report.add(Code.NO_EFFECT, spec.at("defaultDestinationRuleExportTo"), message, hint)
    for_services, for_routes = spec.default_service_export_to, spec.default_virtual_service_export_to
    return Naming(spec.cluster_domain, spec.root_namespace, for_services, for_routes, for_rules)


def parse(_: Meta, raw: dict[str, Any], report: Report) -> MeshConfig | None:
    data = schema.decode(_Data, raw.get("data") or {}, ("data",), report, _KEPT.consequence)
    strays = dict(sorted(_misplaced(raw, data.mesh or {})))
    for path, hint in strays.items():
        report.add(Code.INVALID_FIELD, path, f"there is no such field; {_KEPT.consequence}", hint)
    written = {name: entry for name, entry in (data.mesh or {}).items() if (*_MESH, name) not in strays}
    if "defaultConfig" in written:
        written["defaultConfig"] = canonical(_ProxyDefaults, written["defaultConfig"])
    spec = schema.decode(MeshSpec, written, _MESH, report)
    if spec.broken.intersection(_VITAL.values()):
        return None
    selected = discovery(spec.discovery_selectors, report, _KEPT.consequence)
    if selected is None or strays or "mesh" in data.broken or "gateway_topology" in spec.default_config.broken:
        return None
    known, defaults = providers(spec.extension_providers, report), listener_config(spec.default_config, report)
    return MeshConfig(
        proxies=_proxy_settings(spec, defaults),
        telemetry=mesh_telemetry(spec, known, defaults.sampling or Sampling(), report),
        proxy_defaults=proxy_config(spec.default_config, report),
        authorizers=tuple(provider for provider in known.values() if isinstance(provider, Authorizer)),
        rate_limit_services=tuple(provider for provider in known.values() if isinstance(provider, RateLimitService)),
        jwks_roots=data.jwks_roots,
        naming=_naming(spec, report),
        outbound_policy=_outbound_policy(spec.outbound_traffic_policy, report),
        retries=retries(spec.default_http_retry_policy, report) if spec.default_http_retry_policy else Retries(),
        handshake=mesh_handshake(spec.mesh_mtls, report),
        outbound_discovery=spec.outbound_discovery,
        matches_cluster_ips=spec.service_matching == "CLUSTER_IP",
        trust_domains=tuple(dict.fromkeys((spec.trust_domain, *spec.trust_domain_aliases))),
        discovery=selected,
        haproxy=address_pool(data.haproxy, report),
        ovn=ovn_settings(data.ovn, report),
    )


class CompilerSettings(Value, frozen=True):
    # Without a cluster, no controller turns selectors into EndpointSlices.
    derives_endpoints: bool = False
    # Where the control plane runs, and keeps its settings and its CA.
    namespace: str = ROOT_NAMESPACE
    # PEM certificates that vouch for an https jwksUri.
    system_roots: bytes = b""
    # A proxy is sent a Secret only once Kubernetes has said that its service account may read it.
    reviews_secrets: bool = False
    # With no GatewayClass named istio, the Gateways of that class are ours. Beside Istio they are not.
    takes_istio_class: bool = True
