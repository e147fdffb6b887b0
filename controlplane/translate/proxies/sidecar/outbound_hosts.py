"""The virtual hosts in a sidecar's route tables."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.sidecar import EgressListener, Imports
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.names import url_host
from controlplane.model.proxy import Scope
from controlplane.model.route import Route, VirtualHost
from controlplane.translate.proxies.routes import http_route, plain_route
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    NamespaceImport,
    egress_scope_for,
    egress_scope_of,
    group_by_port,
    imported_hosts,
    imported_rules,
    is_imported,
    namespace_imports,
    rule_namespaces_of,
    services_in,
)
from controlplane.translate.registry.services import domains, resolve, service_at, service_spelt
from controlplane.translate.routing.mesh import route_set_hosts, select_http
from controlplane.translate.routing.selection import RouteContext, RuleMatch, Selection


class RoutedHost(NamedTuple):
    """A virtual host without its routes. `group` is a Kubernetes Service's namespace, and unique for any other host."""

    egress: EgressScope
    host: str
    domains: tuple[str, ...]
    group: str

    @property
    def has_wildcard(self) -> bool:
        return any(domain.startswith("*") for domain in self.domains)


def _other_host(egress: EgressScope, host: str, names: Iterable[str]) -> RoutedHost:
    """A host that no Kubernetes Service has: a ServiceEntry's, or one that only rules name."""
    return RoutedHost(egress, host, tuple(dict.fromkeys(names)), f"/{host}")


def _shared_ports(db: Database, egress: EgressScope, host: str) -> list[int]:
    service = resolve(db, egress.scope, host)
    if service is None:
        return []
    ports = egress.ports(service)
    return [port.number for port, protocol in ports if egress.is_routed_by_host(service, port, protocol)]


@query
def service_hosts_by_port(db: Database, imported: NamespaceImport) -> dict[int, list[str]]:
    found = defaultdict(list)
    for service in services_in(db, imported):
        if not service.is_entry:
            for port in _shared_ports(db, imported.egress, service.host):
                found[port].append(service.host)
    return dict(found)


@query
def imports_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, dict[str, NamespaceImport]]:
    return group_by_port(db, scope, egress, service_hosts_by_port)


@query
def _entry_hosts(db: Database, imported: NamespaceImport) -> list[tuple[int, RoutedHost]]:
    found = []
    for service in services_in(db, imported):
        if service.is_entry:
            names = service.host, f"{service.host}.", *map(url_host, service.addresses)
            other = _other_host(imported.egress.narrowed(db, service.host), service.host, names)
            found += [(port, other) for port in _shared_ports(db, imported.egress, service.host)]
    return found


@query
def _hosts_beyond(db: Database, scope: Scope, namespace: str, imports: Imports) -> list[tuple[str, ...]]:
    """The hosts of each route set that is for more than its own namespace's Services."""
    own = set(imported_hosts(db, scope, namespace, imports))
    return [hosts for hosts in imported_rules(db, scope, namespace, imports).values() if not own.issuperset(hosts)]


def _rule_hosts(db: Database, scope: Scope, egress: EgressListener) -> Iterator[tuple[int, RoutedHost]]:
    """They take the ports of the Services named beside them, or else 80."""
    places = rule_namespaces_of(db, egress.imports)
    for hosts in itertools.chain(*(_hosts_beyond(db, scope, *place) for place in places)):
        known = {host for host in hosts if is_imported(egress.imports, service_at(db, scope, host))}
        for host in sorted(set(hosts) - known - {"*"}):
            egress_scope = egress_scope_of(scope, egress, dict(route_set_hosts(db, host)))
            other = _other_host(egress_scope.narrowed(db, host), host, [host])
            ports = {port for name in known for port in _shared_ports(db, egress_scope, name)}
            takes_80 = egress.is_proxy or egress.port == 80 or not (egress.port or egress.has_socket)
            yield from ((port, other) for port in ports or ([80] if takes_80 else []))


@query
def other_hosts_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[RoutedHost]]:
    entries = [entry for imported in namespace_imports(db, scope, egress) for entry in _entry_hosts(db, imported)]
    found = defaultdict(list)
    for port, other in (*entries, *_rule_hosts(db, scope, egress)):
        found[port].append(other)
    return dict(found)


@query
def shared_ports(db: Database, scope: Scope, egress: EgressListener) -> tuple[int, ...]:
    return tuple(sorted(imports_by_port(db, scope, egress).keys() | other_hosts_by_port(db, scope, egress).keys()))


def seen_from(db: Database, scope: Scope, egress: EgressListener, namespace: str, other: RoutedHost) -> RoutedHost:
    """The host without the domains that a Service has in the namespace. Envoy refuses a table that has one twice."""

    def has_service(domain: str) -> bool:
        service = service_spelt(db, domain, namespace)
        return bool(service and service_at(db, scope, service.host) == service and is_imported(egress.imports, service))

    return other._replace(domains=tuple(name for name in other.domains if not has_service(name)))


