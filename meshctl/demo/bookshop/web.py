"""Just enough of an HTTP server and client for the four services."""

import http.client
import json
import os
import socketserver
import sys
import time
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

PORT = 9080
USER_HEADER = "end-user"
MAX_FORM_BYTES = 4096

Json = dict[str, Any]


class BookshopRequest(NamedTuple):
    method: str
    path: str
    parameters: dict[str, str]  # From the query and the form.
    headers: Message


class BookshopResponse(NamedTuple):
    body: str
    status: int = 200
    content_type: str = "text/plain"
    headers: tuple[tuple[str, str], ...] = ()


Service = Callable[[BookshopRequest, str], BookshopResponse]  # The second argument is the version that this pod runs.


def json_response(document: Json) -> BookshopResponse:
    return BookshopResponse(json.dumps(document) + "\n", content_type="application/json")


def call(url: str, user: str | None) -> Json:
    """GET a JSON object and add `status` and `seconds` to it. A failure has those two and `error`."""
    parts = urlsplit(url)
    # Kubernetes gives every container its Services' addresses in these variables. The demo does too, and has no DNS.
    name = parts.hostname or ""
    connection = http.client.HTTPConnection(
        os.environ.get(f"{name.upper()}_SERVICE_HOST", name), parts.port, timeout=60
    )
    headers = {"Host": parts.netloc} | ({USER_HEADER: user} if user else {})
    started = time.monotonic()
    try:
        connection.request("GET", parts._replace(scheme="", netloc="").geturl(), headers=headers)
        response = connection.getresponse()
        status, body = response.status, response.read().decode(errors="replace")
        answer = json.loads(body) if status == 200 else {"error": body.strip()[:200] or response.reason}
    except (OSError, ValueError, http.client.HTTPException) as error:
        status, answer = 0, {"error": str(error)}
    finally:
        connection.close()
    return {**answer, "status": status, "seconds": round(time.monotonic() - started, 3)}


class _BookshopServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A caller that hangs up is what a timeout looks like from here.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def serve(service: Service, version: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            if length > MAX_FORM_BYTES or "Transfer-Encoding" in self.headers:
                self.send_error(413)
                return
            path, _, query = self.path.partition("?")
            form = self.rfile.read(length).decode(errors="replace")
            request = BookshopRequest(self.command, path, dict(parse_qsl(query) + parse_qsl(form)), self.headers)
            self._send(service(request, version))

        do_POST = do_HEAD = do_GET

        def _send(self, response: BookshopResponse) -> None:
            body = response.body.encode()
            self.send_response(response.status)
            self.send_header("Content-Type", f"{response.content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            for header in response.headers:
                self.send_header(*header)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    _BookshopServer(("0.0.0.0", PORT), Handler).serve_forever()
