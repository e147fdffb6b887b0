"""AuthorizationPolicies, RequestAuthentications, and the mesh's settings that they depend on."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.authorization_policy import DENIES_MATCHES, AuthorizationPolicy, rule_position
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.istio.request_authentication import REFUSES_TOKENS, RequestAuthentication
from controlplane.config.keys import POD
from controlplane.config.mesh.mesh_config import JWKS_ROOTS
from controlplane.incremental import Database
from controlplane.model.access_rule import HTTP_ONLY, AccessRule, Attribute
from controlplane.translate.checks import istio_gateways, no_proxy
from controlplane.translate.checks.hosts import report_missing_host
from controlplane.translate.checks.workload_ports import check_workload_port, workload_ports
from controlplane.translate.checks.workloads import (
    any_of,
    check_mesh_wide_selector,
    check_selector,
    picks_any,
    with_servers,
)
from controlplane.translate.mesh_settings import authorizer_named, jwks_roots, mesh_config_key
from controlplane.translate.proxies.providers import service_called
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.security.authorization import authorizer_cluster
from controlplane.translate.tables import settings

_Policy = AuthorizationPolicy | RequestAuthentication


def _namespaces(db: Database, policy: _Policy) -> tuple[str, ...]:
    return with_servers(db, policy.meta.namespace) if policy.target.is_mesh_wide else (policy.meta.namespace,)


def _check_target(db: Database, policy: _Policy, report: Report) -> None:
    target, namespace = policy.target, policy.meta.namespace
    for name in target.gateways:
        if not picks_any(db, namespace, frozenset({(GATEWAY_NAME_LABEL, name)})):
            message = f"no pod in this namespace has the label {GATEWAY_NAME_LABEL}={name}"
            report.add(Code.MISSING_GATEWAY, ("spec",), message, "use a selector", [any_of(POD, namespace)])
    for selector in () if target.gateways else target.selectors:
        if target.is_mesh_wide:
            check_mesh_wide_selector(db, selector, report)
        else:
            check_selector(db, selector, ("spec", "selector"), report)
    no_proxy.check(db, policy, report)
    istio_gateways.check(db, policy, report)


def _check_provider(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    path, authorizer = ("spec", "provider", "name"), authorizer_named(db, policy.provider)
    scope, settings_key = namespace_scope(db, policy.meta.namespace), mesh_config_key(db)
    if authorizer is None:
        message = f"there is no provider {policy.provider}; {DENIES_MATCHES}"
        report.add(
            Code.MISSING_PROVIDER, path, message, f"add it to extensionProviders in {settings_key}", [settings_key]
        )
    elif service_called(db, scope, authorizer.host, settings(db).namespace) is None:
        report_missing_host(db, scope, authorizer.host, path, report, DENIES_MATCHES)
    elif authorizer_cluster(db, scope, authorizer) is None:
        protocol = "gRPC" if authorizer.is_grpc else "HTTP"
        message = f"{authorizer.host} has no {protocol} port {authorizer.port} to call; {DENIES_MATCHES}"
        hint = f"name the port {protocol.lower()}, in a Service that has endpoints and is not balanced by PASSTHROUGH"
        report.add(Code.MISSING_PORT, path, message, hint)


def _part_for_http(rule: AccessRule) -> AccessRule:
    """The operations that are written with a condition that TCP lacks."""
    if any(each.attribute in HTTP_ONLY for group in rule.sources for each in group):
        return rule
    operations = (group for group in rule.operations if any(each.attribute in HTTP_ONLY for each in group))
    return AccessRule(rule.name, rule.sources, tuple(operations))


def _named_ports(rule: AccessRule) -> set[int]:
    conditions = (each for group in rule.operations for each in group if each.attribute is Attribute.PORT)
    return {int(value) for each in conditions for value in each.values}


def _check_ports(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    authorizer = authorizer_named(db, policy.provider) if policy.provider else None
    refuses = not policy.is_dry_run and (policy.action == "DENY" or (authorizer and not authorizer.is_grpc))
    for rule in policy.rules:
        for_http, named = _part_for_http(rule), _named_ports(rule)
        if not (named or (refuses and for_http.operations)):
            continue
        path, selectors = ("spec", "rules", rule_position(rule)), policy.target.selectors
        workloads = [workload_ports(db, each, selector) for each in _namespaces(db, policy) for selector in selectors]
        for port in named:
            check_workload_port(port, workloads, path, report)
        blocked = sorted({port for each in workloads for port in each.opaque if for_http.may_match_port(port)})
        if refuses and blocked:
            listed = ", ".join(map(str, blocked[:10])) + (" and more" if blocked[10:] else "")
            message = f"on TCP the rule's HTTP conditions do not count, so it also refuses connections to port {listed}"
            report.add(Code.DENIES_TCP, path, message, "list the HTTP ports under operation.ports")


def check_policy(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    _check_target(db, policy, report)
    _check_ports(db, policy, report)
    if policy.provider:
        _check_provider(db, policy, report)


def check_request_authentication(db: Database, policy: RequestAuthentication, report: Report) -> None:
    _check_target(db, policy, report)
    for rule in policy.rules:
        if rule.uri and rule.uri.is_https and not jwks_roots(db):
            message = f"the control plane knows no certificate authority to verify this with; {REFUSES_TOKENS}"
            hint = f"put one under {JWKS_ROOTS} in {mesh_config_key(db)}"
            report.add(Code.NO_EFFECT, ("spec", "jwtRules", rule.position, "jwksUri"), message, hint)
