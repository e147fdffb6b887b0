"""RequestAuthentication, and claims in policies, on real Envoys."""

import base64
import json
import ssl

import pytest

from tests.support import echo
from tests.support.objects import gateway, port, route, service, virtual_service
from tests.support.policies import authentication, listening, mesh_settings, policy, rule, settles
from tests.support.tokens import Signer

pytestmark = pytest.mark.sotw_is_slow

ISSUER = "https://login.test/a"
SIGNER, FORGER, OTHER = Signer(ISSUER), Signer(ISSUER), Signer("other")


@pytest.fixture
def call(mesh):
    return lambda path="/", headers=None, pod="ratings-v1": mesh["outside"].get(f"http://{pod}:9080{path}", headers)


def statuses(call, cases):
    """Each case is a path, headers and the status to expect."""
    settles(lambda name: call(*cases[name][:2]).status, {name: case[2] for name, case in cases.items()})


def test_a_token_is_optional_but_must_be_valid(mesh, call):
    mesh.apply(authentication("login", SIGNER.rule(audiences=["shop"]), OTHER.rule()))
    cases = {
        "none": ("/", {}, 200),
        "valid": ("/", SIGNER.bearer(aud="shop"), 200),
        "second issuer": ("/", OTHER.bearer(), 200),
        "forged": ("/", FORGER.bearer(aud="shop"), 401),
        "forged, in the query": (f"/?access_token={FORGER.token(aud='shop')}", {}, 401),
        "expired": ("/", SIGNER.bearer(aud="shop", exp=1000), 401),
        "for another audience": ("/", SIGNER.bearer(aud="bank"), 403),
        "unknown issuer": ("/", Signer("unknown").bearer(), 401),
        "not a token": ("/", {"authorization": "Bearer x"}, 401),
    }
    statuses(call, cases)
    assert "authorization" not in call("/", OTHER.bearer()).seen


def test_locations_and_output_headers(mesh, call):
    places = {"fromHeaders": [{"name": "X-Token", "prefix": "T "}], "fromParams": ["t"], "fromCookies": ["session"]}
    claims = [{"claim": "sub", "header": "x-user"}, {"claim": "org.id", "header": "x-org"}]
    output = {"forwardOriginalToken": True, "outputPayloadToHeader": "x-payload", "outputClaimToHeaders": claims}
    mesh.apply(
        authentication("login", OTHER.rule(), SIGNER.rule(**places, **output)),
        policy("users", rule({"requestPrincipals": ["*"]}), rule(paths=["/open"])),
    )
    token = SIGNER.token(org={"id": "7"})
    cases = {
        "header": ("/", {"x-token": f"T {token}"}, 200),
        "parameter": (f"/?t={token}", {}, 200),
        "cookie": ("/", {"cookie": f"a=b; session={token}"}, 200),
        "none": ("/", {}, 403),
        "another rule's place": ("/", SIGNER.bearer(), 401),
        "one valid and one forged": ("/", OTHER.bearer() | {"x-token": f"T {FORGER.token()}"}, 401),
    }
    statuses(call, cases)
    claimed = dict.fromkeys(["x-user", "x-org", "x-payload"], "root")
    seen = call("/", {"x-token": f"T {token}"} | claimed).seen
    assert (seen["x-token"], seen["x-user"], seen["x-org"]) == (f"T {token}", "alice", "7")
    assert json.loads(base64.urlsafe_b64decode(seen["x-payload"] + "=="))["iss"] == ISSUER
    for headers in (claimed, claimed | OTHER.bearer()):
        answer = call("/open", headers)
        assert answer.status == 200 and answer.seen.keys().isdisjoint(claimed)


def test_no_other_spelling_of_a_claims_header_arrives(mesh, call):
    mesh.apply(authentication("login", SIGNER.rule(outputClaimToHeaders=[{"claim": "sub", "header": "x-user"}])))
    forged = dict.fromkeys(["x_user", "X.User", "x-user"], "root") | {"x-username": "kept"}
    settles(lambda _: call("/", SIGNER.bearer()).seen.get("x-user"), {"claim": "alice"})
    for token, expected in (({}, {}), (SIGNER.bearer(), {"x-user": "alice"})):
        seen = call("/", forged | token).seen
        assert {name: seen[name] for name in seen if "user" in name} == expected | {"x-username": "kept"}


