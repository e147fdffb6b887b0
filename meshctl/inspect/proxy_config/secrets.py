"""The certificates that a proxy holds. Only certificates read from a certificate are printed, so a key never is."""

import base64
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from cryptography import x509

from meshctl.inspect.dump import Message
from meshctl.output.terminal import table

_HEADINGS = ("NAME", "TYPE", "STATUS", "IDENTITY", "SERIAL", "NOT BEFORE", "NOT AFTER")
_COLUMNS = ("name", "type", "status", "identities", "serial", "notBefore", "notAfter")


def select_secrets(secrets: Iterable[tuple[Message, bool]]) -> list[Message]:
    """An entry for each certificate, or one for a secret that has none to show."""
    now = datetime.now(UTC)
    entries = [entry for secret, is_warming in secrets for entry in _entries(secret, is_warming, now)]
    return sorted(entries, key=lambda entry: entry["name"].lower())


def secret_table(entries: list[Message]) -> str:
    rows = (entry | {"identities": ",".join(entry.get("identities", ()))} for entry in entries)
    return table(_HEADINGS, ([row.get(column) or "-" for column in _COLUMNS] for row in rows))


def _entries(secret: Message, is_warming: bool, now: datetime) -> Iterator[Message]:
    name = secret.get("name", "")
    if is_warming:
        yield {"name": name, "status": "WARMING"}
        return
    if "tlsCertificate" in secret:
        first, rest, source = "Leaf", "Chain", secret["tlsCertificate"].get("certificateChain", {})
    elif "validationContext" in secret:
        first, rest, source = "Root", "Root", secret["validationContext"].get("trustedCa", {})
    else:
        return  # A token or a session ticket key.
    if "filename" in source:
        yield {"name": name, "type": first, "status": "IN FILE", "file": source["filename"]}
        return
    try:
        pem = source.get("inlineString", "").encode() or base64.b64decode(source.get("inlineBytes", ""))
        certificates = [_certificate_fields(certificate, now) for certificate in x509.load_pem_x509_certificates(pem)]
    except (ValueError, TypeError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        certificates = [{"status": "UNREADABLE"}]
    for position, fields in enumerate(certificates):
        yield {"name": name, "type": rest if position else first, **fields}


def _certificate_fields(certificate: x509.Certificate, now: datetime) -> Message:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return {
        "status": "EXPIRED" if now > end else "NOT YET VALID" if now < start else "VALID",
        "identities": _names(certificate) or [certificate.subject.rfc4514_string()],
        "issuer": certificate.issuer.rfc4514_string(),
        "serial": f"{certificate.serial_number:x}",
        "notBefore": f"{start:%Y-%m-%dT%H:%M:%SZ}",
        "notAfter": f"{end:%Y-%m-%dT%H:%M:%SZ}",
    }


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    shown: tuple[type[x509.GeneralName], ...] = (x509.UniformResourceIdentifier, x509.DNSName)
    # A workload's certificate also has its pod's addresses, which say where it is and not who.
    if not names.get_values_for_type(x509.UniformResourceIdentifier):
        shown += (x509.IPAddress,)
    return [str(name.value) for name in names if isinstance(name, shown)]
