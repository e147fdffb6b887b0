"""Joins the AuthorizationPolicies and RequestAuthentications of a workload into the policy that its proxy enforces."""

from collections import defaultdict

from msgspec.structs import replace

from controlplane.config.istio.request_authentication import JwtRule, RequestAuthentication
from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import AccessRule, AccessRules, Attribute, Condition, Pattern, bare_host
from controlplane.model.auth_policy import Action, Authorizer, AuthPolicy, ExternalCheck, Issuer, KeyServer, RemoteKeys
from controlplane.model.cluster import Cluster
from controlplane.model.names import TRUST_DOMAIN
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.value import Labels
from controlplane.translate.proxies.clusters import callable_cluster, provider_cluster, service_called
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.services import domains, kubernetes_service
from controlplane.translate.registry.workloads import pod_of, services_selecting
from controlplane.translate.security.policies import authentications_for, policies_for
from controlplane.translate.tables import PODS, authorizer_named, jwks_roots, trust_domains

_GATEWAYS = Index(
    PODS,
    lambda pod: (
        [(None, (f"ns/{pod.key.namespace}/sa/{pod.service_account}", pod.addresses, pod.key))]
        if pod.is_gateway and not pod.has_finished
        else []
    ),
)


@query
def _gateway_callers(db: Database) -> tuple[Condition, ...]:
    """A gateway is known by its identity, or by its address where it calls in plaintext."""
    found = db.find(_GATEWAYS, None)
    principals = {f"{domain}/{account}" for account, _, _ in found for domain in trust_domains(db)}
    addresses = {address for _, own, _ in found for address in own}
    both = ((Attribute.PRINCIPAL, principals), (Attribute.SOURCE_IP, addresses))
    return tuple(Condition(attribute, tuple(sorted(values))) for attribute, values in both if values)


def _with_service_domains(db: Database, rule: AccessRule, action: Action, namespace: str, labels: Labels) -> AccessRule:
    """Where a host refuses a request, so does every other Host header that leads to the same Service."""

    def widened(condition: Condition) -> Condition:
        if condition.attribute is not Attribute.HOST or (action == "ALLOW") != condition.is_negated:
            return condition
        values = list(condition.values)
        for service in services_selecting(db, namespace, labels):
            names = domains(db, service, from_own_namespace=True) if kubernetes_service(db, service.host) else ()
            if any(_covers(value, name) for value in condition.values for name in names):
                values += names
        return replace(condition, values=tuple(dict.fromkeys(values)))

    return replace(rule, operations=tuple(tuple(map(widened, group)) for group in rule.operations))


def _covers(value: str, name: str) -> bool:
    pattern = Pattern.of(value.lower()).without_port
    host, text = bare_host(name), pattern.text
    by_kind = {"prefix": host.startswith(text), "suffix": host.endswith(text), "exact": host == text}
    return by_kind.get(pattern.kind, False)


def authorizer_cluster(db: Database, scope: Scope, authorizer: Authorizer) -> Cluster | None:
    return provider_cluster(db, scope, authorizer.host, authorizer.port, authorizer.is_grpc)


def _aliased(condition: Condition, domains: tuple[str, ...]) -> Condition:
    """As in Istio, any of the mesh's trust domains stands for all of them, and so does cluster.local."""
    if condition.attribute not in (Attribute.PRINCIPAL, Attribute.TRUST_DOMAIN):
        return condition
    values: list[str] = []
    for value in condition.values:
        domain, slash, rest = value.partition("/")
        values += [f"{alias}{slash}{rest}" for alias in domains] if domain in (*domains, TRUST_DOMAIN) else [value]
    return replace(condition, values=tuple(dict.fromkeys(values)))


def _with_aliases(rule: AccessRule, domains: tuple[str, ...]) -> AccessRule:
    sources = tuple(tuple(_aliased(condition, domains) for condition in group) for group in rule.sources)
    return replace(rule, sources=sources)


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
def _auth_policy(db: Database, scope: Scope, namespace: str, labels: Labels) -> AuthPolicy:
    enforced: dict[Action, AccessRules] = defaultdict(tuple)
    dry_runs: dict[Action, AccessRules] = defaultdict(tuple)
    by_provider: dict[str, AccessRules] = defaultdict(tuple)
    reads_remote_ip = False
    for policy in policies_for(db, namespace, labels):
        rules = tuple(_with_aliases(rule, trust_domains(db)) for rule in policy.rules)
        if not scope.is_gateway:
            rules = tuple(_with_service_domains(db, rule, policy.action, namespace, labels) for rule in rules)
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
        trusted_proxies=_gateway_callers(db) if reads_remote_ip else None,
    )


def auth_policy_of(db: Database, proxy: Proxy) -> AuthPolicy:
    return _auth_policy(db, scope_of(db, proxy).anywhere, proxy.namespace, pod_of(db, proxy).labels)
