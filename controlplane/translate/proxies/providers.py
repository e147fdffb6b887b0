"""How a proxy reaches a server that it calls by itself: an authorizer, a key server or a collector."""

from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database
from controlplane.model.cluster import Cluster, DiscoveryType, HttpVersion
from controlplane.model.names import ANY_ENDPOINT
from controlplane.model.scope import Scope
from controlplane.translate.proxies.clusters import cluster_for
from controlplane.translate.registry.hosts import resolve, service_at
from controlplane.translate.registry.services import service_spelt
from controlplane.translate.tables import settings

_NEEDS_A_CLIENT = (DiscoveryType.ORIGINAL_DST, DiscoveryType.DYNAMIC_FORWARD_PROXY)


def service_called(db: Database, scope: Scope, host: str, namespace: str) -> Service | None:
    """The Service that a program in the namespace means by a host name."""
    return service_spelt(db, host, namespace) or service_at(db, scope, host)


def callable_cluster(db: Database, scope: Scope, service: Service | None, port: int) -> Cluster | None:
    """A cluster that the proxy itself can call. It has no original destination to go on to."""
    service = service and resolve(db, scope, service.host)
    if service is None or service.external_name:
        return None
    cluster = cluster_for(db, scope, service.host, port, ANY_ENDPOINT if service.is_headless else "")
    return cluster if cluster and cluster.discovery not in _NEEDS_A_CLIENT else None


def provider_cluster(db: Database, scope: Scope, host: str, port: int, is_grpc: bool) -> Cluster | None:
    cluster = callable_cluster(db, scope, service_called(db, scope, host, settings(db).namespace), port)
    return None if cluster and is_grpc and cluster.http_version is not HttpVersion.HTTP2 else cluster
