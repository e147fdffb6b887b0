"""The conditions of the Gateway API's objects, with the specification's reasons.

Programmed says here only that nothing keeps the object from proxies. The status writer adds whether they have it.
"""

from collections.abc import Iterable, Iterator, Sequence

from controlplane.config import keys
from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.gatewayapi.backend_tls_policy import BackendTlsPolicy, Target
from controlplane.config.gatewayapi.gateway import CONTROLLER, Gateway, GatewayClass, ListenerSet
from controlplane.config.gatewayapi.references import Fault, ParentReference
from controlplane.config.gatewayapi.route import Route
from controlplane.config.gatewayapi.status import ListenerStatus, ParentStatus, Status
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.reported import ACCEPTED, PREFIX, PROGRAMMED, RESOLVED_REFS, StatusCondition
from controlplane.config.routing.route_set import ParentRef
from controlplane.incremental import Database, query
from controlplane.model.names import wildcard_keys
from controlplane.translate.checks import findings
from controlplane.translate.checks.gatewayapi import backend_tls, routes
from controlplane.translate.checks.gatewayapi.proxies import reachability
from controlplane.translate.frontends.gatewayapi.backend_tls import ca_faults, client_certificate_fault
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, is_our_parent
from controlplane.translate.frontends.gatewayapi.infrastructure import (
    INVALID_PARAMETERS,
    parameters,
    settled_infrastructure,
)
from controlplane.translate.frontends.gatewayapi.listeners import (
    HOSTNAME_CONFLICT,
    PROTOCOL_CONFLICT,
    SettledListener,
    listeners_of,
    settled_listeners,
)
from controlplane.translate.routing.attachment import attached_count, attaches
from controlplane.translate.tables import BY_KIND

CONFLICTED, NOT_VALID, INVALID, UNSUPPORTED = "Conflicted", "ListenersNotValid", "Invalid", "UnsupportedValue"
MOST_ANCESTORS = 16
_LOSSES = (Code.CONFLICT, Code.SHADOWED_RULE)


def described(diagnostics: Iterable[Diagnostic]) -> str:
    return "\n".join(dict.fromkeys(diagnostic.text for diagnostic in diagnostics))


def condition(name: str, faults: Sequence[Fault], notes: Iterable[Diagnostic] = ()) -> StatusCondition:
    """True unless there is a fault, of which the first gives the reason."""
    message = described((*(fault.diagnostic for fault in faults), *notes))
    return StatusCondition(name, "False" if faults else "True", faults[0].reason if faults else name, message)


def _under(diagnostics: Iterable[Diagnostic], path: Sequence[str | int]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.path[: len(path)] == tuple(path)]


def _only_closed_listeners(db: Database, route: Route, ref: ParentRef) -> list[str]:
    """The names of the listeners that take the route, unless one of them is open."""
    routes = route.route_set
    named = (own for own in listeners_of(db, ref.parent) or () if ref.names(own.written.name, own.written.port))
    taking = [own for own in named if attaches(db, own.routing, routes) and own.routing.admitted("", routes.hosts)]
    return [] if any(own.is_open for own in taking) else [own.written.name for own in taking]


def _parent_conditions(db: Database, route: Route, ref: ParentRef) -> Iterator[StatusCondition]:
    told, refusal = findings(db, route.meta.key), routes.refusal(db, route, ref)
    unresolved = list(routes.unresolved(db, route, ref))
    faults = [refusal] if refusal and refusal.reason else []
    if not route.route_set.has_valid_rule:
        faults += (Fault(UNSUPPORTED, problem) for problem in _under(route.problems, ("spec", "rules")))
    yield condition(ACCEPTED, faults, route.problems)
    yield condition(RESOLVED_REFS, unresolved)
    if route.invalid_rules and not faults:
        problems = [problem for path in route.invalid_rules for problem in _under(route.problems, path)]
        yield StatusCondition("PartiallyInvalid", "True", UNSUPPORTED, f"Dropped Rule: {described(problems)}")
    if not (faults or ref.host) and (closed := _only_closed_listeners(db, route, ref)):
        message = f"no listener that takes it is open; see {', '.join(closed)} in the status of {ref.parent}"
        yield StatusCondition(PREFIX + PROGRAMMED, "False", NOT_VALID, message)
    # What is said of a parent is for that one alone.
    lost = [
        found for found in told if found.code in _LOSSES and (found.path == ref.path or "parentRefs" not in found.path)
    ]
    if lost and not faults:
        yield StatusCondition(PREFIX + CONFLICTED, "True", CONFLICTED, described(lost))


