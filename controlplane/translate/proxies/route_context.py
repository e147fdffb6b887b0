"""Which rules apply to traffic that has reached a proxy, and which cluster each destination is for it."""

from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.route_set import Destination, MatchContext
from controlplane.incremental import Database
from controlplane.model.cluster import Cluster
from controlplane.model.names import ANY_ENDPOINT, outbound_cluster
from controlplane.model.scope import Scope
from controlplane.translate.proxies.clusters import cluster_for
from controlplane.translate.registry.hosts import resolve
from controlplane.translate.registry.services import clients_pick_endpoint


class RouteContext(NamedTuple):
    """How traffic reached the proxy. `called` is the host of the Service that the client itself connected to."""

    scope: Scope
    gateway: ObjectKey
    port: int
    called: str = ""
    is_tls: bool = False

    def is_in(self, context: MatchContext) -> bool:
        return (
            context.port in (0, self.port)
            and (not context.gateways or self.gateway in context.gateways)
            and context.source_labels <= self.scope.labels
            and context.source_namespace in ("", self.scope.namespace)
        )


def destination_port(destination: Destination, service: Service | None, arrival_port: int) -> int:
    if destination.port:
        return destination.port
    return service.ports[0].number if service and len(service.ports) == 1 else arrival_port


def upstream(db: Database, destination: Destination, arrival: RouteContext) -> tuple[str, Cluster | None]:
    """The cluster's name, and the cluster if it exists. Envoy fails just the traffic for one that does not."""
    service = resolve(db, arrival.scope, destination.host)
    host, subset = service.host if service else destination.host, destination.subset
    port = destination_port(destination, service, arrival.port)
    if service and clients_pick_endpoint(service) and (host, port) != (arrival.called, arrival.port):
        subset = subset or ANY_ENDPOINT
    return outbound_cluster(host, port, subset), cluster_for(db, arrival.scope, host, port, subset)
