"""The set_filter_state filters, which record facts about a request or a connection for the router and the cluster."""

from envoy.extensions.filters.common.set_filter_state.v3 import value_pb2
from envoy.extensions.filters.http.set_filter_state.v3 import set_filter_state_pb2 as http_state_pb2
from envoy.extensions.filters.network.set_filter_state.v3 import set_filter_state_pb2 as tcp_state_pb2
from google.protobuf.any_pb2 import Any

from controlplane.model.tls import ALPN_MESH_TCP
from controlplane.render.filters import FilterModule, HttpFilter
from controlplane.render.protobuf import NetworkFilter, network_filter, pack

STATE_FILTER = "envoy.filters.http.set_filter_state"
TCP_STATE_FILTER = "envoy.filters.network.set_filter_state"
# Envoy's own source address is the last one in X-Forwarded-For, which applications pass on.
PEER_ADDRESS = "meshctl.peer_address"
# A cluster chooses its transport socket by these.
DESTINATION, MESHED_POD = "meshctl.destination", "meshctl.meshed_pod"
SERVER_NAMES = "envoy.network.upstream_subject_alt_names"
# It sets clear_route_cache, which is field 2 and newer than our copy of Envoy's messages.
CLEAR_ROUTE_CACHE = http_state_pb2.Config.FromString(bytes((2 << 3, True)))


def state_value(key: str, text: str, factory: str = "") -> value_pb2.FilterStateValue:
    value = value_pb2.FilterStateValue(object_key=key, factory_key=factory)
    value.format_string.text_format_source.inline_string = text
    return value


def upstream_state_value(key: str, text: str, factory: str = "") -> value_pb2.FilterStateValue:
    """A value that the upstream connection sees too."""
    value = state_value(key, text, factory)
    value.shared_with_upstream = value.ONCE
    return value


def request_state(*values: value_pb2.FilterStateValue) -> Any:
    return pack(http_state_pb2.Config(on_request_headers=values))


def _connection_state(value: value_pb2.FilterStateValue) -> NetworkFilter:
    return network_filter(TCP_STATE_FILTER, tcp_state_pb2.Config(on_new_connection=[value]))


def not_http_filter() -> NetworkFilter:
    """Makes the ALPN of a mutual TLS connection say that what is inside is not known to be HTTP."""
    return _connection_state(state_value("envoy.network.application_protocols", ALPN_MESH_TCP))


def destination_filter() -> NetworkFilter:
    """Tells the cluster which address the client called."""
    return _connection_state(upstream_state_value(DESTINATION, "%DOWNSTREAM_LOCAL_ADDRESS%", "envoy.string"))


_PEER = state_value(PEER_ADDRESS, "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%", "envoy.hashable_string")
_RECORD_PEER = HttpFilter(name=STATE_FILTER, typed_config=request_state(_PEER))

FILTER = FilterModule(for_listener=lambda context: None if context.proxy.inline else _RECORD_PEER)
