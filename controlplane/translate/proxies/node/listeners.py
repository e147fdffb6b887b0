"""How a node's Envoy takes each frontend's connections, and which connections the node sends to it.

Rules mean to it what they mean to a sidecar.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config import keys
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.balancer import Balancer, Frontend, ProviderName
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    FilterChain,
    HttpProxy,
    Listener,
    ListenerRole,
    TcpProxy,
    any_address,
    sidecar_listener_name,
)
from controlplane.model.names import BLACK_HOLE_CLUSTER, is_ipv6, local_cluster, outbound_cluster_host
from controlplane.model.node_plan import NodePlan
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Respond, Route, VirtualHost
from controlplane.model.scope import NODE
from controlplane.model.value import Nanoseconds, Value
from controlplane.ports import OUTBOUND_CAPTURE, PROXY_OWN
from controlplane.translate.balancers import node_addresses
from controlplane.translate.balancers.services import is_claimed, service_balancer, services_of
from controlplane.translate.proxies.node.upstreams import has_endpoints, is_local
from controlplane.translate.proxies.routes import tcp_proxy
from controlplane.translate.proxies.sidecar.claims import port_routes
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.outbound_hosts import routes_for
from controlplane.translate.proxies.sidecar.outbound_listeners import outbound_chains
from controlplane.translate.routing.backend_policies import backend_policies, shared_policy
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.tables import NODES, SERVICES

_HEALTHY = VirtualHost("health", ("*",), (Route("health", Respond(200, "this node has a ready pod\n")),))
_CLOSED = (FilterChain("blackhole", TcpProxy(BLACK_HOLE_CLUSTER)),)
_EGRESS = EgressScope(NODE)
# As long as kube-proxy has the kernel remember a silent connection. Envoy's own limit is an hour.
_IDLE_TIMEOUT = Nanoseconds(86_400 * 10**9)


class NodeListener(Value, frozen=True):
    """A frontend, without its servers. If it reads HTTP, `host` is the only one in its `table`.

    That of a health check is open only on the nodes that it is `healthy_on`.
    """

    address: str
    port: int
    is_ipv6: bool
    is_local: bool
    position: int
    chains: tuple[FilterChain, ...]
    host: VirtualHost | None
    table: str
    healthy_on: frozenset[str] | None = None

    def listener(self, ipv6: bool) -> Listener:
        name, addresses = sidecar_listener_name(self.address, self.port, False), any_address(ipv6)
        timeout = DETECTION_TIMEOUT if self.host and len(self.chains) > 1 else None
        return Listener(
            name, ListenerRole.OUTBOUND, (self.address,) if self.address else addresses, self.port, self.chains, timeout
        )

    @property
    def clusters(self) -> set[str]:
        proxies = (chain.handler for chain in self.chains if isinstance(chain.handler, TcpProxy))
        named = {name for proxy in proxies for name in proxy.clusters()}
        return named.union(self.host.clusters() if self.host else ()) - {BLACK_HOLE_CLUSTER}

    @property
    def can_answer(self) -> bool:
        """Whether Envoy has anything to say when no cluster has an endpoint."""
        routes = self.host.routes if self.host else ()
        return any(route.abort or not isinstance(route.action, Forward) for route in routes)


def capture_listener(ipv6: bool) -> Listener:
    """Anyone on the node's network can reach it, so it passes nothing on."""
    return Listener("virtualOutbound", ListenerRole.OUTBOUND_CAPTURE, any_address(ipv6), OUTBOUND_CAPTURE, _CLOSED)


def is_proxys_own(db: Database, frontend: Frontend) -> bool:
    return frontend.port in PROXY_OWN and (not frontend.address or frontend.address in node_addresses(db))


def _http_routes(db: Database, service: Service, port: ServicePort) -> tuple[Route, ...]:
    """None unless a rule needs requests to be read. Until then, all of a connection goes to one pod, untouched."""
    routes = () if port.protocol.is_opaque else routes_for(db, _EGRESS, service.host, port.number)
    has_policy = shared_policy(backend_policies(db, NODE, service))
    return routes if has_policy or any(route.origin for route in routes) else ()


