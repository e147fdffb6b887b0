"""Generates requests, as `meshctl trace` would be given them."""

import shlex
from typing import NamedTuple
from urllib.parse import quote

from tests.differential import cast
from tests.differential.dice import HEADERS, METHODS, ORIGINS, PARAMETERS, PATHS
from tests.differential.security import token

_ODD_PATHS = (
    "/api/../admin /./api/v1 /api/v1/.. /api/%2e%2E/admin /../.. //admin /api//v1 /api%2Fv1 /api/..%2Fadmin /%61dmin "
    r"/ADMIN /API/v1 /admin;a=1 /api/..;/admin /api\v1 /admin%00 /apiary /a%zz /api/%7Eada/%c3%a9 /api/{7} /a|b^c "
    '/api/v1/%2e /api/%25%36%31 /admin/ /a%5cb /a"b<c>`d /api/.%2e/.../x'
).split()
_PIECES = [
    *"/ / / / . . .. .. ; % %2e %2E %2f %5C %25 %41 %36 %7e %20 %3b %ff 6 api admin".split(),
    *"!$&'()*+,:=@[\\]^_|~",
]
_CALLERS = (*["productpage-v1"] * 6, *["shop-v2"] * 3, "reviews-v1", "reviews-v2", "ratings-v1", "legacy-v1")
_SERVICES = (*["reviews.book"] * 6, *["ratings.book"] * 3, "shop.other", "shop.other", "reviews.other", "members.book")
_SERVICES += ("productpage.book", "legacy.book", "empty.book", "alias.book", "partner.book", "local.book", "near.book")


class Call(NamedTuple):
    caller: str
    url: str
    method: str = "GET"
    headers: tuple = ()
    via: str = ""

    @property
    def is_from_outside(self):
        return self.caller in ("outside", "ingress")

    def __str__(self):
        flags = [word for name, value in self.headers for word in ("-H", f"{name}: {value}")]
        flags += ["--via", self.via] if self.via else []
        return shlex.join(["meshctl", "trace", "--from", self.caller, "-X", self.method, *flags, self.url])


def namespace_of(caller):
    return next((pod.namespace for pod in cast.PODS if pod.name == caller), None)


def _service(dice, caller, ports):
    name, namespace = dice.choice(_SERVICES).split(".")
    full = f"{name}.{namespace}.svc.cluster.local"
    spellings = [
        f"{name}.{namespace}",
        f"{name}.{namespace}.svc",
        full,
        full,
        f"{full}.",
        f"{name.upper()}.{namespace}",
    ]
    spellings += [name] * 4 if namespace == namespace_of(caller) else []
    spellings += [address] if (address := cast.BY_HOST[full]["spec"].get("clusterIP", "None")) != "None" else []
    known = [each for each in ports if each in cast.ports_of(full)]
    return dice.choice(spellings), dice.choice(known if known and dice.chance(0.93) else ports)


def _target(dice, caller, ports):
    if dice.chance(0.72):
        return _service(dice, caller, ports)
    pods = [pod.address for pod in cast.PODS if pod.proxy != "gateway"]
    foreign = dice.one(cast.FOREIGN_NAMES[0], *cast.FOREIGN_NAMES, *cast.ELSEWHERE[1:])
    return (
        (dice.choice(pods), dice.choice(ports)) if dice.chance(0.35) else (foreign, dice.one(*ports[-2:] * 2, *ports))
    )


def _path(dice, access_token):
    def parameter():
        name = dice.choice(list(PARAMETERS))
        value = quote(dice.choice(PARAMETERS[name]), safe=dice.one("", "+%"))
        return dice.one(*[f"{name}={value}"] * 6, name, f"{name}=", f"%76={value}", "next=/admin/../a")

    query = dice.several(parameter, 1, 2) if dice.chance(0.35) else []
    query += [f"access_token={access_token}"] if dice.chance(0.06) else []
    scrambled = "/" + "".join(dice.choices(_PIECES, k=dice.randint(2, 8)))
    return dice.one(scrambled, *dice.sample(_ODD_PATHS, 2), *dice.choices(PATHS, k=10)) + (
        "?" + "&".join(query) if query else ""
    )


def _http(dice, caller, origin, via=""):
    method, bearer = (
        dice.one("GET", "GET", "GET", "OPTIONS", *METHODS, dice.one("PATCH", "TRACE", "QUERY", "PURGE", "BAN")),
        token(dice),
    )
    names = [name for name in (*HEADERS, "end-user") if dice.chance(0.3)]
    headers = [(name.title() if dice.chance(0.1) else name, dice.one(*HEADERS[name] * 4, "")) for name in names]
    optional = {
        "authorization": (0.3, dice.one(*[f"Bearer {bearer}"] * 12, f"bearer {bearer}", "Basic YTpi")),
        "content-type": (1 if method == "QUERY" else 0.05, "application/json"),
        "x-token": (0.03, bearer),
        "cookie": (0.03, f"a=1; session={bearer}"),
        "x-forwarded-for": (0.08, dice.one("192.0.2.7", "192.0.2.7, 10.244.0.17", "unknown")),
        "x-forwarded-proto": (0.04, dice.one("https", "http")),
        "origin": (0.85 if method == "OPTIONS" else 0.1, dice.choice(ORIGINS)),
        "access-control-request-method": (0.85 if method == "OPTIONS" else 0.02, "PUT"),
        "host": (0.06, dice.one("reviews:9080", "reviews.book:1234", "Ratings.Book", "unknown.test", *cast.EDGE_NAMES)),
    }
    return Call(caller, origin + _path(dice, bearer), method, (*headers, *dice.fields(**optional).items()), via)


def _at_the_edge(dice):
    spellings = "shop.example.test", "SHOP.example.test", "shop.example.test."
    name = dice.one(*cast.EDGE_NAMES, *cast.EDGE_NAMES[:2], *spellings)
    caller, via = dice.one(("ingress", ""), ("outside", "ingress.istio-system"), ("shop-v2", "ingress.istio-system"))
    if dice.chance(0.1):  # The gateway always has a server for this name, by which trace finds it.
        return _http(dice, "outside", f"{dice.one('http', 'https')}://{cast.EDGE_NAMES[0]}")
    if dice.chance(0.1):
        return Call(caller, f"tcp://{name}:{dice.one(9000, 9000, 9000, 80, 443)}", via=via)
    return _http(
        dice,
        caller,
        dice.one(*[f"http://{name}", f"https://{name}"] * 4, f"http://{name}:80", f"http://{name}:9000"),
        via,
    )


def call(dice, edge_share=0.22):
    if dice.chance(edge_share):
        return _at_the_edge(dice)
    caller, scheme = dice.choice(_CALLERS), dice.one(*["http"] * 9, "tcp", "https")
    ports = {
        "http": (*[9080] * 8, 7000, 7070, 9000, 9999, 443, 80, 80),
        "tcp": (9000, 9000, 7000, 9080, 9999, 443, 9000),
        "https": (443, 9080, 7000, 9000, 443, 443),
    }
    host, port = _target(dice, caller, ports[scheme])
    if scheme == "tcp":
        return Call(caller, f"tcp://{host}:{port}")
    is_default = (scheme, port) in (("http", 80), ("https", 443)) and dice.chance(0.8)
    via = dice.one("ratings.book", "10.244.0.22", cast.ELSEWHERE[1]) if dice.chance(0.04) else ""
    return _http(dice, caller, f"{scheme}://{host}" + ("" if is_default else f":{port}"), via)
