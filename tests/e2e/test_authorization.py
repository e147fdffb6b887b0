"""AuthorizationPolicy on real Envoys. Most calls come from a pod with no proxy, so that each is a new connection."""

import json

import pytest

from tests.support import echo
from tests.support.authorizers import GrpcAuthorizer, HttpAuthorizer
from tests.support.components import eventually
from tests.support.objects import gateway, port, route, service, virtual_service
from tests.support.policies import hears_greeting, listening, mesh_settings, policy, rule, settles

pytestmark = pytest.mark.sotw_is_slow

LEGACY, OUTSIDE = "10.244.0.51", "10.244.0.71"


@pytest.fixture
def status(mesh):
    """Of a request such as `POST /a x-name=value`."""

    def call(case, pod="ratings-v1"):
        method, path, *headers = case.split()
        headers = dict(header.split("=") for header in headers)
        return mesh["legacy-v1"].get(f"http://{pod}:9080{path}", headers, method).status

    return call


# A rule, and for requests to its own path prefix whether it matches them.
HTTP_RULES = [
    (rule(methods=["POST"]), {"POST {}": True, "GET {}": False}),
    (rule(notMethods=["PO*"]), {"POST {}": False, "GET {}": True}),
    (rule(hosts=["*.Test", "exact"]), {"GET {} host=A.test": True, "GET {} host=exact": True, "GET {} host=b": False}),
    (rule(notHosts=["a*"]), {"GET {} host=ab": False, "GET {} host=ba": True}),
    (rule(ports=["9080"]), {"GET {}": True}),
    (rule(notPorts=["9080"]), {"GET {}": False}),
    (rule(notPaths=["*.png"]), {"GET {}a.png": False, "GET {}a.png?x": False, "GET {}a.html": True}),
    (rule({"ipBlocks": ["10.244.0.48/28"]}), {"GET {}": True}),
    (rule({"ipBlocks": ["1.2.3.4"]}), {"GET {} x-forwarded-for=1.2.3.4": False}),
    (rule({"notIpBlocks": [LEGACY]}), {"GET {}": False}),
    (rule({"remoteIpBlocks": ["1.2.3.4"]}), {"GET {} x-forwarded-for=1.2.3.4": False, "GET {}": False}),
    (rule({"remoteIpBlocks": [LEGACY]}), {"GET {} x-forwarded-for=1.2.3.4": True, "GET {}": True}),
    (rule({"notRemoteIpBlocks": [LEGACY]}), {"GET {}": False}),
    (rule({"principals": ["*"]}), {"GET {}": False}),
    (rule({"notNamespaces": ["*"]}), {"GET {}": True}),
    (rule({"notRequestPrincipals": ["*"]}), {"GET {}": True}),
    (rule(when=("request.headers[X-A]", "1", "b*")), {"GET {} x-a=1": True, "GET {} x-a=bc": True, "GET {}": False}),
    (rule(when=("request.headers[x-a]", "*")), {"GET {} x-a=1": True, "GET {}": False}),
    (rule(when={"key": "request.headers[x-a]", "notValues": ["1"]}), {"GET {} x-a=1": False, "GET {}": True}),
    (rule(when=("source.ip", LEGACY)), {"GET {}": True}),
    (rule(when=("remote.ip", OUTSIDE)), {"GET {}": False}),
    (rule(when=("destination.ip", "10.244.0.31")), {"GET {}": True}),
    (rule(when=("destination.port", "80")), {"GET {}": False}),
    (rule(when=("connection.sni", "*")), {"GET {}": False}),
    (rule(when=("experimental.envoy.filters.a.b[c]", "[d]", "e")), {"GET {}": False}),
    (rule({"ipBlocks": [OUTSIDE]}, methods=["GET"]), {"GET {}": False}),
    ({"from": [{"source": {"ipBlocks": [ip]}} for ip in (OUTSIDE, LEGACY)]}, {"GET {}": True}),
]