def _route_status(db: Database, route: Route) -> Status | None:
    refs = zip(route.parents, route.route_set.parent_refs, strict=True)
    ours = ((written, ref) for written, ref in refs if routes.is_ours(db, ref))
    parents = tuple(ParentStatus(written, tuple(_parent_conditions(db, route, ref))) for written, ref in ours)
    return Status(parents=parents) if parents else None


@query
def _overlapping(db: Database, gateway: ObjectKey) -> frozenset[tuple[int, str]]:
    """The ports and host names of HTTPS listeners for which a browser may reuse another's connection."""
    listeners = (listener for own in settled_listeners(db, gateway).values() for listener in own if listener.is_open)
    names = {(own.written.port, own.written.hostname) for own in listeners if own.written.protocol == "HTTPS"}
    pairs = (((port, name), (port, wider)) for port, name in names for wider in wildcard_keys(name) if wider != name)
    return frozenset(place for pair in pairs if pair[1] in names for place in pair)


def _refusals(listener: SettledListener, told: Sequence[Diagnostic]) -> list[Fault]:
    """On proxies that it shares, a listener can also lose to one of another Gateway."""
    lost = (found for found in _under(told, listener.written.path) if found.code is Code.CONFLICT)
    elsewhere = [Fault(PROTOCOL_CONFLICT if found.path[-1] == "port" else HOSTNAME_CONFLICT, found) for found in lost]
    return [listener.refusal] if listener.refusal else elsewhere


def _listener_status(db: Database, listener: SettledListener, told: Sequence[Diagnostic]) -> ListenerStatus:
    written, refusals = listener.written, _refusals(listener, told)
    conflicts = [fault for fault in refusals if fault.diagnostic.code is Code.CONFLICT]
    closed = [Fault(INVALID, fault.diagnostic) for fault in (*refusals, *listener.unresolved) if not listener.is_open]
    said = {fault.diagnostic for fault in listener.unresolved}
    conditions = [
        condition(ACCEPTED, refusals, (found for found in _under(told, written.path) if found not in said)),
        condition(RESOLVED_REFS, listener.unresolved),
        condition(PROGRAMMED, conflicts or closed),
        StatusCondition(CONFLICTED, "True", conflicts[0].reason, conflicts[0].diagnostic.text)
        if conflicts
        else StatusCondition(CONFLICTED, "False", "NoConflicts"),
    ]
    gateway = gateway_behind(db, written.meta.key)
    if gateway and written.protocol == "HTTPS" and (written.port, written.hostname) in _overlapping(db, gateway):
        message = "its host name overlaps another listener's; a request on the other's connection is answered 421"
        conditions.append(StatusCondition("OverlappingTLSConfig", "True", "OverlappingHostnames", message))
    return ListenerStatus(written.name, written.kinds, attached_count(db, listener.routing), tuple(conditions))


def _names(listeners: Iterable[ListenerStatus], name: str) -> list[str]:
    """Of the listeners for which a condition is false."""
    return [own.name for own in listeners if any((is_.type, is_.status) == (name, "False") for is_ in own.conditions)]


def _accepted(invalid: Sequence[str], has_valid: bool, told: Sequence[Diagnostic]) -> StatusCondition:
    notes = described(found for found in told if found.path[1:2] != ("listeners",) or not has_valid)
    if has_valid and not invalid:
        return StatusCondition(ACCEPTED, "True", ACCEPTED, notes)
    message = f"these listeners are not valid: {', '.join(invalid)}\n{notes}" if invalid else notes
    return StatusCondition(ACCEPTED, "True" if has_valid else "False", NOT_VALID, message.strip())


@query
def _attached_listener_sets(db: Database, key: ObjectKey) -> int:
    return sum(any(own.is_open for own in found) for owner, found in settled_listeners(db, key).items() if owner != key)


