"""VirtualService, with its `http`, `tcp` and `tls` rules."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio import http_match, http_options
from controlplane.config.istio.destination import DestinationSpec, WeightedSpec, destination, weighted
from controlplane.config.istio.http_options import ANSWERS_500, Percentage
from controlplane.config.keys import VIRTUAL_SERVICE, ObjectKey
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing import route_set
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Inert, Invalid, Scalar, Spec, decode
from controlplane.model.names import host_covers, is_dns_name, is_valid_sni

_MATCH = IfBroken(http_match.LEFT_OUT)
_ACTION = IfBroken(ANSWERS_500)
_NOT_MIRRORED = IfBroken("nothing is mirrored there")
_CLOSES = "the rule closes its connections"


class DelegatingRule(route_set.HttpRule, frozen=True, kw_only=True):
    """A rule in whose place the front end puts the rules of another VirtualService."""

    delegate: ObjectKey


_Headers = Annotated[http_options.HeadersSpec | None, IfBroken("headers are left alone")]
_MirrorPercent = Annotated[scalars.WholePercent | None, _NOT_MIRRORED]


class _WeightedSpec(WeightedSpec, frozen=True):
    headers: _Headers = None


class _MirrorSpec(Spec, frozen=True):
    destination: Annotated[DestinationSpec, REQUIRED] = DestinationSpec()
    percentage: Percentage | None = None


class _DelegateSpec(Spec, frozen=True):
    name: str = ""
    namespace: str = ""


class HttpRuleSpec(Spec, frozen=True):
    name: str = ""
    match: Annotated[tuple[http_match.MatchSpec, ...], _MATCH, NARROWS] = ()
    route: Annotated[tuple[_WeightedSpec, ...], _ACTION] = ()
    redirect: Annotated[http_options.RedirectSpec | None, _ACTION] = None
    direct_response: Annotated[http_options.DirectResponseSpec | None, _ACTION] = None
    delegate: Annotated[_DelegateSpec | None, _ACTION] = None
    # Without its rewrite, requests would go to the wrong path.
    rewrite: Annotated[http_options.RewriteSpec | None, _ACTION] = None
    timeout: scalars.DurationOrZero | None = None
    retries: http_options.RetriesSpec | None = None
    fault: http_options.FaultSpec | None = None
    headers: _Headers = None
    cors_policy: http_options.CorsSpec | None = None
    mirror: Annotated[DestinationSpec | None, _NOT_MIRRORED] = None
    mirror_percentage: Annotated[Percentage | None, _NOT_MIRRORED] = None
    mirror_percent: _MirrorPercent = None
    old_mirror_percent: _MirrorPercent = field(name="mirror_percent", default=None)
    mirrors: Annotated[tuple[_MirrorSpec, ...], _NOT_MIRRORED] = ()


def _mirrors(spec: HttpRuleSpec, meta: Meta, report: Report) -> tuple[route_set.Destination, ...]:
    exact = spec.mirror_percentage.value if spec.mirror_percentage else None
    written = [share for share in (exact, spec.mirror_percent, spec.old_mirror_percent) if share is not None]
    found = []
    if spec.mirror and not spec.broken & {"mirror", "mirror_percentage", "mirror_percent", "old_mirror_percent"}:
        found.append(destination(spec.mirror, meta, written[0] if written else 100))
    elif written and not spec.mirror:
        report.add(Code.NO_EFFECT, spec.where, "this rule has a share to mirror, but no mirror", "set mirror.host")
    for entry in spec.mirrors:
        if not entry.broken:
            found.append(destination(entry.destination, meta, entry.percentage.value if entry.percentage else 100))
    return tuple(found)


def _options(spec: HttpRuleSpec, meta: Meta, report: Report) -> route_set.RuleOptions:
    return route_set.RuleOptions(
        timeout=spec.timeout,
        retries=http_options.retries(spec.retries, report) if spec.retries else None,
        fault=http_options.fault(spec.fault, report) if spec.fault else None,
        headers=http_options.headers(spec.headers, report) if spec.headers else None,
        rewrite=http_options.rewrite(spec.rewrite, report) if spec.rewrite else None,
        cors=http_options.cors(spec.cors_policy, report) if spec.cors_policy else None,
        mirrors=_mirrors(spec, meta, report) or None,
    )


def _destinations(spec: HttpRuleSpec, meta: Meta, report: Report) -> tuple[route_set.Destination, ...]:
    found = weighted(spec.route, spec.at("route"), meta, report, ANSWERS_500)
    return tuple(
        replace(to, headers=http_options.headers(entry.headers, report)) if entry.headers else to
        for to, entry in zip(found, spec.route, strict=False)
    )


def _with_action(rule: route_set.HttpRule, spec: HttpRuleSpec, meta: Meta, report: Report) -> route_set.HttpRule:
    actions = {
        "delegate": spec.delegate,
        "redirect": spec.redirect,
        "directResponse": spec.direct_response,
        "route": spec.route,
    }
    written = [name for name, action in actions.items() if action]
    if not written and "route" not in spec.broken:
        report.add(Code.INVALID_FIELD, spec.where, f"the rule has no action; {ANSWERS_500}", "add a route")
    for name in written[1:]:
        message = f"a rule has one action, and {written[0]} is used instead"
        report.add(Code.INVALID_FIELD, spec.at(name), message, f"move {name} to a rule of its own, or remove it")
    if spec.broken & {"delegate", "rewrite"}:
        return rule
    if spec.delegate and not spec.delegate.name:
        message = f"this names no VirtualService; {ANSWERS_500}"
        report.add(Code.UNUSABLE_VALUE, spec.at("delegate"), message, "set delegate.name")
        return rule
    if spec.delegate:
        delegate = VIRTUAL_SERVICE.key(spec.delegate.namespace or meta.namespace, spec.delegate.name)
        return DelegatingRule(rule.source, rule.name, rule.matches, rule.options, delegate=delegate)
    if spec.redirect or spec.direct_response:
        for name in ("timeout", "retries", "rewrite", "mirror", "mirrors"):
            if getattr(spec, name):
                report.add(
                    Code.NO_EFFECT, spec.at(name), "this rule forwards no request", "move it to a rule with a route"
                )
    if spec.redirect:
        return replace(rule, answer=http_options.redirect(spec.redirect, report))
    if spec.direct_response:
        return replace(rule, answer=http_options.direct_response(spec.direct_response, report))
    return replace(rule, destinations=_destinations(spec, meta, report))


def http_rule(spec: HttpRuleSpec, meta: Meta, report: Report) -> route_set.HttpRule | None:
    matches = [http_match.match(position, entry, meta, report) for position, entry in enumerate(spec.match)]
    if "match" in spec.broken or None in matches:
        return None
    source, options = report.source(spec.where), _options(spec, meta, report)
    rule = route_set.HttpRule(source, spec.name, tuple(filter(None, matches)) or (route_set.Match(),), options)
    return _with_action(rule, spec, meta, report)


def _server_name(text: str) -> str:
    if not is_valid_sni(name := scalars.host_pattern(text)):
        raise Invalid(f"TLS cannot match the partial wildcard {name}", "a star stands for whole labels: *.example.com")
    return name


class _MatchSpec(http_match.ContextSpec, frozen=True):
    destination_subnets: tuple[scalars.Subnet, ...] = ()


class _TcpMatchSpec(_MatchSpec, frozen=True):
    source_subnet: Inert = None


class _TlsMatchSpec(_MatchSpec, frozen=True):
    sni_hosts: Annotated[
        tuple[Annotated[str, Scalar("string", _server_name)], ...], REQUIRED, IfBroken("the host is left out")
    ] = ()


class TcpRuleSpec(Spec, frozen=True):
    match: Annotated[tuple[_TcpMatchSpec, ...], _MATCH, NARROWS] = ()
    route: Annotated[tuple[WeightedSpec, ...], IfBroken(_CLOSES)] = ()


class TlsRuleSpec(Spec, frozen=True):
    match: Annotated[tuple[_TlsMatchSpec, ...], _MATCH, REQUIRED] = ()
    route: Annotated[tuple[WeightedSpec, ...], IfBroken(_CLOSES)] = ()


def _own_names(spec: _TlsMatchSpec, hosts: Sequence[str], report: Report) -> Iterator[str]:
    """A rule's SNI hosts that are the VirtualService's own. Any other would take a neighbour's connections."""
    for name in spec.sni_hosts:
        if any(host_covers(host, name) for host in hosts):
            yield name
        elif not is_dns_name(name):
            message = f"TLS names are no addresses, so most clients send none when they call {name}"
            report.add(Code.NO_EFFECT, spec.at("sniHosts"), message, "use a tcp rule with destinationSubnets")
            yield name
        elif hosts:
            message = f"{name} is not within the VirtualService's hosts; the host is left out"
            report.add(Code.INVALID_FIELD, spec.at("sniHosts"), message, "add it to hosts")


