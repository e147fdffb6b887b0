"""The routes that a proxy has for a host, the rule behind each, and why it was not sent the other rules."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.config.istio.virtual_service import DelegatingRule
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MESH, ConnectionRule, HttpRule, RouteSet
from controlplane.explain import candidates
from controlplane.incremental import Database
from controlplane.model.listener import TcpProxy
from controlplane.model.names import INVALID_BACKEND, host_covers, hosts_overlap, most_specific_host, outbound_cluster
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.route import Forward, Redirect, Retries, Route
from controlplane.translate.frontends.istio import roots_of
from controlplane.translate.proxies import gateway as gateways
from controlplane.translate.proxies.routes import ConnectionRoute, connection_routes
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    hosts_of,
    namespace_imports,
    rule_namespaces_of,
)
from controlplane.translate.proxies.sidecar.outbound_hosts import (
    FULL_NAME,
    for_full_name,
    other_hosts_by_port,
    select_routes,
    shared_ports,
)
from controlplane.translate.proxies.sidecar.outbound_listeners import own_table, service_claims, table_name
from controlplane.translate.registry.services import hosts_in, resolve, service_at, service_namespaces
from controlplane.translate.registry.workloads import egress_of
from controlplane.translate.routing.inputs import route_index, route_set_at, route_set_for, route_sets_to
from controlplane.translate.routing.listeners import RouteTablePlan, merged_listeners
from controlplane.translate.routing.mesh import ranked_route_sets
from controlplane.translate.routing.selection import Loser, LossReason, RouteContext, RuleMatch
from controlplane.translate.routing.virtual_hosts import HostPlan, joined_host_for, merged_matches, table_hosts
from controlplane.translate.tables import mesh_config, mesh_config_key

_TO_HTTPS = Route("", Redirect(scheme="https"))
_ALL = route_index(lambda route_set: [(None, route_set)])


class EffectiveRoute(NamedTuple):
    """What becomes of some of the traffic for a host and port. One that no rule asked for has no `source`."""

    host: str
    port: int
    action: Route | ConnectionRoute
    source: FieldRef | None
    rule: HttpRule | None = None
    is_udp: bool = False

    def clusters(self) -> tuple[str, ...]:
        if isinstance(self.action, ConnectionRoute):
            return self.action.proxy.clusters()
        if not isinstance(forward := self.action.action, Forward):
            return ()
        return (*(target.cluster for target in forward.targets), *(mirror.cluster for mirror in forward.mirrors))


class Caller(NamedTuple):
    """All that a proxy's routes depend on: a sidecar's egress `listeners`, or a `gateway`."""

    scope: Scope
    listeners: tuple[EgressListener, ...] = ()
    gateway: gateways.GatewayKey | None = None


def caller_of(db: Database, proxy: Proxy) -> Caller:
    scope = scope_of(db, proxy).anywhere
    return (
        Caller(scope, (), gateways.gateway_key_of(db, proxy))
        if proxy.is_gateway
        else Caller(scope, egress_of(db, proxy)[0])
    )


def known_hosts(db: Database, caller: Caller) -> list[str]:
    """Those that a sidecar imports, and those that only its route sets name."""
    hosts: list[str] = []
    for egress in caller.listeners:
        hosts += (host for imported in namespace_imports(db, caller.scope, egress) for host in hosts_of(db, imported))
        hosts += (other.host for others in other_hosts_by_port(db, caller.scope, egress).values() for other in others)
    return list(dict.fromkeys(hosts))


def hosts_by_namespace(db: Database) -> dict[str, list[str]]:
    """The hosts that each namespace defines. One that has only route sets is listed with none."""
    namespaces = {*service_namespaces(db), *(namespace for namespace, _ in rule_namespaces_of(db, EVERYTHING))}
    return {namespace: hosts_in(db, namespace) for namespace in sorted(namespaces)}


def default_retries_source(db: Database) -> FieldRef | None:
    """Where the mesh's settings say how a route is retried whose rule does not, if they change that."""
    is_changed = mesh_config(db).retries != Retries()
    return FieldRef(mesh_config_key(db), ("data", "mesh", "defaultHttpRetryPolicy")) if is_changed else None


