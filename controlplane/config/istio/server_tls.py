"""The `tls` of a Gateway's server or of a Sidecar's ingress. It is used as written or not at all.

Envoy refuses a cipher suite or curve that BoringSSL lacks, so only known names are passed on.
"""

import base64
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.routing.listener import Credential, Mesh, SecretName
from controlplane.config.schema.scalars import PeerName, matching
from controlplane.config.schema.spec import CORRECT_THE_FIELD, Invalid, Scalar, Spec, fields
from controlplane.model.tls import ClientCheck, Handshake, KeyFiles, Roots, TlsVersion

SUITES = (
    *(
        f"ECDHE-{key}-{cipher}"
        for cipher in ("AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305", "AES128-SHA", "AES256-SHA")
        for key in ("ECDSA", "RSA")
    ),
    *("AES128-GCM-SHA256", "AES256-GCM-SHA384", "AES128-SHA", "AES256-SHA", "DES-CBC3-SHA"),
)
_DEFAULT_SUITES = SUITES[:6]  # Envoy's.
CURVES = ("X25519MLKEM768", "X25519", "P-256", "P-384", "P-521")
_FAMILIES = {
    **{suite: (suite,) for suite in SUITES},
    **{word: tuple(suite for suite in SUITES if word in suite) for word in ("ECDHE", "ECDSA", "AES128", "AES256")},
    **dict.fromkeys(("SHA", "SHA1"), tuple(suite for suite in SUITES if suite.endswith("-SHA"))),
    **dict.fromkeys(("RSA", "kRSA"), tuple(suite for suite in SUITES if "ECDHE" not in suite)),
    "ALL": SUITES[:-1],
    "3DES": SUITES[-1:],
}
ROOTS_SUFFIX = "-cacert"
_SECRET = re.compile(
    r"(?:(?:kubernetes|kubernetes-gateway|sds)://)?(?:([a-z0-9][-a-z0-9]{0,62})/)?([a-z0-9][-a-z0-9.]{0,252})"
)
SECRET_REFERENCE = matching(_SECRET.pattern, "a Secret's name")
CERTIFICATE_FIELDS = ("credentialName", "credentialNames", "tlsCertificates", "serverCertificate", "privateKey")
_ROOT_FIELDS = ("caCertCredentialName", "caCertificates", "caCrl")
_CLIENT_FIELDS = ("subjectAltNames", "verifyCertificateHash", "verifyCertificateSpki", "insecureSkipVerify")
_HANDSHAKE_FIELDS = ("minProtocolVersion", "maxProtocolVersion", "cipherSuites", "ecdhCurves")
TERMINATION_FIELDS = (*CERTIFICATE_FIELDS, *_ROOT_FIELDS, *_CLIENT_FIELDS, *_HANDSHAKE_FIELDS)


def _secret_name(text: str) -> str:
    if text and not text.startswith(("builtin://", "configmap://")):
        SECRET_REFERENCE.convert(text)
    return text


def _certificate_hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}|[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){31}", text):
        raise Invalid(
            f"{text!r:.80} is not a SHA-256 hash in hexadecimal", "openssl x509 -fingerprint -sha256 prints it"
        )
    return text.replace(":", "").lower()


def _key_hash(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9+/]{43}=", text):
        hint = "hash the public key in DER form; the result has 44 characters and ends in ="
        raise Invalid(f"{text!r:.80} is not a SHA-256 hash in base64", hint)
    return base64.b64encode(base64.b64decode(text)).decode()  # Envoy refuses stray bits in the last character.


_Secret = Annotated[str, Scalar("string", _secret_name)]
_Path = Annotated[str, matching(r"[^\0-\x1f\x7f]{0,1024}", "the path of a file")]


class _CertificateSpec(Spec, frozen=True):
    server_certificate: _Path = ""
    private_key: _Path = ""
    ca_certificates: str = ""


class ServerTlsSpec(Spec, frozen=True):
    https_redirect: bool = False
    mode: Literal["PASSTHROUGH", "SIMPLE", "MUTUAL", "AUTO_PASSTHROUGH", "ISTIO_MUTUAL", "OPTIONAL_MUTUAL"] = (
        "PASSTHROUGH"
    )
    credential_name: _Secret = ""
    credential_names: tuple[_Secret, ...] = ()
    server_certificate: _Path = ""
    private_key: _Path = ""
    tls_certificates: tuple[_CertificateSpec, ...] = ()
    ca_cert_credential_name: _Secret = ""
    ca_certificates: _Path = ""
    ca_crl: _Path = ""
    subject_alt_names: tuple[PeerName, ...] = ()
    verify_certificate_hash: tuple[Annotated[str, Scalar("string", _certificate_hash)], ...] = ()
    verify_certificate_spki: tuple[Annotated[str, Scalar("string", _key_hash)], ...] = ()
    insecure_skip_verify: bool = False
    min_protocol_version: TlsVersion = "TLS_AUTO"
    max_protocol_version: TlsVersion = "TLS_AUTO"
    cipher_suites: tuple[str, ...] = ()
    ecdh_curves: tuple[str, ...] = ()

    def written(self, *names: str) -> Iterator[str]:
        """Those of these fields, by their names in YAML, that say something."""
        declared = fields(ServerTlsSpec)
        return (name for name in names if getattr(self, declared[name].attribute) not in ("", (), False, "TLS_AUTO"))


