"""Tokens that are verified without a review. tests/faults has those of a real API server, which signs with RSA."""

import asyncio

import pytest

from controlplane.ca import token_review
from controlplane.ca.token_keys import DISCOVERY_PATH, TokenKeys
from controlplane.ca.tokens import Unauthenticated
from controlplane.kube.client import ApiError
from controlplane.model.proxy import PodIdentity
from tests.support.tokens import Signer, base64url

CLUSTER = Signer("https://cluster")
KEYS = TokenKeys(CLUSTER.issuer, (Signer("").key, CLUSTER.key))
BINDING = {"namespace": "book", "pod": {"name": "a", "uid": "1"}, "serviceaccount": {"name": "reader", "uid": "2"}}


def token(signer=CLUSTER, **changes):
    return signer.token(**{"aud": ["meshctl"], "nbf": 1000, "exp": 2000, "kubernetes.io": BINDING, **changes})


def test_a_sound_token_gives_its_pod():
    assert KEYS.verify(token(), 1500) == (PodIdentity("book", "a", "1", "reader"), 2000)


UNSOUND = {
    "expired": token(exp=1500),
    "early": token(nbf=1600),
    "everlasting": token(exp=None),
    "audience": token(aud="meshctl-not"),
    "issuer": token(iss="https://other"),
    "key": token(Signer(CLUSTER.issuer)),
    "unbound": token(**{"kubernetes.io": BINDING | {"pod": None}}),
    "unsigned": ".".join([base64url(b'{"alg":"none"}'), token().split(".")[1], ""]),
    "garbage": "é.é.é",
}


@pytest.mark.parametrize("name", UNSOUND)
def test_any_other_is_refused(name):
    with pytest.raises(Unauthenticated):
        KEYS.verify(UNSOUND[name], 1500)


def test_a_token_that_kubernetes_has_refused_stays_refused_in_an_outage():
    revoked, other = token(exp=2**40, jti="1"), token(exp=2**40, jti="2")

    class Client:
        is_down = False

        async def send(self, method, path, body=None):
            if self.is_down:
                raise ApiError(503, "down")
            return {"issuer": CLUSTER.issuer} if path == DISCOVERY_PATH else {"keys": [CLUSTER.key], "status": {}}

    async def scenario():
        asked = token_review.Reviewer(client := Client(), lambda: None)
        reading = asyncio.create_task(asked.run())
        await asyncio.sleep(0)
        with pytest.raises(Unauthenticated):
            await asked.identify(revoked)
        client.is_down = True
        assert (await asked.identify(other)).name == "a"
        with pytest.raises(token_review.Unreviewable, match="refused it"):
            await asked.identify(f"{revoked}=")
        reading.cancel()

    asyncio.run(scenario())
