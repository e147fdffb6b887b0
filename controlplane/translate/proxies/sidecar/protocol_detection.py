"""Where a sidecar waits for a silent client for as long as it takes, since taking it for TCP would skip something."""

from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.incremental import Database, query
from controlplane.model.access_rule import HTTP_ONLY
from controlplane.model.value import Labels
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.registry.endpoints import Workload, workload_traits
from controlplane.translate.routing.mesh import ranked_route_sets
from controlplane.translate.security.policies import authentications_for, policy_keys_for
from controlplane.translate.tables import AUTHORIZATION_POLICIES


class _Server(NamedTuple):
    """What a workload's policies go by. Only a pod has `named_ports`."""

    namespace: str
    labels: Labels
    named_ports: tuple[tuple[str, int], ...] | None


@query
def _decides_by_http(db: Database, key: ObjectKey, port: int | None) -> bool:
    policy = db.get(AUTHORIZATION_POLICIES, key)
    if policy is None or policy.is_dry_run or policy.action == "AUDIT":
        return False
    rules = (rule for rule in policy.rules if port is None or rule.may_match_port(port))
    return any(policy.action == "CUSTOM" or not rule.attributes.isdisjoint(HTTP_ONLY) for rule in rules)


@query
def workload_has_http_policy(db: Database, namespace: str, labels: Labels, port: int | None) -> bool:
    """Whether a request to that port of the workload, or to any, may be judged otherwise than a connection would be."""
    has_tokens = any(policy.rules for policy in authentications_for(db, namespace, labels))
    return has_tokens or any(_decides_by_http(db, key, port) for key in policy_keys_for(db, namespace, labels))


def _if_meshed(workload: Workload) -> _Server | None:
    named_ports = workload.named_ports if isinstance(workload, Pod) else None
    return _Server(workload.key.namespace, workload.labels, named_ports) if workload.has_sidecar else None


@query
def _has_http_policy(db: Database, service: Service, port: ServicePort) -> bool:
    def target(server: _Server) -> int | None:
        if server.named_ports is None or not (service.selector or service.is_entry):  # Each endpoint names its own.
            return None
        return port.target if isinstance(port.target, int) else dict(server.named_ports).get(port.target)

    servers = filter(None, workload_traits(db, service, _if_meshed))
    return any(workload_has_http_policy(db, server.namespace, server.labels, target(server)) for server in servers)


def expects_http(db: Database, egress: EgressScope, service: Service, port: ServicePort) -> bool:
    """Whether the host has HTTP rules or policies for the port.

    Rules count whichever callers they are for, and those of the host's own namespace count for every namespace.
    Otherwise each such rule would give its callers listeners of their own.
    """
    for namespace in {egress.scope.namespace, service.meta.namespace}:
        ranked = ranked_route_sets(db, namespace, service.host).winners
        rules = (rule for routes in ranked if routes.meta.key not in egress.not_imported for rule in routes.http)
        if any(match.context.port in (0, port.number) for rule in rules for match in rule.matches):
            return True
    return _has_http_policy(db, service, port)
