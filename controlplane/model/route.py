"""What happens to an HTTP request, and how a proxy normalises its path before any rule sees it."""

import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import quote, unquote

from controlplane.model.cluster import HashKey
from controlplane.model.proxy import PathNormalization
from controlplane.model.value import Nanoseconds, Value


class TextMatch(Value, frozen=True):
    """Only a path has `segments`: a prefix that ends at a slash or at the end."""

    kind: Literal["exact", "prefix", "segments", "regex", "present"]
    text: str = ""


ANY_PATH = TextMatch("prefix", "/")
CLAIM = "@request.auth.claims"  # In a match, `CLAIM[a][b]` is no header's name, but a claim of a verified token.
TO_HTTPS_ROUTE = "to-https"
MAX_BODY_BYTES = 2**20  # Of a response that a route gives itself.


def claim_path(name: str) -> list[str]:
    """Empty for a real header."""
    return name[len(CLAIM) + 1 : -1].split("][") if name.startswith(CLAIM) else []


class RequestMatch(Value, frozen=True):
    path: TextMatch = ANY_PATH
    ignore_path_case: bool = False
    headers: tuple[tuple[str, TextMatch], ...] = ()
    without_headers: tuple[tuple[str, TextMatch], ...] = ()
    query: tuple[tuple[str, TextMatch], ...] = ()

    @property
    def matches_everything(self) -> bool:
        has_conditions = self.headers or self.without_headers or self.query
        return not has_conditions and self.path in (ANY_PATH, TextMatch("regex", ".*"))


class HeaderEdits(Value, frozen=True):
    set: tuple[tuple[str, str], ...] = ()
    add: tuple[tuple[str, str], ...] = ()
    remove: tuple[str, ...] = ()


class Headers(Value, frozen=True):
    request: HeaderEdits = HeaderEdits()
    response: HeaderEdits = HeaderEdits()
    authority: str = ""


class Retries(Value, frozen=True):
    """The defaults retry what never reached the server, and what a gRPC server says that it did not carry out."""

    attempts: int = 2
    conditions: tuple[str, ...] = ("connect-failure", "refused-stream", "unavailable", "cancelled")
    statuses: tuple[int, ...] = ()
    per_try_timeout: Nanoseconds | None = None
    backoff: Nanoseconds | None = None
    on_another_host: bool | None = None
    in_other_localities: bool = False

    def avoids_previous_hosts(self, is_sticky: bool) -> bool:
        """Unless the rule says otherwise, a route that picks its endpoint by a hash keeps to it."""
        return not is_sticky if self.on_another_host is None else self.on_another_host


class Delay(Value, frozen=True):
    percent: float
    duration: Nanoseconds


class Abort(Value, frozen=True):
    percent: float
    status: int
    is_grpc: bool = False


class WeightedCluster(Value, frozen=True):
    """With a `lookup_port`, the cluster connects to that port of whatever host the request names."""

    cluster: str
    weight: int = 1
    headers: Headers = Headers()
    lookup_port: int = 0


class Rewrite(Value, frozen=True):
    """`path` replaces what `pattern` finds, or with no pattern the part of the path that the route matched."""

    path: str = ""
    pattern: str = ""
    authority: str = ""


class Mirror(Value, frozen=True):
    cluster: str
    percent: float


class Cors(Value, frozen=True):
    origins: tuple[TextMatch, ...]
    methods: tuple[str, ...]
    headers: tuple[str, ...]
    exposed_headers: tuple[str, ...]
    max_age: Nanoseconds | None
    allows_credentials: bool | None
    forwards_unmatched_preflights: bool


class Forward(Value, frozen=True):
    targets: tuple[WeightedCluster, ...]
    timeout: Nanoseconds | None = None
    retries: Retries | None = None
    hash_keys: tuple[HashKey, ...] = ()
    rewrite: Rewrite | None = None
    mirrors: tuple[Mirror, ...] = ()
    tells_attempt_count: bool = False
    tells_original_host: bool = False


class Respond(Value, frozen=True):
    status: int
    body: str | bytes


class Redirect(Value, frozen=True):
    """What is empty stays as it was in the request.

    `prefix` replaces what `pattern` finds, or with no pattern the part of the path that the route matched. With
    `drops_port`, the request's own port never stays.
    """

    status: int = 301
    scheme: str = ""
    authority: str = ""
    port: int = 0
    path: str = ""
    prefix: str = ""
    pattern: str = ""
    drops_port: bool = False


class Route(Value, frozen=True):
    """One of Envoy's routes. With a `pod_port`, it looks for its destination among that port's pods.

    `origin` is the API path of the object that asked for it. The rule's place there is left out, or every edit that
    moves a rule would be a push.
    """

    name: str
    action: Forward | Respond | Redirect
    match: RequestMatch = RequestMatch()
    headers: Headers = Headers()
    delay: Delay | None = None
    abort: Abort | None = None
    origin: str = ""
    cors: Cors | None = None
    stat_prefix: str = ""
    pod_port: int = 0

    def clusters(self) -> Iterator[str]:
        if isinstance(self.action, Forward):
            yield from (target.cluster for target in self.action.targets)
            yield from (mirror.cluster for mirror in self.action.mirrors)


class VirtualHost(Value, frozen=True):
    """CONNECT has no path for a route to match. If the host `passes_connect`, it goes where any other request would."""

    name: str
    domains: tuple[str, ...]
    routes: tuple[Route, ...]
    passes_connect: bool = False

    def clusters(self) -> Iterator[str]:
        return (cluster for route in self.routes for cluster in route.clusters())


_UNRESERVED = re.compile("[-._~0-9A-Za-z]")
_ESCAPED = re.compile('["<>^`{|}]|[^\0-\x7f]')


def escaped(path: str) -> str:
    return _ESCAPED.sub(lambda found: quote(found[0], errors="replace"), path)


def normalized(path: str, mode: PathNormalization) -> str:
    """The path as Envoy normalises it. The query is left alone."""
    if mode == "NONE":
        return path
    bare, mark, query = path.partition("?")
    if mode == "DECODE_AND_MERGE_SLASHES":
        bare = re.sub("%2[Ff]|%5[Cc]", lambda found: unquote(found[0]), bare)
    bare = re.sub(r"(?<=/)(\.\.?);[^/]*", r"\1", bare)
    bare = _without_dot_segments(escaped(_decoded(bare)).replace("\\", "/"))
    return (bare if mode == "BASE" else re.sub("/+", "/", bare)) + mark + query


def resolved(path: str) -> str:
    """The path as HAProxy normalises it, which escapes nothing."""
    bare, mark, query = path.partition("?")
    return _without_dot_segments(_decoded(bare)) + mark + query


def _decoded_if_unreserved(piece: str) -> str:
    """`piece` is one character, or one percent-escape."""
    char = chr(int(piece[1:], 16)) if len(piece) > 1 else piece
    return char if _UNRESERVED.match(char) else piece


def _decoded(path: str) -> str:
    pieces = [_decoded_if_unreserved(piece) for piece in re.findall("%[0-9A-Fa-f]{2}|.", path)]
    # A stray percent sign must not become an escape through what is decoded after it.
    return "".join(
        "%25" if piece == "%" and re.fullmatch("%[0-9A-Fa-f]{2}", "".join(pieces[at : at + 3])) else piece
        for at, piece in enumerate(pieces)
    )


def _without_dot_segments(path: str) -> str:
    segments, kept = path.split("/")[1:], list[str]()
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in (".", "..") else kept)
