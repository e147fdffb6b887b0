"""The kinds that meshctl reads, and the way in for any raw object."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from controlplane.config import (
    authorization_policy,
    destination_rule,
    endpoint_slice,
    gateway,
    mesh_config,
    node,
    peer_authentication,
    pod,
    request_authentication,
    secret,
    service,
    virtual_service,
)
from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, ObjectKey, Report
from controlplane.config.envelope import check_envelope
from controlplane.config.meta import Meta
from controlplane.config.scalars import DnsLabel, OptionalDnsLabel, matching
from controlplane.config.schema import REQUIRED, PartialSpec, decode

NETWORKING = "networking.istio.io"
SECURITY = "security.istio.io"
SECURITY_VERSIONS = ("v1", "v1beta1")
NETWORKING_VERSIONS = ("v1", "v1beta1", "v1alpha3")


class Kind(NamedTuple):
    """A kind with no `parse` is watched only to tell its users that it has no effect."""

    name: str
    group: str
    plural: str
    parse: Callable[[Meta, dict[str, Any], Report], object] | None = None
    versions: tuple[str, ...] = ("v1",)
    is_namespaced: bool = True
    field_selector: str = ""
    only_own_namespace: bool = False


class Origin(NamedTuple):
    file: str
    lines: Mapping[FieldPath, int]

    def line(self, path: FieldPath) -> int | None:
        """The line of a field, or of the nearest thing around it if it is not written."""
        return next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)


class Parsed(NamedTuple):
    """`value` is None if nothing of the object can be used."""

    key: ObjectKey
    value: object
    diagnostics: tuple[Diagnostic, ...] = ()
    origin: Origin | None = None


Changes = Mapping[ObjectKey, Parsed | None]

_NOT_CERTIFICATES = ",".join(
    f"type!={name}"
    for name in ("helm.sh/release.v1", "kubernetes.io/service-account-token", "kubernetes.io/dockerconfigjson")
)
_SETTINGS_ONLY = f"metadata.name={mesh_config.NAME}"
KINDS = (
    Kind("Namespace", "", "namespaces", lambda meta, _raw, _report: meta.name, is_namespaced=False),
    Kind("Node", "", "nodes", node.parse, is_namespaced=False),
    Kind("Pod", "", "pods", pod.parse),
    Kind("Service", "", "services", service.parse),
    Kind("Secret", "", "secrets", secret.parse, field_selector=_NOT_CERTIFICATES),
    Kind("ConfigMap", "", "configmaps", mesh_config.parse, field_selector=_SETTINGS_ONLY, only_own_namespace=True),
    Kind("EndpointSlice", "discovery.k8s.io", "endpointslices", endpoint_slice.parse),
    Kind("Gateway", NETWORKING, "gateways", gateway.parse, NETWORKING_VERSIONS),
    Kind("VirtualService", NETWORKING, "virtualservices", virtual_service.parse, NETWORKING_VERSIONS),
    Kind("DestinationRule", NETWORKING, "destinationrules", destination_rule.parse, NETWORKING_VERSIONS),
    Kind("ServiceEntry", NETWORKING, "serviceentries"),
    Kind("WorkloadEntry", NETWORKING, "workloadentries"),
    Kind("Sidecar", NETWORKING, "sidecars"),
    Kind("EnvoyFilter", NETWORKING, "envoyfilters", versions=("v1alpha3",)),
    Kind("AuthorizationPolicy", SECURITY, "authorizationpolicies", authorization_policy.parse, SECURITY_VERSIONS),
    Kind("PeerAuthentication", SECURITY, "peerauthentications", peer_authentication.parse, SECURITY_VERSIONS),
    Kind("RequestAuthentication", SECURITY, "requestauthentications", request_authentication.parse, SECURITY_VERSIONS),
    Kind("Telemetry", "telemetry.istio.io", "telemetries"),
)
_BY_NAME = {kind.name: kind for kind in KINDS}
_LEFT_OUT = "the object is left out"


class _Metadata(PartialSpec, frozen=True):
    name: Annotated[str, matching(r"(?s).{1,253}", "a name of 1 to 253 characters"), REQUIRED] = ""
    namespace: OptionalDnsLabel = ""
    creation_timestamp: str = ""


class _ServiceMetadata(_Metadata, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""  # It becomes part of host names.


class _Header(PartialSpec, frozen=True):
    api_version: Annotated[str, REQUIRED] = ""
    kind: Annotated[str, REQUIRED] = ""


def parse_as(kind: Kind, raw: dict[str, Any], unnamed: ObjectKey | None = None) -> Parsed:
    """Parse an object of a known kind. If it has no usable name, it is reported as `unnamed`."""
    naming = Report(unnamed or ObjectKey(kind.name, "", "?"))
    spec = _ServiceMetadata if (kind.group, kind.name) == ("", "Service") else _Metadata
    metadata = decode(spec, raw.get("metadata"), ("metadata",), naming, _LEFT_OUT)
    if metadata.broken:
        return Parsed(naming.subject, None, tuple(naming.diagnostics))
    key = ObjectKey(kind.name, (metadata.namespace or "default") if kind.is_namespaced else "", metadata.name)
    report, value = Report(key), None
    if kind.parse:
        value = kind.parse(Meta(metadata.creation_timestamp, key), raw, report)
    else:
        report.add(Code.UNSUPPORTED_KIND, ("kind",), f"meshctl does not support {kind.name}; the object has no effect")
    return Parsed(key, value, tuple(report.diagnostics))


def parse(raw: object, unnamed: ObjectKey) -> Parsed:
    """Parse anything that a file can hold."""
    report = Report(unnamed)
    header = decode(_Header, raw, (), report, _LEFT_OUT)
    if header.broken or not isinstance(raw, dict):
        return Parsed(unnamed, None, tuple(report.diagnostics))
    group, _, version = header.api_version.rpartition("/")
    kind = _BY_NAME.get(header.kind)
    is_istio = group.endswith(".istio.io")
    if kind and kind.group == group and (version in kind.versions or not kind.parse):
        parsed = parse_as(kind, raw, unnamed)
        if parsed.key != unnamed:
            check_envelope(raw, parsed.value, report := Report(parsed.key))
        return parsed._replace(diagnostics=(*parsed.diagnostics, *report.diagnostics))
    if kind and (is_istio or "." not in group or group == kind.group):
        expected = f"{kind.group}/{kind.versions[0]}".lstrip("/")
        message = f"{header.api_version!r:.80} has no {kind.name}; {_LEFT_OUT}"
        report.add(Code.INVALID_OBJECT, ("apiVersion",), message, f"use {expected}")
    elif is_istio:
        message = f"meshctl does not support the kind {header.kind!r:.80}; the object has no effect"
        report.add(Code.UNSUPPORTED_KIND, ("kind",), message)
    else:
        hint = "with --config, a Pod that has status.podIP stands for each workload" if group == "apps" else ""
        report.add(Code.UNRELATED_KIND, ("kind",), f"meshctl does not read {header.kind!r:.80} objects", hint)
    return Parsed(unnamed, None, tuple(report.diagnostics))
