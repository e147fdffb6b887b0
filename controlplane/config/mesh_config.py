"""The mesh's settings: the ConfigMap `meshctl`, whose entry `mesh` has the field names of Istio's MeshConfig."""

from typing import Annotated, Any, Literal

from msgspec import field

from controlplane.config import log_format, pem
from controlplane.config.diagnostics import Code, Report
from controlplane.config.documents import SyntaxProblem, read_documents
from controlplane.config.extension_provider import LEFT_OUT, ProviderSpec, authorizer
from controlplane.config.meta import Meta
from controlplane.config.outbound_policy import OutboundPolicy
from controlplane.config.schema import IfBroken, Invalid, PartialSpec, Scalar, Spec, decode, fields
from controlplane.model.access_log import AccessLog
from controlplane.model.guard import Authorizer
from controlplane.model.names import Naming
from controlplane.model.value import Value

NAME = "meshctl"
JWKS_ROOTS = "jwks-roots.pem"
_MESH = ("data", "mesh")


class MeshConfig(Value, frozen=True):
    """An access log with no format has the default one."""

    access_log: AccessLog | None = None
    authorizers: tuple[Authorizer, ...] = ()
    jwks_roots: bytes = b""
    naming: Naming = Naming()
    outbound_policy: OutboundPolicy = OutboundPolicy()


def _yaml(text: str) -> dict[str, Any]:
    try:
        documents = read_documents(text.encode())
    except SyntaxProblem as problem:
        raise Invalid(f"line {problem.line} of the text: {problem}") from None
    if len(documents) > 1 or not all(isinstance(document.content, dict) for document in documents):
        raise Invalid("the text is not one YAML map")
    return documents[0].content if documents else {}


def _roots(text: str) -> bytes:
    return pem.encode_certificates(pem.certificates(text.encode()))


class _Data(Spec, frozen=True):
    mesh: Annotated[dict[str, Any] | None, Scalar("string", _yaml), IfBroken("every setting has its default")] = None
    jwks_roots: Annotated[bytes, Scalar("string", _roots), IfBroken("none of them is trusted")] = field(
        name=JWKS_ROOTS, default=b""
    )


class MeshSpec(PartialSpec, frozen=True):
    access_log_file: str = ""
    access_log_encoding: Literal["TEXT", "JSON"] = "TEXT"
    access_log_format: str = ""
    extension_providers: Annotated[tuple[ProviderSpec, ...], IfBroken(LEFT_OUT)] = ()


def _access_log(spec: MeshSpec, report: Report) -> AccessLog | None:
    if spec.access_log_file in ("", "/dev/null"):
        if spec.access_log_format:
            report.add(Code.NO_EFFECT, spec.at("accessLogFormat"), "access logs are off", "set accessLogFile")
        return None
    if spec.access_log_file not in ("/dev/stdout", "/dev/stderr"):
        # A proxy that could not open the file would refuse its listeners, and with them every new policy.
        message = "meshctl supports only /dev/stdout and /dev/stderr; the log goes to /dev/stdout"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("accessLogFile"), message)
    text, is_json = spec.access_log_format, spec.access_log_encoding == "JSON"
    try:
        if text:
            (log_format.check_json if is_json else log_format.check_text)(text)
    except Invalid as error:
        report.add(Code.INVALID_FIELD, spec.at("accessLogFormat"), f"{error}; the default applies", error.hint)
        text = ""
    return AccessLog(text, is_json, to_stderr=spec.access_log_file == "/dev/stderr")


def _authorizers(specs: tuple[ProviderSpec, ...], report: Report) -> tuple[Authorizer, ...]:
    by_name: dict[str, Authorizer | None] = {}
    for spec in specs:
        found = authorizer(spec, report)
        if spec.name and spec.name in by_name:
            report.add(Code.INVALID_FIELD, spec.at("name"), f"{spec.name} is listed twice; {LEFT_OUT}")
            found = None
        by_name[spec.name] = found
    return tuple(filter(None, by_name.values()))


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> MeshConfig | None:
    if meta.name != NAME:
        report.add(Code.UNRELATED_KIND, ("kind",), f"meshctl reads no ConfigMap but the one named {NAME}")
        return None
    data = decode(_Data, raw.get("data") or {}, ("data",), report)
    spec = decode(MeshSpec, data.mesh or {}, _MESH, report)
    for name in sorted((data.mesh or {}).keys() - fields(MeshSpec).keys()):
        hint = f"the settings are {', '.join(fields(MeshSpec))}"
        report.add(Code.UNSUPPORTED_FIELD, (*_MESH, name), "meshctl does not support this; it is ignored", hint)
    return MeshConfig(_access_log(spec, report), _authorizers(spec.extension_providers, report), data.jwks_roots)
