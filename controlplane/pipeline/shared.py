"""Encoded resources that sidecars and gateways both use."""

from collections.abc import Callable

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.model.scope import Scope
from controlplane.render.clusters import cluster_resource
from controlplane.render.endpoints import endpoints_resource
from controlplane.render.listeners import listener_resource
from controlplane.translate.istio.access_logs import access_log
from controlplane.translate.istio.clusters import service_clusters, service_endpoints, with_mutual_tls
from controlplane.xds.resources import Resource

PerService = Callable[[Database, Scope, str], tuple[Resource, ...]]


@query
def clusters_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    found = service_clusters(db, scope, host).values()
    return tuple(
        cluster_resource(with_mutual_tls(db, host, each) if scope.has_keys else each.cluster) for each in found
    )


@query
def secrets_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    """What the host's clusters need for TLS of their own."""
    return ()


@query
def endpoints_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    return tuple(endpoints_resource(*assignment) for assignment in service_endpoints(db, scope, host).items())


@query
def encoded_listener(db: Database, listener: Listener) -> Resource:
    return listener_resource(listener, access_log(db))
