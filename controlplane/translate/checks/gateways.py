"""Checks of Gateways and of the route sets on gateways: what they lose, and what they name that cannot be used."""

import ipaddress
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.istio.gateway import Gateway, Server
from controlplane.config.keys import SECRET, SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.listener import Credential, SecretName
from controlplane.config.routing.route_set import MESH, BackendRef, RouteSet
from controlplane.incremental import Database, query
from controlplane.model.names import is_socket_path
from controlplane.model.proxy import Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.checks import expiry, hints
from controlplane.translate.checks.references import any_of, check_mesh_wide_selector
from controlplane.translate.proxies.external_names import external_name_refusal
from controlplane.translate.proxies.secret_access import accounts_of
from controlplane.translate.registry.endpoints import pod_traits
from controlplane.translate.registry.services import port_named, resolve
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways, services_selecting
from controlplane.translate.routing.inputs import attached_to, gateways_of, implicit_gateways, is_ours
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.selection import Loser, LossReason
from controlplane.translate.routing.virtual_hosts import contested_tables, mixed_tables
from controlplane.translate.security.certificates import access_hint, termination_without_keys
from controlplane.translate.tables import SERVICES, settings


def _diagnostics(db: Database, loser: Loser) -> Iterator[Diagnostic]:
    assert loser.listener
    source, winner, listener = loser.source, loser.winner, loser.listener
    keys = [source.key]
    if loser.reason is LossReason.PORT_TAKEN:
        source, hint = listener.source("port"), "give each protocol a port of its own"
        message = f"{winner} already uses this port for {loser.name}; the server is left out"
        if listener.is_implicit:
            message = f"{winner} already uses port {listener.port} for {loser.name}; nothing is served there"
        if listener.is_implicit and not listener.has_tls:  # It stands for every route set of its parent.
            keys = [attachment.meta.key for attachment in attached_to(db, listener.parent)]
    elif loser.reason is LossReason.SNI_TAKEN:
        message = f"{winner} already serves the TLS name {loser.name} on port {listener.port}; here it is left out"
        hint = "serve each name on a port from one place"
        if source == listener.source():
            source = listener.source("hostname" if listener.is_isolated else "hosts")
        elif source.key == winner:  # Within one route set, a later rule for the same connections is a fallback.
            return
    elif loser.reason is LossReason.HOST_TAKEN:
        what = "every other host" if loser.name == "*" else loser.name
        message = f"{winner} already serves {what} on port {listener.port}; here it is left out"
        hint = "route a host by Ingresses or by VirtualServices"
        if listener.is_isolated:
            hint = "route a host by the objects of one API"
    else:
        message, hint = f"{winner} already routes port {listener.port} of {listener.parent}", "give each its own port"
    yield from (Diagnostic(Code.CONFLICT, key, source.path, message, hint) for key in keys)


@query
def _conflicts(db: Database, workload: GatewayWorkload | None) -> dict[ObjectKey, set[Diagnostic]]:
    """On one gateway, or with None on all that open implicit listeners."""
    losers: list[Loser] = []
    if workload:
        losers += (lost for lost in merged_listeners(db, workload).losers if lost.reason is not LossReason.HOST_TAKEN)
        mixed = (lost for table in mixed_tables(db, workload) for lost in table.losers)
        losers += (lost for lost in mixed if lost.listener and lost.listener.is_isolated)
    else:
        for gateway in implicit_gateways(db):
            losers += merged_listeners(db, gateway).losers
            losers += (loser for table in contested_tables(db, gateway) for loser in table.losers)
    found = defaultdict[ObjectKey, set[Diagnostic]](set)
    for diagnostic in (diagnostic for loser in losers for diagnostic in _diagnostics(db, loser)):
        found[diagnostic.subject].add(diagnostic)
    return dict(found)


