"""What the gateway cannot serve of an Ingress, and what Ingresses and Istio's rules lose to each other."""

from collections import defaultdict

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.keys import POD, ObjectKey
from controlplane.config.kubernetes.ingress import SHARING_ANNOTATION, Ingress, IngressBackend
from controlplane.incremental import Database, query
from controlplane.model.balancer import ProviderName
from controlplane.model.scope import Scope
from controlplane.model.words import spelt
from controlplane.translate.checks.gateways import conflicts
from controlplane.translate.checks.workloads import any_of, picks_any
from controlplane.translate.frontends.ingress.hosts import fallback_of, hosts_of
from controlplane.translate.frontends.ingress.paths import (
    backend_port,
    backend_service,
    ingress_of,
    ingresses_of,
    provider_of_class,
)
from controlplane.translate.frontends.ingress.servers import SELECTOR, host_keeper
from controlplane.translate.frontends.ingress.standing import ingress_sites, plain_tables
from controlplane.translate.proxies.external_names import external_name_refusal
from controlplane.translate.registry.services import resolve
from controlplane.translate.routing.listeners import LostHost, merged_listeners
from controlplane.translate.tables import INGRESSES, settings

_DEFAULT_BACKEND = ("spec", "defaultBackend")


def _lost_host(db: Database, lost: LostHost) -> Diagnostic:
    field: FieldPath = lost.field
    if not field and (ingress := db.get(INGRESSES, lost.loser)):
        field = ingress.host_field("" if lost.name == "*" else lost.name)
    what = "every other host" if lost.name == "*" else lost.name
    message = f"{lost.winner} already serves {what} on port {lost.port}; here it is left out"
    return Diagnostic(Code.CONFLICT, lost.loser, field, message, "route a host by Ingresses or by VirtualServices")


@query
def _conflicts(db: Database) -> dict[ObjectKey, set[Diagnostic]]:
    found = defaultdict[ObjectKey, set[Diagnostic]](set)
    for site in ingress_sites(db) if ingresses_of(db, ProviderName.GATEWAY) else ():
        for key, diagnostics in conflicts(db, site).items():
            found[key].update(diagnostics)
        for lost in (
            *merged_listeners(db, site).lost_hosts,
            *(each for one in plain_tables(db, site) for each in one.losses),
        ):
            found[lost.loser].add(_lost_host(db, lost))
    return dict(found)


@query
def _conflicts_of(db: Database, key: ObjectKey) -> set[Diagnostic]:
    """Keeps one object's loss from re-running the findings of all."""
    return _conflicts(db).get(key, set())


def check_conflicts(db: Database, _: object, report: Report) -> None:
    report.diagnostics += _conflicts_of(db, report.subject)


def _check_default_backend(db: Database, ingress: Ingress, report: Report) -> None:
    owners = [ingress_of(route) for host in hosts_of(ingress) if (route := fallback_of(db, host))]
    if ingress.meta.key not in owners:
        report.add(Code.CONFLICT, _DEFAULT_BACKEND, f"{owners[0]} already has a default backend; this one is left out")


def _check_backend(db: Database, backend: IngressBackend, home: str, report: Report) -> None:
    if (service := backend_service(db, report.subject.namespace, backend)) is None:
        return
    path, port = (*backend.path, "service"), backend_port(service, backend)
    if not service.visibility.includes(home):
        message = f"{service.meta.key} is not exported to the gateway in {home}; its requests get 503"
        report.add(Code.MISSING_HOST, (*path, "name"), message)
    elif port and service.external_name:
        target = resolve(db, Scope(home, is_gateway=True), service.host)
        # Replicas of a gateway may differ in the labels that a DestinationRule selects by.
        scopes = (Scope(home, site.labels, is_gateway=True) for site in ingress_sites(db))
        if refusal := max(external_name_refusal(db, scope, service.host, port.number) for scope in scopes):
            hint = "name a Service that has pods or endpoints, in an Ingress of that Service's own namespace"
            report.add(Code.REFUSED, (*path, "name"), f"{refusal}; its requests get 503", hint)
        elif target and not target.port(port.number):
            message = f"{service.meta.key} stands for {target.host}, which has no port {port.number}"
            report.add(Code.MISSING_PORT, (*path, "port"), f"{message}; its requests get 503")


def check_ingress(db: Database, ingress: Ingress, report: Report) -> None:
    if provider_of_class(db, ingress.class_name) is not ProviderName.GATEWAY:
        return
    home = settings(db).namespace
    if not picks_any(db, home, SELECTOR):
        message = f"no gateway serves it: no pod in {home} has the labels {spelt(SELECTOR)}"
        report.add(Code.NO_PODS, ("spec",), message, absent=[any_of(POD, home)])
    if ingress.default_backend:
        _check_default_backend(db, ingress, report)
    for backend in ingress.backends:
        _check_backend(db, backend, home, report)
    for tls in ingress.tls:
        for host in tls.hosts:
            if keeper := host_keeper(db, ingress, host):
                message = f"{keeper} already serves {host}; the certificate is not used for it"
                hint = f"if that is meant, annotate it with {SHARING_ANNOTATION}: {ingress.meta.namespace}"
                report.add(Code.CONFLICT, ("spec", "tls", tls.position, "hosts"), message, hint)
