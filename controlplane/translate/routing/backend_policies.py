"""Which backend policies apply to calls to a host, and how they merge."""

from collections.abc import Iterator

from controlplane.config.diagnostics import FieldRef
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy, PortPolicy, Subset, TrafficPolicy
from controlplane.incremental import Database
from controlplane.model.names import host_covers
from controlplane.model.proxy import Scope
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.routing.mesh import WILDCARDS, filed_by_host, specificity
from controlplane.translate.routing.selection import Loser, LossReason, Selection

_BY_HOST = policy_index(lambda policy: filed_by_host([policy.host], policy))


def _winners(covering: list[BackendPolicy], scope: Scope, service: Service) -> list[BackendPolicy]:
    usable = [policy for policy in covering if not _unusable(policy, scope)]
    local = [policy for policy in usable if policy.meta.namespace == scope.namespace]
    for found in (
        # The root namespace's public policies are the whole mesh's defaults, so they come last for its own pods too.
        [policy for policy in local if not policy.meta.is_in_root or policy.visibility.namespaces is not None],
        [policy for policy in usable if policy.meta.namespace == service.meta.namespace],
        [policy for policy in usable if policy.meta.is_in_root],
    ):
        if found:
            best = max((policy.host for policy in found), key=specificity)
            ranked = sorted(found, key=lambda policy: (policy.selector is None, policy.meta))
            return [policy for policy in ranked if policy.host == best]
    return []


def _unusable(policy: BackendPolicy, scope: Scope) -> LossReason | None:
    if not policy.visibility.includes(scope.namespace):
        return LossReason.NOT_EXPORTED
    return None if scope.labels.issuperset(policy.selector or ()) else LossReason.NOT_SELECTED


def _losers(covering: list[BackendPolicy], winners: list[BackendPolicy], scope: Scope) -> Iterator[Loser]:
    shared, subsets = shared_policy(winners), subsets_of(winners)
    winning = {policy.meta.key for policy in winners}
    for policy in sorted(covering, key=lambda policy: policy.meta.key):
        if reason := _unusable(policy, scope):
            yield Loser(FieldRef(policy.meta.key), reason)
        elif not winners:
            yield Loser(FieldRef(policy.meta.key), LossReason.OTHER_NAMESPACE)
        elif policy.meta.key not in winning:
            yield Loser(FieldRef(policy.meta.key), LossReason.OUTRANKED, winners[0].meta.key)
        else:
            if shared and policy.policy and policy.policy is not shared:
                yield Loser(policy.policy.source, LossReason.TRAFFIC_POLICY_TAKEN, shared.source.key)
            for subset in policy.subsets:
                if (used := subsets[subset.name]) is not subset:
                    yield Loser(subset.source, LossReason.SUBSET_TAKEN, used.source.key, subset.name)


def select_policies(db: Database, scope: Scope, service: Service) -> Selection[BackendPolicy]:
    """The policies to merge: those of the caller's namespace, or else the Service's, or else the root's.

    Of those, the most specific host wins. Those that select the caller come first, and then the oldest.
    """
    filed = (policy for key in {WILDCARDS, service.host} for policy in _BY_HOST.find(db, key))
    covering = [policy for policy in filed if host_covers(policy.host, service.host)]
    winners = _winners(covering, scope, service)
    return Selection(winners, _losers(covering, winners, scope))


def backend_policies(db: Database, scope: Scope, service: Service) -> list[BackendPolicy]:
    return select_policies(db, scope, service).winners


def shared_policy(policies: list[BackendPolicy]) -> TrafficPolicy | None:
    """The traffic policy of the whole host, which is the first that is written."""
    return next((policy.policy for policy in policies if policy.policy), None)


def subsets_of(policies: list[BackendPolicy]) -> dict[str, Subset]:
    """By name. Of two with one name, the first is used."""
    subsets: dict[str, Subset] = {}
    for policy in policies:
        for subset in policy.subsets:
            subsets.setdefault(subset.name, subset)
    return subsets


def port_policy(port: int, *levels: TrafficPolicy | None) -> PortPolicy:
    """How to call a port, given the host's traffic policy and then the subset's."""
    policy = PortPolicy()
    for level in filter(None, levels):
        policy = level.for_port(port, policy)
    return policy
