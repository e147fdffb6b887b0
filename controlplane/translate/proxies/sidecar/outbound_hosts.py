"""The virtual hosts in a sidecar's route tables."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.sidecar import EgressListener, Imports
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.names import host_covers, url_host
from controlplane.model.proxy import Scope
from controlplane.model.route import Route, VirtualHost
from controlplane.translate.proxies.routes import http_route, plain_route
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    NamespaceImport,
    egress_scope_for,
    egress_scope_of,
    group_by_port,
    hosts_of,
    imported_hosts,
    imported_rules,
    is_imported,
    namespace_imports,
    rule_namespaces_of,
    services_in,
)
from controlplane.translate.registry.services import (
    aliases_in,
    domains,
    kubernetes_service,
    namespaces_defining,
    resolve,
    service_at,
    service_spelt,
)
from controlplane.translate.routing.mesh import route_set_hosts, select_http
from controlplane.translate.routing.selection import Loser, LossReason, RouteContext, RuleMatch, Selection

FULL_NAME = "full-name|"  # Begins the name of the virtual host that an ExternalName's own rules have on port 80.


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


def shared_ports_of(db: Database, egress: EgressScope, host: str) -> list[int]:
    service = resolve(db, egress.scope, host)
    if service is None:
        return []
    ports = egress.ports(service)
    return [port.number for port, protocol in ports if egress.is_routed_by_host(db, service, port, protocol)]


@query
def service_hosts_by_port(db: Database, imported: NamespaceImport) -> dict[int, list[str]]:
    found = defaultdict(list)
    for service in services_in(db, imported):
        if not service.is_entry:
            for port in shared_ports_of(db, imported.egress, service.host):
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
            for port in shared_ports_of(db, imported.egress, service.host):
                names = service.host, f"{service.host}.", *map(url_host, service.on_port(port).addresses)
                found.append((port, _other_host(imported.egress.narrowed(db, service.host), service.host, names)))
    return found


@query
def _hosts_beyond(db: Database, scope: Scope, namespace: str, imports: Imports) -> list[tuple[str, ...]]:
    """The hosts of each route set that is for more than its own namespace's Services, ExternalNames aside."""
    own = set(imported_hosts(db, scope, namespace, imports))
    own -= aliases_in(db, namespace)
    return [hosts for hosts in imported_rules(db, scope, namespace, imports).values() if not own.issuperset(hosts)]


@query
def _imports_by_namespace(db: Database, scope: Scope, egress: EgressListener) -> dict[str, NamespaceImport]:
    return {imported.namespace: imported for imported in namespace_imports(db, scope, egress)}


@query
def _ports_under(db: Database, imported: NamespaceImport, pattern: str) -> frozenset[int]:
    hosts = (host for host in hosts_of(db, imported) if host_covers(pattern, host))
    return frozenset(port for host in hosts for port in shared_ports_of(db, imported.egress, host))


def _known_ports(db: Database, scope: Scope, egress: EgressListener, host: str) -> frozenset[int]:
    """Those of the imported hosts that this is, or that it covers."""
    if host.startswith("*"):
        imports = _imports_by_namespace(db, scope, egress)
        places = sorted(namespaces_defining(db, host) & imports.keys())
        return frozenset[int]().union(*(_ports_under(db, imports[namespace], host) for namespace in places))
    is_known = is_imported(egress.imports, service_at(db, scope, host))
    return frozenset(shared_ports_of(db, EgressScope(scope, egress), host) if is_known else ())


def _rule_hosts(
    db: Database, scope: Scope, egress: EgressListener, entries: Sequence[tuple[int, RoutedHost]]
) -> Iterator[tuple[int, RoutedHost]]:
    """As in Istio, they open no port. They take those of the known hosts named beside them, and 80 if that is open.

    A wildcard takes no port on which it covers a known host.
    """
    places = rule_namespaces_of(db, egress.imports)
    if not (named := [hosts for place in places for hosts in _hosts_beyond(db, scope, *place)]):
        return
    open_ports = {80 if egress.is_proxy else egress.port, *imports_by_port(db, scope, egress), *dict(entries)}
    for hosts in named:
        known = {host: _known_ports(db, scope, egress, host) for host in sorted(hosts) if host != "*"}
        beside = set[int]().union(*known.values())
        for host, taken in known.items():
            service = service_at(db, scope, host)
            if service and is_imported(egress.imports, service):
                ports = open_ports & {80} if service.external_name else set()
            else:
                ports = beside | (open_ports & {80})
            if ports := ports - taken:
                own = replace(egress_scope_of(scope, egress, dict(route_set_hosts(db, host))), only_rules=True)
                yield from ((port, _other_host(own.narrowed(db, host), host, [host])) for port in sorted(ports))


