"""The three services behind the page. The book and its readers are made up."""

import time

from meshctl.demo.bookshop.web import USER_HEADER, Json, Request, Response, call, json_response

MAX_LOOKUP_MS = 5000


def details(request: Request, version: str) -> Response:
    # A circuit breaker only trips on requests that overlap, so a caller may ask for a slow answer.
    lookup_ms = request.parameters.get("lookup_ms", "")[:9]
    if lookup_ms.isdecimal():
        time.sleep(min(int(lookup_ms), MAX_LOOKUP_MS) / 1000)
    facts = {"Author": "Imre Halloway", "Format": "Paperback, 312 pages", "Publisher": "Slack Water", "Year": "2019"}
    return json_response({"version": version, "facts": facts})


def reviews(request: Request, version: str) -> Response:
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


def ratings(request: Request, version: str) -> Response:
    return json_response({"version": version, "stars": {"Noor": 5, "Tobias": 4}})
