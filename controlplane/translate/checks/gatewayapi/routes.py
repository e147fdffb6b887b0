"""Checks of routes: whether each parent accepts one, and what it names that cannot be used."""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.gatewayapi.references import Fault
from controlplane.config.gatewayapi.route import Route
from controlplane.config.keys import KUBERNETES_GATEWAY, LISTENER_SET, SERVICE, ObjectKey
from controlplane.config.kubernetes.service import Protocol
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import MESH, BackendRef, ParentRef, RouteSet
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.translate.checks import gateways, hints
from controlplane.translate.checks.gatewayapi import shadowing
from controlplane.translate.checks.gatewayapi.listeners import unseen_by_gateway
from controlplane.translate.checks.references import missing_host_hint
from controlplane.translate.frontends.gatewayapi.backends import INVALID_KIND, backend_faults
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, is_our_parent
from controlplane.translate.frontends.gatewayapi.frontend import service_ports
from controlplane.translate.frontends.gatewayapi.grants import NOT_PERMITTED
from controlplane.translate.frontends.gatewayapi.listeners import listeners_of
from controlplane.translate.registry.namespaces import unseen_namespace
from controlplane.translate.registry.services import definitions
from controlplane.translate.routing.attachment import allows
from controlplane.translate.routing.inputs import route_set_for
from controlplane.translate.routing.mesh import merge_by_precedence, ranked_route_sets
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.tables import SERVICES

_NO_PARENT, _NOT_ALLOWED = "NoMatchingParent", "NotAllowedByListeners"


def _fault(
    routes: RouteSet, ref: ParentRef, reason: str, code: Code, message: str, hint: str, *absent: ObjectKey
) -> Fault:
    return Fault(reason, Diagnostic(code, routes.meta.key, ref.path, message, hint, absent))


def _asked_for(ref: ParentRef) -> str:
    name, number = (
        f" named {ref.section}" if ref.section else "",
        f" with the port number {ref.port}" if ref.port else "",
    )
    return name + number


@query
def _listeners(db: Database, parent: ObjectKey) -> list[GatewayListener] | None:
    """Without their certificates, so that a missing Secret does not have every route checked again."""
    found = listeners_of(db, parent)
    return None if found is None else [replace(listener.routing, credential=None) for listener in found]


def _not_allowed(db: Database, routes: RouteSet, ref: ParentRef, named: list[GatewayListener]) -> Fault:
    key = routes.meta.key
    if not any(listener.allowed and key.group_kind in listener.allowed.kinds for listener in named):
        message = f"{ref.parent} has no listener{_asked_for(ref)} that takes {key.kind}s"
        return _fault(routes, ref, _NOT_ALLOWED, Code.REFUSED, message, "attach it to a listener for its protocol")
    message = f"{ref.parent} has no listener{_asked_for(ref)} that allows routes from {key.namespace}"
    absent = unseen_namespace(
        db, (listener.allowed.namespaces for listener in named if listener.allowed), key.namespace
    )
    return _fault(routes, ref, _NOT_ALLOWED, Code.REFUSED, message, "widen its allowedRoutes.namespaces", *absent)


def _refused_by_gateway(db: Database, routes: RouteSet, ref: ParentRef) -> Fault | None:
    if (listeners := _listeners(db, ref.parent)) is None:
        message = f"{gateway_behind(db, ref.parent)} does not allow {ref.parent}"
        hint, absent = "widen the Gateway's allowedListeners", unseen_by_gateway(db, ref.parent)
        return _fault(routes, ref, _NO_PARENT, Code.REFUSED, message, hint, *absent)
    if not (named := [listener for listener in listeners if ref.names(listener.name, listener.port)]):
        message = f"{ref.parent} has no listener{_asked_for(ref)}"
        hint = f"it has {hints.listed(f'{own.name} ({own.port})' for own in listeners) or 'none'}"
        return _fault(routes, ref, _NO_PARENT, Code.MISSING_GATEWAY, message, hint)
    if not (allowing := [listener for listener in named if allows(db, listener, routes.meta.key)]):
        return _not_allowed(db, routes, ref, named)
    if not any(listener.admitted(routes.meta.namespace, routes.hosts) for listener in allowing):
        message = f"{ref.parent} has no listener{_asked_for(ref)} for one of the route's host names"
        hint = f"use one within {hints.listed(listener.hosts[0].pattern for listener in allowing)}"
        return _fault(routes, ref, "NoMatchingListenerHostname", Code.NO_EFFECT, message, hint)
    return None


