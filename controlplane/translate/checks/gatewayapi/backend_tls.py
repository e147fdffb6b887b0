"""Checks of a BackendTLSPolicy: the Gateways whose routes lead to its Services, and what keeps it from working."""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.gatewayapi.backend_tls_policy import CALLS_FAIL, BackendTlsPolicy, Target
from controlplane.config.gatewayapi.references import Fault
from controlplane.config.gatewayapi.route import Route
from controlplane.config.keys import GRPC_ROUTE, HTTP_ROUTE, PEER_AUTHENTICATION, SERVICE, TLS_ROUTE, ObjectKey
from controlplane.config.routing.listener import Traffic
from controlplane.incremental import Database, NestedIndex, query
from controlplane.translate.checks import hints
from controlplane.translate.checks.references import any_of, servers_of
from controlplane.translate.frontends.gatewayapi.backend_tls import ca_faults, oldest_by_section, policies_by_port
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, is_our_parent
from controlplane.translate.frontends.gatewayapi.grants import is_permitted
from controlplane.translate.frontends.gatewayapi.listeners import listeners_of
from controlplane.translate.routing.attachment import allows
from controlplane.translate.security.policies import passes_through_sidecar, peer_modes
from controlplane.translate.tables import BY_KIND, SERVICES, settings


class _Use(NamedTuple):
    """How routes lead to a Service. `routes` has only their kind and namespace, so that thousands count as one."""

    routes: ObjectKey
    parent: ObjectKey
    section: str
    listener_port: int
    port: int


def _uses(route: Route) -> set[tuple[tuple[ObjectKey, _Use], None]]:
    routes, refs = route.meta.key._replace(name=""), route.route_set.parent_refs
    return {
        ((backend.key, _Use(routes, ref.parent, ref.section, ref.port, backend.port)), None)
        for backend in route.backends
        for ref in refs
        if not ref.parent.is_a(SERVICE)
    }


_USES = NestedIndex([BY_KIND[kind] for kind in (HTTP_ROUTE, GRPC_ROUTE, TLS_ROUTE)], _uses)


@query
def _originates(db: Database, service: ObjectKey, use: _Use) -> bool:
    """Whether a listener of ours takes such routes, and does not pass their TLS through."""
    listeners = (listener.routing for listener in listeners_of(db, use.parent) or ())
    named = (own for own in listeners if use.section in ("", own.name) and use.listener_port in (0, own.port))
    takes = any(own.traffic is not Traffic.PASSTHROUGH and allows(db, own, use.routes) for own in named)
    return takes and is_permitted(db, use.routes, service)


def ancestors(db: Database, policy: BackendTlsPolicy) -> dict[ObjectKey, list[Target]]:
    """Our Gateways whose routes lead to a target. One with a port that does not exist counts as the whole Service."""
    found: dict[ObjectKey, list[Target]] = {}
    for target in policy.targets:
        port = _port_of(db, target)
        uses = (use for use in db.members(_USES, target.service) if port in (0, use.port))
        gateways = {gateway_behind(db, use.parent) for use in uses if _originates(db, target.service, use)}
        for gateway in filter(None, gateways):
            found.setdefault(gateway, []).append(target)
    return found


def _port_of(db: Database, target: Target) -> int:
    service = db.get(SERVICES, target.service) if target.section else None
    return next((port.number for port in (service.ports if service else ()) if port.name == target.section), 0)


def target_fault(db: Database, policy: BackendTlsPolicy, target: Target) -> Fault | None:
    def fault(reason: str, code: Code, message: str, hint: str, *absent: ObjectKey) -> Fault:
        return Fault(reason, Diagnostic(code, policy.meta.key, target.path, message, hint, absent))

    if (service := db.get(SERVICES, target.service)) is None:
        message, hint = f"there is no {target.service}", "create it, or correct the name"
        return fault("TargetNotFound", Code.MISSING_HOST, message, hint, target.service)
    if target.section and not _port_of(db, target):
        message = f"{target.service} has no TCP port named {target.section}; the target is left out"
        hint = f"it has {hints.listed(port.name for port in service.ports if port.name) or 'no named port'}"
        return fault("TargetNotFound", Code.MISSING_PORT, message, hint)
    if (winner := oldest_by_section(db, target.host)[target.section][0]) != policy.meta:
        message = f"{winner.key} has the same target, and is used instead since it is older"
        return fault("Conflicted", Code.CONFLICT, message, "delete one of the two, or give each a sectionName")
    return None


def validation_faults(db: Database, policy: BackendTlsPolicy) -> Iterator[Fault]:
    """Why it can verify no server at all."""
    yield from (Fault("Invalid", mistake) for mistake in policy.mistakes)
    faults = list(ca_faults(db, policy).values())
    if faults and all(faults):
        yield from (Fault("NoValidCACertificate", fault.diagnostic) for fault in faults if fault)
    elif not (policy.mistakes or policy.ca_certificates or settings(db).system_roots):
        path, hint = ("spec", "validation", "wellKnownCACertificates"), "name a CA in caCertificateRefs"
        message = f"the control plane knows no certificate authority; {CALLS_FAIL}"
        yield Fault("Invalid", Diagnostic(Code.MISSING_SECRET, policy.meta.key, path, message, hint))


@query
def _demands_mutual_tls(db: Database, key: ObjectKey, number: int) -> bool:
    service = db.get(SERVICES, key)
    return service is not None and any(
        passes_through_sidecar(db, server, port) and peer_modes(db, key.namespace, server.labels).on(port) == "STRICT"
        for server, port in servers_of(db, service, number)
    )


def _check_servers(db: Database, policy: BackendTlsPolicy, target: Target, report: Report) -> None:
    by_port, own = policies_by_port(db, target.host), _port_of(db, target)
    for port in sorted({use.port for use in db.members(_USES, target.service) if own in (0, use.port)}):
        if by_port.get(port, by_port.get(0)) == policy.meta.key and _demands_mutual_tls(db, target.service, port):
            message = f"servers of {target.host}:{port} have the PeerAuthentication mode STRICT; {CALLS_FAIL}"
            hint = "this TLS takes the place of the mesh's, so make that port PERMISSIVE with portLevelMtls"
            report.add(
                Code.TLS_MISMATCH, target.path, message, hint, [any_of(PEER_AUTHENTICATION, policy.meta.namespace)]
            )


def check(db: Database, policy: BackendTlsPolicy, report: Report) -> None:
    """Nothing is said of a policy whose Services only another controller's Gateways lead to."""
    parents = {use.parent for target in policy.targets for use in db.members(_USES, target.service)}
    if parents and all(is_our_parent(db, parent) is False for parent in parents):
        return
    report.diagnostics += policy.problems
    faults = (*validation_faults(db, policy), *ca_faults(db, policy).values())
    report.diagnostics += (fault.diagnostic for fault in faults if fault)
    unknown = sorted(parent for parent in parents if is_our_parent(db, parent) is None)
    used = {target for targets in ancestors(db, policy).values() for target in targets}
    for target in policy.targets:
        if fault := target_fault(db, policy, target):
            report.diagnostics.append(fault.diagnostic)
        elif target in used:
            _check_servers(db, policy, target, report)
        else:
            message = "no HTTPRoute, GRPCRoute or terminated TLSRoute of a Gateway leads to this target"
            hint = "for sidecars, and for other kinds of route, set tls in a DestinationRule"
            absent = [any_of(HTTP_ROUTE, policy.meta.namespace), *unknown]
            report.add(Code.NO_EFFECT, target.path, message, hint, absent)
