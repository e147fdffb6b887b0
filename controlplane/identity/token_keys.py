"""Verifying a pod's token with the keys that the API server publishes, for when it cannot be asked."""

import base64
from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from controlplane.identity.tokens import AUDIENCE, Unauthenticated
from controlplane.model.proxy import PodIdentity

DISCOVERY_PATH = "/.well-known/openid-configuration"
KEYS_PATH = "/openid/v1/jwks"
_CLOCK_SKEW_SECONDS = 60
# Kubernetes signs with RS256, or with the algorithm of the key's curve. What a token says of that is never believed.
_CURVES = {
    "P-256": (ec.SECP256R1(), hashes.SHA256()),
    "P-384": (ec.SECP384R1(), hashes.SHA384()),
    "P-521": (ec.SECP521R1(), hashes.SHA512()),
}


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


def _decoded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _verify(key: dict[str, str], signature: bytes, signed: bytes) -> None:
    def number(name: str) -> int:
        return int.from_bytes(_decoded(key[name]))

    if key["kty"] == "RSA":
        public = rsa.RSAPublicNumbers(number("e"), number("n")).public_key()
        public.verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
    else:
        (curve, digest), half = _CURVES[key["crv"]], len(signature) // 2
        pair = utils.encode_dss_signature(int.from_bytes(signature[:half]), int.from_bytes(signature[half:]))
        ec.EllipticCurvePublicNumbers(number("x"), number("y"), curve).public_key().verify(
            pair, signed, ec.ECDSA(digest)
        )


def _has_signed(key: dict[str, str], token: str) -> bool:
    signed, _, signature = token.rpartition(".")
    try:
        _verify(key, _decoded(signature), signed.encode())
    except (InvalidSignature, ValueError, LookupError, TypeError):
        return False
    return True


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
            claims = msgspec.json.decode(_decoded(token.split(".")[1]), type=_Claims)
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
