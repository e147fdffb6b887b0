"""Whose a service account token is: from a TokenReview, and by its signature only while Kubernetes cannot answer."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jwt
import msgspec

from controlplane.kube.api import ApiError, api_path, reason_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.proxy import PodIdentity

log = logging.getLogger(__name__)

# A token made for us is good for nothing else, and the token that a pod uses for the API server is no good here.
AUDIENCE = "meshctl"
REVIEW_PATH = api_path("authentication.k8s.io", "tokenreviews")
DISCOVERY_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/openid/v1/jwks"
# All that Kubernetes signs with. PyJWT also holds a token to the one algorithm of the key.
_ALGORITHMS = ("RS256", "ES256", "ES384", "ES512")
_CLOCK_SKEW_SECONDS = 60
_NOT_IN_FORCE = "it has expired, or is not valid yet"
REVIEWS_AT_ONCE = 32
REVIEW_SECONDS = 5.0
# After a review has gone unanswered, none is asked for this long.
PAUSE_SECONDS = 2.0
KEYS_SECONDS, KEYS_RETRY_SECONDS = 300.0, 10.0


class Unauthenticated(Exception):
    """A token is not valid for a pod of this cluster."""


class Unreviewable(Exception):
    """Nothing can say for now whether a token is valid."""


def identity_in(review: dict[str, Any]) -> PodIdentity:
    status = review.get("status", {})
    if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
        raise Unauthenticated(f"the token is not valid for the audience {AUDIENCE}")
    user = status["user"]
    name, uid = (user.get("extra", {}).get(f"authentication.kubernetes.io/pod-{key}") for key in ("name", "uid"))
    match user["username"].split(":"):
        case ["system", "serviceaccount", namespace, account] if name and uid:
            return PodIdentity(namespace, name[0], uid[0], account)
    raise Unauthenticated("the token is not bound to a pod")


class _BoundObject(msgspec.Struct):
    name: str
    uid: str


class _PodBinding(msgspec.Struct):
    namespace: str
    pod: _BoundObject
    serviceaccount: _BoundObject


class _PodClaims(msgspec.Struct):
    """The claims that a pod's token must have. PyJWT checks `exp` and `nbf` only if a token has them."""

    exp: float
    nbf: float
    binding: _PodBinding = msgspec.field(name="kubernetes.io")


class VerifiedToken(NamedTuple):
    identity: PodIdentity
    expires_at: float


class TokenKeys(NamedTuple):
    """The cluster's issuer, and its public keys."""

    issuer: str = ""
    keys: tuple[jwt.PyJWK, ...] = ()

    @classmethod
    def of(cls, discovery: dict[str, Any], key_set: dict[str, Any]) -> "TokenKeys":
        keys = []
        for key in key_set.get("keys") or ():
            with contextlib.suppress(Exception):  # PyJWT raises all sorts of errors for a key that it cannot read.
                keys.append(jwt.PyJWK(key))
        return cls(discovery.get("issuer") or "", tuple(keys))

    def verify(self, token: str) -> VerifiedToken:
        """Checks all that a TokenReview does, except that the pod and its service account still exist."""
        try:
            claims = msgspec.convert(self._decode(token), _PodClaims)
        except (jwt.InvalidIssuerError, jwt.InvalidAudienceError):
            raise Unauthenticated(f"it is not from this cluster for the audience {AUDIENCE}") from None
        except (jwt.ExpiredSignatureError, jwt.ImmatureSignatureError):
            raise Unauthenticated(_NOT_IN_FORCE) from None
        except (jwt.InvalidTokenError, msgspec.ValidationError):
            raise Unauthenticated("it is not bound to a pod") from None
        if claims.exp <= time.time():  # The leeway is for `nbf`, but PyJWT gives it to `exp` too.
            raise Unauthenticated(_NOT_IN_FORCE)
        bound = claims.binding
        identity = PodIdentity(bound.namespace, bound.pod.name, bound.pod.uid, bound.serviceaccount.name)
        return VerifiedToken(identity, claims.exp)

    def _decode(self, token: str) -> dict[str, Any]:
        for key in self.keys:
            try:
                return jwt.decode(
                    token, key, _ALGORITHMS, issuer=self.issuer, audience=AUDIENCE, leeway=_CLOCK_SKEW_SECONDS
                )
            except (jwt.DecodeError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError, UnicodeError):
                continue
        raise Unauthenticated("it is not signed with a key that we know")


class TokenReviewer:
    def __init__(self, client: KubeClient, on_unreviewed: Callable[[], None]) -> None:
        self._client, self._on_unreviewed = client, on_unreviewed
        self._reviews = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._keys = TokenKeys()
        self._paused_until = 0.0
        # When each expires, by the part that is signed: a signature can be spelt in more than one way.
        self._revoked: dict[str, float] = {}

    async def run(self) -> None:
        has_complained = False
        while True:
            try:
                discovery = await self._client.send("GET", DISCOVERY_PATH)
                self._keys = TokenKeys.of(discovery, await self._client.send("GET", KEYS_PATH))
            except API_FAILURES as error:
                if not (has_complained or self._keys.keys):
                    has_complained = True
                    message = "cannot read the keys for tokens; no proxy can connect while the API server is down"
                    log.warning(message, extra={"error": reason_of(error)})
                await asyncio.sleep(KEYS_RETRY_SECONDS)
            else:
                await asyncio.sleep(KEYS_SECONDS)
            self._revoked = {signed: until for signed, until in self._revoked.items() if until > time.time()}

    async def identify(self, token: str) -> PodIdentity:
        """Raises `Unauthenticated` or `Unreviewable`. The caller must check that the pod exists."""
        async with self._reviews:
            if time.monotonic() >= self._paused_until:
                try:
                    return await self._review(token)
                except API_FAILURES as error:
                    if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                        raise Unreviewable(f"Kubernetes refuses to review the token ({error.status})") from None
                    self._paused_until = time.monotonic() + PAUSE_SECONDS
            await asyncio.sleep(0)  # A whole queue gets here at once.
            return self._verify(token)

    async def _review(self, token: str) -> PodIdentity:
        spec = {"token": token, "audiences": [AUDIENCE]}
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec}
        async with asyncio.timeout(REVIEW_SECONDS):
            review = await self._client.send("POST", REVIEW_PATH, request)
        signed = token.rpartition(".")[0]
        try:
            identity = identity_in(review)
        except Unauthenticated:
            with contextlib.suppress(Unauthenticated):
                self._revoked[signed] = self._keys.verify(token).expires_at
            raise
        self._revoked.pop(signed, None)
        return identity

    def _verify(self, token: str) -> PodIdentity:
        try:
            identity = self._keys.verify(token).identity
        except Unauthenticated as error:
            raise Unreviewable(f"Kubernetes cannot review the token, and {error}") from None
        if token.rpartition(".")[0] in self._revoked:
            raise Unreviewable("Kubernetes cannot review the token, and refused it when it last did")
        self._on_unreviewed()
        return identity
