"""Policies that guard Istio's pod of a Gateway and not ours, which then serves the same routes unguarded."""

from collections import defaultdict
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.no_proxy import NoProxy
from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Labels
from controlplane.model.words import spelt
from controlplane.translate.checks.no_proxy import MOST_GROUPS, listed, namespaces_with_unprotected
from controlplane.translate.registry.unprotected import unprotected_in
from controlplane.translate.registry.workloads import selected_gateways
from controlplane.translate.security.policies import authentications_for, policies_for
from controlplane.translate.tables import GATEWAYS

_Policy = AuthorizationPolicy | RequestAuthentication
_GATEWAYS = Index(GATEWAYS, lambda gateway: [(None, gateway)])
_LABELS_OF_ONE_REVISION = ("pod-template-hash", "controller-revision-hash", "pod-template-generation")


class _Ours(NamedTuple):
    """Gateway pods of meshctl's, with the first few Gateways that have one selector and select them."""

    selector: Labels
    namespace: str
    labels: Labels
    gateways: str


@query
def _our_gateways(db: Database) -> frozenset[_Ours]:
    by_selector = defaultdict[Labels, list[Gateway]](list)
    for gateway in db.find(_GATEWAYS, None):
        by_selector[gateway.selector].append(gateway)
    return frozenset(
        _Ours(selector, workload.namespace, workload.labels, listed(str(each.meta.key) for each in gateways))
        for selector, gateways in by_selector.items()
        for workload in selected_gateways(db, selector)
    )


def _policies(db: Database, namespace: str, labels: Labels) -> list[_Policy]:
    enforced = (each for each in policies_for(db, namespace, labels) if not each.is_dry_run)
    return [*enforced, *authentications_for(db, namespace, labels)]


def _effect(policy: _Policy) -> object:
    """The same for a copy with another name, namespace and selector."""
    if isinstance(policy, RequestAuthentication):
        return policy.rules
    return policy.action, policy.provider, tuple((rule.sources, rule.operations) for rule in policy.rules)


def _serves(pod: Pod, selector: Labels) -> bool:
    """An empty selector is for gateways alone."""
    return bool(pod.no_proxy) and selector <= pod.labels if selector else pod.no_proxy is NoProxy.ISTIO_GATEWAY


def _problem(policy: _Policy, theirs: Pod, ours: _Ours) -> tuple[str, str]:
    message = (
        f"the policy guards Istio's {theirs.workload} in {theirs.key.namespace} but not meshctl's gateway in "
        f"{ours.namespace}, which also serves {ours.gateways}"
    )
    shared = ours.selector or {each for each in ours.labels if each[0] not in _LABELS_OF_ONE_REVISION}
    if ours.selector and (policy.target.is_mesh_wide or policy.meta.namespace == ours.namespace):
        return message, f"make its selector {spelt(shared)}"
    return message, f"copy it to {ours.namespace}, with the selector {spelt(shared)}"


@query
def _unguarded_from(db: Database, namespace: str) -> frozenset[tuple[ObjectKey, str, str]]:
    found = set[tuple[ObjectKey, str, str]]()
    for ours in _our_gateways(db):
        for theirs in (pod for pod in unprotected_in(db, namespace) if _serves(pod, ours.selector)):
            in_force = set(map(_effect, _policies(db, ours.namespace, ours.labels)))
            lacking = (each for each in _policies(db, namespace, theirs.labels) if _effect(each) not in in_force)
            found.update((policy.meta.key, *_problem(policy, theirs, ours)) for policy in lacking)
    return frozenset(found)


@query
def unguarded(db: Database) -> dict[ObjectKey, list[tuple[str, str]]]:
    """For each such policy, messages and their hints."""
    found: dict[ObjectKey, list[tuple[str, str]]] = {}
    for namespace in namespaces_with_unprotected(db) if _our_gateways(db) else ():
        for key, message, hint in sorted(_unguarded_from(db, namespace)):
            found.setdefault(key, []).append((message, hint))
    return found


def check(db: Database, policy: _Policy, report: Report) -> None:
    for message, hint in unguarded(db).get(policy.meta.key, [])[:MOST_GROUPS]:
        report.add(Code.NO_PROXY, ("spec",), message, hint)
