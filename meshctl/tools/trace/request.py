"""The request that is traced: as the user gives it, and as it stands at each point of its path."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import SplitResult, urlsplit

from controlplane.model.names import url_host
from meshctl.errors import CommandError

# The usual ones of the headers that Envoy keeps as one value, however often they are sent.
_JOINED = ("authorization", "content-type", "origin", "referer", "user-agent", "x-forwarded-for", "x-forwarded-proto")
_DEFAULT_PORTS = {"http": 80, "https": 443, "tcp": None, "udp": None}
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HOST = re.compile(r"[-_0-9a-z.]{1,254}|[0-9a-f:.]{2,45}")
_AUTHORITY = re.compile(r"[-!$%&'()*+,.:;=@\[\]_~0-9A-Za-z]+")


class Http(NamedTuple):
    """An HTTP request. `path` includes the query."""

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
        values = [own[name]] if name in own else [value for own, value in self.headers if own == name]
        return [",".join(filter(None, values))] if values and name in _JOINED else values

    def header(self, name: str) -> str | None:
        return ",".join(values) if (values := self.values(name)) else None

    def parameter(self, name: str) -> str | None:
        """The first, and not decoded."""
        pairs = (pair.partition("=") for pair in self.path.partition("?")[2].split("&"))
        return next((value for own, _, value in pairs if own == name), None)

    def adding(self, name: str, value: str) -> Self:
        return self._replace(headers=(*self.headers, (name.lower(), value)))

    def without(self, name: str) -> Self:
        return self._replace(headers=tuple(header for header in self.headers if header[0] != name.lower()))

    def setting(self, name: str, value: str) -> Self:
        return self.without(name).adding(name, value)


class ClientHello(NamedTuple):
    """A client's side of a handshake. Only the mesh's has an `identity`, and accepts only `servers`, if any."""

    server_name: str
    protocols: tuple[str, ...] = ()
    identity: str = ""
    servers: tuple[str, ...] = ()
    has_certificate: bool = False
    is_tunnelled: bool = False  # The endpoint relays it to another server.


class Flow(NamedTuple):
    """A connection and its request, at one point of their path.

    `layers` are around the bytes, outermost first. `session` is the one that the last proxy terminated. `called` is the
    host that the client's address stands for, and `host` and `subset` are of the last cluster.
    """

    source: str
    address: str
    port: int
    http: Http | None
    layers: tuple[ClientHello, ...] = ()
    session: ClientHello | None = None
    called: str = ""
    host: str = ""
    subset: str = ""
    hops: int = 0
    is_http2: bool = False
    is_to_meshed_pod: bool = False  # As the proxy that it is in has looked up.
    time_left: float = math.inf  # The seconds that are left of the strictest timeout so far.

    @property
    def destination(self) -> str:
        return f"{url_host(self.address)}:{self.port}" if self.port else self.address

    @property
    def peer(self) -> str:
        """The caller's proven identity."""
        return self.session.identity if self.session else ""


class TraceRequest(NamedTuple):
    """The client connects to `via`, and over TLS asks for `host`. A bare connection has no `http`."""

    url: str
    host: str
    via: str
    port: int
    http: Http | None
    has_tls: bool
    is_udp: bool = False


def parse_header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise CommandError(f"{text!r:.80} is not a header; write 'NAME: VALUE'")
    return name, value


def parse_request(
    url: str, method: str = "GET", headers: Iterable[tuple[str, str]] = (), via: str = ""
) -> TraceRequest:
    url = url if re.match("[^/?#]*://", url) else f"http://{url}"
    parts, host, port = _split(url)
    if parts.scheme not in _DEFAULT_PORTS:
        raise CommandError(f"{parts.scheme}:// cannot be traced; use http://, https://, tcp:// or udp://")
    if not (port := port or _DEFAULT_PORTS[parts.scheme]):
        raise CommandError(f"{url} needs a port")
    if re.search("[/?#]", via):
        raise CommandError(f"{via!r:.200} is more than a place to connect to; write HOST or HOST:PORT")
    _, via_host, via_port = _split(f"//{via}") if via else (None, host, None)
    http = _http(parts, method, headers)
    is_bare = parts.scheme in ("tcp", "udp")
    if is_bare and http != Http("GET", parts.netloc, "/"):
        raise CommandError(f"a {parts.scheme}:// connection has no method, path or headers")
    has_tls, is_udp = parts.scheme == "https", parts.scheme == "udp"
    return TraceRequest(url, host, via_host, via_port or port, None if is_bare else http, has_tls, is_udp)


def _split(url: str) -> tuple[SplitResult, str, int | None]:
    shown = f"{url.removeprefix('//')!r:.200}"
    no_host = CommandError(f"{shown} does not name a host and a port, such as reviews:9080")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise no_host from None
    if not _HOST.fullmatch(parts.hostname or "") or "@" in parts.netloc:
        raise no_host
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port == 0:
        raise CommandError(f"the port in {shown} must be a number from 1 to 65535")
    if not re.fullmatch("[!-~]+", url):
        raise CommandError(f"{shown} has a space or a character outside ASCII; write it with %, as a client would")
    return parts, parts.hostname or "", port


def _http(parts: SplitResult, method: str, headers: Iterable[tuple[str, str]]) -> Http:
    if method.upper() == "CONNECT" or not re.fullmatch("[A-Za-z][-_A-Za-z]*", method):
        raise CommandError(f"{method!r:.80} is not a method that can be traced; write one such as GET or POST")
    method = method.upper()
    http = Http(method, parts.netloc, (parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    for name, written in headers:
        if not _TOKEN.fullmatch(name) or re.search("[\0-\x08\n-\x1f\x7f]", written):
            raise CommandError(f"{name!r:.80} is not a header's name, or its value has a control character")
        value = written.strip(" \t")
        if name.lower() == "host" and not _AUTHORITY.fullmatch(value):
            raise CommandError(f"{value!r:.80} cannot be the Host header; write HOST or HOST:PORT")
        http = http._replace(authority=value) if name.lower() == "host" else http.adding(name, value)
    if method == "QUERY" and not http.header("content-type"):
        raise CommandError("Envoy refuses a QUERY with no Content-Type header")
    return http
