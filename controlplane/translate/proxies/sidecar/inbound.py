"""The ports that a sidecar serves, and how it passes captured connections to its application on each."""

import functools
import itertools
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.peer_authentication import Mode
from controlplane.config.istio.sidecar import IngressListener, Sidecar
from controlplane.config.kubernetes.service import Protocol
from controlplane.incremental import Database
from controlplane.model import names
from controlplane.model.access_rule import AccessRule
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.cluster import Cluster, ConnectionPool, DiscoveryType, HttpVersion
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    DetectedProtocol,
    FilterChain,
    HttpProxy,
    Listener,
    ListenerRole,
    TcpProxy,
    any_address,
    can_bind,
    sidecar_listener_name,
)
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Retries, Route, VirtualHost, WeightedCluster
from controlplane.model.tls import SecretContent, ServerTls, mesh_server_tls
from controlplane.model.value import Value
from controlplane.ports import INBOUND_CAPTURE, INBOUND_SOURCE_V4, INBOUND_SOURCE_V6, PROXY_OWN
from controlplane.translate.proxies.chain_policy import with_auth_policy
from controlplane.translate.proxies.clusters import cluster_for, http_version
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.secret_access import reviewed_account
from controlplane.translate.proxies.sidecar.protocol_detection import workload_has_http_policy
from controlplane.translate.registry.workloads import TargetPort, exposed_ports, pod_of, sidecar_of
from controlplane.translate.security.certificates import Termination, mesh_handshake, termination
from controlplane.translate.security.policies import peer_modes
from controlplane.translate.tables import trust_domains

# An application may close an idle connection just as we reuse it. It never saw that request.
_INBOUND_RETRIES = Retries(conditions=("reset-before-request",), on_another_host=False)
_LOOP_GUARD = FilterChain("loop-guard", TcpProxy(names.BLACK_HOLE_CLUSTER), INBOUND_CAPTURE)
_AS_HTTP = {DetectedProtocol.PLAIN: DetectedProtocol.PLAIN_HTTP, DetectedProtocol.MESH_TCP: DetectedProtocol.MESH_HTTP}


class ServedPort(NamedTuple):
    """`number` is None for all ports that have nothing of their own. The proxy also listens at its `sockets`."""

    number: int | None
    protocol: Protocol
    cluster: Cluster
    service_port: int = 0
    sockets: tuple[str, ...] = ()
    own_tls: Termination | None = None


def _application(template: Cluster, name: str, protocol: Protocol, pool: ConnectionPool) -> Cluster:
    follows_client = pool.http_version is HttpVersion.SAME_AS_CLIENT
    version = HttpVersion.SAME_AS_CLIENT if follows_client else http_version(protocol)
    return replace(template, name=name, http_version=version, pool=pool)


def _exposed_port(
    db: Database, proxy: Proxy, exposed: TargetPort, pool: ConnectionPool | None, template: Cluster
) -> ServedPort:
    service, port, target = exposed
    if pool is None:
        # As in Istio, a DestinationRule's connection pool also limits what reaches each server.
        outbound = cluster_for(db, scope_of(db, proxy), service.host, port.number)
        pool = outbound.pool if outbound else ConnectionPool()
    cluster = replace(
        _application(template, names.inbound_cluster(service.host, port.number, port.name), port.protocol, pool),
        discovery=DiscoveryType.LOCAL_APPLICATION,
        targets=proxy.addresses,  # As without a sidecar, what is bound to loopback stays out of reach.
        target_port=target,
    )
    return ServedPort(target, port.protocol, cluster, port.number)


def _shared_with(port: ServedPort, others: list[Protocol]) -> ServedPort:
    """Where Services declare different versions of HTTP, the application speaks both, and each caller's is kept."""
    versions = {http_version(protocol) for protocol in (port.protocol, *others) if not protocol.is_opaque}
    if port.protocol.is_opaque or len(versions) == 1:
        return port
    return port._replace(cluster=replace(port.cluster, http_version=HttpVersion.SAME_AS_CLIENT))


def _own_tls(db: Database, proxy: Proxy, ingress: IngressListener) -> Termination | None:
    if ingress.credential and (proxy.is_authenticated or ingress.credential.is_in_files):
        account = reviewed_account(db, proxy.namespace, pod_of(db, proxy).service_account, False)
        return termination(db, proxy.namespace, ingress.credential, account)
    return Termination(None) if ingress.has_tls else None


def _ingress_port(
    db: Database, proxy: Proxy, sidecar: Sidecar, ingress: IngressListener, template: Cluster
) -> ServedPort:
    name = names.inbound_cluster(f"{sidecar.meta.name}.{sidecar.meta.namespace}", ingress.port, ingress.name)
    cluster = _application(template, name, ingress.protocol, ingress.pool or sidecar.inbound_pool or ConnectionPool())
    if ingress.target:
        address, port = ingress.target
        has_source = not names.is_socket_path(address) and (proxy.has_ipv6 or not names.is_ipv6(address))
        cluster = replace(
            cluster,
            discovery=DiscoveryType.LOCAL_APPLICATION,
            targets=(address,) if address else proxy.addresses,
            target_port=port,
            sources=cluster.sources if has_source else (),
        )
    addresses = ((ingress.bind,) if ingress.bind else proxy.addresses) if ingress.has_socket else ()
    sockets = tuple(address for address in addresses if can_bind(address, proxy.addresses))
    return ServedPort(ingress.port, ingress.protocol, cluster, ingress.port, sockets, _own_tls(db, proxy, ingress))


