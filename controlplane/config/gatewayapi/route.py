"""HTTPRoute, GRPCRoute, TLSRoute, TCPRoute and UDPRoute."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from msgspec.structs import replace

from controlplane.config import keys
from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.gatewayapi import filters
from controlplane.config.gatewayapi.filters import ANSWERS_500, BackendReferenceSpec, FilterSpec
from controlplane.config.gatewayapi.matches import LEFT_OUT, GrpcMatchSpec, HttpMatchSpec, request_match
from controlplane.config.gatewayapi.references import (
    Hostname,
    ParentReference,
    ParentReferenceSpec,
    Reference,
    SectionName,
)
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import (
    MESH,
    ConnectionMatch,
    ConnectionRule,
    Destination,
    HttpRule,
    Match,
    ParentRef,
    RouteSet,
    RuleOptions,
)
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Spec, Unsupported, decode
from controlplane.model.names import service_host
from controlplane.model.route import ANY_PATH, Headers, Respond, Retries
from controlplane.model.value import Value

ROUTE_KINDS = (keys.HTTP_ROUTE, keys.GRPC_ROUTE, keys.TLS_ROUTE, keys.TCP_ROUTE, keys.UDP_ROUTE)
HOSTNAME = GroupKind(keys.NETWORKING, "Hostname")  # As in Istio, a backend of this kind is a ServiceEntry's host.
_FAILS = "its share of the traffic fails"
_NO_BACKEND = Respond(500, "the rule for this request has no backend\n")
_UNIMPLEMENTED = Respond(404, "the rule for this call has no backend")  # Envoy gives gRPC clients UNIMPLEMENTED.


class Backend(NamedTuple):
    path: FieldPath
    key: ObjectKey
    port: int


class Route(Value, frozen=True):
    """A route of any kind. `parents` are its `parent_refs` as they are written, and `extensions` its ExtensionRefs.

    Its `invalid_rules` are those that are not in force as they are written, in whole or in part.
    """

    route_set: RouteSet
    parents: tuple[ParentReference, ...]
    backends: tuple[Backend, ...]
    extensions: tuple[Reference, ...]
    invalid_rules: tuple[FieldPath, ...]
    problems: tuple[Diagnostic, ...]

    @property
    def meta(self) -> Meta:
        return self.route_set.meta


class _BackendSpec(BackendReferenceSpec, frozen=True):
    weight: Annotated[int, scalars.between(0, 1_000_000)] = 1


class _HttpBackendSpec(_BackendSpec, frozen=True):
    filters: Annotated[tuple[FilterSpec, ...], NARROWS] = ()


class _TimeoutsSpec(Spec, frozen=True):
    request: scalars.DurationOrZero | None = None
    backend_request: scalars.DurationOrZero | None = None


class _RetrySpec(Spec, frozen=True):
    codes: tuple[Annotated[int, scalars.between(400, 599)], ...] = ()
    attempts: scalars.Count = Retries().attempts
    backoff: scalars.DurationOrZero | None = None


class _RequestRuleSpec(Spec, frozen=True):
    name: SectionName = ""
    filters: Annotated[tuple[FilterSpec, ...], IfBroken(ANSWERS_500), NARROWS] = ()
    backend_refs: Annotated[tuple[_HttpBackendSpec, ...], IfBroken(_FAILS)] = ()
    session_persistence: Unsupported = None


class _HttpRuleSpec(_RequestRuleSpec, frozen=True):
    matches: Annotated[tuple[HttpMatchSpec, ...], IfBroken(LEFT_OUT), NARROWS] = ()
    timeouts: _TimeoutsSpec = _TimeoutsSpec()
    retry: _RetrySpec | None = None


class _GrpcRuleSpec(_RequestRuleSpec, frozen=True):
    matches: Annotated[tuple[GrpcMatchSpec, ...], IfBroken(LEFT_OUT), NARROWS] = ()


class _ConnectionRuleSpec(Spec, frozen=True):
    name: SectionName = ""
    backend_refs: Annotated[tuple[_BackendSpec, ...], REQUIRED, IfBroken(_FAILS)] = ()


class _RouteSpec(Spec, frozen=True):
    parent_refs: Annotated[tuple[ParentReferenceSpec, ...], IfBroken("the parent is left out")] = ()
    use_default_gateways: Unsupported = None


class _HostsSpec(_RouteSpec, frozen=True):
    hostnames: Annotated[tuple[Hostname, ...], IfBroken("the host is left out"), NARROWS] = ()


class HttpRouteSpec(_HostsSpec, frozen=True):
    rules: Annotated[tuple[_HttpRuleSpec, ...], NARROWS] = (_HttpRuleSpec(where=("spec", "rules", 0)),)


class GrpcRouteSpec(_HostsSpec, frozen=True):
    rules: tuple[_GrpcRuleSpec, ...] = ()


class TlsRouteSpec(_HostsSpec, frozen=True):
    rules: Annotated[tuple[_ConnectionRuleSpec, ...], REQUIRED] = ()


class TcpRouteSpec(_RouteSpec, frozen=True):
    rules: Annotated[tuple[_ConnectionRuleSpec, ...], REQUIRED] = ()


def _timing(spec: _HttpRuleSpec) -> RuleOptions:
    """A timeout of zero is none. Without `retry`, one try is all that can take time."""
    whole, each = spec.timeouts.request or None, spec.timeouts.backend_request or None
    if not (spec.retry and spec.retry.attempts):
        return RuleOptions(min(filter(None, (whole, each)), default=None), Retries(attempts=0) if spec.retry else None)
    conditions = (*Retries().conditions, "reset")
    return RuleOptions(
        whole, Retries(spec.retry.attempts, conditions, spec.retry.codes, each, spec.retry.backoff or None)
    )


def _only_prefix(found: Sequence[Match], written: int) -> str | None:
    path = found[0].request.path if len(found) == 1 and written <= 1 else None
    return "" if path == ANY_PATH else path.text if path and path.kind == "segments" else None


class _Parser:
    """Collects what one route names, and which of its rules are invalid."""

    def __init__(self, meta: Meta) -> None:
        self.meta, self.report = meta, Report(meta.key)
        self._backends: list[Backend] = []
        self._extensions: list[Reference] = []
        self._invalid: list[FieldPath] = []
        self._has_valid_rule = False

    def _host_of(self, key: ObjectKey) -> str:
        if key.is_a(keys.SERVICE):
            return service_host(key.name, key.namespace, self.meta.naming.cluster_domain)
        return key.name if key.is_a(HOSTNAME) else ""

    def _destination(self, spec: BackendReferenceSpec, weight: float, headers: Headers | None) -> Destination:
        """With no `headers`, its filters cannot be applied."""
        path, key = spec.reference("Service", self.meta.namespace)
        host = "" if spec.broken else self._host_of(key)
        if host and not spec.port:
            self.report.add(Code.INVALID_FIELD, spec.at("port"), f"this field is required; {_FAILS}", "name the port")
        if not spec.broken:
            self._backends.append(Backend(path, key, spec.port))
        host = host if spec.port and headers else ""
        return Destination(path, host, "", spec.port, weight, headers or Headers(), is_confined=key.is_a(keys.SERVICE))

    def _filters(
        self, specs: Sequence[FilterSpec], supported: Sequence[str], prefix: str | None
    ) -> filters.Filters | None:
        references = filter(None, (spec.extension_ref for spec in specs))
        self._extensions += (reference.reference("", self.meta.namespace) for reference in references)
        return filters.filters(specs, supported, prefix, self.report)

    def _backend_headers(self, spec: _HttpBackendSpec) -> Headers | None:
        own = self._filters(spec.filters, filters.OF_BACKENDS, None)
        return own.headers if own else None

    def _matches(self, spec: _HttpRuleSpec | _GrpcRuleSpec) -> tuple[Match, ...]:
        every = HttpMatchSpec() if isinstance(spec, _HttpRuleSpec) else GrpcMatchSpec()
        written = spec.matches or (() if "matches" in spec.broken else (every,))
        requests = enumerate(request_match(match, self.report) for match in written)
        return tuple(Match(request=request, position=position) for position, request in requests if request)

    def http_rule(self, spec: _HttpRuleSpec | _GrpcRuleSpec) -> HttpRule:
        is_grpc, found = isinstance(spec, _GrpcRuleSpec), self._matches(spec)
        supported = filters.OF_GRPC_RULES if is_grpc else filters.OF_HTTP_RULES
        own = self._filters(spec.filters, supported, _only_prefix(found, len(spec.matches))) if found else None
        edits = [self._backend_headers(to) for to in spec.backend_refs]
        destinations = tuple(
            self._destination(to, to.weight, its) for to, its in zip(spec.backend_refs, edits, strict=True)
        )
        rule = HttpRule(self.report.source(spec.where), spec.name, found, is_grpc=is_grpc)
        if own is None or "filters" in spec.broken or ("backend_refs" in spec.broken and not destinations):
            self._invalid.append(spec.where)
            return rule
        self._has_valid_rule |= bool(own.redirect) or not edits or any(edits)
        if len(found) < len(spec.matches) or "backend_refs" in spec.broken or not all(edits):
            self._invalid.append(spec.where)
        options = replace(
            _timing(spec) if isinstance(spec, _HttpRuleSpec) else RuleOptions(),
            headers=None if own.headers == Headers() else own.headers,
            rewrite=own.rewrite,
            cors=own.cors,
            mirrors=tuple(self._destination(to.backend_ref, to.share, Headers()) for to in own.mirrors) or None,
        )
        if own.redirect and destinations:
            message = "the rule redirects its requests, so none reaches a backend"
            self.report.add(
                Code.NO_EFFECT, spec.at("backendRefs"), message, "remove either the backends or the redirect"
            )
        if own.redirect or not any(to.weight for to in destinations):
            return replace(rule, options=options, answer=own.redirect or (_UNIMPLEMENTED if is_grpc else _NO_BACKEND))
        return replace(rule, options=options, destinations=destinations)

    def connection_rule(
        self, specs: Sequence[_ConnectionRuleSpec], names: tuple[str, ...]
    ) -> tuple[ConnectionRule, ...]:
        """A rule has no match of its own, so one is all that there can be."""
        for spec in specs[1:]:
            hint = "list all the backends in the first rule"
            self.report.add(Code.SHADOWED_RULE, spec.where, "the first rule takes every connection", hint)
        if not specs:
            return ()
        destinations = tuple(self._destination(to, to.weight, Headers()) for to in specs[0].backend_refs)
        self._has_valid_rule = bool(destinations)
        if "backend_refs" in specs[0].broken:
            self._invalid.append(specs[0].where)
        return (
            ConnectionRule(self.report.source(specs[0].where), (ConnectionMatch(server_names=names),), destinations),
        )

    def route(self, spec: _RouteSpec, hosts: tuple[str, ...], **rules: Any) -> Route:
        written = {ParentReference.of(entry): entry.where for entry in spec.parent_refs if not entry.broken}
        refs = []
        for parent, path in written.items():
            key = parent.key(self.meta.namespace)
            is_for_sidecars = key.is_a(keys.SERVICE) and not self.meta.key.is_a(keys.UDP_ROUTE)
            host = self._host_of(key) if is_for_sidecars else ""
            refs.append(ParentRef(path, key, parent.section_name, parent.port, host))
        parents = tuple(dict.fromkeys(MESH if ref.host else ref.parent for ref in refs))
        fields = tuple(spec.at("hostnames", at) if host != "*" else spec.where for at, host in enumerate(hosts))
        is_valid = self._has_valid_rule or not (self._invalid or "rules" in spec.broken)
        return Route(
            route_set=RouteSet(
                self.meta, parents, hosts, fields, parent_refs=tuple(refs), has_valid_rule=is_valid, **rules
            ),
            parents=tuple(written),
            backends=tuple(self._backends),
            extensions=tuple(self._extensions),
            invalid_rules=tuple(self._invalid),
            problems=tuple(self.report.diagnostics),
        )


def _hosts(spec: _HostsSpec) -> tuple[str, ...]:
    """A route whose hosts are all in doubt has none, and not all."""
    return spec.hostnames or (() if "hostnames" in spec.broken else ("*",))


def _parse_requests(meta: Meta, raw: dict[str, Any], shape: type[HttpRouteSpec | GrpcRouteSpec]) -> Route:
    parser = _Parser(meta)
    spec = decode(shape, raw.get("spec"), ("spec",), parser.report)
    written = () if "rules" in spec.broken and spec.rules == HttpRouteSpec().rules else spec.rules
    return parser.route(spec, _hosts(spec), http=tuple(map(parser.http_rule, written)))


def parse_http(meta: Meta, raw: dict[str, Any], _: Report) -> Route:
    return _parse_requests(meta, raw, HttpRouteSpec)


def parse_grpc(meta: Meta, raw: dict[str, Any], _: Report) -> Route:
    return _parse_requests(meta, raw, GrpcRouteSpec)


def parse_tls(meta: Meta, raw: dict[str, Any], _: Report) -> Route:
    parser = _Parser(meta)
    spec = decode(TlsRouteSpec, raw.get("spec"), ("spec",), parser.report)
    return parser.route(spec, _hosts(spec), tls=parser.connection_rule(spec.rules, _hosts(spec)))


def parse_tcp(meta: Meta, raw: dict[str, Any], _: Report) -> Route:
    """A UDPRoute has the same fields."""
    parser = _Parser(meta)
    spec = decode(TcpRouteSpec, raw.get("spec"), ("spec",), parser.report)
    return parser.route(spec, ("*",), tcp=parser.connection_rule(spec.rules, ("*",)))
