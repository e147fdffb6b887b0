"""The network filters of a filter chain, in order. The last is an HTTP connection manager or a TCP proxy.

A chain only names the filters that enforce a policy, and ECDS serves them, so that a change holds from the next request
and drains nothing. What allows or denies a TCP connection is the exception: it is in the chain, because only a drain
closes a connection.
"""

import json
from collections.abc import Iterator

from envoy.config.accesslog.v3 import accesslog_pb2
from envoy.config.trace.v3 import opentelemetry_pb2
from envoy.extensions.access_loggers.stream.v3 import stream_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from envoy.extensions.tracers.opentelemetry.resource_detectors.v3 import environment_resource_detector_pb2

from controlplane.incremental import Database
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.listener import FilterChain, HttpProxy, Listener, ListenerRole, TcpProxy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.model.proxy import AccessLog, ProxySettings, Tracing
from controlplane.render import filters
from controlplane.render.filters import dynamic_forward_proxy, ext_authz, filter_state, pod_addresses, rbac, tcp_verdict
from controlplane.render.filters.on_demand import TCP_ON_DEMAND
from controlplane.render.gateway_limits import limit_http
from controlplane.render.http_filters import HTTP_AUTHORIZATION, authorization_config, http_filters
from controlplane.render.parts import Parts, fragments, typed_extension
from controlplane.render.protobuf import ADS, FOREVER, duration, encode, network_filter, pack
from controlplane.render.routes import route_table
from controlplane.xds.resources import ECDS, Resource

_TRACER = "envoy.tracers.opentelemetry"
_EARLY_DATA_BYTES = 64 * 1024  # Beyond this, Envoy stops reading until the application has answered.


def network_filters(db: Database, chain: FilterChain, listener: Listener, settings: ProxySettings) -> Iterator[Parts]:
    handler = chain.handler
    if handler.keeps_destination:
        yield [encode(filter_state.destination_filter())]
    if isinstance(handler, HttpProxy):
        manager = _connection_manager(chain, handler, listener, settings)
        yield [encode(network_filter("envoy.filters.network.http_connection_manager", manager))]
        return
    proxy = _tcp_proxy(handler)
    proxy.access_log.extend(access_logs(settings.access_log))
    if chain.auth_policy:
        yield from authorize_connections(db, chain.auth_policy, handler, proxy)
    if chain.looks_up_pods:
        yield [encode(pod_addresses.tcp_filter(listener.port))]
    if handler.denies_being_http:
        yield [encode(filter_state.not_http_filter())]
    if handler.lookup_port:
        yield [encode(dynamic_forward_proxy.sni_filter(handler.cluster, handler.lookup_port))]
    yield [encode(network_filter("envoy.filters.network.tcp_proxy", proxy))]


def extension_resources(db: Database, policy: AuthPolicy) -> list[Resource]:
    """A policy's ECDS resources. The names never vary: Envoy fails every request to a filter that lost its own."""
    configs = [(HTTP_AUTHORIZATION, authorization_config(db, policy)), *rbac.tcp_rbac_configs(db, policy)]
    return [Resource.joining(ECDS, name, fragments(typed_extension(name, config))) for name, config in configs]


def authorize_connections(
    db: Database, policy: AuthPolicy, handler: TcpProxy, proxy: tcp_proxy_pb2.TcpProxy
) -> list[Parts]:
    """The filters that enforce a chain's `auth_policy`. It also sets `proxy` to wait for their verdict.

    The bootstrap must turn on the runtime flag envoy.reloadable_features.tcp_proxy_delay_route_selection.
    """
    verdict = []
    if policy.allow is not None or policy.deny:
        verdict.append(tcp_verdict.verdict_filter(db, policy, "" if handler.weights else handler.cluster))
        if not handler.weights:
            proxy.cluster = BLACK_HOLE_CLUSTER
    if policy.checks:  # Envoy asks an authorizer only once the client has spoken.
        proxy.upstream_connect_mode = tcp_proxy_pb2.ON_DOWNSTREAM_DATA
        proxy.max_early_data_bytes.value = _EARLY_DATA_BYTES
    elif tcp_verdict.needs_handshake(policy):
        proxy.upstream_connect_mode = tcp_proxy_pb2.ON_DOWNSTREAM_TLS_HANDSHAKE
        proxy.max_early_data_bytes.value = _EARLY_DATA_BYTES
    return [*verdict, *ext_authz.tcp_filters(db, policy), *([encode(named)] for named in rbac.TCP_RBAC_FILTERS)]


