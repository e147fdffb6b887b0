"""The file that Envoy starts from: who it is, where its control plane is, and its readiness and metrics ports."""

import json
from datetime import timedelta
from ipaddress import ip_address

from envoy_data_plane.envoy.config.bootstrap import v3 as bootstrap
from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.endpoint import v3 as endpoint
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.metrics import v3 as metrics
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.upstreams.http import v3 as upstream
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google import protobuf

from controlplane import ports
from meshctl.arguments import HostPort
from meshctl.sidecar.workload import Workload

XDS_CLUSTER = "xds-grpc"
ADMIN_CLUSTER = "envoy-admin"
# Linux's numbers, whichever system writes the file.
SOL_SOCKET = 1
SO_MARK = 36


def bootstrap_json(workload: Workload, xds: HostPort, *, sotw: bool = False, proxy_mark: int | None = None) -> str:
    # With a timeout, Envoy gives up waiting and reports ready with no configuration.
    from_ads = core.ConfigSource(ads=core.AggregatedConfigSource(), initial_fetch_timeout=timedelta(0))
    # Envoy's default of 100 refuses everyday regexes.
    runtime = protobuf.Struct.from_dict({"re2.max_program_size.error_level": 32768})
    # Envoy takes a cluster's name to end at its first dot, and would leave the rest in the name of each metric.
    namespace_tag = metrics.TagSpecifier(
        tag_name="service_namespace", regex=r"^cluster\.[^.]+\.(([^.]+)\.svc\.cluster\.local\.)"
    )
    document = bootstrap.Bootstrap(
        node=_node(workload),
        admin=bootstrap.Admin(address=_address("127.0.0.1", ports.PROXY_ADMIN)),
        layered_runtime=bootstrap.LayeredRuntime(layers=[bootstrap.RuntimeLayer(name="meshctl", static_layer=runtime)]),
        stats_config=metrics.StatsConfig(stats_tags=[namespace_tag]),
        cluster_manager=None if proxy_mark is None else _marking_upstream_sockets(proxy_mark),
        dynamic_resources=bootstrap.BootstrapDynamicResources(
            ads_config=core.ApiConfigSource(
                api_type=core.ApiConfigSourceApiType.GRPC if sotw else core.ApiConfigSourceApiType.DELTA_GRPC,
                grpc_services=[core.GrpcService(envoy_grpc=core.GrpcServiceEnvoyGrpc(cluster_name=XDS_CLUSTER))],
                set_node_on_first_message_only=True,
            ),
            cds_config=from_ads,
            lds_config=from_ads,
        ),
        static_resources=bootstrap.BootstrapStaticResources(
            clusters=[_xds_cluster(workload, xds), _cluster(ADMIN_CLUSTER, HostPort("127.0.0.1", ports.PROXY_ADMIN))],
            listeners=[
                _admin_page(workload, "readiness", ports.PROXY_READINESS, "/healthz/ready", "/ready"),
                _admin_page(workload, "metrics", ports.PROXY_METRICS, "/stats/prometheus", "/stats/prometheus"),
            ],
        ),
    )
    return json.dumps(document.to_dict(), indent=2) + "\n"


def _node(workload: Workload) -> core.Node:
    metadata = {
        "NAMESPACE": workload.namespace,
        "LABELS": dict(workload.labels),
        "INSTANCE_IPS": ",".join(map(str, workload.addresses)),
    }
    return core.Node(
        id=workload.node_id,
        cluster=f"{workload.labels.get('app') or workload.name}.{workload.namespace}",
        metadata=protobuf.Struct.from_dict(metadata),
    )


def _marking_upstream_sockets(mark: int) -> bootstrap.ClusterManager:
    option = core.SocketOption(description="SO_MARK", level=SOL_SOCKET, name=SO_MARK, int_value=mark)
    return bootstrap.ClusterManager(upstream_bind_config=core.BindConfig(socket_options=[option]))


def _xds_cluster(workload: Workload, xds: HostPort) -> cluster.Cluster:
    # A control plane whose machine has gone sends no FIN. Only a ping finds that out.
    keepalive = core.KeepaliveSettings(interval=timedelta(seconds=30), timeout=timedelta(seconds=10))
    http2 = upstream.HttpProtocolOptions(
        explicit_http_config=upstream.HttpProtocolOptionsExplicitHttpConfig(
            http2_protocol_options=core.Http2ProtocolOptions(connection_keepalive=keepalive)
        )
    )
    result = _cluster(XDS_CLUSTER, xds)
    result.typed_extension_protocol_options = {
        "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": protobuf.Any.pack(http2)
    }
    try:
        ip_address(xds.host)
    except ValueError:
        families = cluster.ClusterDnsLookupFamily
        result.type = cluster.ClusterDiscoveryType.STRICT_DNS
        result.dns_lookup_family = (
            families.V4_PREFERRED if workload.has_family(4) else families.AUTO
        )  # AUTO: IPv6 first
    return result


def _cluster(name: str, target: HostPort) -> cluster.Cluster:
    host = endpoint.LbEndpoint(endpoint=endpoint.Endpoint(address=_address(*target)))
    return cluster.Cluster(
        name=name,
        type=cluster.ClusterDiscoveryType.STATIC,
        load_assignment=endpoint.ClusterLoadAssignment(
            cluster_name=name, endpoints=[endpoint.LocalityLbEndpoints(lb_endpoints=[host])]
        ),
    )


def _admin_page(workload: Workload, name: str, port: int, path: str, admin_path: str) -> listener.Listener:
    """A listener that lets the network GET one page of the admin API, and answers 404 to all else."""
    is_get = route.HeaderMatcher(name=":method", string_match=matcher.StringMatcher(exact="GET"))
    only_route = route.Route(
        match=route.RouteMatch(path=path, headers=[is_get]),
        route=route.RouteAction(cluster=ADMIN_CLUSTER, prefix_rewrite=admin_path),
    )
    manager = http.HttpConnectionManager(
        stat_prefix=name,
        route_config=route.RouteConfiguration(
            name=name, virtual_hosts=[route.VirtualHost(name=name, domains=["*"], routes=[only_route])]
        ),
        http_filters=[
            http.HttpFilter(name="envoy.filters.http.router", typed_config=protobuf.Any.pack(router.Router()))
        ],
    )
    only_filter = listener.Filter(
        name="envoy.filters.network.http_connection_manager", typed_config=protobuf.Any.pack(manager)
    )
    ipv6 = [listener.AdditionalAddress(address=_address("::", port))] if workload.has_family(6) else []
    return listener.Listener(
        name=name,
        address=_address("0.0.0.0", port),
        additional_addresses=ipv6,
        filter_chains=[listener.FilterChain(filters=[only_filter])],
    )


def _address(host: str, port: int) -> core.Address:
    return core.Address(socket_address=core.SocketAddress(address=host, port_value=port))
