"""The proxy's own listeners: readiness and the application's probes (15021), metrics (15090), a node's sockets."""

from collections.abc import Sequence
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.metrics import v3 as metrics
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.health_check import v3 as health_check
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google import protobuf

from controlplane import ports
from controlplane.model.balancer import PLAN_TABLE
from controlplane.model.probe import AppProbe
from meshctl.addresses import HostPort
from meshctl.agent import builders
from meshctl.agent.options import ProxyIdentity

# Envoy has no way to open a bare connection on request, so it repeats these checks and reports the latest result.
_POLLED = ("tcp", "grpc")
_POLL_INTERVAL = timedelta(seconds=1)
_MESH_CLUSTER = r"(((in|out)bound|local)\|.*\.svc\.cluster\.local|(Inbound)?PassthroughCluster|BlackHoleCluster)"
_CLUSTER_STATS = (
    r"upstream_rq_([0-9]{3}|total|time|active|retry|timeout|pending_overflow)",
    r"upstream_cx_(total|active|connect_fail|[rt]x_bytes_total)",
    r"outlier_detection\.ejections_active",
)
_SERVED_STATS = (
    rf"cluster\.{_MESH_CLUSTER}\.({'|'.join(_CLUSTER_STATS)})",
    # These also count what the proxy answers by itself, such as a denial or an injected fault.
    r"http\.(in|out)bound_.*\.downstream_rq_[1-5]xx",
    r".*\.rbac\..*(allowed|denied)",
    r"server\.(live|uptime|memory_allocated|days_until_first_cert_expiring)",
    r"overload\..*\.(pressure|active|shed_load_count)",
    r"control_plane\.connected_state",
    r"(cluster_manager\.cds|listener_manager\.lds)\.update_rejected",
)
# The first group is cut from the metric's name, and the second is the label's value. Envoy's own labels end at the
# first dot, and would leave the rest of a host or an address in the name.
_STAT_TAGS = {
    "direction": r"^cluster\.((inbound|outbound|local)\|)",
    "destination_port": r"^cluster\.\w+\|((\d+)\|)",
    "destination_subset": r"^cluster\.(?:outbound|local)\|\d+\|(([^|]+)\|)",
    "destination_service": r"^cluster\.\w+\|\d+\|[^|]*\|(([^.]+\.[^.]+\.svc\.cluster\.local)\.)",
    "listener": r"^http\.(((?:in|out)bound_.*?_\d+)\.)",
}


def health_listener(workload: ProxyIdentity, probes: Sequence[AppProbe]) -> listener.Listener:
    routes = [_probe_route(workload, probe) for probe in probes if probe.kind not in _POLLED]
    filters = [_latest_result(probe) for probe in probes if probe.kind in _POLLED]
    if routes:
        script = core.DataSource(inline_string=files(__package__).joinpath("probe.lua").read_text())
        filters.append(builders.http_filter("lua", lua.Lua(default_source_code=script)))
    ready = _admin_page("/healthz/ready", "/ready")
    return _pod_listener(workload, "readiness", ports.PROXY_READINESS, [ready, *routes], filters)


def probe_clusters(workload: ProxyIdentity, probes: Sequence[AppProbe]) -> list[cluster.Cluster]:
    return list({_probe_cluster_name(probe): _probe_cluster(workload, probe) for probe in probes}.values())


def _probe_cluster_name(probe: AppProbe) -> str:
    """The name of a probe's cluster. Probes that make the same check share one."""
    check = f"-{probe.timeout}s{probe.service.encode().hex()}" if probe.kind in _POLLED else ""
    return f"probe-{probe.kind}-{probe.port}{check}"


def _probe_target(workload: ProxyIdentity, probe: AppProbe) -> HostPort:
    # The address that the kubelet would use, so an application that listens only on loopback fails as it would have.
    return HostPort(str(workload.addresses[0]), probe.port)