def _listener(db: Database, service: Service, port: ServicePort, frontend: Frontend) -> NodeListener:
    def placed(cluster: str) -> str:
        is_own = outbound_cluster_host(cluster) == service.host
        return local_cluster(cluster) if frontend.is_local and is_own else cluster

    def placed_proxy(proxy: TcpProxy) -> TcpProxy:
        weights = tuple((placed(name), weight) for name, weight in proxy.weights)
        idle_timeout = _IDLE_TIMEOUT if proxy.idle_timeout is None else proxy.idle_timeout
        return replace(proxy, cluster=placed(proxy.cluster), weights=weights, idle_timeout=idle_timeout, lookup_port=0)

    def placed_route(route: Route) -> Route:
        if not isinstance(action := route.action, Forward):
            return route
        targets = tuple(replace(each, cluster=placed(each.cluster), lookup_port=0) for each in action.targets)
        mirrors = tuple(replace(each, cluster=placed(each.cluster)) for each in action.mirrors)
        return replace(route, action=replace(action, targets=targets, mirrors=mirrors))

    routes = tuple(map(placed_route, _http_routes(db, service, port)))
    table = f"{'local|' if frontend.is_local else ''}{service.host}:{port.number}" if routes else ""
    http = FilterChain("http", HttpProxy(table))
    chains: tuple[FilterChain, ...] = (http,)
    if not (routes and port.protocol.is_http):
        is_tls, context = port.protocol is Protocol.TLS, RouteContext(NODE, MESH, port.number, service.host)
        found = () if port.protocol.is_http else port_routes(db, _EGRESS, service, port.number, is_tls, False)
        by_sni = {(subnet, name): placed_proxy(proxy) for subnet, name, proxy, _ in reversed(list(found))}
        unruled = tcp_proxy(db, [Destination((), service.host, port=port.number)], context)
        chains = tuple(
            outbound_chains(http if table else None, by_sni, FilterChain("tcp", placed_proxy(unruled)), False)
        )
    host = VirtualHost(f"{service.host}:{port.number}", ("*",), routes) if routes else None
    return NodeListener(
        frontend.address, frontend.port, frontend.is_ipv6, frontend.is_local, frontend.position, chains, host, table
    )


def is_free_for_health(db: Database, port: int) -> bool:
    return port not in PROXY_OWN and not is_claimed(db, "", port)


def _health_listeners(db: Database, balancer: Balancer, port: int) -> Iterator[NodeListener]:
    """A load balancer asks there which nodes have a pod. One that is shutting down does not count."""
    if port and is_free_for_health(db, port):
        ready = frozenset(each.node for pool in balancer.pools for each in pool.servers if not each.is_draining)
        chains = (FilterChain("http", HttpProxy(_HEALTHY.name)),)
        for ipv6 in sorted({each.is_ipv6 for each in balancer.frontends}):
            yield NodeListener("", port, ipv6, True, 0, chains, _HEALTHY, _HEALTHY.name, ready)


@query
def node_listeners(db: Database, key: ObjectKey) -> tuple[NodeListener, ...]:
    service, balancer = db.get(SERVICES, key), service_balancer(db, key)
    if not (service and service.exposure and balancer and balancer.provider is ProviderName.NODE):
        return ()
    frontends = (each for each in balancer.frontends if each.transport == "TCP" and not is_proxys_own(db, each))
    if balancer.refusal:  # With no cluster behind them, the node resets their connections.
        return tuple(
            NodeListener(each.address, each.port, each.is_ipv6, each.is_local, each.position, _CLOSED, None, "")
            for each in frontends
        )
    listeners = [_listener(db, service, port, each) for each in frontends if (port := service.port(each.pool.port))]
    return (*listeners, *_health_listeners(db, balancer, service.exposure.health_port if listeners else 0))


@query
def all_node_listeners(db: Database) -> tuple[NodeListener, ...]:
    return tuple(listener for key in services_of(db, ProviderName.NODE) for listener in node_listeners(db, key))


@query
def _sockets(db: Database, node: str | None) -> list[tuple[str, int, bool, bool]]:
    """The address, port and family of each local frontend, or with None of each other one, and if it is served."""
    found = []
    for listener in (each for each in all_node_listeners(db) if each.is_local == (node is not None)):
        has_pod = any(has_endpoints(db, name, node if is_local(name) else None) for name in sorted(listener.clusters))
        is_served = has_pod or listener.can_answer if listener.healthy_on is None else node in listener.healthy_on
        found.append((listener.address, listener.port, listener.is_ipv6, is_served))
    return found


def plan_of(db: Database, proxy: Proxy) -> NodePlan:
    node = db.get(NODES, keys.NODE.key("", proxy.node or ""))
    own = {*proxy.addresses, *(node.addresses if node else ())}
    families, sockets = set(map(is_ipv6, proxy.addresses)), {}
    # A node port comes first, and so gives way to an external address that is the node's own, as it does in Envoy.
    for address, port, family, is_served in sorted((*_sockets(db, None), *_sockets(db, proxy.node))):
        for each in [address] if address else own:
            if is_ipv6(each) == family and family in families:
                sockets[each, port] = is_served
    served, refused = (tuple(sorted(each for each in sockets if sockets[each] == state)) for state in (True, False))
    return NodePlan(proxy.addresses, served, refused)
