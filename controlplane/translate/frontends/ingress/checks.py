"""What an Ingress names that does not exist, and what it loses to other Ingresses."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import POD, SECRET, SERVICE
from controlplane.config.kubernetes.ingress import SHARING_ANNOTATION, Ingress, IngressBackend, IngressPath, IngressTls
from controlplane.incremental import Database
from controlplane.model.balancer import ProviderName
from controlplane.model.paths import normalized, resolved
from controlplane.model.words import label_text
from controlplane.translate.frontends.ingress import paths
from controlplane.translate.frontends.ingress.gateway import SELECTOR, fallback_of, host_owner, hosts_of
from controlplane.translate.frontends.ingress.paths import HostGroup, LostPath
from controlplane.translate.registry.endpoints import picks_any
from controlplane.translate.registry.services import port_named
from controlplane.translate.tables import SECRETS, SERVICES, settings


def _check_backend(db: Database, backend: IngressBackend, report: Report) -> None:
    key, path = SERVICE.key(report.subject.namespace, backend.service), (*backend.path, "service")
    if (service := db.get(SERVICES, key)) is None:
        report.add(Code.MISSING_HOST, (*path, "name"), f"there is no {key}; its requests get 503", absent=[key])
    elif port_named(service, backend.port) is None:
        ports = ", ".join(f"{port.number} ({port.name})" if port.name else str(port.number) for port in service.ports)
        message = f"{key} has no TCP port {backend.port}; its requests get 503"
        report.add(Code.MISSING_PORT, (*path, "port"), message, f"it has {ports or 'none'}")


def _check_secret(db: Database, tls: IngressTls, report: Report) -> None:
    key, field = SECRET.key(report.subject.namespace, tls.secret), ("spec", "tls", tls.position, "secretName")
    if (secret := db.get(SECRETS, key)) is None:
        report.add(Code.MISSING_SECRET, field, f"there is no {key}; the certificate is left out", absent=[key])
    elif isinstance(secret.key_pair, str):
        report.add(Code.MISSING_SECRET, field, f"{key} cannot be used: {secret.key_pair}")


def _sharing_hint(report: Report) -> str:
    return f"if that is meant, annotate it with {SHARING_ANNOTATION}: {report.subject.namespace}"


def _report_lost_path(lost: LostPath, report: Report) -> None:
    if lost.winner == lost.loser:
        report.add(Code.SHADOWED_RULE, lost.field, "an earlier path of this host is the same")
    elif lost.could_share:
        message = f"{lost.winner} already serves these requests; the path is left out"
        report.add(Code.CONFLICT, lost.field, message, _sharing_hint(report))
    else:
        report.add(Code.CONFLICT, lost.field, f"{lost.winner} already has this path of the host; here it is left out")


def _check_path(path: IngressPath, is_gateway: bool, report: Report) -> None:
    proxy, normalise = ("the gateway", normalized) if is_gateway else ("HAProxy", resolved)
    match = path.match.escaped if is_gateway else path.match
    text = f"{match.text or '/'}{'x' if match.kind == 'prefix' else ''}"
    if normalise(text) != text:
        message = f"{proxy} normalises the path of a request first, so none has this one"
        report.add(Code.NO_EFFECT, (*path.field, "path"), message, f"write {normalise(path.match.text)}")


def _check_on_gateway(db: Database, ingress: Ingress, report: Report) -> None:
    if not picks_any(db, home := settings(db).namespace, SELECTOR):
        message = f"no gateway serves it: no pod in {home} has the labels {label_text(SELECTOR)}"
        report.add(Code.NO_PODS, ("spec",), message, absent=[POD.key(home, "")])
    if ingress.default_backend:
        owners = [paths.ingress_of(route) for host in hosts_of(ingress) if (route := fallback_of(db, host))]
        if ingress.meta.key not in owners:
            message = f"{owners[0]} already has a default backend; this one is left out"
            report.add(Code.CONFLICT, ("spec", "defaultBackend"), message)
    for tls in ingress.tls:
        for host in tls.hosts:
            if owner := host_owner(db, ingress, host):
                message = f"{owner} already serves {host}; the certificate is not used for it"
                report.add(Code.CONFLICT, ("spec", "tls", tls.position, "hosts"), message, _sharing_hint(report))


def check(db: Database, ingress: Ingress, report: Report) -> None:
    if (provider := paths.provider_of_class(db, ingress.class_name)) is None:
        return
    report.diagnostics += ingress.problems
    for backend in ingress.backends:
        if backend.service:
            _check_backend(db, backend, report)
    for tls in ingress.tls:
        _check_secret(db, tls, report)
    for path in ingress.paths:
        _check_path(path, provider is ProviderName.GATEWAY, report)
    for host in ingress.hosts:
        for lost in paths.joined_paths(db, HostGroup.of(ingress.meta.key, provider, host)).losses:
            if lost.loser == ingress.meta.key:
                _report_lost_path(lost, report)
    if provider is ProviderName.GATEWAY:
        _check_on_gateway(db, ingress, report)
