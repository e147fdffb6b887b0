"""The AuthorizationPolicies and RequestAuthentications that select a workload, to its guard."""

from collections import defaultdict
from typing import TypeVar

from msgspec.structs import replace

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.policy_target import PolicyTarget
from controlplane.config.istio.request_authentication import JwtRule, RequestAuthentication
from controlplane.config.keys import SERVICE
from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import AccessRule, AccessRules, Attribute, Condition
from controlplane.model.auth_policy import Action, Authorizer, AuthPolicy, ExternalCheck, Issuer, KeyServer, RemoteKeys
from controlplane.model.cluster import Cluster
from controlplane.model.names import TRUST_DOMAIN
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.model.value import Labels
from controlplane.translate.mesh_settings import authorizer_named, jwks_roots, trust_domains
from controlplane.translate.proxies.providers import callable_cluster, provider_cluster, service_called
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.security.policy_context import gateway_callers, with_service_domains
from controlplane.translate.tables import AUTHORIZATION_POLICIES, REQUEST_AUTHENTICATIONS, SERVICES

P = TypeVar("P", AuthorizationPolicy, RequestAuthentication)
_Place = tuple[str | None, tuple[str, str] | None]  # A namespace and a label. None is any.


def _filed(policy: P) -> list[tuple[_Place, P]]:
    """A workload has all of a selector's labels or it is not selected, so filing under one of them is enough."""
    target = policy.target
    labels = {min(selector, default=None) for selector in target.selectors} | ({None} if target.services else set())
    return [((None if target.is_mesh_wide else policy.meta.namespace, label), policy) for label in labels]


_POLICIES = Index[_Place, AuthorizationPolicy](AUTHORIZATION_POLICIES, _filed)
_AUTHENTICATIONS = Index[_Place, RequestAuthentication](REQUEST_AUTHENTICATIONS, _filed)


def _selects(db: Database, target: PolicyTarget, namespace: str, labels: Labels) -> bool:
    services = (db.get(SERVICES, SERVICE.key(namespace, name)) for name in target.services)
    selectors = (*target.selectors, *(service.selector for service in services if service))
    return any(selector <= labels for selector in selectors)


def _selecting(db: Database, index: Index[_Place, P], namespace: str, labels: Labels) -> list[P]:
    places = ((where, label) for where in (None, namespace) for label in (None, *labels))
    found = {policy.meta.key: policy for place in places for policy in db.find(index, place)}
    return [found[key] for key in sorted(found) if _selects(db, found[key].target, namespace, labels)]


def policies_for(db: Database, namespace: str, labels: Labels) -> list[AuthorizationPolicy]:
    return _selecting(db, _POLICIES, namespace, labels)


def authentications_for(db: Database, namespace: str, labels: Labels) -> list[RequestAuthentication]:
    return _selecting(db, _AUTHENTICATIONS, namespace, labels)


def authorizer_cluster(db: Database, scope: Scope, authorizer: Authorizer) -> Cluster | None:
    return provider_cluster(db, scope, authorizer.host, authorizer.port, authorizer.is_grpc)


def _aliased(condition: Condition, domains: tuple[str, ...]) -> Condition:
    """As in Istio, any of the mesh's trust domains stands for all of them, and so does cluster.local."""
    if condition.attribute not in (Attribute.PRINCIPAL, Attribute.TRUST_DOMAIN):
        return condition
    values: list[str] = []
    for value in condition.values:
        domain, slash, rest = value.partition("/")
        values += [f"{each}{slash}{rest}" for each in domains] if domain in (*domains, TRUST_DOMAIN) else [value]
    return replace(condition, values=tuple(dict.fromkeys(values)))


def _with_aliases(rule: AccessRule, domains: tuple[str, ...]) -> AccessRule:
    return replace(rule, sources=tuple(tuple(_aliased(each, domains) for each in group) for group in rule.sources))


def _issuer(db: Database, scope: Scope, policy: RequestAuthentication, rule: JwtRule) -> Issuer:
    uri = rule.uri
    if uri is None or (uri.is_https and not jwks_roots(db)):
        return rule.issuer
    service = service_called(db, scope, uri.host, policy.meta.namespace)
    # A Service's own cluster brings mutual TLS, but cannot add the TLS that https asks for.
    cluster = None if uri.is_https else callable_cluster(db, scope, service, uri.port)
    via = cluster.name if cluster else KeyServer(uri.host, uri.port, jwks_roots(db) if uri.is_https else b"")
    return replace(rule.issuer, keys=RemoteKeys(uri.text, rule.timeout, via))


@query
def _guard(db: Database, scope: Scope, namespace: str, labels: Labels) -> AuthPolicy:
    enforced: dict[Action, AccessRules] = defaultdict(tuple)
    dry_runs: dict[Action, AccessRules] = defaultdict(tuple)
    by_provider: dict[str, AccessRules] = defaultdict(tuple)
    reads_remote_ip = False
    for policy in policies_for(db, namespace, labels):
        rules = tuple(_with_aliases(rule, trust_domains(db)) for rule in policy.rules)
        if not scope.is_gateway:
            rules = tuple(with_service_domains(db, rule, policy.action, namespace, labels) for rule in rules)
            reads_remote_ip |= any(Attribute.REMOTE_IP in rule.attributes for rule in rules)
        if policy.is_dry_run:
            dry_runs[policy.action] += rules
        elif policy.action == "CUSTOM":
            by_provider[policy.provider] += rules
        else:
            enforced[policy.action] += rules
    checks = []
    for name, rules in sorted(by_provider.items()):
        authorizer = authorizer_named(db, name)
        if rules and authorizer and (cluster := authorizer_cluster(db, scope, authorizer)):
            checks.append(ExternalCheck(authorizer, cluster.name, rules))
        else:
            enforced["DENY"] += rules
    authentications = authentications_for(db, namespace, labels)
    issuers = (_issuer(db, scope, policy, rule) for policy in authentications for rule in policy.rules)
    return AuthPolicy(
        checks=tuple(checks),
        issuers=tuple(dict.fromkeys(issuers)),
        dry_runs=tuple(sorted(dry_runs.items())),
        audit=enforced["AUDIT"],
        deny=enforced["DENY"],
        allow=enforced.get("ALLOW"),
        trusted_proxies=gateway_callers(db) if reads_remote_ip else None,
    )


def auth_policy_of(db: Database, proxy: Proxy) -> AuthPolicy:
    return _guard(db, scope_of(db, proxy).anywhere, proxy.namespace, pod_of(db, proxy).labels)


def guard_clusters(guard: AuthPolicy) -> tuple[str, ...]:
    """The outbound clusters that a guard calls."""
    ways = (issuer.keys.via for issuer in guard.issuers if isinstance(issuer.keys, RemoteKeys))
    return tuple(sorted({check.cluster for check in guard.checks} | {via for via in ways if isinstance(via, str)}))
