"""A connection and the request in it, as they stand at one point of their way."""

import math
from typing import NamedTuple, Self

from controlplane.model.names import url_host

# The usual ones of the headers that Envoy keeps as one value, however often they are sent.
_JOINED = ("authorization", "content-type", "origin", "referer", "user-agent", "x-forwarded-for", "x-forwarded-proto")


class Http(NamedTuple):
    """`path` includes the query."""

    method: str
    authority: str
    path: str
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def bare_path(self) -> str:
        return self.path.partition("?")[0]

    @property
    def scheme(self) -> str:
        return self.header("x-forwarded-proto") or "http"

    @property
    def is_preflight(self) -> bool:
        return bool(self.method == "OPTIONS" and self.header("origin") and self.header("access-control-request-method"))

    def values(self, name: str) -> list[str]:
        name = name.lower()
        if name == ":scheme":
            return [self.scheme]
        own = {":method": self.method, ":authority": self.authority, ":path": self.path}
        values = [own[name]] if name in own else [value for each, value in self.headers if each == name]
        return [",".join(filter(None, values))] if values and name in _JOINED else values

    def header(self, name: str) -> str | None:
        return ",".join(values) if (values := self.values(name)) else None

    def parameter(self, name: str) -> str | None:
        """The first, and not decoded."""
        pairs = (pair.partition("=") for pair in self.path.partition("?")[2].split("&"))
        return next((value for each, _, value in pairs if each == name), None)

    def adding(self, name: str, value: str) -> Self:
        return self._replace(headers=(*self.headers, (name.lower(), value)))

    def without(self, name: str) -> Self:
        return self._replace(headers=tuple(each for each in self.headers if each[0] != name.lower()))

    def setting(self, name: str, value: str) -> Self:
        return self.without(name).adding(name, value)


class Tls(NamedTuple):
    """A client's side of a handshake. Only the mesh's has an `identity`, and accepts only `servers`, if any."""

    server_name: str
    protocols: tuple[str, ...] = ()
    identity: str = ""
    servers: tuple[str, ...] = ()
    has_certificate: bool = False
    is_tunnelled: bool = False  # The endpoint relays it to another server.


class Flow(NamedTuple):
    """`layers` are around the bytes, outermost first. `session` is the one that the last proxy ended.

    `called` is the host that the client's address stands for, and `host` and `subset` are of the last cluster.
    """

    source: str
    address: str
    port: int
    http: Http | None
    layers: tuple[Tls, ...] = ()
    session: Tls | None = None
    called: str = ""
    host: str = ""
    subset: str = ""
    hops: int = 0
    is_http2: bool = False
    is_to_meshed_pod: bool = False  # As the proxy that it is in has looked up.
    patience: float = math.inf  # The seconds that are left of the strictest timeout so far.

    @property
    def destination(self) -> str:
        return f"{url_host(self.address)}:{self.port}" if self.port else self.address

    @property
    def peer(self) -> str:
        """The caller's proven identity."""
        return self.session.identity if self.session else ""
