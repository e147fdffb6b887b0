"""One module for each HTTP or network filter. `http_filters` and `network_filters` put them in order."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from google.protobuf.any_pb2 import Any

from controlplane.incremental import Database
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.listener import FilterChain, HttpProxy, Listener
from controlplane.model.proxy import ProxySettings
from controlplane.model.route import Route, WeightedCluster
from controlplane.render.parts import Parts

HttpFilter = http_connection_manager_pb2.HttpFilter
# A filter's name and its config, as an entry of `typed_per_filter_config`.
PerFilterConfig = tuple[str, Any]


class ChainContext(NamedTuple):
    """An HTTP filter chain and what surrounds it. `listener.role` tells outbound, inbound and gateway apart."""

    chain: FilterChain
    proxy: HttpProxy
    listener: Listener
    settings: ProxySettings


class FilterModule(NamedTuple):
    """What one HTTP filter adds to a listener, a route and a weighted cluster. Each gives None where it adds nothing.

    A change to a listener drains its connections. So a filter that enforces an `AuthPolicy` has `for_policy` in place
    of `for_listener`: it yields names and packed configs, which are served by ECDS.
    """

    for_listener: Callable[[ChainContext], HttpFilter | None] | None = None
    for_policy: Callable[[Database, AuthPolicy], Iterator[tuple[str, Parts]]] | None = None
    for_route: Callable[[Route], PerFilterConfig | None] | None = None
    for_weighted_cluster: Callable[[WeightedCluster], PerFilterConfig | None] | None = None
