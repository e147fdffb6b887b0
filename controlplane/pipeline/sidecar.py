"""A sidecar's snapshot. Aggregates go by namespace first, so that a change re-reads few values."""

import itertools

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener, Imports
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import InboundScope, kind_of
from controlplane.incremental import Database, query
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.value import Value
from controlplane.pipeline import shared
from controlplane.pipeline.route_tables import own_tables, shared_tables
from controlplane.pipeline.shared import PerService
from controlplane.render.clusters import cluster_resource
from controlplane.render.filters.jwt import jwks_clusters
from controlplane.render.filters.pod_addresses import pod_addresses_resource
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.clusters import narrowed
from controlplane.translate.proxies.proxy_settings import own_calls
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.egress_scope import hosts_led_to, imported_hosts, namespaces_of
from controlplane.translate.proxies.sidecar.inbound import inbound
from controlplane.translate.proxies.sidecar.outbound_hosts import shared_ports
from controlplane.translate.proxies.sidecar.outbound_listeners import (
    fallback_clusters,
    outbound_listeners,
    ports_awaiting_http,
)
from controlplane.translate.proxies.sidecar.pod_addresses import imports_by_pod_port, listed_ports, meshed_addresses
from controlplane.translate.registry.services import resolve
from controlplane.translate.registry.workloads import egress_of, sidecar_of
from controlplane.translate.tables import naming
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, Layer, Resource, Snapshot, View

_FALLBACK_CLUSTERS = {has_keys: Layer(map(cluster_resource, fallback_clusters(has_keys))) for has_keys in (False, True)}
_NOTHING = Layer(())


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
    resources: list[Resource] = []
    for imported in imports:
        for namespace, from_namespace in namespaces_of(db, imported):
            resources += _of_namespace(db, per_service, scope, namespace, from_namespace)
    for host in called.union(*(hosts_led_to(db, scope.anywhere, imported) for imported in imports)):
        resources += per_service(db, narrowed(db, scope, host), host)
    return Layer(resources)


@query
def _outbound_listeners(
    db: Database, scope: Scope, listeners: tuple[EgressListener, ...], policy: OutboundPolicy, ipv6: bool
) -> Layer:
    outbound = outbound_listeners(db, scope, listeners, policy, ipv6)
    return Layer([shared.encoded_listener(db, listener) for listener in outbound])


@query
def _pods_on_port(
    db: Database, scope: Scope, egress: EgressListener, port: int, is_http: bool, with_http: bool
) -> Resource:
    """The addresses of the pods that take mutual TLS on a port, joined from a list for each namespace."""
    imports = imports_by_pod_port(db, scope, egress).get(port, ())
    lists = [meshed_addresses(db, imported, port, with_http) for imported in imports]
    return pod_addresses_resource(port, is_http, list(itertools.chain(*lists)))


@query
def _pod_lists(db: Database, scope: Scope, egress: EgressListener) -> list[tuple[int, bool, bool]]:
    """The `port`, `is_http` and `with_http` of each list that an egress listener needs.

    Where a listener always finds out that a client speaks HTTP, its list for TCP needs no HTTP servers.
    """
    routed, found = shared_ports(db, scope, egress), []
    for port in sorted(listed_ports(db, scope, egress)):
        if port in routed:
            found.append((port, True, True))
        found.append((port, False, port not in ports_awaiting_http(db, scope, egress)))
    return found


