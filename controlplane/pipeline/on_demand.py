"""The outbound config of a sidecar on demand: every listener, and the routes and clusters of what it calls."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, DiscoveryType
from controlplane.model.demand import ON_DEMAND_CLUSTER, Demand, demand_cluster
from controlplane.model.names import outbound_cluster_host, service_suffix
from controlplane.model.proxy import Scope
from controlplane.model.route import VirtualHost
from controlplane.pipeline import outbound, shared
from controlplane.pipeline.outbound import OutboundKey
from controlplane.pipeline.shared import PerService
from controlplane.render.clusters import cluster_resource
from controlplane.render.filters.on_demand import known_hosts_resource, other_host_lines, service_lines
from controlplane.render.on_demand_routes import asking_host_bytes, looking_up_host_bytes, on_demand_table_resource
from controlplane.render.routes import virtual_host_bytes
from controlplane.translate.proxies.narrowing import for_routes
from controlplane.translate.proxies.sidecar import (
    egress_scope,
    headless_hosts,
    on_demand,
    outbound_hosts,
    outbound_tables,
)
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope, NamespaceImport
from controlplane.translate.proxies.sidecar.outbound_hosts import RoutedHost
from controlplane.translate.proxies.sidecar.outbound_listeners import range_owners
from controlplane.translate.proxies.sidecar.outbound_tables import SharedTable
from controlplane.translate.registry.services import service_at
from controlplane.translate.tables import naming
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, Fragment, Layer, Resource, Snapshot, View

_Listeners = tuple[EgressListener, ...]


@query
def _service_lines(db: Database, imported: NamespaceImport, port: int) -> Fragment:
    return service_lines(on_demand.known_services(db, imported, port))


@query
def _known_hosts_on(db: Database, scope: Scope, policy: OutboundPolicy, egress: EgressListener, port: int) -> Resource:
    imports = outbound_hosts.imports_by_port(db, scope, egress).get(port, {}).values()
    others = outbound_hosts.other_hosts(db, scope, egress, port).values()
    lines = [_service_lines(db, imported, port) for imported in imports]
    lines.append(other_host_lines({own.host: own.domains for own in others if on_demand.has_routes(db, own, port)}))
    lines.append(other_host_lines(headless_hosts.pod_domains(db, scope, egress, policy, port)))
    return known_hosts_resource(port, service_suffix(naming(db).cluster_domain), lines)


@query
def _known_hosts(db: Database, scope: Scope, listeners: _Listeners, policy: OutboundPolicy) -> Layer:
    places = outbound_tables.tables_by_port(db, scope, listeners)
    return Layer(_known_hosts_on(db, scope, policy, *place) for place in places)


@query
def _always_held(db: Database, scope: Scope, listeners: _Listeners) -> frozenset[str]:
    """The hosts that no request can ask for: those that own a subnet, and those that only some callers have."""
    hosts = set[str]()
    for egress in listeners:
        owners = range_owners(db, scope, egress).values()
        hosts.update(outbound_cluster_host(cluster) for owner in owners for cluster in owner.clusters())
        for port, others in outbound_hosts.other_hosts_by_port(db, scope, egress).items():
            hosts.update(other.host for other in others if not on_demand.has_routes(db, other, port))
    return frozenset(hosts)


class _Encoded(NamedTuple):
    fragment: Fragment
    destinations: frozenset[str]

    @classmethod
    def of(cls, hosts: list[VirtualHost], contents: Iterable[bytes]) -> "_Encoded":
        destinations = frozenset(outbound_cluster_host(name) for host in hosts for name in host.clusters())
        return cls(Fragment.of(b"".join(contents)), destinations)


def _routed_host(db: Database, routed: RoutedHost, port: int, namespace: str, pods: list[VirtualHost]) -> _Encoded:
    hosts = outbound_hosts.virtual_hosts(db, routed.egress, routed.host, port, routed.domains)
    contents = (
        looking_up_host_bytes(host, routed.host, port, namespace) if routed.has_wildcard else virtual_host_bytes(host)
        for host in hosts
    )
    return _Encoded.of(hosts + pods, [*contents, *map(virtual_host_bytes, pods)])


def _own_tables_of(db: Database, egress: EgressScope, host: str) -> dict[SharedTable | str, _Encoded]:
    hosts = outbound_tables.own_table_hosts(db, egress, host)
    return {everything.name: _Encoded.of([everything], [virtual_host_bytes(everything)]) for everything in hosts}


class _Held(NamedTuple):
    """A host's virtual hosts, by a shared table or the name of its own, and the hosts whose clusters it needs."""

    fragments: dict[SharedTable | str, Fragment]
    upstream_hosts: frozenset[str]


@query
def _held(
    db: Database, scope: Scope, wider: Scope, listeners: _Listeners, policy: OutboundPolicy, namespace: str, host: str
) -> _Held:
    found, tables = dict[SharedTable | str, _Encoded](), outbound_tables.tables_by_port(db, wider, listeners)
    for egress in listeners:
        for port, routed in outbound_hosts.routed_hosts(db, scope, wider, egress, namespace, host).items():
            # Only a headless Service, whose domains have wildcards, need be compiled again when pods change.
            by_host = headless_hosts.pod_domains(db, wider, egress, policy, port) if routed.has_wildcard else {}
            pods = [headless_hosts.pod_host(db, wider, host, port, by_host[host])] if host in by_host else []
            found |= dict.fromkeys(tables.get((egress, port), ()), _routed_host(db, routed, port, namespace, pods))
        if egress_scope.is_imported(egress.imports, service_at(db, wider, host)):
            found |= _own_tables_of(db, egress_scope.egress_scope_for(db, scope, egress, host), host)
    # Envoy would never ask for a mirror's cluster, so each that a route names is sent ahead.
    named = {host}.union(*(encoded.destinations for encoded in found.values()))
    upstream_hosts = frozenset(name for name in named if on_demand.may_hold(db, wider, listeners, name))
    return _Held({table: encoded.fragment for table, encoded in found.items()}, upstream_hosts)


