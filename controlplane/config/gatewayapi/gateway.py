"""GatewayClass, Gateway and ListenerSet."""

import hashlib
import re
from typing import Annotated, Any, Literal, NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.gatewayapi import listener, propagation
from controlplane.config.gatewayapi.listener import Listener, ListenerSpec, NamespacesSpec
from controlplane.config.gatewayapi.references import (
    Name,
    ParentReference,
    ParentReferenceSpec,
    Reference,
    ReferenceSpec,
)
from controlplane.config.keys import ObjectKey
from controlplane.config.label_selector import LabelSelector
from controlplane.config.meta import Meta, annotations_of
from controlplane.config.schema.scalars import Port
from controlplane.config.schema.spec import (
    CORRECT_THE_FIELD,
    NARROWS,
    REQUIRED,
    IfBroken,
    Irrelevant,
    Spec,
    Unsupported,
    decode,
)
from controlplane.model.value import Value

CONTROLLER = "meshctl.io/gateway-controller"
OWN_CLASS, ISTIO_CLASS = "meshctl", "istio"
_NO_HTTPS = "every HTTPS listener is left out"


class GatewayClass(Value, frozen=True):
    meta: Meta
    controller: str
    parameters: Reference | None
    problems: tuple[Diagnostic, ...]


class Address(NamedTuple):
    path: FieldPath
    type: str
    value: str


class ClientValidation(Value, frozen=True):
    """How HTTPS listeners verify their clients. With no `ca_certificates` it is broken, and admits none."""

    path: FieldPath
    ca_certificates: tuple[Reference, ...] = ()
    is_optional: bool = False


class Gateway(Value, frozen=True):
    """`labels`, `annotations` and `parameters` are those of its `infrastructure`.

    `listener_namespaces` selects those whose ListenerSets may attach. `validations` are by port, and 0 is the default.
    """

    meta: Meta
    class_name: str
    listeners: tuple[Listener, ...]
    addresses: tuple[Address, ...]
    labels: tuple[tuple[str, str], ...]
    annotations: tuple[tuple[str, str], ...]
    parameters: Reference | None
    client_certificate: Reference | None
    validations: tuple[tuple[int, ClientValidation | None], ...]
    listener_namespaces: LabelSelector | None
    problems: tuple[Diagnostic, ...]
    own_annotations: tuple[tuple[str, str], ...] = ()
    uid: str = ""
    is_terminating: bool = False

    @property
    def service_hosts(self) -> tuple[str, ...]:
        """The Services of the gateways that it binds to. With none, it gets proxies of its own."""
        named = (address.value.lower() for address in self.addresses if address.type == "Hostname" and address.value)
        return tuple(self.meta.qualify(name.removesuffix(".")) for name in named)

    @property
    def workload_name(self) -> str:
        """That of the Deployment, the Service and the account of its own proxies, made fit for a Service."""
        name = f"{self.meta.name}-{self.class_name}"
        if re.fullmatch("[a-z][-a-z0-9]{0,62}", name):
            return name
        stem = re.sub("[^a-z0-9]", "-", name if name[0].isalpha() else f"gateway-{name}")[:54].rstrip("-")
        return f"{stem}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"

    def validation_on(self, port: int) -> ClientValidation | None:
        by_port = dict(self.validations)
        return by_port.get(port, by_port.get(0))


class ListenerSet(Value, frozen=True):
    meta: Meta
    parent: ObjectKey
    listeners: tuple[Listener, ...]
    problems: tuple[Diagnostic, ...]


class GatewayClassSpec(Spec, frozen=True):
    controller_name: Annotated[str, REQUIRED] = ""
    parameters_ref: ReferenceSpec | None = None
    description: Irrelevant = None


class _AddressSpec(Spec, frozen=True):
    type: str = "IPAddress"
    value: str = ""


