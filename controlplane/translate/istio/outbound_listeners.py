"""The listeners that a sidecar hands captured outbound connections to."""

from controlplane.config.meta import Meta
from controlplane.config.service import Protocol, Service, ServicePort
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, Discovery, HashKey, HttpVersion
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    Chain,
    HttpProxy,
    Listener,
    Opening,
    Role,
    TcpProxy,
    any_address,
)
from controlplane.model.names import BLACK_HOLE_CLUSTER, PASSTHROUGH_CLUSTER
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.ports import OUTBOUND_CAPTURE
from controlplane.translate.istio.clusters import cluster_for
from controlplane.translate.istio.outbound_hosts import is_routed_by_host
from controlplane.translate.kubernetes.endpoints import backends
from controlplane.translate.kubernetes.services import own_addresses, service_at

FALLBACK_CLUSTERS = (
    Cluster(PASSTHROUGH_CLUSTER, Discovery.ORIGINAL_DESTINATION, HttpVersion.SAME_AS_CLIENT),
    Cluster(BLACK_HOLE_CLUSTER, Discovery.NONE),
)

_PASSTHROUGH = Chain("passthrough", TcpProxy(PASSTHROUGH_CLUSTER))


class Claim(Value, frozen=True):
    """A Service's listener on one address. Of several for one address, the lowest `rank` wins."""

    rank: tuple[bool, Meta]
    listener: Listener


def capture_listener(ipv6: bool) -> Listener:
    # Passing on a connection that was meant for the capture port itself would loop for ever.
    loop_guard = Chain("loop-guard", TcpProxy(BLACK_HOLE_CLUSTER), OUTBOUND_CAPTURE)
    chains = (loop_guard, _PASSTHROUGH)
    return Listener("virtualOutbound", Role.OUTBOUND_CAPTURE, any_address(ipv6), OUTBOUND_CAPTURE, chains)


def shared_listener(port: int, ipv6: bool) -> Listener:
    """It has no detection timeout, because connection pools open connections long before they use them."""
    http = Chain("http", HttpProxy(str(port)), opening=Opening.HTTP)
    return Listener(f"0.0.0.0_{port}", Role.OUTBOUND, any_address(ipv6), port, (http, _PASSTHROUGH))


def own_table(service: Service, port: ServicePort) -> str | None:
    """The name of the route table that only this port's own listeners use, if they need one."""
    if port.protocol is Protocol.TCP or is_routed_by_host(service, port) or service.external_name:
        return None
    return f"{service.host}:{port.number}"


def _chains(service: Service, port: ServicePort, cluster: Cluster) -> tuple[Chain, ...]:
    by_source = cluster.balancer.hash_key in (HashKey("peer"), HashKey("source-ip"))
    proxy = TcpProxy(cluster.name, by_source, cluster.pool.tcp_idle_timeout, cluster.pool.max_connection_duration)
    table = own_table(service, port)
    if table is None:
        return (Chain("tcp", proxy),)
    if port.protocol.is_http:
        return (Chain("http", HttpProxy(table)),)
    return Chain("http", HttpProxy(table), opening=Opening.HTTP), Chain("tcp", proxy)


@query
def service_listeners(db: Database, scope: Scope, host: str) -> tuple[Claim, ...]:
    service = service_at(db, host)
    if service is None:
        return ()
    claims = []
    for port in service.ports:
        if is_routed_by_host(service, port) or not (cluster := cluster_for(db, scope, host, port.number)):
            continue
        places = {(address, port.number) for address in own_addresses(db, service)}
        if service.is_headless:
            endpoints = (backend.endpoint for backend in backends(db, host) if backend.port_name == port.name)
            places = {(endpoint.address, endpoint.port) for endpoint in endpoints}
        timeout = DETECTION_TIMEOUT if port.protocol is Protocol.DETECTED else None
        chains = _chains(service, port, cluster)
        for address, number in sorted(places):
            listener = Listener(f"{address}_{number}", Role.OUTBOUND, (address,), number, chains, timeout)
            claims.append(Claim((service.is_headless, service.meta), listener))
    return tuple(claims)
