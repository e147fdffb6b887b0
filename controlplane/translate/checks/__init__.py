"""Diagnostics that depend on more than one object. Each object's are a query, which re-runs only for what it read."""

from collections.abc import Callable
from typing import Any

from controlplane.config.diagnostics import Diagnostic, ObjectKey, Report
from controlplane.incremental import Database, query
from controlplane.translate.checks import (
    authorization,
    balancers,
    destination_rules,
    gateways,
    ingress_gateway,
    node_proxy,
    peer_authentications,
    secrets,
    services,
    settings,
    shadowing,
    sidecars,
    tls_modes,
    virtual_services,
    workloads,
)
from controlplane.translate.tables import BY_KIND

_CHECKS: dict[str, tuple[Callable[[Database, Any, Report], None], ...]] = {
    "Service": (services.check_service, balancers.check_service, node_proxy.check_service),
    "Ingress": (balancers.check_ingress, ingress_gateway.check_ingress, ingress_gateway.check_conflicts),
    "ServiceEntry": (services.check_service_entry,),
    "WorkloadEntry": (services.check_workload_entry,),
    "Gateway": (workloads.check_gateway_selector, gateways.check_servers, ingress_gateway.check_conflicts),
    "VirtualService": (
        virtual_services.check,
        shadowing.check,
        gateways.check_connection_rules,
        ingress_gateway.check_conflicts,
    ),
    "DestinationRule": (destination_rules.check, secrets.check_origination, tls_modes.check),
    "Sidecar": (sidecars.check, secrets.check_ingress),
    "PeerAuthentication": (peer_authentications.check,),
    "AuthorizationPolicy": (authorization.check_policy,),
    "RequestAuthentication": (authorization.check_request_authentication,),
    "ConfigMap": (settings.check,),
}
CHECKED_KINDS = frozenset(_CHECKS)


@query
def findings(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    report, value = Report(key), db.get(BY_KIND[key.kind], key)
    for check in () if value is None else _CHECKS[key.kind]:
        check(db, value, report)
    # Checks walk sets, and replicas must still agree.
    return tuple(sorted(set(report.diagnostics), key=lambda each: (each.field, each.code, each.message, each.hint)))
