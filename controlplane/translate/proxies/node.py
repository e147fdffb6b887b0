"""What the Envoy on each node does for the Services that are handed to it. Rules mean what they mean to a sidecar.

It is on the node's network, and whoever writes a Service's rules steers it. So it goes only to addresses that are known
here, and not to the node's loopback, to a link-local address, back to a frontend, or past a NetworkPolicy.
"""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from controlplane.config import keys
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model import listener as model
from controlplane.model.balancer import Balancer, Frontend, NodePlan, ProviderName
from controlplane.model.cluster import Cluster, DiscoveryType, EndpointGroup, OriginatedTls
from controlplane.model.names import BLACK_HOLE_CLUSTER, is_ipv6, local_cluster, outbound_cluster_host, outbound_of
from controlplane.model.proxy import NODE, Proxy, Scope
from controlplane.model.route import Forward, Respond, Route, VirtualHost
from controlplane.model.tls import SecretContent, is_in_files
from controlplane.model.value import Nanoseconds, Value
from controlplane.ports import NODE_PROXY_OWN, OUTBOUND_CAPTURE
from controlplane.translate.balancers import is_claimed, node_addresses, service_balancer, services_of
from controlplane.translate.proxies.cluster_endpoints import Form, as_model
from controlplane.translate.proxies.clusters import host_clusters, host_endpoints, host_secrets
from controlplane.translate.proxies.routes import tcp_proxy
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.outbound_hosts import routes_for
from controlplane.translate.proxies.sidecar.outbound_listeners import outbound_chains, port_routes
from controlplane.translate.registry.services import kubernetes_service
from controlplane.translate.routing.backend_policies import backend_policies, shared_policy
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.tables import NODES, SERVICES

E = TypeVar("E")

NEEDS = "it needs endpoints with addresses, no PASSTHROUGH load balancer, and no certificate in a file or Secret"
_HEALTHY = VirtualHost("health", ("*",), (Route("health", Respond(200, "this node has a ready pod\n")),))
_CLOSED = (model.FilterChain("blackhole", model.TcpProxy(BLACK_HOLE_CLUSTER)),)
_EGRESS = EgressScope(NODE)
# As long as kube-proxy has the kernel remember a silent connection. Envoy's own limit is an hour.
_IDLE_TIMEOUT = Nanoseconds(86_400 * 10**9)


def is_local(cluster: str) -> bool:
    return cluster != outbound_of(cluster)


def node_secrets(db: Database, host: str) -> dict[str, SecretContent]:
    """The files that a rule names are in sidecars, and not here."""
    return {name: content for name, content in host_secrets(db, NODE, host).items() if not is_in_files(content)}


@query
def node_clusters(db: Database, host: str) -> dict[str, Cluster]:
    """Each of them under both of its names. One that cannot be used has no endpoints."""
    found, secrets = {}, {"", *node_secrets(db, host)}
    for cluster in host_clusters(db, NODE, host):
        lacks_secret = isinstance(tls := cluster.tls, OriginatedTls) and not {tls.certificate, tls.ca_bundle} <= secrets
        is_usable = cluster.discovery is DiscoveryType.EDS and not lacks_secret
        for name in (cluster.name, local_cluster(cluster.name)):
            found[name] = replace(cluster, name=name) if is_usable else Cluster(name, DiscoveryType.NONE)
    return found


def node_endpoints(
    db: Database, scope: Scope, host: str, node: str | None, form: Form[E]
) -> dict[str, tuple[EndpointGroup[E], ...]]:
    """Of the host's local clusters on that node, or with None of its others."""
    found, clusters = host_endpoints(db, scope, host, form, from_node=True, node=node), node_clusters(db, host)
    usable = (name for name in found if clusters[name].discovery is DiscoveryType.EDS)
    return {name if node is None else local_cluster(name): found[name] for name in usable}


