"""The `tls` of a traffic policy."""

from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.routing.backend_policy import ClientTls
from controlplane.config.schema.scalars import FilePath, SecretName, matching
from controlplane.config.schema.spec import Spec
from controlplane.model.secret import KeyFiles, Roots

REFUSED = "this traffic is refused"
PeerName = Annotated[str, matching(r"[!-~]{1,2048}", "a DNS name or a URI")]


class ClientTlsSpec(Spec, frozen=True):
    mode: Literal["DISABLE", "SIMPLE", "MUTUAL", "ISTIO_MUTUAL"] = "DISABLE"
    sni: Annotated[str, matching(r"[!-~]{0,255}", "a server's name")] = ""
    subject_alt_names: tuple[PeerName, ...] = ()
    credential_name: SecretName = ""
    client_certificate: FilePath = ""
    private_key: FilePath = ""
    ca_certificates: FilePath = ""
    ca_crl: FilePath = ""
    insecure_skip_verify: bool = False


def _report_unused(spec: ClientTlsSpec, report: Report) -> None:
    keys = {"clientCertificate": spec.client_certificate, "privateKey": spec.private_key}
    roots = {"caCertificates": spec.ca_certificates, "caCrl": spec.ca_crl}
    own: dict[str, object] = {
        **keys,
        **roots,
        "credentialName": spec.credential_name,
        "insecureSkipVerify": spec.insecure_skip_verify,
    }
    names = {"subjectAltNames": spec.subject_alt_names}
    reasons = (
        (spec.mode == "DISABLE", {**own, **names, "sni": spec.sni}, "the mode is DISABLE"),
        (spec.mode == "ISTIO_MUTUAL", own, "ISTIO_MUTUAL uses the mesh's certificates"),
        (spec.credential_name, keys | roots, "credentialName is set too, and is used instead"),
        (spec.mode == "SIMPLE", keys, "only the mode MUTUAL shows a certificate"),
        (spec.insecure_skip_verify, {**roots, **names}, "insecureSkipVerify accepts any server"),
    )
    unused = {name: why for applies, fields, why in reversed(reasons) if applies for name in fields if fields[name]}
    for name, why in sorted(unused.items()):
        report.add(Code.NO_EFFECT, spec.at(name), why)


def _problem(spec: ClientTlsSpec) -> str:
    if spec.ignored:
        return "there is a field that is not known"
    if spec.mode == "MUTUAL" and not (spec.credential_name or (spec.client_certificate and spec.private_key)):
        return "MUTUAL needs a credentialName, or a clientCertificate and a privateKey"
    return "caCrl needs caCertificates" if spec.ca_crl and not (spec.ca_certificates or spec.credential_name) else ""


def client_tls(spec: ClientTlsSpec, report: Report) -> ClientTls:
    """A mistake must not be what turns encryption or verification off."""
    if spec.broken:
        return ClientTls("BROKEN")
    if problem := _problem(spec):
        report.add(Code.INVALID_FIELD, spec.where, f"{problem}; {REFUSED}")
        return ClientTls("BROKEN")
    _report_unused(spec, report)
    if spec.mode in ("DISABLE", "ISTIO_MUTUAL"):
        return ClientTls(spec.mode, spec.sni, spec.subject_alt_names)
    return ClientTls(
        mode=spec.mode,
        server_name=spec.sni,
        servers=spec.subject_alt_names,
        secret=spec.credential_name,
        key_files=KeyFiles(spec.client_certificate, spec.private_key) if spec.mode == "MUTUAL" else None,
        root_files=Roots(spec.ca_certificates, spec.ca_crl) if spec.ca_certificates else None,
        verifies=not spec.insecure_skip_verify,
    )
