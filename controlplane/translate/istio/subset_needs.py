"""The subsets that a VirtualService routes to, and whether the proxies that obey it have them."""

from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.incremental import Database, Index, query
from controlplane.translate.istio.scope import PUBLIC, destination_rules, scope_of
from controlplane.translate.kubernetes.services import resolve
from controlplane.translate.tables import DESTINATION_RULES, VIRTUAL_SERVICES

_RULE_NAMESPACES = Index(
    DESTINATION_RULES, lambda rule: [("*" if rule.host.startswith("*") else rule.host, rule.meta.namespace)]
)


class Need(NamedTuple):
    """Proxies in `namespace` route to this subset. `PUBLIC` stands for those with no rule of their own."""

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
    for host, subset in {(to.host, to.subset) for rule in rules.rules for to in rule.destinations if to.subset}:
        if service := resolve(db, host):
            viewers = rules.visibility.namespaces
            if viewers is None:
                with_rules = (*db.find(_RULE_NAMESPACES, service.host), *db.find(_RULE_NAMESPACES, "*"))
                viewers = frozenset((PUBLIC, key.namespace, *with_rules))
            for namespace in viewers:
                merged = destination_rules(db, scope_of(db, namespace), service)
                is_met = any(each.name == subset for rule in merged for each in rule.subsets)
                needs[Need(namespace, service.host, subset)] = is_met
    return needs