def _match(spec: _MatchSpec, meta: Meta, report: Report, hosts: Sequence[str]) -> route_set.ConnectionMatch | None:
    names = tuple(_own_names(spec, hosts, report)) if isinstance(spec, _TlsMatchSpec) else ("*",)
    where = http_match.context(replace(spec, broken=spec.broken - {"sni_hosts"}), meta, report)
    return route_set.ConnectionMatch(where, spec.destination_subnets, names) if where else None


def _rule(
    spec: TcpRuleSpec | TlsRuleSpec, meta: Meta, report: Report, hosts: Sequence[str]
) -> route_set.ConnectionRule | None:
    matches = [_match(entry, meta, report, hosts) for entry in spec.match]
    if None in matches or ("match" in spec.broken and not matches):
        return None
    if not spec.route and "route" not in spec.broken:
        report.add(Code.INVALID_FIELD, spec.where, f"the rule has no action; {_CLOSES}", "add a route")
    destinations = weighted(spec.route, spec.at("route"), meta, report, _CLOSES)
    return route_set.ConnectionRule(
        report.source(spec.where), tuple(filter(None, matches)) or (route_set.ConnectionMatch(),), destinations
    )


class VirtualService(route_set.RouteSet, frozen=True):
    """A VirtualService's route set. A delegate is written with no hosts, and serves other VirtualServices' rules."""

    is_delegate: bool = False

    @property
    def delegating_rules(self) -> list[DelegatingRule]:
        return [rule for rule in self.http if isinstance(rule, DelegatingRule)]


