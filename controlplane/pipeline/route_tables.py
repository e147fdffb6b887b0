"""A sidecar's route tables, joined from virtual hosts that are encoded once.

`shared` is a proxy's `listener_scope`. Its tables are those of that scope, with a few of the virtual hosts replaced.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.model.route import VirtualHost
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.translate.proxies.narrowing import differing_hosts
from controlplane.translate.proxies.sidecar import egress_scope, headless_hosts, outbound_hosts, outbound_tables
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope, NamespaceImport
from controlplane.translate.proxies.sidecar.outbound_hosts import RoutedHost
from controlplane.translate.proxies.sidecar.outbound_tables import SharedTable
from controlplane.xds.resources import Fragment, Layer, Resource

# By port, and then by `RoutedHost.group`.
_Replacements = dict[int, dict[str, list[Fragment]]]


def _encoded(*hosts: VirtualHost) -> Fragment:
    return Fragment.of(b"".join(map(virtual_host_bytes, hosts)))


@query
def _own_tables_of(db: Database, egress: EgressScope, host: str) -> tuple[Resource, ...]:
    hosts = outbound_tables.own_table_hosts(db, egress, host)
    return tuple(route_table_resource(everything.name, [_encoded(everything)]) for everything in hosts)


@query
def _own_tables_in(db: Database, imported: NamespaceImport) -> list[Resource]:
    hosts = egress_scope.hosts_of(db, imported)
    return [table for host in hosts for table in _own_tables_of(db, imported.egress.narrowed(db, host), host)]


@query
def _own_tables(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> Layer:
    imports = (imported for egress in listeners for imported in egress_scope.namespace_imports(db, scope, egress))
    return Layer(table for imported in imports for table in _own_tables_in(db, imported))


@query
def _service_host(db: Database, egress: EgressScope, host: str, port: int, is_local: bool) -> Fragment:
    return _encoded(*outbound_hosts.service_virtual_hosts(db, egress, host, port, is_local))


@query
def _service_hosts(db: Database, imported: NamespaceImport, port: int, is_local: bool) -> dict[str, Fragment]:
    hosts = outbound_hosts.service_hosts_by_port(db, imported).get(port, ())
    return {host: _service_host(db, imported.egress.narrowed(db, host), host, port, is_local) for host in hosts}


@query
def _joined_hosts(db: Database, imported: NamespaceImport, port: int, is_local: bool) -> Fragment:
    return Fragment.of(b"".join([host.content for host in _service_hosts(db, imported, port, is_local).values()]))


@query
def _routed_host(db: Database, routed: RoutedHost, port: int) -> Fragment:
    return _encoded(*outbound_hosts.virtual_hosts(db, routed.egress, routed.host, port, routed.domains))


class _PortHosts(NamedTuple):
    """The virtual hosts of a port as seen from one namespace or none, with the position of each group."""

    fragments: list[Fragment]
    positions: dict[str, int]

    def replacing(self, groups: dict[str, list[Fragment]]) -> list[Fragment]:
        fragments = self.fragments.copy()
        for at, group in sorted([(self.positions[group], group) for group in groups], reverse=True):
            fragments[at : at + 1] = groups[group]
        return fragments


@query
def _port_hosts(db: Database, scope: Scope, egress: EgressListener, port: int, home: str) -> _PortHosts:
    imports = outbound_hosts.imports_by_port(db, scope, egress).get(port, {})
    others = outbound_hosts.other_hosts(db, scope, egress, port).values()
    groups = {
        namespace: _joined_hosts(db, imported, port, namespace == home) for namespace, imported in imports.items()
    }
    groups |= {other.group: _routed_host(db, other, port) for other in others}
    return _PortHosts(list(groups.values()), {group: at for at, group in enumerate(groups)})


@query
def _local_hosts(db: Database, scope: Scope, egress: EgressListener, namespace: str) -> _Replacements:
    """What differs for a namespace, which calls its own Services by their bare names."""
    found: _Replacements = {}
    for port, imported in outbound_hosts.local_ports(db, scope, egress, namespace).items():
        others = outbound_hosts.hosts_with_bare_names(db, scope, egress, port)
        seen = (outbound_hosts.seen_from(db, scope, egress, namespace, other) for other in others)
        found[port] = {other.group: [_routed_host(db, other, port)] for other in seen}
        if imported:
            found[port][namespace] = [_joined_hosts(db, imported, port, True)]
    return found


@query
def _differing_hosts(
    db: Database, scope: Scope, shared: Scope, egress: EgressListener, namespace: str
) -> _Replacements:
    """What differs for a scope. A namespace's hosts are then listed one by one, so that none of them is copied."""
    groups: dict[tuple[int, str], dict[str, Fragment]] = {}
    for host in differing_hosts(db, scope, shared, True):
        own, theirs = (
            outbound_hosts.routed_hosts(db, seen, shared, egress, namespace, host) for seen in (scope, shared)
        )
        # The ports differ in a commit that ends the sharing, where this runs once more before its caller drops it.
        for port in sorted(own.keys() & theirs.keys()):
            if (fragment := _routed_host(db, own[port], port)) != _routed_host(db, theirs[port], port):
                groups.setdefault((port, own[port].group), {})[host] = fragment
    found: _Replacements = {}
    for (port, group), replaced in groups.items():
        imported = outbound_hosts.imports_by_port(db, shared, egress).get(port, {}).get(group)
        members = _service_hosts(db, imported, port, group == namespace) if imported else {}
        found.setdefault(port, {})[group] = list((members | replaced).values())
    return found


