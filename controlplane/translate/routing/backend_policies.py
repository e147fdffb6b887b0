"""Which backend policies apply to calls to a host, and how they merge."""

from collections.abc import Iterator

from controlplane.config.diagnostics import FieldRef
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy, PortPolicy, Subset, TrafficPolicy
from controlplane.incremental import Database
from controlplane.model.names import host_covers, wildcard_key, wildcard_keys
from controlplane.model.proxy import Scope
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.routing.mesh import WILDCARDS, filed_by_host, specificity
from controlplane.translate.routing.selection import Loser, LossReason, Selection

_BY_HOST = policy_index(lambda policy: filed_by_host([policy.host], policy))
_HOSTS = policy_index(lambda policy: [(wildcard_key(policy.host), policy.host)])
# By namespace too, since every namespace may have a policy for one host, and a caller looks in three.
_BY_PLACE = policy_index(
    lambda policy: [((policy.meta.namespace, host), policy) for host, _ in filed_by_host([policy.host], None)]
)


def _unusable(policy: BackendPolicy, scope: Scope) -> LossReason | None:
    if not policy.visibility.includes(scope.namespace):
        return LossReason.NOT_EXPORTED
    return None if scope.labels.issuperset(policy.selector or ()) else LossReason.NOT_SELECTED


def _candidates(db: Database, scope: Scope, service: Service) -> Iterator[list[BackendPolicy]]:
    def usable_in(namespace: str) -> list[BackendPolicy]:
        filed = (policy for key in {WILDCARDS, service.host} for policy in _BY_PLACE.find(db, (namespace, key)))
        return [policy for policy in filed if host_covers(policy.host, service.host) and not _unusable(policy, scope)]

    if scope.namespace:
        # The root namespace's public policies are the whole mesh's defaults, so they come last for its own pods too.
        local = usable_in(scope.namespace)
        yield [policy for policy in local if not policy.meta.is_in_root or policy.visibility.namespaces is not None]
    yield usable_in(service.meta.namespace)
    yield usable_in(service.meta.naming.root_namespace)


def backend_policies(db: Database, scope: Scope, service: Service) -> list[BackendPolicy]:
    """The policies to merge: those of the caller's namespace, or else the Service's, or else the root's.

    Of those, the most specific host wins. The oldest that selects the caller comes first, and as in Istio leaves out
    those with another selector, and most of those with none.
    """
    found = next(filter(None, _candidates(db, scope, service)), [])
    best = max((policy.host for policy in found), key=specificity, default=None)
    ranked = sorted(found, key=lambda policy: (policy.selector is None, policy.meta))
    ranked = [policy for policy in ranked if policy.host == best]
    return [policy for policy in ranked if policy.selector == ranked[0].selector or policy.joins_selected]


def _covering(db: Database, host: str) -> list[BackendPolicy]:
    """All that name the host, whoever they are for."""
    filed = (policy for key in {WILDCARDS, host} for policy in _BY_HOST.find(db, key))
    return sorted((policy for policy in filed if host_covers(policy.host, host)), key=lambda policy: policy.meta.key)


def has_backend_policy(db: Database, host: str) -> bool:
    """Whether any names the host, whoever it is for. An edit to one changes nothing here."""
    return any(host_covers(named, host) for key in (host, *wildcard_keys(host)) for named in _HOSTS.find(db, key))


def lost_in_merge(policy: BackendPolicy, winners: list[BackendPolicy]) -> Iterator[Loser]:
    """The parts of one of the winners for which another's are used."""
    shared, subsets = shared_policy(winners), subsets_of(winners)
    if shared and policy.policy and policy.policy.source != shared.source:
        yield Loser(policy.policy.source, LossReason.TRAFFIC_POLICY_TAKEN, shared.source.key)
    for subset in policy.subsets:
        if (used := subsets[subset.name]).source != subset.source:
            yield Loser(subset.source, LossReason.SUBSET_TAKEN, used.source.key, subset.name)


def _losers(db: Database, scope: Scope, service: Service, winners: list[BackendPolicy]) -> Iterator[Loser]:
    for policy in _covering(db, service.host):
        if reason := _unusable(policy, scope):
            yield Loser(FieldRef(policy.meta.key), reason)
        elif not winners:
            yield Loser(FieldRef(policy.meta.key), LossReason.OTHER_NAMESPACE)
        elif policy not in winners:
            yield Loser(FieldRef(policy.meta.key), LossReason.OUTRANKED, winners[0].meta.key)
        else:
            yield from lost_in_merge(policy, winners)


def select_policies(db: Database, scope: Scope, service: Service) -> Selection[BackendPolicy]:
    winners = backend_policies(db, scope, service)
    return Selection(winners, _losers(db, scope, service, winners))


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
