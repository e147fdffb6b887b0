"""A Sidecar's selector, its rivals, and the hosts that it imports."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.sidecar import Imports, Sidecar, WrittenHost
from controlplane.config.keys import SERVICE
from controlplane.incremental import Database
from controlplane.model.scope import Scope
from controlplane.model.words import spelt
from controlplane.translate.checks.hosts import check_destination, source_of
from controlplane.translate.checks.workloads import any_of, check_selector, pods_like
from controlplane.translate.proxies.sidecar.egress_scope import (
    imported_hosts,
    imported_rules,
    namespaces_of,
    rule_namespaces_of,
)
from controlplane.translate.registry.services import definitions, service_spelt
from controlplane.translate.registry.sidecars import sidecar_for


def _check_rivals(db: Database, sidecar: Sidecar, report: Report) -> None:
    namespace, selector = sidecar.meta.namespace, sidecar.selector
    pods = pods_like(db, namespace, selector) if selector else ()
    for labels in (selector, *(pod.labels for pod in pods)):
        if (used := sidecar_for(db, namespace, labels)) and used != sidecar:
            workloads = f"pods with {spelt(selector | used.selector)}" if selector else "the namespace"
            message = f"{used.meta.key} is also for {workloads}, and is used instead"
            report.add(Code.CONFLICT, ("spec", "workloadSelector"), message, "a workload has one Sidecar")


def _imports_anything(db: Database, scope: Scope, imports: Imports, pattern: str) -> bool:
    named = (each for each in definitions(db, pattern) if each.visibility.includes(scope.namespace))
    return (
        any(imports.has_service(each.meta.namespace, pattern) for each in named)
        or any(imported_hosts(db, scope, *place) for place in namespaces_of(db, imports))
        or any(imported_rules(db, scope, *place) for place in rule_namespaces_of(db, imports))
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
        report.add(Code.MISSING_HOST, path, message, absent=[source])


def check(db: Database, sidecar: Sidecar, report: Report) -> None:
    check_selector(db, sidecar.selector, ("spec", "workloadSelector"), report)
    _check_rivals(db, sidecar, report)
    for written in sidecar.hosts:
        _check_host(db, sidecar, written, report)
    if sidecar.outbound_policy and (via := sidecar.outbound_policy.via):
        scope = Scope(sidecar.meta.namespace, sidecar.selector)
        check_destination(db, [scope], via, (), "traffic to unknown hosts fails", report)