@query
def _conflicts_near(db: Database, parent: ObjectKey | None) -> dict[ObjectKey, set[Diagnostic]]:
    """On all of a parent's gateways. Keeps a rollout, which changes its pods' labels, from re-running any check."""
    found = defaultdict[ObjectKey, set[Diagnostic]](set)
    for workload in gateways_of(db, parent) if parent else [None]:
        for key, diagnostics in _conflicts(db, workload).items():
            found[key] |= diagnostics
    return dict(found)


@query
def _conflicts_of(db: Database, parent: ObjectKey | None, key: ObjectKey) -> set[Diagnostic]:
    """Keeps one object's loss from re-running the checks of all."""
    return _conflicts_near(db, parent).get(key, set())


def report_conflicts(db: Database, parents: Iterable[ObjectKey], report: Report) -> None:
    """What the report's subject loses on the gateways of these parents, and to any implicit listener."""
    for parent in (None, *parents):
        report.diagnostics += _conflicts_of(db, parent, report.subject)


@query
def gateway_namespaces(db: Database, parent: ObjectKey) -> frozenset[str]:
    """Keeps a gateway's rollout, which changes its pods' labels, from re-running the checks of every backend."""
    return frozenset(workload.namespace for workload in gateways_of(db, parent))


def check_backend(db: Database, ref: BackendRef, parent: ObjectKey, report: Report) -> None:
    if (service := db.get(SERVICES, ref.service)) is None:
        return
    for home in gateway_namespaces(db, parent):
        if not service.visibility.includes(home):
            message = f"{ref.service} is not exported to the gateway in {home}; its requests get 503"
            report.add(
                Code.MISSING_HOST, (*ref.path, "name"), message, f"add {home} to the Service's exportTo annotation"
            )
        elif service.external_name and (port := port_named(service, ref.port)):
            target = resolve(db, Scope(home, is_gateway=True), service.host)
            # Replicas of a gateway may differ in the labels that a backend policy selects by.
            scopes = (Scope(home, workload.labels, is_gateway=True) for workload in gateways_of(db, parent))
            if refusal := max(external_name_refusal(db, scope, service.host, port.number) for scope in scopes):
                hint = "name a Service that has pods or endpoints, from that Service's own namespace"
                report.add(Code.REFUSED, (*ref.path, "name"), f"{refusal}; its requests get 503", hint)
            elif target and not target.port(port.number):
                message = f"{ref.service} stands for {target.host}, which has no port {port.number}"
                report.add(
                    Code.MISSING_PORT,
                    (*ref.path, "port"),
                    f"{message}; its requests get 503",
                    f"use one of {[own.number for own in target.ports]} in both",
                )


def check_route_set(db: Database, route_set: RouteSet, report: Report) -> None:
    parents = [parent for parent in route_set.parents if parent != MESH]
    report_conflicts(db, parents, report)
    if route_set.backend_refs and is_ours(db, route_set.meta.key):
        for ref, parent in itertools.product(route_set.backend_refs, parents):
            check_backend(db, ref, parent, report)


def _check_socket(server: Server, workloads: Iterable[GatewayWorkload], report: Report) -> None:
    for port in {dict(workload.target_ports).get(server.port, server.port) for workload in workloads} & PROXY_OWN:
        message = f"port {port} is the proxy's own; the server is left out unless a Service maps it to another"
        report.add(Code.RESERVED_PORT, (*server.path, "port", "number"), message, "use another number")
    if server.bind and not is_socket_path(server.bind) and not ipaddress.ip_address(server.bind).is_loopback:
        message = f"the server is left out on every gateway pod whose address is not {server.bind}"
        report.add(Code.NO_EFFECT, (*server.path, "bind"), message, "leave out bind")


def _is_on_host(pod: Pod) -> bool:
    return pod.is_on_host