def _probe_cluster(workload: ProxyIdentity, probe: AppProbe) -> cluster.Cluster:
    result = builders.static_cluster(_probe_cluster_name(probe), _probe_target(workload, probe))
    source = ports.INBOUND_SOURCE_V4 if workload.addresses[0].version == 4 else ports.INBOUND_SOURCE_V6
    result.upstream_bind_config = core.BindConfig(source_address=core.SocketAddress(address=source, port_value=0))
    # A connection that is kept would go on answering after the application has stopped listening.
    http2 = core.Http2ProtocolOptions() if probe.kind == "grpc" else None
    result.typed_extension_protocol_options = builders.one_request_per_connection(http2)
    if probe.kind == "https":
        # Like the kubelet, it does not verify the certificate.
        result.transport_socket = builders.tls_socket(tls.CommonTlsContext())
    if probe.kind in _POLLED:
        result.health_checks = [_health_check(workload, probe)]
    return result


def _health_check(workload: ProxyIdentity, probe: AppProbe) -> core.HealthCheck:
    check = core.HealthCheck(
        timeout=timedelta(seconds=probe.timeout),
        interval=_POLL_INTERVAL,
        no_traffic_interval=_POLL_INTERVAL,
        healthy_threshold=1,
        unhealthy_threshold=1,
        reuse_connection=False,
    )
    if probe.kind == "grpc":
        authority = str(_probe_target(workload, probe))
        check.grpc_health_check = core.HealthCheckGrpcHealthCheck(service_name=probe.service, authority=authority)
    else:
        check.tcp_health_check = core.HealthCheckTcpHealthCheck()
    return check


def _latest_result(probe: AppProbe) -> http.HttpFilter:
    config = health_check.HealthCheck(
        pass_through_mode=False,
        headers=[_header_is(":method", "GET"), _header_is(":path", probe.at)],
        cluster_min_healthy_percentages={_probe_cluster_name(probe): types.Percent(value=100.0)},
    )
    return builders.http_filter("health_check", config)


def _probe_route(workload: ProxyIdentity, probe: AppProbe) -> route.Route:
    """The route that makes an HTTP probe. It is data for probe.lua, so a user's text is never code or a format."""
    headers: dict[str, list[str]] = {}
    for name, value in probe.headers:
        headers.setdefault(name.lower(), []).append(value)
    request = {
        "cluster": _probe_cluster_name(probe),
        "scheme": probe.kind,
        "authority": headers.pop("host", [""])[0] or str(_probe_target(workload, probe)),
        "path": probe.path,
        "headers": headers,
    }
    metadata = {"envoy.filters.http.lua": protobuf.Struct.from_dict({"probe": request})}
    return route.Route(
        match=_get_of(probe.at),
        metadata=core.Metadata(filter_metadata=metadata),
        direct_response=route.DirectResponseAction(status=500),  # Reached only if the script fails.
    )


def stats_config(workload: ProxyIdentity) -> metrics.StatsConfig:
    own = {"source_workload": workload.owner or workload.name, "source_workload_namespace": workload.namespace}
    return metrics.StatsConfig(
        stats_tags=[
            *(metrics.TagSpecifier(tag_name=name, regex=regex) for name, regex in _STAT_TAGS.items()),
            *(metrics.TagSpecifier(tag_name=name, fixed_value=value) for name, value in own.items()),
        ]
    )


def metrics_listener(workload: ProxyIdentity, stats: Sequence[str]) -> listener.Listener:
    """Serves Prometheus a selection of the statistics. The admin port still has them all."""
    served = quote(f"^(({')|('.join((*_SERVED_STATS, *stats))}))$", safe="")
    # The caller's own query is appended. It lands in the last parameter, and cannot replace an earlier one.
    page = _admin_page("/stats/prometheus", f"/stats/prometheus?usedonly&filter={served}&rest=")
    return _pod_listener(workload, "metrics", ports.PROXY_METRICS, [page])


