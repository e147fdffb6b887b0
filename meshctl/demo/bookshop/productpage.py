"""The front end: it gathers the book from the other services, and tells them who is signed in."""

import re
from urllib.parse import quote, unquote, urlencode

from meshctl.demo.bookshop.page import render
from meshctl.demo.bookshop.web import Json, Request, Response, call, json_response

COOKIE = "bookshop_user"
MAX_NAME_LENGTH = 40


def productpage(request: Request, version: str) -> Response:
    match request.method, request.path:
        case "GET" | "HEAD", "/" | "/productpage":
            return Response(render(_book(request)), content_type="text/html")
        case "GET" | "HEAD", "/api/book":
            return json_response(_book(request))
        case "POST", "/sign-in":
            return _sign_in(request.parameters.get("user", "").strip()[:MAX_NAME_LENGTH])
    return Response("No such page.\n", 404)


def _sign_in(user: str) -> Response:
    """An empty name signs out."""
    cookie = f"{COOKIE}={quote(user, safe='')}; Path=/; HttpOnly; SameSite=Lax" + ("" if user else "; Max-Age=0")
    return Response("", 303, headers=(("Location", "/"), ("Set-Cookie", cookie)))


def _book(request: Request) -> Json:
    # Other programs on 127.0.0.1 share our cookies, and http.cookies gives up at the first that it dislikes.
    cookie = re.search(rf"(?:^|; *){COOKIE}=([^;]*)", request.headers.get("Cookie", ""))
    user = unquote(cookie[1])[:MAX_NAME_LENGTH] if cookie else ""
    as_header = quote(user, safe=" @+")
    return {
        "user": user,
        "details": call(f"http://details:9080/details?{urlencode(request.parameters)}", as_header),
        "reviews": call("http://reviews:9080/reviews", as_header),
    }
