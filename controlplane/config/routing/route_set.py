from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import GATEWAY, ObjectKey
from controlplane.model.route import (
    Abort,
    Cors,
    Delay,
    Headers,
    Redirect,
    RequestMatch,
    Respond,
    Retries,
    Rewrite,
    claim_path,
)
from controlplane.model.value import Labels, Nanoseconds, Value

MESH = GATEWAY.key("", "mesh")


class MatchContext(Value, frozen=True):
    """What is empty is any."""

    port: int = 0
    gateways: frozenset[ObjectKey] = frozenset()
    source_labels: Labels = frozenset()
    source_namespace: str = ""


class Destination(Value, frozen=True):
    """`path` is where it is written. A mirror's `weight` is a percentage."""

    path: FieldPath
    host: str
    subset: str = ""
    port: int | None = None
    weight: float = 1
    headers: Headers = Headers()


class Match(Value, frozen=True):
    name: str = ""
    request: RequestMatch = RequestMatch()
    context: MatchContext = MatchContext()
    stat_prefix: str = ""

    @property
    def reads_claims(self) -> bool:
        return any(claim_path(name) for name, _ in (*self.request.headers, *self.request.without_headers))


class Fault(Value, frozen=True):
    delay: Delay | None = None
    abort: Abort | None = None


class RuleOptions(Value, frozen=True):
    """None is a setting that is not written, and that a delegate takes from the rule that delegates to it."""

    timeout: Nanoseconds | None = None
    retries: Retries | None = None
    fault: Fault | None = None
    headers: Headers | None = None
    rewrite: Rewrite | None = None
    cors: Cors | None = None
    mirrors: tuple[Destination, ...] | None = None


class HttpRule(Value, frozen=True):
    """It has at most one of `destinations`, `answer` and `delegate`. With none it is broken, and answers 500."""

    position: int
    name: str
    matches: tuple[Match, ...]
    options: RuleOptions
    destinations: tuple[Destination, ...] = ()
    answer: Redirect | Respond | None = None
    delegate: ObjectKey | None = None


class ConnectionMatch(Value, frozen=True):
    """With no subnets it is for any destination address. A `tcp` rule's only server name is `*`."""

    context: MatchContext = MatchContext()
    subnets: tuple[str, ...] = ()
    server_names: tuple[str, ...] = ("*",)


class ConnectionRule(Value, frozen=True):
    """A rule with no destinations is broken, and closes its connections."""

    position: int
    matches: tuple[ConnectionMatch, ...]
    destinations: tuple[Destination, ...]
