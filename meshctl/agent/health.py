"""Port 15021: the proxy's own readiness, and the application's probes, which Envoy makes for the kubelet."""

from collections.abc import Sequence
from datetime import timedelta
from importlib.resources import files

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.http.health_check import v3 as health_check
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.google import protobuf

from controlplane import ports
from controlplane.injection.probes import AppProbe
from meshctl.addresses import HostPort
from meshctl.agent import parts
from meshctl.agent.workload import Workload

# Envoy has no way to open a bare connection on request, so it repeats these checks and reports the latest result.
_POLLED = ("tcp", "grpc")
_POLL_INTERVAL = timedelta(seconds=1)


def health_listener(workload: Workload, probes: Sequence[AppProbe]) -> listener.Listener:
    routes = [_http_route(workload, probe) for probe in probes if probe.kind not in _POLLED]
    filters = [_latest_result(probe) for probe in probes if probe.kind in _POLLED]
    if routes:
        script = core.DataSource(inline_string=files(__package__).joinpath("probe.lua").read_text())
        filters.append(parts.http_filter("lua", lua.Lua(default_source_code=script)))
    ready = parts.admin_page("/healthz/ready", "/ready")
    return parts.http_listener(workload, "readiness", ports.PROXY_READINESS, [ready, *routes], filters)


def probe_clusters(workload: Workload, probes: Sequence[AppProbe]) -> list[cluster.Cluster]:
    return list({_cluster_name(probe): _cluster(workload, probe) for probe in probes}.values())


def _cluster_name(probe: AppProbe) -> str:
    """Probes that make the same check share a cluster."""
    check = f"-{probe.timeout}s{probe.service.encode().hex()}" if probe.kind in _POLLED else ""
    return f"probe-{probe.kind}-{probe.port}{check}"


def _target(workload: Workload, probe: AppProbe) -> HostPort:
    # The address that the kubelet would use, so an application that listens only on loopback fails as it would have.
    return HostPort(str(workload.addresses[0]), probe.port)


def _cluster(workload: Workload, probe: AppProbe) -> cluster.Cluster:
    result = parts.static_cluster(_cluster_name(probe), _target(workload, probe))
    source = ports.INBOUND_SOURCE_V4 if workload.addresses[0].version == 4 else ports.INBOUND_SOURCE_V6
    result.upstream_bind_config = core.BindConfig(source_address=core.SocketAddress(address=source, port_value=0))
    # A connection that is kept would go on answering after the application has stopped listening.
    http2 = core.Http2ProtocolOptions() if probe.kind == "grpc" else None
    result.typed_extension_protocol_options = parts.connection_for_each_request(http2)
    if probe.kind == "https":
        # Like the kubelet, it does not verify the certificate.
        versions = tls.TlsParameters(tls_maximum_protocol_version=tls.TlsParametersTlsProtocol.TLSv1_3)
        common = tls.CommonTlsContext(tls_params=versions)
        result.transport_socket = parts.tls_socket(tls.UpstreamTlsContext(common_tls_context=common))
    if probe.kind in _POLLED:
        result.health_checks = [_poll(workload, probe)]
    return result


def _poll(workload: Workload, probe: AppProbe) -> core.HealthCheck:
    check = core.HealthCheck(
        timeout=timedelta(seconds=probe.timeout),
        interval=_POLL_INTERVAL,
        no_traffic_interval=_POLL_INTERVAL,
        healthy_threshold=1,
        unhealthy_threshold=1,
        reuse_connection=False,
    )
    if probe.kind == "grpc":
        authority = str(_target(workload, probe))
        check.grpc_health_check = core.HealthCheckGrpcHealthCheck(service_name=probe.service, authority=authority)
    else:
        check.tcp_health_check = core.HealthCheckTcpHealthCheck()
    return check


def _latest_result(probe: AppProbe) -> http.HttpFilter:
    config = health_check.HealthCheck(
        pass_through_mode=False,
        headers=[parts.header_is(":method", "GET"), parts.header_is(":path", probe.at)],
        cluster_min_healthy_percentages={_cluster_name(probe): types.Percent(value=100)},
    )
    return parts.http_filter("health_check", config)


def _http_route(workload: Workload, probe: AppProbe) -> route.Route:
    """The probe is data for probe.lua, so none of a user's text is ever code or a format string."""
    headers: dict[str, list[str]] = {}
    for name, value in probe.headers:
        headers.setdefault(name.lower(), []).append(value)
    request = {
        "cluster": _cluster_name(probe),
        "scheme": probe.kind,
        "authority": headers.pop("host", [""])[0] or str(_target(workload, probe)),
        "path": probe.path,
        "headers": headers,
    }
    metadata = {"envoy.filters.http.lua": protobuf.Struct.from_dict({"probe": request})}
    return route.Route(
        match=parts.get_of(probe.at),
        metadata=core.Metadata(filter_metadata=metadata),
        direct_response=route.DirectResponseAction(status=500),  # Reached only if the script fails.
    )
