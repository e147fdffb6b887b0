"""Certificates with any end of validity. Not every openssl can make one that lies in the past."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.config.schema import pem


def start_of(year):
    return datetime(year, 1, 1, tzinfo=UTC)


def certificate_until(year):
    """A Secret's entries, for a certificate that expires as the year begins."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=shop.test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2000, 1, 1), datetime(year, 1, 1))
    certificate = pem.encode_certificates([builder.sign(key, hashes.SHA256())]).decode()
    return {"tls.crt": certificate, "tls.key": pem.encode_key(key).decode(), "ca.crt": certificate}
