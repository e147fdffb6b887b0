"""Signatures that `trace` judges as Envoy does, where PyJWT alone would not."""

import jwt
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from meshctl.tools.trace.tokens import _has_signed
from tests.support.tokens import base64url


def test_a_pss_salt_may_have_any_length():
    private = rsa.generate_private_key(65537, 2048)
    key = jwt.get_algorithm_by_name("PS256").to_jwk(private.public_key(), as_dict=True)
    scheme = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.MAX_LENGTH)
    signature = base64url(private.sign(b"a.b", scheme, hashes.SHA256()))
    assert _has_signed(key, "PS256", f"a.b.{signature}")
    assert not _has_signed(key, "PS256", f"a.c.{signature}")


def test_a_coordinate_may_lack_its_leading_zeros_and_the_curve_decides_the_algorithm():
    private = ec.derive_private_key(1, ec.SECP521R1())
    point = private.public_key().public_numbers()
    key = {"kty": "EC", "crv": "P-521", "x": base64url(point.x.to_bytes(65)), "y": base64url(point.y.to_bytes(66))}
    token = jwt.encode({}, private, "ES512")
    algorithms = ["ES512", "ES521", "ES256", "RS256", "PS256", "HS256", "EdDSA", "none", "other"]
    assert [name for name in algorithms if _has_signed(key, name, token)] == ["ES512"]
