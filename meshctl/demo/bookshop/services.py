"""The product page and the three services behind it. The book and its readers are made up."""

import re
import time
from urllib.parse import quote, unquote, urlencode

from meshctl.demo.bookshop.page import render
from meshctl.demo.bookshop.web import USER_HEADER, BookshopRequest, BookshopResponse, Json, call, json_response

COOKIE = "bookshop_user"
MAX_NAME_LENGTH = 40
MAX_LOOKUP_MS = 5000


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
