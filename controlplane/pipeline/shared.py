"""Encoded resources that sidecars and gateways both use."""

from collections.abc import Callable

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.model.scope import Scope
from controlplane.model.secret import SecretContent
from controlplane.render.clusters import cluster_resource
from controlplane.render.endpoints import endpoints_resource
from controlplane.render.listeners import listener_resource
from controlplane.render.secrets import secret_resource
from controlplane.translate.istio.access_logs import access_log
from controlplane.translate.istio.upstreams import host_clusters, host_endpoints, host_secrets
from controlplane.xds.resources import Resource

PerService = Callable[[Database, Scope, str], tuple[Resource, ...]]


@query
def clusters_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    return tuple(map(cluster_resource, host_clusters(db, scope, host)))


@query
def _encoded_secret(_: Database, name: str, content: SecretContent) -> Resource:
    """The system's roots are large, and many hosts use them."""
    return secret_resource(name, content)


@query
def secrets_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    """What the host's clusters need for TLS of their own."""
    return tuple(_encoded_secret(db, *secret) for secret in host_secrets(db, scope, host).items())


@query
def endpoints_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    return tuple(endpoints_resource(*assignment) for assignment in host_endpoints(db, scope, host).items())


@query
def encoded_listener(db: Database, listener: Listener) -> Resource:
    return listener_resource(listener, access_log(db))