def test_a_token_leaves_the_query_and_the_rest_arrives_byte_for_byte(mesh, call):
    mesh.apply(authentication("login", SIGNER.rule()))
    statuses(call, {"forged": (f"/?access_token={FORGER.token()}", {}, 401)})
    token = f"access_token={SIGNER.token()}"
    paths = {
        f"/?q=a%26role%3Dadmin&{token}": "/?q=a%26role%3Dadmin",
        f"/a?z=1&{token}&b=a+b%20c&b&&a=%ff": "/a?z=1&b=a+b%20c&b&&a=%ff",
        f"/?{token}": "/",
    }
    assert {path: call(path).app["path"] for path in paths} == paths
    assert "authorization" not in call("/?q=%26", SIGNER.bearer()).seen


class AnswersOptions(echo.Http1):
    do_OPTIONS = echo.Http1.answer


def test_a_cors_preflight_needs_no_token_and_cannot_supply_a_claim(mesh, call):
    claims = [{"claim": "sub", "header": "x-user"}]
    mesh.apply(authentication("login", SIGNER.rule(presence="REQUIRED", outputClaimToHeaders=claims)))
    statuses(call, {"none": ("/", {}, 401)})
    headers = {"origin": "http://a.test", "access-control-request-method": "GET", "x-user": "root"}
    with listening(mesh["ratings-v1"], {9300: AnswersOptions}):
        answer = mesh["outside"].get("http://ratings-v1:9300/", headers, "OPTIONS")
    assert answer.status == 200 and "x-user" not in answer.seen


# A rule, claims that it matches, and claims that it does not.
CLAIM_RULES = [
    (rule({"requestPrincipals": [f"{ISSUER}/alice"]}), {}, {"sub": "bob"}),
    (rule({"requestPrincipals": [f"{ISSUER}/repo:a/b"]}), {"sub": "repo:a/b"}, {"sub": "b"}),
    (rule({"requestPrincipals": [f"{ISSUER}/al*"]}), {}, {"sub": "bob"}),
    (rule({"requestPrincipals": ["https://login.test/*", "*/bob"]}), {"sub": "bob"}, {"sub": "not/bob"}),
    (rule({"requestPrincipals": ["*ice", "nobody"]}), {}, {"sub": "bob"}),
    (rule({"notRequestPrincipals": [f"{ISSUER}/bob"]}), {}, {"sub": "bob"}),
    (rule(when=("request.auth.principal", "https://log*")), {}, {"sub": ""}),
    (rule(when=("request.auth.audiences", "a")), {"aud": ["b", "a"]}, {"aud": "b"}),
    (rule(when=("request.auth.presenter", "app-*")), {"azp": "app-1"}, {}),
    (rule(when=("request.auth.claims[groups]", "admins")), {"groups": ["a", "admins"]}, {"groups": "a admins"}),
    (rule(when=("request.auth.claims[org][id]", "*")), {"org": {"id": "7"}}, {"id": "7"}),
    (rule(when=("request.auth.claims[scope]", "write")), {"scope": "read write"}, {"scope": "read"}),
    (rule(when=("request.auth.claims[roles]", "b")), {"roles": "a b"}, {"roles": "ab"}),
    (rule(when={"key": "request.auth.claims[tier]", "notValues": ["free"]}), {}, {"tier": "free"}),
]


def test_claims_in_policies(mesh, call):
    rules, cases = [], {}
    for number, (written, matching, other) in enumerate(CLAIM_RULES):
        rules.append(written | rule(paths=[f"/{number}"]))
        cases[number, "matches"] = (f"/{number}", SIGNER.bearer(**matching), 200)
        cases[number, "does not"] = (f"/{number}", SIGNER.bearer(**other), 403)
    mesh.apply(authentication("login", SIGNER.rule(spaceDelimitedClaims=["roles"])), policy("claims", *rules))
    statuses(call, cases)


def test_a_required_token_and_rules_that_cannot_be_enforced(mesh, call):
    broken = [SIGNER.rule(audience="shop"), OTHER.rule(jwks="{}"), {"issuer": "keyless"}]
    mesh.apply(authentication("must", SIGNER.rule(presence="REQUIRED")), authentication("bad", *broken, app="reviews"))
    statuses(call, {"none": ("/", {}, 401), "valid": ("/", SIGNER.bearer(), 200)})
    cases = {signer.issuer: ("/", signer.bearer(), 401) for signer in (SIGNER, OTHER, Signer("keyless"))}
    statuses(lambda *request: call(*request, pod="reviews-v1"), cases | {"none": ("/", {}, 200)})


