"""The RBAC filters for HTTP and TCP, which apply a policy's AUDIT, DENY and ALLOW rules, and its dry runs."""

from collections.abc import Iterator

from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2

from controlplane.incremental import Database
from controlplane.model.auth_policy import Action, AuthPolicy
from controlplane.render.access_rules import rbac_rules
from controlplane.render.filters import FilterModule
from controlplane.render.parts import Parts, nested, packed
from controlplane.render.protobuf import NetworkFilter, discovery_of, encode

HTTP_RBAC = "envoy.filters.http.rbac"
TCP_RBAC = "envoy.filters.network.rbac"
# The ECDS resources that every TCP chain with a policy names.
TCP_AUTHORIZATION: dict[Action, str] = {
    "CUSTOM": "tcp-custom",
    "AUDIT": "tcp-audit",
    "DENY": "tcp-deny",
    "ALLOW": "tcp-allow",
}
TCP_RBAC_FILTERS = [
    NetworkFilter(name=name, config_discovery=discovery_of(tcp_rbac_pb2.RBAC())) for name in TCP_AUTHORIZATION.values()
]


def _dry_run_prefix(action: Action) -> str:
    return f"istio_dry_run_{action.lower()}_"


def http_shadow_config(rules: Parts, prefix: str) -> Parts:
    return packed(http_rbac_pb2.RBAC, [*nested(2, rules), encode(http_rbac_pb2.RBAC(shadow_rules_stat_prefix=prefix))])


def tcp_rbac_config(rules: Parts | None, shadow_rules: Parts | None, shadow_prefix: str) -> Parts:
    prefixes = tcp_rbac_pb2.RBAC(stat_prefix="tcp", shadow_rules_stat_prefix=shadow_prefix if shadow_rules else "")
    both = (*(nested(1, rules) if rules else ()), *(nested(2, shadow_rules) if shadow_rules else ()))
    return packed(tcp_rbac_pb2.RBAC, [*both, encode(prefixes)])


def tcp_rbac_configs(db: Database, policy: AuthPolicy) -> Iterator[tuple[str, Parts]]:
    """They repeat `tcp_verdict` with the rules' names, for logs and counters, and run audits and dry runs."""
    policy = policy.for_tcp()
    for action, name in TCP_AUTHORIZATION.items():
        enforced, dry_run = (
            rbac_rules(db, action, by_action[action]) if action in by_action else None
            for by_action in (policy.enforced, dict(policy.dry_runs))
        )
        yield name, tcp_rbac_config(enforced, dry_run, _dry_run_prefix(action))


def _for_policy(db: Database, policy: AuthPolicy) -> Iterator[tuple[str, Parts]]:
    trusted = policy.trusted_proxies
    for action, rules in policy.dry_runs:
        yield HTTP_RBAC, http_shadow_config(rbac_rules(db, action, rules, trusted), _dry_run_prefix(action))
    for action, rules in policy.enforced.items():
        yield HTTP_RBAC, packed(http_rbac_pb2.RBAC, nested(1, rbac_rules(db, action, rules, trusted)))


FILTER = FilterModule(for_policy=_for_policy)
