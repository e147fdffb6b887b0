"""VirtualService."""

from typing import Annotated, Any

from controlplane.config import http_options
from controlplane.config.diagnostics import Code, ObjectKey, Report
from controlplane.config.http_match import LEFT_OUT, MESH, GatewayName, Match, MatchSpec, gateway_key, match
from controlplane.config.http_options import FaultSpec, HeadersSpec, RetriesSpec
from controlplane.config.meta import Meta, Visibility
from controlplane.config.scalars import (
    MAX_INT32,
    Count,
    DurationOrZero,
    ExportTo,
    HostName,
    HostPattern,
    OptionalDnsLabel,
)
from controlplane.config.schema import NARROWS, REQUIRED, IfBroken, NotSupported, Spec, Unsupported, decode
from controlplane.config.traffic_policy import PortSelector
from controlplane.model.route import Abort, Delay, Headers, Retries
from controlplane.model.value import Nanoseconds, Value


class Destination(Value, frozen=True):
    position: int
    host: str
    subset: str
    port: int | None
    weight: int
    headers: Headers


class HttpRule(Value, frozen=True):
    """A rule with no destinations is broken, and answers 500."""

    position: int
    name: str
    matches: tuple[Match, ...]
    destinations: tuple[Destination, ...]
    timeout: Nanoseconds | None
    retries: Retries | None
    delay: Delay | None
    abort: Abort | None
    headers: Headers


class VirtualService(Value, frozen=True):
    meta: Meta
    hosts: tuple[str, ...]
    gateways: tuple[ObjectKey, ...]
    visibility: Visibility
    rules: tuple[HttpRule, ...]


_ANSWERS_500 = "the rule answers 500"
_UnsupportedAction = Annotated[object, NotSupported(_ANSWERS_500)]
_Headers = Annotated[HeadersSpec, IfBroken("headers are left alone")]


class _DestinationSpec(Spec, frozen=True):
    host: Annotated[HostName, REQUIRED] = ""
    subset: OptionalDnsLabel = ""
    port: PortSelector = PortSelector()


class _WeightedSpec(Spec, frozen=True):
    destination: Annotated[_DestinationSpec, REQUIRED] = _DestinationSpec()
    weight: Count = 0
    headers: _Headers = HeadersSpec()


class _RuleSpec(Spec, frozen=True):
    name: str = ""
    match: Annotated[tuple[MatchSpec, ...], IfBroken(LEFT_OUT), NARROWS] = ()
    route: Annotated[tuple[_WeightedSpec, ...], IfBroken(_ANSWERS_500)] = ()
    timeout: DurationOrZero | None = None
    retries: RetriesSpec | None = None
    fault: FaultSpec = FaultSpec()
    headers: _Headers = HeadersSpec()
    redirect: _UnsupportedAction = None
    direct_response: _UnsupportedAction = None
    delegate: _UnsupportedAction = None
    rewrite: Unsupported = None
    cors_policy: Unsupported = None
    mirror: Unsupported = None
    mirrors: Unsupported = None
    mirror_percent: Unsupported = None
    mirror_percentage: Unsupported = None


class VirtualServiceSpec(Spec, frozen=True):
    hosts: Annotated[tuple[HostPattern, ...], IfBroken("the host is left out")] = ()
    gateways: Annotated[tuple[GatewayName, ...], IfBroken("the gateway is left out"), NARROWS] = ()
    http: tuple[_RuleSpec, ...] = ()
    export_to: Annotated[ExportTo, IfBroken("the entry is left out"), NARROWS] = ()
    tcp: Unsupported = None
    tls: Unsupported = None


def _destinations(spec: _RuleSpec, meta: Meta, report: Report) -> tuple[Destination, ...]:
    if any(action is not None for action in (spec.redirect, spec.direct_response, spec.delegate)):
        return ()
    if any(entry.broken - {"headers"} for entry in spec.route):
        return ()
    if not spec.route:
        if "route" not in spec.broken:
            report.add(Code.INVALID_FIELD, spec.where, f"the rule has no action; {_ANSWERS_500}", "add a route")
        return ()
    weights = [1] if len(spec.route) == 1 else [entry.weight for entry in spec.route]
    if not 0 < sum(weights) <= MAX_INT32:
        message = f"the weights add up to {sum(weights)}; {_ANSWERS_500}"
        report.add(Code.INVALID_FIELD, spec.at("route"), message, "give each destination its share, such as 90 and 10")
        return ()
    destinations = []
    for position, (entry, weight) in enumerate(zip(spec.route, weights, strict=True)):
        to, headers = entry.destination, http_options.headers(entry.headers, report)
        destinations.append(Destination(position, meta.qualify(to.host), to.subset, to.port.number, weight, headers))
    return tuple(destinations)


def _rule(position: int, spec: _RuleSpec, meta: Meta, report: Report) -> HttpRule | None:
    matches = [match(entry, meta, report) for entry in spec.match]
    if "match" in spec.broken or None in matches:
        return None
    return HttpRule(
        position=position,
        name=spec.name,
        matches=tuple(filter(None, matches)) or (Match(),),
        destinations=_destinations(spec, meta, report),
        timeout=spec.timeout,
        retries=http_options.retries(spec.retries, report),
        delay=http_options.delay(spec.fault.delay, report),
        abort=http_options.abort(spec.fault.abort, report),
        headers=http_options.headers(spec.headers, report),
    )


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> VirtualService:
    spec = decode(VirtualServiceSpec, raw.get("spec") or {}, ("spec",), report)
    if not spec.hosts and "hosts" not in spec.broken:
        report.add(Code.NO_EFFECT, spec.at("hosts"), "without hosts, no request reaches these rules")
    gateways = tuple(dict.fromkeys(gateway_key(reference, meta) for reference in spec.gateways))
    rules = [_rule(position, rule, meta, report) for position, rule in enumerate(spec.http)]
    return VirtualService(
        meta=meta,
        hosts=tuple(dict.fromkeys(map(meta.qualify, spec.hosts))),
        # A misspelt gateway must not turn a rule for the edge into one for every sidecar.
        gateways=gateways if gateways or "gateways" in spec.broken else (MESH,),
        visibility=Visibility.of(spec.export_to, "export_to" in spec.broken, meta),
        rules=tuple(filter(None, rules)),
    )
