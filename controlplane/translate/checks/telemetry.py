"""Checks of Telemetries, and of the collectors that the mesh's providers send to."""

from collections.abc import Iterable

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.telemetry import Entry, Telemetry
from controlplane.config.mesh.mesh_config import MeshConfig
from controlplane.incremental import Database
from controlplane.model.proxy import PUBLIC
from controlplane.model.telemetry import BUILT_IN_LOG, BUILT_IN_METRICS
from controlplane.model.words import label_text
from controlplane.translate.checks import references
from controlplane.translate.proxies.clusters import service_called
from controlplane.translate.proxies.telemetry import collector_cluster
from controlplane.translate.registry.gateway_pods import target_selectors
from controlplane.translate.registry.telemetries import telemetries_for, telemetries_in
from controlplane.translate.tables import mesh_config, mesh_config_key

_PROVIDERS = ("data", "mesh", "extensionProviders")


def check_target(db: Database, telemetry: Telemetry, report: Report) -> None:
    namespace, target = telemetry.meta.namespace, telemetry.target
    note = "with a selector, a Telemetry in the root namespace applies only there" if telemetry.meta.is_in_root else ""
    references.check_gateways(db, target.gateways, ("spec", "targetRefs"), report)
    for selector in target_selectors(db, namespace, target):
        if not target.gateways:
            references.check_selector(db, selector, ("spec", "selector"), report, note)
        pods = references.pods_like(db, namespace, selector) if selector else ()
        for labels in sorted({selector, *(pod.labels for pod in pods)}, key=sorted):
            rivals = telemetries_in(db, namespace, labels)
            oldest = next(found for found in rivals if found.is_for_namespace == telemetry.is_for_namespace)
            if oldest != telemetry:
                what = f"pods with {label_text(selector)}" if selector else "the whole namespace"
                message = f"{oldest.meta.key} is also for {what}; it is older, and is used instead"
                report.add(Code.CONFLICT, ("spec",), message, "merge the two, or narrow their selectors")
                return


def _check_names(db: Database, entries: Iterable[Entry], known: list[str], sort: str, report: Report) -> None:
    for entry in entries:
        lost = "the entry" if set(entry.providers).isdisjoint(known) else "that name"
        for index, name in enumerate(entry.providers):
            if name not in known:
                message = f"the mesh's settings have no {sort} provider {name}; {lost} is left out"
                hint = f"name one of {', '.join(known)}, or add" if known else "add"
                path = (*entry.path, "providers", index, "name")
                report.add(
                    Code.MISSING_PROVIDER, path, message, f"{hint} it to extensionProviders", [mesh_config_key(db)]
                )


def check_providers(db: Database, telemetry: Telemetry, report: Report) -> None:
    mesh = mesh_config(db).telemetry
    wider = telemetries_for(db, telemetry.meta.namespace, frozenset())
    sorts = (
        ("logs", mesh.logs, mesh.default_logs, "access log", BUILT_IN_LOG),
        ("tracing", mesh.tracers, mesh.default_tracer, "opentelemetry", "NAME"),
        ("metrics", mesh.metrics, mesh.has_default_metrics, "prometheus", BUILT_IN_METRICS),
    )
    for attribute, providers, default, sort, example in sorts:
        entries = getattr(telemetry, attribute)
        _check_names(db, entries, [provider.name for provider in providers], sort, report)
        is_named = any(entry.providers for level in (*wider, telemetry) for entry in getattr(level, attribute))
        enabling = [entry for entry in entries if not getattr(entry, "is_disabled", False)]
        if enabling and not (default or is_named):
            message = f"neither this, a wider Telemetry nor the mesh's defaultProviders names any {sort} provider"
            hint = f"add providers: [{{name: {example}}}]"
            report.add(Code.NO_EFFECT, enabling[0].path, message, hint, [mesh_config_key(db)])


def check_collectors(db: Database, config: MeshConfig, report: Report) -> None:
    if report.subject != (key := mesh_config_key(db)):
        return
    for name, collector in config.telemetry.collectors.items():
        if collector_cluster(db, collector):
            continue
        host, cost = collector.host, f"the provider {name} gets nothing"
        if service_called(db, PUBLIC, host, key.namespace) is None:
            message = f"there is no Service {host} that every namespace sees; {cost}"
            absent = [references.source_of(host, key.namespace)]
            report.add(Code.MISSING_HOST, _PROVIDERS, message, "write its full name, and export it to all", absent)
        else:
            protocol = "HTTP" if collector.path else "gRPC"
            message = f"{host} has no {protocol} port {collector.port} to call; {cost}"
            report.add(Code.MISSING_PORT, _PROVIDERS, message, f"name the port {protocol.lower()}")
