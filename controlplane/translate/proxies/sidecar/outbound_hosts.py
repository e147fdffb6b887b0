"""The virtual hosts in a sidecar's route tables."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener, Imports
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.listener import TcpProxy
from controlplane.model.names import PASSTHROUGH_CLUSTER, url_host
from controlplane.model.proxy import Scope
from controlplane.model.route import Forward, Respond, Route, VirtualHost, WeightedCluster
from controlplane.translate.proxies.routes import http_route, plain_route
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    NamespaceImport,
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

_UNKNOWN_HOST = Respond(502, "the mesh does not know this host, and its outbound policy is REGISTRY_ONLY\n")


class OtherHost(NamedTuple):
    """A host that no Kubernetes Service has: a ServiceEntry's, or one that only rules name."""

    egress: EgressScope
    host: str
    domains: tuple[str, ...]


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
def imports_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[NamespaceImport]]:
    return group_by_port(db, scope, egress, service_hosts_by_port)


@query
def _entry_hosts(db: Database, imported: NamespaceImport) -> list[tuple[int, OtherHost]]:
    found = []
    for service in services_in(db, imported):
        if service.is_entry:
            names = tuple(dict.fromkeys((service.host, f"{service.host}.", *map(url_host, service.addresses))))
            other = OtherHost(imported.egress, service.host, names)
            found += [(port, other) for port in _shared_ports(db, imported.egress, service.host)]
    return found


@query
def _hosts_beyond(db: Database, scope: Scope, namespace: str, imports: Imports) -> list[tuple[str, ...]]:
    """The hosts of each route set that is for more than its own namespace's Services."""
    own = set(imported_hosts(db, scope, namespace, imports))
    return [hosts for hosts in imported_rules(db, scope, namespace, imports).values() if not own.issuperset(hosts)]


def _rule_hosts(db: Database, scope: Scope, egress: EgressListener) -> Iterator[tuple[int, OtherHost]]:
    """They take the ports of the Services named beside them, or else 80."""
    places = rule_namespaces_of(db, egress.imports)
    for hosts in itertools.chain(*(_hosts_beyond(db, scope, *place) for place in places)):
        known = {host for host in hosts if is_imported(egress.imports, service_at(db, scope, host))}
        for host in sorted(set(hosts) - known - {"*"}):
            egress_scope = egress_scope_of(scope, egress, dict(route_set_hosts(db, host)))
            ports = {port for name in known for port in _shared_ports(db, egress_scope, name)}
            takes_80 = egress.is_proxy or egress.port == 80 or not (egress.port or egress.has_socket)
            yield from ((port, OtherHost(egress_scope, host, (host,))) for port in ports or ([80] if takes_80 else []))


@query
def other_hosts_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[OtherHost]]:
    entries = [entry for imported in namespace_imports(db, scope, egress) for entry in _entry_hosts(db, imported)]
    found = defaultdict(list)
    for port, other in (*entries, *_rule_hosts(db, scope, egress)):
        found[port].append(other)
    return dict(found)


@query
def shared_ports(db: Database, scope: Scope, egress: EgressListener) -> tuple[int, ...]:
    return tuple(sorted(imports_by_port(db, scope, egress).keys() | other_hosts_by_port(db, scope, egress).keys()))


@query
def other_hosts(db: Database, scope: Scope, egress: EgressListener, namespace: str, port: int) -> list[OtherHost]:
    """Leaves out each domain that a Service or an earlier host has: Envoy refuses a table that has one twice."""

    def has_service(domain: str) -> bool:
        service = service_spelt(db, domain, namespace)
        return bool(service and service_at(db, scope, service.host) == service and is_imported(egress.imports, service))

    found, taken = [], set[str]()
    for other in other_hosts_by_port(db, scope, egress).get(port, ()):
        if names := tuple(name for name in other.domains if name not in taken and not has_service(name)):
            found.append(other._replace(domains=names))
            taken.update(names)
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


def virtual_host(db: Database, egress: EgressScope, host: str, port: int, names: Iterable[str]) -> VirtualHost | None:
    if egress.listener.is_proxy:
        names = [f"{name}{suffix}" for name in names for suffix in ((":80", "") if port == 80 else (f":{port}",))]
    routes = routes_for(db, egress, host, port)
    return VirtualHost(f"{host}:{port}", tuple(names), routes) if routes else None


def service_virtual_host(db: Database, egress: EgressScope, host: str, port: int, is_local: bool) -> VirtualHost | None:
    service = service_at(db, egress.scope, host)
    return virtual_host(db, egress, host, port, domains(db, service, is_local)) if service else None


def unknown_hosts_in_range(owner: TcpProxy) -> VirtualHost:
    """Requests for no known host go where the range's other connections do."""
    targets = tuple(WeightedCluster(*share) for share in owner.weights) or (WeightedCluster(owner.cluster),)
    return VirtualHost("range", ("*",), (Route("range", Forward(targets)),))


def unknown_hosts(db: Database, scope: Scope, policy: OutboundPolicy, pod_port: int) -> VirtualHost:
    if not policy.allows_any:
        return VirtualHost("block_all", ("*",), (Route("block_all", _UNKNOWN_HOST),))
    if policy.via:
        route = plain_route(db, "allow_any", policy.via, RouteContext(scope, MESH, 0))
    else:
        route = Route("allow_any", Forward((WeightedCluster(PASSTHROUGH_CLUSTER),)), pod_port=pod_port)
    return VirtualHost("allow_any", ("*",), (route,))
