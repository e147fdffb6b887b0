"""Sends a call for real, byte for byte as it is written."""

import contextlib
import http.client
import json
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.differential import cast
from tests.differential.application import NOT_HTTP
from tests.differential.calls import namespace_of

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE
_TLS.set_alpn_protocols(["http/1.1"])


class Seen(NamedTuple):
    """`report` is the server's, if one got the request."""

    status: int | None = None
    report: dict | None = None
    location: str = ""
    body: str = ""
    grpc_status: str = ""


def send(mesh, call, entries, dice, is_repeat):
    """`entries` has the addresses that ServiceEntries give to names."""
    parts = urlsplit(call.url)
    host = "ingress.istio-system" if call.is_from_outside else call.via or parts.hostname
    address = entries.get(host) or dice.choice(cast.addresses_of(host, namespace_of(call.caller)))
    client = mesh.outside if call.is_from_outside else mesh[call.caller]
    port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    try:
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(client.connect(address, port))
            if parts.scheme == "https":
                connection = stack.enter_context(
                    _TLS.wrap_socket(connection, server_hostname=parts.hostname.rstrip("."))
                )
            return (
                _greet(connection) if parts.scheme == "tcp" else _ask(connection, call, parts.netloc, dice, is_repeat)
            )
    except (ConnectionError, ssl.SSLError, http.client.BadStatusLine) as error:
        return Seen(body=repr(error))


def _greet(connection):
    connection.sendall(NOT_HTTP)
    line = connection.recv(4096)
    return Seen(report=json.loads(line)) if line.startswith(b"{") else Seen(body=repr(line))


def _ask(connection, call, authority, dice, is_repeat):
    headers = [] if "host" in dict(call.headers) else [("host", authority)]
    headers += [*call.headers, ("x-unique", dice.getrandbits(64))]  # Consistent hashing spreads requests by it.
    if is_repeat:  # The body never comes, so no proxy can keep its connection, and with it kube-proxy's choice.
        headers.append(("content-length", 1))
    lines = [f"{call.method} {call.url.partition(authority)[2]} HTTP/1.1", *(f"{n}: {v}" for n, v in headers), "", ""]
    connection.sendall("\r\n".join(lines).encode())
    with contextlib.closing(http.client.HTTPResponse(connection, method=call.method)) as response:
        response.begin()
        report = json.loads(response.getheader("x-report", "null"))
        location, body = response.getheader("location", ""), response.read().decode()
        body = body or response.getheader("grpc-message", "")
        return Seen(response.status, report, location, body, response.getheader("grpc-status", ""))
