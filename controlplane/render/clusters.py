from envoy.config.cluster.v3 import circuit_breaker_pb2, cluster_pb2, outlier_detection_pb2
from envoy.config.core.v3 import address_pb2, protocol_pb2
from envoy.extensions.upstreams.http.v3 import http_protocol_options_pb2

from controlplane.model.cluster import (
    Algorithm,
    Cluster,
    ConnectionPool,
    Discovery,
    HttpVersion,
    Keepalive,
    LoadBalancer,
    OutlierDetection,
)
from controlplane.model.value import Nanoseconds
from controlplane.render.client_tls import set_client_tls
from controlplane.render.protobuf import ADS, address, duration, encode, pack, socket_address, uint32
from controlplane.xds.resources import CDS, Resource

_UNLIMITED = 2**32 - 1
_CONNECT_TIMEOUT = Nanoseconds(10 * 10**9)
_POLICIES = {
    Algorithm.LEAST_REQUEST: cluster_pb2.Cluster.LEAST_REQUEST,
    Algorithm.ROUND_ROBIN: cluster_pb2.Cluster.ROUND_ROBIN,
    Algorithm.RANDOM: cluster_pb2.Cluster.RANDOM,
    Algorithm.RING_HASH: cluster_pb2.Cluster.RING_HASH,
    Algorithm.MAGLEV: cluster_pb2.Cluster.MAGLEV,
}


def cluster_resource(cluster: Cluster) -> Resource:
    message = cluster_pb2.Cluster(
        name=cluster.name,
        connect_timeout=duration(cluster.pool.connect_timeout or _CONNECT_TIMEOUT),
        circuit_breakers=_circuit_breakers(cluster.pool),
        outlier_detection=_outlier_detection(cluster.outliers) if cluster.outliers else None,
        upstream_connection_options=_keepalive(cluster.pool.keepalive) if cluster.pool.keepalive else None,
        upstream_bind_config=_bind_config(*cluster.sources) if cluster.sources else None,
    )
    _set_discovery(message, cluster)
    if cluster.tls:
        set_client_tls(message, cluster.tls)
    if cluster.outliers:
        # Envoy's default of 50% would send requests to ejected endpoints again as soon as half are out.
        message.common_lb_config.healthy_panic_threshold.value = cluster.outliers.min_health_percent
    if options := _http_options(cluster):
        message.typed_extension_protocol_options[options.DESCRIPTOR.full_name].CopyFrom(pack(options))
    return Resource.of(CDS, cluster.name, encode(message))


def _set_discovery(message: cluster_pb2.Cluster, cluster: Cluster) -> None:
    match cluster.discovery:
        case Discovery.ENDPOINTS:
            message.type = cluster_pb2.Cluster.EDS
            message.eds_cluster_config.eds_config.CopyFrom(ADS)
            message.eds_cluster_config.service_name = cluster.name
            _set_balancer(message, cluster.balancer)
        case Discovery.DNS:
            message.type = cluster_pb2.Cluster.STRICT_DNS
            message.dns_lookup_family = cluster_pb2.Cluster.V4_PREFERRED
            # A slow DNS server must not hold up the acknowledgement that every other route waits for.
            message.wait_for_warm_on_init.value = False
            _set_balancer(message, cluster.balancer)
        case Discovery.ORIGINAL_DESTINATION:
            message.type = cluster_pb2.Cluster.ORIGINAL_DST
            message.lb_policy = cluster_pb2.Cluster.CLUSTER_PROVIDED
        case Discovery.LOCAL_APPLICATION | Discovery.NONE:
            message.type = cluster_pb2.Cluster.STATIC
    if cluster.targets:
        message.load_assignment.cluster_name = cluster.name
        endpoint = message.load_assignment.endpoints.add().lb_endpoints.add().endpoint
        endpoint.address.CopyFrom(address(cluster.targets[0], cluster.target_port))
        for fallback in cluster.targets[1:]:
            endpoint.additional_addresses.add(address=address(fallback, cluster.target_port))


