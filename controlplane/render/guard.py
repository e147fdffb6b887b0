"""A guard to the filters that enforce it."""

from envoy.config.listener.v3 import listener_components_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2

from controlplane.model.guard import Guard
from controlplane.xds.resources import Resource


def http_filters(guard: Guard) -> list[http_connection_manager_pb2.HttpFilter]:
    return []


def network_filters(guard: Guard, cluster: str) -> tuple[list[listener_components_pb2.Filter], str]:
    return [], cluster


def guard_cluster_resources(guard: Guard) -> list[Resource]:
    return []


def hold_upstream(guard: Guard, proxy: tcp_proxy_pb2.TcpProxy, port: int | None) -> None:
    """Call on the tcp_proxy that follows `network_filters`, with the chain's destination port if it has one.

    The bootstrap must turn on the runtime flag envoy.reloadable_features.tcp_proxy_delay_route_selection.
    """
