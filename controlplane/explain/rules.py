"""For one request or connection: the rules behind what a proxy was sent, and why it was not sent the others."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.virtual_service import DelegatingRule
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MESH, ConnectionRule, HttpRule, RouteSet
from controlplane.explain.routes import caller_of, egress_scope_for
from controlplane.incremental import Database
from controlplane.model.names import host_covers, hosts_overlap
from controlplane.model.proxy import Proxy, Scope
from controlplane.translate.proxies.gateway import gateway_key_of, host_routes, table_plans
from controlplane.translate.proxies.routes import connection_routes
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.outbound_hosts import select_routes, shared_ports
from controlplane.translate.proxies.sidecar.outbound_listeners import own_table, table_name
from controlplane.translate.registry.services import service_at
from controlplane.translate.routing.inputs import route_index, route_set_at
from controlplane.translate.routing.mesh import ranked_route_sets
from controlplane.translate.routing.selection import Loser, LossReason, RouteContext, RuleMatch
from controlplane.translate.routing.virtual_hosts import joined_host_for, merged_matches, table_hosts

_ALL = route_index(lambda route_set: [(None, route_set)])


class ExplainedHost(NamedTuple):
    """What is behind a virtual host.

    `rules` has an entry for each of its routes, unless none comes from a rule. `skipped` are the other valid rules of
    the same objects, each with the reason, which is empty for one that delegates. The `name` of a loser none of whose
    rules applies says why. `joined_host` is the host as Ingresses name it, if it is theirs.
    """

    rules: list[RuleMatch | None]
    skipped: dict[FieldRef, str]
    losers: list[Loser]
    joined_host: str | None = None


def _why_not_for(caller: Scope, context: RouteContext, rules: Iterable[HttpRule | ConnectionRule]) -> str:
    """In terms of all of the caller's labels, of which its scope has only some."""
    unmet = (context._replace(scope=caller).unmet(match.context) for rule in rules for match in rule.matches)
    return "; or ".join(dict.fromkeys(reason or "it does not fit the rule that delegates" for reason in unmet))


def _explained(
    db: Database,
    caller: Scope,
    rules: list[RuleMatch | None],
    losers: Iterable[Loser],
    context_of: Callable[[ObjectKey], RouteContext],
) -> ExplainedHost:
    winners, skipped = list(filter(None, rules)), {}
    sent = {found.rule.source for found in winners}
    for key, context in {found.rule.source.key: found.context for found in winners}.items():
        route_set = route_set_at(db, key)
        assert route_set
        for rule in route_set.http:
            if rule.source not in sent:
                skipped[rule.source] = "" if isinstance(rule, DelegatingRule) else _why_not_for(caller, context, [rule])
    owners, lost = {found.owner for found in winners}, dict[ObjectKey, Loser]()
    for loser in losers:
        route_set = route_set_at(db, key := loser.source.key)
        if route_set and route_set.http and key not in owners and key not in lost:
            is_unmet = loser.reason is LossReason.NO_RULE_APPLIES
            lost[key] = (
                loser._replace(name=_why_not_for(caller, context_of(key), route_set.http)) if is_unmet else loser
            )
    return ExplainedHost(rules, skipped, [lost[key] for key in sorted(lost)])


def _outsiders(
    db: Database, namespace: str, host: str, reason_of: Callable[[RouteSet], Loser | None]
) -> Iterator[Loser]:
    """The route sets that name a host, for those that selection is not even given."""
    for route_set in _ALL.find(db, None):
        if any(pattern != "*" and hosts_overlap(pattern, host) for pattern in route_set.hosts):
            if not route_set.visibility.includes(namespace):
                yield Loser(FieldRef(route_set.meta.key), LossReason.NOT_EXPORTED)
            elif loser := reason_of(route_set):
                yield loser


