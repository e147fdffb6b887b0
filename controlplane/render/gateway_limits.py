"""Limits on what each of a gateway's connections may hold. The bootstrap's overload manager limits their sum."""

from envoy.config.cluster.v3 import cluster_pb2
from envoy.config.listener.v3 import listener_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.upstreams.http.v3 import http_protocol_options_pb2

from controlplane.model.proxy import GatewayLimits
from controlplane.render.protobuf import encode, pack
from controlplane.xds.resources import CDS, Resource

_MAX_INT32 = 2**31 - 1
# Linux's numbers, whatever system compiles the config.
_SOL_SOCKET, _SO_RCVBUF = 1, 8
_IPPROTO_TCP, _TCP_USER_TIMEOUT, _TCP_NOTSENT_LOWAT = 6, 18, 25
_UNSENT_BYTES = 16 * 2**10


def limit_listener(listener: listener_pb2.Listener, limits: GatewayLimits) -> None:
    listener.per_connection_buffer_limit_bytes.value = limits.buffer_bytes
    listener.listener_filters_timeout.FromNanoseconds(limits.handshake_timeout)
    if listener.address.HasField("socket_address"):
        # Or the kernel keeps megabytes for each client that does not read, and counts them as the container's.
        listener.socket_options.add(level=_IPPROTO_TCP, name=_TCP_NOTSENT_LOWAT, int_value=_UNSENT_BYTES)
        milliseconds = min(limits.send_timeout // 10**6, _MAX_INT32)
        listener.socket_options.add(level=_IPPROTO_TCP, name=_TCP_USER_TIMEOUT, int_value=milliseconds)


def limit_http(manager: http_connection_manager_pb2.HttpConnectionManager, limits: GatewayLimits) -> None:
    manager.request_headers_timeout.FromNanoseconds(limits.request_headers_timeout)
    manager.common_http_protocol_options.idle_timeout.FromNanoseconds(limits.idle_timeout)
    manager.stream_idle_timeout.FromNanoseconds(limits.stream_idle_timeout)
    manager.max_request_headers_kb.value = limits.max_request_headers_kb
    manager.common_http_protocol_options.max_headers_count.value = limits.max_request_headers_count
    http2 = manager.http2_protocol_options
    http2.max_concurrent_streams.value = limits.http2_max_concurrent_streams
    http2.initial_stream_window_size.value = limits.http2_stream_window_bytes
    http2.initial_connection_window_size.value = limits.http2_connection_window_bytes


def limited_cluster(resource: Resource, limits: GatewayLimits) -> Resource:
    """A sidecar's cluster as a gateway has it. What a client is slow to read piles up on this side."""
    cluster = cluster_pb2.Cluster.FromString(resource.content(CDS))
    cluster.per_connection_buffer_limit_bytes.value = limits.buffer_bytes
    if cluster.type == cluster.EDS:  # So small a window would slow a host that is far away, as one found by DNS may be.
        socket_options = cluster.upstream_bind_config.socket_options
        socket_options.add(level=_SOL_SOCKET, name=_SO_RCVBUF, int_value=limits.buffer_bytes)
        socket_options.add(level=_IPPROTO_TCP, name=_TCP_NOTSENT_LOWAT, int_value=_UNSENT_BYTES)
    options = http_protocol_options_pb2.HttpProtocolOptions()
    if (packed := cluster.typed_extension_protocol_options.get(options.DESCRIPTOR.full_name)) is not None:
        options.ParseFromString(packed.value)
        for protocols in (options.explicit_http_config, options.use_downstream_protocol_config, options.auto_config):
            if protocols.HasField("http2_protocol_options"):
                protocols.http2_protocol_options.initial_stream_window_size.value = limits.http2_stream_window_bytes
                # Clients share this connection. Those that do not read must not use up its window.
                protocols.http2_protocol_options.initial_connection_window_size.value = _MAX_INT32
        packed.CopyFrom(pack(options))
    return Resource.of(CDS, resource.name, encode(cluster))
