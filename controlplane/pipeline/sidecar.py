"""A sidecar's snapshot. Aggregates go by namespace first, so that a change re-reads few values."""

from controlplane.config.imports import EVERYTHING, Imports
from controlplane.config.outbound_policy import OutboundPolicy
from controlplane.config.sidecar import Egress
from controlplane.incremental import Database, query
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.pipeline.route_tables import own_tables, shared_tables
from controlplane.pipeline.shared import (
    PerService,
    clusters_of,
    encoded_listener,
    endpoints_of,
    listeners_and_secrets,
    secrets_of,
)
from controlplane.render.clusters import cluster_resource
from controlplane.render.guard import guard_cluster_resources
from controlplane.translate.istio.authorization import guard_of
from controlplane.translate.istio.inbound import inbound
from controlplane.translate.istio.outbound_listeners import FALLBACK_CLUSTERS, outbound_listeners
from controlplane.translate.istio.proxy_settings import own_calls
from controlplane.translate.istio.reach import hosts_led_to, imported_hosts, namespaces_of
from controlplane.translate.istio.registry import resolve
from controlplane.translate.istio.scope import scope_of
from controlplane.translate.istio.sidecars import egress_of
from controlplane.translate.istio.upstreams import narrowed
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS, Layer, Resource, Snapshot, View

_FALLBACK_CLUSTERS = Layer(map(cluster_resource, FALLBACK_CLUSTERS))


@query
def _of_namespace(
    db: Database, per_service: PerService, scope: Scope, namespace: str, imports: Imports
) -> list[Resource]:
    hosts = imported_hosts(db, scope.anywhere, namespace, imports)
    return [resource for host in hosts for resource in per_service(db, narrowed(db, scope, host), host)]


@query
def _of_services(
    db: Database, per_service: PerService, scope: Scope, imports: frozenset[Imports], called: frozenset[str]
) -> Layer:
    """`called` are hosts that the proxy itself needs, whether it imports them or not."""
    resources: list[Resource] = []
    for each in imports:
        for place in namespaces_of(db, each):
            resources += _of_namespace(db, per_service, scope, *place)
    for host in called.union(*(hosts_led_to(db, scope.anywhere, each) for each in imports)):
        resources += per_service(db, narrowed(db, scope, host), host)
    return Layer(resources)


@query
def _outbound_listeners(
    db: Database, scope: Scope, listeners: tuple[Egress, ...], policy: OutboundPolicy, ipv6: bool
) -> Layer:
    return Layer([encoded_listener(db, each) for each in outbound_listeners(db, scope, listeners, policy, ipv6)])


@query
def _inbound_layers(db: Database, proxy: Proxy) -> tuple[Layer, Layer, Layer]:
    own = inbound(db, proxy)
    clusters = [*map(cluster_resource, own.clusters), *guard_cluster_resources(guard_of(db, proxy))]
    return Layer(clusters), *listeners_and_secrets(db, own.listeners, dict(own.secrets))


@query
def _upstreams(db: Database, proxy: Proxy) -> tuple[frozenset[Imports], frozenset[str]]:
    scope, (listeners, policy) = scope_of(db, proxy).anywhere, egress_of(db, proxy)
    imports = frozenset(egress.imports for egress in listeners)
    if EVERYTHING in imports:
        return frozenset({EVERYTHING}), frozenset()
    called = set(map(outbound_cluster_host, own_calls(db, guard_of(db, proxy))))
    if policy.via and (service := resolve(db, scope, policy.via.host)):
        called.add(service.host)
    return imports, frozenset(called)


@query
def sidecar_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    placed, upstreams = scope_of(db, proxy), _upstreams(db, proxy)
    scope, (listeners, policy) = placed.anywhere, egress_of(db, proxy)
    inbound_clusters, inbound_listeners, inbound_secrets = _inbound_layers(db, proxy)
    return {
        CDS: View((_of_services(db, clusters_of, placed, *upstreams), inbound_clusters, _FALLBACK_CLUSTERS)),
        EDS: View((_of_services(db, endpoints_of, placed, *upstreams),)),
        LDS: View((inbound_listeners, _outbound_listeners(db, scope, listeners, policy, proxy.has_ipv6))),
        RDS: View((shared_tables(db, scope, listeners, policy, proxy.namespace), own_tables(db, scope, listeners))),
        SDS: View((_of_services(db, secrets_of, placed, *upstreams), inbound_secrets)),
    }
