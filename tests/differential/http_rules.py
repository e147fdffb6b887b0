"""Generates the `http` rules of VirtualServices. Some are wrong on purpose."""

import re

from tests.differential import cast
from tests.differential.dice import HEADERS, METHODS, ORIGINS, PARAMETERS, PATHS
from tests.support.objects import to

_PATH_REGEXES = (
    "/api/v[0-9]+",
    "/api/.*",
    ".*/items(/[0-9]+)?",
    "(?i)/ADMIN.*",
    r".*\.css",
    "/a",
    "/a.{9}",
    "/[^/]*",
    ".*%2F.*",
)
_BOOK = ("reviews", "reviews", "reviews", "reviews", "ratings", "ratings", "productpage", "legacy", "members", "alias")
_BOOK += ("local", "near")
_USUAL = (*(f"{name}.book.svc.cluster.local" for name in _BOOK), "shop.other.svc.cluster.local")
_UNUSUAL = (*(f"{name}.book.svc.cluster.local" for name in ("empty", "partner", "nowhere")), *cast.FOREIGN_NAMES[:2])


def destination(dice, ports=(9080, 9080, 9080, 80, 7000, 7070)):
    host = dice.choice(_UNUSUAL if dice.chance(0.12) else _USUAL)
    known = [each for each in ports if host not in cast.BY_HOST or each in cast.ports_of(host)]
    subset = dice.choice(["v1", "v2", "v3"] * 4 + ["v4", "v9", "all"]) if host.startswith("reviews") else "v1"
    has_subset = dice.chance(0.7 if host.startswith("reviews") else 0.1)
    number = dice.choice(known if known and dice.chance(0.95) else ports)
    return to(host, subset if has_subset else None, number if dice.chance(0.85) else None)


def destinations(dice, **options):
    weights = dice.one(None, None, None, None, (50, 50), (80, 20), (100, 0), (1, 1, 2), (30, 30))
    if weights is None:
        return [destination(dice, **options)]
    return [{**destination(dice, **options), "weight": weight} for weight in weights]


def _text(dice, values):
    value = dice.choice(values)
    regex = dice.one(re.escape(value[:1]) + ".*", ".*", ".+", "|".join(map(re.escape, values[:2])), r"\d+", "(?i)ADA")
    return dice.one({"exact": value}, {"exact": value}, {"prefix": value[:2]}, {"regex": regex})


def _named(dice, vocabulary):
    name = dice.choice(list(vocabulary))
    return {name: dice.one({}, {"exact": ""}) if dice.chance(0.2) else _text(dice, vocabulary[name])}


def _uri(dice):
    path = dice.choice(PATHS[1:])
    odd = dice.one({"prefix": "/API"}, {"prefix": "/api?v=1"}, {"exact": "/api?v=1"}, {"prefix": "/ap"})
    return dice.one({"prefix": path}, {"prefix": path}, {"exact": path}, {"regex": dice.choice(_PATH_REGEXES)}, odd)


def match(dice, is_at_gateway=False):
    makers = {
        "headers": lambda: _named(dice, HEADERS),
        "withoutHeaders": lambda: _named(dice, HEADERS),
        "queryParams": lambda: _named(dice, PARAMETERS),
        "method": lambda: _text(dice, METHODS[:3]),
        "scheme": lambda: {"exact": dice.one("http", "https")},
        "authority": lambda: _text(dice, ("reviews:9080", "ratings.book:9080", "reviews", *cast.EDGE_NAMES[:2])),
        "port": lambda: dice.one(80, 443, 9080),
        "sourceLabels": lambda: dice.one({"app": "productpage"}, {"version": "v1"}, {"app": "reviews"}),
        "sourceNamespace": lambda: dice.one("book", "other"),
    }
    if is_at_gateway and dice.chance(0.15):
        claim = {dice.one("@request.auth.claims.groups", "@request.auth.claims.sub"): _text(dice, ("admin", "alice"))}
        return {dice.one("headers", "withoutHeaders"): claim}
    path = {"uri": _uri(dice), **dice.fields(ignoreUriCase=(0.25, True))} if dice.chance(0.55) else {}
    return path | (dice.few_fields(dice.one(1, 1, 2), **makers) if not path or dice.chance(0.25) else {})