@query
def _pod_addresses(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> Layer:
    """The ECDS resources that list pods. A port's own egress listener comes after the catch-all, and wins."""
    return Layer(
        _pods_on_port(db, scope, egress, port, is_http, with_http)
        for egress in listeners
        for port, is_http, with_http in _pod_lists(db, scope, egress)
    )


class _OutboundKey(Value, frozen=True, cache_hash=True):
    """All that a sidecar's outbound config depends on. `called` are hosts that it needs, imported or not."""

    scope: Scope
    namespace: str
    listeners: tuple[EgressListener, ...]
    policy: OutboundPolicy
    has_ipv6: bool
    called: frozenset[str]


def _outbound_key(db: Database, proxy: Proxy) -> _OutboundKey:
    scope, (listeners, policy) = scope_of(db, proxy), egress_of(db, proxy)
    called = set(map(outbound_cluster_host, own_calls(db, auth_policy_of(db, proxy))))
    if policy.via and (service := resolve(db, scope.anywhere, policy.via.host)):
        called.add(service.host)
    if any(egress.imports == EVERYTHING for egress in listeners):
        called.clear()  # It has them all anyway, and so shares its key with more proxies.
    return _OutboundKey(scope, proxy.namespace, listeners, policy, proxy.has_ipv6, frozenset(called))


def _upstreams(db: Database, per_service: PerService, key: _OutboundKey) -> Layer:
    imports = {egress.imports for egress in key.listeners}
    if EVERYTHING in imports:
        imports = {EVERYTHING}
    return _of_services(db, per_service, key.scope, frozenset(imports), key.called)


@query
def _shared_views(db: Database, key: _OutboundKey) -> Snapshot:
    """The resource types that change most, which hold nothing of a proxy's own."""
    scope, listeners = key.scope.anywhere, key.listeners
    tables = shared_tables(db, scope, listeners, key.policy, key.namespace), own_tables(db, scope, listeners)
    pods = _pod_addresses(db, scope, listeners) if key.policy.allows_any and not key.policy.via else _NOTHING
    return {EDS: View((_upstreams(db, shared.endpoints_of, key),)), RDS: View(tables), ECDS: View((pods,))}


@query
def _interned(_: Database, key: _OutboundKey) -> _OutboundKey:
    """One object for all proxies with an equal key, which is then found by identity and not by comparison."""
    return key


@query
def _own_config(db: Database, proxy: Proxy) -> tuple[_OutboundKey, Layer, Layer, Layer]:
    own = inbound(db, proxy)
    clusters = Layer([*map(cluster_resource, own.clusters), *jwks_clusters(auth_policy_of(db, proxy))])
    key = _interned(db, _outbound_key(db, proxy))
    return key, clusters, *shared.listeners_and_secrets(db, own.listeners, dict(own.secrets))


@query
def _outbound_layers(db: Database, key: _OutboundKey) -> tuple[Layer, Layer, Layer]:
    listeners = _outbound_listeners(db, key.scope.anywhere, key.listeners, key.policy, key.has_ipv6)
    return _upstreams(db, shared.clusters_of, key), listeners, _upstreams(db, shared.secrets_of, key)


def _views(db: Database, key: _OutboundKey, own_clusters: Layer, own_listeners: Layer, own_secrets: Layer) -> Snapshot:
    clusters, listeners, secrets = _outbound_layers(db, key)
    return {
        CDS: View((clusters, own_clusters, _FALLBACK_CLUSTERS[key.scope.has_keys])),
        LDS: View((own_listeners, listeners)),
        SDS: View((secrets, own_secrets)),
    }


@query
def _own_views(db: Database, proxy: Proxy) -> tuple[_OutboundKey, Snapshot]:
    key, *own = _own_config(db, proxy)
    return key, {**_views(db, key, *own), ECDS: shared.extensions_of(db, auth_policy_of(db, proxy))}


@query
def sidecar_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    """A sidecar's snapshot. This runs for every proxy at every change, so it does the least that it can."""
    key, own = _own_views(db, proxy)
    outbound = _shared_views(db, key)
    return {**own, **outbound, ECDS: View(outbound[ECDS].layers + own[ECDS].layers)}


@query
def _without_inbound(db: Database, key: _OutboundKey) -> Snapshot:
    outbound = _shared_views(db, key)
    return {**_views(db, key, _NOTHING, _NOTHING, _NOTHING), **outbound, ECDS: View((*outbound[ECDS].layers, _NOTHING))}


@query
def routing_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    """The snapshot without its inbound side. Many sidecars share one."""
    if (sidecar := sidecar_of(db, proxy)) and sidecar.ingress:  # Its socket may take an outbound listener's name.
        return sidecar_snapshot(db, proxy)
    return _without_inbound(db, _interned(db, _outbound_key(db, proxy)))


def may_shape_inbound(db: Database, key: ObjectKey, namespace: str) -> bool:
    """Whether the object can change what `routing_snapshot` leaves out for a sidecar in the namespace."""
    scope = kind_of(key).inbound_scope
    if scope is InboundScope.NAMESPACE:
        return key.namespace in (namespace, naming(db).root_namespace)
    return scope is InboundScope.MESH
