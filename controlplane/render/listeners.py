"""Whatever can live in a route does: a change to a listener drains its connections."""

import functools
from collections.abc import Iterator

from envoy.config.core.v3 import base_pb2
from envoy.config.listener.v3 import listener_components_pb2, listener_pb2
from envoy.extensions.filters.http.grpc_web.v3 import grpc_web_pb2
from envoy.extensions.filters.http.router.v3 import router_pb2
from envoy.extensions.filters.listener.http_inspector.v3 import http_inspector_pb2
from envoy.extensions.filters.listener.original_dst.v3 import original_dst_pb2
from envoy.extensions.filters.listener.proxy_protocol.v3 import proxy_protocol_pb2
from envoy.extensions.filters.listener.tls_inspector.v3 import tls_inspector_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from google.protobuf.message import Message

from controlplane.model.listener import DetectedProtocol, FilterChain, HttpProxy, Listener, ListenerRole, TcpProxy
from controlplane.model.proxy_settings import ProxySettings
from controlplane.model.tls import ALPN_MESH_HTTP, ALPN_MESH_TCP
from controlplane.render import network_filters
from controlplane.render.filters import pod_addresses
from controlplane.render.filters.cors import CORS_CONFIG, CORS_FILTER
from controlplane.render.filters.dynamic_forward_proxy import server_name_lookup
from controlplane.render.filters.faults import FAULT_FILTER, fault_config
from controlplane.render.filters.filter_state import STATE_FILTER, destination_filter, not_http_filter, request_state
from controlplane.render.gateway_limits import limit_http, limit_listener
from controlplane.render.protobuf import ADS, FOREVER, TRUE, address, duration, encode, pack
from controlplane.render.routes import route_table
from controlplane.render.telemetry import access_logs, set_tracing
from controlplane.render.tls import server_socket
from controlplane.xds.resources import LDS, Resource

_DETECTED_HTTP = ("http/1.0", "http/1.1", "h2c")
# The transport protocol and the application protocols that Envoy's inspectors report for each opening.
_OPENINGS: dict[DetectedProtocol, tuple[str, tuple[str, ...]]] = {
    DetectedProtocol.ANY: ("", ()),
    DetectedProtocol.HTTP: ("", _DETECTED_HTTP),
    DetectedProtocol.PLAIN: ("raw_buffer", ()),
    DetectedProtocol.PLAIN_HTTP: ("raw_buffer", _DETECTED_HTTP),
    DetectedProtocol.MESH: ("", (ALPN_MESH_TCP, ALPN_MESH_HTTP)),
    DetectedProtocol.MESH_TCP: ("", (ALPN_MESH_TCP,)),
    DetectedProtocol.MESH_HTTP: ("", (ALPN_MESH_HTTP,)),
}
_HANDSHAKE_SECONDS = 15


@functools.lru_cache(maxsize=32)  # Most of a sidecar's inbound chains are the same as its neighbours'.
def chain_bytes(chain: FilterChain, listener: Listener, settings: ProxySettings) -> bytes:
    """The chain as a field of the listener, whose other chains do not matter."""
    return encode(listener_pb2.Listener(filter_chains=[_chain(chain, listener, settings)]))


def listener_resource(listener: Listener, settings: ProxySettings, encoded_chains: bytes) -> Resource:
    first, *others = (address(host, listener.port) for host in listener.addresses)
    message = listener_pb2.Listener(
        name=listener.name,
        address=first,
        additional_addresses=[listener_pb2.AdditionalAddress(address=other) for other in others],
        traffic_direction=base_pb2.INBOUND if listener.role.is_inbound else base_pb2.OUTBOUND,
    )
    if listener.role is ListenerRole.OUTBOUND_CAPTURE:
        message.use_original_dst.value = True
    elif listener.role is ListenerRole.OUTBOUND:
        message.bind_to_port.value = False
    elif listener.role is ListenerRole.INBOUND_CAPTURE:
        config = pack(original_dst_pb2.OriginalDst())
        message.listener_filters.add(name="envoy.filters.listener.original_dst", typed_config=config)
    elif listener.role is ListenerRole.GATEWAY and settings.topology.expects_proxy_header:
        config = pack(proxy_protocol_pb2.ProxyProtocol())
        message.listener_filters.add(name="envoy.filters.listener.proxy_protocol", typed_config=config)
    if listener.role is ListenerRole.GATEWAY:
        limit_listener(message, settings.gateway_limits)
    for name, inspector in _inspectors(listener):
        added = message.listener_filters.add(name=f"envoy.filters.listener.{name}", typed_config=pack(inspector))
        for port in listener.uninspected_ports * 2:  # Envoy wants at least two rules.
            added.filter_disabled.or_match.rules.add(destination_port_range={"start": port, "end": port + 1})
        if listener.role is not ListenerRole.GATEWAY:
            message.listener_filters_timeout.FromNanoseconds(listener.detection_timeout or 0)
            message.continue_on_listener_filters_timeout = True
    return Resource.of(LDS, listener.name, encode(message) + encoded_chains)


def _inspectors(listener: Listener) -> Iterator[tuple[str, Message]]:
    if listener.reads_sni or any(chain.needs_client_hello for chain in listener.chains):
        yield "tls_inspector", tls_inspector_pb2.TlsInspector()
    # It stays under STRICT, which has no use for it: removing it would drain every connection.
    detects = (DetectedProtocol.HTTP, DetectedProtocol.PLAIN_HTTP, DetectedProtocol.MESH_HTTP)
    if any(chain.protocol in detects for chain in listener.chains):
        yield "http_inspector", http_inspector_pb2.HttpInspector()


