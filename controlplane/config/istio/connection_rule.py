"""A VirtualService's `tcp` and `tls` rules."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.destination import WeightedSpec, weighted
from controlplane.config.istio.rule_context import LEFT_OUT, ContextSpec, context
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import ConnectionMatch, ConnectionRule
from controlplane.config.schema.scalars import Subnet, host_pattern
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Inert, Invalid, Scalar, Spec
from controlplane.model.names import host_covers, is_valid_sni

_CLOSES = "the rule closes its connections"


def _server_name(text: str) -> str:
    if not is_valid_sni(name := host_pattern(text)):
        raise Invalid(f"TLS cannot match the partial wildcard {name}", "a star stands for whole labels: *.example.com")
    return name


class _MatchSpec(ContextSpec, frozen=True):
    destination_subnets: tuple[Subnet, ...] = ()


class _TcpMatchSpec(_MatchSpec, frozen=True):
    source_subnet: Inert = None


class _TlsMatchSpec(_MatchSpec, frozen=True):
    sni_hosts: Annotated[
        tuple[Annotated[str, Scalar("string", _server_name)], ...], REQUIRED, IfBroken("the host is left out")
    ] = ()


class TcpRuleSpec(Spec, frozen=True):
    match: Annotated[tuple[_TcpMatchSpec, ...], IfBroken(LEFT_OUT), NARROWS] = ()
    route: Annotated[tuple[WeightedSpec, ...], IfBroken(_CLOSES)] = ()


class TlsRuleSpec(Spec, frozen=True):
    match: Annotated[tuple[_TlsMatchSpec, ...], IfBroken(LEFT_OUT), REQUIRED] = ()
    route: Annotated[tuple[WeightedSpec, ...], IfBroken(_CLOSES)] = ()


def _own_names(spec: _TlsMatchSpec, hosts: Sequence[str], report: Report) -> Iterator[str]:
    """Hosts share a listener, where any other name would take a neighbour's connections."""
    for name in spec.sni_hosts:
        if any(host_covers(host, name) for host in hosts):
            yield name
        elif hosts:
            message = f"{name} is not within the VirtualService's hosts; the host is left out"
            report.add(Code.INVALID_FIELD, spec.at("sniHosts"), message, "add it to hosts")


def _match(spec: _MatchSpec, meta: Meta, report: Report, hosts: Sequence[str]) -> ConnectionMatch | None:
    names = tuple(_own_names(spec, hosts, report)) if isinstance(spec, _TlsMatchSpec) else ("*",)
    where = context(replace(spec, broken=spec.broken - {"sni_hosts"}), meta, report)
    return ConnectionMatch(where, spec.destination_subnets, names) if where else None


def _rule(spec: TcpRuleSpec | TlsRuleSpec, meta: Meta, report: Report, hosts: Sequence[str]) -> ConnectionRule | None:
    matches = [_match(entry, meta, report, hosts) for entry in spec.match]
    if None in matches or ("match" in spec.broken and not matches):
        return None
    if not spec.route and "route" not in spec.broken:
        report.add(Code.INVALID_FIELD, spec.where, f"the rule has no action; {_CLOSES}", "add a route")
    destinations = weighted(spec.route, spec.at("route"), meta, report, _CLOSES)
    return ConnectionRule(report.source(spec.where), tuple(filter(None, matches)) or (ConnectionMatch(),), destinations)


def connection_rules(
    specs: Sequence[TcpRuleSpec | TlsRuleSpec], meta: Meta, report: Report, hosts: Sequence[str] = ()
) -> tuple[ConnectionRule, ...]:
    return tuple(filter(None, [_rule(spec, meta, report, hosts) for spec in specs]))