class _InfrastructureSpec(Spec, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    parameters_ref: ReferenceSpec | None = None


class _ValidationSpec(Spec, frozen=True):
    ca_certificate_refs: Annotated[tuple[ReferenceSpec, ...], REQUIRED] = ()
    mode: Literal["AllowValidOnly", "AllowInsecureFallback"] = "AllowValidOnly"


class _FrontendTlsSpec(Spec, frozen=True):
    validation: _ValidationSpec | None = None


class _PortTlsSpec(Spec, frozen=True):
    port: Annotated[Port, REQUIRED] = 0
    tls: Annotated[_FrontendTlsSpec, REQUIRED] = _FrontendTlsSpec()


class _FrontendSpec(Spec, frozen=True):
    default: _FrontendTlsSpec = _FrontendTlsSpec()
    per_port: tuple[_PortTlsSpec, ...] = ()


class _BackendSpec(Spec, frozen=True):
    client_certificate_ref: ReferenceSpec | None = None


class _TlsSpec(Spec, frozen=True):
    frontend: Annotated[_FrontendSpec, IfBroken(_NO_HTTPS), NARROWS] = _FrontendSpec()
    backend: _BackendSpec = _BackendSpec()


class _AllowedListenersSpec(Spec, frozen=True):
    namespaces: Annotated[NamespacesSpec, IfBroken("no ListenerSet is allowed")] = NamespacesSpec()


_Listeners = Annotated[tuple[ListenerSpec, ...], REQUIRED, IfBroken(listener.LEFT_OUT)]


class GatewaySpec(Spec, frozen=True):
    gateway_class_name: Annotated[Name, REQUIRED, IfBroken("the object is left out")] = ""
    listeners: _Listeners = ()
    addresses: tuple[_AddressSpec, ...] = ()
    infrastructure: _InfrastructureSpec = _InfrastructureSpec()
    allowed_listeners: _AllowedListenersSpec = _AllowedListenersSpec()
    tls: Annotated[_TlsSpec, NARROWS] = _TlsSpec()
    default_scope: Unsupported = None


class ListenerSetSpec(Spec, frozen=True):
    parent_ref: Annotated[ParentReferenceSpec, REQUIRED, IfBroken("the object is left out")] = ParentReferenceSpec()
    listeners: _Listeners = ()


def _reference(spec: ReferenceSpec | None, kind: str, meta: Meta) -> Reference | None:
    return spec.reference(kind, meta.namespace) if spec else None


def _validation(spec: _ValidationSpec | None, meta: Meta) -> ClientValidation | None:
    if spec is None:
        return None
    references = tuple(entry.reference("ConfigMap", meta.namespace) for entry in spec.ca_certificate_refs)
    return ClientValidation(spec.where, references, spec.mode == "AllowInsecureFallback")


def _validations(spec: GatewaySpec, meta: Meta, report: Report) -> tuple[tuple[int, ClientValidation | None], ...]:
    """A field that is in doubt may be the one that asks for clients' certificates."""
    frontend, path = spec.tls.frontend, spec.at("tls", "frontend")
    if "frontend" in spec.tls.broken or ("tls" in spec.broken and not spec.tls.broken):
        return ((0, ClientValidation(path)),)
    if frontend.ignored:
        report.add(Code.INVALID_FIELD, path, f"this has a field that is not known; {_NO_HTTPS}", CORRECT_THE_FIELD)
        return ((0, ClientValidation(path)),)
    by_port = [(0, frontend.default), *((entry.port, entry.tls) for entry in reversed(frontend.per_port))]
    return tuple((port, _validation(tls.validation, meta)) for port, tls in by_port)


def parse_class(meta: Meta, raw: dict[str, Any], _: Report) -> GatewayClass:
    report = Report(meta.key)
    spec = decode(GatewayClassSpec, raw.get("spec"), ("spec",), report)
    parameters = _reference(spec.parameters_ref, "ConfigMap", meta)
    return GatewayClass(meta, spec.controller_name, parameters, tuple(report.diagnostics))


def parse(meta: Meta, raw: dict[str, Any], outer: Report) -> Gateway | None:
    report = Report(meta.key)
    spec = decode(GatewaySpec, raw.get("spec"), ("spec",), report)
    if not spec.gateway_class_name:  # Then it is no other controller's either.
        outer.diagnostics += report.diagnostics
        return None
    return Gateway(
        meta=meta,
        class_name=spec.gateway_class_name,
        listeners=listener.listeners(spec.listeners, meta, report),
        addresses=tuple(Address(entry.where, entry.type, entry.value) for entry in spec.addresses),
        labels=tuple(spec.infrastructure.labels.items()),
        annotations=tuple(spec.infrastructure.annotations.items()),
        parameters=_reference(spec.infrastructure.parameters_ref, "ConfigMap", meta),
        client_certificate=_reference(spec.tls.backend.client_certificate_ref, "Secret", meta),
        validations=_validations(spec, meta, report),
        listener_namespaces=listener.namespaces(spec.allowed_listeners.namespaces, "None", meta, report),
        problems=tuple(report.diagnostics),
        own_annotations=propagation.without_records(annotations_of(raw)),
        uid=str(raw["metadata"].get("uid") or ""),
        is_terminating=bool(raw["metadata"].get("deletionTimestamp")),
    )


def parse_listener_set(meta: Meta, raw: dict[str, Any], outer: Report) -> ListenerSet | None:
    report = Report(meta.key)
    spec = decode(ListenerSetSpec, raw.get("spec"), ("spec",), report)
    if "parent_ref" in spec.broken:
        outer.diagnostics += report.diagnostics
        return None
    if spec.parent_ref.section_name or spec.parent_ref.port:
        message = "a ListenerSet attaches to a whole Gateway"
        report.add(Code.NO_EFFECT, spec.parent_ref.where, message, "remove sectionName and port")
    listeners = listener.listeners(spec.listeners, meta, report)
    parent = ParentReference.of(spec.parent_ref).key(meta.namespace)
    return ListenerSet(meta, parent, listeners, tuple(report.diagnostics))
