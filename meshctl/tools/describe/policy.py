"""The traffic policy of one compiled cluster."""

import functools
import json
from collections.abc import Iterator, Mapping

from controlplane.config.kubernetes.service import Service
from controlplane.model import words
from controlplane.model.cluster import Cluster, ConnectionPool, DiscoveryType, LoadBalancer, MeshTls, OriginatedTls
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.translate.proxies.clusters import Outbound
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.provenance import policy_source
from meshctl.inputs.source import Source
from meshctl.tools.describe.result import DEFAULT, Setting

# The fields of a compiled value, and where users write each. A star marks a duration.
_POOL = {
    "max_connections": "tcp.maxConnections",
    "connect_timeout": "tcp.connectTimeout*",
    "tcp_idle_timeout": "tcp.idleTimeout*",
    "max_connection_duration": "tcp.maxConnectionDuration*",
    "max_pending_requests": "http.http1MaxPendingRequests",
    "max_requests": "http.http2MaxRequests",
    "max_requests_per_connection": "http.maxRequestsPerConnection",
    "max_retries": "http.maxRetries",
    "max_concurrent_streams": "http.maxConcurrentStreams",
    "http_idle_timeout": "http.idleTimeout*",
    "ping_interval": "http.http2KeepAlive.interval*",
    "ping_timeout": "http.http2KeepAlive.timeout*",
}
_KEEPALIVE = {
    "probes": "tcp.tcpKeepalive.probes",
    "idle": "tcp.tcpKeepalive.time*",
    "interval": "tcp.tcpKeepalive.interval*",
}
_OUTLIERS = {
    "consecutive_5xx": "consecutive5xxErrors",
    "consecutive_gateway_errors": "consecutiveGatewayErrors",
    "consecutive_local_failures": "consecutiveLocalOriginFailures",
    "split_local_failures": "splitExternalLocalOriginErrors",
    "interval": "interval*",
    "base_ejection_time": "baseEjectionTime*",
    "max_ejection_percent": "maxEjectionPercent",
    "min_health_percent": "minHealthPercent",
    "error_statuses": "outlierDetectionHttpErrorCodes",
}


def policy_settings(
    mesh: CompiledMesh, scope: Scope, service: Service, outbound: Outbound, cluster: Cluster, subset: str
) -> Iterator[Setting]:
    """`cluster` is `outbound` completed."""
    own, source_of = outbound.cluster, functools.partial(policy_source, mesh, scope, service, outbound.port, subset)
    source = source_of("balancer")
    if source is None and service.has_client_affinity:
        source = mesh.source(service.meta.key, "spec", "sessionAffinity")
    if own.discovery in (DiscoveryType.ORIGINAL_DST, DiscoveryType.DYNAMIC_FORWARD_PROXY):
        yield Setting("load balancer", "PASSTHROUGH", source or DEFAULT, "to the address or name that was called")
    else:
        yield Setting("load balancer", own.balancer.algorithm.name, source or DEFAULT, _balancing(own.balancer))
    yield pool_setting(mesh, own.pool, source_of("pool"))
    if own.outliers and (source := source_of("outliers")):
        yield Setting("outlier detection", "on", source, settings=tuple(_fields(mesh, own.outliers, _OUTLIERS, source)))
    else:
        yield Setting("outlier detection", "off", DEFAULT)
    mode, note = _tls(scope, service, outbound, cluster)
    yield Setting("TLS", mode, source_of("tls") or DEFAULT, note)
    if budget := own.retry_budget:
        yield Setting("retry budget", f"{budget.percent:g}%", source_of("retry_budget"), f"at least {budget.minimum}")
    if own.tunnel:
        yield Setting("tunnel", own.tunnel.target, source_of("tunnel"), "POST" if own.tunnel.uses_post else "CONNECT")
    if own.proxy_protocol:
        yield Setting("PROXY protocol", own.proxy_protocol, source_of("proxy_protocol"))


def pool_setting(mesh: CompiledMesh, pool: ConnectionPool, source: Source | None) -> Setting:
    if source is None:
        return Setting("connection pool", "unlimited", DEFAULT)
    details = list(_fields(mesh, pool, _POOL, source))
    if pool.keepalive:
        details += list(_fields(mesh, pool.keepalive, _KEEPALIVE, source)) or [
            Setting("tcp.tcpKeepalive", "on", source)
        ]
    if pool.http_version:
        details.append(Setting("HTTP version", pool.http_version.name, mesh.source(source.key, *source.path, "http")))
    return Setting("connection pool", "custom" if details else "unlimited", source, settings=tuple(details))


def _fields(mesh: CompiledMesh, value: Value, names: Mapping[str, str], section: Source) -> Iterator[Setting]:
    """Those that are not at their defaults."""
    for attribute, written in names.items():
        if (own := getattr(value, attribute)) != getattr(type(value)(), attribute):
            name = written.removesuffix("*")
            text = words.duration(own) if written.endswith("*") else json.dumps(own)
            # HTTP takes TCP's idle timeout, if it has none of its own.
            yield Setting(name, text, next(iter(mesh.written(section.key, *section.path, *name.split("."))), section))


def _balancing(balancer: LoadBalancer) -> str:
    key, locality = balancer.hash_key, balancer.locality
    traits = {
        f"by {key.source} {key.name}".strip() if key else "": key,
        "by the load that endpoints report": balancer.utilization,
        f"warms up for {words.duration(balancer.warmup.duration)}" if balancer.warmup else "": balancer.warmup,
        "by locality": locality.weighs_localities or (locality.is_enabled and (locality.failover or locality.priority)),
    }
    return ", ".join(text for text, is_set in traits.items() if is_set)


def _tls(scope: Scope, service: Service, outbound: Outbound, cluster: Cluster) -> tuple[str, str]:
    mode = outbound.tls.mode if outbound.tls else "DISABLE"
    match cluster.tls:
        case MeshTls() if cluster.tls.is_per_endpoint or cluster.tls.plaintext_to:
            return "ISTIO_MUTUAL", "to the endpoints that accept it"
        case MeshTls():
            return "ISTIO_MUTUAL", ""
        case OriginatedTls(ca_bundle=roots, sni=name, follows_request=follows_request):
            asked = "" if follows_request else name
            traits = (asked and f"asks for {asked}", f"verified by {roots}" if roots else "not verified")
            return mode, ", ".join(filter(None, traits))
    if mode not in ("DISABLE", "ISTIO_MUTUAL"):
        return mode, "it cannot be set up, so this traffic is refused"
    if mode == "DISABLE" and (outbound.tls or service.is_outside_mesh):
        return mode, ""
    return "DISABLE", "the endpoints are not all in the mesh" if scope.has_keys else "the caller has no certificate"
