"""Diagnostics that depend on more than one object. Each object's are a query, which re-runs only for what it read."""

from controlplane.config.diagnostics import Diagnostic, Report
from controlplane.config.keys import (
    AUTHORIZATION_POLICY,
    CONFIG_MAP,
    DESTINATION_RULE,
    GATEWAY,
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
    references,
    services,
    shadowing,
    sidecars,
    virtual_services,
)
from controlplane.translate.frontends import Check
from controlplane.translate.routing.inputs import FRONT_ENDS, ROUTE_KINDS, route_set_at
from controlplane.translate.tables import BY_KIND

_CHECKS: dict[GroupKind, tuple[Check, ...]] = {
    SERVICE: (services.check_service, balancers.check_service, balancers.check_node_service),
    SERVICE_ENTRY: (services.check_service_entry,),
    WORKLOAD_ENTRY: (services.check_workload_entry,),
    GATEWAY: (gateways.check_gateway,),
    VIRTUAL_SERVICE: (virtual_services.check,),
    DESTINATION_RULE: (destination_rules.check, destination_rules.check_origination, destination_rules.check_tls_modes),
    SIDECAR: (sidecars.check, sidecars.check_ingress),
    PEER_AUTHENTICATION: (authorization.check_peer_authentication,),
    AUTHORIZATION_POLICY: (authorization.check_policy,),
    REQUEST_AUTHENTICATION: (authorization.check_request_authentication,),
    CONFIG_MAP: (references.check_settings,),
}
_ROUTE_SET_CHECKS = (gateways.check_route_set, shadowing.check, balancers.check_routes)


def has_checks(key: ObjectKey) -> bool:
    return key.group_kind in _CHECKS or key.group_kind in ROUTE_KINDS


@query
def findings(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    report, kind = Report(key), key.group_kind
    if (value := db.get(BY_KIND[kind], key)) is None:
        return ()
    for checks in (_CHECKS, *(front_end.checks for front_end in FRONT_ENDS)):
        for check in checks.get(kind, ()):
            check(db, value, report)
    if route_set := route_set_at(db, key):
        for check in _ROUTE_SET_CHECKS:
            check(db, route_set, report)
    # Checks walk sets, and replicas must still agree.
    return tuple(
        sorted(set(report.diagnostics), key=lambda found: (found.field, found.code, found.message, found.hint))
    )