def _gateway_status(db: Database, gateway: Gateway) -> Status:
    key, told = gateway.meta.key, findings(db, gateway.meta.key)
    listeners = tuple(_listener_status(db, listener, told) for listener in listeners_of(db, key) or ())
    invalid, unresolved = _names(listeners, ACCEPTED), _names(listeners, RESOLVED_REFS)
    sets = _attached_listener_sets(db, key)
    accepted = _accepted(invalid, bool(sets) or len(invalid) < len(listeners), told)
    if (settled := settled_infrastructure(db, key)) and settled.faults:
        accepted = condition(ACCEPTED, settled.faults)
    reachable = reachability(db, key)
    resolved, programmed = condition(RESOLVED_REFS, ()), reachable.obstacle or condition(PROGRAMMED, ())
    if unresolved:
        message = f"these listeners name something that cannot be used: {', '.join(unresolved)}"
        resolved = StatusCondition(RESOLVED_REFS, "False", "ListenersNotResolved", message)
    if fault := client_certificate_fault(db, gateway):
        resolved = condition(RESOLVED_REFS, [fault])
    if accepted.status == "False":
        programmed = StatusCondition(PROGRAMMED, "False", INVALID, accepted.message)
    conditions = [accepted, resolved, programmed]
    if any(validation and validation.is_optional for _, validation in gateway.validations):
        message = "clients without a valid certificate are let in"
        conditions.append(StatusCondition("InsecureFrontendValidationMode", "True", "ConfigurationChanged", message))
    return Status(tuple(conditions), listeners, attached_listener_sets=sets, addresses=reachable.addresses)


@query
def _has_infrastructure_faults(db: Database, gateway: ObjectKey) -> bool:
    """Keeps a Gateway's new port from recomputing the status of all its ListenerSets."""
    return bool((settled := settled_infrastructure(db, gateway)) and settled.faults)


def _listener_set_status(db: Database, listener_set: ListenerSet) -> Status:
    told = findings(db, listener_set.meta.key)
    if (settled := listeners_of(db, listener_set.meta.key)) is None:
        faults = [Fault("NotAllowed", found) for found in _under(told, ("spec", "parentRef"))]
        return Status((condition(ACCEPTED, faults), condition(PROGRAMMED, faults)))
    listeners = tuple(_listener_status(db, listener, told) for listener in settled)
    invalid = _names(listeners, PROGRAMMED)
    accepted = _accepted(invalid, len(invalid) < len(listeners), told)
    unusable = StatusCondition(PROGRAMMED, "False", NOT_VALID, accepted.message)
    if _has_infrastructure_faults(db, listener_set.parent):
        accepted = StatusCondition(ACCEPTED, "False", "ParentNotAccepted", f"{listener_set.parent} is not accepted")
        unusable = StatusCondition(PROGRAMMED, "False", INVALID, accepted.message)
    return Status((accepted, condition(PROGRAMMED, ()) if accepted.status == "True" else unusable), listeners)


def _class_status(db: Database, gateway_class: GatewayClass) -> Status:
    report, reference = Report(gateway_class.meta.key), gateway_class.parameters
    is_unusable = reference and parameters(db, reference, report, is_of_class=True) is None
    faults = [Fault(INVALID_PARAMETERS, problem) for problem in report.diagnostics if is_unusable]
    return Status((condition(ACCEPTED, faults, findings(db, report.subject)),))


def _policy_conditions(db: Database, policy: BackendTlsPolicy, targets: list[Target]) -> tuple[StatusCondition, ...]:
    """For a Gateway that leads to these targets. The policy is accepted there if it holds for any of them."""
    lost = [fault for target in targets if (fault := backend_tls.target_fault(db, policy, target))]
    faults = [*(lost if len(lost) == len(targets) else ()), *backend_tls.validation_faults(db, policy)]
    unresolved = list(filter(None, ca_faults(db, policy).values()))
    notes = (found for found in findings(db, policy.meta.key) if found not in {own.diagnostic for own in unresolved})
    return condition(ACCEPTED, faults, notes), condition(RESOLVED_REFS, unresolved)


def _policy_status(db: Database, policy: BackendTlsPolicy) -> Status | None:
    parents = tuple(
        ParentStatus(ParentReference(key.group, key.kind, key.name, key.namespace), _policy_conditions(db, policy, own))
        for key, own in sorted(backend_tls.ancestors(db, policy).items())[:MOST_ANCESTORS]
    )
    return Status(parents=parents) if parents else None


@query
def status_of(db: Database, key: ObjectKey) -> Status | None:
    """None for an object that is not ours."""
    match db.get(BY_KIND[key.group_kind], key) if key.group == keys.GATEWAY_API else None:
        case Route() as route:
            return _route_status(db, route)
        case Gateway() as gateway if is_our_parent(db, key):
            return _gateway_status(db, gateway)
        case ListenerSet() as listener_set if is_our_parent(db, key):
            return _listener_set_status(db, listener_set)
        case BackendTlsPolicy() as policy:
            return _policy_status(db, policy)
        case GatewayClass(controller=controller) as gateway_class if controller == CONTROLLER:
            return _class_status(db, gateway_class)
    return None
