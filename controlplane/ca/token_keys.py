"""Verifying a pod's token with the keys that the API server publishes, for when it cannot be asked."""

from typing import Any, NamedTuple

import msgspec

from controlplane.ca.signatures import curve_algorithm, from_base64, has_signed
from controlplane.ca.tokens import AUDIENCE, Unauthenticated
from controlplane.model.proxy import PodIdentity

DISCOVERY_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/openid/v1/jwks"
_CLOCK_SKEW_SECONDS = 60


class _Reference(msgspec.Struct):
    name: str
    uid: str


class _Binding(msgspec.Struct):
    namespace: str
    pod: _Reference
    serviceaccount: _Reference


class _Claims(msgspec.Struct):
    iss: str
    aud: list[str] | str
    exp: float
    nbf: float
    binding: _Binding = msgspec.field(name="kubernetes.io")


class Verified(NamedTuple):
    identity: PodIdentity
    expires_at: float


def _has_signed(key: dict[str, str], token: str) -> bool:
    """Kubernetes signs with RS256, or by the key's curve. What a token says of that is never believed."""
    return has_signed(key, "RS256" if key.get("kty") == "RSA" else curve_algorithm(key), token)


class TokenKeys(NamedTuple):
    issuer: str = ""
    keys: tuple[dict[str, str], ...] = ()

    @classmethod
    def of(cls, discovery: dict[str, Any], key_set: dict[str, Any]) -> "TokenKeys":
        return cls(discovery.get("issuer", ""), tuple(key_set.get("keys") or ()))

    def verify(self, token: str, now: float) -> Verified:
        """All that a review checks, except that the pod and its service account still exist."""
        if token.count(".") != 2 or not any(_has_signed(key, token) for key in self.keys):
            raise Unauthenticated("it is not signed with a key that we know")
        try:
            claims = msgspec.json.decode(from_base64(token.split(".")[1]), type=_Claims)
        except ValueError:
            raise Unauthenticated("it is not bound to a pod") from None
        audiences = [claims.aud] if isinstance(claims.aud, str) else claims.aud
        if claims.iss != self.issuer or AUDIENCE not in audiences:
            raise Unauthenticated(f"it is not from this cluster for the audience {AUDIENCE}")
        if not claims.nbf - _CLOCK_SKEW_SECONDS <= now < claims.exp:
            raise Unauthenticated("it has expired, or is not valid yet")
        bound = claims.binding
        return Verified(
            PodIdentity(bound.namespace, bound.pod.name, bound.pod.uid, bound.serviceaccount.name), claims.exp
        )