@pytest.mark.parametrize(("action", "if_matched", "if_not"), [("ALLOW", 200, 403), ("DENY", 403, 200)])
def test_every_field_on_http(mesh, status, action, if_matched, if_not):
    rules, expected = [], {}
    for number, (written, cases) in enumerate(HTTP_RULES):
        operation = written.get("to", [{"operation": {}}])[0]["operation"] | {"paths": [f"/{number}/*"]}
        rules.append(written | {"to": [{"operation": operation}]})
        expected |= {case.format(f"/{number}/"): if_matched if hit else if_not for case, hit in cases.items()}
    mesh.apply(policy("each", *rules, action=action))
    settles(status, expected)


def test_no_spelling_of_a_path_dodges_a_rule(mesh, status):
    mesh.apply(
        policy("closed", rule(paths=["/admin", "/secret/*", "/users/{*}/keys/{**}", "*.bak"]), action="DENY"),
        policy("open", rule(paths=["/public/*", "/a/{*}/b"]), rule(notPaths=["/private*"], hosts=["x"]), app="reviews"),
    )
    denied = """/admin /admin?a /./admin /a/../admin /%61dmin /a/%2e%2e/admin //admin /admin;a /;a/admin /%2fadmin
        /a/..%2fadmin /a/..;/admin /a\\..\\admin /secret/ /secret//a /secret%2Fa /secret%5ca /users/1/keys/
        /users/a*b/keys/c/d /a.bak /a.bak;b"""
    allowed = "/ /ADMIN /admins /admin/a /secret /a//b /a%2Fb /a..b/.c /users/1/2/keys/ /a?/admin /a?b=/../c"
    expected = dict.fromkeys(denied.split(), 403) | dict.fromkeys(allowed.split(), 200)
    settles(lambda path: status(f"GET {path}"), expected)

    denied = "/public/../private /public/%2e%2e/x /public/..%2Fx /public/..;/x //public/a /a/1/2/b /a//b".split()
    expected = dict.fromkeys(denied, 403) | dict.fromkeys(
        ["/public/a", "/public//a", "/public/a%2Fb", "/x/../public/a", "/a/1/b"], 200
    )
    expected |= {"/other host=x": 200, "/private host=x": 403, "//private host=x": 403}
    settles(lambda path: status(f"GET {path}", "reviews-v1"), expected)


def test_policies_of_the_root_namespace_reach_every_workload_and_gateways(mesh, client):
    edge = {"selector": {"matchLabels": {"istio": "ingressgateway"}}, "namespace": "istio-system", "action": "DENY"}
    mesh.apply(
        gateway("front"),
        virtual_service("page", route("legacy", port=9080), hosts=["*"], gateways=["front"]),
        policy("everywhere", rule(paths=["/mesh"]), app=None, namespace="istio-system", action="DENY"),
        policy("shops", rule(paths=["/shop"]), app="shop", namespace="istio-system", action="DENY"),
        policy("book", rule(paths=["/book"]), app=None, action="DENY"),
        policy("edge", rule({"remoteIpBlocks": [OUTSIDE]}, paths=["/edge"]), **edge),
    )

    def refused_at(path):
        places = {"ratings-v1": 9080, "shop": 8080, "gateway": 18080}
        forged = {"x-forwarded-for": "1.2.3.4"}
        return {n for n, p in places.items() if mesh["outside"].get(f"http://{n}:{p}{path}", forged).status != 200}

    everywhere = {"ratings-v1", "shop", "gateway"}
    settles(
        refused_at, {"/": set(), "/mesh": everywhere, "/shop": {"shop"}, "/book": {"ratings-v1"}, "/edge": {"gateway"}}
    )
    assert client.get("http://legacy:9080/mesh").status == 200  # A sidecar's own calls are not its policy's business.


