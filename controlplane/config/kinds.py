"""The kinds that meshctl reads, with their traits, and what parsing an object gives."""

import enum
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from controlplane.config import keys, rate_limit
from controlplane.config.diagnostics import Diagnostic, FieldPath, Report
from controlplane.config.gatewayapi import backend_tls_policy, reference_grant, route
from controlplane.config.gatewayapi import gateway as kubernetes_gateway
from controlplane.config.istio import (
    authorization_policy,
    destination_rule,
    gateway,
    peer_authentication,
    proxy_config,
    request_authentication,
    service_entry,
    sidecar,
    telemetry,
    virtual_service,
)
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kubernetes import (
    config_map,
    endpoint_slice,
    ingress,
    namespace,
    network_policy,
    node,
    pod,
    secret,
    service,
    service_account,
)
from controlplane.config.mesh import mesh_config
from controlplane.config.meta import Meta
from controlplane.config.schema.documents import Document
from controlplane.config.schema.spec import Spec
from controlplane.model.names import Naming

_Parser = Callable[[Meta, dict[str, Any], Report], object]
_XdsType = Literal["CDS", "EDS", "LDS", "RDS", "SDS", "ECDS", "RTDS"]


class InboundScope(enum.Enum):
    """Whose inbound listeners, routes and clusters an object can change."""

    NONE = enum.auto()
    NAMESPACE = enum.auto()  # Those of its own namespace, or of all if that is the root namespace.
    MESH = enum.auto()


class Kind(NamedTuple):
    """A kind of object: where to list it, how to parse it, and its traits.

    Each trait's default is the safe one, so a kind that declares nothing costs only time or precision. A kind with no
    `parse` is watched only to tell its users that it has no effect, and what to use `instead`.
    """

    group_kind: GroupKind
    parse: _Parser | None = None
    spec: type[Spec] | None = None
    versions: tuple[str, ...] = ("v1",)
    short_name: str = ""
    is_namespaced: bool = True
    field_selector: str = ""
    label_selector: str = ""
    only_own_namespace: bool = False
    instead: str = ""
    # Drops what no tool reads of an object, for those that keep a cluster's objects as they are written.
    trim: Callable[[dict[str, Any]], dict[str, Any]] = dict
    # Its objects matter only where others name them. A cluster's are not read until this is true of some object.
    is_needed_for: Callable[[ObjectKey, dict[str, Any]], bool] | None = None

    # A 404 means that there are no such objects. Otherwise it is a failure, and the server is not ready.
    has_optional_crd: bool = True
    # Many clusters never have it, so that is not logged. Older manifests give no right to it, so a 403 means none.
    is_often_absent: bool = False
    # meshctl writes its status.
    has_status: bool = False
    # Injection reads it, so it reaches no proxy that is already running.
    is_read_at_start: bool = False
    # It is parsed again when the mesh's root namespace or domains change.
    depends_on_naming: bool = True
    # A change to one is logged, and reaches connections that are already open.
    is_security_policy: bool = False
    # Losing one could let more traffic through, so a file that may hide one counts as unread.
    may_restrict: bool = True
    # It changes all the time. No status waits for it, and it prompts no new try of what is in quarantine.
    churns: bool = False
    # An edit waits briefly for its other half, if it would leave a live route without its subset.
    may_be_held: bool = False
    # It can decide whether a route's subset exists.
    affects_subsets: bool = True
    inbound_scope: InboundScope = InboundScope.MESH
    # The xDS types whose rejection may be attributed to it.
    xds_types: tuple[_XdsType, ...] = get_args(_XdsType)
    # When the compiler raises: it is among the first suspects; it may be left out; its last version is at hand.
    is_first_suspect: bool = False
    may_be_left_out: bool = False
    keeps_last_version: bool = True
    # One that a rule needs may be in any namespace, so the CLI must see them all to say that it is missing.
    is_exported: bool = True
    # It is often kept in other files than an application's own, so its absence from those means nothing.
    is_kept_apart: bool = True

    @property
    def name(self) -> str:
        return self.group_kind.kind

    @property
    def plural(self) -> str:
        """The name of its resource, by the rule that Kubernetes' own tools follow."""
        name = re.sub(r"(?<=[^aeiou])y$", "ie", self.name.lower())
        if self.group_kind == keys.ENDPOINTS:
            return name
        return f"{name}es" if name.endswith("s") else f"{name}s"

    @property
    def group(self) -> str:
        return self.group_kind.group

    @property
    def is_istio(self) -> bool:
        return self.group.endswith(".istio.io")

    @property
    def is_gateway_api(self) -> bool:
        return self.group == keys.GATEWAY_API

    @property
    def is_mesh_config(self) -> bool:
        """Whether it is one of Istio's kinds or of meshctl's own. The chart has the CRDs of these."""
        return self.is_istio or self.group == keys.MESHCTL


