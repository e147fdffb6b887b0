"""VirtualService."""

from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.connection_rule import TcpRuleSpec, TlsRuleSpec, connection_rules
from controlplane.config.istio.http_rule import DelegatingRule, HttpRuleSpec, http_rule
from controlplane.config.istio.rule_context import GatewayName, gateway_key
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.route_set import MESH, RouteSet
from controlplane.config.schema.scalars import ExportTo, HostPattern
from controlplane.config.schema.spec import NARROWS, IfBroken, Spec, decode


class VirtualService(RouteSet, frozen=True):
    """A delegate is written with no hosts, and serves other VirtualServices' rules."""

    is_delegate: bool = False

    @property
    def delegating_rules(self) -> list[DelegatingRule]:
        return [rule for rule in self.http if isinstance(rule, DelegatingRule)]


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
    rules = tuple(filter(None, [http_rule(rule, meta, report) for rule in spec.http]))
    is_for_sidecars = bool(spec.hosts) and set(gateways) <= {MESH}
    for rule in rules:
        if is_for_sidecars and any(match.reads_claims for match in rule.matches):
            message = "only gateways route by a token's claims; to a sidecar, no request has any"
            report.add(Code.NO_EFFECT, rule.source.at("match").path, message)
    hosts = tuple(dict.fromkeys(map(meta.qualify, spec.hosts)))
    return VirtualService(
        meta=meta,
        hosts=hosts,
        host_fields=(spec.at("hosts"),) * len(hosts),
        # A misspelt gateway must not turn a rule for the edge into one for every sidecar.
        parents=gateways if gateways or "gateways" in spec.broken else (MESH,),
        visibility=Visibility.of(spec.export_to, "export_to" in spec.broken, meta),
        http=rules,
        tcp=connection_rules(spec.tcp, meta, report),
        tls=connection_rules(spec.tls, meta, report, (*spec.hosts, *hosts)),
        is_delegate=is_delegate,
    )
