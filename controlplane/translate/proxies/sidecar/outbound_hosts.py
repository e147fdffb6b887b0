"""The virtual hosts in a sidecar's route tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener, Imports
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.listener import TcpProxy
from controlplane.model.names import PASSTHROUGH_CLUSTER, url_host
from controlplane.model.route import Forward, Respond, Route, VirtualHost, WeightedCluster
from controlplane.model.scope import Scope
from controlplane.translate.proxies.routes import plain_route, rule_routes
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    NamespaceImport,
    egress_scope_of,
    hosts_of,
    imported_hosts,
    imported_rules,
    is_imported,
    namespace_imports,
    rule_namespaces_of,
)
from controlplane.translate.registry.services import domains, resolve, service_at, service_spelt
from controlplane.translate.routing.mesh import mesh_rule_hosts
from controlplane.translate.routing.selection import RouteContext

_UNKNOWN_HOST = Respond(502, "the mesh does not know this host, and its outbound policy is REGISTRY_ONLY\n")


class OtherHost(NamedTuple):
    """A host that no Kubernetes Service has: a ServiceEntry's, or one that only rules name."""

    reach: EgressScope
    host: str
    domains: tuple[str, ...]


def _shared_ports(db: Database, reach: EgressScope, host: str) -> list[int]:
    service = resolve(db, reach.scope, host)
    if service is None:
        return []
    return [port.number for port, protocol in reach.ports(service) if reach.is_routed_by_host(service, port, protocol)]


def _services(db: Database, part: NamespaceImport) -> Iterator[Service]:
    return filter(None, [service_at(db, part.reach.scope, host) for host in hosts_of(db, part)])


@query
def service_hosts_by_port(db: Database, part: NamespaceImport) -> dict[int, list[str]]:
    found = defaultdict(list)
    for service in _services(db, part):
        for port in () if service.is_entry else _shared_ports(db, part.reach, service.host):
            found[port].append(service.host)
    return dict(found)


@query
def imports_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[NamespaceImport]]:
    found = defaultdict(list)
    for part in namespace_imports(db, scope, egress):
        for port in service_hosts_by_port(db, part):
            found[port].append(part)
    return dict(found)


@query
def _entry_hosts(db: Database, part: NamespaceImport) -> list[tuple[int, OtherHost]]:
    found = []
    for service in _services(db, part):
        if service.is_entry:
            names = tuple(dict.fromkeys((service.host, f"{service.host}.", *map(url_host, service.addresses))))
            other = OtherHost(part.reach, service.host, names)
            found += [(port, other) for port in _shared_ports(db, part.reach, service.host)]
    return found


@query
def _hosts_beyond(db: Database, scope: Scope, namespace: str, imports: Imports) -> list[tuple[str, ...]]:
    """The hosts of each VirtualService that is for more than its own namespace's Services."""
    own = set(imported_hosts(db, scope, namespace, imports))
    return [hosts for hosts in imported_rules(db, scope, namespace, imports).values() if not own.issuperset(hosts)]


def _rule_hosts(db: Database, scope: Scope, egress: EgressListener) -> Iterator[tuple[int, OtherHost]]:
    """They take the ports of the Services named beside them, or else 80."""
    for hosts in [
        each for place in rule_namespaces_of(db, egress.imports) for each in _hosts_beyond(db, scope, *place)
    ]:
        known = {host for host in hosts if is_imported(egress.imports, service_at(db, scope, host))}
        for host in sorted(set(hosts) - known - {"*"}):
            reach = egress_scope_of(scope, egress, dict(mesh_rule_hosts(db, host)))
            ports = {port for each in known for port in _shared_ports(db, reach, each)}
            takes_80 = egress.is_proxy or egress.port == 80 or not (egress.port or egress.has_socket)
            yield from ((port, OtherHost(reach, host, (host,))) for port in ports or ([80] if takes_80 else []))


@query
def other_hosts_by_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[OtherHost]]:
    entries = [each for part in namespace_imports(db, scope, egress) for each in _entry_hosts(db, part)]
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

    def is_a_services(domain: str) -> bool:
        service = service_spelt(db, domain, namespace)
        return bool(service and service_at(db, scope, service.host) == service and is_imported(egress.imports, service))

    found, taken = [], set[str]()
    for other in other_hosts_by_port(db, scope, egress).get(port, ()):
        if names := tuple(name for name in other.domains if name not in taken and not is_a_services(name)):
            found.append(other._replace(domains=names))
            taken.update(names)
    return found


def routes_for(db: Database, reach: EgressScope, host: str, port: int) -> tuple[Route, ...]:
    """Sidecars do not merge: the first VirtualService with anything to say about the port decides."""
    service = resolve(db, reach.scope, host)
    # A client that connects to the listener's own address has chosen no endpoint.
    arrival = RouteContext(reach.scope, MESH, port, service.host if service and not reach.is_bound else "")
    for name in dict.fromkeys((host, service.host if service else host)):
        for virtual_service in reach.rules(db, name):
            if routes := rule_routes(db, virtual_service, arrival):
                return tuple(routes)
    return (plain_route(db, "default", Destination((), host, port=port), arrival),) if service else ()


def virtual_host(db: Database, reach: EgressScope, host: str, port: int, names: Iterable[str]) -> VirtualHost | None:
    if reach.listener.is_proxy:
        names = [f"{name}{suffix}" for name in names for suffix in ((":80", "") if port == 80 else (f":{port}",))]
    routes = routes_for(db, reach, host, port)
    return VirtualHost(f"{host}:{port}", tuple(names), routes) if routes else None


def service_virtual_host(db: Database, reach: EgressScope, host: str, port: int, is_local: bool) -> VirtualHost | None:
    service = service_at(db, reach.scope, host)
    return virtual_host(db, reach, host, port, domains(db, service, is_local)) if service else None


def unknown_hosts_in_range(owner: TcpProxy) -> VirtualHost:
    """Requests for no known host go where the range's other connections do."""
    targets = tuple(WeightedCluster(*share) for share in owner.weights) or (WeightedCluster(owner.cluster),)
    return VirtualHost("range", ("*",), (Route("range", Forward(targets)),))


def unknown_hosts(db: Database, scope: Scope, policy: OutboundPolicy, pod_port: int) -> VirtualHost:
    if not policy.allows_any:
        return VirtualHost("block_all", ("*",), (Route("block_all", _UNKNOWN_HOST),))
    if policy.via:
        return VirtualHost(
            "allow_any", ("*",), (plain_route(db, "allow_any", policy.via, RouteContext(scope, MESH, 0)),)
        )
    route = Route("allow_any", Forward((WeightedCluster(PASSTHROUGH_CLUSTER),)), pod_port=pod_port)
    return VirtualHost("allow_any", ("*",), (route,))
