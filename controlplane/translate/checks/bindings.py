"""Which proxies obey a VirtualService, and on which ports each of its sections applies."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.routing.listener import Traffic
from controlplane.config.routing.route_set import MESH, MatchContext, RouteSet
from controlplane.incremental import Database
from controlplane.model.scope import PUBLIC, Scope
from controlplane.translate.checks.hosts import home_scope
from controlplane.translate.frontends.istio.delegation import roots_of
from controlplane.translate.registry.services import resolve
from controlplane.translate.registry.workloads import selected_gateways
from controlplane.translate.tables import GATEWAYS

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


def _to_sidecars(db: Database, routes: RouteSet) -> Binding:
    own = home_scope(routes.meta, routes.visibility)
    services = [resolve(db, own, host) for host in routes.hosts]
    ports = (port for service in services if service for port in service.ports)
    sections = frozenset((section, port.number) for port in ports for section in _OF_PORT[port.protocol])
    others = [Scope(namespace) for namespace in sorted(routes.visibility.namespaces or ())]
    # Nobody else calls a host that is private to this namespace, whoever can see its rules.
    if routes.visibility.namespaces is None and any(resolve(db, PUBLIC, host) for host in routes.hosts):
        others = [PUBLIC]
    is_known = bool(services) and all(services) and not any(host.startswith("*") for host in routes.hosts)
    return Binding(MESH, (own, *others), sections, is_known)


def _to_gateway(db: Database, routes: RouteSet, key: ObjectKey) -> Binding:
    if (gateway := db.get(GATEWAYS, key)) is None:
        return Binding(key, (), frozenset(), False)
    scopes = [Scope(pod.namespace, pod.labels, is_gateway=True) for pod in selected_gateways(db, gateway.selector)]
    scopes.sort(key=lambda scope: (scope.namespace, sorted(scope.labels)))
    servers = [server for server in gateway.servers if server.admitted(routes.meta.namespace, routes.hosts)]
    ports = frozenset((_OF_SERVER[server.traffic], server.port) for server in servers)
    return Binding(key, tuple(scopes), ports, bool(servers))


def bindings(db: Database, route_set: RouteSet) -> Iterator[Binding]:
    """A delegate has those of the VirtualServices that delegate to it."""
    for root in roots_of(db, route_set.meta.key) if _is_delegate(route_set) else [route_set]:
        if not _is_delegate(root):
            yield from (_to_sidecars(db, root) if key == MESH else _to_gateway(db, root, key) for key in root.parents)


def _is_delegate(route_set: RouteSet) -> bool:
    return isinstance(route_set, VirtualService) and route_set.is_delegate
