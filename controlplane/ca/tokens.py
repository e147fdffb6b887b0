"""Whose a service account token is, from a TokenReview or from the keys that the API server publishes."""

import contextlib
import time
from typing import Any, NamedTuple

import jwt
import msgspec

from controlplane.kube.api import api_path
from controlplane.model.proxy import PodIdentity

# A token made for us is good for nothing else, and the token that a pod uses for the API server is no good here.
AUDIENCE = "meshctl"
REVIEW_PATH = api_path("authentication.k8s.io", "tokenreviews")
DISCOVERY_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/openid/v1/jwks"
# All that Kubernetes signs with. PyJWT also holds a token to the one algorithm of the key.
_ALGORITHMS = ("RS256", "ES256", "ES384", "ES512")
_CLOCK_SKEW_SECONDS = 60
_NOT_IN_FORCE = "it has expired, or is not valid yet"


class Unauthenticated(Exception):
    """A token is not valid for a pod of this cluster."""


def review_request(token: str) -> dict[str, Any]:
    spec = {"token": token, "audiences": [AUDIENCE]}
    return {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec}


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