def hosts_leading_to(db: Database, targets: set[str]) -> list[str]:
    """Every host for which some sidecar may send traffic to one of these."""
    known = {host: resolve(db, Scope(), host) for hosts in hosts_by_namespace(db).values() for host in hosts}
    aliases = {host for host, service in known.items() if service and service.host != host and service.host in targets}
    routing = [route_set for host in targets | aliases for route_set in route_sets_to(db, host)]
    roots = (root for found in routing for root in (found, *roots_of(db, found.meta.key)))
    named = {host for root in roots for host in root.mesh_hosts} - {"*"}
    covered = {host for pattern in named if pattern.startswith("*") for host in known if host_covers(pattern, host)}
    return [*sorted(targets), *sorted((aliases | named | covered) - targets)]


def _egress_scopes_for(
    db: Database, scope: Scope, egress: EgressListener, host: str
) -> Iterator[tuple[EgressScope, list[int]]]:
    """How an egress listener sees a host: as a Service, with no ports listed, and on those where only rules name it."""
    service, is_known = service_at(db, scope, host), False
    for imported in namespace_imports(db, scope, egress):
        if service and imported.namespace == service.meta.namespace and host in hosts_of(db, imported):
            is_known = not service.external_name
            yield imported.egress, []
    by_port = {} if is_known else other_hosts_by_port(db, scope, egress)
    if found := [(other.egress, port) for port, others in by_port.items() for other in others if other.host == host]:
        yield found[0][0], [port for _, port in found]


def _requests(host: str, port: int, routes: Iterable[gateways.SourcedRoute]) -> Iterator[EffectiveRoute]:
    for route, written in routes:
        yield EffectiveRoute(host, port, route, written and written.rule.source, written and written.rule)
        if route.match.matches_everything:
            return


def _http_routes(db: Database, egress: EgressScope, host: str, port: int) -> Iterator[EffectiveRoute]:
    routes, selection = select_routes(db, for_full_name(db, egress, host, port), host, port)
    return _requests(host, port, itertools.zip_longest(routes, selection.winners))


def _of_service(db: Database, egress: EgressScope, host: str) -> Iterator[EffectiveRoute]:
    if (service := resolve(db, egress.scope, host)) is None:
        return
    for port, protocol in egress.ports(service):
        if not protocol.is_opaque:
            yield from _http_routes(db, egress, host, port.number)
        # A headless Service claims the port of each of its pods, and not its own.
        claims = [claim for claim in service_claims(db, egress, host) if claim.port in (port.number, port.target)]
        for claim in claims[:1]:
            firsts: dict[tuple[str, str], ConnectionRoute] = {}
            for route in claim.routes:
                firsts.setdefault((route.subnet, route.sni), route)
            # Where the protocol is detected, the HTTP routes say it all, unless a rule turns connections aside.
            routes = (route for route in firsts.values() if route.source or claim.protocol.is_opaque)
            yield from (EffectiveRoute(host, port.number, route, route.source) for route in routes)


def _of_sidecar(db: Database, caller: Caller, host: str) -> Iterator[EffectiveRoute]:
    for listener in caller.listeners:
        for egress, ports in _egress_scopes_for(db, caller.scope, listener, host):
            routes = [route for port in ports for route in _http_routes(db, egress, host, port)]
            taken = {other.port for other in caller.listeners} if listener.is_for_every_port else set()
            yield from (
                route for route in (routes if ports else _of_service(db, egress, host)) if route.port not in taken
            )


def _of_gateway(db: Database, gateway: gateways.GatewayKey) -> Iterator[EffectiveRoute]:
    for table in gateways.table_plans(db, gateway):
        for plan in table_hosts(db, table).plans:
            if plan.redirects_to_https:
                listener = next(claim.listener for claim in table.claims if claim.listener.redirects_to_https)
                yield EffectiveRoute(plan.host, plan.port, _TO_HTTPS, listener.source("tls", "httpsRedirect"))
            elif not plan.is_misdirected:
                yield from _requests(plan.host, plan.port, gateways.host_routes(db, plan))
    for port in gateways.bound_ports(db, gateway):
        for (sni, listener, rule), chain in gateways.port_chains(db, gateway, port):
            if isinstance(chain.handler, TcpProxy) and rule and rule.source != listener.source():
                yield EffectiveRoute(sni, listener.port, ConnectionRoute("", "*", chain.handler), rule.source)
    for _, listener, rule in merged_listeners(db, gateway.workload).udp:
        if rule and (shares := tuple(_shares_of(rule))):
            action = ConnectionRoute("", "*", TcpProxy(shares[0][0], weights=shares))
            yield EffectiveRoute("*", listener.port, action, rule.source, is_udp=True)


