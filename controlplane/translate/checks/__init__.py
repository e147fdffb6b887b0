"""Diagnostics that depend on more than one object. Each object's are a query, which re-runs only for what it read."""

from collections.abc import Callable
from typing import Any

from controlplane.config.diagnostics import Diagnostic, Report
from controlplane.config.keys import (
    AUTHORIZATION_POLICY,
    CONFIG_MAP,
    DESTINATION_RULE,
    GATEWAY,
    INGRESS,
    PEER_AUTHENTICATION,
    REQUEST_AUTHENTICATION,
    SERVICE,
    SERVICE_ENTRY,
    SIDECAR,
    VIRTUAL_SERVICE,
    WORKLOAD_ENTRY,
    GroupKind,
    ObjectKey,
)
from controlplane.incremental import Database, query
from controlplane.translate.checks import (
    authorization,
    balancers,
    destination_rules,
    gateways,
    ingress_gateway,
    node_proxy,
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

_CHECKS: dict[GroupKind, tuple[Callable[[Database, Any, Report], None], ...]] = {
    SERVICE: (services.check_service, balancers.check_service, node_proxy.check_service),
    INGRESS: (balancers.check_ingress, ingress_gateway.check_ingress, ingress_gateway.check_conflicts),
    SERVICE_ENTRY: (services.check_service_entry,),
    WORKLOAD_ENTRY: (services.check_workload_entry,),
    GATEWAY: (workloads.check_gateway_selector, gateways.check_servers, ingress_gateway.check_conflicts),
    VIRTUAL_SERVICE: (
        virtual_services.check,
        shadowing.check,
        gateways.check_connection_rules,
        ingress_gateway.check_conflicts,
    ),
    DESTINATION_RULE: (destination_rules.check, secrets.check_origination, tls_modes.check),
    SIDECAR: (sidecars.check, secrets.check_ingress),
    PEER_AUTHENTICATION: (authorization.check_peer_authentication,),
    AUTHORIZATION_POLICY: (authorization.check_policy,),
    REQUEST_AUTHENTICATION: (authorization.check_request_authentication,),
    CONFIG_MAP: (settings.check,),
}


def has_checks(key: ObjectKey) -> bool:
    return key.group_kind in _CHECKS


@query
def findings(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    report, value = Report(key), db.get(BY_KIND[key.group_kind], key)
    for check in () if value is None else _CHECKS[key.group_kind]:
        check(db, value, report)
    # Checks walk sets, and replicas must still agree.
    return tuple(sorted(set(report.diagnostics), key=lambda each: (each.field, each.code, each.message, each.hint)))
