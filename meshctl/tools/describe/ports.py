"""The settings of a port: its protocol, its mutual TLS mode, and its cluster's traffic policy."""

import json
from collections.abc import Iterator, Mapping

from controlplane.config.diagnostics import FieldRef
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort, declared_protocol
from controlplane.explain import workloads
from controlplane.explain.routes import caller_of
from controlplane.explain.services import EffectiveCluster, policy_source, port_source, traffic_distribution
from controlplane.explain.workloads import InboundPort, PodPort
from controlplane.model import words
from controlplane.model.cluster import ConnectionPool, DiscoveryType, LoadBalancer, MeshTls, OriginatedTls
from controlplane.model.names import inbound_cluster
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.value import Value
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import at, text_at
from meshctl.inputs.source import Source
from meshctl.tools.describe.result import DEFAULT, Setting, written_or_default

_NAMES = {
    Protocol.HTTP1: "HTTP",
    Protocol.HTTP2: "HTTP/2",
    Protocol.GRPC_WEB: "gRPC-Web",
    Protocol.TLS: "TLS",
    Protocol.TCP: "TCP",
    Protocol.DETECTED: "detected",
}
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


def protocol_setting(mesh: CompiledMesh, service: Service, port: ServicePort) -> Setting:
    name, place = _NAMES[port.protocol], port_source(mesh.db, service, port.number)
    written = at(mesh.raw(place.key), *place.path)
    field = "protocol" if service.is_entry else "appProtocol" if text_at(written, "appProtocol") else "name"
    if declared_protocol(text_at(written, field)):
        return Setting("protocol", name, mesh.locate(place.at(field)), f"by its {field}")
    why = f"its {field} declares none" if port.protocol is Protocol.DETECTED else f"port {port.number} is never HTTP"
    return Setting("protocol", name, DEFAULT, why)


def port_settings(mesh: CompiledMesh, pod: Pod, proxy: Proxy | None) -> Iterator[Setting]:
    exposed = workloads.pod_ports(mesh.db, pod)
    if proxy is None or proxy.is_gateway:
        for port in exposed:
            yield _exposed(mesh, port)._replace(settings=(protocol_setting(mesh, port.service, port.port),))
        return
    served = workloads.inbound_ports(mesh.db, proxy)
    yield from (_ingress(mesh, pod, proxy, number, own, own.ingress) for number, own in served.items() if own.ingress)
    for port in exposed:
        service, number, own = port.service, port.port.number, served.get(port.target)
        if own and own.cluster.name == inbound_cluster(service.host, number, port.port.name):
            details = [protocol_setting(mesh, service, port.port), _mutual_tls(mesh, pod, proxy, port.target)]
            source = mesh.locate(policy_source(mesh.db, caller_of(mesh.db, proxy).scope, service, number, "", "pool"))
            if source := mesh.locate(own.pool_source) or source:
                details.append(pool_setting(mesh, own.cluster.pool, source))
            yield _exposed(mesh, port)._replace(settings=tuple(details))
        else:
            why = f"port {port.target} is set up as above" if own else "passed on like any other port"
            yield _exposed(mesh, port)._replace(note=why)
    for number in workloads.ports_with_own_mode(mesh.db, pod):
        if number not in served:
            yield Setting(str(number), "", settings=(_mutual_tls(mesh, pod, proxy, number),))
    yield Setting("any other", "", settings=(_mutual_tls(mesh, pod, proxy, 0),))


def _exposed(mesh: CompiledMesh, exposed: PodPort) -> Setting:
    service, port, target, source = exposed
    return Setting(str(target), f"{words.short_host(service.host)}:{port.number}", mesh.locate(source))