def _egress_of_table(db: Database, proxy: Proxy, table: str, host: str) -> EgressScope | None:
    """How the egress listener whose route table this is sees a host. Of two with one table, the later has it."""
    scope, listeners, _ = caller_of(db, proxy)
    for listener in reversed(listeners):
        if found := egress_scope_for(db, scope, listener, host):
            egress, other_ports = found
            ports = [listener.port] if listener.is_proxy else shared_ports(db, scope, listener)
            tables = [table_name(listener, port) for port in ports]
            if not other_ports and (service := service_at(db, scope, host)):
                tables += (own_table(egress, service, port, protocol) for port, protocol in egress.ports(service))
            if proxy.role == "node" or table.partition("|")[0] in tables:
                return egress
    return None


def explain_outbound_host(db: Database, proxy: Proxy, caller: Scope, table: str, host: str, port: int) -> ExplainedHost:
    """For a virtual host in a route table of a sidecar or a node. `caller` has the pod's namespace and labels."""

    def not_for_mesh(route_set: RouteSet) -> Loser | None:
        return None if MESH in route_set.parents else Loser(FieldRef(route_set.meta.key), LossReason.NOT_ATTACHED)

    if (egress := _egress_of_table(db, proxy, table, host)) is None:
        return ExplainedHost([], {}, [])
    winners, losers = select_routes(db, egress, host, port)[1]
    losers = itertools.chain(losers, _outsiders(db, caller.namespace, host, not_for_mesh))
    return _explained(db, caller, list(winners), losers, lambda _: RouteContext(egress.scope, MESH, port))


def explain_gateway_host(
    db: Database, proxy: Proxy, caller: Scope, table: str, domain: str, name: str
) -> ExplainedHost:
    """For the virtual host with this `domain`, if there is one, that takes a request for `name` on a gateway."""
    tables = [plan for plan in table_plans(db, gateway_key_of(db, proxy)) if plan.name == table]
    plans = [
        plan
        for own in tables
        for plan in table_hosts(db, own).plans
        if plan.host == domain or host_covers(plan.host, name)
    ]
    plan = next((plan for plan in plans if plan.host == domain), None)
    rules = [written for _, written in host_routes(db, plan)] if plan else []
    if plan and plan.beyond and joined_host_for(name, [plan.joined_host]) != plan.joined_host:
        plan = plan.beyond
    contexts = {key: context for covering in plans for key, context in covering.route_sets}

    def not_in_plan(route_set: RouteSet) -> Loser:
        source = FieldRef(route_set.meta.key)
        if plan and plan.joined_host and plan.route_sets:
            return Loser(source, LossReason.HOST_TAKEN, plan.route_sets[0][0])
        return Loser(
            source, LossReason.LESS_SPECIFIC if source.key in contexts else LossReason.NOT_ATTACHED, name=domain
        )

    selected = (loser for covering in plans for loser in merged_matches(db, covering).losers)
    losers = itertools.chain(selected, _outsiders(db, caller.namespace, name, not_in_plan))
    joined_host = {"": None, "*": ""}.get(plan.joined_host, plan.joined_host) if plan else None
    return _explained(db, caller, rules, losers, contexts.__getitem__)._replace(joined_host=joined_host)


def tried_connection_rules(
    db: Database, proxy: Proxy, caller: Scope, called: str, port: int, sni: str, clusters: tuple[str, ...]
) -> Iterator[tuple[FieldRef, str]]:
    """A sidecar's `tcp` and `tls` rules with why each misses, up to the one that leads to these clusters."""
    context = RouteContext(scope_of(db, proxy), MESH, port, called)
    for route_set in ranked_route_sets(db, context.scope.namespace, called or sni, or_within=bool(sni)).winners:
        tls_rules = route_set.tls if sni else ()
        for rule in (*tls_rules, *route_set.tcp):
            routes = list(connection_routes(db, [rule], context))
            named = [route for route in routes if hosts_overlap(route.sni, sni)]
            if any(route.proxy.clusters() == clusters for route in named):
                yield rule.source, ""
                return
            reason = "it is for other addresses" if named else "it is for other TLS names"
            yield rule.source, reason if routes else _why_not_for(caller, context, [rule])
