"""What happens to an HTTP request."""

from typing import Literal

from controlplane.model.cluster import HashKey
from controlplane.model.value import Nanoseconds, Value


class TextMatch(Value, frozen=True):
    kind: Literal["exact", "prefix", "regex", "present"]
    text: str = ""


ANY_PATH = TextMatch("prefix", "/")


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


class Delay(Value, frozen=True):
    percent: float
    duration: Nanoseconds


class Abort(Value, frozen=True):
    percent: float
    status: int
    is_grpc: bool = False


class Target(Value, frozen=True):
    cluster: str
    weight: int = 1
    headers: Headers = Headers()


class Forward(Value, frozen=True):
    targets: tuple[Target, ...]
    timeout: Nanoseconds | None = None
    retries: Retries | None = None
    hash_keys: tuple[HashKey, ...] = ()


class Respond(Value, frozen=True):
    status: int
    body: str


class Route(Value, frozen=True):
    """`origin` is the API path of the object that asked for this route."""

    name: str
    action: Forward | Respond
    match: RequestMatch = RequestMatch()
    headers: Headers = Headers()
    delay: Delay | None = None
    abort: Abort | None = None
    origin: str = ""


class VirtualHost(Value, frozen=True):
    name: str
    domains: tuple[str, ...]
    routes: tuple[Route, ...]
    redirect_to_https: bool = False