def _ingress(mesh: CompiledMesh, pod: Pod, proxy: Proxy, number: int, port: InboundPort, field: FieldRef) -> Setting:
    details = [
        Setting(
            "protocol", _NAMES[port.protocol], written_or_default(mesh, field.key, *field.path, "port", "protocol")
        ),
        _mutual_tls(mesh, pod, proxy, number),
    ]
    if port.terminates_tls is not None:
        state = "terminated" if port.terminates_tls else "refused"
        details.append(Setting("TLS from outside", state, mesh.locate(field.at("tls"))))
    if port.pool_source:
        details.append(pool_setting(mesh, port.cluster.pool, mesh.locate(port.pool_source)))
    targets = port.cluster.targets
    target = f"{targets[0]}:{port.cluster.target_port}".removesuffix(":0") if targets else "the address that was called"
    return Setting(str(number), f"to {target}", mesh.locate(field), settings=tuple(details))


def _mutual_tls(mesh: CompiledMesh, pod: Pod, proxy: Proxy, port: int) -> Setting:
    """A port's mutual TLS mode. Port 0 is any that no policy names."""
    (mode, field, is_enforced), note = workloads.peer_mode(mesh.db, pod, port), ""
    if port and pod.has_sidecar and not is_enforced:
        source = mesh.pod_source(pod, "metadata", "annotations")
        return Setting("mutual TLS", "none", source, "the port bypasses the sidecar, and every policy")
    if not proxy.is_authenticated and mode != "DISABLE":
        note = "no certificate, so no caller" if mode == "STRICT" else "no certificate, so plaintext"
    return Setting("mutual TLS", mode, mesh.locate(field) or DEFAULT, note)


def policy_settings(
    mesh: CompiledMesh, scope: Scope, service: Service, outbound: EffectiveCluster
) -> Iterator[Setting]:
    own, service = outbound.declared, service.on_port(outbound.port)

    def source_of(section: str) -> Source | None:
        return mesh.locate(policy_source(mesh.db, scope, service, outbound.port, outbound.subset, section))

    source = source_of("balancer")
    if source is None and service.has_client_affinity:
        source = mesh.source(service.meta.key, "spec", "sessionAffinity")
    if own.discovery in (DiscoveryType.ORIGINAL_DST, DiscoveryType.DYNAMIC_FORWARD_PROXY):
        yield Setting("load balancer", "PASSTHROUGH", source or DEFAULT, "to the address or name that was called")
    else:
        yield Setting("load balancer", own.balancer.algorithm.name, source or DEFAULT, _balancing(own.balancer))
        if own.balancer.locality.origin == "service" and (found := traffic_distribution(mesh.db, service)):
            yield Setting("traffic distribution", found[0], mesh.locate(found[1]))
        if service.is_node_local:
            source = mesh.source(service.meta.key, "spec", "internalTrafficPolicy")
            yield Setting("traffic policy", "Local", source, "each caller uses only the endpoints on its own node")
    yield pool_setting(mesh, own.pool, source_of("pool"))
    if own.outliers and (source := source_of("outliers")):
        yield Setting("outlier detection", "on", source, settings=tuple(_fields(mesh, own.outliers, _OUTLIERS, source)))
    else:
        yield Setting("outlier detection", "off", DEFAULT)
    mode, note = _tls(scope, service, outbound)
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


def _tls(scope: Scope, service: Service, outbound: EffectiveCluster) -> tuple[str, str]:
    mode, cluster = outbound.tls_mode or "DISABLE", outbound.cluster
    match cluster.tls:
        case MeshTls() if cluster.tls.is_per_endpoint or cluster.tls.plaintext_to:
            return "ISTIO_MUTUAL", "to the endpoints that accept it"
        case MeshTls():
            return "ISTIO_MUTUAL", ""
        case OriginatedTls(ca_bundle=ca_bundle, sni=name, follows_request=follows_request):
            asked = "" if follows_request else name
            traits = (asked and f"asks for {asked}", f"verified by {ca_bundle}" if ca_bundle else "not verified")
            return mode, ", ".join(filter(None, traits))
    if mode not in ("DISABLE", "ISTIO_MUTUAL"):
        return mode, "it cannot be set up, so this traffic is refused"
    if mode == "DISABLE" and (outbound.tls_mode or service.is_outside_mesh):
        return mode, ""
    return "DISABLE", "the endpoints are not all in the mesh" if scope.has_keys else "the caller has no certificate"
