"""Route sets: the rules that one object has for some hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import GATEWAY, ObjectKey
from controlplane.config.meta import Meta, Visibility
from controlplane.model import route
from controlplane.model.value import Labels, Nanoseconds, Value

# The parent of the route sets that sidecars obey.
MESH = GATEWAY.key("", "mesh")
# Stands in a redirect for the port that the request came in on.
REQUEST_PORT = -1
REFUSED_ANSWER = route.Respond(503, "the gateway refuses to serve this path\n")


class MatchContext(Value, frozen=True):
    """The conditions of a match that are settled before any request arrives. What is empty is any."""

    port: int = 0
    gateways: frozenset[ObjectKey] = frozenset()
    source_labels: Labels = frozenset()
    source_namespace: str = ""


class Destination(Value, frozen=True):
    """Where a rule sends traffic. `path` is where it is written, and a mirror's `weight` is a percentage.

    One that `is_confined` to its namespace may be an ExternalName only for something outside the cluster. One with no
    `host` is invalid, and its share of the traffic fails.
    """

    path: FieldPath
    host: str
    subset: str = ""
    port: int | None = None
    weight: float = 1
    headers: route.Headers = route.Headers()
    is_confined: bool = False


class Match(Value, frozen=True):
    """One way for a request to match a rule. `position` is its place among the matches that the rule has written."""

    name: str = ""
    request: route.RequestMatch = route.RequestMatch()
    context: MatchContext = MatchContext()
    stat_prefix: str = ""
    position: int = 0

    @property
    def reads_claims(self) -> bool:
        return any(route.claim_path(name) for name, _ in (*self.request.headers, *self.request.without_headers))


class Fault(Value, frozen=True):
    delay: route.Delay | None = None
    abort: route.Abort | None = None


class RuleOptions(Value, frozen=True):
    """The optional settings of an HTTP rule. None is one that is not written."""

    timeout: Nanoseconds | None = None
    retries: route.Retries | None = None
    fault: Fault | None = None
    headers: route.Headers | None = None
    rewrite: route.Rewrite | None = None
    cors: route.Cors | None = None
    mirrors: tuple[Destination, ...] | None = None


class HttpRule(Value, frozen=True):
    """A rule for requests. It has `destinations` or an `answer`. With neither it is broken, and answers 500.

    A rule that stands in the place of another object's is `delegated_by` that, and has its `inherited` options.
    """

    source: FieldRef
    name: str
    matches: tuple[Match, ...]
    options: RuleOptions = RuleOptions()
    destinations: tuple[Destination, ...] = ()
    answer: route.Redirect | route.Respond | None = None
    delegated_by: FieldRef | None = None
    inherited: frozenset[str] = frozenset()
    is_grpc: bool = False

    def option_source(self, option: str) -> FieldRef | None:
        """The rule in which one of the `options` is written, if any."""
        if getattr(self.options, option) is None:
            return None
        return self.delegated_by if option in self.inherited else self.source


class ConnectionMatch(Value, frozen=True):
    """One way for a connection to match a rule. With no subnets it is for any address. A `tcp` rule's SNI is `*`."""

    context: MatchContext = MatchContext()
    subnets: tuple[str, ...] = ()
    server_names: tuple[str, ...] = ("*",)


class ConnectionRule(Value, frozen=True):
    """A rule for TCP or TLS connections. With no destinations it is broken, and closes its connections."""

    source: FieldRef
    matches: tuple[ConnectionMatch, ...]
    destinations: tuple[Destination, ...]


class BackendRef(NamedTuple):
    """A Service that an object names, with the number or the name of a port. `path` is where it is written."""

    path: FieldPath
    service: ObjectKey
    port: int | str


class ParentRef(Value, frozen=True):
    """The listeners of a parent that a route set asks for: all, or those with a name or a port. It is at `path`.

    For a Service, whose `host` sidecars call, they are its ports.
    """

    path: FieldPath
    parent: ObjectKey
    section: str = ""
    port: int = 0
    host: str = ""

    def names(self, section: str, port: int) -> bool:
        return self.section in ("", section) and self.port in (0, port)


class RouteSet(Value, frozen=True, cache_hash=True):
    """The rules that one object has for its `hosts`, each of which is written at its entry of `host_fields`.

    Its `parents` are `MESH` and the parents of gateway listeners. `http` has the rules that the object says by itself:
    the front end adds those that depend on other objects, as the rules for `backend_refs` do.

    One with `parent_refs` has its `hosts` on gateways only. Its matches are not tried in the order of its rules, but by
    precedence, together with those of the other such route sets for the host.
    """

    meta: Meta
    parents: tuple[ObjectKey, ...]
    hosts: tuple[str, ...]
    host_fields: tuple[FieldPath, ...]
    visibility: Visibility = Visibility()
    http: tuple[HttpRule, ...] = ()
    tcp: tuple[ConnectionRule, ...] = ()
    tls: tuple[ConnectionRule, ...] = ()
    backend_refs: tuple[BackendRef, ...] = ()
    parent_refs: tuple[ParentRef, ...] = ()
    has_valid_rule: bool = True

    @property
    def mesh_hosts(self) -> tuple[str, ...]:
        """Those for which sidecars obey it."""
        return tuple({ref.host: None for ref in self.parent_refs if ref.host}) if self.parent_refs else self.hosts

    def destinations(self) -> Iterator[Destination]:
        for rule in self.http:
            yield from (*rule.destinations, *(rule.options.mirrors or ()))
        for connection_rule in (*self.tcp, *self.tls):
            yield from connection_rule.destinations

    def contexts(self) -> Iterator[MatchContext]:
        yield from (match.context for rule in self.http for match in rule.matches)
        yield from (match.context for rule in (*self.tcp, *self.tls) for match in rule.matches)
        if (refs := self.parent_refs) and any(ref.host and ref.parent.namespace != self.meta.namespace for ref in refs):
            yield MatchContext(source_namespace=self.meta.namespace)
