"""What selection is given and what it returns: how traffic reached a proxy, the winners, and the losers."""

import itertools
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import HttpRule, Match, MatchContext
from controlplane.model.proxy import Scope
from controlplane.model.value import Value

T = TypeVar("T")


class RouteContext(NamedTuple):
    """How traffic reached a proxy. `called` is the host of the Service that the client itself connected to."""

    scope: Scope
    parent: ObjectKey
    port: int
    called: str = ""
    is_tls: bool = False

    def unmet(self, context: MatchContext) -> str:
        """Why a match is not for this traffic. It is empty if the match is."""
        if not context.source_labels <= self.scope.labels:
            return f"it is for callers with the label {'='.join(min(context.source_labels - self.scope.labels))}"
        if context.source_namespace not in ("", self.scope.namespace):
            return f"it is for callers in {context.source_namespace}"
        if context.port not in (0, self.port):
            return f"it is for port {context.port}"
        if context.gateways and self.parent not in context.gateways:
            names = sorted(f"{key.namespace}/{key.name}".lstrip("/") for key in context.gateways)
            return f"it is for the gateway {' or '.join(names)}"
        return ""


class LossReason(Enum):
    """Why something that is written is not in force."""

    NOT_EXPORTED = auto()
    NOT_IMPORTED = auto()  # By the caller's Sidecar.
    NOT_ATTACHED = auto()  # To the mesh, or to a listener that admits the host.
    NOT_SELECTED = auto()  # Its workload selector does not pick the caller.
    OTHER_NAMESPACE = auto()  # It is in no namespace where the caller looks.
    NOT_ON_PORT = auto()  # Its host is an ExternalName that does not list the port.
    NO_RULE_APPLIES = auto()
    OUTRANKED = auto()
    LESS_SPECIFIC = auto()  # Its wildcard covers a host that has rules of its own.
    TRAFFIC_POLICY_TAKEN = auto()
    SUBSET_TAKEN = auto()
    PORT_TAKEN = auto()
    SNI_TAKEN = auto()
    HOST_TAKEN = auto()
    CONNECTIONS_TAKEN = auto()


class Loser(NamedTuple):
    """Something that is left out. `name` is the host, SNI or subset that it lost, or what a lost port is used for."""

    source: FieldRef
    reason: LossReason
    winner: ObjectKey | None = None
    name: str = ""
    listener: GatewayListener | None = None


class Selection(NamedTuple, Generic[T]):
    """The winners in order, and the losers. Those may be a generator, so that only whoever asks pays for them."""

    winners: list[T]
    losers: Iterable[Loser]


class RuleMatch(NamedTuple):
    """A match of an HTTP rule that is for the traffic of a context. It becomes one of Envoy's routes."""

    rule: HttpRule
    match: Match
    context: RouteContext

    @property
    def owner(self) -> ObjectKey:
        """The route set that has the rule, or that delegates to it."""
        return (self.rule.delegated_by or self.rule.source).key


class MatchGroup(Value, frozen=True, cache_hash=True):
    """Matches that follow each other on a host. An edit compiles again only the groups that it changes.

    A host with thousands of them has groups of groups, so that few are joined again: one has `own` matches or `inner`
    groups, and those have none in turn.
    """

    own: tuple[RuleMatch, ...]
    is_catch_all: bool = False
    inner: "tuple[MatchGroup, ...]" = ()

    @property
    def matches(self) -> tuple[RuleMatch, ...]:
        return self.own or tuple(found for group in self.inner for found in group.own)


def match_groups(matches: Sequence[RuleMatch]) -> tuple[MatchGroup, ...]:
    """The specific matches, and then the first catch-all. What comes after that is unreachable, and must stay so."""
    specific = tuple(itertools.takewhile(lambda found: not found.match.request.matches_everything, matches))
    groups = MatchGroup(specific), MatchGroup(tuple(matches[len(specific) :][:1]), is_catch_all=True)
    return tuple(group for group in groups if group.matches)


def matches_for(rules: Iterable[HttpRule], context: RouteContext) -> list[RuleMatch]:
    matches = (RuleMatch(rule, match, context) for rule in rules for match in rule.matches)
    return [found for found in matches if not context.unmet(found.match.context)]
