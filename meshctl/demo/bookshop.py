"""The demo application: `python -m meshctl.demo.bookshop SERVICE VERSION`. The book and its readers are made up.

It uses the standard library alone, and knows nothing of the mesh.
"""

import http.client
import json
import os
import re
import socketserver
import sys
import time
from collections.abc import Callable
from email.message import Message
from html import escape
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from string import Template
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

PORT = 9080
USER_HEADER = "end-user"
MAX_FORM_BYTES = 4096
COOKIE = "bookshop_user"
MAX_NAME_LENGTH = 40
MAX_LOOKUP_MS = 5000
_PAGE = Template(Path(__file__).with_name("bookshop.html").read_text(encoding="utf-8"))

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


def render(book: Json) -> str:
    """The book as HTML. Whatever came from a user or another service is escaped."""
    return _PAGE.substitute(
        account=_account(book["user"]),
        details_source=_source("details", book["details"]),
        details=_details(book["details"]),
        reviews_source=_source("reviews", book["reviews"]),
        reviews=_reviews(book["reviews"]),
    )


def _account(user: str) -> str:
    if user:
        return f"<span>Signed in as <b>{escape(user)}</b></span><button>Sign out</button>"
    return '<input name="user" aria-label="Name" placeholder="Any name; try ada" required><button>Sign in</button>'


def _source(service: str, answer: Json) -> str:
    version = escape(answer.get("version", "failed"))
    return f'<span class="source {version}">{service} {version} &middot; {answer["seconds"] * 1000:.0f} ms</span>'


def _failure(what: str, answer: Json) -> str:
    status = f"HTTP {answer['status']}" if answer["status"] else "No answer"
    reason = answer.get("error", "another service answered")  # A rule can send a call anywhere.
    return f'<p class="failure"><b>{what} are unavailable.</b><code>{status}: {escape(reason)}</code></p>'


def _details(answer: Json) -> str:
    if "facts" not in answer:
        return _failure("Details", answer)
    rows = (f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in answer["facts"].items())
    return f"<dl>{''.join(rows)}</dl>"


def _reviews(answer: Json) -> str:
    if "reviews" not in answer:
        return _failure("Reviews", answer)
    ratings = answer.get("ratings")
    stars = ratings.get("stars", {}) if ratings else {}
    quotes = "".join(
        f"<blockquote><p>{escape(text)}</p><cite>{escape(reader)}</cite>"
        f"{_stars(stars[reader], answer['version']) if reader in stars else ''}</blockquote>"
        for reader, text in answer["reviews"].items()
    )
    return quotes + (_failure("Ratings", ratings) if ratings and not stars else "")


def _stars(count: int, version: str) -> str:
    symbols = "&#9733;" * count + "&#9734;" * (5 - count)
    return f'<span class="stars {escape(version)}" role="img" aria-label="{count} of 5 stars">{symbols}</span>'


def productpage(request: BookshopRequest, version: str) -> BookshopResponse:
    match request.method, request.path:
        case "GET" | "HEAD", "/" | "/productpage":
            return BookshopResponse(render(_book(request)), content_type="text/html")
        case "GET" | "HEAD", "/api/book":
            return json_response(_book(request))
        case "POST", "/sign-in":
            return _sign_in(request.parameters.get("user", "").strip()[:MAX_NAME_LENGTH])
    return BookshopResponse("No such page.\n", 404)


def _sign_in(user: str) -> BookshopResponse:
    """Sets the user's cookie. An empty name signs out."""
    cookie = f"{COOKIE}={quote(user, safe='')}; Path=/; HttpOnly; SameSite=Lax" + ("" if user else "; Max-Age=0")
    return BookshopResponse("", 303, headers=(("Location", "/"), ("Set-Cookie", cookie)))


def _book(request: BookshopRequest) -> Json:
    # Other programs on 127.0.0.1 share our cookies, and http.cookies gives up at the first that it dislikes.
    cookie = re.search(rf"(?:^|; *){COOKIE}=([^;]*)", request.headers.get("Cookie", ""))
    user = unquote(cookie[1])[:MAX_NAME_LENGTH] if cookie else ""
    as_header = quote(user, safe=" @+")
    return {
        "user": user,
        "details": call(f"http://details:9080/details?{urlencode(request.parameters)}", as_header),
        "reviews": call("http://reviews:9080/reviews", as_header),
    }


def details(request: BookshopRequest, version: str) -> BookshopResponse:
    # A circuit breaker only trips on requests that overlap, so a caller may ask for a slow answer.
    lookup_ms = request.parameters.get("lookup_ms", "")[:9]
    if lookup_ms.isdecimal():
        time.sleep(min(int(lookup_ms), MAX_LOOKUP_MS) / 1000)
    facts = {"Author": "Imre Halloway", "Format": "Paperback, 312 pages", "Publisher": "Slack Water", "Year": "2019"}
    return json_response({"version": version, "facts": facts})


def reviews(request: BookshopRequest, version: str) -> BookshopResponse:
    answer: Json = {
        "version": version,
        "reviews": {
            "Noor": "I missed my stop twice. Fitting, for a novel about people who never arrive where they meant to.",
            "Tobias": "Slow as the river for a hundred pages, and then the ice breaks. The last chapter earns it.",
        },
    }
    if version != "v1":
        answer["ratings"] = call("http://ratings:9080/ratings", request.headers.get(USER_HEADER))
    return json_response(answer)


def ratings(request: BookshopRequest, version: str) -> BookshopResponse:
    return json_response({"version": version, "stars": {"Noor": 5, "Tobias": 4}})


SERVICES: dict[str, Service] = {
    "productpage": productpage,
    "details": details,
    "reviews": reviews,
    "ratings": ratings,
}


if __name__ == "__main__":
    serve(SERVICES[sys.argv[1]], version=sys.argv[2])
