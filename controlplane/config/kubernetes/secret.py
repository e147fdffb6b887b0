"""Secret. Only certificates and their keys are kept, and nothing is reported until a Gateway names the Secret."""

import base64
from typing import Any

from cryptography import x509

from controlplane.config.diagnostics import Report
from controlplane.config.meta import Meta
from controlplane.config.schema import pem
from controlplane.config.schema.spec import Invalid
from controlplane.model.tls import KeyPair, Roots
from controlplane.model.value import Value

OWN_CA_SECRET = "meshctl-ca"
OPERATOR_CA_SECRET = "cacerts"
_CHAIN, _KEY, _ROOTS, _REVOKED = ("cert", "tls.crt"), ("key", "tls.key"), ("cacert", "ca.crt"), ("crl", "ca.crl")


class Secret(Value, frozen=True):
    """A key pair and a CA bundle, or for either why it cannot be used.

    `hosts` are the certificate's DNS names, and `expires` its last moment in seconds since 1970.
    """

    key_pair: KeyPair | str
    roots: Roots | str
    hosts: tuple[str, ...] = ()
    expires: float | None = None


def entry(raw: dict[str, Any], *names: str) -> bytes:
    """The first of these entries that the Secret has, or nothing."""
    for name in names:
        for section in ("stringData", "data"):
            text = raw[section].get(name) if isinstance(raw.get(section), dict) else None
            if isinstance(text, str) and text:
                try:
                    return base64.b64decode(text) if section == "data" else text.encode()
                except ValueError:
                    raise Invalid(f"{name} is not base64", "encode it, or move it to stringData") from None
    return b""


def only_certificates(raw: dict[str, Any]) -> dict[str, Any]:
    """A cluster's Secret without its other entries, which may take a MiB."""
    data = raw.get("data") or {}
    return raw | {"data": {name: data[name] for name in (*_CHAIN, *_KEY, *_ROOTS, *_REVOKED) if name in data}}


def _key_pair(raw: dict[str, Any]) -> tuple[KeyPair, tuple[str, ...], float]:
    chain, key = entry(raw, *_CHAIN), entry(raw, *_KEY)
    if not (chain and key):
        raise Invalid("it has no tls.crt and tls.key", "create it with kubectl create secret tls")
    pair = pem.key_pair(chain, key)
    leaf = pem.certificates(pair.chain)[0]
    extensions = [extension.value for extension in leaf.extensions]
    names = [extension for extension in extensions if isinstance(extension, x509.SubjectAlternativeName)]
    if not (names or leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)):
        raise Invalid(
            "the certificate has neither a common name nor alternative names", "have it issued again for the host"
        )
    if any(isinstance(extension, x509.TLSFeature) for extension in extensions):
        raise Invalid(
            "the certificate demands OCSP stapling, which meshctl does not support",
            "have it issued again without Must-Staple",
        )
    hosts = tuple(host.lower() for extension in names for host in extension.get_values_for_type(x509.DNSName))
    return pair, hosts, leaf.not_valid_after_utc.timestamp()


def _ca_bundle(raw: dict[str, Any]) -> Roots:
    if roots := entry(raw, *_ROOTS):
        revoked = entry(raw, *_REVOKED)
        return Roots(pem.encode_certificates(pem.certificates(roots)), revoked and pem.revocation_lists(revoked))
    raise Invalid("it has no ca.crt", "add the certificate of the CA that signs the peers")


def parse(meta: Meta, raw: dict[str, Any], _: Report) -> Secret:
    if meta.name in (OWN_CA_SECRET, OPERATOR_CA_SECRET):
        reason = "a Secret of this name may hold the mesh's CA, and is never sent to a proxy"
        return Secret(reason, reason)
    key_pair: KeyPair | str
    roots: Roots | str
    try:
        key_pair, hosts, expires = _key_pair(raw)
    except Invalid as error:
        key_pair, hosts, expires = str(error), (), None
    try:
        roots = _ca_bundle(raw)
    except Invalid as error:
        roots = str(error)
    return Secret(key_pair, roots, hosts, expires)