@query
def _clusters_with_endpoints(db: Database, host: str, node: str | None) -> set[str]:
    return {name for name, groups in node_endpoints(db, NODE, host, node, as_model).items() if groups}


def has_endpoints(db: Database, cluster: str, node: str | None) -> bool:
    return cluster in _clusters_with_endpoints(db, outbound_cluster_host(cluster), node)


class NodeListener(Value, frozen=True):
    """A frontend, without its servers. If it reads HTTP, `host` is the only one in its `table`.

    That of a health check is open only on the nodes that it is `healthy_on`.
    """

    address: str
    port: int
    is_ipv6: bool
    is_local: bool
    position: int
    chains: tuple[model.FilterChain, ...] = _CLOSED
    host: VirtualHost | None = None
    table: str = ""
    healthy_on: frozenset[str] | None = None

    def listener(self, ipv6: bool) -> model.Listener:
        name = model.sidecar_listener_name(self.address, self.port, False)
        addresses = (self.address,) if self.address else model.any_address(ipv6)
        # In kube-proxy's place it is the only way to the Service, so a server that speaks first must still be heard.
        timeout = model.DETECTION_TIMEOUT if self.host and len(self.chains) > 1 else None
        return model.Listener(name, model.ListenerRole.OUTBOUND, addresses, self.port, self.chains, timeout)

    @property
    def clusters(self) -> set[str]:
        proxies = (chain.handler for chain in self.chains if isinstance(chain.handler, model.TcpProxy))
        named = {name for proxy in proxies for name in proxy.clusters()}
        return named.union(self.host.clusters() if self.host else ()) - {BLACK_HOLE_CLUSTER}

    @property
    def can_answer(self) -> bool:
        """Whether Envoy has anything to say when no cluster has an endpoint."""
        routes = self.host.routes if self.host else ()
        return any(route.abort or not isinstance(route.action, Forward) for route in routes)


def capture_listener(ipv6: bool) -> model.Listener:
    """Anyone on the node's network can reach it, so it passes nothing on."""
    return model.Listener(
        "virtualOutbound", model.ListenerRole.OUTBOUND_CAPTURE, model.any_address(ipv6), OUTBOUND_CAPTURE, _CLOSED
    )


def is_proxys_own(db: Database, frontend: Frontend) -> bool:
    return frontend.port in NODE_PROXY_OWN and (not frontend.address or frontend.address in node_addresses(db))


def _http_routes(db: Database, service: Service, port: ServicePort) -> tuple[Route, ...]:
    """None unless a rule needs requests to be read. Until then, all of a connection goes to one pod, untouched."""
    routes = () if port.protocol.is_opaque else routes_for(db, _EGRESS, service.host, port.number)
    has_policy = shared_policy(backend_policies(db, NODE, service))
    return routes if has_policy or any(route.origin for route in routes) else ()


def _closed(frontend: Frontend) -> NodeListener:
    return NodeListener(frontend.address, frontend.port, frontend.is_ipv6, frontend.is_local, frontend.position)


