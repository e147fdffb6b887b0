"""Istio's policies on a real gateway that a Gateway binds to. Its pod has no label with the Gateway's name."""

import pytest

from tests.support.components import eventually
from tests.support.gateway_objects import GROUP, api_route, kubernetes_gateway, listener, prefix, rule
from tests.support.objects import destination_rule, rate_limit, security
from tests.support.policies import policy, settles
from tests.support.policies import rule as access_rule
from tests.support.telemetry import Counts, telemetry, using
from tests.support.tokens import Signer

GATEWAY = "cluster.local/ns/istio-system/sa/gateway"


def for_gateway(name="edge"):
    return {"namespace": "istio-system", "targetRefs": [{"group": GROUP, "kind": "Gateway", "name": name}]}


@pytest.fixture
def mesh(gateway_api_mesh):
    routes = api_route("shop", rule("reviews"), rule("legacy", match=prefix("/legacy")))
    gateway_api_mesh.apply(kubernetes_gateway(listener(port=18080), bound_to="ingress"), routes)
    return gateway_api_mesh


@pytest.fixture
def visit(mesh):
    return lambda path="/", **more: mesh["legacy"].get(f"http://shop.test{path}", via="gateway", port=18080, **more)


def test_mutual_tls_and_destination_rules_hold_behind_a_gateway(mesh, visit):
    by_cookie = {"loadBalancer": {"consistentHash": {"httpCookie": {"name": "session", "ttl": "60s"}}}}
    mesh.apply(
        security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}),
        policy("only-the-gateway", access_rule({"principals": [GATEWAY]}), app="reviews"),
        destination_rule("reviews", trafficPolicy=by_cookie),
    )
    eventually(lambda: mesh["client"].get("http://reviews:9080/").status == 403)
    eventually(lambda: visit().headers.get("set-cookie", "").startswith("session="))
    assert f"URI=spiffe://{GATEWAY}" in visit().app["seen"]["x-forwarded-client-cert"]
    assert visit("/legacy").pod == "legacy"


def test_security_policies_and_limits_attach_by_target_refs(mesh, visit):
    signer = Signer("https://issuer.test")
    rules = access_rule({"requestPrincipals": ["*"]}), access_rule(paths=["/open"])
    mesh.apply(
        security("RequestAuthentication", "tokens", jwtRules=[signer.rule()], **for_gateway()),
        policy("signed-in", *rules, app=None, **for_gateway()),
        policy("of-another", {}, app=None, action="DENY", **for_gateway("another")),
    )
    tokens = {"none": {}, "valid": signer.bearer(), "forged": Signer("https://issuer.test").bearer()}
    settles(lambda name: visit(headers=tokens[name]).status, {"none": 403, "valid": 200, "forged": 401})
    assert visit("/open").status == 200
    mesh.apply(rate_limit("few", None, requests=2, **for_gateway()))
    eventually(lambda: visit("/open").status == 429)
    assert mesh["client"].get("http://reviews:9080/").status == 200
    events = mesh.control_plane.events(code="MissingGateway", object="AuthorizationPolicy istio-system/of-another")
    assert [event["message"] for event in events] == ["the Gateway API has no Gateway istio-system/another"]


def test_a_telemetry_attaches_by_target_refs(mesh, visit):
    override = {"tagOverrides": {"door": {"value": "'front'"}}}
    mesh.apply(telemetry("doors", metrics=[using("prometheus", overrides=[override])], **for_gateway()))
    counts = Counts(mesh["gateway"])
    eventually(lambda: visit().status == 200 and ("front",) in counts.by("istio_requests_total", "door"))
