"""Where a rule sends traffic."""

from collections.abc import Sequence
from typing import Annotated

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import Destination
from controlplane.config.schema.scalars import MAX_INT32, Count, HostPattern, OptionalDnsLabel, Port
from controlplane.config.schema.spec import REQUIRED, Spec


class PortSelector(Spec, frozen=True):
    number: Port | None = None


class DestinationSpec(Spec, frozen=True):
    host: Annotated[HostPattern, REQUIRED] = ""
    subset: OptionalDnsLabel = ""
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