def _listener(db: Database, service: Service, port: ServicePort, frontend: Frontend) -> NodeListener:
    def placed(cluster: str) -> str:
        host = outbound_cluster_host(cluster)
        other = None if host == service.host else kubernetes_service(db, host)
        stays_here = other.is_node_local if other else frontend.is_local and host == service.host
        return local_cluster(cluster) if stays_here else cluster

    def placed_proxy(proxy: model.TcpProxy) -> model.TcpProxy:
        weights = tuple((placed(name), weight) for name, weight in proxy.weights)
        idle_timeout = _IDLE_TIMEOUT if proxy.idle_timeout is None else proxy.idle_timeout
        return replace(proxy, cluster=placed(proxy.cluster), weights=weights, idle_timeout=idle_timeout, lookup_port=0)

    def placed_route(route: Route) -> Route:
        if not isinstance(action := route.action, Forward):
            return route
        targets = tuple(replace(target, cluster=placed(target.cluster), lookup_port=0) for target in action.targets)
        mirrors = tuple(replace(mirror, cluster=placed(mirror.cluster)) for mirror in action.mirrors)
        return replace(route, action=replace(action, targets=targets, mirrors=mirrors))

    routes = tuple(map(placed_route, _http_routes(db, service, port)))
    table = f"{'local|' if frontend.is_local else ''}{service.host}:{port.number}" if routes else ""
    http = model.FilterChain("http", model.HttpProxy(table))
    chains: tuple[model.FilterChain, ...] = (http,)
    if not (routes and port.protocol.is_http):
        is_tls, context = port.protocol is Protocol.TLS, RouteContext(NODE, MESH, port.number, service.host)
        found = () if port.protocol.is_http else port_routes(db, _EGRESS, service, port.number, is_tls, False)
        by_sni = {(subnet, name): placed_proxy(proxy) for subnet, name, proxy, _ in reversed(list(found))}
        default = placed_proxy(tcp_proxy(db, [Destination((), service.host, port=port.number)], context))
        chains = tuple(outbound_chains(http if table else None, by_sni, model.FilterChain("tcp", default), False))
    host = VirtualHost(f"{service.host}:{port.number}", ("*",), routes) if routes else None
    listener = replace(_closed(frontend), chains=chains, host=host, table=table)
    return replace(listener, is_local=frontend.is_local or any(map(is_local, listener.clusters)))


def is_free_for_health(db: Database, port: int) -> bool:
    return port not in NODE_PROXY_OWN and not is_claimed(db, "", port)


def _health_listeners(db: Database, balancer: Balancer, port: int) -> Iterator[NodeListener]:
    """A load balancer asks there which nodes have a pod. One that is shutting down does not count."""
    if port and is_free_for_health(db, port):
        ready = frozenset(member.node for pool in balancer.pools for member in pool.servers if not member.is_draining)
        chains = (model.FilterChain("http", model.HttpProxy(_HEALTHY.name)),)
        for ipv6 in sorted({frontend.is_ipv6 for frontend in balancer.frontends}):
            yield NodeListener("", port, ipv6, True, 0, chains, _HEALTHY, _HEALTHY.name, ready)


@query
def node_listeners(db: Database, key: ObjectKey) -> tuple[NodeListener, ...]:
    service, balancer = db.get(SERVICES, key), service_balancer(db, key)
    if not (service and service.exposure and balancer and balancer.provider is ProviderName.NODE):
        return ()
    tcp = (frontend for frontend in balancer.frontends if frontend.transport == "TCP")
    served = [frontend for frontend in tcp if not is_proxys_own(db, frontend)]
    if balancer.refusal:  # With no cluster behind them, the node resets their connections.
        return tuple(map(_closed, served))
    ports = ((service.port(frontend.pool.port), frontend) for frontend in served)
    listeners = [_listener(db, service, port, frontend) for port, frontend in ports if port]
    return (*listeners, *_health_listeners(db, balancer, service.exposure.health_port if listeners else 0))


@query
def all_node_listeners(db: Database) -> tuple[NodeListener, ...]:
    return tuple(listener for key in services_of(db, ProviderName.NODE) for listener in node_listeners(db, key))


@query
def _sockets(db: Database, node: str | None) -> list[tuple[str, int, bool, bool]]:
    """The address, port and family of each local frontend, or with None of each other one, and if it is served."""
    found = []
    for listener in (listener for listener in all_node_listeners(db) if listener.is_local == (node is not None)):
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
        for at in [address] if address else own:
            if is_ipv6(at) == family and family in families:
                sockets[at, port] = is_served
    served = tuple(sorted(socket for socket in sockets if sockets[socket]))
    refused = tuple(sorted(socket for socket in sockets if not sockets[socket]))
    return NodePlan(proxy.addresses, served, refused)
