"""A gateway's listeners and virtual hosts. Each SNI has a filter chain of its own, so that it drains no other."""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.routing.listener import Credential, Traffic
from controlplane.incremental import Database, query
from controlplane.model.listener import FilterChain, HttpProxy, Listener, ListenerRole, TcpProxy, any_address, can_bind
from controlplane.model.names import NO_PATH_ROUTE
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.route import TO_HTTPS_ROUTE, Redirect, RequestMatch, Respond, Route, TextMatch, VirtualHost
from controlplane.model.tls import SecretContent, is_in_files
from controlplane.model.value import Value
from controlplane.translate.proxies.routes import http_route, tcp_proxy
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.workloads import GatewayWorkload, gateway_workload, pod_of
from controlplane.translate.routing import listeners
from controlplane.translate.routing.listeners import GatewayPort, RouteTablePlan, SniClaim
from controlplane.translate.routing.selection import MatchGroup, RouteContext, RuleMatch
from controlplane.translate.routing.virtual_hosts import HostPlan, in_force
from controlplane.translate.security.certificates import Termination, termination, termination_without_keys

_NO_PATH = Route(NO_PATH_ROUTE, Respond(404, ""))
_MISDIRECTED = Route("misdirected", Respond(421, "this host needs a connection of its own\n"))
_NOT_HTTPS = RequestMatch(without_headers=(("x-forwarded-proto", TextMatch("exact", "https")),))
# Envoy's own `require_tls` would keep a `:80` in the Location.
_TO_HTTPS = Route(TO_HTTPS_ROUTE, Redirect(scheme="https"), _NOT_HTTPS)

# A route, and the rule that it comes from if there is one.
SourcedRoute = tuple[Route, RuleMatch | None]


class GatewayKey(Value, frozen=True, cache_hash=True):
    """All that a gateway's config depends on. Replicas are equal unless a listener binds the address of one."""

    scope: Scope
    workload: GatewayWorkload
    binds: frozenset[str]
    has_ipv6: bool


@query
def gateway_key_of(db: Database, proxy: Proxy) -> GatewayKey:
    workload = gateway_workload(db, pod_of(db, proxy))
    ports = listeners.merged_listeners(db, workload).ports
    binds = frozenset(port.bind for port in ports if can_bind(port.bind, proxy.addresses))
    return GatewayKey(scope_of(db, proxy), workload, binds, proxy.has_ipv6)


def bound_ports(db: Database, gateway: GatewayKey) -> Iterator[GatewayPort]:
    return (port for port in listeners.merged_listeners(db, gateway.workload).ports if port.bind in gateway.binds)


@query
def terminations(db: Database, gateway: GatewayKey) -> dict[Credential, Termination]:
    """Those that can be used. Keys never travel to a proxy that has not proved who it is."""
    written = filter(None, (claim.listener.credential for port in bound_ports(db, gateway) for claim in port.claims))
    allowed = (credential for credential in written if gateway.scope.has_keys or credential.is_in_files)
    namespace, account = gateway.workload.namespace, gateway.scope.account
    return {own: found for own in allowed if (found := termination_without_keys(db, namespace, own, account)).tls}


def sent_secrets(db: Database, gateway: GatewayKey) -> dict[str, SecretContent]:
    """What the `terminations` leave out."""
    namespace, account = gateway.workload.namespace, gateway.scope.account
    found = (termination(db, namespace, credential, account) for credential in terminations(db, gateway))
    return {name: content for own in found for name, content in own.secrets if not is_in_files(content)}


@query
def table_plans(db: Database, gateway: GatewayKey) -> tuple[RouteTablePlan, ...]:
    usable, ports = terminations(db, gateway), bound_ports(db, gateway)
    return tuple(table for port in ports for table in listeners.port_tables(db, gateway.scope, port, usable))


def _chain(db: Database, gateway: GatewayKey, port: GatewayPort, claim: SniClaim) -> FilterChain | None:
    listener = claim.listener
    found = terminations(db, gateway).get(listener.credential) if listener.credential else Termination(None)
    handler: HttpProxy | TcpProxy
    if found and listener.traffic is Traffic.HTTP:
        table, prefix = listeners.gateway_table_name(db, port, listener), listener.name if found.tls else ""
        handler = HttpProxy(table, stat_prefix=prefix, translates_grpc_web=listener.is_grpc_web)
        name = f"https.{claim.name}" if found.tls else "http"
    elif found and claim.rule:
        context = RouteContext(gateway.scope, listener.parent, listener.port, is_tls=bool(found.tls))
        handler = tcp_proxy(db, claim.rule.destinations, context)
        name = f"tls.{claim.name}" if port.has_tls else "tcp"
    else:
        return None
    return FilterChain(name, handler, tls=found.tls, server_name=claim.name)


def port_chains(db: Database, gateway: GatewayKey, port: GatewayPort) -> list[tuple[SniClaim, FilterChain]]:
    owners = {claim.name: claim for claim in reversed(port.claims)}
    return [(claim, chain) for _, claim in sorted(owners.items()) if (chain := _chain(db, gateway, port, claim))]


@query
def gateway_listeners(db: Database, gateway: GatewayKey) -> tuple[Listener, ...]:
    found = []
    for port in bound_ports(db, gateway):
        if chains := tuple(chain for _, chain in port_chains(db, gateway, port)):
            addresses = (port.bind,) if port.bind else any_address(gateway.has_ipv6)
            name = f"{addresses[0]}_{port.port}"
            found.append(Listener(name, ListenerRole.GATEWAY, addresses, port.port, chains, reads_sni=port.has_tls))
    return tuple(found)


def _for_one_label(db: Database, plan: HostPlan, own: list[SourcedRoute]) -> list[SourcedRoute]:
    """A star in Envoy stands for any number of labels. The names that have more than one get the routes `beyond`."""
    beyond = host_routes(db, plan.beyond) if plan.beyond else []
    if beyond and not (own and own[-1][0].match.matches_everything):
        own.append((_NO_PATH, None))
    regex = "(?i)[^.]+" + plan.joined_host[1:].replace(".", r"\.") + "(:.*)?"
    headers = ((":authority", TextMatch("regex", regex)),)
    return [(replace(route, match=replace(route.match, headers=headers)), rule) for route, rule in own] + beyond


def _redirect(plan: HostPlan) -> list[SourcedRoute]:
    return [(_TO_HTTPS, None)] if plan.redirects_to_https else []


def host_routes(db: Database, plan: HostPlan) -> list[SourcedRoute]:
    if plan.is_misdirected:
        return [*_redirect(plan), (_MISDIRECTED, None)]
    matches = (found for group in in_force(db, plan) for found in group.matches)
    routes: list[SourcedRoute] = [(http_route(db, found), found) for found in matches]
    return _redirect(plan) + (_for_one_label(db, plan, routes) if plan.joined_host.startswith("*.") else routes)


def gateway_virtual_host(db: Database, plan: HostPlan) -> tuple[VirtualHost | None, list[MatchGroup]]:
    """If a host has several groups of matches, they are left out and returned, to be compiled one by one."""
    is_by_matches = not (plan.is_misdirected or plan.joined_host.startswith("*."))
    groups = list(in_force(db, plan)) if is_by_matches else []
    groups = groups if len(groups) > 1 else []
    routes = tuple(route for route, _ in (_redirect(plan) if groups else host_routes(db, plan)))
    if not (groups or routes or plan.is_reserved):
        return None, []
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), routes), groups
