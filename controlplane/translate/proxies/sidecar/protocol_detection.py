"""Where a sidecar waits for a silent client for as long as it takes, since taking it for TCP would skip something."""

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, query
from controlplane.model.access_rule import HTTP_ONLY
from controlplane.model.value import Labels
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.registry.endpoints import Workload, workload_traits
from controlplane.translate.routing.mesh import ranked_route_sets
from controlplane.translate.security.policies import authentications_for, policy_keys_for
from controlplane.translate.tables import AUTHORIZATION_POLICIES


@query
def _decides_by_http(db: Database, key: ObjectKey) -> bool:
    policy = db.get(AUTHORIZATION_POLICIES, key)
    if policy is None or policy.is_dry_run or policy.action == "AUDIT":
        return False
    return policy.action == "CUSTOM" or any(not rule.attributes.isdisjoint(HTTP_ONLY) for rule in policy.rules)


@query
def workload_has_http_policy(db: Database, namespace: str, labels: Labels) -> bool:
    """Whether a request to the workload may be judged otherwise than a connection would be."""
    has_tokens = any(policy.rules for policy in authentications_for(db, namespace, labels))
    return has_tokens or any(_decides_by_http(db, key) for key in policy_keys_for(db, namespace, labels))


def _if_meshed(workload: Workload) -> tuple[str, Labels] | None:
    return (workload.key.namespace, workload.labels) if workload.has_sidecar else None


@query
def _has_http_policy(db: Database, service: Service) -> bool:
    return any(workload_has_http_policy(db, *meshed) for meshed in workload_traits(db, service, _if_meshed) if meshed)


def expects_http(db: Database, egress: EgressScope, service: Service) -> bool:
    """Whether the host has HTTP rules or policies.

    Rules count whichever callers they are for, and those of the host's own namespace count for every namespace.
    Otherwise each such rule would give its callers listeners of their own.
    """
    for namespace in {egress.scope.namespace, service.meta.namespace}:
        ranked = ranked_route_sets(db, namespace, service.host).winners
        if any(routes.http and routes.meta.key not in egress.not_imported for routes in ranked):
            return True
    return _has_http_policy(db, service)