MANY_BLOCKS = [f"10.{n % 200}.{n // 200}.0/24" for n in range(600)]  # More than one CEL expression is given.
# A rule, the address that is dialled, and whether the rule matches there as an ALLOW and as a DENY.
TCP_RULES = [
    (rule({"ipBlocks": ["10.244.0.64/29"]}), "10.244.0.31", True, True),
    (rule({"ipBlocks": ["10.244.0.7", "fd00::/8"]}), "10.244.0.31", False, False),
    (rule({"ipBlocks": ["fd00:244::70/127"]}), "fd00:244::31", True, True),
    (rule({"notRemoteIpBlocks": ["fd00:244::/64"]}), "fd00:244::31", False, False),
    (rule({"ipBlocks": [OUTSIDE, *MANY_BLOCKS]}), "10.244.0.31", True, True),
    (rule(when=("destination.ip", "10.244.0.31")), "10.244.0.31", True, True),
    (rule({"principals": ["*", "it's 100%)% \\"]}), "10.244.0.31", False, False),
    (rule({"notNamespaces": ["book"]}), "10.244.0.31", True, True),
    (rule(when=("request.headers[x-a]", "1")), "10.244.0.31", False, True),
    (rule({"notRequestPrincipals": ["*"], "ipBlocks": [LEGACY]}), "10.244.0.31", False, False),
]


@pytest.mark.parametrize("action", ["ALLOW", "DENY"])
def test_a_refused_connection_never_hears_a_server_that_speaks_first(mesh, action):
    cases = dict(enumerate(TCP_RULES, 9100))
    rules = [case[0] | rule(ports=[str(number)]) for number, case in cases.items()]
    expected = {number: case[2] if action == "ALLOW" else not case[3] for number, case in cases.items()}
    with listening(mesh["ratings-v1"], dict.fromkeys(cases, echo.Greeter)):
        ports = [port(f"tcp-{number}", number) for number in cases]
        mesh.apply(service("ratings", "10.96.0.30", ports), policy("each", *rules, action=action))
        settles(lambda number: hears_greeting(mesh["outside"], cases[number][1], number), expected)


def test_audit_and_dry_runs_are_counted_and_change_no_verdict(mesh, status):
    mesh.apply(
        policy("audit", {}, action="AUDIT", app="reviews"),
        policy("broken-audit", {"form": []}, action="AUDIT", app="reviews", selectr={}),
        policy("deny", rule(paths=["/a"]), action="DENY", app="reviews", dry_run="true"),
        policy("allow", app="reviews", dry_run="true"),
        policy("custom", {}, action="CUSTOM", provider={"name": "none"}, app="reviews", dry_run="true"),
    )

    def counted():
        assert status("GET /a", "reviews-v1") == 200
        names = " ".join(mesh["reviews-v1"].stats("shadow_denied"))
        return all(f"istio_dry_run_{action}_" in names for action in ("allow", "deny", "custom"))

    eventually(counted)
    assert hears_greeting(mesh["legacy-v1"], "reviews-v1", 9000)


def test_a_policy_that_cannot_be_enforced_denies(mesh, status):
    def on(version):
        return {"selector": {"matchLabels": {"app": "reviews", "version": version}}}

    mesh.apply(
        policy("allow", rule(paths=["/good"]), rule(paths=["/typo"], method=["POST"]), **on("v1")),
        policy("deny", rule({"ipBlocks": ["nowhere"]}, paths=["/bad"]), action="DENY", **on("v2")),
        policy("custom", rule(paths=["/custom"]), action="CUSTOM", provider={"name": "none"}, **on("v2")),
        policy("action", rule(paths=["/a"]), acton="DENY", **on("v3")),
        policy("target", {}, app=None, targetRef={"kind": "Service", "name": "ratings"}),
    )
    expected = {("/good", "reviews-v1"): 200, ("/typo", "reviews-v1"): 403, ("/", "ratings-v1"): 403}
    expected |= {("/", "reviews-v2"): 200, ("/bad", "reviews-v2"): 403, ("/custom", "reviews-v2"): 403}
    expected |= {("/", "reviews-v3"): 403, ("/a", "reviews-v3"): 403, ("/", "productpage-v1"): 200}
    settles(lambda case: status(f"GET {case[0]}", case[1]), expected)


