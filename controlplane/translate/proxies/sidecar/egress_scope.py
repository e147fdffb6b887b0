"""The Services and rules that one egress listener of a sidecar takes in, namespace by namespace."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from controlplane.config.istio.sidecar import EVERYTHING, EgressListener, Imports
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.ports import FIRST_UNPRIVILEGED, PROXY_OWN
from controlplane.translate.registry.services import (
    clients_pick_endpoint,
    hosts_in,
    resolve,
    service_at,
    service_namespaces,
)
from controlplane.translate.routing.inputs import http_rules, route_index, route_set_at
from controlplane.translate.routing.mesh import route_set_hosts

_IN_NAMESPACE = route_index(
    lambda routes: [(routes.meta.namespace, (routes.meta.key, routes.hosts, routes.visibility))], for_mesh=True
)
_RULE_NAMESPACES = route_index(lambda routes: [(None, routes.meta.namespace)], for_mesh=True)


class EgressScope(Value, frozen=True, cache_hash=True):
    """All that a host's config depends on. The listener's imports are reduced to the route sets that they leave out."""

    scope: Scope
    listener: EgressListener = EgressListener(EVERYTHING)
    not_imported: frozenset[ObjectKey] = frozenset()

    def ports(self, service: Service) -> list[tuple[ServicePort, Protocol]]:
        """Those that the listener is for, each with the protocol that it has there."""
        own = self.listener
        if own.is_proxy:
            return [(port, Protocol.HTTP1) for port in service.ports if not port.protocol.is_opaque]
        if own.port:
            return [(port, own.protocol or port.protocol) for port in service.ports if port.number == own.port]
        lowest = FIRST_UNPRIVILEGED if own.has_socket else 0
        return [(port, port.protocol) for port in service.ports if port.number >= lowest]

    @property
    def is_bound(self) -> bool:
        """Whether clients connect to the listener's address, and not to each Service's."""
        return bool(self.listener.bind) or self.listener.has_socket or self.listener.is_proxy

    def is_routed_by_host(self, service: Service, port: ServicePort, protocol: Protocol) -> bool:
        """Whether the port's requests go by the route table that all Services share, and not by one of its own."""
        if port.number in PROXY_OWN and not self.listener.is_proxy:
            return False
        has_no_address = self.is_bound or not (service.addresses or clients_pick_endpoint(service))
        return protocol.is_http or (protocol is Protocol.DETECTED and has_no_address)


class NamespaceImport(Value, frozen=True, cache_hash=True):
    """What a listener takes from one namespace. All that take the same share its config."""

    namespace: str
    imports: Imports
    egress: EgressScope


def is_imported(imports: Imports, service: Service | None) -> bool:
    return service is not None and imports.has_service(service.meta.namespace, service.host)


@query
def imported_hosts(db: Database, scope: Scope, namespace: str, imports: Imports) -> tuple[str, ...]:
    services = (service_at(db, scope, host) for host in hosts_in(db, namespace) if imports.has_service(namespace, host))
    return tuple(service.host for service in services if service and service.meta.namespace == namespace)


def hosts_of(db: Database, imported: NamespaceImport) -> tuple[str, ...]:
    return imported_hosts(db, imported.egress.scope, imported.namespace, imported.imports)


def services_in(db: Database, imported: NamespaceImport) -> list[Service]:
    return [service for host in hosts_of(db, imported) if (service := service_at(db, imported.egress.scope, host))]


@query
def _rules_about(db: Database, scope: Scope, namespace: str, imports: Imports) -> dict[ObjectKey, tuple[str, ...]]:
    hosts = set(imported_hosts(db, scope, namespace, imports))
    hosts.update([service.host for host in hosts if (service := resolve(db, scope, host))])
    return dict(entry for host in hosts for entry in route_set_hosts(db, host))


def egress_scope_of(scope: Scope, egress: EgressListener, rules: dict[ObjectKey, tuple[str, ...]]) -> EgressScope:
    not_imported = frozenset(key for key, hosts in rules.items() if not egress.imports.has_rules(key.namespace, hosts))
    return EgressScope(scope, replace(egress, imports=EVERYTHING), not_imported)


def namespaces_of(db: Database, imports: Imports) -> list[tuple[str, Imports]]:
    names = service_namespaces(db) if imports.namespaces is None else imports.namespaces
    return [(namespace, imports.within(namespace)) for namespace in names]


@query
def namespace_imports(db: Database, scope: Scope, egress: EgressListener) -> tuple[NamespaceImport, ...]:
    found = []
    for namespace, imports in namespaces_of(db, egress.imports):
        rules = {} if egress.imports == EVERYTHING else _rules_about(db, scope, namespace, imports)
        found.append(NamespaceImport(namespace, imports, egress_scope_of(scope, egress, rules)))
    return tuple(found)


def group_by_port(
    db: Database, scope: Scope, egress: EgressListener, ports_of: Callable[[Database, NamespaceImport], Iterable[int]]
) -> dict[int, list[NamespaceImport]]:
    found: dict[int, list[NamespaceImport]] = {}
    for imported in namespace_imports(db, scope, egress):
        for port in ports_of(db, imported):
            found.setdefault(port, []).append(imported)
    return found


def imported_rules(db: Database, scope: Scope, namespace: str, imports: Imports) -> dict[ObjectKey, tuple[str, ...]]:
    """The route sets of a namespace, each with its hosts."""
    return {
        key: hosts
        for key, hosts, visibility in _IN_NAMESPACE.find(db, namespace)
        if visibility.includes(scope.namespace) and imports.has_rules(namespace, hosts)
    }


@query
def _rule_namespaces(db: Database) -> list[str]:
    return sorted(set(_RULE_NAMESPACES.find(db, None)))


def rule_namespaces_of(db: Database, imports: Imports) -> list[tuple[str, Imports]]:
    names = _rule_namespaces(db) if imports.namespaces is None else imports.namespaces
    return [(namespace, imports.within(namespace)) for namespace in names]


@query
def _destination_hosts(db: Database, key: ObjectKey) -> frozenset[str]:
    if (route_set := route_set_at(db, key)) is None:
        return frozenset()
    return frozenset(to.host for to in replace(route_set, http=tuple(http_rules(db, route_set))).destinations())


@query
def _led_to_from(db: Database, scope: Scope, namespace: str, imports: Imports) -> frozenset[str]:
    own = imported_hosts(db, scope, namespace, imports)
    named = set(own).union(*(_destination_hosts(db, key) for key in imported_rules(db, scope, namespace, imports)))
    return frozenset(service.host for host in named if (service := resolve(db, scope, host))).difference(own)


@query
def hosts_led_to(db: Database, scope: Scope, imports: Imports) -> frozenset[str]:
    """Those that are not imported, but that an imported rule or ExternalName sends traffic to."""
    if imports == EVERYTHING:
        return frozenset()
    places = {*namespaces_of(db, imports), *rule_namespaces_of(db, imports)}
    named = frozenset[str]().union(*(_led_to_from(db, scope, *place) for place in places))
    return frozenset(host for host in named if not is_imported(imports, service_at(db, scope, host)))