def _chain(chain: FilterChain, listener: Listener, settings: ProxySettings) -> listener_components_pb2.FilterChain:
    transport, protocols = _OPENINGS[chain.protocol]
    match = listener_components_pb2.FilterChainMatch(transport_protocol=transport, application_protocols=protocols)
    if chain.port:
        match.destination_port.value = chain.port
    if chain.server_name != "*":
        match.server_names.append(chain.server_name)
    if chain.subnet:
        first, _, length = chain.subnet.partition("/")
        match.prefix_ranges.add(address_prefix=first).prefix_len.value = int(length)
    message = listener_components_pb2.FilterChain(
        name=chain.name, filter_chain_match=match if match.ByteSize() else None
    )
    if chain.excluded_ports:
        message.metadata.filter_metadata["meshctl"]["excluded_ports"] = list(chain.excluded_ports)
    if chain.tls:
        is_edge = chain.protocol is DetectedProtocol.ANY and isinstance(chain.handler, HttpProxy)
        message.transport_socket.CopyFrom(server_socket(chain.tls, is_edge))
        message.transport_socket_connect_timeout.seconds = _HANDSHAKE_SECONDS
        if listener.role is ListenerRole.GATEWAY:
            message.transport_socket_connect_timeout.FromNanoseconds(settings.gateway_limits.handshake_timeout)
    if chain.handler.keeps_destination:
        message.filters.append(destination_filter())
    if isinstance(chain.handler, HttpProxy):
        manager = _connection_manager(chain, chain.handler, listener, settings)
        message.filters.add(name="envoy.filters.network.http_connection_manager", typed_config=pack(manager))
        return message
    proxy = _tcp_proxy(chain.handler)
    proxy.access_log.extend(access_logs(settings.access_log))
    if chain.auth_policy:
        message.filters.extend(network_filters.guard_connections(chain.auth_policy, chain.handler, proxy))
    if chain.looks_up_pods:
        message.filters.append(pod_addresses.tcp_filter(listener.port))
    if chain.handler.denies_being_http:
        message.filters.append(not_http_filter())
    if chain.handler.lookup_port:
        message.filters.append(server_name_lookup(chain.handler.cluster, chain.handler.lookup_port))
    message.filters.add(name="envoy.filters.network.tcp_proxy", typed_config=pack(proxy))
    return message


def _tcp_proxy(proxy: TcpProxy) -> tcp_proxy_pb2.TcpProxy:
    message = tcp_proxy_pb2.TcpProxy(
        stat_prefix=proxy.cluster,
        cluster=proxy.cluster,
        idle_timeout=duration(proxy.idle_timeout),
        max_downstream_connection_duration=duration(proxy.max_duration),
    )
    for name, weight in proxy.weights:
        message.weighted_clusters.clusters.add(name=name, weight=weight)
    if proxy.tunnel:
        message.tunneling_config.hostname = proxy.tunnel.target
        message.tunneling_config.use_post = proxy.tunnel.uses_post
    if proxy.hash_source_ip:
        message.hash_policy.add().source_ip.SetInParent()
    return message


def _connection_manager(
    chain: FilterChain, proxy: HttpProxy, listener: Listener, settings: ProxySettings
) -> http_connection_manager_pb2.HttpConnectionManager:
    is_inbound = listener.role.is_inbound
    usual_prefix = f"inbound_0.0.0.0_{chain.port or 0}" if is_inbound else f"outbound_{listener.name}"
    manager = http_connection_manager_pb2.HttpConnectionManager(
        stat_prefix=proxy.stat_prefix or usual_prefix,
        normalize_path=TRUE,
        stream_idle_timeout=FOREVER,
        http_filters=[network_filters.HTTP_FILTER] if chain.auth_policy else [],
        access_log=access_logs(settings.access_log),
    )
    if settings.tracing:
        set_tracing(manager, settings.tracing)
    manager.use_remote_address.value = listener.role is ListenerRole.GATEWAY
    manager.server_header_transformation = manager.PASS_THROUGH
    manager.http_protocol_options.accept_http_10 = True
    manager.http2_protocol_options.allow_connect = True  # A WebSocket that a sidecar has upgraded to HTTP/2.
    manager.upgrade_configs.add(upgrade_type="websocket")
    if chain.tls and chain.tls.client_ca_bundle:
        manager.forward_client_cert_details = manager.APPEND_FORWARD
        manager.set_current_client_cert_details.subject.value = True
        manager.set_current_client_cert_details.cert = listener.role is ListenerRole.GATEWAY
        manager.set_current_client_cert_details.uri = manager.set_current_client_cert_details.dns = True
    if chain.auth_policy:  # Behind a gateway, this finds the same client as the gateway did.
        manager.xff_num_trusted_hops = settings.topology.trusted_proxies
    if listener.role is ListenerRole.GATEWAY:
        limit_http(manager, settings.gateway_limits)
        manager.forward_client_cert_details = getattr(manager, settings.topology.certificate_header)
    if proxy.translates_grpc_web:
        manager.http_filters.add(name="envoy.filters.http.grpc_web", typed_config=pack(grpc_web_pb2.GrpcWeb()))
    if proxy.inline:
        manager.route_config.CopyFrom(route_table(proxy.table, proxy.inline))
    else:
        manager.rds.route_config_name = proxy.table
        manager.rds.config_source.CopyFrom(ADS)
        manager.http_filters.add(name=STATE_FILTER, typed_config=request_state())
        manager.http_filters.add(name=CORS_FILTER, typed_config=CORS_CONFIG)
        manager.http_filters.add(name=FAULT_FILTER, typed_config=fault_config())
    if chain.looks_up_pods:
        manager.http_filters.append(pod_addresses.http_filter(listener.port))
    manager.http_filters.add(name="envoy.filters.http.router", typed_config=pack(router_pb2.Router()))
    return manager
