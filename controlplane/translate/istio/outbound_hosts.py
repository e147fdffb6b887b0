"""The virtual hosts in a sidecar's route tables."""

from controlplane.config.rule_context import MESH
from controlplane.config.service import Protocol, Service, ServicePort
from controlplane.incremental import Database, Index, query
from controlplane.model.names import PASSTHROUGH_CLUSTER
from controlplane.model.route import Forward, Route, Target, VirtualHost
from controlplane.model.scope import Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.istio.arrival import Arrival
from controlplane.translate.istio.routes import default_route, rule_routes
from controlplane.translate.istio.scope import mesh_rules
from controlplane.translate.kubernetes.services import (
    clients_pick_endpoint,
    domains,
    hosts_in,
    resolve,
    service_at,
    service_namespaces,
    service_spelt,
)
from controlplane.translate.tables import VIRTUAL_SERVICES

ALLOW_ANY = VirtualHost("allow_any", ("*",), (Route("allow_any", Forward((Target(PASSTHROUGH_CLUSTER),))),))

_MESH_HOSTS = Index(VIRTUAL_SERVICES, lambda vs: [(vs.meta.namespace, vs.hosts)] if MESH in vs.gateways else [])
_RULE_NAMESPACES = Index(VIRTUAL_SERVICES, lambda vs: [(None, vs.meta.namespace)] if MESH in vs.gateways else [])


def is_routed_by_host(service: Service, port: ServicePort) -> bool:
    """Whether the port is served by the listener that all Services share, and not by one on its own address."""
    if port.number in PROXY_OWN:
        return False
    has_no_address = not service.addresses and not clients_pick_endpoint(service)
    return port.protocol.is_http or (port.protocol is Protocol.DETECTED and has_no_address)


def _shared_ports(db: Database, host: str) -> list[int]:
    service = resolve(db, Scope(), host)
    return [port.number for port in service.ports if is_routed_by_host(service, port)] if service else []


@query
def service_hosts_by_port(db: Database, namespace: str) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for host in hosts_in(db, namespace):
        for port in _shared_ports(db, host):
            found.setdefault(port, []).append(host)
    return found


@query
def namespaces_by_port(db: Database) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for namespace in service_namespaces(db):
        for port in service_hosts_by_port(db, namespace):
            found.setdefault(port, []).append(namespace)
    return found


@query
def _other_hosts_of(db: Database, namespace: str) -> frozenset[tuple[int, str]]:
    found = set()
    for hosts in db.find(_MESH_HOSTS, namespace):
        ports = {port for host in hosts for port in _shared_ports(db, host)} or {80}
        found |= {(port, host) for host in hosts if host != "*" and not service_at(db, host) for port in ports}
    return frozenset(found)


@query
def other_hosts_by_port(db: Database) -> dict[int, list[str]]:
    """Hosts that rules name but no Service has. They take the ports of the Services named beside them, or else 80."""
    found: dict[int, list[str]] = {}
    namespaces = set(db.find(_RULE_NAMESPACES, None))
    for port, host in sorted({entry for namespace in namespaces for entry in _other_hosts_of(db, namespace)}):
        found.setdefault(port, []).append(host)
    return found


@query
def shared_ports(db: Database) -> tuple[int, ...]:
    return tuple(sorted(namespaces_by_port(db).keys() | other_hosts_by_port(db).keys()))


def _first_routes(db: Database, hosts: list[str], arrival: Arrival) -> tuple[Route, ...]:
    """Sidecars do not merge: the first VirtualService with anything to say about the port decides."""
    for host in hosts:
        for virtual_service in mesh_rules(db, arrival.scope, host):
            if routes := rule_routes(db, virtual_service, arrival):
                return tuple(routes)
    return ()


def service_routes(db: Database, scope: Scope, host: str, port: int) -> tuple[Route, ...]:
    called = service.host if (service := resolve(db, scope, host)) else host
    routes = _first_routes(db, list(dict.fromkeys((host, called))), Arrival(scope, MESH, port, called))
    return routes or (default_route(db, Arrival(scope, MESH, port, called)),)


def service_virtual_host(db: Database, scope: Scope, host: str, port: int, is_local: bool) -> VirtualHost | None:
    service = service_at(db, host)
    if service is None:
        return None
    return VirtualHost(f"{host}:{port}", domains(db, service, is_local), service_routes(db, scope, host, port))


def other_virtual_host(db: Database, scope: Scope, host: str, port: int) -> VirtualHost | None:
    routes = _first_routes(db, [host], Arrival(scope, MESH, port))
    return VirtualHost(f"{host}:{port}", (host,), routes) if routes else None


def other_hosts(db: Database, namespace: str, port: int) -> list[str]:
    """Leaves out any that is another spelling of a Service: Envoy refuses a table that has a domain twice."""
    return [host for host in other_hosts_by_port(db).get(port, ()) if not service_spelt(db, host, namespace)]
