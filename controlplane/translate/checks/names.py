"""Whether the namespaces and service accounts that an object names exist."""

import re
from collections.abc import Iterator

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.authorization_policy import AuthorizationPolicy, rule_position
from controlplane.config.keys import NAMESPACE, POD, SERVICE_ACCOUNT
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service_account import DEFAULT_ACCOUNT
from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import Attribute, Condition
from controlplane.translate.checks.hints import choices
from controlplane.translate.checks.references import any_of
from controlplane.translate.registry.endpoints import picks_any, pod_traits, selected_entries
from controlplane.translate.registry.services import hosts_in
from controlplane.translate.tables import NAMESPACES, SERVICE_ACCOUNTS, naming, trust_domains

_PRINCIPAL = re.compile(r"([^/]+)/ns/([^/*]+)/(?:sa/([^/*]+)|.*\*)")
_ACCOUNTS = Index(SERVICE_ACCOUNTS, lambda key: [(key.namespace, key.name)])
_WITH_ACCOUNTS = Index(SERVICE_ACCOUNTS, lambda key: [(None, key.namespace)] if key.name == DEFAULT_ACCOUNT else [])


@query
def _is_missing(db: Database, namespace: str) -> bool:
    """Files may have objects in a namespace that they do not declare."""
    is_declared = db.get(NAMESPACES, NAMESPACE.key("", namespace))
    return not (is_declared or picks_any(db, namespace, frozenset()) or hosts_in(db, namespace))


def check_namespace(db: Database, namespace: str, path: FieldPath, cost: str, report: Report) -> bool:
    """Whether it exists. Files that do not declare even the subject's namespace say nothing about others."""
    own = report.subject.namespace
    if namespace == own or not (db.get(NAMESPACES, NAMESPACE.key("", own)) and _is_missing(db, namespace)):
        return True
    # The server reads no accounts, so a status names no other namespace. The CLI has those that its user may see.
    known = {own, naming(db).root_namespace, *db.find(_WITH_ACCOUNTS, None)} - {namespace}
    hint = choices(namespace, known, "some namespaces are", "correct the name, or remove it")
    absent = [any_of(POD, namespace), NAMESPACE.key("", namespace)]
    report.add(Code.UNKNOWN_NAMESPACE, path, f"there is no namespace {namespace}; {cost}", hint, absent)
    return False


def _account_of(pod: Pod) -> str:
    return pod.service_account


@query
def _accounts_in(db: Database, namespace: str) -> frozenset[str]:
    """Manifests often leave a workload's account to a chart, and a WorkloadEntry's need not be an object."""
    of_entries = (entry.service_account for entry in selected_entries(db, namespace, frozenset()))
    of_pods = pod_traits(db, namespace, frozenset(), _account_of)
    return of_pods.union(db.find(_ACCOUNTS, namespace), of_entries) - {""}


def _check_account(db: Database, namespace: str, name: str, path: FieldPath, cost: str, report: Report) -> None:
    if not db.get(SERVICE_ACCOUNTS, SERVICE_ACCOUNT.key(namespace, DEFAULT_ACCOUNT)):
        return
    if name not in (known := _accounts_in(db, namespace)):
        message = f"there is no {SERVICE_ACCOUNT.key(namespace, name)}; {cost}"
        hint = choices(
            name, known, f"the service accounts in {namespace} are", "name the account that the caller runs as"
        )
        report.add(Code.UNKNOWN_SERVICE_ACCOUNT, path, message, hint, [any_of(POD, namespace)])


def _named(db: Database, condition: Condition) -> Iterator[tuple[str, str | None]]:
    """Namespaces, each with an account in it if one is named. Another trust domain's are not in this cluster."""
    for value in condition.values:
        if condition.attribute is Attribute.NAMESPACE and "*" not in value:
            yield value, None
        elif condition.attribute is Attribute.PRINCIPAL and (found := _PRINCIPAL.fullmatch(value)):
            domain, namespace, account = found.groups()
            if domain in ("*", "cluster.local", trust_domains(db)[0]):
                yield namespace, account


def check_sources(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    for rule in policy.rules:
        path = ("spec", "rules", rule_position(rule))
        for condition in {condition for group in rule.sources for condition in group}:
            cost = "it excepts nobody" if condition.is_negated else "it matches nobody"
            for namespace, account in _named(db, condition):
                if check_namespace(db, namespace, path, cost, report) and account:
                    _check_account(db, namespace, account, path, cost, report)
