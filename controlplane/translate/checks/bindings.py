"""Which proxies obey a VirtualService, and on which ports each of its sections applies."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.routing.listener import Traffic
from controlplane.config.routing.route_set import MESH, MatchContext
from controlplane.incremental import Database, Index
from controlplane.model.scope import PUBLIC, Scope
from controlplane.translate.checks.gateways import gateway_sites
from controlplane.translate.checks.hosts import home_scope
from controlplane.translate.registry.services import resolve
from controlplane.translate.tables import GATEWAYS, VIRTUAL_SERVICES

Section = Literal["http", "tcp", "tls"]
_OF_SERVER: dict[Traffic, Section] = {Traffic.HTTP: "http", Traffic.TCP: "tcp", Traffic.PASSTHROUGH: "tls"}
_OF_PORT: dict[Protocol, tuple[Section, ...]] = {
    Protocol.HTTP1: ("http",),
    Protocol.HTTP2: ("http",),
    Protocol.GRPC_WEB: ("http",),
    Protocol.TCP: ("tcp",),
    Protocol.TLS: ("tls", "tcp"),
    Protocol.DETECTED: ("http", "tcp"),
}
_ROOTS = Index(VIRTUAL_SERVICES, lambda vs: [(rule.delegate, vs) for rule in vs.rules if rule.delegate])
_ROUTERS = Index(VIRTUAL_SERVICES, lambda vs: [(to.host, vs) for to in vs.destinations()])


class Binding(NamedTuple):
    """The sidecars, or one Gateway. Unless `is_known`, it may have more ports than those listed."""

    gateway: ObjectKey
    scopes: tuple[Scope, ...]
    ports: frozenset[tuple[Section, int]]
    is_known: bool

    def is_in(self, context: MatchContext) -> bool:
        return not context.gateways or self.gateway in context.gateways

    def ports_in(self, section: Section, context: MatchContext) -> set[int]:
        return {port for own, port in self.ports if own == section and context.port in (0, port)}

    def scopes_in(self, context: MatchContext) -> list[Scope]:
        if self.gateway != MESH:
            return list(self.scopes)
        scopes = [Scope(context.source_namespace)] if context.source_namespace else self.scopes
        return [replace(scope, labels=context.source_labels) for scope in scopes]


def roots_of(db: Database, delegate: VirtualService) -> list[VirtualService]:
    """Those that delegate to it."""
    return db.find(_ROOTS, delegate.meta.key)


def routers_to(db: Database, host: str) -> list[VirtualService]:
    return db.find(_ROUTERS, host)


def _to_sidecars(db: Database, rules: VirtualService) -> Binding:
    own = home_scope(rules.meta, rules.visibility)
    services = [resolve(db, own, host) for host in rules.hosts]
    ports = (port for service in services if service for port in service.ports)
    sections = frozenset((section, port.number) for port in ports for section in _OF_PORT[port.protocol])
    others = [Scope(namespace) for namespace in sorted(rules.visibility.namespaces or ())]
    # Nobody else calls a host that is private to this namespace, whoever can see its rules.
    if rules.visibility.namespaces is None and any(resolve(db, PUBLIC, host) for host in rules.hosts):
        others = [PUBLIC]
    is_known = bool(services) and all(services) and not any(host.startswith("*") for host in rules.hosts)
    return Binding(MESH, (own, *others), sections, is_known)


def _to_gateway(db: Database, rules: VirtualService, key: ObjectKey) -> Binding:
    gateway = db.get(GATEWAYS, key)
    sites = gateway_sites(db, gateway) if gateway else []
    scopes = [Scope(site.namespace, site.labels, is_gateway=True) for site in sites]
    scopes.sort(key=lambda scope: (scope.namespace, sorted(scope.labels)))
    servers = [
        each for each in (gateway.servers if gateway else ()) if each.admitted(rules.meta.namespace, rules.hosts)
    ]
    ports = frozenset((_OF_SERVER[server.traffic], server.port) for server in servers)
    return Binding(key, tuple(scopes), ports, bool(servers))


def bindings(db: Database, rules: VirtualService) -> Iterator[Binding]:
    """A delegate has those of its roots."""
    for each in roots_of(db, rules) if rules.is_delegate else [rules]:
        for key in () if each.is_delegate else each.gateways:
            yield _to_sidecars(db, each) if key == MESH else _to_gateway(db, each, key)
