"""Generates the Gateway API's objects, for the ingress gateway and for the mesh. The CRDs accept them all."""

from tests.differential import cast
from tests.differential.dice import HEADERS, METHODS, ORIGINS, PARAMETERS, PATHS
from tests.support import gateway_objects as api
from tests.support.gateway_objects import a_filter, listener, parent, passthrough
from tests.support.objects import secret

KINDS = "httproutes,grpcroutes,tlsroutes,tcproutes,listenersets,gateways.gateway.networking.k8s.io"
_SHOP, _BOOKS = cast.EDGE_NAMES[:2]
_NAMES = (_SHOP, _BOOKS, "*.example.test", "*.books.example.test")
_USUAL = (*["reviews.book"] * 4, *["ratings.book"] * 2, "productpage.book", "legacy.book", "shop.other", "near.book")
_UNUSUAL = ("empty.book", "members.book", "alias.book", "partner.book", "local.book", "nowhere.book")
_HTTP_PORTS = (9080, 9080, 9080, 80, 7000, 7070)


def _backend(dice, ports):
    name, namespace = dice.choice(_UNUSUAL if dice.chance(0.15) else _USUAL).split(".")
    host = f"{name}.{namespace}.svc.cluster.local"
    known = [port for port in ports if host not in cast.BY_HOST or port in cast.ports_of(host)]
    return api.backend(name, dice.choice(known if known and dice.chance(0.95) else ports), namespace=namespace)


def _backends(dice, ports):
    weights = dice.one((1,), (1,), (1,), (1,), (1, 1), (80, 20), (100, 0), (1, 1, 2), (0,))
    return [_backend(dice, ports) | {"weight": weight} for weight in weights]


def _named(dice, vocabulary):
    def condition(name):
        regex = {"type": "RegularExpression", "value": dice.one(".+", r"\d+", "(?i)ADA", "a.*")}
        return {"name": name, **dice.one(regex, *({"value": value} for value in vocabulary[name]))}

    return [condition(name) for name in dice.some(vocabulary, dice.one(1, 1, 2))]


def _http_match(dice):
    regex = {"path": {"type": "RegularExpression", "value": dice.one("/api/v[0-9]+", ".*/items.*", r".*\.css")}}
    path = dice.choice(PATHS)
    return dice.one(*[api.prefix(path)] * 4, api.prefix("/"), api.exact(path), regex) | dice.fields(
        method=(0.15, dice.choice(METHODS[:3])),
        headers=(0.25, lambda: _named(dice, HEADERS)),
        queryParams=(0.15, lambda: _named(dice, PARAMETERS)),
    )


def _grpc_match(dice):
    regex = {"type": "RegularExpression", "service": "a.*", "method": "v[0-9]|users"}
    method = dice.one({"service": "api"}, {"service": "api", "method": "v1"}, {"method": "users"}, regex)
    return dice.fields(method=(0.8, method), headers=(0.3, lambda: _named(dice, HEADERS)))


def _header_filter(dice):
    def values():
        name = dice.one("end-user", "x-tier")
        return [{"name": name, "value": dice.one(*HEADERS[name], "%REQ(x-tier)%", "100%")}]

    edits = dice.few_fields(2, set=values, add=values, remove=lambda: dice.some([*HEADERS, "authorization"]))
    host = {"set": [{"name": "Host", "value": "set.test"}]}
    return a_filter("RequestHeaderModifier", **(host if dice.chance(0.1) else edits))


def _new_target(dice, matches):
    kinds = ["ReplaceFullPath"]
    if len(matches) == 1 and matches[0]["path"]["type"] == "PathPrefix":
        kinds += ["ReplacePrefixMatch"] * 3
    kind = dice.choice(kinds)
    path = {"type": kind, f"r{kind[1:]}": dice.one("/", "", "/admin", "/new/", "/api/v1")}
    return dice.fields(path=(0.75, path), hostname=(0.35, dice.one("new.test", "reviews", _SHOP)))


def _request_rule(dice, matches):
    backends = _backends(dice, _HTTP_PORTS) if dice.chance(0.95) else []
    backends = [backend | dice.fields(filters=(0.12, lambda: [_header_filter(dice)])) for backend in backends]
    mirror = a_filter("RequestMirror", backendRef=api.backend("legacy", namespace="book"))
    filters = [own for own, chance in ((_header_filter(dice), 0.25), (mirror, 0.05)) if dice.chance(chance)]
    return {"matches": matches, "backendRefs": backends, "filters": filters}


def _http_rule(dice):
    matches = dice.several(lambda: _http_match(dice), 1, dice.one(1, 2))
    rule = _request_rule(dice, matches)
    if dice.chance(0.15):
        more = dice.fields(
            scheme=(0.4, dice.one("http", "https")), port=(0.3, dice.one(80, 443, 8443)), statusCode=(0.5, 301)
        )
        return {"matches": matches, "filters": [a_filter("RequestRedirect", **_new_target(dice, matches), **more)]}
    optional = (
        (0.3, a_filter("URLRewrite", **_new_target(dice, matches))),
        (0.2, a_filter("CORS", allowOrigins=[dice.one(ORIGINS[0], "*", "https://*.test")], allowMethods=["PUT"])),
        (0.03, a_filter("ExtensionRef", group="a.test", kind="Unknown", name="a")),
    )
    rule["filters"] += [own for chance, own in optional if dice.chance(chance)]
    return rule | dice.fields(timeouts=(0.1, {"request": "60s"}), retry=(0.1, {"attempts": 1, "codes": [403, 503]}))