@query
def _last_host(db: Database, scope: Scope, policy: OutboundPolicy, table: SharedTable) -> Fragment:
    pods = (
        headless_hosts.pod_host(db, scope, host, port, domains)
        for port in table.ports
        for host, domains in headless_hosts.pod_domains(db, scope, table.egress, policy, port).items()
    )
    return _encoded(*pods, outbound_tables.unknown_hosts(db, scope, policy, table))


def _table(
    db: Database, shared: Scope, policy: OutboundPolicy, table: SharedTable, namespace: str, own: _Replacements
) -> Resource:
    # A Sidecar's imports are seldom another namespace's too, so nobody would use them as seen from none.
    home, fragments = "" if table.egress.imports == EVERYTHING else namespace, []
    for port in table.ports:
        fragments += _port_hosts(db, shared, table.egress, port, home).replacing(own.get(port, {}))
    return route_table_resource(table.name, [*fragments, _last_host(db, shared, policy, table)], table.egress.is_proxy)


@query
def _public_table(db: Database, shared: Scope, policy: OutboundPolicy, table: SharedTable) -> Resource:
    return _table(db, shared, policy, table, "", {})


@query
def _local_table(db: Database, shared: Scope, policy: OutboundPolicy, table: SharedTable, namespace: str) -> Resource:
    return _table(db, shared, policy, table, namespace, _local_hosts(db, shared, table.egress, namespace))


@query
def _differing_table(
    db: Database, scope: Scope, shared: Scope, policy: OutboundPolicy, table: SharedTable, namespace: str
) -> Resource:
    local, own = (
        _local_hosts(db, shared, table.egress, namespace),
        _differing_hosts(db, scope, shared, table.egress, namespace),
    )
    return _table(
        db, shared, policy, table, namespace, {port: local.get(port, {}) | own.get(port, {}) for port in table.ports}
    )


@query
def _public_tables(
    db: Database, shared: Scope, listeners: tuple[EgressListener, ...], policy: OutboundPolicy
) -> list[Resource]:
    return [_public_table(db, shared, policy, table) for table in outbound_tables.shared_tables(db, shared, listeners)]


@query
def _differing_tables(
    db: Database, scope: Scope, shared: Scope, listeners: tuple[EgressListener, ...], namespace: str
) -> tuple[bool, list[SharedTable], list[SharedTable]]:
    """Whether any table is as for everybody, those that differ for the namespace alone, and those for the scope."""

    def tables_with(ports: Iterable[int], egress: EgressListener) -> Iterator[SharedTable]:
        for port in ports:
            yield from outbound_tables.tables_by_port(db, shared, listeners).get((egress, port), ())

    local, own = dict[SharedTable, None](), dict[SharedTable, None]()
    for egress in listeners:
        local |= dict.fromkeys(tables_with(outbound_hosts.local_ports(db, shared, egress, namespace), egress))
        if scope != shared:
            own |= dict.fromkeys(tables_with(_differing_hosts(db, scope, shared, egress, namespace), egress))
    has_public = len(local | own) < len(outbound_tables.shared_tables(db, shared, listeners))
    return has_public, [table for table in local if table not in own], list(own)


@query
def _differing_own_tables(
    db: Database, scope: Scope, shared: Scope, listeners: tuple[EgressListener, ...]
) -> list[Resource]:
    scopes = [EgressScope(scope, egress) for egress in listeners]
    hosts = differing_hosts(db, scope, shared, True)
    return [
        table for egress in scopes for host in hosts for table in _own_tables_of(db, egress.narrowed(db, host), host)
    ]


def route_tables(
    db: Database,
    scope: Scope,
    shared: Scope,
    listeners: tuple[EgressListener, ...],
    policy: OutboundPolicy,
    namespace: str,
) -> tuple[Layer, Layer]:
    has_public, local, own = _differing_tables(db, scope, shared, listeners, namespace)
    tables = [
        *(_public_tables(db, shared, listeners, policy) if has_public else ()),
        *[_local_table(db, shared, policy, table, namespace) for table in local],
        *[_differing_table(db, scope, shared, policy, table, namespace) for table in own],
        *(_differing_own_tables(db, scope, shared, listeners) if scope != shared else ()),
    ]
    return Layer(tables), _own_tables(db, shared, listeners)