class _Unusable(Invalid):
    def __init__(self, field: str, message: str, hint: str, code: Code = Code.INVALID_FIELD) -> None:
        super().__init__(message, hint, code)
        self.field = field


def report_idle(spec: ServerTlsSpec, names: tuple[str, ...], reason: str, report: Report, remedy: str = "") -> None:
    """Reports those of these fields that are written. `remedy` is what would give them an effect."""
    for name in spec.written(*names):
        report.add(Code.NO_EFFECT, spec.at(name), reason, f"remove {name}, or {remedy}" if remedy else f"remove {name}")


def _source(field: str, text: str) -> SecretName | Mesh:
    if text.startswith("builtin://"):
        return Mesh()
    if text.startswith("configmap://"):
        raise _Unusable(field, "meshctl reads no certificates from ConfigMaps", "use a Secret", Code.UNSUPPORTED_FIELD)
    if found := _SECRET.fullmatch(text):
        return SecretName(found[1] or "", found[2])
    raise _Unusable(field, "a Secret's name is empty", "remove the empty entry")


def _certificates(spec: ServerTlsSpec, report: Report) -> tuple[SecretName | KeyFiles | Mesh, ...]:
    field, *rivals = [*spec.written(*CERTIFICATE_FIELDS)] or [""]
    if not field:
        hint = "set credentialName, or serverCertificate and privateKey"
        raise _Unusable("mode", f"the mode {spec.mode} needs a certificate", hint)
    if rivals not in ([], ["serverCertificate"], ["privateKey"]):
        raise _Unusable(rivals[0], f"{field} already names the certificate", "keep one of the two")
    if field != "serverCertificate":  # Istio lets half of a pair of files pass.
        report_idle(spec, tuple(rivals), f"{field} names the certificate", report)
    if field.startswith("credential"):
        return tuple(dict.fromkeys(_source(field, name) for name in spec.credential_names or [spec.credential_name]))
    for entry in spec.tls_certificates:
        if entry.ca_certificates:
            message = "clients are verified against the caCertificates next to tlsCertificates"
            report.add(Code.NO_EFFECT, entry.at("caCertificates"), message, "move it up, beside mode")
    entries: tuple[_CertificateSpec | ServerTlsSpec, ...] = spec.tls_certificates or (spec,)
    pairs = [KeyFiles(entry.server_certificate, entry.private_key) for entry in entries]
    if not all(pair.chain and pair.key for pair in pairs):
        raise _Unusable(
            field, "a certificate needs both serverCertificate and privateKey", "add the one that is missing"
        )
    return tuple(dict.fromkeys(pairs))


def _ca_bundle(spec: ServerTlsSpec, report: Report) -> SecretName | Roots | Mesh:
    secret = next(iter(spec.credential_names), spec.credential_name)
    if spec.ca_certificates and not secret:
        report_idle(spec, ("caCertCredentialName",), "with certificates in files, caCertificates is used", report)
        return Roots(spec.ca_certificates, spec.ca_crl or b"")
    if not (secret or spec.ca_cert_credential_name):
        raise _Unusable("mode", f"the mode {spec.mode} needs roots to verify clients against", "set caCertificates")
    if spec.ca_crl:
        raise _Unusable("caCrl", "roots in a Secret take no CRL from a file", "put it in the Secret, as ca.crl")
    report_idle(spec, ("caCertificates",), "with a certificate in a Secret, the roots come from a Secret too", report)
    if spec.ca_cert_credential_name:
        return _source("caCertCredentialName", spec.ca_cert_credential_name.removesuffix(ROOTS_SUFFIX))
    return _source("credentialName", secret)


def _clients(spec: ServerTlsSpec) -> ClientCheck:
    return ClientCheck(
        spec.subject_alt_names,
        spec.verify_certificate_hash,
        spec.verify_certificate_spki,
        is_optional=spec.mode == "OPTIONAL_MUTUAL",
        accepts_untrusted=spec.insecure_skip_verify,
    )


