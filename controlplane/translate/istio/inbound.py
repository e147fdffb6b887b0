"""How a sidecar passes captured inbound connections to its application."""

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, ConnectionPool, Discovery, HttpVersion
from controlplane.model.listener import Chain, HttpProxy, Listener, Role, TcpProxy, any_address
from controlplane.model.names import BLACK_HOLE_CLUSTER, INBOUND_PASSTHROUGH_CLUSTER, inbound_cluster
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Retries, Route, Target, VirtualHost
from controlplane.model.value import Value
from controlplane.ports import INBOUND_CAPTURE, INBOUND_SOURCE_V4, INBOUND_SOURCE_V6, PROXY_OWN
from controlplane.translate.istio.clusters import cluster_for, http_version
from controlplane.translate.istio.scope import scope_of
from controlplane.translate.kubernetes.workloads import ExposedPort, exposed_ports, pod_of

# An application may close an idle connection just as we reuse it. It never saw that request.
_INBOUND_RETRIES = Retries(conditions=("reset-before-request",), on_another_host=False)


class Inbound(Value, frozen=True):
    listener: Listener
    clusters: tuple[Cluster, ...]


def _chain(exposed: ExposedPort, cluster: Cluster) -> Chain:
    if not exposed.port.protocol.is_http:
        # Nothing here depends on the protocol, so detecting it would only delay servers that speak first.
        pool = cluster.pool
        return Chain(cluster.name, TcpProxy(cluster.name, idle_timeout=pool.tcp_idle_timeout), exposed.target)
    route = Route("default", Forward((Target(cluster.name),), retries=_INBOUND_RETRIES))
    host = VirtualHost(f"inbound|http|{exposed.port.number}", ("*",), (route,))
    return Chain(cluster.name, HttpProxy(cluster.name, host), exposed.target)


def _application_cluster(db: Database, proxy: Proxy, exposed: ExposedPort, template: Cluster) -> Cluster:
    service, port, target = exposed
    # As in Istio, a DestinationRule's connection pool also limits what reaches each server.
    outbound = cluster_for(db, scope_of(db, proxy.namespace), service.host, port.number)
    pool = outbound.pool if outbound else ConnectionPool()
    follows_client = pool.http_version is HttpVersion.SAME_AS_CLIENT
    return replace(
        template,
        name=inbound_cluster(service.host, port.number, port.name),
        discovery=Discovery.LOCAL_APPLICATION,
        http_version=HttpVersion.SAME_AS_CLIENT if follows_client else http_version(port),
        pool=pool,
        # The application may be bound to loopback alone, or to one of the pod's addresses alone.
        targets=tuple(dict.fromkeys(("127.0.0.1", *proxy.addresses, *(["::1"] if proxy.has_ipv6 else [])))),
        target_port=target,
    )


@query
def inbound(db: Database, proxy: Proxy) -> Inbound:
    sources = (INBOUND_SOURCE_V4, INBOUND_SOURCE_V6) if proxy.has_ipv6 else (INBOUND_SOURCE_V4,)
    passthrough = Cluster(INBOUND_PASSTHROUGH_CLUSTER, Discovery.ORIGINAL_DESTINATION, sources=sources)
    clusters = [passthrough]
    chains = {INBOUND_CAPTURE: Chain("loop-guard", TcpProxy(BLACK_HOLE_CLUSTER), INBOUND_CAPTURE)}
    for exposed in exposed_ports(db, pod_of(db, proxy)):
        if exposed.target not in chains and exposed.target not in PROXY_OWN:
            clusters.append(_application_cluster(db, proxy, exposed, passthrough))
            chains[exposed.target] = _chain(exposed, clusters[-1])
    ordered = (*(chains[port] for port in sorted(chains)), Chain("passthrough", TcpProxy(passthrough.name)))
    listener = Listener("virtualInbound", Role.INBOUND_CAPTURE, any_address(proxy.has_ipv6), INBOUND_CAPTURE, ordered)
    return Inbound(listener, tuple(clusters))