def _ports_with_rules(
    db: Database, routes: RouteSet, ref: ParentRef, of_http: bool, of: Scope | None = None
) -> set[int]:
    """Those of the Service on which any sidecars, or those `of` a scope, would obey its HTTP or its other rules."""
    service = db.get(SERVICES, ref.parent)
    rules = {
        Protocol.TLS: routes.tls,
        Protocol.TCP: routes.tcp,
        Protocol.DETECTED: routes.http if of_http else routes.tcp,
    }
    return {
        port.number
        for port in (service.ports if service else ())
        if port.protocol is Protocol.DETECTED or port.protocol.is_http == of_http
        for rule in rules.get(port.protocol, routes.http)
        for match in rule.matches
        if match.context.port in (0, port.number)
        if not (of and RouteContext(of, MESH, port.number).unmet(match.context))
    }


def _refused_by_service(db: Database, route_set: RouteSet, ref: ParentRef) -> Fault | None:
    if not ref.host:
        message = "sidecars do not capture UDP"
        return _fault(route_set, ref, "UnsupportedValue", Code.UNSUPPORTED_FIELD, message, "attach it to a Gateway")
    if db.get(SERVICES, ref.parent) is None:
        hint = missing_host_hint(db, ref.host, route_set.meta.namespace)
        return _fault(route_set, ref, _NO_PARENT, Code.MISSING_HOST, f"there is no {ref.parent}", hint, ref.parent)
    if not service_ports(db, ref):
        message = f"{ref.parent} has no TCP port{_asked_for(ref)}"
        return _fault(route_set, ref, _NO_PARENT, Code.MISSING_PORT, message, "correct sectionName or port")
    routes, of_http = route_set_for(db, replace(route_set, parent_refs=(ref,)), ref.host), bool(route_set.http)
    if not (ports := _ports_with_rules(db, routes, ref, of_http)):
        if not any(rule.matches for rules in (routes.http, routes.tcp, routes.tls) for rule in rules):
            return None
        message = f"{ref.parent} has no port{_asked_for(ref)} with a protocol that {routes.meta.key.kind}s are for"
        return _fault(routes, ref, _NOT_ALLOWED, Code.NO_EFFECT, message, "set the port's appProtocol")
    # It is no mistake for a consumer to override public rules, so a public route is judged among public ones.
    undecided, callers = set(ports), Scope(min(routes.visibility.namespaces or [""]))
    for rival in ranked_route_sets(db, callers.namespace, ref.host).winners:
        if rival.meta == routes.meta or not undecided:
            break
        lost = undecided & _ports_with_rules(db, rival, ref, of_http)
        undecided -= lost  # Where an older route wins, this one is merged with it.
        if lost and not (of_http and merge_by_precedence(rival, routes)):
            message = (
                f"sidecars use the rules of {rival.meta.key} for port {min(lost)} of {ref.parent}, since it is older"
            )
            reason = "Conflicted" if ports == lost & _ports_with_rules(db, rival, ref, of_http, callers) else ""
            return _fault(routes, ref, reason, Code.CONFLICT, message, "delete one of the two")
    return None


def is_ours(db: Database, ref: ParentRef) -> bool:
    """Whether meshctl answers for the parent in the route's status."""
    return ref.parent.is_a(SERVICE) or bool(is_our_parent(db, ref.parent))