def served_ports(db: Database, proxy: Proxy, template: Cluster) -> list[ServedPort]:
    """A Sidecar's ingress listeners take the place of what Services say."""
    sidecar = sidecar_of(db, proxy)
    if sidecar and sidecar.ingress:
        return [_ingress_port(db, proxy, sidecar, ingress, template) for ingress in sidecar.ingress]
    # Services that share a port share the oldest's chain, and a host that is defined twice has one cluster.
    by_target, by_name = dict[int, list[TargetPort]](), dict[str, ServedPort]()
    for exposed in exposed_ports(db, pod_of(db, proxy)):
        if exposed.target not in PROXY_OWN:
            by_target.setdefault(exposed.target, []).append(exposed)
    for oldest, *others in by_target.values():
        port = _exposed_port(db, proxy, oldest, sidecar.inbound_pool if sidecar else None, template)
        by_name.setdefault(port.cluster.name, _shared_with(port, [other.port.protocol for other in others]))
    return list(by_name.values())


class Inbound(Value, frozen=True):
    listeners: tuple[Listener, ...]
    clusters: tuple[Cluster, ...]
    secrets: tuple[tuple[str, SecretContent], ...]


@functools.lru_cache(maxsize=16)  # A workload's pods have the same ones for the ports that no Service has.
def _chains(
    port: ServedPort, mode: Mode, mesh_tls: ServerTls | None, excluded_ports: tuple[int, ...]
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
        others = {DetectedProtocol.ANY: TcpProxy(names.BLACK_HOLE_CLUSTER)}
    if mode == "DISABLE" or mesh_tls is None:
        mesh = {}
    base = name if port.service_port else f"passthrough-{port.number or 'any'}"
    chains = []
    for detected, handler in (mesh | others).items():
        suffix = "" if detected is DetectedProtocol.ANY else f"|{detected.name.lower()}"
        tls = mesh_tls if detected in mesh else own_tls
        chains.append(FilterChain(base + suffix, handler, port.number, detected, tls, excluded_ports=excluded_ports))
    return tuple(chains)


def under_auth_policy(db: Database, listener: Listener, proxy: Proxy, policy: AuthPolicy) -> Listener:
    """The listener under its workload's policy.

    All ports share one deadline for protocol detection, and a client that misses it is taken for TCP. If a policy for
    HTTP refuses all TCP to a Service's port, such a client is read as HTTP instead, and its requests are judged.
    """
    chains = [with_auth_policy(db, chain, policy, chain.port) for chain in listener.chains]
    by_match = {(chain.port, chain.protocol): chain for chain in chains}
    for at, tcp in enumerate(chains):
        http = by_match.get((tcp.port, _AS_HTTP[tcp.protocol])) if _refuses_undetected(tcp) else None
        if http and workload_has_http_policy(db, proxy.namespace, pod_of(db, proxy).labels, tcp.port):
            chains[at] = replace(http, name=tcp.name, protocol=tcp.protocol)
    return replace(listener, chains=tuple(chains))


def _refuses_undetected(chain: FilterChain) -> bool:
    """Whether it is the chain of a Service's port for what is not seen to be HTTP, and its policy lets nobody in."""
    if chain.protocol not in _AS_HTTP or not isinstance(chain.handler, TcpProxy) or chain.auth_policy is None:
        return False
    refuses_all = chain.auth_policy.allow == () or AccessRule("") in chain.auth_policy.deny
    return refuses_all and chain.handler.cluster != names.INBOUND_PASSTHROUGH_CLUSTER


def inbound(db: Database, proxy: Proxy) -> Inbound:
    """Its chains are not yet under the workload's `AuthPolicy`."""
    modes = peer_modes(db, proxy.namespace, pod_of(db, proxy).labels)
    sources = (INBOUND_SOURCE_V4, INBOUND_SOURCE_V6) if proxy.has_ipv6 else (INBOUND_SOURCE_V4,)
    passthrough = Cluster(
        names.INBOUND_PASSTHROUGH_CLUSTER, DiscoveryType.ORIGINAL_DST, HttpVersion.SAME_AS_CLIENT, sources=sources
    )
    served = sorted(served_ports(db, proxy, passthrough), key=lambda port: port.number or 0)
    others = sorted({number for number, _ in modes.by_port} - {port.number for port in served} - PROXY_OWN)
    ports = [*served, *(ServedPort(number, Protocol.DETECTED, passthrough) for number in (*others, None))]
    mesh_tls = mesh_server_tls(trust_domains(db), mesh_handshake(db)) if proxy.is_authenticated else None
    numbers = tuple(sorted(port.number for port in ports if port.number))
    chains = {
        port: _chains(port, modes.on(port.number or 0), mesh_tls, () if port.number else numbers) for port in ports
    }
    # On these a server may speak first, and there is nothing to wait for.
    opaque = [port for port in ports if port.protocol.is_opaque and not any(chain.tls for chain in chains[port])]
    capture = Listener(
        name="virtualInbound",
        role=ListenerRole.INBOUND_CAPTURE,
        addresses=any_address(proxy.has_ipv6),
        port=INBOUND_CAPTURE,
        chains=(_LOOP_GUARD, *itertools.chain(*chains.values())),
        detection_timeout=DETECTION_TIMEOUT,
        uninspected_ports=tuple(sorted(port.number for port in opaque if port.number)),
    )
    sockets = []
    for port in served:
        for at in port.sockets:
            name, role = sidecar_listener_name(at, port.number or 0, has_socket=True), ListenerRole.INBOUND_SOCKET
            sockets.append(Listener(name, role, (at,), port.number or 0, chains[port], DETECTION_TIMEOUT))
    secrets = tuple(secret for port in served if port.own_tls for secret in port.own_tls.secrets)
    return Inbound((capture, *sockets), tuple(dict.fromkeys(port.cluster for port in ports)), secrets)