def _set_balancer(message: cluster_pb2.Cluster, balancer: LoadBalancer) -> None:
    message.lb_policy = _POLICIES[balancer.algorithm]
    if balancer.table_size and balancer.algorithm is Algorithm.MAGLEV:
        message.maglev_lb_config.table_size.value = balancer.table_size
    elif balancer.table_size:
        message.ring_hash_lb_config.minimum_ring_size.value = balancer.table_size


def _circuit_breakers(pool: ConnectionPool) -> circuit_breaker_pb2.CircuitBreakers:
    thresholds = circuit_breaker_pb2.CircuitBreakers.Thresholds(
        max_connections=uint32(pool.max_connections or _UNLIMITED),
        max_pending_requests=uint32(pool.max_pending_requests or _UNLIMITED),
        max_requests=uint32(pool.max_requests or _UNLIMITED),
        max_retries=uint32(pool.max_retries or _UNLIMITED),
    )
    return circuit_breaker_pb2.CircuitBreakers(thresholds=[thresholds])


def _outlier_detection(outliers: OutlierDetection) -> outlier_detection_pb2.OutlierDetection:
    def enforcement(threshold: int | None) -> int | None:
        return threshold and 100

    return outlier_detection_pb2.OutlierDetection(
        consecutive_5xx=uint32(outliers.consecutive_5xx),
        enforcing_consecutive_5xx=uint32(enforcement(outliers.consecutive_5xx)),
        consecutive_gateway_failure=uint32(outliers.consecutive_gateway_errors),
        enforcing_consecutive_gateway_failure=uint32(enforcement(outliers.consecutive_gateway_errors)),
        split_external_local_origin_errors=outliers.split_local_failures,
        consecutive_local_origin_failure=uint32(outliers.consecutive_local_failures),
        # Envoy would also eject by success rate, which nobody asked for.
        enforcing_success_rate=uint32(0),
        enforcing_local_origin_success_rate=uint32(0),
        interval=duration(outliers.interval),
        base_ejection_time=duration(outliers.base_ejection_time),
        max_ejection_percent=uint32(outliers.max_ejection_percent),
    )


def _keepalive(keepalive: Keepalive) -> cluster_pb2.UpstreamConnectionOptions:
    probing = address_pb2.TcpKeepalive(
        keepalive_probes=uint32(keepalive.probes),
        keepalive_time=uint32(keepalive.idle and keepalive.idle // 10**9),
        keepalive_interval=uint32(keepalive.interval and keepalive.interval // 10**9),
    )
    return cluster_pb2.UpstreamConnectionOptions(tcp_keepalive=probing)


def _bind_config(first: str, *others: str) -> address_pb2.BindConfig:
    extra = [address_pb2.ExtraSourceAddress(address=socket_address(other, 0)) for other in others]
    return address_pb2.BindConfig(source_address=socket_address(first, 0), extra_source_addresses=extra)


def _http_options(cluster: Cluster) -> http_protocol_options_pb2.HttpProtocolOptions | None:
    pool = cluster.pool
    common = protocol_pb2.HttpProtocolOptions(
        idle_timeout=duration(pool.http_idle_timeout),
        max_connection_duration=duration(pool.max_connection_duration),
        max_requests_per_connection=uint32(pool.max_requests_per_connection),
    )
    if cluster.http_version is HttpVersion.HTTP1 and not common.ByteSize():
        return None
    options = http_protocol_options_pb2.HttpProtocolOptions(common_http_protocol_options=common)
    http2 = protocol_pb2.Http2ProtocolOptions(max_concurrent_streams=uint32(pool.max_concurrent_streams))
    match cluster.http_version:
        case HttpVersion.HTTP1:
            options.explicit_http_config.http_protocol_options.SetInParent()
        case HttpVersion.HTTP2:
            options.explicit_http_config.http2_protocol_options.CopyFrom(http2)
        case HttpVersion.SAME_AS_CLIENT:
            options.use_downstream_protocol_config.http_protocol_options.SetInParent()
            options.use_downstream_protocol_config.http2_protocol_options.CopyFrom(http2)
    return options
