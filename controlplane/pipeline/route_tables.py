"""A sidecar's route tables, joined from virtual hosts that are encoded once."""

from collections.abc import Iterator

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener
from controlplane.incremental import Database, query
from controlplane.model.listener import TcpProxy
from controlplane.model.proxy import Scope
from controlplane.model.route import VirtualHost
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.translate.proxies.sidecar import egress_scope, outbound_hosts, outbound_listeners
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope, NamespaceImport
from controlplane.translate.proxies.sidecar.outbound_hosts import OtherHost
from controlplane.translate.proxies.sidecar.pod_addresses import listed_ports
from controlplane.translate.registry.services import service_at
from controlplane.xds.resources import Fragment, Layer, Resource


@query
def _own_tables_of(db: Database, egress: EgressScope, host: str) -> tuple[Resource, ...]:
    if not (service := service_at(db, egress.scope, host)):
        return ()
    tables = []
    for port, protocol in egress.ports(service):
        if name := outbound_listeners.own_table(egress, service, port, protocol):
            everything = VirtualHost(name, ("*",), outbound_hosts.routes_for(db, egress, host, port.number))
            tables.append(route_table_resource(name, [Fragment.of(virtual_host_bytes(everything))]))
    return tuple(tables)


@query
def _own_tables_in(db: Database, imported: NamespaceImport) -> list[Resource]:
    hosts = egress_scope.hosts_of(db, imported)
    return [table for host in hosts for table in _own_tables_of(db, imported.egress, host)]


@query
def own_tables(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> Layer:
    imports = (imported for egress in listeners for imported in egress_scope.namespace_imports(db, scope, egress))
    return Layer(table for imported in imports for table in _own_tables_in(db, imported))


@query
def _service_host(db: Database, egress: EgressScope, host: str, port: int, is_local: bool) -> bytes:
    return virtual_host_bytes(outbound_hosts.service_virtual_host(db, egress, host, port, is_local))


@query
def _service_hosts(db: Database, imported: NamespaceImport, port: int, is_local: bool) -> Fragment:
    hosts = outbound_hosts.service_hosts_by_port(db, imported).get(port, ())
    return Fragment.of(b"".join([_service_host(db, imported.egress, host, port, is_local) for host in hosts]))


@query
def _other_host(db: Database, other: OtherHost, port: int) -> Fragment:
    host = outbound_hosts.virtual_host(db, other.egress, other.host, port, other.domains)
    return Fragment.of(virtual_host_bytes(host))


@query
def _unknown_hosts(db: Database, scope: Scope, policy: OutboundPolicy, pod_port: int) -> Fragment:
    return Fragment.of(virtual_host_bytes(outbound_hosts.unknown_hosts(db, scope, policy, pod_port)))


def _hosts_on(db: Database, scope: Scope, egress: EgressListener, namespace: str, port: int) -> Iterator[Fragment]:
    for imported in outbound_hosts.imports_by_port(db, scope, egress).get(port, ()):
        yield _service_hosts(db, imported, port, imported.namespace == namespace)
    for other in outbound_hosts.other_hosts(db, scope, egress, namespace, port):
        yield _other_host(db, other, port)


@query
def _shared_table(
    db: Database, scope: Scope, egress: EgressListener, policy: OutboundPolicy, namespace: str, port: int
) -> Resource:
    ports = outbound_hosts.shared_ports(db, scope, egress) if egress.is_proxy else (port,)
    hosts = [fragment for number in ports for fragment in _hosts_on(db, scope, egress, namespace, number)]
    rest = _unknown_hosts(db, scope, policy, port if port in listed_ports(db, scope, egress) else 0)
    return route_table_resource(outbound_listeners.table_name(egress, port), [*hosts, rest], egress.is_proxy)


@query
def _range_table(
    db: Database, scope: Scope, egress: EgressListener, namespace: str, port: int, subnet: str, owner: TcpProxy
) -> Resource:
    rest = outbound_hosts.unknown_hosts_in_range(owner)
    hosts = [*_hosts_on(db, scope, egress, namespace, port), Fragment.of(virtual_host_bytes(rest))]
    name = outbound_listeners.range_table_name(outbound_listeners.table_name(egress, port), subnet)
    return route_table_resource(name, hosts)


@query
def _local_ports(db: Database, scope: Scope, egress: EgressListener, namespace: str) -> dict[int, bool]:
    """For each port, whether the namespace needs a table of its own: only if it can call a Service by bare name."""
    if egress.is_proxy:
        return {egress.port: True}
    by_port = outbound_hosts.imports_by_port(db, scope, egress)
    ports = outbound_hosts.shared_ports(db, scope, egress)
    return {port: any(imported.namespace == namespace for imported in by_port.get(port, ())) for port in ports}


@query
def shared_tables(
    db: Database, scope: Scope, listeners: tuple[EgressListener, ...], policy: OutboundPolicy, namespace: str
) -> Layer:
    """The tables that a port's hosts share. A port's own egress listener comes after the catch-all, and wins."""
    tables = []
    for egress in listeners:
        ports = _local_ports(db, scope, egress, namespace)
        callers = {port: namespace if is_local else "" for port, is_local in ports.items()}
        tables += [_shared_table(db, scope, egress, policy, caller, port) for port, caller in callers.items()]
        tables += [
            _range_table(db, scope, egress, callers[port], port, subnet, owner)
            for (port, subnet), owner in outbound_listeners.range_owners(db, scope, egress).items()
            if port in callers
        ]
    return Layer(tables)
