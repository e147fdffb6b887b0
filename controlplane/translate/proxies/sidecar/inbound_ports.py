"""The ports that a sidecar serves, and how it reaches its application on each."""

from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.sidecar import IngressListener, Sidecar
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.incremental import Database
from controlplane.model.cluster import Cluster, ConnectionPool, DiscoveryType, HttpVersion
from controlplane.model.listener import (
    can_bind,
)
from controlplane.model.names import (
    inbound_cluster,
    is_ipv6,
    is_socket_path,
)
from controlplane.model.proxy import Proxy
from controlplane.ports import PROXY_OWN
from controlplane.translate.frontends.istio.sidecars import sidecar_of
from controlplane.translate.proxies.clusters import cluster_for, http_version
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.workloads import TargetPort, exposed_ports, pod_of
from controlplane.translate.security.termination import Termination, sidecar_termination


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
        _application(template, inbound_cluster(service.host, port.number, port.name), port.protocol, pool),
        discovery=DiscoveryType.LOCAL_APPLICATION,
        targets=proxy.addresses,  # As without a sidecar, what is bound to loopback stays out of reach.
        target_port=target,
    )
    return ServedPort(target, port.protocol, cluster, port.number)


def _own_tls(db: Database, proxy: Proxy, ingress: IngressListener) -> Termination | None:
    if ingress.credential and (proxy.is_authenticated or ingress.credential.is_in_files):
        return sidecar_termination(db, proxy, ingress.credential)
    return Termination(None) if ingress.has_tls else None


def _ingress_port(
    db: Database, proxy: Proxy, sidecar: Sidecar, ingress: IngressListener, template: Cluster
) -> ServedPort:
    name = inbound_cluster(f"{sidecar.meta.name}.{sidecar.meta.namespace}", ingress.port, ingress.name)
    cluster = _application(template, name, ingress.protocol, ingress.pool or sidecar.inbound_pool or ConnectionPool())
    if ingress.target:
        address, port = ingress.target
        has_source = not is_socket_path(address) and (proxy.has_ipv6 or not is_ipv6(address))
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
    by_target, by_name = dict[int, TargetPort](), dict[str, ServedPort]()
    for exposed in exposed_ports(db, pod_of(db, proxy)):
        if exposed.target not in PROXY_OWN and by_target.setdefault(exposed.target, exposed) is exposed:
            port = _exposed_port(db, proxy, exposed, sidecar.inbound_pool if sidecar else None, template)
            by_name.setdefault(port.cluster.name, port)
    return list(by_name.values())
