"""EndpointSlice, and the older Endpoints: the addresses behind a Service."""

from typing import Annotated, Any, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import POD, SERVICE, ObjectKey
from controlplane.config.meta import Meta, annotations_of, labels_of
from controlplane.config.schema.scalars import IpAddress, Port
from controlplane.config.schema.spec import REQUIRED, IfBroken, Irrelevant, PartialSpec, Spec, decode
from controlplane.model.value import Value

_SKIP_MIRROR = "endpointslice.kubernetes.io/skip-mirror"
_LEADER = "control-plane.alpha.kubernetes.io/leader"
_MOST_MIRRORED = 1000  # Of each subset's addresses.


class SliceEndpoint(Value, frozen=True):
    """One endpoint of a slice. One that is draining is shutting down but still serves."""

    address: str
    is_draining: bool
    pod: ObjectKey | None
    node: str
    zone: str
    pod_uid: str = ""


class EndpointSlice(Value, frozen=True, cache_hash=True):
    service: ObjectKey
    ports: tuple[tuple[str, int], ...]
    endpoints: tuple[SliceEndpoint, ...]
    udp_ports: tuple[tuple[str, int], ...] = ()


class _Conditions(PartialSpec, frozen=True):
    ready: bool = True
    serving: bool | None = None
    terminating: bool = False


class _ObjectReference(PartialSpec, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _EndpointSpec(PartialSpec, frozen=True):
    addresses: Annotated[tuple[IpAddress, ...], REQUIRED] = ()
    conditions: _Conditions = _Conditions()
    target_ref: _ObjectReference = _ObjectReference()
    node_name: str = ""
    zone: str = ""


class _SlicePortSpec(PartialSpec, frozen=True):
    name: str = ""
    port: Port | None = None
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"


class _SliceSpec(PartialSpec, frozen=True):
    ports: Annotated[tuple[_SlicePortSpec, ...], IfBroken("the port is left out")] = ()
    endpoints: Annotated[tuple[_EndpointSpec, ...], IfBroken("the endpoint is left out")] = ()


def _endpoint(spec: _EndpointSpec, namespace: str) -> SliceEndpoint | None:
    conditions, target = spec.conditions, spec.target_ref
    is_draining = not conditions.ready and conditions.terminating and conditions.serving is not False
    if spec.broken or not (conditions.ready or is_draining):
        return None
    pod = POD.key(target.namespace or namespace, target.name) if target.kind == "Pod" else None
    # Kubernetes gives meaning to an endpoint's first address only.
    return SliceEndpoint(spec.addresses[0], is_draining, pod, spec.node_name, spec.zone, target.uid)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> EndpointSlice | None:
    if raw.get("addressType") == "FQDN":
        message = "meshctl does not support FQDN endpoints; the slice is ignored"
        report.add(Code.UNSUPPORTED_FIELD, ("addressType",), message, "use a Service of type ExternalName")
        return None
    service = labels_of(raw, report).get("kubernetes.io/service-name")
    spec = decode(_SliceSpec, raw, (), report)
    if service is None:
        message = "without the label kubernetes.io/service-name, the slice belongs to no Service"
        report.add(
            Code.NO_EFFECT, ("metadata", "labels"), message, "add the label, with the Service's name as its value"
        )
        return None
    return _slice(SERVICE.key(meta.namespace, service), spec)


def _slice(service: ObjectKey, spec: _SliceSpec) -> EndpointSlice:
    ports = [(port.protocol, port.name, port.port) for port in spec.ports if port.port and not port.broken]
    tcp = tuple((name, number) for protocol, name, number in ports if protocol == "TCP")
    udp = tuple((name, number) for protocol, name, number in ports if protocol == "UDP")
    endpoints = (_endpoint(endpoint, service.namespace) for endpoint in spec.endpoints)
    return EndpointSlice(service, tcp, tuple(filter(None, endpoints)), udp)


class _AddressSpec(Spec, frozen=True):
    ip: Annotated[IpAddress, REQUIRED] = ""
    hostname: Irrelevant = None
    node_name: str = ""
    target_ref: _ObjectReference = _ObjectReference()


class _SubsetPortSpec(_SlicePortSpec, frozen=True):
    port: Annotated[Port, REQUIRED] = 0


class _SubsetSpec(Spec, frozen=True):
    addresses: Annotated[tuple[_AddressSpec, ...], IfBroken("the address is left out")] = ()
    not_ready_addresses: Irrelevant = None
    ports: Annotated[tuple[_SubsetPortSpec, ...], IfBroken("the port is left out")] = ()


class _EndpointsSpec(Spec, frozen=True):
    api_version: Irrelevant = None
    kind: Irrelevant = None
    metadata: Irrelevant = None
    subsets: Annotated[tuple[_SubsetSpec, ...], IfBroken("the subset is left out")] = ()


def parse_endpoints(meta: Meta, raw: dict[str, Any], report: Report) -> tuple[EndpointSlice, ...]:
    """The slices that Kubernetes mirrors an Endpoints object to, if the Service of its name has no selector."""
    if labels_of(raw, report).get(_SKIP_MIRROR) == "true" or _LEADER in annotations_of(raw):
        return ()
    slices = []
    for subset in decode(_EndpointsSpec, raw, (), report, "the Service gets no endpoints").subsets:
        if len(subset.addresses) > _MOST_MIRRORED:
            message = f"Kubernetes mirrors only the first {_MOST_MIRRORED:,} addresses of a subset"
            report.add(Code.NO_EFFECT, subset.at("addresses", _MOST_MIRRORED), message, "write EndpointSlices instead")
        endpoints = tuple(
            _EndpointSpec(addresses=(address.ip,), target_ref=address.target_ref, node_name=address.node_name)
            for address in subset.addresses[:_MOST_MIRRORED]
            if not address.broken
        )
        spec = _SliceSpec(ports=subset.ports, endpoints=endpoints)
        slices.append(_slice(SERVICE.key(meta.namespace, meta.name), spec))
    return tuple(slices)
