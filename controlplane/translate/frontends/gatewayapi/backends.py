"""The backends of a route that cannot be used, and its rules without them."""

from collections.abc import Container

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath
from controlplane.config.gatewayapi.references import Fault, Reference
from controlplane.config.gatewayapi.route import HOSTNAME, Backend, Route
from controlplane.config.keys import SERVICE, SERVICE_ENTRY, UDP_ROUTE, ObjectKey
from controlplane.config.routing.route_set import Destination, HttpRule, RouteSet
from controlplane.incremental import Database, query
from controlplane.translate.frontends.gatewayapi.grants import NOT_PERMITTED, refusal
from controlplane.translate.registry.pools import foreign_namespace
from controlplane.translate.registry.services import definitions, preferred
from controlplane.translate.tables import SERVICE_ENTRIES, SERVICES

NOT_FOUND, INVALID_KIND = "BackendNotFound", "InvalidKind"
_FAILS = "its share of the traffic fails"
_Problem = tuple[
    str, Code, str, str, tuple[ObjectKey, ...]
]  # A reason, and a diagnostic's code, message, hint and absent.


def _hostname_problem(db: Database, key: ObjectKey, port: int) -> _Problem | None:
    """It must not be a way to name a Service of another namespace."""
    found = definitions(db, key.name)
    if found and found[0].is_entry:
        if not port or any(entry.port(port) for entry in found):
            return None
        hint = f"it has {', '.join(str(own.number) for own in found[0].ports) or 'none'}"
        return NOT_FOUND, Code.MISSING_PORT, f"{found[0].meta.key} has no port {port}", hint, ()
    hint = "name a Service with the kind Service, or create a ServiceEntry"
    return NOT_FOUND, Code.MISSING_HOST, f"no ServiceEntry has the host {key.name}", hint, (SERVICE_ENTRY.key("", ""),)


@query
def _problem(db: Database, key: ObjectKey, port: int, is_udp: bool, on_gateway: bool) -> _Problem | None:
    """Keeps an edit to a Service from compiling all its routes again."""
    if key.is_a(HOSTNAME) and not is_udp:
        return _hostname_problem(db, key, port)
    if not key.is_a(SERVICE):
        message = f"meshctl does not support a backend of the kind {key.kind}"
        return INVALID_KIND, Code.UNSUPPORTED_FIELD, message, "name a Service", ()
    if (service := db.get(SERVICES, key)) is None:
        return NOT_FOUND, Code.MISSING_HOST, f"there is no {key}", "create it, or correct the name", (key,)
    if is_udp and service.external_name:
        message = f"{key} is an ExternalName, to which meshctl sends no UDP"
        return "UnsupportedProtocol", Code.UNSUPPORTED_FIELD, message, "name a Service that has endpoints", ()
    ports = service.udp_ports if is_udp else service.ports
    # For sidecars an ExternalName has the ports of its target too. A gateway takes only those that it lists.
    targets = definitions(db, service.external_name) if service.external_name and not on_gateway else []
    if port and all(own.number != port for own in ports) and not any(target.port(port) for target in targets):
        message = f"{key} has no {'UDP' if is_udp else 'TCP'} port {port}"
        hint = f"it has {', '.join(str(own.number) for own in ports) or 'none'}"
        reason = "UnsupportedProtocol" if service.port(port) or service.udp_port(port) else NOT_FOUND
        return reason, Code.MISSING_PORT, message, hint, ()
    if on_gateway and not service.selector and (other := foreign_namespace(db, key)):
        hint = f"name a Service of {other}, with a ReferenceGrant there"
        return NOT_PERMITTED, Code.REFUSED, f"{key} has endpoints in the namespace {other}", hint, ()
    return None


@query
def _entry_in_mesh(db: Database, host: str, namespace: str) -> ObjectKey | None:
    """The ServiceEntry that a namespace means by a host, if it stands for workloads as a Service does."""
    service = preferred(definitions(db, host), namespace)
    entry = db.get(SERVICE_ENTRIES, service.meta.key) if service and service.is_entry else None
    return entry.meta.key if service and entry and (entry.selector is not None or not service.is_outside_mesh) else None


def _fault(db: Database, referrer: ObjectKey, backend: Backend, on_gateway: bool) -> Fault | None:
    path, key, port = backend
    # A sidecar calls a backend as its own pod, which could do so without the route. So it needs no grant.
    if on_gateway and key.group_kind in (SERVICE, HOSTNAME):
        target = key if key.is_a(SERVICE) else _entry_in_mesh(db, key.name, referrer.namespace)
        if target and (refused := refusal(db, referrer, Reference(path, target), _FAILS)):
            return refused
    if (problem := _problem(db, key, port, referrer.is_a(UDP_ROUTE), on_gateway)) is None:
        return None
    reason, code, message, hint, absent = problem
    return Fault(reason, Diagnostic(code, referrer, path, f"{message}; {_FAILS}", hint, absent))


def backend_faults(db: Database, route: Route, on_gateway: bool) -> list[Fault]:
    return [fault for backend in route.backends if (fault := _fault(db, route.meta.key, backend, on_gateway))]


def _usable(
    destinations: tuple[Destination, ...], invalid: Container[FieldPath], on_gateway: bool
) -> tuple[Destination, ...]:
    return tuple(
        replace(to, host="" if to.path in invalid else to.host, is_confined=to.is_confined and on_gateway)
        for to in destinations
    )


def resolved(db: Database, route: Route, on_gateway: bool) -> RouteSet:
    """The route set, with no host in the destinations that cannot be used."""
    routes, invalid = route.route_set, {fault.diagnostic.path for fault in backend_faults(db, route, on_gateway)}
    if on_gateway and not invalid:
        return routes

    def http_rule(rule: HttpRule) -> HttpRule:
        mirrors = rule.options.mirrors and _usable(rule.options.mirrors, invalid, on_gateway)
        destinations = _usable(rule.destinations, invalid, on_gateway)
        return replace(rule, destinations=destinations, options=replace(rule.options, mirrors=mirrors))

    tcp, tls = (
        tuple(replace(rule, destinations=_usable(rule.destinations, invalid, on_gateway)) for rule in rules)
        for rules in (routes.tcp, routes.tls)
    )
    return replace(routes, http=tuple(map(http_rule, routes.http)), tcp=tcp, tls=tls)