def test_keys_are_fetched_from_a_service_and_over_verified_tls(mesh):
    outside, signer = mesh["outside"], Signer("")

    def certificate(name, address):
        path = mesh.folder / f"{name}.pem"
        subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{address}", "-keyout", "-", "-nodes"]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        path.write_text(outside.netns.run("openssl", "req", "-x509", *curve, *subject))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context, path.read_text().partition("-----END PRIVATE KEY-----\n")[2]

    trusted, root = certificate("trusted", outside.ip)
    misnamed, other_root = certificate("misnamed", "10.244.0.72")
    unknown, _ = certificate("unknown", outside.ip)
    uris = {
        "service": ("http://keys.book.svc.cluster.local/keys", 200),
        "http": (f"http://{outside.ip}:9300/keys?a=b", 200),
        "https": (f"https://{outside.ip}:9301/keys", 200),
        "misnamed": (f"https://{outside.ip}:9302/keys", 401),
        "unknown": (f"https://{outside.ip}:9303/keys", 401),
    }
    rules = [{"issuer": name, "jwksUri": uri} for name, (uri, _) in uris.items()]
    edge = {"selector": {"matchLabels": {"istio": "ingressgateway"}}, "namespace": "istio-system"}
    keys = signer.key_server()
    with (
        listening(mesh["legacy-v1"], {9300: keys}),
        listening(outside, {9300: keys}),
        listening(outside, {9301: keys}, trusted),
        listening(outside, {9302: keys}, misnamed),
        listening(outside, {9303: keys}, unknown),
    ):
        mesh.apply(
            mesh_settings(files={"jwks-roots.pem": root + other_root}),
            service("keys", "10.96.0.91", [port("http", 80, 9300)], selector={"app": "legacy"}),
            gateway("front"),
            virtual_service("page", route("productpage"), hosts=["*"], gateways=["front"]),
            authentication("login", *rules),
            authentication("login", *rules, **edge),
        )
        expected = {(at, name): uris[name][1] for at in ("ratings-v1:9080", "gateway:18080") for name in uris}
        settles(lambda case: outside.get(f"http://{case[0]}/", signer.bearer(iss=case[1])).status, expected)


def test_a_gateway_routes_by_the_claims_of_a_valid_token(mesh):
    def to_version(version, section, name, text):
        return route("reviews", version, 9080, match=[{section: {f"@request.auth.claims{name}": text}}])

    rules = [
        to_version("v1", "headers", ".groups", {"exact": "admins"}),
        to_version("v2", "headers", "[test.io/Org][id]", {"prefix": "7"}),
        to_version("v3", "withoutHeaders", ".sub", {}),
        route("ratings"),
    ]
    mesh.apply(
        authentication("login", SIGNER.rule(), namespace="istio-system", selector={}),
        gateway("front"),
        virtual_service("page", *rules, hosts=["*"], gateways=["front"]),
    )
    cases = {
        "in a list": (SIGNER.bearer(groups=["a", "admins"]), "reviews-v1"),
        "alone": (SIGNER.bearer(groups="admins"), "reviews-v1"),
        "nested": (SIGNER.bearer(**{"test.io/Org": {"id": "77"}}), "reviews-v2"),
        "no token": ({}, "reviews-v3"),
        "other claims": (SIGNER.bearer(groups=["a"]), "ratings-v1"),
        "forged": (FORGER.bearer(groups="admins"), None),
    }
    settles(
        lambda name: mesh["outside"].get("http://gateway:18080/", cases[name][0]).pod,
        {name: pod for name, (_, pod) in cases.items()},
    )


def test_a_callers_copy_of_a_claims_header_chooses_no_route(mesh):
    rules = [route("ratings", match=[{"headers": {"x-user": {"exact": "alice"}}}]), route("productpage")]
    issuer = SIGNER.rule(outputClaimToHeaders=[{"claim": "sub", "header": "x-user"}])
    mesh.apply(
        authentication("login", issuer, namespace="istio-system", selector={}),
        gateway("front"),
        virtual_service("page", *rules, hosts=["*"], gateways=["front"]),
    )
    headers = {"ratings-v1": SIGNER.bearer(), "productpage-v1": {"x-user": "alice"}}
    settles(lambda pod: mesh["outside"].get("http://gateway:18080/", headers[pod]).pod, {pod: pod for pod in headers})