@query
def other_hosts_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[RoutedHost]]:
    entries = [entry for imported in namespace_imports(db, scope, egress) for entry in _entry_hosts(db, imported)]
    found = defaultdict(list)
    for port, other in (*entries, *_rule_hosts(db, scope, egress, entries)):
        found[port].append(other)
    return dict(found)


@query
def shared_ports(db: Database, scope: Scope, egress: EgressListener) -> tuple[int, ...]:
    return tuple(sorted(imports_by_port(db, scope, egress).keys() | other_hosts_by_port(db, scope, egress).keys()))


def seen_from(db: Database, scope: Scope, egress: EgressListener, namespace: str, other: RoutedHost) -> RoutedHost:
    """The host without the domains that a Service has in the namespace. Envoy refuses a table that has one twice."""

    def has_service(domain: str) -> bool:
        service = service_spelt(db, domain, namespace)
        if service is None or service.host == other.host:  # An ExternalName is here only on a port that it lacks.
            return False
        return service_at(db, scope, service.host) == service and is_imported(egress.imports, service)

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
        found = dict.fromkeys(shared_ports_of(db, own, host), routed)
    for port in sorted(_ports_of_other_hosts(db, shared, egress).get(host, ())):
        if other := other_hosts(db, shared, egress, port).get(host):
            if port in local_ports(db, shared, egress, namespace):
                other = seen_from(db, shared, egress, namespace, other)
            found[port] = other._replace(egress=replace(other.egress, scope=own.scope))
    return found


def _lists(db: Database, host: str, port: int) -> bool:
    service = kubernetes_service(db, host)
    return bool(service and service.port(port))


def select_routes(db: Database, egress: EgressScope, host: str, port: int) -> tuple[list[Route], Selection[RuleMatch]]:
    """A host's routes, and the selection behind them.

    An ExternalName has its target's rules, unless it lists the port and has some of its own.
    """
    service = resolve(db, egress.scope, host)
    # A client that connects to the listener's own address has chosen no endpoint.
    context = RouteContext(egress.scope, MESH, port, service.host if service and not egress.is_bound else "")
    selection = select_http(db, host, context, egress.not_imported)
    if (
        service
        and service.host != host
        and not egress.only_rules
        and not (selection.winners and _lists(db, host, port))
    ):
        of_target = select_http(db, service.host, context, egress.not_imported)
        unused = (Loser(FieldRef(found.owner), LossReason.NOT_ON_PORT) for found in selection.winners[:1])
        selection = Selection(of_target.winners, itertools.chain(unused, selection.losers, of_target.losers))
    if selection.winners or service is None or egress.only_rules:
        return [http_route(db, found) for found in selection.winners], selection
    return [plain_route(db, "default", Destination((), host, port=port), context)], selection


def routes_for(db: Database, egress: EgressScope, host: str, port: int) -> tuple[Route, ...]:
    return tuple(select_routes(db, egress, host, port)[0])


def for_full_name(db: Database, egress: EgressScope, host: str, port: int) -> EgressScope:
    """On port 80, if an ExternalName does not list that, the rules that name it are for its full name alone."""
    service = kubernetes_service(db, host) if port == 80 and not egress.only_rules else None
    if service and service.external_name and not service.port(port):
        own = replace(egress, only_rules=True)
        naming = {key for key, hosts in route_set_hosts(db, host) if host in hosts}
        if any(found.owner in naming for found in select_routes(db, own, host, port)[1].winners):
            return own
    return egress


def virtual_hosts(db: Database, egress: EgressScope, host: str, port: int, names: Sequence[str]) -> list[VirtualHost]:
    groups, found = [("", egress, names)], []
    if host in names and (own := for_full_name(db, egress, host, port)) is not egress:
        groups = [(FULL_NAME, own, [host]), ("", egress, [name for name in names if name != host])]
    suffixes = ("",) if not egress.listener.is_proxy else (":80", "") if port == 80 else (f":{port}",)
    for prefix, seen, own_names in groups:
        taken = tuple([f"{name}{suffix}" for name in own_names for suffix in suffixes])
        if taken and (routes := routes_for(db, seen, host, port)):
            found.append(VirtualHost(f"{prefix}{host}:{port}", taken, routes))
    return found


def service_virtual_hosts(db: Database, egress: EgressScope, host: str, port: int, is_local: bool) -> list[VirtualHost]:
    service = service_at(db, egress.scope, host)
    return virtual_hosts(db, egress, host, port, domains(db, service, is_local)) if service else []
