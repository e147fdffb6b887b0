"""The Services and rules that one egress listener of a sidecar takes in, namespace by namespace."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from controlplane.config.istio.sidecar import EVERYTHING, EgressListener, Imports
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.ports import FIRST_UNPRIVILEGED, PROXY_OWN
from controlplane.translate.proxies.narrowing import for_namespace, for_routes
from controlplane.translate.registry.services import (
    clients_pick_endpoint,
    hosts_among,
    hosts_in,
    namespaces_defining,
    resolve,
    service_at,
    service_namespaces,
)
from controlplane.translate.routing.inputs import http_rules, route_set_at
from controlplane.translate.routing.mesh import route_set_hosts, route_set_namespaces, route_sets_for, route_sets_in
from controlplane.translate.tables import matches_cluster_ips


class EgressScope(Value, frozen=True, cache_hash=True):
    """All that a host's config depends on. The listener's imports are reduced to the route sets that they leave out.

    With `only_rules`, the host is there because a route set names it, and has no routes but that one's.
    """

    scope: Scope
    listener: EgressListener = EgressListener(EVERYTHING)
    not_imported: frozenset[ObjectKey] = frozenset()
    only_rules: bool = False

    def ports(self, service: Service) -> list[tuple[ServicePort, Protocol]]:
        """Those that the listener is for, each with the protocol that it has there."""
        own = self.listener
        if own.is_proxy:
            return [(port, Protocol.HTTP1) for port in service.ports if not port.protocol.is_opaque]
        if own.port:
            return [(port, own.protocol or port.protocol) for port in service.ports if port.number == own.port]
        lowest = FIRST_UNPRIVILEGED if own.has_socket else 0
        return [(port, port.protocol) for port in service.ports if port.number >= lowest]

    def narrowed(self, db: Database, host: str) -> "EgressScope":
        """Without what does not matter to this host."""
        return replace(self, scope=for_routes(db, self.scope, host)) if self.scope.is_set_apart else self

    @property
    def is_bound(self) -> bool:
        """Whether clients connect to the listener's address, and not to each Service's."""
        return bool(self.listener.bind) or self.listener.has_socket or self.listener.is_proxy

    def is_routed_by_host(self, db: Database, service: Service, port: ServicePort, protocol: Protocol) -> bool:
        """Whether the port's requests go by the route table that all Services share, and not by one of its own."""
        if port.number in PROXY_OWN and not self.listener.is_proxy:
            return False
        if service.addresses and not (service.is_entry or self.is_bound) and matches_cluster_ips(db):
            return False
        has_no_address = self.is_bound or not (service.on_port(port.number).addresses or clients_pick_endpoint(service))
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
    hosts = hosts_in(db, namespace) if (exact := imports.exact_hosts) is None else hosts_among(db, namespace, exact)
    services = (service_at(db, scope, host) for host in hosts if imports.has_service(namespace, host))
    return tuple(service.host for service in services if service and service.meta.namespace == namespace)


def hosts_of(db: Database, imported: NamespaceImport) -> tuple[str, ...]:
    return imported_hosts(db, imported.egress.scope, imported.namespace, imported.imports)


def services_in(db: Database, imported: NamespaceImport) -> list[Service]:
    return [service for host in hosts_of(db, imported) if (service := service_at(db, imported.egress.scope, host))]


def _route_sets_about(db: Database, scope: Scope, hosts: Sequence[str]) -> dict[ObjectKey, tuple[str, ...]]:
    targets = (service.host for host in hosts if (service := resolve(db, scope, host)))
    return dict(entry for host in {*hosts, *targets} for entry in route_set_hosts(db, host))


@query
def _rules_about(db: Database, scope: Scope, namespace: str, imports: Imports) -> dict[ObjectKey, tuple[str, ...]]:
    return _route_sets_about(db, scope, imported_hosts(db, scope, namespace, imports))


def egress_scope_of(scope: Scope, egress: EgressListener, rules: dict[ObjectKey, tuple[str, ...]]) -> EgressScope:
    not_imported = frozenset(key for key, hosts in rules.items() if not egress.imports.has_rules(key.namespace, hosts))
    return EgressScope(scope, replace(egress, imports=EVERYTHING), not_imported)


def egress_scope_for(db: Database, scope: Scope, egress: EgressListener, host: str) -> EgressScope:
    rules = {} if egress.imports == EVERYTHING else _route_sets_about(db, scope, [host])
    return egress_scope_of(for_routes(db, scope, host), egress, rules)


def namespaces_of(db: Database, imports: Imports) -> list[tuple[str, Imports]]:
    return imports.by_namespace(lambda host: service_namespaces(db) if host == "*" else namespaces_defining(db, host))


@query
def namespace_imports(db: Database, scope: Scope, egress: EgressListener) -> tuple[NamespaceImport, ...]:
    found = []
    for namespace, imports in namespaces_of(db, egress.imports):
        narrowed = for_namespace(db, scope, namespace)
        rules = {} if egress.imports == EVERYTHING else _rules_about(db, narrowed, namespace, imports)
        found.append(NamespaceImport(namespace, imports, egress_scope_of(narrowed, egress, rules)))
    return tuple(found)


def group_by_port(
    db: Database, scope: Scope, egress: EgressListener, ports_of: Callable[[Database, NamespaceImport], Iterable[int]]
) -> dict[int, dict[str, NamespaceImport]]:
    found: dict[int, dict[str, NamespaceImport]] = {}
    for imported in namespace_imports(db, scope, egress):
        for port in ports_of(db, imported):
            found.setdefault(port, {})[imported.namespace] = imported
    return found


def imported_rules(db: Database, scope: Scope, namespace: str, imports: Imports) -> dict[ObjectKey, tuple[str, ...]]:
    """The route sets of a namespace, each with its hosts."""
    if (exact := imports.exact_hosts) is None:
        candidates = route_sets_in(db, namespace)
    else:
        candidates = [found for host in exact for found in route_sets_for(db, host) if found[0].namespace == namespace]
    return {
        key: hosts
        for key, hosts, visibility in sorted(candidates, key=lambda found: found[0])
        if visibility.includes(scope.namespace) and imports.has_rules(namespace, hosts)
    }


@query
def _namespaces_routing(db: Database, pattern: str) -> frozenset[str]:
    return frozenset(key.namespace for key, _, _ in route_sets_for(db, pattern))


def rule_namespaces_of(db: Database, imports: Imports) -> list[tuple[str, Imports]]:
    return imports.by_namespace(lambda host: route_set_namespaces(db) if host == "*" else _namespaces_routing(db, host))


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
