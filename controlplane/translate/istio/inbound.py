"""How a sidecar passes captured inbound connections to its application."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.peer_authentication import Mode
from controlplane.config.service import Protocol
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, ConnectionPool, Discovery, HttpVersion
from controlplane.model.guard import Guard
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    Chain,
    HttpProxy,
    Listener,
    Opening,
    Role,
    TcpProxy,
    any_address,
)
from controlplane.model.names import BLACK_HOLE_CLUSTER, INBOUND_PASSTHROUGH_CLUSTER, inbound_cluster
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Retries, Route, Target, VirtualHost
from controlplane.model.tls import MESH_SERVER_TLS
from controlplane.model.value import Value
from controlplane.ports import INBOUND_CAPTURE, INBOUND_SOURCE_V4, INBOUND_SOURCE_V6, PROXY_OWN
from controlplane.translate.istio.authorization import guard_of
from controlplane.translate.istio.clusters import cluster_for, http_version
from controlplane.translate.istio.mutual_tls import peer_modes
from controlplane.translate.istio.scope import scope_of
from controlplane.translate.kubernetes.workloads import ExposedPort, exposed_ports, pod_of

# An application may close an idle connection just as we reuse it. It never saw that request.
_INBOUND_RETRIES = Retries(conditions=("reset-before-request",), on_another_host=False)


class Inbound(Value, frozen=True):
    listener: Listener
    clusters: tuple[Cluster, ...]


class _Port(NamedTuple):
    """`number` is None for all ports that have nothing of their own."""

    number: int | None
    protocol: Protocol
    mode: Mode
    cluster: Cluster
    service_port: int = 0


def _chains(port: _Port, has_certificate: bool) -> Iterator[Chain]:
    name = port.cluster.name
    tcp = TcpProxy(name, idle_timeout=port.cluster.pool.tcp_idle_timeout)
    route = Route("default", Forward((Target(name),), retries=_INBOUND_RETRIES))
    http = HttpProxy(name, VirtualHost(f"inbound|http|{port.service_port}", ("*",), (route,)))
    mesh: dict[Opening, TcpProxy | HttpProxy]
    others: dict[Opening, TcpProxy | HttpProxy]
    if port.protocol is Protocol.DETECTED:
        mesh = {Opening.MESH_HTTP: http, Opening.MESH_TCP: tcp}
        others = {Opening.PLAIN_HTTP: http, Opening.PLAIN: tcp, Opening.ANY: tcp}
    else:
        handler = http if port.protocol.is_http else tcp
        mesh, others = {Opening.MESH: handler}, {Opening.ANY: handler}
    if port.mode == "STRICT":
        others = {Opening.ANY: TcpProxy(BLACK_HOLE_CLUSTER)}
    if port.mode == "DISABLE" or not has_certificate:
        mesh = {}
    base = name if port.service_port else f"passthrough-{port.number or 'any'}"
    for opening, each in (mesh | others).items():
        suffix = "" if opening is Opening.ANY else f"|{opening.name.lower()}"
        yield Chain(base + suffix, each, port.number, opening, MESH_SERVER_TLS if opening in mesh else None)


def _application_cluster(db: Database, proxy: Proxy, exposed: ExposedPort, template: Cluster) -> Cluster:
    service, port, target = exposed
    # As in Istio, a DestinationRule's connection pool also limits what reaches each server.
    outbound = cluster_for(db, scope_of(db, proxy).anywhere, service.host, port.number)
    pool = outbound.pool if outbound else ConnectionPool()
    follows_client = pool.http_version is HttpVersion.SAME_AS_CLIENT
    return replace(
        template,
        name=inbound_cluster(service.host, port.number, port.name),
        discovery=Discovery.LOCAL_APPLICATION,
        http_version=HttpVersion.SAME_AS_CLIENT if follows_client else http_version(port),
        pool=pool,
        # The application may be bound to loopback alone, or to one of the pod's addresses alone.
        targets=tuple(dict.fromkeys(("127.0.0.1", *proxy.addresses, *(["::1"] if proxy.has_ipv6 else [])))),
        target_port=target,
    )


@query
def inbound(db: Database, proxy: Proxy) -> Inbound:
    pod = pod_of(db, proxy)
    modes, policy = peer_modes(db, proxy.namespace, pod.labels), guard_of(db, proxy)
    sources = (INBOUND_SOURCE_V4, INBOUND_SOURCE_V6) if proxy.has_ipv6 else (INBOUND_SOURCE_V4,)
    passthrough = Cluster(
        INBOUND_PASSTHROUGH_CLUSTER, Discovery.ORIGINAL_DESTINATION, HttpVersion.SAME_AS_CLIENT, sources=sources
    )
    # Only a policy needs to know an undeclared protocol. Without one, detection would just delay connections.
    undeclared = Protocol.TCP if policy == Guard() else Protocol.DETECTED
    ports: dict[int, _Port] = {}
    for exposed in exposed_ports(db, pod):
        if exposed.target not in ports and exposed.target not in PROXY_OWN:
            protocol = undeclared if exposed.port.protocol is Protocol.DETECTED else exposed.port.protocol
            cluster = _application_cluster(db, proxy, exposed, passthrough)
            ports[exposed.target] = _Port(
                exposed.target, protocol, modes.on(exposed.target), cluster, exposed.port.number
            )
    for number, mode in modes.by_port:
        if number not in PROXY_OWN:
            ports.setdefault(number, _Port(number, undeclared, mode, passthrough))
    ordered = [*(ports[number] for number in sorted(ports)), _Port(None, undeclared, modes.default, passthrough)]
    chains = [chain for port in ordered for chain in _chains(port, proxy.is_authenticated)]
    inspected = {chain.port for chain in chains if chain.opening is not Opening.ANY}
    listener = Listener(
        name="virtualInbound",
        role=Role.INBOUND_CAPTURE,
        addresses=any_address(proxy.has_ipv6),
        port=INBOUND_CAPTURE,
        chains=(Chain("loop-guard", TcpProxy(BLACK_HOLE_CLUSTER), INBOUND_CAPTURE), *chains),
        detection_timeout=DETECTION_TIMEOUT,
        # On these a server may speak first, and there is nothing to wait for.
        uninspected_ports=tuple(n for n in sorted(ports.keys() - inspected) if ports[n].protocol is Protocol.TCP),
        guard=policy,
    )
    return Inbound(listener, tuple(dict.fromkeys(port.cluster for port in ordered)))
