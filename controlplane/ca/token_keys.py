"""Verifying a pod's token with the keys that the API server publishes, for when it cannot be asked."""

import time
from typing import Any, NamedTuple

import jwt
import msgspec

from controlplane.ca.tokens import AUDIENCE, Unauthenticated
from controlplane.model.proxy import PodIdentity

DISCOVERY_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/openid/v1/jwks"
# All that Kubernetes signs with. PyJWT also holds a token to the one algorithm of the key.
_ALGORITHMS = ("RS256", "ES256", "ES384", "ES512")
_CLOCK_SKEW_SECONDS = 60
_NOT_IN_FORCE = "it has expired, or is not valid yet"


class _BoundObject(msgspec.Struct):
    name: str
    uid: str


class _PodBinding(msgspec.Struct):
    namespace: str
    pod: _BoundObject
    serviceaccount: _BoundObject


class _PodClaims(msgspec.Struct):
    """PyJWT checks `exp` and `nbf` only if a token has them."""

    exp: int
    nbf: int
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
        try:
            return cls(discovery.get("issuer") or "", tuple(jwt.PyJWKSet.from_dict(key_set)))
        except jwt.PyJWTError:
            return cls()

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
