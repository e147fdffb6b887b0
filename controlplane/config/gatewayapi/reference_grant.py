"""ReferenceGrant: which objects of other namespaces may name those of its own."""

from typing import Annotated, Any

from msgspec import field

from controlplane.config.diagnostics import Report
from controlplane.config.gatewayapi.references import Group, KindName, Name
from controlplane.config.keys import GroupKind
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import DnsLabel
from controlplane.config.schema.spec import NARROWS, REQUIRED, Spec, decode
from controlplane.model.value import Value


class ReferenceGrant(Value, frozen=True):
    """Each of the `referrers` is a kind and a namespace, and each of the `targets` a kind and a name, or any."""

    meta: Meta
    referrers: tuple[tuple[GroupKind, str], ...]
    targets: tuple[tuple[GroupKind, str], ...]


class _KindSpec(Spec, frozen=True):
    group: Group = ""
    kind: Annotated[KindName, REQUIRED] = ""

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind("" if self.group == "core" else self.group, self.kind)


class _FromSpec(_KindSpec, frozen=True):
    namespace: Annotated[DnsLabel, REQUIRED] = ""


class _ToSpec(_KindSpec, frozen=True):
    name: Annotated[Name | None, NARROWS] = None


class ReferenceGrantSpec(Spec, frozen=True):
    referrers: Annotated[tuple[_FromSpec, ...], REQUIRED] = field(name="from", default=())
    to: Annotated[tuple[_ToSpec, ...], REQUIRED] = ()


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> ReferenceGrant:
    spec = decode(ReferenceGrantSpec, raw.get("spec"), ("spec",), report, "the entry grants nothing")
    return ReferenceGrant(
        meta,
        tuple((entry.group_kind, entry.namespace) for entry in spec.referrers if not entry.broken),
        tuple((entry.group_kind, entry.name or "") for entry in spec.to if not entry.broken),
    )
