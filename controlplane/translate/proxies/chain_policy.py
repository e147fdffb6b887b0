"""The part of a workload's policy that a filter chain holds. Chains that its rules cannot tell apart share one."""

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.access_rule import OF_PEER_CERTIFICATE, AccessRule, Attribute, Condition
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.listener import FilterChain, HttpProxy
from controlplane.model.names import BLACK_HOLE_CLUSTER

_UNNAMED_PORT = -1
_IN_ECDS = AuthPolicy()  # An HTTP chain holds no rules.


@query
def _for_tcp(_: Database, policy: AuthPolicy) -> tuple[AuthPolicy, frozenset[int]]:
    """With the ports that its rules name."""
    policy = policy.for_tcp()
    conditions = (condition for rule in policy.deciding_rules for condition in rule.conditions)
    return policy, frozenset(
        int(port) for each in conditions if each.attribute is Attribute.PORT for port in each.values
    )


@query
def _text(_: Database, rule: AccessRule) -> str:
    return repr(rule)


@query
def _verdict(db: Database, policy: AuthPolicy, has_tls: bool, port: int | None, excluded: frozenset[int]) -> AuthPolicy:
    def known(condition: Condition) -> Condition | bool:
        if condition.attribute in OF_PEER_CERTIFICATE and not has_tls:
            return condition.is_negated
        if condition.attribute is not Attribute.PORT:
            return condition
        if port:
            return (str(port) in condition.values) != condition.is_negated
        ports = tuple(value for value in condition.values if int(value) not in excluded)
        return replace(condition, values=ports) if ports else condition.is_negated

    return policy.verdict(known, lambda rule: _text(db, rule))


def admits_every_client(db: Database, policy: AuthPolicy, port: int) -> bool:
    """Whether the port alone decides, for traffic with no TLS, and lets it in."""
    return _verdict(db, _for_tcp(db, policy)[0], False, port, frozenset()) == AuthPolicy()


def with_auth_policy(db: Database, chain: FilterChain, policy: AuthPolicy, port: int | None) -> FilterChain:
    """The chain under a workload's policy. `port` is the one that all its connections are to, if there is one."""
    if isinstance(chain.handler, HttpProxy):
        return replace(chain, auth_policy=_IN_ECDS)
    if chain.handler.cluster == BLACK_HOLE_CLUSTER:
        return chain
    policy, named = _for_tcp(db, policy)
    port = _UNNAMED_PORT if port and port not in named else port
    verdict = _verdict(db, policy, chain.tls is not None, port, named.intersection(chain.excluded_ports))
    return replace(chain, auth_policy=verdict)
