"""Tokens that are verified without a review. tests/faults has those of a real API server, which signs with RSA."""

import asyncio
import time

import jwt
import pytest

from controlplane.ca.tokens import DISCOVERY_PATH, TokenKeys, TokenReviewer, Unauthenticated, Unreviewable
from controlplane.kube.api import ApiError
from controlplane.model.proxy import PodIdentity
from tests.support.tokens import Signer, base64url

CLUSTER = Signer("https://cluster")
SECRET = b"s" * 32
HMAC_KEY = {"kty": "oct", "k": base64url(SECRET)}
KEYS = TokenKeys.of({"issuer": CLUSTER.issuer}, {"keys": [Signer("").key, HMAC_KEY, CLUSTER.key]})
BINDING = {"namespace": "book", "pod": {"name": "a", "uid": "1"}, "serviceaccount": {"name": "reader", "uid": "2"}}


def claims(**changes):
    """A claim that is None is left out."""
    found = {"aud": ["meshctl"], "nbf": 1000, "exp": 2**40, "kubernetes.io": BINDING, **changes}
    return {name: value for name, value in found.items() if value is not None}


def token(signer=CLUSTER, **changes):
    return signer.token(**claims(**changes))


def test_a_sound_token_gives_its_pod():
    assert KEYS.verify(token()) == (PodIdentity("book", "a", "1", "reader"), 2**40)


def test_the_api_servers_clock_may_be_a_little_ahead():
    soon = int(time.time()) + 50
    assert KEYS.verify(token(nbf=soon, iat=soon)).identity.name == "a"


UNSOUND = {
    "expired": (lambda: token(exp=2000), "has expired"),
    "just expired": (lambda: token(exp=int(time.time())), "has expired"),
    "early": (lambda: token(nbf=2**39), "not valid yet"),
    "everlasting": (lambda: token(exp=None), "not bound"),
    "no start": (lambda: token(nbf=None), "not bound"),
    "expiry as text": (lambda: token(exp=str(2**40)), "not bound"),
    "audience": (lambda: token(aud="meshctl-not"), "for the audience"),
    "no audience": (lambda: token(aud=None), "not bound"),
    "issuer": (lambda: token(iss="https://other"), "not from this cluster"),
    "part of the issuer": (lambda: token(iss="https://clus"), "not from this cluster"),
    "key": (lambda: token(Signer(CLUSTER.issuer)), "not signed"),
    "unbound": (lambda: token(**{"kubernetes.io": BINDING | {"pod": None}}), "not bound"),
    "unsigned": (lambda: ".".join([base64url(b'{"alg":"none"}'), token().split(".")[1], ""]), "not signed"),
    "HMAC": (lambda: jwt.encode(claims(iss=CLUSTER.issuer), SECRET, "HS256"), "not signed"),
    "garbage": (lambda: "é.é.é", "not signed"),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_any_other_is_refused(name):
    make, reason = UNSOUND[name]
    with pytest.raises(Unauthenticated, match=reason):
        KEYS.verify(make())


def test_without_keys_every_token_is_refused():
    with pytest.raises(Unauthenticated, match="not signed"):
        TokenKeys.of({"issuer": CLUSTER.issuer}, {"keys": None}).verify(token())


def test_a_token_that_kubernetes_has_refused_stays_refused_in_an_outage():
    revoked, other = token(jti="1"), token(jti="2")

    class Client:
        is_down = False

        async def send(self, method, path, body=None):
            if self.is_down:
                raise ApiError(503, "down")
            return {"issuer": CLUSTER.issuer} if path == DISCOVERY_PATH else {"keys": [CLUSTER.key], "status": {}}

    async def scenario():
        asked = TokenReviewer(client := Client(), lambda: None)
        reading = asyncio.create_task(asked.run())
        await asyncio.sleep(0)
        with pytest.raises(Unauthenticated):
            await asked.identify(revoked)
        client.is_down = True
        assert (await asked.identify(other)).name == "a"
        with pytest.raises(Unreviewable, match="refused it"):
            await asked.identify(f"{revoked}==")
        reading.cancel()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "key", [{"kty": "oct"}, {"kty": "RSA", "alg": "none"}, {"kty": "RSA", "alg": ["RS256"]}, "text"]
)
def test_a_key_that_cannot_be_read_costs_no_other(key):
    keys = TokenKeys.of({"issuer": CLUSTER.issuer}, {"keys": [key, CLUSTER.key]})
    assert keys.verify(token()).identity.name == "a"


def test_times_need_not_be_whole_seconds():
    assert KEYS.verify(token(nbf=0.5, exp=2**40 + 0.5)).expires_at == 2**40 + 0.5