def refusal(db: Database, route: Route, ref: ParentRef) -> Fault | None:
    """Why a parent of ours does not have the route. With no reason, it has only some of it."""
    refused_by = _refused_by_service if ref.parent.is_a(SERVICE) else _refused_by_gateway
    return refused_by(db, route.route_set, ref)


@query
def _is_hidden(db: Database, backend: ObjectKey, namespace: str) -> bool:
    found = [db.get(SERVICES, backend)] if backend.is_a(SERVICE) else definitions(db, backend.name)
    return not any(service and service.visibility.includes(namespace) for service in found)


def unresolved(db: Database, route: Route, ref: ParentRef) -> Iterator[Fault]:
    """What the route names that cannot be used for a parent of ours."""
    on_gateway = not ref.parent.is_a(SERVICE)
    yield from (faults := backend_faults(db, route, on_gateway))
    for path, key in route.extensions:
        message = f"meshctl does not support a filter of the kind {key.kind}"
        yield Fault(
            INVALID_KIND, Diagnostic(Code.UNSUPPORTED_FIELD, route.meta.key, path, message, "remove the filter")
        )
    report, invalid = Report(route.meta.key), {fault.diagnostic.path for fault in faults}
    for path, key, port in route.backends:
        if path in invalid:
            continue
        if on_gateway and key.is_a(SERVICE):
            gateways.check_backend(db, BackendRef(path, key, port), ref.parent, report)
        else:
            for home in sorted(gateways.gateway_namespaces(db, ref.parent)) if on_gateway else [route.meta.namespace]:
                if _is_hidden(db, key, home):
                    message = f"{key.name} is not exported to {home}; the requests of proxies there get 503"
                    report.add(Code.MISSING_HOST, path, message, "widen its exportTo")
    yield from (Fault(NOT_PERMITTED, diagnostic) for diagnostic in report.diagnostics)


def _check_unknown_parent(db: Database, ref: ParentRef, report: Report) -> None:
    if ref.parent.group_kind in (KUBERNETES_GATEWAY, LISTENER_SET):
        missing = gateway_behind(db, ref.parent) or ref.parent
        hint = "create it, or correct the name and the namespace"
        report.add(Code.MISSING_GATEWAY, ref.path, f"there is no {missing}", hint, [missing])
    else:
        message = f"meshctl does not support a parent of the kind {ref.parent.kind} in the group {ref.parent.group!r}"
        hint = 'name a Gateway or a ListenerSet, or a Service with group: ""'
        report.add(Code.UNSUPPORTED_FIELD, ref.path, message, hint)


def check(db: Database, route: Route, report: Report) -> None:
    """Nothing is said of a route whose parents are all another controller's."""
    written = route.route_set.parent_refs
    refs = [ref for ref in written if is_our_parent(db, ref.parent) is not False]
    if written and not refs:
        return
    report.diagnostics += route.problems
    if not (written or route.problems):
        report.add(Code.NO_EFFECT, ("spec", "parentRefs"), "the route has no parent", "name a Gateway or a Service")
    for ref in refs:
        if is_ours(db, ref):
            faults = (refusal(db, route, ref), *unresolved(db, route, ref))
            report.diagnostics += (fault.diagnostic for fault in faults if fault)
            if ref.host:
                report.diagnostics += shadowing.in_mesh(db, route.route_set, ref)
            else:
                listeners = _listeners(db, ref.parent) or ()
                report.diagnostics += shadowing.on_listeners(db, route.route_set, listeners)
                report.diagnostics += shadowing.on_narrower_listeners(db, route.route_set, listeners)
        else:
            _check_unknown_parent(db, ref, report)
    gateways.report_conflicts(db, [ref.parent for ref in refs if not ref.host], report)
    if route.route_set.hosts not in (("*",), ()) and refs and all(ref.host for ref in refs):
        message = "sidecars go by the Service that is called, and not by these"
        report.add(Code.NO_EFFECT, ("spec", "hostnames"), message, "remove them, or match the Host header in a rule")
