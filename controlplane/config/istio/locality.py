"""Where workloads are, and the settings that prefer some places to others."""

from typing import Annotated

from msgspec import field

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema.scalars import Count, WholePercent, matching
from controlplane.config.schema.spec import REQUIRED, IfBroken, Invalid, Scalar, Spec
from controlplane.model.endpoint import Locality, LocalityPolicy


def _locality(text: str) -> Locality:
    if len(text) > 255 or text.count("/") > 2 or not text.isprintable():
        raise Invalid(f"{text!r:.80} is not REGION/ZONE/SUBZONE")
    return Locality(*text.split("/"))


LocalityText = Annotated[Locality, Scalar("string", _locality)]
_Region = Annotated[str, matching(r"[^/*]+", "a region"), REQUIRED]
_ENTRY_LEFT_OUT = IfBroken("the entry is left out")


class _Distribution(Spec, frozen=True):
    origin: Annotated[LocalityText, REQUIRED] = field(name="from", default=Locality())
    to: Annotated[dict[LocalityText, WholePercent], REQUIRED] = {}


class _Failover(Spec, frozen=True):
    origin: _Region = field(name="from", default="")
    to: _Region = ""


class _Preferences(Spec, frozen=True):
    enabled: bool = True
    failover: Annotated[tuple[_Failover, ...], _ENTRY_LEFT_OUT] = ()
    failover_priority: tuple[str, ...] = ()


class LocalitySpec(_Preferences, frozen=True):
    distribute: Annotated[tuple[_Distribution, ...], _ENTRY_LEFT_OUT] = ()


class ZoneAwareSpec(_Preferences, frozen=True):
    min_cluster_size: Count = 6


def locality_policy(spec: LocalitySpec | ZoneAwareSpec, report: Report) -> LocalityPolicy:
    failover = tuple((entry.origin, entry.to) for entry in spec.failover if not entry.broken)
    if isinstance(spec, ZoneAwareSpec):
        return LocalityPolicy(spec.enabled, (), failover, spec.failover_priority, spec.min_cluster_size)
    shares = []
    for entry in spec.distribute:
        if not entry.broken and sum(entry.to.values()) != 100:
            message = f"the shares add up to {sum(entry.to.values())}, not 100; {_ENTRY_LEFT_OUT.consequence}"
            report.add(Code.INVALID_FIELD, entry.at("to"), message)
        elif not entry.broken:
            shares.append((entry.origin, tuple(entry.to.items())))
    if shares and (failover or spec.failover_priority):
        report.add(
            Code.NO_EFFECT, spec.at("failover" if failover else "failoverPriority"), "distribute is used instead"
        )
    return LocalityPolicy(spec.enabled, tuple(shares), failover, spec.failover_priority)
