"""The RBAC filters for HTTP and TCP, which apply a policy's AUDIT, DENY and ALLOW rules, and its dry runs."""

from collections.abc import Iterator

from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2
from google.protobuf.message import Message

from controlplane.model.auth_policy import Action, AuthPolicy
from controlplane.render.access_rules import rbac_rules
from controlplane.render.filters import FilterModule
from controlplane.render.protobuf import NetworkFilter, discovery_of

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


def tcp_rbac_configs(policy: AuthPolicy) -> Iterator[tuple[str, Message]]:
    """They repeat `tcp_verdict` with the rules' names, for logs and counters, and run audits and dry runs."""
    policy = policy.for_tcp()
    for action, name in TCP_AUTHORIZATION.items():
        config = tcp_rbac_pb2.RBAC(stat_prefix="tcp")
        if (enforced := policy.enforced.get(action)) is not None:
            config.rules.CopyFrom(rbac_rules(action, enforced))
        if (dry_run := dict(policy.dry_runs).get(action)) is not None:
            config.shadow_rules.CopyFrom(rbac_rules(action, dry_run))
            config.shadow_rules_stat_prefix = _dry_run_prefix(action)
        yield name, config


def _for_policy(policy: AuthPolicy) -> Iterator[tuple[str, Message]]:
    for action, rules in policy.dry_runs:
        shadow_rules = rbac_rules(action, rules, policy.trusted_proxies)
        yield HTTP_RBAC, http_rbac_pb2.RBAC(shadow_rules=shadow_rules, shadow_rules_stat_prefix=_dry_run_prefix(action))
    for action, rules in policy.enforced.items():
        yield HTTP_RBAC, http_rbac_pb2.RBAC(rules=rbac_rules(action, rules, policy.trusted_proxies))


FILTER = FilterModule(for_policy=_for_policy)
