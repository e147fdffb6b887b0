"""The request to follow, as the user gives it."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from meshctl.errors import CommandError
from meshctl.tools.trace.flow import Http

_DEFAULT_PORTS = {"http": 80, "https": 443, "tcp": None}
_METHODS = (
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE LINK UNLINK SOURCE ACL BIND CHECKOUT COPY LOCK "
    "MERGE MKACTIVITY MKCALENDAR MKCOL MOVE NOTIFY PROPFIND PROPPATCH REBIND REPORT SEARCH SUBSCRIBE UNBIND UNLOCK "
    "UNSUBSCRIBE"
).split()
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HOST = re.compile(r"[-_0-9a-z.]{1,254}|[0-9a-f:.]{2,45}")
_AUTHORITY = re.compile(r"[-!$%&'()*+,.:;=@\[\]_~0-9A-Za-z]+")


class Request(NamedTuple):
    """The client connects to `via`, and over TLS asks for `host`. A bare connection has no `http`."""

    url: str
    host: str
    via: str
    port: int
    http: Http | None
    has_tls: bool


def parse_header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise CommandError(f"{text!r:.80} is not a header; write 'NAME: VALUE'")
    return name, value


def parse_request(url: str, method: str = "GET", headers: Iterable[tuple[str, str]] = (), via: str = "") -> Request:
    url = url if re.match("[^/?#]*://", url) else f"http://{url}"
    parts, host, port = _split(url)
    if parts.scheme not in _DEFAULT_PORTS:
        raise CommandError(f"{parts.scheme}:// cannot be traced; use http://, https:// or tcp://")
    if not (port := port or _DEFAULT_PORTS[parts.scheme]):
        raise CommandError(f"{url} needs a port")
    if re.search("[/?#]", via):
        raise CommandError(f"{via!r:.200} is more than a place to connect to; write HOST or HOST:PORT")
    _, via_host, via_port = _split(f"//{via}") if via else (None, host, None)
    http = _http(parts, method, headers)
    if parts.scheme == "tcp" and http != Http("GET", parts.netloc, "/"):
        raise CommandError("a tcp:// connection has no method, path or headers")
    return Request(
        url, host, via_host, via_port or port, None if parts.scheme == "tcp" else http, parts.scheme == "https"
    )


def _split(url: str) -> tuple[SplitResult, str, int | None]:
    shown = f"{url.removeprefix('//')!r:.200}"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise CommandError(f"{shown} cannot be read: {error}") from None
    if not _HOST.fullmatch(parts.hostname or "") or port == 0 or "@" in parts.netloc:
        raise CommandError(f"{shown} does not name a host and a port, such as reviews:9080")
    if not re.fullmatch("[!-~]+", url):
        raise CommandError(f"{shown} has a space or a character outside ASCII; write it with %, as a client would")
    return parts, parts.hostname or "", port


def _http(parts: SplitResult, method: str, headers: Iterable[tuple[str, str]]) -> Http:
    if method not in _METHODS:
        raise CommandError(f"{method!r:.80} is not a method that Envoy routes, such as POST")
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