class NodeAdmin(NamedTuple):
    """The admin API of a node's Envoy. It is on a Unix socket, since every process on the node shares the loopback.

    With a `token`, whoever sends that gets it on the usual port too.
    """

    socket: Path
    token: str = ""

    @property
    def address(self) -> core.Address:
        return core.Address(pipe=core.Pipe(path=str(self.socket), mode=0o600))


def admin_listener(token: str) -> listener.Listener:
    authorized = route.RouteMatch(prefix="/", headers=[_header_is("authorization", f"Bearer {token}")])
    routes = [
        route.Route(match=authorized, route=route.RouteAction(cluster=builders.ADMIN_CLUSTER)),
        route.Route(match=route.RouteMatch(prefix="/"), direct_response=route.DirectResponseAction(status=401)),
    ]
    manager = http.HttpConnectionManager(stat_prefix="node-admin", route_config=_route_table("admin", routes))
    return _listener("node-admin", builders.address("127.0.0.1", ports.PROXY_ADMIN), manager)


def plan_listener(socket: Path, from_ads: core.ConfigSource) -> listener.Listener:
    """Where `meshctl node` asks what to redirect. On a port, any program of the node could answer in its place."""
    routes = http.Rds(config_source=from_ads, route_config_name=PLAN_TABLE)
    address = core.Address(pipe=core.Pipe(path=str(socket), mode=0o660))
    return _listener(PLAN_TABLE, address, http.HttpConnectionManager(stat_prefix="plan", rds=routes))


def _header_is(name: str, value: str) -> route.HeaderMatcher:
    return route.HeaderMatcher(name=name, string_match=matcher.StringMatcher(exact=value))


def _get_of(path: str) -> route.RouteMatch:
    return route.RouteMatch(path=path, headers=[_header_is(":method", "GET")])


def _admin_page(path: str, admin_path: str) -> route.Route:
    """Lets the network GET one page of the admin API."""
    action = route.RouteAction(cluster=builders.ADMIN_CLUSTER, prefix_rewrite=admin_path)
    return route.Route(match=_get_of(path), route=action)


def _route_table(name: str, routes: list[route.Route]) -> route.RouteConfiguration:
    host = route.VirtualHost(name=name, domains=["*"], routes=routes)
    return route.RouteConfiguration(name=name, virtual_hosts=[host])


def _pod_listener(
    workload: ProxyIdentity, name: str, port: int, routes: list[route.Route], filters: Sequence[http.HttpFilter] = ()
) -> listener.Listener:
    """A listener on every address of the pod, which answers 404 to all but these routes."""
    manager = http.HttpConnectionManager(
        stat_prefix=name,
        stream_idle_timeout=timedelta(0),  # A lifecycle hook may take as long as the kubelet allows.
        request_headers_timeout=timedelta(seconds=10),
        common_http_protocol_options=core.HttpProtocolOptions(idle_timeout=timedelta(seconds=10)),
        codec_type=http.HttpConnectionManagerCodecType.HTTP1,  # One request at a time for each connection.
        max_request_headers_kb=16,
        route_config=_route_table(name, routes),
        http_filters=list(filters),
    )
    result = _listener(name, builders.address("0.0.0.0", port), manager)
    if workload.has_family(6):
        result.additional_addresses = [listener.AdditionalAddress(address=builders.address("::", port))]
    return result


def _listener(name: str, address: core.Address, manager: http.HttpConnectionManager) -> listener.Listener:
    manager.http_filters.append(builders.http_filter("router", router.Router()))
    network_filter = listener.Filter(
        name="envoy.filters.network.http_connection_manager", typed_config=protobuf.Any.pack(manager)
    )
    return listener.Listener(
        name=name,
        address=address,
        filter_chains=[listener.FilterChain(filters=[network_filter])],
        # A proxy that sheds load must still say that it is ready, and why it sheds.
        bypass_overload_manager=True,
        ignore_global_conn_limit=True,
    )
