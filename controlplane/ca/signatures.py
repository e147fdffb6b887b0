"""The signatures of JSON Web Tokens."""

import base64

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

_DIGESTS = {"256": hashes.SHA256(), "384": hashes.SHA384(), "512": hashes.SHA512()}
_CURVES = {"P-256": ("ES256", ec.SECP256R1()), "P-384": ("ES384", ec.SECP384R1()), "P-521": ("ES512", ec.SECP521R1())}


def from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def curve_algorithm(key: dict[str, str]) -> str:
    return next((algorithm for name, (algorithm, _) in _CURVES.items() if name == key.get("crv")), "")


def _verify(key: dict[str, str], algorithm: str, signature: bytes, signed: bytes) -> None:
    def number(name: str) -> int:
        return int.from_bytes(from_base64(key[name]))

    if key["kty"] == "RSA" and algorithm[:2] in ("RS", "PS"):
        digest = _DIGESTS[algorithm[2:]]
        scheme = padding.PKCS1v15() if algorithm[0] == "R" else padding.PSS(padding.MGF1(digest), padding.PSS.AUTO)
        rsa.RSAPublicNumbers(number("e"), number("n")).public_key().verify(signature, signed, scheme, digest)
    elif key["kty"] == "EC" and algorithm == curve_algorithm(key):
        half = len(signature) // 2
        pair = utils.encode_dss_signature(int.from_bytes(signature[:half]), int.from_bytes(signature[half:]))
        public = ec.EllipticCurvePublicNumbers(number("x"), number("y"), _CURVES[key["crv"]][1]).public_key()
        public.verify(pair, signed, ec.ECDSA(_DIGESTS[algorithm[2:]]))
    elif key["kty"] == "OKP" and algorithm == "EdDSA":
        ed25519.Ed25519PublicKey.from_public_bytes(from_base64(key["x"])).verify(signature, signed)
    else:
        raise InvalidSignature


def has_signed(key: dict[str, str], algorithm: str, token: str) -> bool:
    signed, _, signature = token.rpartition(".")
    try:
        _verify(key, algorithm, from_base64(signature), signed.encode())
    except (InvalidSignature, ValueError, LookupError, TypeError):
        return False
    return True
