"""The listener filters, in order. They read the start of a connection before its filter chain is chosen."""

from collections.abc import Iterator

from envoy.config.listener.v3 import listener_pb2
from envoy.extensions.filters.listener.http_inspector.v3 import http_inspector_pb2
from envoy.extensions.filters.listener.original_dst.v3 import original_dst_pb2
from envoy.extensions.filters.listener.proxy_protocol.v3 import proxy_protocol_pb2
from envoy.extensions.filters.listener.tls_inspector.v3 import tls_inspector_pb2
from google.protobuf.message import Message

from controlplane.model.listener import DetectedProtocol, Listener, ListenerRole
from controlplane.model.proxy_settings import ProxySettings
from controlplane.render.protobuf import pack


def add_listener_filters(message: listener_pb2.Listener, listener: Listener, settings: ProxySettings) -> None:
    if listener.role is ListenerRole.INBOUND_CAPTURE:
        config = pack(original_dst_pb2.OriginalDst())
        message.listener_filters.add(name="envoy.filters.listener.original_dst", typed_config=config)
    elif listener.role is ListenerRole.GATEWAY and settings.topology.expects_proxy_header:
        config = pack(proxy_protocol_pb2.ProxyProtocol())
        message.listener_filters.add(name="envoy.filters.listener.proxy_protocol", typed_config=config)
    for name, inspector in _inspectors(listener):
        added = message.listener_filters.add(name=f"envoy.filters.listener.{name}", typed_config=pack(inspector))
        for port in listener.uninspected_ports * 2:  # Envoy wants at least two rules.
            added.filter_disabled.or_match.rules.add(destination_port_range={"start": port, "end": port + 1})
        if listener.role is not ListenerRole.GATEWAY:
            message.listener_filters_timeout.FromNanoseconds(listener.detection_timeout or 0)
            message.continue_on_listener_filters_timeout = True


def _inspectors(listener: Listener) -> Iterator[tuple[str, Message]]:
    if listener.reads_sni or any(chain.needs_client_hello for chain in listener.chains):
        yield "tls_inspector", tls_inspector_pb2.TlsInspector()
    # It stays under STRICT, which has no use for it: removing it would drain every connection.
    http_protocols = (DetectedProtocol.HTTP, DetectedProtocol.PLAIN_HTTP, DetectedProtocol.MESH_HTTP)
    if any(chain.protocol in http_protocols for chain in listener.chains):
        yield "http_inspector", http_inspector_pb2.HttpInspector()
