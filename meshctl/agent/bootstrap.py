"""The file that Envoy starts from: who it is, where its control plane is, and its readiness and metrics ports."""

import json
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from envoy_data_plane.envoy.config.bootstrap import v3 as bootstrap
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.network.dns_resolver.cares import v3 as cares
from envoy_data_plane.google import protobuf

from controlplane import ports
from controlplane.injection.probes import AppProbe
from controlplane.model.balancer import PLAN_TABLE
from meshctl.addresses import HostPort
from meshctl.agent import builders
from meshctl.agent.identity import ProxyIdentity
from meshctl.agent.listeners import (
    NodeAdmin,
    admin_listener,
    health_listener,
    metrics_listener,
    probe_clusters,
    stats_config,
)
from meshctl.agent.overload import OverloadLimits, overload_manager
from meshctl.agent.xds_connection import XdsCredentials, ads_config, xds_cluster

# Linux's numbers, whichever system writes the file.
SOL_SOCKET = 1
SO_MARK = 36
_UNLIMITED = OverloadLimits()


def bootstrap_json(
    workload: ProxyIdentity,
    xds: HostPort,
    *,
    credentials: XdsCredentials | None = None,
    probes: Sequence[AppProbe] = (),
    sotw: bool = False,
    proxy_mark: int | None = None,
    plan_socket: Path | None = None,
    node_admin: NodeAdmin | None = None,
    limits: OverloadLimits = _UNLIMITED,
) -> str:
    # With a timeout, Envoy gives up waiting and reports ready with no configuration.
    from_ads = core.ConfigSource(ads=core.AggregatedConfigSource(), initial_fetch_timeout=timedelta(0))
    own_ports = [health_listener(workload, probes), metrics_listener(workload)]
    own_ports += [admin_listener(node_admin.token)] if node_admin and node_admin.token else []
    # They are exempt from the overload manager, so each has a limit of its own.
    own_limits = {
        f"envoy.resource_limits.listener.{own.name}.connection_limit": max(limits.connections // 8, 64)
        for own in own_ports
        if limits.connections
    }
    runtime = protobuf.Struct.from_dict(
        {
            "re2.max_program_size.error_level": 32768,  # Envoy's default of 100 refuses everyday regexes.
            # Or tcp_proxy picks its cluster before the handshake has shown who is calling.
            "envoy.reloadable_features.tcp_proxy_delay_route_selection": True,
            **own_limits,
        }
    )
    admin = node_admin.address if node_admin else builders.address("127.0.0.1", ports.PROXY_ADMIN)
    document = bootstrap.Bootstrap(
        node=_node(workload),
        admin=bootstrap.Admin(address=admin, ignore_global_conn_limit=True),
        overload_manager=overload_manager(limits),
        layered_runtime=bootstrap.LayeredRuntime(layers=[bootstrap.RuntimeLayer(name="meshctl", static_layer=runtime)]),
        stats_config=stats_config(workload),
        # Labelling a statistic runs several regexes, and most clusters never carry traffic.
        deferred_stat_options=bootstrap.BootstrapDeferredStatOptions(enable_deferred_creation_stats=True),
        typed_dns_resolver_config=_dns_resolver(),
        cluster_manager=None if proxy_mark is None else _marking_upstream_sockets(proxy_mark),
        dynamic_resources=bootstrap.BootstrapDynamicResources(
            ads_config=ads_config(sotw=sotw), cds_config=from_ads, lds_config=from_ads
        ),
        static_resources=bootstrap.BootstrapStaticResources(
            clusters=[
                xds_cluster(workload, xds, credentials),
                builders.static_cluster(builders.ADMIN_CLUSTER, admin),
                *probe_clusters(workload, probes),
            ],
            listeners=[
                *own_ports,
                *([_plan_listener(plan_socket, from_ads)] if plan_socket else []),
            ],
        ),
    )
    return json.dumps(document.to_dict(), indent=2) + "\n"


def _node(workload: ProxyIdentity) -> core.Node:
    metadata = {
        "NAMESPACE": workload.namespace,
        "LABELS": dict(workload.labels),
        "INSTANCE_IPS": ",".join(map(str, workload.addresses)),
        "DRAIN_SECONDS": str(workload.drain_seconds),
        **({"NODE_NAME": workload.node} if workload.node else {}),
    }
    return core.Node(
        id=workload.node_id,
        cluster=f"{workload.labels.get('app') or workload.name}.{workload.namespace}",
        metadata=protobuf.Struct.from_dict(metadata),
    )


def _plan_listener(socket: Path, from_ads: core.ConfigSource) -> listener.Listener:
    """Where `meshctl node` asks what to redirect. On a port, any program of the node could answer in its place."""
    routes = http.Rds(config_source=from_ads, route_config_name=PLAN_TABLE)
    return listener.Listener(
        name=PLAN_TABLE,
        address=core.Address(pipe=core.Pipe(path=str(socket), mode=0o660)),
        filter_chains=[builders.http_chain(http.HttpConnectionManager(stat_prefix="plan", rds=routes))],
        bypass_overload_manager=True,
        ignore_global_conn_limit=True,
    )


def _dns_resolver() -> core.TypedExtensionConfig:
    """A resolver with short timeouts: a new cluster waits for its names, and other changes wait for that cluster."""
    config = cares.CaresDnsResolverConfig(query_timeout_seconds=1, query_tries=2)
    return core.TypedExtensionConfig(name="envoy.network.dns_resolver.cares", typed_config=protobuf.Any.pack(config))


def _marking_upstream_sockets(mark: int) -> bootstrap.ClusterManager:
    option = core.SocketOption(description="SO_MARK", level=SOL_SOCKET, name=SO_MARK, int_value=mark)
    return bootstrap.ClusterManager(upstream_bind_config=core.BindConfig(socket_options=[option]))