def cipher_suites(spec: ServerTlsSpec, report: Report) -> tuple[str, ...]:
    """The cipher suites that the rules in `cipherSuites` leave.

    As in OpenSSL, `NAME` or `[A|B]` adds, `+NAME` moves last, `-NAME` removes, `!NAME` removes for good. Rules that
    add none start from Envoy's defaults, which are also what Istio is left with if it knows none of the names.
    """
    chosen: dict[str, None] = {}
    banned, removed, adds_any = set[str](), set[str](), False
    for rule in filter(None, (part for written in spec.cipher_suites for part in written.split(":"))):
        operator = rule[0] if rule[0] in "+-!" else ""
        for name in rule.removeprefix(operator).strip("[]").split("|"):
            if name not in _FAMILIES:
                if operator in ("-", "!"):
                    message = f"{rule!r:.80} excludes cipher suites that meshctl cannot tell"
                    raise _Unusable("cipherSuites", message, "list those to allow")
                hint = f"use OpenSSL's names, such as {SUITES[0]}; the suites of TLS 1.3 cannot be chosen"
                message = f"Envoy has no cipher suite {name!r:.80}; it is ignored"
                report.add(Code.NO_EFFECT, spec.at("cipherSuites"), message, hint)
            for suite in _FAMILIES.get(name, ()):
                was_chosen = suite in chosen
                if operator and was_chosen:
                    del chosen[suite]
                if not operator or (operator == "+" and was_chosen):
                    chosen[suite] = None
                adds_any |= not operator
                if operator in ("-", "!"):
                    removed.add(suite)
                if operator == "!":
                    banned.add(suite)
    allowed = tuple(suite for suite in chosen if suite not in banned)
    if not adds_any:
        allowed = tuple(suite for suite in _DEFAULT_SUITES if suite not in removed)
    if not allowed:
        raise _Unusable("cipherSuites", "this allows no cipher suite that Envoy has", f"use names such as {SUITES[0]}")
    return allowed if adds_any or allowed != _DEFAULT_SUITES else ()


def ecdh_curves(spec: ServerTlsSpec, report: Report) -> tuple[str, ...]:
    written = dict.fromkeys(filter(None, spec.ecdh_curves))
    hint = f"use any of {', '.join(CURVES)}"
    for name in written:
        if name not in CURVES:
            report.add(Code.NO_EFFECT, spec.at("ecdhCurves"), f"Envoy has no curve {name!r:.80}; it is ignored", hint)
    allowed = tuple(name for name in written if name in CURVES)
    if written and not allowed:
        raise _Unusable("ecdhCurves", "this allows no curve that Envoy has", hint)
    return allowed


def _handshake(spec: ServerTlsSpec, report: Report) -> Handshake:
    lowest, highest = spec.min_protocol_version, spec.max_protocol_version
    if highest != "TLS_AUTO" and highest < (floor := lowest.replace("TLS_AUTO", "TLSV1_2")):
        raise _Unusable("maxProtocolVersion", f"this is below the lowest version, {floor}", "set minProtocolVersion")
    return Handshake(lowest, highest, cipher_suites(spec, report), ecdh_curves(spec, report))


def _credential(spec: ServerTlsSpec, report: Report) -> Credential:
    if spec.ignored:
        raise _Unusable(
            "", "a field that meshctl does not know may have been meant to keep clients out", CORRECT_THE_FIELD
        )
    if spec.mode == "ISTIO_MUTUAL":
        for field in spec.written(*CERTIFICATE_FIELDS, "caCertCredentialName", "caCertificates"):
            raise _Unusable(field, "the mode ISTIO_MUTUAL uses the mesh's certificates", "remove this, or use MUTUAL")
        if spec.ca_crl:
            message = "meshctl applies no CRL to the mesh's certificates"
            raise _Unusable("caCrl", message, "list the clients under subjectAltNames", Code.UNSUPPORTED_FIELD)
        report_idle(spec, _HANDSHAKE_FIELDS, "the mode ISTIO_MUTUAL uses the mesh's versions and ciphers", report)
        return Credential((Mesh(),), Mesh(), _clients(spec))
    if spec.mode not in ("SIMPLE", "MUTUAL", "OPTIONAL_MUTUAL"):
        raise _Unusable("mode", f"the mode {spec.mode} does not terminate TLS", "use SIMPLE or MUTUAL")
    certificates, handshake = _certificates(spec, report), _handshake(spec, report)
    if spec.mode != "SIMPLE":
        return Credential(certificates, _ca_bundle(spec, report), _clients(spec), handshake)
    report_idle(spec, (*_ROOT_FIELDS, *_CLIENT_FIELDS), "the mode SIMPLE verifies no client", report, "use MUTUAL")
    return Credential(certificates, handshake=handshake)


def credential(spec: ServerTlsSpec, report: Report, consequence: str) -> Credential | None:
    """How to terminate TLS. If that cannot be done as written: a diagnostic, and None, to accept no connection."""
    if spec.broken:
        return None
    try:
        return _credential(spec, report)
    except _Unusable as error:
        path = spec.at(error.field) if error.field else spec.where
        report.add(error.code, path, f"{error}; {consequence}", error.hint)
        return None