def udp_backends(db: Database, proxy: Proxy) -> dict[int, list[tuple[str, int]]]:
    """The clusters and weights of a gateway's UDP ports."""
    claims = merged_listeners(db, gateways.gateway_key_of(db, proxy).workload).udp
    return {listener.port: list(_shares_of(rule)) for _, listener, rule in claims if rule}


def _shares_of(rule: ConnectionRule) -> Iterator[tuple[str, int]]:
    """A UDP port has one cluster. Its backends are named here as if each had its own."""
    for to in (to for to in rule.destinations if to.weight):
        yield outbound_cluster(to.host, to.port or 0, "") if to.host else INVALID_BACKEND, int(to.weight)


def effective_routes(db: Database, caller: Caller, hosts: Iterable[str] = ()) -> list[EffectiveRoute]:
    """A sidecar's for these hosts, or all of a gateway's, in the order in which they are tried."""
    if caller.gateway:
        return list(dict.fromkeys(_of_gateway(db, caller.gateway)))
    return list(dict.fromkeys(route for host in hosts for route in _of_sidecar(db, caller, host)))


class ExplainedHost(NamedTuple):
    """What is behind a virtual host.

    `rules` has an entry for each of its routes, unless none comes from a rule. `skipped` are the other valid rules of
    the same objects, each with the reason, which is empty for one that delegates. The `name` of a loser none of whose
    rules applies says why. `joined_host` is the host as it is named on an implicit listener, if it is on one.
    Routes that compete by precedence are among the `matches`, whether or not they are sent, and are never `skipped`.
    """

    rules: list[RuleMatch | None]
    skipped: dict[FieldRef, str]
    losers: list[Loser]
    joined_host: str | None = None
    matches: Sequence[candidates.Candidate] = ()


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
    host: str,
) -> ExplainedHost:
    winners, skipped = list(filter(None, rules)), {}
    sent = {found.rule.source for found in winners}
    for key, context in {found.rule.source.key: found.context for found in winners}.items():
        route_set = route_set_at(db, key)
        assert route_set
        for rule in () if route_set.parent_refs else route_set.http:
            if rule.source not in sent:
                skipped[rule.source] = "" if isinstance(rule, DelegatingRule) else _why_not_for(caller, context, [rule])
    owners, lost = {found.owner for found in winners}, dict[ObjectKey, Loser]()
    for loser in losers:
        route_set = route_set_at(db, key := loser.source.key)
        if route_set and route_set.http and key not in owners and key not in lost:
            lost[key] = loser
            if loser.reason is LossReason.NO_RULE_APPLIES:
                why = _why_not_for(caller, context_of(key), route_set_for(db, route_set, host).http)
                lost[key] = loser._replace(name=why or "its Service has no such port, or no match is valid")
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


def _egress_of_table(db: Database, proxy: Proxy, table: str, host: str, port: int) -> EgressScope | None:
    """How the egress listener whose route table this is sees a host. Of two with one table, the later has it."""
    scope, listeners, _ = caller_of(db, proxy)
    for listener in reversed(listeners):
        found = list(_egress_scopes_for(db, scope, listener, host))
        for egress, other_ports in [one for one in found if port in one[1]] or found[:1]:
            ports = [listener.port] if listener.is_proxy else shared_ports(db, scope, listener)
            tables = [table_name(listener, number) for number in ports]
            if not other_ports and (service := service_at(db, scope, host)):
                tables += (own_table(db, egress, service, *own) for own in egress.ports(service))
            if proxy.role == "node" or table in tables or table.partition("|")[0] in tables:
                return egress
    return None