class Origin(NamedTuple):
    file: str
    lines: Mapping[FieldPath, int]

    @classmethod
    def of(cls, file: str, document: Document) -> "Origin":
        inner = mesh_config.setting_lines(document)
        return cls(file, document.lines | inner if inner else document.lines)

    def line(self, path: FieldPath) -> int | None:
        """The line of a field, or of the nearest thing around it if it is not written."""
        return next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)


class Parsed(NamedTuple):
    """An object as parsed, with its diagnostics.

    `value` is None if nothing of it can be used. `renamed` parses it again for a mesh with another root namespace or
    other domains.
    """

    key: ObjectKey
    value: object
    diagnostics: tuple[Diagnostic, ...] = ()
    origin: Origin | None = None
    generation: int = 0
    renamed: Callable[[Naming], object] | None = None


Changes = Mapping[ObjectKey, Parsed | None]

# The traits that each family of kinds shares.
built_in_kind = partial(
    Kind,
    has_optional_crd=False,
    depends_on_naming=False,
    may_restrict=False,
    keeps_last_version=False,
    is_exported=False,
)
_istio = partial(Kind, has_status=True, is_exported=False, is_kept_apart=False)
_networking = partial(_istio, versions=("v1", "v1beta1", "v1alpha3"), may_restrict=False, may_be_left_out=True)
_routing = partial(_networking, may_be_held=True, is_first_suspect=True)
_security = partial(
    _istio,
    versions=("v1", "v1beta1"),
    is_security_policy=True,
    is_first_suspect=True,
    inbound_scope=InboundScope.NAMESPACE,
)
_gateway_api = partial(
    Kind,
    is_often_absent=True,
    has_status=True,
    is_exported=False,
    may_restrict=False,
    may_be_left_out=True,
    inbound_scope=InboundScope.NONE,
)
_route = partial(_gateway_api, affects_subsets=False, is_first_suspect=True, is_kept_apart=False)
_AND_BETA = ("v1", "v1beta1")
_churning = partial(built_in_kind, churns=True, affects_subsets=False)

_NOT_CERTIFICATES = ",".join(
    f"type!={name}"
    for name in ("helm.sh/release.v1", "kubernetes.io/service-account-token", "kubernetes.io/dockerconfigjson")
)
_FOR_PLUGINS = "an AuthorizationPolicy with the action CUSTOM can hand requests to a service of your own"
_EXTENSIONS = "extensions.istio.io"
# Every ConfigMap that does not have the name of the mesh's settings.
CONFIG_MAPS = built_in_kind(
    keys.CONFIG_MAP,
    config_map.parse,
    field_selector=f"metadata.name!={mesh_config.NAME}",
    trim=config_map.trim,
    is_needed_for=config_map.is_needed_for,
    affects_subsets=False,
    inbound_scope=InboundScope.NONE,
    may_be_left_out=True,
)

