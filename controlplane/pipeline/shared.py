"""Encoded resources that sidecars and gateways both use."""

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.render.clusters import cluster_resource
from controlplane.render.endpoints import endpoints_resource
from controlplane.render.listeners import listener_resource
from controlplane.translate.istio.clusters import service_clusters, service_endpoints
from controlplane.xds.resources import Resource


@query
def clusters_of(db: Database, scope: str, host: str) -> tuple[Resource, ...]:
    return tuple(cluster_resource(outbound.cluster) for outbound in service_clusters(db, scope, host).values())


@query
def endpoints_of(db: Database, scope: str, host: str) -> tuple[Resource, ...]:
    return tuple(endpoints_resource(*assignment) for assignment in service_endpoints(db, scope, host).items())


@query
def encoded_listener(_: Database, listener: Listener) -> Resource:
    return listener_resource(listener)