@query
def other_hosts(db: Database, scope: Scope, egress: EgressListener, port: int) -> dict[str, RoutedHost]:
    """Each without the domains that a Service or an earlier host has."""
    found, taken = {}, set[str]()
    for other in other_hosts_by_port(db, scope, egress).get(port, ()):
        if names := tuple(name for name in seen_from(db, scope, egress, "", other).domains if name not in taken):
            found[other.host] = other._replace(domains=names)
            taken.update(names)
    return dict(sorted(found.items()))  # Dictionaries in another order are equal, so it must follow from the keys.


@query
def hosts_with_bare_names(db: Database, scope: Scope, egress: EgressListener, port: int) -> list[RoutedHost]:
    """The other hosts that may lose a domain to a Service of the caller's namespace."""
    others = other_hosts(db, scope, egress, port).values()
    return [other for other in others if "." not in other.host.removeprefix("*.")]


@query
def _ports_of_other_hosts(db: Database, scope: Scope, egress: EgressListener) -> dict[str, set[int]]:
    found = defaultdict(set)
    for port, others in other_hosts_by_port(db, scope, egress).items():
        for other in others:
            found[other.host].add(port)
    return dict(found)


@query
def _imports_by_namespace(db: Database, scope: Scope, egress: EgressListener) -> dict[str, NamespaceImport]:
    return {imported.namespace: imported for imported in namespace_imports(db, scope, egress)}


@query
def local_ports(
    db: Database, scope: Scope, egress: EgressListener, namespace: str
) -> dict[int, NamespaceImport | None]:
    """The ports in whose tables a bare name means a Service of the namespace, with its import if it has one there."""
    imported = _imports_by_namespace(db, scope, egress).get(namespace)
    own = dict.fromkeys(service_hosts_by_port(db, imported) if imported else (), imported)
    return dict.fromkeys(shared_ports(db, scope, egress) if egress.is_proxy else ()) | own


def routed_hosts(
    db: Database, scope: Scope, shared: Scope, egress: EgressListener, namespace: str, host: str
) -> dict[int, RoutedHost]:
    """One host in the tables that hosts share, by port. `shared` is the scope's `listener_scope`."""
    found, own = {}, egress_scope_for(db, scope, egress, host)
    service = service_at(db, shared, host)
    if service and not service.is_entry and is_imported(egress.imports, service):
        home = service.meta.namespace
        routed = RoutedHost(own, host, domains(db, service, home == namespace), home)
        found = dict.fromkeys(_shared_ports(db, own, host), routed)
    for port in sorted(_ports_of_other_hosts(db, shared, egress).get(host, ())):
        if other := other_hosts(db, shared, egress, port).get(host):
            if port in local_ports(db, shared, egress, namespace):
                other = seen_from(db, shared, egress, namespace, other)
            found[port] = other._replace(egress=replace(other.egress, scope=own.scope))
    return found


def select_routes(db: Database, egress: EgressScope, host: str, port: int) -> tuple[list[Route], Selection[RuleMatch]]:
    """A host's routes, and the selection behind them. An ExternalName with no rules of its own has its target's."""
    service = resolve(db, egress.scope, host)
    # A client that connects to the listener's own address has chosen no endpoint.
    context = RouteContext(egress.scope, MESH, port, service.host if service and not egress.is_bound else "")
    selection = select_http(db, host, context, egress.not_imported)
    if not selection.winners and service and service.host != host:
        of_target = select_http(db, service.host, context, egress.not_imported)
        selection = Selection(of_target.winners, itertools.chain(selection.losers, of_target.losers))
    if selection.winners or service is None:
        return [http_route(db, found) for found in selection.winners], selection
    return [plain_route(db, "default", Destination((), host, port=port), context)], selection


def routes_for(db: Database, egress: EgressScope, host: str, port: int) -> tuple[Route, ...]:
    return tuple(select_routes(db, egress, host, port)[0])


def virtual_host(db: Database, egress: EgressScope, host: str, port: int, names: Sequence[str]) -> VirtualHost | None:
    if egress.listener.is_proxy:
        names = [f"{name}{suffix}" for name in names for suffix in ((":80", "") if port == 80 else (f":{port}",))]
    routes = routes_for(db, egress, host, port)
    return VirtualHost(f"{host}:{port}", tuple(names), routes) if routes and names else None


def service_virtual_host(db: Database, egress: EgressScope, host: str, port: int, is_local: bool) -> VirtualHost | None:
    service = service_at(db, egress.scope, host)
    return virtual_host(db, egress, host, port, domains(db, service, is_local)) if service else None