def explain_outbound_host(db: Database, proxy: Proxy, caller: Scope, table: str, host: str, port: int) -> ExplainedHost:
    """For a virtual host in a route table of a sidecar or a node. `caller` has the pod's namespace and labels."""

    def not_for_mesh(route_set: RouteSet) -> Loser | None:
        is_attached = host in route_set.mesh_hosts if route_set.parent_refs else MESH in route_set.parents
        return None if is_attached else Loser(FieldRef(route_set.meta.key), LossReason.NOT_ATTACHED)

    is_full_name, host = host.startswith(FULL_NAME), host.removeprefix(FULL_NAME)
    if (found := _egress_of_table(db, proxy, table, host, port)) is None:
        return ExplainedHost([], {}, [])
    egress = for_full_name(db, found, host, port) if is_full_name else found
    winners, losers = select_routes(db, egress, host, port)[1]
    losers = itertools.chain(losers, _outsiders(db, caller.namespace, host, not_for_mesh))
    explained = _explained(db, caller, list(winners), losers, lambda _: RouteContext(egress.scope, MESH, port), host)
    return explained._replace(matches=candidates.in_mesh(db, winners))


def _owner_of(db: Database, plan: HostPlan) -> ObjectKey | None:
    return next((group.matches[0].owner for group in merged_matches(db, plan).winners), None)


def _candidates_in(
    db: Database, proxy: Proxy, table: RouteTablePlan, plan: HostPlan | None, name: str
) -> list[candidates.Candidate]:
    if plan and plan.is_misdirected:
        return []
    if plan and plan.isolated:
        return candidates.on_gateway(db, proxy, plan.isolated.listeners, name, None)
    listeners = [claim.listener for claim in table.claims]
    pattern = most_specific_host(name, {own.hosts[0].pattern for own in listeners if own.is_isolated})
    chosen = [own for own in listeners if own.is_isolated and own.hosts[0].pattern == pattern]
    return candidates.on_gateway(db, proxy, chosen or listeners, name, _owner_of(db, plan) if plan else None)


def explain_gateway_host(
    db: Database, proxy: Proxy, caller: Scope, table: str, domain: str, name: str
) -> ExplainedHost:
    """For the virtual host with this `domain`, if there is one, that takes a request for `name` on a gateway."""
    tables = [plan for plan in gateways.table_plans(db, gateways.gateway_key_of(db, proxy)) if plan.name == table]
    plans = [
        plan
        for own in tables
        for plan in table_hosts(db, own).plans
        if plan.host == domain or host_covers(plan.host, name)
    ]
    plan = next((plan for plan in plans if plan.host == domain), None)
    rules = [written for _, written in gateways.host_routes(db, plan)] if plan else []
    if plan and plan.beyond and joined_host_for(name, [plan.joined_host]) != plan.joined_host:
        plan = plan.beyond
    contexts = {key: context for covering in plans for key, context in covering.route_sets}

    taken = {lost.source.key: lost for own in tables for lost in table_hosts(db, own).losers if lost.name == domain}

    def not_in_plan(route_set: RouteSet) -> Loser | None:
        source = FieldRef(route_set.meta.key)
        if route_set.parent_refs:
            return None
        if plan and plan.isolated and source.key in taken:
            return taken[source.key]
        if plan and plan.joined_host and plan.route_sets:
            return Loser(source, LossReason.HOST_TAKEN, plan.route_sets[0][0])
        return Loser(
            source, LossReason.LESS_SPECIFIC if source.key in contexts else LossReason.NOT_ATTACHED, name=domain
        )

    selected = (loser for covering in plans for loser in merged_matches(db, covering).losers)
    losers = itertools.chain(selected, _outsiders(db, caller.namespace, name, not_in_plan))
    joined_host = {"": None, "*": ""}.get(plan.joined_host, plan.joined_host) if plan else None
    matches = [found for own in tables for found in _candidates_in(db, proxy, own, plan, name)]
    explained = _explained(db, caller, rules, losers, contexts.__getitem__, name)
    return explained._replace(joined_host=joined_host, matches=matches)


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