@pytest.fixture
def providers(mesh):
    """Objects that declare authorizers in the pod with no proxy. Nothing listens on 9202."""
    at = {"service": "authz.book.svc.cluster.local"}
    http = at | {"port": 9200, "pathPrefix": "/check", "includeRequestHeadersInCheck": ["X-Pa*"]}
    http |= {"includeAdditionalHeadersInCheck": {"x-added": "%REQ(:method)%"}}
    http |= {"headersToUpstreamOnAllow": ["x-asked"], "headersToDownstreamOnDeny": ["*-asked"]}
    declared = [
        {"name": "http", "envoyExtAuthzHttp": http},
        {"name": "grpc", "envoyExtAuthzGrpc": at | {"port": "9201"}},
        {"name": "down", "envoyExtAuthzHttp": at | {"port": 9202, "statusOnError": "503"}},
        {"name": "lenient", "envoyExtAuthzHttp": at | {"port": 9202, "failOpen": True}},
    ]
    ports = [port("http", 9200), port("grpc", 9201), port("http-down", 9202)]
    with listening(mesh["legacy-v1"], {9200: HttpAuthorizer, 9201: GrpcAuthorizer}):
        yield (
            mesh_settings(extensionProviders=declared),
            service("authz", "10.96.0.90", ports, selector={"app": "legacy"}),
        )


def custom(provider, *rules, **more):
    return policy(provider, *rules, action="CUSTOM", provider={"name": provider}, **more)


def test_custom_asks_the_provider_about_the_requests_that_it_matches(mesh, status, providers):
    edge = {"selector": {"matchLabels": {"istio": "ingressgateway"}}, "namespace": "istio-system"}
    mesh.apply(
        *providers,
        *(custom(name, rule(paths=[f"/{name}*"])) for name in ("http", "grpc", "down", "lenient")),
        policy("still", rule(paths=["/http-denied"]), action="DENY"),
        gateway("front"),
        virtual_service("page", route("productpage"), hosts=["*"], gateways=["front"]),
        custom("grpc", {}, **edge),
    )
    expected = {"GET /": 200, "GET /http": 401, "GET /http x-pass=yes": 200, "GET /http-denied x-pass=yes": 403}
    expected |= {"GET /grpc": 403, "GET /grpc x-pass=yes": 200, "GET /down": 503, "GET /lenient": 200}
    settles(status, expected)
    passed, refused = (mesh["outside"].get("http://ratings-v1:9080/http", {"x-pass": word}) for word in ("yes", "no"))
    assert passed.seen["x-asked"] == refused.headers["x-asked"] == "/check/http GET"
    assert "x-private" not in passed.seen | refused.headers
    settles(lambda word: mesh["outside"].get("http://gateway:18080/", {"x-pass": word}).status, {"yes": 200, "no": 403})


def test_custom_on_tcp_holds_the_server_back_until_the_provider_has_answered(mesh, providers):
    mesh.apply(*providers, custom("grpc", rule(ports=["9000"]), app="reviews"), custom("http", rule(ports=["9000"])))

    def heard(case):
        try:
            with mesh[case[0]].connect(case[1], 9000) as connection, connection.makefile() as reader:
                connection.sendall(b"hello\n")
                return json.loads(reader.readline() or "{}").get("pod")
        except ConnectionResetError:
            return None

    expected = {("legacy-v1", "reviews-v1"): "reviews-v1", ("outside", "reviews-v1"): None}
    settles(heard, expected | {("legacy-v1", "ratings-v1"): None})
    with mesh["outside"].connect("reviews-v1", 9000) as silent, pytest.raises(TimeoutError):
        silent.settimeout(0.5)
        silent.recv(1)