def _rules(dice, kind):
    if kind == "HTTPRoute":
        last = [_request_rule(dice, [api.prefix("/")])] * dice.chance(0.4)
        return [*dice.several(lambda: _http_rule(dice), 1, 4), *last]
    if kind == "GRPCRoute":
        return dice.several(lambda: _request_rule(dice, [_grpc_match(dice)]), 1, 3)
    return [{"backendRefs": _backends(dice, (443, 443, 9000) if kind == "TLSRoute" else (9000, 9000, 9000, 7000))}]


def _route(dice, kind, name, parents, hosts):
    more = {
        "namespace": dice.one("book", "book", "book", "other"),
        "created": f"202{dice.randrange(3)}-01-01T00:00:00Z",
    }
    hostnames = None if kind == "TCPRoute" else hosts
    return api.api_route(name, *_rules(dice, kind), kind=kind, parents=parents, hostnames=hostnames, **more)


def _listeners(dice, has_keys):
    """The shop's name is always served on both ports, so that `trace` finds the gateway by it."""

    def secure(name, host):
        kinds = [passthrough(name, hostname=host)]
        if has_keys:
            terminating = listener(
                name, 443, "TLS", host, tls={"mode": "Terminate", "certificateRefs": [{"name": "a"}]}
            )
            kinds += [listener(name, 443, "HTTPS", host, "a")] * 3 + [terminating]
        return dice.choice(kinds)

    yield from (listener("http", hostname=dice.one(None, _NAMES[2])), secure("tls", dice.one(_SHOP, _NAMES[2])))
    optional = [listener(f"http-{number}", hostname=_NAMES[number]) for number in (0, 1, 3)]
    optional += [secure(f"tls-{number}", _NAMES[number]) for number in (1, 3)]
    only_book = {
        "namespaces": {"from": "Selector", "selector": {"matchLabels": {"kubernetes.io/metadata.name": "book"}}}
    }
    yield from (own | dice.fields(allowedRoutes=(0.2, only_book)) for own in optional if dice.chance(0.5))
    yield listener("tcp", 9000, "TCP")


def _at_the_edge(dice, certificate, has_keys):
    listeners = list(_listeners(dice, has_keys))
    if has_keys:
        yield secret("a", dict.fromkeys(("tls.crt", "tls.key"), certificate.read_text()))
    yield api.kubernetes_gateway(*listeners, bound_to="ingress", allowedListeners=api.EVERYWHERE)
    yield api.listener_set("team", listener("team", hostname=dice.one("other.test", "a.books.example.test")))
    kinds = [*["HTTPRoute"] * 6, *["GRPCRoute"] * 2, *["TLSRoute"] * 3, *["TCPRoute"] * dice.one(1, 2)]
    for number, kind in enumerate(kinds):
        section = dice.fields(sectionName=(0.2, dice.choice(listeners)["name"]))
        parents = [parent(**section), *[parent("team", "book", kind="ListenerSet")] * dice.chance(0.3)]
        hosts = dice.some(_NAMES) if kind == "TLSRoute" or dice.chance(0.7) else None
        yield _route(dice, kind, f"edge-{number}", parents, hosts)
    for namespace in ("book", "other"):
        referrer = "other" if namespace == "book" else "book"
        grants = (api.reference_grant(namespace, kind, referrer, "Service") for kind in sorted(set(kinds)))
        yield from (grant for grant in grants if dice.chance(0.8))


def _in_the_mesh(dice):
    """A route in another namespace than its Service is a consumer's."""
    services = (*["reviews.book"] * 4, "ratings.book", "ratings.book", "shop.other", "members.book", "legacy.book")
    services += ("productpage.book", "alias.book", "empty.book")
    kinds = [*["HTTPRoute"] * 9, *["GRPCRoute"] * 3, "TLSRoute", *["TCPRoute"] * 3]
    for number, kind in enumerate(kinds):
        name, namespace = ("reviews.book" if kind == "TLSRoute" else dice.choice(services)).split(".")
        ports = {"TLSRoute": (443,), "TCPRoute": (9000, 7000)}.get(kind, _HTTP_PORTS)
        service = api.service_parent(name, namespace=namespace, **dice.fields(port=(0.3, dice.choice(ports))))
        hosts = [dice.one(f"{name}.{namespace}.svc.cluster.local", "*.local")] if kind == "TLSRoute" else None
        yield _route(dice, kind, f"mesh-{number}", [service], hosts)


def with_gateway_api(dice, istios, certificate, has_keys):
    """These take the place of the ingress's Gateway, and of most VirtualServices. The rest compete with them."""

    def stays(manifest):
        name = manifest["metadata"]["name"]
        return dice.chance(0.25) if name.startswith("rules-") else not name.startswith(("front", "edge-"))

    return [*filter(stays, istios), *_at_the_edge(dice, certificate, has_keys), *_in_the_mesh(dice)]


def as_grpc(dice, call):
    """Some requests become calls for GRPCRoutes."""
    if call.url.startswith("tcp:") or not dice.chance(0.2):
        return call
    headers = [header for header in call.headers if header[0] != "content-type"]
    return call._replace(method="POST", headers=(*headers, ("content-type", "application/grpc")))
