"""How a sidecar passes captured inbound connections to its application."""

import functools
import itertools

from controlplane.config.istio.peer_authentication import Mode
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.incremental import Database
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.cluster import Cluster, DiscoveryType, HttpVersion
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    DetectedProtocol,
    FilterChain,
    HttpProxy,
    Listener,
    ListenerRole,
    TcpProxy,
    any_address,
    sidecar_listener_name,
)
from controlplane.model.names import (
    BLACK_HOLE_CLUSTER,
    INBOUND_PASSTHROUGH_CLUSTER,
)
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Retries, Route, VirtualHost, WeightedCluster
from controlplane.model.secret import SecretContent
from controlplane.model.tls import ServerTls, mesh_server_tls
from controlplane.model.value import Value
from controlplane.ports import INBOUND_CAPTURE, INBOUND_SOURCE_V4, INBOUND_SOURCE_V6, PROXY_OWN
from controlplane.translate.mesh_settings import trust_domains
from controlplane.translate.proxies.sidecar.inbound_ports import ServedPort, served_ports
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.security.authorization import auth_policy_of
from controlplane.translate.security.mutual_tls import peer_modes

# An application may close an idle connection just as we reuse it. It never saw that request.
_INBOUND_RETRIES = Retries(conditions=("reset-before-request",), on_another_host=False)


class Inbound(Value, frozen=True):
    listeners: tuple[Listener, ...]
    clusters: tuple[Cluster, ...]
    secrets: tuple[tuple[str, SecretContent], ...]


@functools.lru_cache(maxsize=16)  # A workload's pods have the same ones for the ports that no Service has.
def _chains(
    port: ServedPort, mode: Mode, mesh_tls: ServerTls | None, guard: AuthPolicy, excluded_ports: tuple[int, ...]
) -> tuple[FilterChain, ...]:
    name = port.cluster.name
    tcp = TcpProxy(name, idle_timeout=port.cluster.pool.tcp_idle_timeout)
    route = Route("default", Forward((WeightedCluster(name),), retries=_INBOUND_RETRIES))
    host = VirtualHost(f"inbound|http|{port.service_port}", ("*",), (route,))
    http = HttpProxy(name, host, translates_grpc_web=port.protocol is Protocol.GRPC_WEB)
    mesh: dict[DetectedProtocol, TcpProxy | HttpProxy]
    others: dict[DetectedProtocol, TcpProxy | HttpProxy]
    if port.protocol is Protocol.DETECTED:
        mesh = {DetectedProtocol.MESH_HTTP: http, DetectedProtocol.MESH_TCP: tcp}
        others = {DetectedProtocol.PLAIN_HTTP: http, DetectedProtocol.PLAIN: tcp, DetectedProtocol.ANY: tcp}
    else:
        handler = http if port.protocol.is_http else tcp
        mesh, others = {DetectedProtocol.MESH: handler}, {DetectedProtocol.ANY: handler}
    own_tls = port.own_tls.tls if port.own_tls and mode != "STRICT" else None
    if mode == "STRICT" or (port.own_tls and not own_tls):
        others = {DetectedProtocol.ANY: TcpProxy(BLACK_HOLE_CLUSTER)}
    if mode == "DISABLE" or mesh_tls is None:
        mesh = {}
    base = name if port.service_port else f"passthrough-{port.number or 'any'}"
    chains = []
    for opening, each in (mesh | others).items():
        suffix = "" if opening is DetectedProtocol.ANY else f"|{opening.name.lower()}"
        tls = mesh_tls if opening in mesh else own_tls
        chain = FilterChain(base + suffix, each, port.number, opening, tls, excluded_ports=excluded_ports)
        chains.append(chain.with_auth_policy(guard, port.number))
    return tuple(chains)


def inbound(db: Database, proxy: Proxy) -> Inbound:
    modes, policy = peer_modes(db, proxy.namespace, pod_of(db, proxy).labels), auth_policy_of(db, proxy)
    sources = (INBOUND_SOURCE_V4, INBOUND_SOURCE_V6) if proxy.has_ipv6 else (INBOUND_SOURCE_V4,)
    passthrough = Cluster(
        INBOUND_PASSTHROUGH_CLUSTER, DiscoveryType.ORIGINAL_DST, HttpVersion.SAME_AS_CLIENT, sources=sources
    )
    served = sorted(served_ports(db, proxy, passthrough), key=lambda port: port.number or 0)
    others = sorted({number for number, _ in modes.by_port} - {port.number for port in served} - PROXY_OWN)
    ports = [*served, *(ServedPort(number, Protocol.DETECTED, passthrough) for number in (*others, None))]
    mesh_tls = mesh_server_tls(trust_domains(db)) if proxy.is_authenticated else None
    numbers = tuple(sorted(port.number for port in ports if port.number))
    chains = {
        port: _chains(port, modes.on(port.number or 0), mesh_tls, policy, () if port.number else numbers)
        for port in ports
    }
    # On these a server may speak first, and there is nothing to wait for.
    opaque = [port for port in ports if port.protocol.is_opaque and not any(chain.tls for chain in chains[port])]
    capture = Listener(
        name="virtualInbound",
        role=ListenerRole.INBOUND_CAPTURE,
        addresses=any_address(proxy.has_ipv6),
        port=INBOUND_CAPTURE,
        chains=(
            FilterChain("loop-guard", TcpProxy(BLACK_HOLE_CLUSTER), INBOUND_CAPTURE),
            *itertools.chain(*chains.values()),
        ),
        detection_timeout=DETECTION_TIMEOUT,
        uninspected_ports=tuple(sorted(port.number for port in opaque if port.number)),
    )
    sockets = [
        Listener(
            sidecar_listener_name(at, port.number or 0, has_socket=True),
            ListenerRole.INBOUND_SOCKET,
            (at,),
            port.number or 0,
            chains[port],
            DETECTION_TIMEOUT,
        )
        for port in ports
        for at in port.sockets
    ]
    secrets = tuple(secret for port in served if port.own_tls for secret in port.own_tls.secrets)
    return Inbound((capture, *sockets), tuple(dict.fromkeys(port.cluster for port in ports)), secrets)
