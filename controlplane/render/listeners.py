"""Whatever can live in a route does: a change to a listener drains its connections."""

from envoy.config.core.v3 import base_pb2
from envoy.config.listener.v3 import listener_components_pb2, listener_pb2
from envoy.extensions.filters.http.router.v3 import router_pb2
from envoy.extensions.filters.listener.http_inspector.v3 import http_inspector_pb2
from envoy.extensions.filters.listener.original_dst.v3 import original_dst_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2

from controlplane.model.listener import Chain, HttpProxy, Listener, Role, TcpProxy
from controlplane.render.faults import FAULT_FILTER, fault_config
from controlplane.render.protobuf import ADS, FOREVER, TRUE, address, duration, encode, pack
from controlplane.render.routes import route_table
from controlplane.xds.resources import LDS, Resource

_DETECTED_HTTP = ("http/1.0", "http/1.1", "h2c")


def listener_resource(listener: Listener) -> Resource:
    first, *others = (address(host, listener.port) for host in listener.addresses)
    message = listener_pb2.Listener(
        name=listener.name,
        address=first,
        additional_addresses=[listener_pb2.AdditionalAddress(address=other) for other in others],
        traffic_direction=base_pb2.INBOUND if listener.role is Role.INBOUND_CAPTURE else base_pb2.OUTBOUND,
        filter_chains=[_chain(chain, listener) for chain in listener.chains],
    )
    if listener.role is Role.OUTBOUND_CAPTURE:
        message.use_original_dst.value = True
    elif listener.role is Role.OUTBOUND:
        message.bind_to_port.value = False
    elif listener.role is Role.INBOUND_CAPTURE:
        config = pack(original_dst_pb2.OriginalDst())
        message.listener_filters.add(name="envoy.filters.listener.original_dst", typed_config=config)
    if any(chain.if_looks_like_http for chain in listener.chains):
        config = pack(http_inspector_pb2.HttpInspector())
        message.listener_filters.add(name="envoy.filters.listener.http_inspector", typed_config=config)
        message.listener_filters_timeout.FromNanoseconds(listener.detection_timeout or 0)
        message.continue_on_listener_filters_timeout = True
    return Resource.of(LDS, listener.name, encode(message))


def _chain(chain: Chain, listener: Listener) -> listener_components_pb2.FilterChain:
    message = listener_components_pb2.FilterChain(name=chain.name)
    if chain.port:
        message.filter_chain_match.destination_port.value = chain.port
    if chain.if_looks_like_http:
        message.filter_chain_match.application_protocols.extend(_DETECTED_HTTP)
    if isinstance(chain.handler, TcpProxy):
        message.filters.add(name="envoy.filters.network.tcp_proxy", typed_config=pack(_tcp_proxy(chain.handler)))
    else:
        prefix = f"inbound_0.0.0.0_{chain.port}" if chain.port else f"outbound_{listener.name}"
        manager = _connection_manager(chain.handler, prefix, is_edge=listener.role is Role.GATEWAY)
        message.filters.add(name="envoy.filters.network.http_connection_manager", typed_config=pack(manager))
    return message


def _tcp_proxy(proxy: TcpProxy) -> tcp_proxy_pb2.TcpProxy:
    message = tcp_proxy_pb2.TcpProxy(
        stat_prefix=proxy.cluster,
        cluster=proxy.cluster,
        idle_timeout=duration(proxy.idle_timeout),
        max_downstream_connection_duration=duration(proxy.max_duration),
    )
    if proxy.hash_source_ip:
        message.hash_policy.add().source_ip.SetInParent()
    return message


def _connection_manager(
    proxy: HttpProxy, stat_prefix: str, is_edge: bool
) -> http_connection_manager_pb2.HttpConnectionManager:
    manager = http_connection_manager_pb2.HttpConnectionManager(
        stat_prefix=stat_prefix, normalize_path=TRUE, stream_idle_timeout=FOREVER
    )
    manager.use_remote_address.value = is_edge
    manager.server_header_transformation = manager.PASS_THROUGH
    manager.http_protocol_options.accept_http_10 = True
    manager.http2_protocol_options.allow_connect = True  # A WebSocket that a sidecar has upgraded to HTTP/2.
    manager.upgrade_configs.add(upgrade_type="websocket")
    if proxy.inline:
        manager.route_config.CopyFrom(route_table(proxy.table, proxy.inline))
    else:
        manager.rds.route_config_name = proxy.table
        manager.rds.config_source.CopyFrom(ADS)
        manager.http_filters.add(name=FAULT_FILTER, typed_config=fault_config())
    manager.http_filters.add(name="envoy.filters.http.router", typed_config=pack(router_pb2.Router()))
    return manager
