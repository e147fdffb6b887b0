"""The routes that a proxy has for a host, each with the rule that it comes from, and the route sets that lost."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.config.routing.route_set import HttpRule
from controlplane.incremental import Database
from controlplane.model.listener import TcpProxy
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.route import Forward, Redirect, Route
from controlplane.translate.frontends.istio import roots_of
from controlplane.translate.proxies.gateway import (
    GatewayKey,
    SourcedRoute,
    bound_ports,
    gateway_key_of,
    host_routes,
    port_chains,
    table_plans,
)
from controlplane.translate.proxies.routes import ConnectionRoute
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    hosts_of,
    namespace_imports,
    rule_namespaces_of,
)
from controlplane.translate.proxies.sidecar.outbound_hosts import other_hosts_by_port, select_routes
from controlplane.translate.proxies.sidecar.outbound_listeners import service_claims
from controlplane.translate.registry.services import hosts_in, resolve, service_at, service_namespaces
from controlplane.translate.registry.workloads import egress_of
from controlplane.translate.routing.inputs import route_sets_to
from controlplane.translate.routing.mesh import ranked_route_sets, select
from controlplane.translate.routing.selection import Loser
from controlplane.translate.routing.virtual_hosts import table_hosts

_TO_HTTPS = Route("", Redirect(scheme="https"))


class EffectiveRoute(NamedTuple):
    """What becomes of some of the traffic for a host and port. One that no rule asked for has no `source`."""

    host: str
    port: int
    action: Route | ConnectionRoute
    source: FieldRef | None
    rule: HttpRule | None = None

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
    gateway: GatewayKey | None = None


def caller_of(db: Database, proxy: Proxy) -> Caller:
    scope = scope_of(db, proxy).anywhere
    return Caller(scope, (), gateway_key_of(db, proxy)) if proxy.is_gateway else Caller(scope, egress_of(db, proxy)[0])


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


def hosts_leading_to(db: Database, targets: set[str]) -> list[str]:
    """Every host for which some sidecar may send traffic to one of these."""
    known = {host: resolve(db, Scope(), host) for hosts in hosts_by_namespace(db).values() for host in hosts}
    aliases = {host for host, service in known.items() if service and service.host != host and service.host in targets}
    routing = [route_set for host in targets | aliases for route_set in route_sets_to(db, host)]
    roots = (root for found in routing for root in (found, *roots_of(db, found.meta.key)))
    named = {host for root in roots for host in root.hosts} - {"*"}
    covered = {host for pattern in named if pattern.startswith("*") for host in known if host_covers(pattern, host)}
    return [*sorted(targets), *sorted((aliases | named | covered) - targets)]


def egress_scope_for(
    db: Database, scope: Scope, egress: EgressListener, host: str
) -> tuple[EgressScope, list[int]] | None:
    """How an egress listener sees a host, if it knows it, and its ports there unless it is an imported Service's."""
    service = service_at(db, scope, host)
    for imported in namespace_imports(db, scope, egress):
        if service and imported.namespace == service.meta.namespace and host in hosts_of(db, imported):
            return imported.egress, []
    by_port = other_hosts_by_port(db, scope, egress)
    found = [(other.egress, port) for port, others in by_port.items() for other in others if other.host == host]
    return (found[0][0], [port for _, port in found]) if found else None


def _requests(host: str, port: int, routes: Iterable[SourcedRoute]) -> Iterator[EffectiveRoute]:
    for route, written in routes:
        yield EffectiveRoute(host, port, route, written and written.rule.source, written and written.rule)
        if route.match.matches_everything:
            return


def _http_routes(db: Database, egress: EgressScope, host: str, port: int) -> Iterator[EffectiveRoute]:
    routes, selection = select_routes(db, egress, host, port)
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
        if found := egress_scope_for(db, caller.scope, listener, host):
            egress, ports = found
            routes = [route for port in ports for route in _http_routes(db, egress, host, port)]
            taken = {other.port for other in caller.listeners} if listener.is_for_every_port else set()
            yield from (
                route for route in (routes if ports else _of_service(db, egress, host)) if route.port not in taken
            )


def _of_gateway(db: Database, gateway: GatewayKey) -> Iterator[EffectiveRoute]:
    for table in table_plans(db, gateway):
        for plan in table_hosts(db, table).plans:
            if plan.redirects_to_https:
                listener = next(claim.listener for claim in table.claims if claim.listener.redirects_to_https)
                yield EffectiveRoute(plan.host, plan.port, _TO_HTTPS, listener.source("tls", "httpsRedirect"))
            elif not plan.is_misdirected:
                yield from _requests(plan.host, plan.port, host_routes(db, plan))
    for port in bound_ports(db, gateway):
        for (sni, listener, rule), chain in port_chains(db, gateway, port):
            if isinstance(chain.handler, TcpProxy) and rule:
                yield EffectiveRoute(sni, listener.port, ConnectionRoute("", "*", chain.handler), rule.source)


def effective_routes(db: Database, caller: Caller, hosts: Iterable[str] = ()) -> list[EffectiveRoute]:
    """A sidecar's for these hosts, or all of a gateway's, in the order in which they are tried."""
    if caller.gateway:
        return list(dict.fromkeys(_of_gateway(db, caller.gateway)))
    return list(dict.fromkeys(route for host in hosts for route in _of_sidecar(db, caller, host)))


def unused_route_sets(db: Database, caller: Caller, host: str, routes: Iterable[EffectiveRoute]) -> list[Loser]:
    """Those for a host that give a sidecar none of these routes, on any port."""
    sources = ((route.rule and route.rule.delegated_by) or route.source for route in routes)
    used = {source.key for source in sources if source}
    ranked = ranked_route_sets(db, caller.scope.namespace, host, or_within=True)
    not_imported = {
        found.meta.key
        for found in ranked.winners
        if not any(egress.imports.has_rules(found.meta.namespace, found.hosts) for egress in caller.listeners)
    }
    selection = select(
        ranked, not_imported - used, lambda found: [found] if found.meta.key in used else [], merges=True
    )
    return sorted(selection.losers, key=lambda loser: loser.source)
