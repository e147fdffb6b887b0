"""Each kind of mistake that Istio's validation refuses in a security object is an error that names the field."""

import pytest

from controlplane.config.diagnostics import Severity
from controlplane.model.access_rule import Attribute
from tests.support.compiled import Compiled, parsed
from tests.support.objects import security
from tests.support.policies import guard_of, policy, rule

SELECTOR = {"selector": {"matchLabels": {"app": "ratings"}}}
SERVICE = {"kind": "Service", "name": "ratings"}
STRICT = {"mode": "STRICT"}


def errors(manifest):
    return [each.field for each in parsed(manifest).diagnostics if each.code.severity is Severity.ERROR]


@pytest.mark.parametrize("accounts", ["serviceAccounts", "notServiceAccounts"])
@pytest.mark.parametrize("other", ["principals", "notPrincipals", "namespaces", "notNamespaces"])
def test_service_accounts_cannot_share_a_source_with_principals_or_namespaces(accounts, other):
    together = rule({accounts: ["shop"], other: ["book"]})
    assert errors(policy("p", together)) == [f"spec.rules[0].from[0].source.{accounts}"]
    assert guard_of(Compiled(policy("p", together))).allow == ()
    [[[condition]]] = (each.sources for each in guard_of(Compiled(policy("p", together, action="DENY"))).deny)
    assert condition.values == ("book",) and condition.attribute in (Attribute.PRINCIPAL, Attribute.NAMESPACE)
    assert errors(policy("p", {"from": [{"source": {accounts: ["shop"]}}, {"source": {other: ["book"]}}]})) == []


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"mtls": {"mode": "OPTIONAL"}}, "mtls.mode"),
        ({"portLevelMtls": {"9080": STRICT}}, "portLevelMtls"),
        ({"selector": {}, "portLevelMtls": {"9080": STRICT}}, "portLevelMtls"),
        (SELECTOR | {"portLevelMtls": {}}, "portLevelMtls"),
        *((SELECTOR | {"portLevelMtls": {port: STRICT}}, f"portLevelMtls.{port}") for port in ("http", "0", "65536")),
    ],
)
def test_peer_authentication(spec, field):
    assert errors(security("PeerAuthentication", "p", **spec)) == [f"spec.{field}"]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"targetRef": SERVICE, "targetRefs": [SERVICE]}, "spec"),
        ({"targetRef": SERVICE, **SELECTOR}, "spec"),
        ({"targetRef": {"kind": "Service"}}, "spec.targetRef.name"),
        ({"targetRef": SERVICE | {"namespace": "other"}}, "spec.targetRef"),
        ({"targetRef": SERVICE | {"group": "Core/v1"}}, "spec.targetRef.group"),
        ({"targetRef": SERVICE | {"kind": "A Service"}}, "spec.targetRef.kind"),
        ({"jwtRules": [None]}, "spec.jwtRules[0]"),
    ],
)
def test_request_authentication(spec, field):
    assert errors(security("RequestAuthentication", "p", **spec)) == [field]


@pytest.mark.parametrize(
    ("mistake", "field"),
    [
        *(({name: [""]}, f"{name}[0]") for name in ("audiences", "fromParams", "fromCookies", "spaceDelimitedClaims")),
        ({"jwksUri": "login.test/keys"}, "jwksUri"),
        ({"timeout": "soon"}, "timeout"),
        ({"fromHeaders": [{"prefix": "Token "}]}, "fromHeaders[0].name"),
        ({"fromHeaders": [{"name": ""}]}, "fromHeaders[0].name"),
        ({"outputClaimToHeaders": [None]}, "outputClaimToHeaders[0]"),
        ({"outputClaimToHeaders": [{"claim": "", "header": "x-user"}]}, "outputClaimToHeaders[0].claim"),
        ({"outputClaimToHeaders": [{"claim": "sub", "header": ""}]}, "outputClaimToHeaders[0].header"),
        ({"outputClaimToHeaders": [{"claim": "sub", "header": ":path"}]}, "outputClaimToHeaders[0].header"),
    ],
)
def test_a_jwt_rule(mistake, field):
    rules = [{"issuer": "login", "jwksUri": "https://login.test/keys"} | mistake]
    assert errors(security("RequestAuthentication", "p", jwtRules=rules)) == [f"spec.jwtRules[0].{field}"]
