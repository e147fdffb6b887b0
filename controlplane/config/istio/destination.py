"""Where a rule sends traffic, and where the `outboundTrafficPolicy` of a Sidecar or the mesh sends the rest."""

from collections.abc import Sequence
from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import Destination
from controlplane.config.schema.scalars import MAX_INT32, AnyCaseLabel, Count, HostPattern, Port
from controlplane.config.schema.spec import REQUIRED, IfBroken, Spec
from controlplane.model.value import Value

_REFUSED = "traffic to unknown hosts is refused"


class PortSelector(Spec, frozen=True):
    number: Port | None = None


class DestinationSpec(Spec, frozen=True):
    host: Annotated[HostPattern, REQUIRED] = ""
    subset: AnyCaseLabel = ""
    port: PortSelector = PortSelector()


class WeightedSpec(Spec, frozen=True):
    destination: Annotated[DestinationSpec, REQUIRED] = DestinationSpec()
    weight: Count = 0


def destination(spec: DestinationSpec, meta: Meta, weight: float = 1) -> Destination:
    return Destination(spec.where, meta.qualify(spec.host), spec.subset, spec.port.number, weight)


def weighted(
    entries: Sequence[WeightedSpec], path: FieldPath, meta: Meta, report: Report, consequence: str
) -> tuple[Destination, ...]:
    """A destination for each entry, or none at all."""
    if any(entry.broken & {"destination", "weight"} for entry in entries):
        return ()
    weights = [1] if len(entries) == 1 else [entry.weight for entry in entries]
    if entries and not 0 < sum(weights) <= MAX_INT32:
        message = f"the weights add up to {sum(weights)}; {consequence}"
        report.add(Code.INVALID_FIELD, path, message, "give each destination its share, such as 90 and 10")
        return ()
    return tuple(destination(entry.destination, meta, weight) for entry, weight in zip(entries, weights, strict=True))


class OutboundPolicy(Value, frozen=True):
    """What becomes of traffic to a host that the proxy does not know. If allowed, it goes `via` a proxy if any."""

    allows_any: bool = True
    via: Destination | None = None


class OutboundPolicySpec(Spec, frozen=True):
    mode: Annotated[Literal["REGISTRY_ONLY", "ALLOW_ANY"], IfBroken(_REFUSED)] = "REGISTRY_ONLY"
    egress_proxy: Annotated[DestinationSpec | None, IfBroken(_REFUSED)] = None


def outbound_policy(spec: OutboundPolicySpec, meta: Meta, report: Report) -> OutboundPolicy:
    proxy = spec.egress_proxy
    if spec.broken or proxy is None:
        return OutboundPolicy(spec.mode == "ALLOW_ANY" and not spec.broken)
    if spec.mode != "ALLOW_ANY":
        report.add(Code.NO_EFFECT, proxy.where, _REFUSED, "set the mode ALLOW_ANY")
    elif proxy.port.number is None:
        report.add(Code.INVALID_FIELD, proxy.at("port"), f"this field is required; {_REFUSED}", "set port.number")
    else:
        return OutboundPolicy(via=destination(proxy, meta))
    return OutboundPolicy(allows_any=False)
