"""The backend policies that are in force for calls to a host, and the field that decides each setting."""

from collections.abc import Iterable

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import Subset
from controlplane.incremental import Database
from controlplane.model.proxy import Scope
from controlplane.translate.routing.backend_policies import (
    backend_policies,
    port_policy,
    select_policies,
    shared_policy,
    subsets_of,
)
from controlplane.translate.routing.selection import Loser

# The sections of a `PortPolicy`, and how a DestinationRule spells each.
SECTIONS = {
    "balancer": "loadBalancer",
    "pool": "connectionPool",
    "outliers": "outlierDetection",
    "tls": "tls",
    "retry_budget": "retryBudget",
    "proxy_protocol": "proxyProtocol",
    "tunnel": "tunnel",
}


def policies_in_force(db: Database, scope: Scope, service: Service) -> tuple[list[ObjectKey], Iterable[Loser]]:
    """Those that are merged, and all that is left out of the policies that cover the host."""
    winners, losers = select_policies(db, scope, service)
    return [policy.meta.key for policy in winners], losers


def subset_named(db: Database, scope: Scope, service: Service, name: str) -> Subset | None:
    return subsets_of(backend_policies(db, scope, service)).get(name)


def policy_source(
    db: Database, scope: Scope, service: Service, port: int, subset: str, section: str
) -> FieldRef | None:
    """Where the value in force of one of the `SECTIONS` is written. None is the default."""
    own = subset_named(db, scope, service, subset)
    levels = (shared_policy(backend_policies(db, scope, service)), own.policy if own else None)
    in_force = getattr(port_policy(port, *levels), section)
    for level in filter(None, reversed(levels)):
        of_ports = zip(level.port_sources, level.by_port, strict=True)
        written = [(source, policy) for source, (number, policy) in of_ports if number == port]
        for source, policy in (*written, (level.source, level.default)):
            if in_force and getattr(policy, section) is in_force:
                return source.at(SECTIONS[section])
    return None
