"""The routes that lead a request through the filters of `filters.on_demand`, by the state that those record."""

import copy
from collections.abc import Iterable
from typing import Any

from envoy.config.route.v3 import route_components_pb2, route_pb2
from envoy.extensions.filters.common.set_filter_state.v3 import value_pb2
from envoy.extensions.filters.http.on_demand.v3 import on_demand_pb2
from envoy.type.matcher.v3 import metadata_pb2
from msgspec.structs import replace

from controlplane.model import route as model
from controlplane.model.demand import demand_cluster, known_hosts_name
from controlplane.model.names import PASSTHROUGH_CLUSTER
from controlplane.render.filters.filter_state import (
    MESHED_POD,
    SERVER_NAMES,
    STATE_FILTER,
    request_state,
    state_value,
    upstream_state_value,
)
from controlplane.render.filters.on_demand import ASKING_FILTERS, CLUSTER_FILTER, CLUSTER_HEADER, METADATA
from controlplane.render.protobuf import ADS, ENABLED, FOREVER, encode, pack
from controlplane.render.routes import for_connect, route_table, route_table_resource
from controlplane.xds.resources import Fragment, Resource

_Route = route_components_pb2.Route
_UNAVAILABLE = b"the sidecar has yet to call this host, and the control plane did not send it\n"
_WITH_VHDS = Fragment.of(encode(route_pb2.RouteConfiguration(vhds={"config_source": ADS})))
_NO_CLUSTER_DISCOVERY = pack(on_demand_pb2.PerRouteConfig())
_TO_CLUSTER_IP = state_value(
    "envoy.network.transport_socket.original_dst_address", f"%DYNAMIC_METADATA({METADATA}:address)%"
)
_WITH_MUTUAL_TLS = (
    upstream_state_value(SERVER_NAMES, f"%DYNAMIC_METADATA({METADATA}:identities)%"),
    upstream_state_value(MESHED_POD, "true", "envoy.hashable_string"),
)


def _recorded(key: str, text: str | None) -> metadata_pb2.MetadataMatcher:
    """With no text, it matches until the key is set."""
    value = {"present_match": True} if text is None else {"string_match": {"exact": text}}
    return metadata_pb2.MetadataMatcher(filter=METADATA, path=[{"key": key}], value=value, invert=text is None)


def _route(name: str, key: str, text: str | None, **action: Any) -> _Route:
    return _Route(name=f"on-demand|{name}", match={"prefix": "/", "dynamic_metadata": [_recorded(key, text)]}, **action)


def _in_state(state: str, **action: Any) -> _Route:
    return _route(state, "state", state, **action)


def _fallback(state: str, *values: value_pb2.FilterStateValue) -> _Route:
    configs = {STATE_FILTER: request_state(_TO_CLUSTER_IP, *values)}
    return _in_state(state, route={"cluster": PASSTHROUGH_CLUSTER, "timeout": FOREVER}, typed_per_filter_config=configs)


_REFUSED = _in_state("unavailable", direct_response={"status": 503, "body": {"inline_bytes": _UNAVAILABLE}})
_FOR_OTHER_HOSTS = (
    _in_state("asking", route={"cluster_header": CLUSTER_HEADER}),
    _fallback("plain-fallback"),
    _fallback("mutual-tls-fallback", *_WITH_MUTUAL_TLS),
    _REFUSED,
)


def looking_up_host_bytes(host: model.VirtualHost, own: str, port: int, namespace: str) -> bytes:
    """A virtual host with a wildcard, whose routes are only for requests that are for its `own` host and no other."""
    [message] = route_table("", host).virtual_hosts
    # The first route that a request matches decides which filters it meets.
    enabled = [
        name for route in message.routes for name, config in route.typed_per_filter_config.items() if config == ENABLED
    ]
    configs = dict.fromkeys((known_hosts_name(port), *ASKING_FILTERS, *enabled), ENABLED)
    first = _route("look-up", "host", None, direct_response={"status": 503}, typed_per_filter_config=configs)
    first.metadata.filter_metadata[known_hosts_name(port)].update({"host": own, "namespace": namespace})
    routes = list(message.routes)
    for route in routes:
        if not route.match.HasField("connect_matcher"):  # Its authority is not where it goes, and is not looked up.
            route.match.dynamic_metadata.append(_recorded("host", own))
        route.typed_per_filter_config[CLUSTER_FILTER].CopyFrom(_NO_CLUSTER_DISCOVERY)
    if not any(route.match.matches_everything for route in host.routes):  # Envoy would ask for a virtual host.
        routes.append(_route("no-route", "host", own, direct_response={"status": 404}))
    whole = copy.deepcopy(message)
    whole.ClearField("routes")
    whole.routes.extend((first, *routes, *_FOR_OTHER_HOSTS))
    return encode(route_pb2.RouteConfiguration(virtual_hosts=[whole]))


def asking_host_bytes(table: str, host: str) -> bytes:
    """What a table that is for one host has until that is called."""
    configs = dict.fromkeys(ASKING_FILTERS, ENABLED)
    first = _route("asking", "state", None, route={"cluster": demand_cluster(host)}, typed_per_filter_config=configs)
    message = route_components_pb2.VirtualHost(name=table, domains=["*"], routes=[first, for_connect(first), _REFUSED])
    return encode(route_pb2.RouteConfiguration(virtual_hosts=[message]))


def on_demand_table_resource(name: str, hosts: Iterable[Fragment]) -> Resource:
    return replace(route_table_resource(name, [_WITH_VHDS, *hosts]), has_vhds=True)
