"""Facts about a request that Envoy notes down for its router and its upstream connection."""

from envoy.extensions.filters.http.set_filter_state.v3 import set_filter_state_pb2
from google.protobuf.any_pb2 import Any

from controlplane.model.tls import ALPN_MESH_HTTP
from controlplane.render.protobuf import pack

STATE_FILTER = "envoy.filters.http.set_filter_state"
# Envoy's own source address is the last one in X-Forwarded-For, which applications pass on.
PEER_ADDRESS = "meshctl.peer_address"


def request_state() -> Any:
    config = set_filter_state_pb2.Config()
    for key, factory, text in (
        # The ClientHello of a mutual TLS connection then says that HTTP is inside.
        ("envoy.network.application_protocols", "", ALPN_MESH_HTTP),
        (PEER_ADDRESS, "envoy.hashable_string", "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"),
    ):
        value = config.on_request_headers.add(object_key=key, factory_key=factory)
        value.format_string.text_format_source.inline_string = text
    return pack(config)
