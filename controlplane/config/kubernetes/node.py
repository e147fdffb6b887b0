"""Node, which says where its pods are, and has the addresses for node ports."""

from typing import Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.meta import Meta, labels_of
from controlplane.config.schema.scalars import ip_address
from controlplane.config.schema.spec import Invalid, PartialSpec, decode
from controlplane.model.cluster import LOCALITY_LABELS, Locality
from controlplane.model.value import Value

_OLDER_LABELS = {
    f"topology.kubernetes.io/{part}": f"failure-domain.beta.kubernetes.io/{part}" for part in ("region", "zone")
}


class Node(Value, frozen=True):
    name: str
    locality: Locality
    internal_addresses: tuple[str, ...]
    external_addresses: tuple[str, ...]

    @property
    def addresses(self) -> tuple[str, ...]:
        return *self.internal_addresses, *self.external_addresses


class _NodeAddress(PartialSpec, frozen=True):
    type: str = ""
    address: str = ""


class _NodeStatus(PartialSpec, frozen=True):
    addresses: tuple[_NodeAddress, ...] = ()


def _addresses(status: _NodeStatus, kind: str, report: Report) -> tuple[str, ...]:
    found = []
    for address in (address for address in status.addresses if address.type == kind):
        try:
            found.append(ip_address(address.address))
        except Invalid as error:
            hint = "write one IP address, or give a name the type Hostname"
            report.add(Code.INVALID_FIELD, address.at("address"), f"{error}; the address is left out", hint)
    return tuple(found)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Node:
    labels, status = labels_of(raw, report), decode(_NodeStatus, raw.get("status") or {}, ("status",), report)
    locality = Locality(*(labels.get(key) or labels.get(_OLDER_LABELS.get(key, key), "") for key in LOCALITY_LABELS))
    return Node(meta.name, locality, _addresses(status, "InternalIP", report), _addresses(status, "ExternalIP", report))
