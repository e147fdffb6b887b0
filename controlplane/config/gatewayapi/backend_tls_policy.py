"""BackendTLSPolicy."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import field

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.gatewayapi.references import Group, Hostname, KindName, Name, Reference, SectionName
from controlplane.config.keys import SERVICE, GroupKind, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import matching
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Spec, decode
from controlplane.model.names import service_host
from controlplane.model.value import Value

CALLS_FAIL = "calls from Gateways to the Service fail"
_Uri = Annotated[str, matching(r"(?=[!-~]{1,253}\Z)[^:/?#]+://.*", "a URI such as spiffe://example.com/shop")]


class Target(NamedTuple):
    """A Service, and the name of one of its ports or none."""

    path: FieldPath
    service: ObjectKey
    host: str
    section: str


class BackendTlsPolicy(Value, frozen=True):
    """With no `ca_certificates`, the system's are trusted. A server's certificate needs one of the `servers` as a name.

    Its `mistakes` are those of its `problems` that leave in doubt how to verify a server.
    """

    meta: Meta
    targets: tuple[Target, ...]
    hostname: str
    servers: tuple[str, ...]
    ca_certificates: tuple[Reference, ...]
    mistakes: tuple[Diagnostic, ...]
    problems: tuple[Diagnostic, ...]


class _LocalReferenceSpec(Spec, frozen=True):
    group: Group = ""
    kind: Annotated[KindName, REQUIRED] = ""
    name: Annotated[Name, REQUIRED] = ""

    def key(self, namespace: str) -> ObjectKey:
        return GroupKind("" if self.group == "core" else self.group, self.kind).key(namespace, self.name)


class _TargetSpec(_LocalReferenceSpec, frozen=True):
    section_name: Annotated[SectionName, NARROWS, IfBroken(CALLS_FAIL)] = ""


class _NameSpec(Spec, frozen=True):
    type: Annotated[Literal["Hostname", "URI"], REQUIRED] = "Hostname"
    hostname: Hostname = ""
    uri: _Uri = ""


class _ValidationSpec(Spec, frozen=True):
    ca_certificate_refs: tuple[_LocalReferenceSpec, ...] = ()
    well_known_ca_certificates: Literal["", "System"] = field(name="wellKnownCACertificates", default="")
    hostname: Annotated[Hostname, REQUIRED] = ""
    subject_alt_names: Annotated[tuple[_NameSpec, ...], NARROWS] = ()


class BackendTlsPolicySpec(Spec, frozen=True):
    target_refs: Annotated[tuple[_TargetSpec, ...], REQUIRED, IfBroken("the target is left out")] = ()
    validation: Annotated[_ValidationSpec, REQUIRED, IfBroken(CALLS_FAIL)] = _ValidationSpec()
    options: Annotated[dict[str, str], IfBroken("it is ignored")] = {}


def _targets(spec: BackendTlsPolicySpec, meta: Meta, report: Report) -> Iterator[Target]:
    for entry in spec.target_refs:
        if entry.broken - {"section_name"}:
            continue
        if (key := entry.key(meta.namespace)).is_a(SERVICE):
            host = service_host(key.name, key.namespace, meta.naming.cluster_domain)
            yield Target(entry.where, key, host, entry.section_name)
        else:
            message = f"meshctl does not support a target of the kind {key.kind} in the group {key.group!r}"
            report.add(Code.UNSUPPORTED_FIELD, entry.where, f"{message}; the target is left out", "name a Service")


def _server_name(spec: _NameSpec, report: Report) -> str:
    used, unused = ("uri", "hostname") if spec.type == "URI" else ("hostname", "uri")
    name: str = getattr(spec, used)
    if not (name or spec.broken):
        report.add(Code.INVALID_FIELD, spec.at(used), f"this field is required; {CALLS_FAIL}", "set it, or change type")
    elif getattr(spec, unused) and not spec.broken:
        report.add(Code.NO_EFFECT, spec.at(unused), f"with the type {spec.type}, this is ignored", "remove it")
    return name


def _check_validation(spec: _ValidationSpec, report: Report) -> None:
    if spec.hostname.startswith("*"):
        message, hint = "an SNI cannot be a wildcard", "write one name that the server has"
        report.add(Code.INVALID_FIELD, spec.at("hostname"), f"{message}; {CALLS_FAIL}", hint)
    if spec.where and not spec.broken and bool(spec.ca_certificate_refs) == bool(spec.well_known_ca_certificates):
        message = f"exactly one of caCertificateRefs and wellKnownCACertificates must be set; {CALLS_FAIL}"
        report.add(Code.INVALID_FIELD, spec.where, message, "name a ConfigMap with a ca.crt, or else write System")


def parse(meta: Meta, raw: dict[str, Any], _: Report) -> BackendTlsPolicy:
    report = Report(meta.key)
    spec = decode(BackendTlsPolicySpec, raw.get("spec"), ("spec",), report)
    validation, targets = spec.validation, tuple(_targets(spec, meta, report))
    _check_validation(validation, report)
    servers = tuple(dict.fromkeys(_server_name(entry, report) for entry in validation.subject_alt_names))
    for name in spec.options:
        message, hint = "meshctl has no options; it is ignored", "remove it, unless another controller reads it"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("options", name), message, hint)
    return BackendTlsPolicy(
        meta=meta,
        targets=targets,
        hostname=validation.hostname,
        servers=servers or (validation.hostname,),
        ca_certificates=tuple(Reference(ref.where, ref.key(meta.namespace)) for ref in validation.ca_certificate_refs),
        mistakes=tuple(problem for problem in report.diagnostics if problem.message.endswith(CALLS_FAIL)),
        problems=tuple(report.diagnostics),
    )
