"""The subsets that a VirtualService routes to, and whether the proxies that obey it have them."""

from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.virtual_service import VirtualService
from controlplane.incremental import Database, Index, query
from controlplane.model.scope import PUBLIC
from controlplane.translate.istio.precedence import destination_rules
from controlplane.translate.istio.registry import resolve
from controlplane.translate.istio.scope import namespace_scope
from controlplane.translate.tables import DESTINATION_RULES, VIRTUAL_SERVICES

_RULE_NAMESPACES = Index(
    DESTINATION_RULES, lambda rule: [("*" if rule.host.startswith("*") else rule.host, rule.meta.namespace)]
)


class Need(NamedTuple):
    """Proxies in `namespace` route to this subset. An empty one stands for those with no rule of their own."""

    namespace: str
    host: str
    subset: str


@query
def subset_needs(db: Database, key: ObjectKey) -> dict[Need, bool]:
    """Whether each need is met. A host that does not exist needs no subset: its requests fail either way."""
    rules = db.get(VIRTUAL_SERVICES, key)
    if rules is None:
        return {}
    needs = {}
    for host, subset in {(to.host, to.subset) for to in rules.destinations() if to.subset}:
        for namespace in _viewers(db, rules, host):
            scope = namespace_scope(db, namespace)
            if service := resolve(db, scope, host):
                merged = destination_rules(db, scope, service)
                is_met = any(each.name == subset for rule in merged for each in rule.subsets)
                needs[Need(namespace, service.host, subset)] = is_met
    return needs


def _viewers(db: Database, rules: VirtualService, host: str) -> frozenset[str]:
    """Of the namespaces that obey these rules, enough to stand for every set of subsets that the host has."""
    if rules.visibility.namespaces is not None:
        return rules.visibility.namespaces
    service = resolve(db, PUBLIC, host)
    with_rules = (*db.find(_RULE_NAMESPACES, service.host if service else host), *db.find(_RULE_NAMESPACES, "*"))
    return frozenset((PUBLIC.namespace, rules.meta.namespace, *with_rules))