class VirtualServiceSpec(Spec, frozen=True):
    hosts: Annotated[tuple[scalars.HostPattern, ...], IfBroken("the host is left out"), NARROWS] = ()
    gateways: Annotated[tuple[http_match.GatewayName, ...], IfBroken("the gateway is left out"), NARROWS] = ()
    http: tuple[HttpRuleSpec, ...] = ()
    tcp: tuple[TcpRuleSpec, ...] = ()
    tls: tuple[TlsRuleSpec, ...] = ()
    export_to: Annotated[scalars.ExportTo, IfBroken("the entry is left out"), NARROWS] = ()


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> VirtualService:
    spec = decode(VirtualServiceSpec, raw.get("spec") or {}, ("spec",), report)
    is_delegate = not spec.hosts and "hosts" not in spec.broken
    for name in ("gateways", "tcp", "tls"):
        if is_delegate and getattr(spec, name):
            message = "with no hosts this is a delegate, of which only the http rules are used"
            report.add(Code.NO_EFFECT, spec.at(name), message, "add hosts")
    gateways = tuple(dict.fromkeys(http_match.gateway_key(reference, meta) for reference in spec.gateways))
    rules = tuple(filter(None, [http_rule(rule, meta, report) for rule in spec.http]))
    is_for_sidecars = bool(spec.hosts) and set(gateways) <= {route_set.MESH}
    for rule in rules:
        if is_for_sidecars and any(match.reads_claims for match in rule.matches):
            message = "only gateways route by a token's claims; to a sidecar, no request has any"
            report.add(Code.NO_EFFECT, rule.source.at("match").path, message, "list a Gateway under gateways")
    hosts = tuple(dict.fromkeys(map(meta.qualify, spec.hosts)))
    return VirtualService(
        meta=meta,
        hosts=hosts,
        host_fields=(spec.at("hosts"),) * len(hosts),
        # A misspelt gateway must not turn a rule for the edge into one for every sidecar.
        parents=gateways if gateways or "gateways" in spec.broken else (route_set.MESH,),
        visibility=Visibility.of(spec.export_to, "export_to" in spec.broken, meta),
        http=rules,
        tcp=tuple(filter(None, [_rule(rule, meta, report, ()) for rule in spec.tcp])),
        tls=tuple(filter(None, [_rule(rule, meta, report, (*spec.hosts, *hosts)) for rule in spec.tls])),
        is_delegate=is_delegate,
    )