def _all_held(db: Database, key: OutboundKey, called: frozenset[str]) -> Iterator[_Held]:
    for host in sorted(called | _always_held(db, key.shared, key.listeners)):
        namespace = key.namespace if on_demand.may_meet_bare_names(db, host, key.namespace) else ""
        yield _held(
            db, for_routes(db, key.scope.anywhere, host), key.shared, key.listeners, key.policy, namespace, host
        )


@query
def _upstream_hosts(db: Database, key: OutboundKey, hosts: frozenset[str]) -> list[str]:
    return sorted(key.called.union(*(held.upstream_hosts for held in _all_held(db, key, hosts))))


@query
def _upstreams(db: Database, per_service: PerService, key: OutboundKey, hosts: frozenset[str]) -> Layer:
    return Layer(outbound.resources_of(db, per_service, key.scope, _upstream_hosts(db, key, hosts)))


@query
def _demand_cluster(_: Database, name: str) -> Resource:
    return cluster_resource(Cluster(name, DiscoveryType.NONE))


@query
def _demand_clusters(db: Database, hosts: frozenset[str]) -> Layer:
    return Layer(_demand_cluster(db, name) for name in (ON_DEMAND_CLUSTER, *map(demand_cluster, sorted(hosts))))


@query
def _last_host(db: Database, scope: Scope, policy: OutboundPolicy, table: SharedTable, namespace: str) -> Fragment:
    host = outbound_tables.unknown_hosts(db, scope, policy, table)
    return Fragment.of(looking_up_host_bytes(host, "*", table.ports[0], namespace))


@query
def _last_hosts(
    db: Database, scope: Scope, listeners: _Listeners, policy: OutboundPolicy, namespace: str
) -> dict[SharedTable, Fragment]:
    found = {}
    for table in outbound_tables.shared_tables(db, scope, listeners):
        is_local = table.ports[0] in outbound_hosts.local_ports(db, scope, table.egress, namespace)
        found[table] = _last_host(db, scope, policy, table, namespace if is_local else "")
    return found


@query
def _empty_table(_: Database, name: str, last_host: Fragment) -> Resource:
    return on_demand_table_resource(name, [last_host])


@query
def _empty_tables(db: Database, scope: Scope, listeners: _Listeners, policy: OutboundPolicy, namespace: str) -> Layer:
    last_hosts = _last_hosts(db, scope, listeners, policy, namespace)
    return Layer(_empty_table(db, table.name, last_host) for table, last_host in last_hosts.items())


@query
def _empty_own_tables_in(db: Database, imported: NamespaceImport) -> list[Resource]:
    return [
        on_demand_table_resource(name, [Fragment.of(asking_host_bytes(name, host))])
        for host in egress_scope.hosts_of(db, imported)
        for name in outbound_tables.own_table_names(db, imported.egress, host).values()
    ]


@query
def _empty_own_tables(db: Database, scope: Scope, listeners: _Listeners) -> Layer:
    imports = (imported for egress in listeners for imported in egress_scope.namespace_imports(db, scope, egress))
    return Layer(table for imported in imports for table in _empty_own_tables_in(db, imported))


@query
def _route_tables(db: Database, key: OutboundKey, hosts: frozenset[str]) -> View:
    fragments: dict[SharedTable | str, list[Fragment]] = {}
    for held in _all_held(db, key, hosts):
        for table, fragment in held.fragments.items():
            fragments.setdefault(table, []).append(fragment)
    last_hosts = _last_hosts(db, key.shared, key.listeners, key.policy, key.namespace)
    in_use = Layer(
        on_demand_table_resource(table, own)
        if isinstance(table, str)
        else on_demand_table_resource(table.name, [*own, last_hosts[table]])
        for table, own in fragments.items()
    )
    empty = _empty_tables(db, key.shared, key.listeners, key.policy, key.namespace)
    return View((in_use, empty, _empty_own_tables(db, key.shared, key.listeners)))


def _called(key: OutboundKey, demand: Demand) -> frozenset[str] | None:
    """A listener for HTTP_PROXY ends on-demand discovery, but the demand follows only at the next commit."""
    return None if any(egress.is_proxy for egress in key.listeners) else demand.hosts


@query
def stable_views(db: Database, key: OutboundKey, demand: Demand) -> Snapshot:
    listeners = outbound.listener_view(db, key, True)
    if (hosts := _called(key, demand)) is None:
        return {**outbound.stable_views(db, key), LDS: listeners}
    clusters = View((_upstreams(db, shared.clusters_of, key, hosts), _demand_clusters(db, hosts)))
    return {CDS: clusters, LDS: listeners, SDS: View((_upstreams(db, shared.secrets_of, key, hosts),))}


@query
def changing_views(db: Database, key: OutboundKey, demand: Demand) -> Snapshot:
    filters = View((outbound.pod_addresses(db, key, True), _known_hosts(db, key.shared, key.listeners, key.policy)))
    if (hosts := _called(key, demand)) is None:
        return {**outbound.changing_views(db, key), ECDS: filters}
    endpoints = View((_upstreams(db, shared.endpoints_of, key, hosts),))
    return {EDS: endpoints, RDS: _route_tables(db, key, hosts), ECDS: filters}
