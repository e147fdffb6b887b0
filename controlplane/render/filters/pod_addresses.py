"""Filters that tell PassthroughCluster when an address is that of a pod with a sidecar.

ECDS serves their lists of addresses, so that pods come and go with no change to a listener, a route or a cluster.
"""

from collections.abc import Sequence

from envoy.extensions.filters.common.set_filter_state.v3 import value_pb2
from envoy.extensions.filters.http.set_filter_state.v3 import set_filter_state_pb2 as http_state_pb2
from envoy.extensions.filters.network.set_filter_state.v3 import set_filter_state_pb2 as tcp_state_pb2

from controlplane.model.names import ALLOW_ANY, pod_addresses_name
from controlplane.model.route import Route
from controlplane.render.filters import ChainContext, FilterModule, HttpFilter, PerFilterConfig
from controlplane.render.filters.filter_state import MESHED_POD, SERVER_NAMES, upstream_state_value
from controlplane.render.protobuf import ENABLED, NetworkFilter, discovery_of, extension_resource
from controlplane.xds.resources import Resource

# A workload's certificate lists its pod's addresses, so no list of identities is needed to verify the server.
_SERVER = upstream_state_value(SERVER_NAMES, "%DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT%")
# On demand, a request may start on the route that enables the filter, and end on that of a host that was just sent.
_SERVER_IF_PASSED_THROUGH = upstream_state_value(
    SERVER_NAMES,
    f"%CEL(xds.virtual_host_name == '{ALLOW_ANY}' && xds.route_name == '{ALLOW_ANY}'"
    r" ? re.extract(destination.address, r'^\[?([^\]]*)\]?:[0-9]+$', r'\1') : '')%",
)
_SERVER_IF_PASSED_THROUGH.skip_if_empty = True
_IN_ONE_EXPRESSION = 2_000  # CEL takes 100,000 characters, and the longest address has 39.
# Envoy's CEL joins no strings.
_ADDRESS_IN_SPACES = r"re.extract(destination.address, r'^\[?([^\]]*)\]?:[0-9]+$', r' \1 ')"


def _for_listener(context: ChainContext) -> HttpFilter | None:
    """The filter is disabled, and runs only on the routes that enable it."""
    if not context.chain.looks_up_pods:
        return None
    name = pod_addresses_name(context.listener.port, is_http=True)
    return HttpFilter(name=name, config_discovery=discovery_of(http_state_pb2.Config()), disabled=True)


def _for_route(route: Route) -> PerFilterConfig | None:
    return (pod_addresses_name(route.pod_port, is_http=True), ENABLED) if route.pod_port else None


def tcp_filter(port: int) -> NetworkFilter:
    name = pod_addresses_name(port, is_http=False)
    return NetworkFilter(name=name, config_discovery=discovery_of(tcp_state_pb2.Config()))


def _lookup(addresses: Sequence[str]) -> value_pb2.FilterStateValue:
    is_listed = f"' {' '.join(addresses)} '.contains({_ADDRESS_IN_SPACES})"
    value = upstream_state_value(MESHED_POD, f"%CEL({is_listed} ? 'true' : '')%", "envoy.hashable_string")
    value.skip_if_empty = True
    return value


def pod_addresses_resource(port: int, is_http: bool, addresses: Sequence[str], on_demand: bool) -> Resource:
    starts = range(0, len(addresses), _IN_ONE_EXPRESSION)
    server = _SERVER_IF_PASSED_THROUGH if on_demand else _SERVER
    values = [server, *(_lookup(addresses[start : start + _IN_ONE_EXPRESSION]) for start in starts)]
    config = (
        http_state_pb2.Config(on_request_headers=values) if is_http else tcp_state_pb2.Config(on_new_connection=values)
    )
    return extension_resource(pod_addresses_name(port, is_http), config)


FILTER = FilterModule(for_listener=_for_listener, for_route=_for_route)
