"""Diagnostics of security policies and mesh settings that depend on other objects."""

from controlplane.config.authorization_policy import DENIES_MATCHES, AuthorizationPolicy
from controlplane.config.diagnostics import Code, Report
from controlplane.config.mesh_config import JWKS_ROOTS
from controlplane.config.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.request_authentication import REFUSES_TOKENS, RequestAuthentication
from controlplane.incremental import Database, Index
from controlplane.translate.istio.authorization import authorizer_cluster, service_called
from controlplane.translate.istio.mesh_settings import authorizer_named, jwks_roots, mesh_config_key
from controlplane.translate.istio.scope import namespace_scope
from controlplane.translate.tables import PODS, settings

_GATEWAY_PODS = Index(
    PODS, lambda pod: [((pod.key.namespace, value), True) for name, value in pod.labels if name == GATEWAY_NAME_LABEL]
)


def _check_target(db: Database, policy: AuthorizationPolicy | RequestAuthentication, report: Report) -> None:
    for name in policy.target.gateways:
        if not db.find(_GATEWAY_PODS, (policy.meta.namespace, name)):
            message = f"no pod in this namespace has the label {GATEWAY_NAME_LABEL}={name}"
            report.add(Code.MISSING_GATEWAY, ("spec",), message, "use a selector")


def check_authorization_policy(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    _check_target(db, policy, report)
    if not policy.provider:
        return
    path, authorizer = ("spec", "provider", "name"), authorizer_named(db, policy.provider)
    scope = namespace_scope(db, policy.meta.namespace)
    if authorizer is None:
        hint = f"add it to extensionProviders in {mesh_config_key(db)}"
        report.add(Code.MISSING_PROVIDER, path, f"there is no provider {policy.provider}; {DENIES_MATCHES}", hint)
    elif service_called(db, scope, authorizer.host, settings(db).namespace) is None:
        report.add(Code.MISSING_HOST, path, f"there is no Service {authorizer.host}; {DENIES_MATCHES}")
    elif authorizer_cluster(db, scope, authorizer) is None:
        protocol = "gRPC" if authorizer.is_grpc else "HTTP"
        message = f"{authorizer.host} has no {protocol} port {authorizer.port} to call; {DENIES_MATCHES}"
        hint = f"name the port {protocol.lower()}, in a Service that has endpoints and is not balanced by PASSTHROUGH"
        report.add(Code.MISSING_PORT, path, message, hint)


def check_request_authentication(db: Database, policy: RequestAuthentication, report: Report) -> None:
    _check_target(db, policy, report)
    for rule in policy.rules:
        if rule.uri and rule.uri.is_https and not jwks_roots(db):
            message = f"the control plane knows no certificate authority to verify this with; {REFUSES_TOKENS}"
            hint = f"put one under {JWKS_ROOTS} in {mesh_config_key(db)}"
            report.add(Code.NO_EFFECT, ("spec", "jwtRules", rule.position, "jwksUri"), message, hint)


def check_mesh_config(db: Database, report: Report) -> None:
    if report.subject != mesh_config_key(db):
        report.add(Code.NO_EFFECT, ("metadata", "namespace"), f"the mesh's settings are in {mesh_config_key(db)}")
