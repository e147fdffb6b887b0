"""Diagnostics that depend on more than one object. Each object's are a query, which re-runs only for what it read."""

from controlplane.config import keys
from controlplane.config.diagnostics import Diagnostic, Report
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kinds import CONFIG_MAPS, kind_of
from controlplane.incremental import Database, query
from controlplane.translate.checks import (
    authorization,
    balancers,
    destination_rules,
    expiry,
    gateways,
    names,
    ports,
    proxy_configs,
    rate_limits,
    references,
    services,
    shadowing,
    sidecars,
    telemetry,
    virtual_services,
)
from controlplane.translate.checks.gatewayapi import backend_tls, listeners, proxies, routes
from controlplane.translate.frontends import Check
from controlplane.translate.routing.inputs import FRONT_ENDS, ROUTE_KINDS, route_set_at
from controlplane.translate.tables import BY_KIND

_CHECKS: dict[GroupKind, tuple[Check, ...]] = {
    keys.SERVICE: (services.check_service, ports.check_service, balancers.check_service),
    keys.SERVICE_ENTRY: (services.check_service_entry,),
    keys.WORKLOAD_ENTRY: (services.check_workload_entry,),
    keys.GATEWAY: (gateways.check_gateway, proxy_configs.check_gateway),
    keys.PROXY_CONFIG: (proxy_configs.check,),
    keys.TELEMETRY: (telemetry.check_target, telemetry.check_providers),
    keys.VIRTUAL_SERVICE: (virtual_services.check,),
    keys.DESTINATION_RULE: destination_rules.CHECKS,
    keys.SIDECAR: (sidecars.check, sidecars.check_ingress),
    keys.PEER_AUTHENTICATION: (authorization.check_peer_authentication,),
    keys.AUTHORIZATION_POLICY: (authorization.check_policy, names.check_sources),
    keys.REQUEST_AUTHENTICATION: (authorization.check_request_authentication,),
    keys.RATE_LIMIT: (rate_limits.check,),
    keys.GATEWAY_CLASS: (listeners.check_class,),
    keys.KUBERNETES_GATEWAY: (listeners.check_gateway, proxies.check_gateway),
    keys.BACKEND_TLS_POLICY: (backend_tls.check,),
    keys.LISTENER_SET: (listeners.check_listener_set,),
    **{name: (routes.check,) for name, kind in ROUTE_KINDS.items() if kind.has_parent_refs},
    keys.CONFIG_MAP: (references.check_settings, telemetry.check_collectors),
}
_ROUTE_SET_CHECKS = (gateways.check_route_set, shadowing.check, balancers.check_routes, expiry.check_route_set)
_ALL_CHECKS = (_CHECKS, *(front_end.checks for front_end in FRONT_ENDS))
_CHECKED_KINDS = frozenset(ROUTE_KINDS).union(*_ALL_CHECKS)


def has_checks(key: ObjectKey) -> bool:
    return key.group_kind in _CHECKED_KINDS and kind_of(key) is not CONFIG_MAPS


@query
def findings(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    report, kind = Report(key), key.group_kind
    if (value := db.get(BY_KIND[kind], key)) is None:
        return ()
    for checks in _ALL_CHECKS:
        for check in checks.get(kind, ()):
            check(db, value, report)
    if (route_set := route_set_at(db, key)) and not ROUTE_KINDS[kind].has_parent_refs:
        for check in _ROUTE_SET_CHECKS:
            check(db, route_set, report)
    # Checks walk sets, and replicas must still agree on the order.
    ordered = sorted(
        report.diagnostics, key=lambda found: (found.field, found.code, found.message, found.hint, found.absent)
    )
    return tuple({found.problem: found for found in ordered}.values())
