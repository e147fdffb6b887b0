"""Certificates and keys, checked as strictly as Envoy checks them. No message here quotes its input."""

import re

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from controlplane.config.schema.spec import Invalid
from controlplane.model.tls import KeyPair

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)


def certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        found = x509.load_pem_x509_certificates(pem)
        for certificate in found:
            _ = certificate.extensions, certificate.subject, certificate.public_key()  # Each is parsed on first use.
            _ = certificate.not_valid_after_utc
    except Exception:  # The library has a class for each oddity, with no common base.
        raise Invalid(
            "this is not a list of PEM certificates", "give the blocks that start with BEGIN CERTIFICATE"
        ) from None
    return found


def encode_certificates(chain: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in dict.fromkeys(chain))


def revocation_lists(pem: bytes) -> bytes:
    """The CRLs of a PEM text, encoded afresh. The library reads only one at a time."""
    blocks = re.split(rb"(?=-----BEGIN X509 CRL-----)", pem)[1:] or [pem]
    try:
        crls = [x509.load_pem_x509_crl(block) for block in blocks]
        for crl in crls:
            _ = crl.issuer, crl.extensions, crl.last_update_utc, [entry.extensions for entry in crl]
    except Exception:
        raise Invalid(
            "the CRL is not a list of PEM revocation lists", "convert it with openssl crl -outform PEM"
        ) from None
    return b"".join(crl.public_bytes(serialization.Encoding.PEM) for crl in crls)


def private_key(pem: bytes) -> PrivateKey:
    try:
        # Checking an RSA key's primes takes up to a second, and would hold up every proxy.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except Exception:
        raise Invalid(
            "the key is not an unencrypted PEM private key", "decrypt or convert it with openssl pkey"
        ) from None
    if isinstance(key, rsa.RSAPrivateKey) and 2048 <= key.key_size <= 8192 and _is_consistent(key.private_numbers()):
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, _CURVES):
        return key
    hint = "have the certificate issued again for a key of such a type"
    raise Invalid("the key is neither RSA of 2048 to 8192 bits nor ECDSA on P-256, P-384 or P-521", hint)


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    public = key.public_numbers
    if key.p * key.q != public.n or min(key.p, key.q) < 3 or key.iqmp * key.q % key.p != 1:
        return False
    halves = ((key.p, key.dmp1), (key.q, key.dmq1))
    return all(exponent == key.d % (prime - 1) and exponent * public.e % (prime - 1) == 1 for prime, exponent in halves)


def encode_key(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def key_pair(chain_pem: bytes, key_pem: bytes) -> KeyPair:
    """A certificate chain and its key, encoded afresh so that nothing else in the PEM files is passed on."""
    chain, key = certificates(chain_pem), private_key(key_pem)
    if chain[0].public_key() != key.public_key():
        raise Invalid(
            "the key does not belong to the certificate", "put the server's own certificate first in the chain"
        )
    return KeyPair(encode_certificates(chain), encode_key(key))
