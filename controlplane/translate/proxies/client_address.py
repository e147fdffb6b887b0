"""Whose word a proxy takes for a client's address, and what becomes of a rule where nobody can tell that address."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import AccessRule, AllOf, Attribute, Condition
from controlplane.model.auth_policy import Action
from controlplane.translate.registry.listener_configs import own_topologies
from controlplane.translate.tables import PODS, mesh_config, trust_domains

# The callers for which a client's address is unknown: each is the conditions that it meets.
Callers = tuple[AllOf, ...]
EVERY_CALLER: Callers = ((),)

_GATEWAYS = Index(
    PODS,
    lambda pod: (
        [(None, Pod(pod.key, frozenset(), addresses=pod.addresses, service_account=pod.service_account))]
        if pod.is_gateway and not pod.has_finished
        else []
    ),
)


def _known_by(db: Database, gateways: Sequence[Pod]) -> tuple[Condition, ...]:
    """A gateway is known by its identity, or by its address where it calls in plaintext."""
    accounts = {f"ns/{pod.key.namespace}/sa/{pod.service_account}" for pod in gateways}
    principals = {f"{domain}/{account}" for account in accounts for domain in trust_domains(db)}
    addresses = {address for pod in gateways for address in pod.addresses}
    both = ((Attribute.PRINCIPAL, principals), (Attribute.SOURCE_IP, addresses))
    return tuple(Condition(attribute, tuple(sorted(values))) for attribute, values in both if values)


@query
def gateway_callers(db: Database) -> tuple[Condition, ...]:
    return _known_by(db, db.find(_GATEWAYS, None))


@query
def gateways_with_unknown_topology(db: Database) -> Callers:
    return tuple((known,) for known in _known_by(db, [pod for pod, own in own_topologies(db) if own.is_unknown]))


@query
def gateways_differ_in_hops(db: Database) -> bool:
    """If so, a sidecar cannot find the client by counting the entries of X-Forwarded-For."""
    usual = mesh_config(db).proxies.topology.trusted_proxies
    return any(own.trusted_proxies != usual for _, own in own_topologies(db))


def _sources(written: AllOf, action: Action, callers: Callers) -> Iterator[AllOf]:
    rest = tuple(condition for condition in written if condition.attribute is not Attribute.REMOTE_IP)
    if rest == written:
        yield written
    elif action != "ALLOW":
        yield from (written, *((*rest, *caller) for caller in callers))
    elif callers != EVERY_CALLER:
        yield (*written, *(replace(condition, is_negated=True) for (condition,) in callers))


def failing_closed(rules: Sequence[AccessRule], action: Action, callers: Callers) -> tuple[AccessRule, ...]:
    """For these callers, a condition on the client's address allows nobody and denies everybody."""
    changed = (
        replace(rule, sources=tuple(source for own in rule.sources for source in _sources(own, action, callers)))
        for rule in rules
    )
    return tuple(rule for rule in changed if rule.sources)