def _tcp_proxy(proxy: TcpProxy) -> tcp_proxy_pb2.TcpProxy:
    message = tcp_proxy_pb2.TcpProxy(
        stat_prefix=proxy.cluster,
        cluster=proxy.cluster,
        idle_timeout=duration(proxy.idle_timeout),
        max_downstream_connection_duration=duration(proxy.max_duration),
        on_demand=TCP_ON_DEMAND if proxy.is_on_demand else None,
    )
    for name, weight in proxy.weights:
        message.weighted_clusters.clusters.add(name=name, weight=weight)
    if proxy.tunnel:
        message.tunneling_config.hostname = proxy.tunnel.target
        message.tunneling_config.use_post = proxy.tunnel.uses_post
    if proxy.hash_source_ip:
        message.hash_policy.add().source_ip.SetInParent()
    return message


def _connection_manager(
    chain: FilterChain, proxy: HttpProxy, listener: Listener, settings: ProxySettings
) -> http_connection_manager_pb2.HttpConnectionManager:
    is_inbound = listener.role.is_inbound
    default_prefix = f"inbound_0.0.0.0_{chain.port or 0}" if is_inbound else f"outbound_{listener.name}"
    manager = http_connection_manager_pb2.HttpConnectionManager(
        stat_prefix=proxy.stat_prefix or default_prefix,
        stream_idle_timeout=FOREVER,
        http_filters=http_filters(filters.ChainContext(chain, proxy, listener, settings)),
        access_log=access_logs(settings.access_log),
    )
    if settings.tracing:
        _set_tracing(manager, settings.tracing)
    manager.normalize_path.value = True
    manager.use_remote_address.value = listener.role is ListenerRole.GATEWAY
    manager.server_header_transformation = manager.PASS_THROUGH
    manager.http_protocol_options.accept_http_10 = True
    manager.http2_protocol_options.allow_connect = True  # A WebSocket that a sidecar has upgraded to HTTP/2.
    manager.upgrade_configs.add(upgrade_type="websocket")
    if chain.tls and chain.tls.client_ca_bundle:
        manager.forward_client_cert_details = manager.APPEND_FORWARD
        manager.set_current_client_cert_details.subject.value = True
        manager.set_current_client_cert_details.cert = listener.role is ListenerRole.GATEWAY
        manager.set_current_client_cert_details.uri = manager.set_current_client_cert_details.dns = True
    if chain.auth_policy:  # Behind a gateway, this finds the same client as the gateway did.
        manager.xff_num_trusted_hops = settings.topology.trusted_proxies
    if listener.role is ListenerRole.GATEWAY:
        limit_http(manager, settings.gateway_limits)
        manager.forward_client_cert_details = getattr(manager, settings.topology.certificate_header)
    if proxy.inline:
        manager.route_config.CopyFrom(route_table(proxy.table, proxy.inline))
    else:
        manager.rds.route_config_name = proxy.table
        manager.rds.config_source.CopyFrom(ADS)
    return manager


def access_logs(log: AccessLog | None) -> list[accesslog_pb2.AccessLog]:
    if log is None:
        return []
    config = stream_pb2.StderrAccessLog() if log.to_stderr else stream_pb2.StdoutAccessLog()
    if log.is_json:
        config.log_format.json_format.update(json.loads(log.format))
    else:
        config.log_format.text_format_source.inline_string = log.format.removesuffix("\n") + "\n"
    name = f"envoy.access_loggers.{'stderr' if log.to_stderr else 'stdout'}"
    return [accesslog_pb2.AccessLog(name=name, typed_config=pack(config))]


def _exporter(tracing: Tracing) -> opentelemetry_pb2.OpenTelemetryConfig:
    config = opentelemetry_pb2.OpenTelemetryConfig()
    if tracing.path:
        uri = config.http_service.http_uri
        uri.uri, uri.cluster = f"http://{tracing.host}:{tracing.port}{tracing.path}", tracing.cluster
        uri.timeout.FromNanoseconds(tracing.timeout)
        for name, value in tracing.headers:
            config.http_service.request_headers_to_add.add(header={"key": name, "value": value})
    else:
        config.grpc_service.envoy_grpc.cluster_name = tracing.cluster
        config.grpc_service.envoy_grpc.authority = f"{tracing.host}:{tracing.port}"
        config.grpc_service.timeout.FromNanoseconds(tracing.timeout)
        for name, value in tracing.headers:
            config.grpc_service.initial_metadata.add(key=name, value=value)
    # Proxies share their listeners, so each finds its service's name in its own OTEL_RESOURCE_ATTRIBUTES.
    detector = pack(environment_resource_detector_pb2.EnvironmentResourceDetectorConfig())
    config.resource_detectors.add(name=f"{_TRACER}.resource_detectors.environment", typed_config=detector)
    return config


def _set_tracing(manager: http_connection_manager_pb2.HttpConnectionManager, tracing: Tracing) -> None:
    manager.tracing.provider.name = _TRACER
    manager.tracing.provider.typed_config.CopyFrom(pack(_exporter(tracing)))
    manager.tracing.random_sampling.value = tracing.percent
    if tracing.max_tag_length:
        manager.tracing.max_path_tag_length.value = tracing.max_tag_length