KINDS = (
    built_in_kind(keys.NAMESPACE, namespace.parse, is_namespaced=False, is_kept_apart=False),
    _churning(keys.NODE, node.parse, is_namespaced=False),
    _churning(keys.POD, pod.parse),
    built_in_kind(keys.SERVICE, service.parse, depends_on_naming=True, may_be_left_out=True, keeps_last_version=True),
    built_in_kind(
        keys.SECRET,
        secret.parse,
        field_selector=_NOT_CERTIFICATES,
        trim=secret.only_certificates,
        affects_subsets=False,
        is_first_suspect=True,
        may_be_left_out=True,
    ),
    built_in_kind(
        keys.CONFIG_MAP,
        mesh_config.parse,
        field_selector=f"metadata.name={mesh_config.NAME}",
        only_own_namespace=True,
        may_restrict=True,  # By REGISTRY_ONLY.
        keeps_last_version=True,
    ),
    CONFIG_MAPS,
    _churning(keys.ENDPOINT_SLICE, endpoint_slice.parse, may_be_left_out=True),
    built_in_kind(
        keys.INGRESS_CLASS,
        ingress.parse_class,
        is_namespaced=False,
        inbound_scope=InboundScope.NONE,
        may_be_left_out=True,
    ),
    built_in_kind(
        keys.INGRESS, ingress.parse, inbound_scope=InboundScope.NONE, may_be_left_out=True, keeps_last_version=True
    ),
    built_in_kind(keys.NETWORK_POLICY, network_policy.parse),
    _networking(
        keys.GATEWAY,
        gateway.parse,
        gateway.GatewaySpec,
        short_name="gw",
        inbound_scope=InboundScope.NONE,
        xds_types=("LDS", "SDS"),
    ),
    _routing(
        keys.VIRTUAL_SERVICE,
        virtual_service.parse,
        virtual_service.VirtualServiceSpec,
        short_name="vs",
        inbound_scope=InboundScope.NONE,
        xds_types=("RDS",),
    ),
    _routing(
        keys.DESTINATION_RULE,
        destination_rule.parse,
        destination_rule.DestinationRuleSpec,
        short_name="dr",
        xds_types=("CDS", "EDS", "SDS"),
    ),
    _networking(
        keys.SERVICE_ENTRY,
        service_entry.parse,
        service_entry.ServiceEntrySpec,
        short_name="se",
        xds_types=("CDS", "EDS"),
        is_exported=True,
        is_kept_apart=True,
    ),
    _networking(
        keys.WORKLOAD_ENTRY,
        service_entry.parse_workload,
        service_entry.WorkloadEntrySpec,
        short_name="we",
        affects_subsets=False,
        xds_types=("EDS",),
    ),
    _networking(
        keys.SIDECAR,
        sidecar.parse,
        sidecar.SidecarSpec,
        may_restrict=True,  # By REGISTRY_ONLY.
        inbound_scope=InboundScope.NAMESPACE,
        xds_types=("LDS",),
        is_first_suspect=True,
    ),
    _security(
        keys.AUTHORIZATION_POLICY,
        authorization_policy.parse,
        authorization_policy.AuthorizationPolicySpec,
        short_name="ap",
        xds_types=("LDS", "ECDS"),
    ),
    _security(
        keys.PEER_AUTHENTICATION,
        peer_authentication.parse,
        peer_authentication.PeerAuthenticationSpec,
        short_name="pa",
        xds_types=("LDS",),
    ),
    _security(
        keys.REQUEST_AUTHENTICATION,
        request_authentication.parse,
        request_authentication.RequestAuthenticationSpec,
        short_name="ra",
        xds_types=("LDS", "ECDS"),
    ),
    _networking(
        keys.RATE_LIMIT,
        rate_limit.parse,
        rate_limit.RateLimitSpec,
        versions=("v1",),
        short_name="rl",
        affects_subsets=False,
        inbound_scope=InboundScope.NAMESPACE,
        xds_types=("CDS", "LDS", "ECDS"),
        is_first_suspect=True,
    ),
    _networking(
        GroupKind(keys.NETWORKING, "WorkloadGroup"), short_name="wg", instead="write a WorkloadEntry for each machine"
    ),
    _networking(
        keys.ENVOY_FILTER,
        versions=("v1alpha3",),
        instead=f"edit headers with a VirtualService, and limit rates with a RateLimit; {_FOR_PLUGINS}",
    ),
    _networking(
        keys.PROXY_CONFIG,
        proxy_config.parse,
        proxy_config.ProxyConfigSpec,
        versions=("v1beta1",),
        affects_subsets=False,
        inbound_scope=InboundScope.NONE,
        xds_types=(),
        is_read_at_start=True,
    ),
    _networking(
        keys.TELEMETRY,
        telemetry.parse,
        telemetry.TelemetrySpec,
        versions=("v1", "v1alpha1"),
        short_name="telemetry",
        affects_subsets=False,
        inbound_scope=InboundScope.NAMESPACE,
        xds_types=("LDS", "RTDS"),
    ),
    _networking(GroupKind(_EXTENSIONS, "WasmPlugin"), versions=("v1alpha1",), instead=_FOR_PLUGINS),
    _networking(GroupKind(_EXTENSIONS, "TrafficExtension"), versions=("v1alpha1",), instead=_FOR_PLUGINS),
    _gateway_api(
        keys.GATEWAY_CLASS, kubernetes_gateway.parse_class, versions=_AND_BETA, short_name="gc", is_namespaced=False
    ),
    _gateway_api(
        keys.KUBERNETES_GATEWAY,
        kubernetes_gateway.parse,
        versions=_AND_BETA,
        short_name="gtw",
        xds_types=("LDS", "SDS"),
    ),
    _gateway_api(keys.LISTENER_SET, kubernetes_gateway.parse_listener_set, short_name="lset", xds_types=("LDS", "SDS")),
    _gateway_api(
        keys.REFERENCE_GRANT, reference_grant.parse, versions=_AND_BETA, short_name="refgrant", has_status=False
    ),
    _gateway_api(
        keys.BACKEND_TLS_POLICY,
        backend_tls_policy.parse,
        versions=("v1", "v1alpha3"),
        short_name="btlspolicy",
        affects_subsets=False,
        xds_types=("CDS", "SDS"),
        # Without it, a Gateway calls the Service in plaintext.
        may_restrict=True,
        may_be_left_out=False,
    ),
    _route(keys.HTTP_ROUTE, route.parse_http, versions=_AND_BETA, xds_types=("RDS",)),
    _route(keys.GRPC_ROUTE, route.parse_grpc, versions=("v1", "v1alpha2"), xds_types=("RDS",)),
    _route(keys.TLS_ROUTE, route.parse_tls, versions=("v1", "v1alpha3", "v1alpha2"), xds_types=("LDS",)),
    _route(keys.TCP_ROUTE, route.parse_tcp, versions=("v1", "v1alpha2"), xds_types=("LDS",)),
    _route(keys.UDP_ROUTE, route.parse_tcp, versions=("v1", "v1alpha2"), xds_types=("LDS",)),
)
# Read from files only. A cluster mirrors its own Endpoints to EndpointSlices.
ENDPOINTS = _churning(keys.ENDPOINTS, endpoint_slice.parse_endpoints, may_be_left_out=True)
_BY_GROUP_KIND = {kind.group_kind: kind for kind in (*KINDS, ENDPOINTS) if kind is not CONFIG_MAPS}
# Only `meshctl analyze` lists these, so the server needs no right to.
SERVICE_ACCOUNTS = built_in_kind(keys.SERVICE_ACCOUNT, service_account.parse)
# The answer to a review is compiled like an object, but it is neither listed nor read from a file.
_REVIEW = built_in_kind(keys.ACCESS_REVIEW, may_be_left_out=True)
_TRAITS = _BY_GROUP_KIND | {keys.ACCESS_REVIEW: _REVIEW}


def kind_of(key: ObjectKey) -> Kind:
    """An object's kind. One that meshctl does not read has the default traits."""
    if key.is_a(keys.CONFIG_MAP) and key.name != mesh_config.NAME:
        return CONFIG_MAPS
    return _TRAITS.get(key.group_kind) or Kind(key.group_kind)


def kinds_named(name: str) -> list[Kind]:
    """The kinds that a name without a group may mean."""
    return [kind for kind in _BY_GROUP_KIND.values() if kind.name == name]


def kind_written(raw: object) -> Kind | None:
    """The kind that a manifest names. If its group has no such kind, it is the first of that name in any group."""
    if not (isinstance(raw, dict) and isinstance(name := raw.get("kind"), str)):
        return None
    group = str(raw.get("apiVersion")).rpartition("/")[0]
    if (group, name) == keys.CONFIG_MAP and isinstance(metadata := raw.get("metadata"), dict):
        return kind_of(keys.CONFIG_MAP.key("", str(metadata.get("name"))))
    return _BY_GROUP_KIND.get(GroupKind(group, name)) or next(iter(kinds_named(name)), None)


def is_security_policy(key: ObjectKey) -> bool:
    return kind_of(key).is_security_policy
