"""VirtualService."""

from collections.abc import Iterator
from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.connection_rule import TcpRuleSpec, TlsRuleSpec, connection_rules
from controlplane.config.istio.http_rule import HttpRuleSpec, http_rule
from controlplane.config.istio.rule_context import GatewayName, gateway_key
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.route_set import MESH, ConnectionRule, Destination, HttpRule, MatchContext
from controlplane.config.schema.scalars import ExportTo, HostPattern
from controlplane.config.schema.spec import NARROWS, IfBroken, Spec, decode
from controlplane.model.value import Value


class VirtualService(Value, frozen=True):
    """`rules` are those for HTTP. A delegate is written with no hosts, and serves other VirtualServices' rules."""

    meta: Meta
    hosts: tuple[str, ...]
    gateways: tuple[ObjectKey, ...]
    visibility: Visibility
    rules: tuple[HttpRule, ...]
    tcp: tuple[ConnectionRule, ...] = ()
    tls: tuple[ConnectionRule, ...] = ()
    is_delegate: bool = False

    def destinations(self) -> Iterator[Destination]:
        for rule in self.rules:
            yield from (*rule.destinations, *(rule.options.mirrors or ()))
        for connection_rule in (*self.tcp, *self.tls):
            yield from connection_rule.destinations

    def contexts(self) -> Iterator[MatchContext]:
        yield from (match.context for rule in self.rules for match in rule.matches)
        yield from (match.context for rule in (*self.tcp, *self.tls) for match in rule.matches)


class VirtualServiceSpec(Spec, frozen=True):
    hosts: Annotated[tuple[HostPattern, ...], IfBroken("the host is left out"), NARROWS] = ()
    gateways: Annotated[tuple[GatewayName, ...], IfBroken("the gateway is left out"), NARROWS] = ()
    http: tuple[HttpRuleSpec, ...] = ()
    tcp: tuple[TcpRuleSpec, ...] = ()
    tls: tuple[TlsRuleSpec, ...] = ()
    export_to: Annotated[ExportTo, IfBroken("the entry is left out"), NARROWS] = ()


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> VirtualService:
    spec = decode(VirtualServiceSpec, raw.get("spec") or {}, ("spec",), report)
    is_delegate = not spec.hosts and "hosts" not in spec.broken
    for name in ("gateways", "tcp", "tls") if is_delegate else ():
        if getattr(spec, name):
            message = "with no hosts this is a delegate, of which only the http rules are used"
            report.add(Code.NO_EFFECT, spec.at(name), message, "add hosts")
    gateways = tuple(dict.fromkeys(gateway_key(reference, meta) for reference in spec.gateways))
    rules = [http_rule(position, rule, meta, report) for position, rule in enumerate(spec.http)]
    for rule in filter(None, rules) if spec.hosts and set(gateways) <= {MESH} else ():
        if any(match.reads_claims for match in rule.matches):
            message = "only gateways route by a token's claims; to a sidecar, no request has any"
            report.add(Code.NO_EFFECT, spec.at("http", rule.position, "match"), message)
    hosts = tuple(dict.fromkeys(map(meta.qualify, spec.hosts)))
    return VirtualService(
        meta=meta,
        hosts=hosts,
        # A misspelt gateway must not turn a rule for the edge into one for every sidecar.
        gateways=gateways if gateways or "gateways" in spec.broken else (MESH,),
        visibility=Visibility.of(spec.export_to, "export_to" in spec.broken, meta),
        rules=tuple(filter(None, rules)),
        tcp=connection_rules(spec.tcp, meta, report),
        tls=connection_rules(spec.tls, meta, report, (*spec.hosts, *hosts)),
        is_delegate=is_delegate,
    )
