"""A listener of a Gateway or of a ListenerSet."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import field

from controlplane.config import keys
from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.gatewayapi.references import Group, Hostname, KindName, Reference, ReferenceSpec, SectionName
from controlplane.config.keys import GroupKind
from controlplane.config.label_selector import NAME_LABEL, LabelSelector, SelectorSpec, label_selector
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import Port
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Spec
from controlplane.model.value import Value

LEFT_OUT = "the listener is left out"
_NONE_ALLOWED = "no namespace is allowed"
_HTTP_KINDS = (keys.HTTP_ROUTE, keys.GRPC_ROUTE)
KINDS_BY_PROTOCOL = {
    "HTTP": _HTTP_KINDS,
    "HTTPS": _HTTP_KINDS,
    "TLS": (keys.TLS_ROUTE,),
    "TCP": (keys.TCP_ROUTE,),
    "UDP": (keys.UDP_ROUTE,),
}
_MODE_OPTION = "gateway.istio.io/tls-terminate-mode"


class Listener(Value, frozen=True):
    """`namespaces` selects those whose routes may attach, and None is none. One with a `mistake` is not opened."""

    meta: Meta
    path: FieldPath
    name: str
    port: int
    protocol: str
    hostname: str
    terminates_tls: bool
    certificates: tuple[Reference, ...]
    namespaces: LabelSelector | None
    kinds: tuple[GroupKind, ...]
    invalid_kinds: tuple[tuple[FieldPath, GroupKind], ...]
    mistake: Diagnostic | None

    @property
    def transport(self) -> Literal["TCP", "UDP"]:
        return "UDP" if self.protocol == "UDP" else "TCP"


class NamespacesSpec(Spec, frozen=True):
    origin: Literal["All", "Selector", "Same", "None"] | None = field(name="from", default=None)
    selector: SelectorSpec | None = None


class _RouteKindSpec(Spec, frozen=True):
    group: Group = keys.GATEWAY_API
    kind: Annotated[KindName, REQUIRED] = ""


class _AllowedRoutesSpec(Spec, frozen=True):
    namespaces: Annotated[NamespacesSpec, IfBroken(_NONE_ALLOWED)] = NamespacesSpec()
    kinds: Annotated[tuple[_RouteKindSpec, ...], IfBroken("the kind is not allowed"), NARROWS] = ()


class _TlsSpec(Spec, frozen=True):
    mode: Literal["Terminate", "Passthrough"] = "Terminate"
    certificate_refs: tuple[ReferenceSpec, ...] = ()
    options: dict[str, str] = {}


class ListenerSpec(Spec, frozen=True):
    name: Annotated[SectionName, REQUIRED] = ""
    hostname: Annotated[Hostname, NARROWS] = ""
    port: Annotated[Port, REQUIRED] = 0
    protocol: Annotated[str, REQUIRED] = ""
    tls: _TlsSpec | None = None
    allowed_routes: _AllowedRoutesSpec = _AllowedRoutesSpec()


def namespaces(spec: NamespacesSpec, default: str, meta: Meta, report: Report) -> LabelSelector | None:
    origin = "None" if spec.broken else spec.origin or default
    if origin == "Selector":
        if spec.selector:
            return label_selector(spec.selector, report, _NONE_ALLOWED)
        report.add(Code.INVALID_FIELD, spec.at("selector"), f"this field is required; {_NONE_ALLOWED}", "write one")
    elif spec.selector and not spec.broken:
        report.add(Code.NO_EFFECT, spec.at("selector"), f"it is ignored with from: {origin}", "set from: Selector")
    same = LabelSelector.of({NAME_LABEL: meta.namespace})
    return {"All": LabelSelector(), "Same": same}.get(origin)


def _tls_mistake(spec: ListenerSpec) -> tuple[str, str] | None:
    """A message and a hint."""
    if spec.protocol not in ("HTTPS", "TLS"):
        return (f"a listener for {spec.protocol} has no TLS", "use HTTPS or TLS, or remove tls") if spec.tls else None
    if spec.tls and spec.tls.mode == "Passthrough":
        return ("HTTPS cannot be passed through", "use the protocol TLS") if spec.protocol == "HTTPS" else None
    if not (spec.tls and spec.tls.certificate_refs):
        return "terminating TLS takes a certificate", "name a Secret under tls.certificateRefs"
    return None


def _has_usable_tls(spec: ListenerSpec, report: Report) -> bool:
    tls, is_usable = spec.tls or _TlsSpec(), True
    if mistake := _tls_mistake(spec):
        report.add(Code.INVALID_FIELD, spec.at("tls"), f"{mistake[0]}; {LEFT_OUT}", mistake[1])
        return False
    for name, value in tls.options.items():
        if name == _MODE_OPTION and value != "SIMPLE":  # Ignoring it would let in clients that have no certificate.
            message, is_usable = f"meshctl does not support this option; {LEFT_OUT}", False
            hint = "verify clients with the Gateway's tls.frontend"
            report.add(Code.UNSUPPORTED_FIELD, tls.at("options", name), message, hint)
        elif name != _MODE_OPTION:
            message = "meshctl does not support this option; it is ignored"
            report.add(Code.UNSUPPORTED_FIELD, tls.at("options", name), message, "remove it")
    if tls.mode == "Passthrough" and tls.certificate_refs:
        message = "a listener that passes TLS through shows no certificate"
        report.add(Code.NO_EFFECT, tls.at("certificateRefs"), message, "remove it, or use the mode Terminate")
    return is_usable


def _listener(spec: ListenerSpec, meta: Meta, report: Report) -> Listener:
    possible, allowed = KINDS_BY_PROTOCOL.get(spec.protocol, ()), spec.allowed_routes
    asked = {GroupKind(entry.group, entry.kind): entry.where for entry in allowed.kinds if not entry.broken}
    names_kinds = bool(asked) or "kinds" in allowed.broken
    mistake = None
    if spec.broken - {"allowed_routes"} or (possible and not _has_usable_tls(spec, report)):
        mistake = next(
            found for found in report.diagnostics if found.path[:3] == spec.where and LEFT_OUT in found.message
        )
    has_hostname = spec.protocol not in ("TCP", "UDP")
    if spec.hostname and not has_hostname:
        report.add(Code.NO_EFFECT, spec.at("hostname"), f"{spec.protocol} carries no host name", "remove it")
    terminates = spec.protocol in ("HTTPS", "TLS") and not (spec.tls and spec.tls.mode == "Passthrough")
    certificates = spec.tls.certificate_refs if spec.tls and terminates else ()
    return Listener(
        meta=meta,
        path=spec.where,
        name=spec.name,
        port=spec.port,
        protocol=spec.protocol,
        hostname=spec.hostname if spec.hostname and has_hostname else "*",
        terminates_tls=terminates,
        certificates=tuple(entry.reference("Secret", meta.namespace) for entry in certificates),
        namespaces=namespaces(allowed.namespaces, "Same", meta, report),
        kinds=tuple(kind for kind in possible if kind in asked or not names_kinds),
        invalid_kinds=tuple((path, kind) for kind, path in asked.items() if kind not in possible),
        mistake=mistake,
    )


def listeners(specs: Sequence[ListenerSpec], meta: Meta, report: Report) -> tuple[Listener, ...]:
    """One for each name, since that is what a status goes by."""
    found: dict[str, Listener] = {}
    for spec in specs:
        if spec.name in found:
            message = f"an earlier listener has this name; {LEFT_OUT}"
            report.add(Code.INVALID_FIELD, spec.at("name"), message, "give each listener a name of its own")
        elif spec.name:
            found[spec.name] = _listener(spec, meta, report)
    return tuple(found.values())
