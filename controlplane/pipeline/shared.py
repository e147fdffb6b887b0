"""Encoded resources that sidecars and gateways both use."""

from controlplane.incremental import Database, Query, query
from controlplane.model.listener import Listener
from controlplane.model.proxy import Proxy
from controlplane.render.clusters import cluster_resource
from controlplane.render.endpoints import endpoints_resource
from controlplane.render.listeners import listener_resource
from controlplane.translate.istio.access_logs import access_log
from controlplane.translate.istio.clusters import service_clusters, service_endpoints, with_mutual_tls
from controlplane.xds.resources import Resource

PerService = Query[[str, str], tuple[Resource, ...]]


@query
def _plain_clusters_of(db: Database, scope: str, host: str) -> tuple[Resource, ...]:
    return tuple(cluster_resource(outbound.cluster) for outbound in service_clusters(db, scope, host).values())


@query
def _secure_clusters_of(db: Database, scope: str, host: str) -> tuple[Resource, ...]:
    return tuple(
        cluster_resource(with_mutual_tls(db, host, each)) for each in service_clusters(db, scope, host).values()
    )


def clusters_for(proxy: Proxy) -> PerService:
    return _secure_clusters_of if proxy.is_authenticated else _plain_clusters_of


@query
def endpoints_of(db: Database, scope: str, host: str) -> tuple[Resource, ...]:
    return tuple(endpoints_resource(*assignment) for assignment in service_endpoints(db, scope, host).items())


@query
def encoded_listener(db: Database, listener: Listener) -> Resource:
    return listener_resource(listener, access_log(db))
