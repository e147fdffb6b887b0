"""OpenID discovery, from a real control plane to real Envoys."""

import pytest

from tests.support.components import eventually
from tests.support.objects import gateway, route, virtual_service
from tests.support.policies import authentication, listening, settles
from tests.support.tokens import OpenIdProvider, Signer

pytestmark = pytest.mark.sotw_is_slow

ISSUER, SILENT = "http://10.244.0.71:5556/dex", "http://10.244.0.71:5557/dex"
EDGE = {"selector": {"matchLabels": {"istio": "ingressgateway"}}, "namespace": "istio-system"}


def test_tokens_are_refused_until_the_keys_are_found_and_nothing_else_waits(mesh):
    signers = {"dex": Signer(ISSUER), "rotated": Signer(ISSUER), "silent": Signer(SILENT), "inline": Signer("inline")}
    dex, silent = OpenIdProvider(signers["dex"]), OpenIdProvider(signers["silent"])
    silent.pages[silent.discovery] = None
    keys, dex.pages[dex.keys] = dex.pages[dex.keys], (503, {}, "")

    def apply(timeout):
        rules = [{"issuer": ISSUER, "timeout": timeout}, {"issuer": SILENT, "timeout": "30s"}, signers["inline"].rule()]
        front = gateway("front"), virtual_service("page", route("productpage"), hosts=["*"], gateways=["front"])
        mesh.apply(*front, authentication("login", *rules), authentication("login", *rules, **EDGE))

    def accepts(*names):
        places = ("ratings-v1:9080", "gateway:18080")
        expected = {(place, name): 200 if name in names else 401 for place in places for name in signers}
        settles(lambda case: mesh["outside"].get(f"http://{case[0]}/", signers[case[1]].bearer()).status, expected)

    with listening(mesh["outside"], {5556: dex.handler(), 5557: silent.handler()}):
        apply("20s")
        accepts("inline")
        reason = "the issuer's key set is answered with 503; the rule refuses every token"
        eventually(lambda: mesh.control_plane.events(code="MissingKeys", message=reason))
        dex.pages[dex.keys] = keys
        accepts("inline", "dex")
        dex.pages[dex.keys] = 200, {}, signers["rotated"].jwks
        apply("21s")  # This prompts a fetch, which would otherwise be a minute away.
        accepts("inline", "rotated")
        mesh.apply()
