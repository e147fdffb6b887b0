"""The hosts of a gateway's route table. Where VirtualServices and Ingresses name the same, the oldest has it whole."""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldPath
from controlplane.config.meta import Meta
from controlplane.incremental import Database, query
from controlplane.model.balancer import matching_ingress_host
from controlplane.model.names import host_covers, most_specific_host
from controlplane.model.route import Redirect, RequestMatch, Route, TextMatch, VirtualHost
from controlplane.model.value import Value
from controlplane.translate.frontends.ingress.hosts import host_routes, ingress_hosts
from controlplane.translate.frontends.ingress.servers import HTTP_PORT, HTTPS_PORT
from controlplane.translate.proxies.gateway.hosts import HostPlan, rule_host, rule_plans
from controlplane.translate.routing.listeners import LostHost, age_of
from controlplane.translate.routing.route_tables import RouteTablePlan

_TO_HTTPS = Route(
    "to-https",
    Redirect(scheme="https"),
    RequestMatch(without_headers=(("x-forwarded-proto", TextMatch("exact", "https")),)),
)


class Table(Value, frozen=True):
    plans: tuple[HostPlan, ...]
    losses: tuple[LostHost, ...] = ()


def _holders(db: Database, entrance: RouteTablePlan, plan: HostPlan) -> Iterator[tuple[Meta, FieldPath]]:
    """The VirtualServices that route the host, and the Gateways that redirect it."""
    written = [(key, ("spec", "hosts")) for key, _ in plan.sources]
    redirecting = (
        (member.gateway, member.field("hosts"))
        for member in (claim.member for claim in entrance.claims)
        if member.server.redirects_to_https and any(host_covers(one.pattern, plan.host) for one in member.server.hosts)
    )
    for key, field in (*written, *(redirecting if plan.redirects_to_https else ())):
        if meta := age_of(db, key):
            yield meta, field


def _plain(db: Database, entrance: RouteTablePlan) -> Table:
    claims = tuple(claim for claim in entrance.claims if not claim.member.is_ingress)
    plans = {plan.host: plan for plan in rule_plans(db, replace(entrance, claims=claims))} if claims else {}
    losses: list[LostHost] = []
    for host, ingresses in ingress_hosts(db).items():
        name = host or "*"
        holders = list(_holders(db, entrance, plans[name])) if name in plans and rule_host(db, plans[name]) else []
        if holders and (oldest := min(meta for meta, _ in holders)) < ingresses[0]:
            losses += (LostHost(name, HTTP_PORT, each.key, (), oldest.key) for each in ingresses)
        else:
            losses += (LostHost(name, HTTP_PORT, meta.key, field, ingresses[0].key) for meta, field in holders)
            plans[name] = HostPlan(name, HTTP_PORT, of_ingresses=(entrance.scope, host))
    wider = {
        name: plan
        for name, plan in plans.items()
        if name.startswith("*") and (name == "*" if plan.of_ingresses else rule_host(db, plan))
    }
    for name, plan in plans.items():
        if plan.of_ingresses and name.startswith("*."):
            plans[name] = replace(plan, beyond=wider.get(most_specific_host(name[1:], wider) or ""))
    return Table(tuple(plans[name] for name in sorted(plans)), tuple(losses))


def _secure(db: Database, entrance: RouteTablePlan) -> Iterator[HostPlan]:
    """All Ingresses share this table, whatever the certificate. A name that leads to a Gateway's server gets 421."""
    hosts, theirs = ingress_hosts(db), set(entrance.off_limits)
    names = theirs.union(claim.name for claim in entrance.claims)
    any_other = HostPlan("*", HTTPS_PORT, of_ingresses=(entrance.scope, ""))
    for name in sorted(
        {host or "*" for host in hosts}.union(each for each in names if theirs and most_specific_host(each, theirs))
    ):
        if theirs and most_specific_host(name, names) in theirs:
            yield HostPlan(name, HTTPS_PORT, is_off_limits=True)
        else:
            host = name if name in hosts else matching_ingress_host(name, hosts)
            beyond = any_other if host.startswith("*") else None
            yield HostPlan(name, HTTPS_PORT, of_ingresses=(entrance.scope, host), beyond=beyond)


@query
def table_of(db: Database, entrance: RouteTablePlan) -> Table:
    if not any(claim.member.is_ingress for claim in entrance.claims):
        return Table(rule_plans(db, entrance))
    return Table(tuple(_secure(db, entrance))) if entrance.claims[0].member.server.has_tls else _plain(db, entrance)


def virtual_host(db: Database, plan: HostPlan) -> VirtualHost | None:
    if plan.of_ingresses is None:
        return rule_host(db, plan)
    wider = plan.beyond and virtual_host(db, plan.beyond)
    beyond = (*([_TO_HTTPS] if wider.redirect_to_https else []), *wider.routes) if wider else ()
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), host_routes(db, *plan.of_ingresses, beyond))