@query
def _exposed_ports(db: Database, workload: GatewayWorkload) -> frozenset[int] | None:
    """The numbers that a server may have. None if clients reach the pods by other means than a Service's ports."""
    services = services_selecting(db, workload.namespace, workload.labels)
    if not services or any(service.is_headless for service in services):
        return None
    if True in pod_traits(db, workload.namespace, workload.labels, _is_on_host):
        return None
    numbers = (number for service in services for port in service.ports for number in (port.number, port.target))
    return frozenset(itertools.chain((number for number in numbers if isinstance(number, int)), *workload.target_ports))


def _check_exposure(db: Database, gateway: Gateway, report: Report) -> None:
    workloads = selected_gateways(db, gateway.selector)
    for server in gateway.servers:
        is_translated = any(server.port in dict(workload.target_ports) for workload in workloads)
        if server.bind or server.port in PROXY_OWN or is_translated or not workloads:
            continue
        exposed = [_exposed_ports(db, workload) for workload in workloads]
        if all(ports is not None and server.port not in ports for ports in exposed):
            known = sorted({port for workload in workloads for port, _ in workload.target_ports} - PROXY_OWN)
            message = f"no Service of the gateway's pods has port {server.port}, so clients cannot reach this server"
            hint = "add the port to the gateway's Service" + (
                f", or use {hints.listed(map(str, known))}" if known else ""
            )
            absent = sorted({any_of(SERVICE, workload.namespace) for workload in workloads})
            report.add(Code.UNEXPOSED_PORT, (*server.path, "port", "number"), message, hint, absent)


def secret_hint(problem: str, reader: str) -> str:
    """What to do about a problem that `termination` or `origination` has with a Secret."""
    if problem.startswith("Kubernetes"):
        return "if this lasts, see whether the control plane may create SubjectAccessReviews"
    if " cannot " in problem:
        return "give it PEM entries: tls.crt and tls.key for a certificate, and ca.crt to verify peers"
    return access_hint(problem) or f"the Secret belongs in the namespace of {reader}"


def absent_secrets(credential: Credential, namespace: str, problem: str) -> list[ObjectKey]:
    names = (source.name for source in (*credential.certificates, credential.roots) if isinstance(source, SecretName))
    return [key for name in names if problem == f"there is no {(key := SECRET.key(namespace, name))}"]


def _check_secrets(db: Database, server: Server, namespace: str, account: str | None, report: Report) -> None:
    if server.credential:
        found = termination_without_keys(db, namespace, server.credential, account)
        path = (*server.path, "tls", server.credential_field)
        cost = "the other certificate is used" if found.tls else "the server is left out"
        if found.tls:
            expiry.check_credential(db, namespace, server.credential, path, report)
        for problem in found.problems:
            absent = absent_secrets(server.credential, namespace, problem)
            hint = secret_hint(problem, "the gateway's pods")
            report.add(Code.MISSING_SECRET, path, f"{problem}; {cost}", hint, absent)


def _check_expiry_without_pods(db: Database, gateway: Gateway, report: Report) -> None:
    """Files seldom hold the gateway's pods, which as a rule are beside the Gateway or in the mesh's namespace."""
    for server, namespace in itertools.product(gateway.servers, {gateway.meta.namespace, settings(db).namespace}):
        if server.credential:
            path = (*server.path, "tls", server.credential_field)
            expiry.check_credential(db, namespace, server.credential, path, report)


def check_gateway(db: Database, gateway: Gateway, report: Report) -> None:
    namespaces = {workload.namespace for workload in selected_gateways(db, gateway.selector)}
    if not namespaces:  # A proxy with a bootstrap of its own is a gateway without its pod being marked as one.
        check_mesh_wide_selector(db, gateway.selector, report)
        if settings(db).derives_endpoints:  # A status must not tell of another namespace's Secrets.
            _check_expiry_without_pods(db, gateway, report)
    for server in gateway.servers:
        _check_socket(server, gateways_of(db, gateway.meta.key), report)
        for namespace in namespaces:
            for account in accounts_of(db, namespace, gateway.selector, True):
                _check_secrets(db, server, namespace, account, report)
    _check_exposure(db, gateway, report)
    report_conflicts(db, [gateway.meta.key], report)
