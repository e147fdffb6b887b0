"""The subsets and delegates that a VirtualService routes to, and whether the proxies that obey it have them."""

from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database, query
from controlplane.model.scope import PUBLIC
from controlplane.model.value import Labels
from controlplane.translate.frontends.istio import delegate_of
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.registry.services import resolve
from controlplane.translate.routing.backend_policies import backend_policies, subsets_of
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.tables import VIRTUAL_SERVICES


class CallerGroup(NamedTuple):
    """The proxies in a namespace that have these labels. No namespace stands for all with no rule of their own."""

    namespace: str = ""
    labels: Labels = frozenset()


class Dependency(NamedTuple):
    """Of a delegate, `host` is its key as text."""

    callers: CallerGroup
    host: str
    subset: str


_POLICY_CALLERS = policy_index(
    lambda rule: [
        (
            "*" if rule.host.startswith("*") else rule.host,
            CallerGroup(rule.meta.namespace, rule.selector or frozenset()),
        )
    ],
)


@query
def subset_needs(db: Database, key: ObjectKey) -> dict[Dependency, bool]:
    """Whether each need is met. A host that does not exist needs no subset: its requests fail either way."""
    rules = db.get(VIRTUAL_SERVICES, key)
    if rules is None:
        return {}
    needs = {}
    for delegate in (rule.delegate for rule in rules.delegating_rules if not rules.is_delegate):
        needs[Dependency(CallerGroup(), str(delegate), "")] = not isinstance(delegate_of(db, rules.meta, delegate), str)
    for host, subset in {(to.host, to.subset) for to in rules.destinations() if to.subset}:
        for callers in _caller_groups(db, rules, host):
            scope = replace(namespace_scope(db, callers.namespace), labels=callers.labels)
            if service := resolve(db, scope, host):
                is_met = subset in subsets_of(backend_policies(db, scope, service))
                needs[Dependency(callers, service.host, subset)] = is_met
    return needs


def _caller_groups(db: Database, rules: VirtualService, host: str) -> set[CallerGroup]:
    """Of the proxies that obey these rules, enough to stand for every set of subsets that the host has."""
    service = resolve(db, PUBLIC, host)
    with_rules = (*_POLICY_CALLERS.find(db, service.host if service else host), *_POLICY_CALLERS.find(db, "*"))
    named = rules.visibility.namespaces
    plain = map(CallerGroup, ("", rules.meta.namespace) if named is None else named)
    return {*plain, *(callers for callers in with_rules if rules.visibility.includes(callers.namespace))}
