"""A gateway's sockets to listeners. Each TLS name has a filter chain of its own, so that it drains no other."""

from collections.abc import Iterator

from controlplane.config.routing.listener import Credential, Traffic
from controlplane.incremental import Database, query
from controlplane.model.listener import FilterChain, HttpProxy, Listener, ListenerRole, TcpProxy, any_address, can_bind
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.translate.proxies.routes import tcp_proxy
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.workloads import GatewayWorkload, gateway_workload, pod_of
from controlplane.translate.routing.listeners import GatewayPort, SniClaim, merged_listeners
from controlplane.translate.routing.route_tables import RouteTablePlan, port_tables, table_name
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.security.certificates import Termination, termination


class GatewayKey(Value, frozen=True):
    """All that a gateway's config depends on. Replicas are equal unless a server binds the address of one."""

    scope: Scope
    site: GatewayWorkload
    binds: frozenset[str]
    has_ipv6: bool


@query
def gateway_key_of(db: Database, proxy: Proxy) -> GatewayKey:
    site = gateway_workload(db, pod_of(db, proxy))
    binds = frozenset(
        socket.bind for socket in merged_listeners(db, site).sockets if can_bind(socket.bind, proxy.addresses)
    )
    return GatewayKey(scope_of(db, proxy), site, binds, proxy.has_ipv6)


def _sockets(db: Database, edge: GatewayKey) -> Iterator[GatewayPort]:
    return (socket for socket in merged_listeners(db, edge.site).sockets if socket.bind in edge.binds)


@query
def terminations(db: Database, edge: GatewayKey) -> dict[Credential, Termination]:
    """Those that can be used. Keys never travel to a proxy that has not proved who it is."""
    written = (claim.member.server.credential for socket in _sockets(db, edge) for claim in socket.claims)
    allowed = (each for each in written if each and (edge.scope.has_keys or each.is_in_files))
    namespace, account = edge.site.namespace, edge.scope.account
    return {each: found for each in allowed if (found := termination(db, namespace, each, account)).tls}


@query
def table_plans(db: Database, edge: GatewayKey) -> tuple[RouteTablePlan, ...]:
    usable = terminations(db, edge)
    return tuple(entrance for socket in _sockets(db, edge) for entrance in port_tables(edge.scope, socket, usable))


def _chain(db: Database, edge: GatewayKey, socket: GatewayPort, claim: SniClaim) -> FilterChain | None:
    gateway, server = claim.member
    found = terminations(db, edge).get(server.credential) if server.credential else Termination(None)
    handler: HttpProxy | TcpProxy
    if found and server.traffic is Traffic.HTTP:
        table, prefix = table_name(socket, server.credential), server.name if found.tls else ""
        handler = HttpProxy(table, stat_prefix=prefix, translates_grpc_web=server.is_grpc_web)
        name = f"https.{claim.name}" if found.tls else "http"
    elif found and claim.rule:
        handler = tcp_proxy(db, claim.rule.destinations, RouteContext(edge.scope, gateway, server.port))
        name = f"tls.{claim.name}" if socket.has_tls else "tcp"
    else:
        return None
    return FilterChain(name, handler, tls=found.tls, server_name=claim.name)


@query
def gateway_listeners(db: Database, edge: GatewayKey) -> tuple[Listener, ...]:
    found = []
    for socket in _sockets(db, edge):
        owners = {claim.name: claim for claim in reversed(socket.claims)}
        if chains := tuple(filter(None, (_chain(db, edge, socket, owners[name]) for name in sorted(owners)))):
            addresses = (socket.bind,) if socket.bind else any_address(edge.has_ipv6)
            name = f"{addresses[0]}_{socket.port}"
            found.append(Listener(name, ListenerRole.GATEWAY, addresses, socket.port, chains, reads_sni=socket.has_tls))
    return tuple(found)
