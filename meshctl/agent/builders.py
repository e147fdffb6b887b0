"""Builders for the Envoy messages that several sections of the bootstrap use."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.endpoint import v3 as endpoint
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.extensions.upstreams.http import v3 as upstream
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google import protobuf

from meshctl.addresses import HostPort
from meshctl.agent.options import ProxyIdentity

ADMIN_CLUSTER = "envoy-admin"


def address(host: str, port: int) -> core.Address:
    return core.Address(socket_address=core.SocketAddress(address=host, port_value=port))


def static_cluster(name: str, target: HostPort | core.Address) -> cluster.Cluster:
    host = endpoint.LbEndpoint(
        endpoint=endpoint.Endpoint(address=address(*target) if isinstance(target, HostPort) else target)
    )
    return cluster.Cluster(
        name=name,
        type=cluster.ClusterDiscoveryType.STATIC,
        load_assignment=endpoint.ClusterLoadAssignment(
            cluster_name=name, endpoints=[endpoint.LocalityLbEndpoints(lb_endpoints=[host])]
        ),
    )


def one_request_per_connection(
    http2: core.Http2ProtocolOptions | None = None, filters: Sequence[http.HttpFilter] = ()
) -> dict[str, protobuf.Any]:
    """A cluster's `typed_extension_protocol_options`, for HTTP/1.1 unless `http2` is given."""
    version = upstream.HttpProtocolOptionsExplicitHttpConfig
    options = upstream.HttpProtocolOptions(
        common_http_protocol_options=core.HttpProtocolOptions(max_requests_per_connection=1),
        explicit_http_config=(
            version(http_protocol_options=core.Http1ProtocolOptions())
            if http2 is None
            else version(http2_protocol_options=http2)
        ),
        http_filters=list(filters),
    )
    return {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": protobuf.Any.pack(options)}


def tls_socket(context: tls.UpstreamTlsContext) -> core.TransportSocket:
    return core.TransportSocket(name="envoy.transport_sockets.tls", typed_config=protobuf.Any.pack(context))


def http_filter(name: str, config: Any) -> http.HttpFilter:
    return http.HttpFilter(name=f"envoy.filters.http.{name}", typed_config=protobuf.Any.pack(config))


def header_is(name: str, value: str) -> route.HeaderMatcher:
    return route.HeaderMatcher(name=name, string_match=matcher.StringMatcher(exact=value))


def get_of(path: str) -> route.RouteMatch:
    return route.RouteMatch(path=path, headers=[header_is(":method", "GET")])


def admin_page(path: str, admin_path: str) -> route.Route:
    """Lets the network GET one page of the admin API."""
    return route.Route(match=get_of(path), route=route.RouteAction(cluster=ADMIN_CLUSTER, prefix_rewrite=admin_path))


def http_chain(manager: http.HttpConnectionManager, filters: Sequence[http.HttpFilter] = ()) -> listener.FilterChain:
    manager.http_filters = [*filters, http_filter("router", router.Router())]
    name = "envoy.filters.network.http_connection_manager"
    return listener.FilterChain(filters=[listener.Filter(name=name, typed_config=protobuf.Any.pack(manager))])


def http_listener(
    workload: ProxyIdentity,
    name: str,
    port: int,
    routes: Sequence[route.Route],
    filters: Sequence[http.HttpFilter] = (),
) -> listener.Listener:
    """A listener on every address of the pod, which answers 404 to all but these routes."""
    manager = http.HttpConnectionManager(
        stat_prefix=name,
        stream_idle_timeout=timedelta(0),  # A lifecycle hook may take as long as the kubelet allows.
        request_headers_timeout=timedelta(seconds=10),
        common_http_protocol_options=core.HttpProtocolOptions(idle_timeout=timedelta(seconds=10)),
        codec_type=http.HttpConnectionManagerCodecType.HTTP1,  # One request at a time for each connection.
        max_request_headers_kb=16,
        route_config=route.RouteConfiguration(
            name=name, virtual_hosts=[route.VirtualHost(name=name, domains=["*"], routes=list(routes))]
        ),
    )
    ipv6 = [listener.AdditionalAddress(address=address("::", port))] if workload.has_family(6) else []
    return listener.Listener(
        name=name,
        address=address("0.0.0.0", port),
        additional_addresses=ipv6,
        filter_chains=[http_chain(manager, filters)],
        # A proxy that sheds load must still say that it is ready, and why it sheds.
        bypass_overload_manager=True,
        ignore_global_conn_limit=True,
    )
