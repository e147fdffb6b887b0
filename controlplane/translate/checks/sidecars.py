"""A Sidecar's selector, its rivals, the hosts that it imports, and its Secrets."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.sidecar import Imports, Sidecar, WrittenHost
from controlplane.config.keys import SERVICE
from controlplane.incremental import Database
from controlplane.model.proxy import Scope
from controlplane.model.words import label_text
from controlplane.translate.checks import expiry
from controlplane.translate.checks.gateways import absent_secrets, secret_hint
from controlplane.translate.checks.references import (
    any_of,
    check_destination,
    check_selector,
    missing_host_hint,
    pods_like,
    source_of,
)
from controlplane.translate.proxies.secret_access import namespaces_under, workloads_in
from controlplane.translate.proxies.sidecar import egress_scope
from controlplane.translate.registry.services import definitions, service_spelt
from controlplane.translate.registry.workloads import sidecar_for
from controlplane.translate.security.certificates import termination
from controlplane.translate.tables import settings


def _check_rivals(db: Database, sidecar: Sidecar, report: Report) -> None:
    namespace, selector = sidecar.meta.namespace, sidecar.selector
    pods = pods_like(db, namespace, selector) if selector else ()
    for labels in (selector, *(pod.labels for pod in pods)):
        if (used := sidecar_for(db, namespace, labels)) and used != sidecar:
            workloads = f"pods with {label_text(selector | used.selector)}" if selector else "the namespace"
            message = f"{used.meta.key} is also for {workloads}, and is used instead"
            report.add(
                Code.CONFLICT,
                ("spec", "workloadSelector"),
                message,
                "a workload has one Sidecar: merge the two, or narrow their selectors",
            )


def _imports_anything(db: Database, scope: Scope, imports: Imports, pattern: str) -> bool:
    named = (service for service in definitions(db, pattern) if service.visibility.includes(scope.namespace))
    return (
        any(imports.has_service(service.meta.namespace, pattern) for service in named)
        or any(egress_scope.imported_hosts(db, scope, *place) for place in egress_scope.namespaces_of(db, imports))
        or any(egress_scope.imported_rules(db, scope, *place) for place in egress_scope.rule_namespaces_of(db, imports))
    )


def _check_host(db: Database, sidecar: Sidecar, written: WrittenHost, report: Report) -> None:
    path, entry = written
    meta, pattern = sidecar.meta, entry.pattern
    is_habit = pattern == "*" and entry.namespace in (".", "*", meta.namespace, meta.naming.root_namespace)
    is_for_other_namespaces = meta.is_in_root and not sidecar.selector and entry.namespace == "."
    if entry.is_excluded or is_habit or is_for_other_namespaces:
        return
    if _imports_anything(db, Scope(meta.namespace), Imports.of([entry]).seen_from(meta.namespace), pattern):
        return
    home = meta.namespace if entry.namespace in (".", "*") else entry.namespace
    message = f"{entry.namespace}/{pattern} imports nothing"
    if meant := next(iter(definitions(db, pattern)), None) or service_spelt(db, pattern, home):
        is_visible = meant.visibility.includes(meta.namespace)
        hint = f"write {meant.meta.namespace}/{meant.host}" if is_visible else f"widen the exportTo of {meant.meta.key}"
        report.add(Code.MISSING_HOST, path, message, hint)
    else:
        source = any_of(SERVICE, home) if pattern == "*" else source_of(pattern, home)
        hint = (
            "correct the namespace, or export its Services"
            if pattern == "*"
            else missing_host_hint(db, pattern, meta.namespace)
        )
        report.add(Code.MISSING_HOST, path, message, hint, [source])


def check(db: Database, sidecar: Sidecar, report: Report) -> None:
    check_selector(db, sidecar.selector, ("spec", "workloadSelector"), report)
    _check_rivals(db, sidecar, report)
    for written in sidecar.hosts:
        _check_host(db, sidecar, written, report)
    if sidecar.outbound_policy and (via := sidecar.outbound_policy.via):
        scope = Scope(sidecar.meta.namespace, sidecar.selector)
        check_destination(db, [scope], via, (), "traffic to unknown hosts fails", report)


def _readers(db: Database, sidecar: Sidecar) -> set[tuple[str, str | None]]:
    """The namespaces and accounts of its sidecars. Its own namespace counts even while it has none."""
    found: set[tuple[str, str | None]] = {(sidecar.meta.namespace, None)}
    if not settings(db).reviews_secrets:
        return found
    for namespace in namespaces_under(db, sidecar):
        for pod in workloads_in(db, namespace):
            if pod.has_sidecar and sidecar_for(db, namespace, pod.labels) == sidecar:
                found.add((namespace, pod.account))
    return found


def check_ingress(db: Database, sidecar: Sidecar, report: Report) -> None:
    for ingress in sidecar.ingress:
        if (credential := ingress.credential) is None:
            continue
        path = ("spec", "ingress", ingress.position, "tls")
        for namespace, account in _readers(db, sidecar):
            expiry.check_credential(db, namespace, credential, path, report)
            for problem in termination(db, namespace, credential, account).problems:
                absent = absent_secrets(credential, namespace, problem)
                report.add(Code.MISSING_SECRET, path, problem, secret_hint(problem, "the workload's pods"), absent)