def _header_edits(dice):
    def values():
        name = dice.one("end-user", "x-tier")
        variables = "%REQ(x-tier)%", "%REQ(a?end-user):3%", "%REQ(:method)%"
        return {name: dice.one(*HEADERS[name], *HEADERS[name], *variables, "100%", "")}

    edits = dice.few_fields(2, set=values, add=values, remove=lambda: dice.some([*HEADERS, "authorization"]))
    return {"request": {"set": {"host": "set.test"}} if dice.chance(0.1) else edits}


def _rewrite(dice):
    pattern, substitution = dice.one(
        ("^/api/v([0-9]+)(.*)$", r"/v\1\2"), ("a", "aa"), ("^/([^/]*)", r"/admin/\1"), ("/items", ""), ("i*", "x")
    )
    path = dice.one(
        {"uri": dice.one("/", "/admin", "/new/", "/api/../admin", "/x?y=1")},
        {"uriRegexRewrite": {"match": pattern, "rewrite": substitution}},
        {},
    )
    return path | dice.fields(authority=(0.3 if path else 1, dice.one("new.test", "reviews:9080", *cast.EDGE_NAMES)))


def _redirect(dice):
    return (
        dice.few_fields(
            3,
            uri=lambda: dice.one("/moved", "/moved?from=old"),
            authority=lambda: dice.one("new.test", "new.test:8443"),
            prefixRewrite=lambda: dice.one("/", "/v3"),
            scheme=lambda: dice.one("https", "http"),
        )
        | dice.fields(redirectCode=(0.5, dice.one(302, 303, 307, 308)))
        | dice.one({}, {}, {"port": 8443}, {"derivePort": dice.one("FROM_REQUEST_PORT", "FROM_PROTOCOL_DEFAULT")})
    )


def _fault(dice):
    failure = dice.one({"httpStatus": dice.one(418, 429, 500, 503)}, {"httpStatus": 400}, {"grpcStatus": "UNAVAILABLE"})
    abort = failure | dice.fields(percentage=(0.9, {"value": dice.one(100, 100, 50, 25, 0)}))
    return {"abort": abort, **dice.fields(delay=(0.2, {"fixedDelay": "1ms", "percentage": {"value": 50}}))}


def _cors(dice):
    origins = [dice.one({"exact": ORIGINS[0]}, {"prefix": "https://"}, {"regex": ".*"}, {"exact": "*"})]
    return {"allowOrigins": origins, **dice.fields(unmatchedPreflights=(0.5, dice.one("FORWARD", "IGNORE")))}


def _action(dice):
    if dice.chance(0.12):
        return {"redirect": _redirect(dice)}
    if dice.chance(0.08):
        return {"directResponse": {"status": dice.one(200, 204, 403, 410, 503)}}
    route = [each | dice.fields(headers=(0.15, lambda: _header_edits(dice))) for each in destinations(dice)]
    return {"route": route} | dice.fields(
        rewrite=(0.3, lambda: _rewrite(dice)),
        timeout=(0.1, "60s"),
        retries=(0.15, dice.one({"attempts": 0}, {"attempts": 1, "retryOn": "5xx"}, {"attempts": 2, "retryOn": "403"})),
        mirror=(0.05, {"host": "legacy.book.svc.cluster.local", "port": {"number": 9080}}),
    )


def rule(dice, is_last=False, is_at_gateway=False):
    result = _action(dice) | dice.fields(
        match=(0.25 if is_last else 1, lambda: dice.several(lambda: match(dice, is_at_gateway), 1, 2)),
        headers=(0.25, lambda: _header_edits(dice)),
        fault=(0.1, lambda: _fault(dice)),
        corsPolicy=(0.25, lambda: _cors(dice)),
    )
    if dice.chance(0.05):
        return result | dice.one(
            {"match": [{"uri": {"regex": "(?<=unsupported)"}}]},
            {"route": [to("not a host")]},
            {"redirect": {"uri": "/both"}, "directResponse": {"status": 200}},
            {"timeout": "soon"},
        )
    return result


def rules(dice, is_at_gateway=False):
    first = dice.several(lambda: rule(dice, is_at_gateway=is_at_gateway), 1, 5)
    return [*first, rule(dice, is_last=True, is_at_gateway=is_at_gateway)]
