"""Which backend policies apply to calls to a host, and how they merge."""

from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database, Index
from controlplane.model.names import host_covers
from controlplane.model.scope import Scope
from controlplane.translate.routing.mesh import WILDCARDS, filed_by_host, specificity
from controlplane.translate.tables import DESTINATION_RULES

_DESTINATION_RULES_BY_HOST = Index(DESTINATION_RULES, lambda rule: filed_by_host([rule.host], rule))


def backend_policies(db: Database, scope: Scope, service: Service) -> list[BackendPolicy]:
    """The rules to merge: those of the caller's namespace, or else the Service's, or else the root's.

    Those that select the caller come first, and then the oldest.
    """
    visible = [
        rule
        for key in {WILDCARDS, service.host}
        for rule in db.find(_DESTINATION_RULES_BY_HOST, key)
        if host_covers(rule.host, service.host)
        and rule.visibility.includes(scope.namespace)
        and scope.labels.issuperset(rule.selector or ())
    ]
    local = [rule for rule in visible if rule.meta.namespace == scope.namespace]
    for found in (
        # The root namespace's public rules are the whole mesh's defaults, so they come last for its own pods too.
        [rule for rule in local if not rule.meta.is_in_root or rule.visibility.namespaces is not None],
        [rule for rule in visible if rule.meta.namespace == service.meta.namespace],
        [rule for rule in visible if rule.meta.is_in_root],
    ):
        if found:
            best = max((rule.host for rule in found), key=specificity)
            return sorted(
                (rule for rule in found if rule.host == best), key=lambda rule: (rule.selector is None, rule.meta)
            )
    return []
