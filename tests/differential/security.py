"""Generates a mesh's security policies, and tokens for them to judge."""

from tests.differential import cast
from tests.differential.dice import HEADERS, METHODS
from tests.support.objects import security
from tests.support.policies import authentication, policy
from tests.support.tokens import Signer

LOGIN, STRANGER = Signer("https://login.test"), Signer("https://stranger.test")
_GUARDED = [pod for pod in cast.PODS if pod.proxy and pod.name != "reviews-v2"]
_PATHS = ("/api*", "/admin", "/admin/*", "*/items", "*.css", "/api/{*}", "/api/{**}", "/", "/new/*", "*")
_PRINCIPALS = ("cluster.local/ns/book/sa/productpage-v1", "cluster.local/ns/book/*", "*/sa/ingress", "*/shop-v2", "*")


def token(dice):
    claims = dice.fields(
        aud=(0.8, dice.one("books", "books", ["books", "shop"], "shop")),
        groups=(0.6, dice.one(["admin", "staff"], ["staff"], "admin")),
        scope=(0.3, "read write"),
        sub=(0.3, "bob"),
        exp=(0.3, dice.one(1_000_000, 4_000_000_000, 4_000_000_000)),
        nbf=(0.05, 4_000_000_000),
    )
    forged = STRANGER.token(iss=LOGIN.issuer, **claims)
    return dice.one(*[LOGIN.token(**claims)] * 9, STRANGER.token(**claims), forged, "not.a.token")


def _either(dice, most, **vocabulary):
    """Some fields, each as it is or in its `not` form."""
    names = dice.some(vocabulary, most)
    return {
        f"not{name[0].upper()}{name[1:]}" if dice.chance(0.25) else name: dice.some(vocabulary[name]) for name in names
    }


def _source(dice, has_identities):
    vocabulary = {
        "ipBlocks": ("10.244.0.11", "10.244.0.16/28", "10.244.0.61/32", "10.244.9.0/24"),
        "remoteIpBlocks": ("10.244.0.16/28", "10.244.9.0/24", "192.0.2.0/24"),
        "requestPrincipals": ("*", f"{LOGIN.issuer}/alice", "*/bob"),
    }
    identities = {
        "principals": _PRINCIPALS,
        "namespaces": ("book", "other", "istio-*"),
        "serviceAccounts": ("book/productpage-v1", "book/reviews-v1", "other/shop-v2"),
    }
    return _either(dice, 1, **(identities if dice.chance(0.7 if has_identities else 0.15) else vocabulary))


def _condition(dice):
    conditions = {f"request.headers[{name}]": (*values, f"{values[0][0]}*", "*") for name, values in HEADERS.items()}
    conditions |= {
        "request.auth.claims[groups]": ("admin", "st*"),
        "request.auth.claims[scope]": ("write",),
        "request.auth.audiences": ("shop",),
        "destination.port": ("9080", "9000"),
        "destination.ip": ("10.244.0.21", "10.244.0.32/27"),
        "connection.sni": ("*.example.test", "outbound_*"),
    }
    key = dice.choice([*conditions, "request.headers[end-user]", "request.headers[x-tier]"])
    return {"key": key, "notValues" if dice.chance(0.25) else "values": dice.some(conditions[key])}


def _rule(dice, action, has_identities):
    hosts = ("reviews*", "*.test", "RATINGS:9080", "new.test", "*:9080")
    ports = ("9080", "8080", "9000", "7000", "18080", "18443")
    operation = _either(dice, 2, paths=_PATHS, methods=METHODS[:4], hosts=hosts, ports=ports)
    makers = {
        "from": lambda: [{"source": _source(dice, has_identities)}],
        "to": lambda: [{"operation": operation}],
        "when": lambda: [_condition(dice)],
    }
    rule = dice.few_fields(1 if action == "ALLOW" else 2, **makers)
    if action == "DENY" and dice.chance(0.7):  # Or it would close most TCP connections.
        rule.setdefault("when", []).append({"key": "destination.port", "notValues": ["9000", "8443", "19000"]})
    return rule


def policies(dice, has_identities):
    for number, pod in enumerate(_GUARDED):
        place = {"app": pod.labels["app"], "namespace": pod.namespace}
        for action, probability, most in (("ALLOW", 0.3, 6), ("DENY", 0.35, 1), ("AUDIT", 0.2 if number else 1, 1)):
            if dice.chance(probability):
                rules = [_rule(dice, action, has_identities) for _ in range(dice.randint(most // 2 or 1, most))]
                more = dice.fields(dry_run=(0.1, "true"))
                yield policy(f"{action.lower()}-{number}", *rules, action=action, **place, **more)
        if dice.chance(0.5 if number else 1):
            options = dice.fields(
                audiences=(0.5, ["books"]),
                forwardOriginalToken=(0.5, True),
                fromHeaders=(0.15, [{"name": "x-token"}]),
                fromCookies=(0.1, ["session"]),
                presence=(0.1, "REQUIRED"),
                outputClaimToHeaders=(0.3, [{"header": "end-user", "claim": "sub"}]),
            )
            issuers = [LOGIN.rule(**options), *[STRANGER.rule()] * dice.chance(0.3)]
            yield authentication(f"login-{number}", *issuers, **place)
    yield from _peer_authentications(dice, has_identities)


def _peer_authentications(dice, has_identities):
    def mode():
        return {"mode": dice.one("PERMISSIVE", "DISABLE", "UNSET", *["STRICT"] * (3 if has_identities else 1))}

    yield security(
        "PeerAuthentication", "default", "istio-system", mtls=mode() if has_identities and dice.chance(0.5) else {}
    )
    for pod in _GUARDED:
        if dice.chance(0.4 if has_identities else 0.08):
            selector = {"matchLabels": dice.one({"app": pod.labels["app"]}, pod.labels)}
            ports = dice.fields(portLevelMtls=(0.4, {dice.one("9080", "9000", "8080", "9999"): mode()}))
            yield security("PeerAuthentication", pod.name, pod.namespace, selector=selector, mtls=mode(), **ports)
