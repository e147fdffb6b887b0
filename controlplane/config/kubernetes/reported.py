"""The status of a Service or an Ingress: reading its addresses and meshctl's conditions, and patching them."""

import contextlib
from typing import Any

import msgspec
from msgspec.structs import replace

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.meta import annotations_of
from controlplane.model.names import is_dns_name
from controlplane.model.value import Value

PREFIX = "meshctl.io/"  # Of the conditions' types, for other controllers write conditions too.
ANNOTATION = "meshctl.io/conditions"  # An Ingress's status has no room for them.
OWN_ADDRESSES = "meshctl.io/addresses"  # So that those of the next controller are not cleared with ours.

ACCEPTED, RESOLVED_REFS, PROGRAMMED = "Accepted", "ResolvedRefs", "Programmed"
PENDING, REJECTED, NOT_ACCEPTED = "Pending", "Rejected", "NotAccepted"


class StatusCondition(Value, frozen=True, rename="camel"):
    """A condition of any kind's status. It has no time until it is about to be written."""

    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class Reported(Value, frozen=True):
    """What an object's status says.

    At the `proxied` addresses is a balancer that even callers in the cluster must go through. `version` is the
    object's, while it has addresses of ours.
    """

    conditions: tuple[StatusCondition, ...] = ()
    addresses: tuple[str, ...] = ()
    own_addresses: tuple[str, ...] = ()
    proxied: tuple[str, ...] = ()
    version: str = ""


class _LoadBalancerAddress(Value, frozen=True, rename="camel"):
    ip: str = ""
    ip_mode: str | None = None
    hostname: str = ""


class _LoadBalancer(Value, frozen=True):
    ingress: tuple[_LoadBalancerAddress, ...] | None = None


class _ReportedStatus(Value, frozen=True, rename="camel"):
    load_balancer: _LoadBalancer = _LoadBalancer()
    conditions: tuple[StatusCondition, ...] | None = None


_NOTHING = Reported()


def reported(raw: dict[str, Any]) -> Reported:
    """Reads an object's status. What cannot be read counts as not written, and is then written again."""
    annotations = annotations_of(raw)
    try:
        status = msgspec.convert(raw.get("status") or {}, _ReportedStatus)
    except msgspec.ValidationError:
        status = _ReportedStatus()
    conditions = status.conditions or ()
    if not conditions and ANNOTATION in annotations:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            conditions = msgspec.json.decode(str(annotations[ANNOTATION]), type=tuple[StatusCondition, ...])
    ours = tuple(condition for condition in conditions if condition.type.startswith(PREFIX))
    addresses = tuple(address.ip or address.hostname for address in status.load_balancer.ingress or ())
    own = tuple(str(annotations.get(OWN_ADDRESSES) or "").split())
    proxied = tuple(address.ip for address in status.load_balancer.ingress or () if address.ip_mode == "Proxy")
    version = str(raw["metadata"].get("resourceVersion") or "") if own else ""
    return Reported(ours, addresses, own, proxied, version) if ours or addresses or own else _NOTHING


def patch_body(key: ObjectKey, before: Reported, wanted: Reported) -> dict[str, Any]:
    """A strategic merge, which goes by a condition's type and so leaves other controllers' alone."""
    if key.is_a(SERVICE):
        gone = [{"type": condition.type, "$patch": "delete"} for condition in before.conditions]
        return {"status": {"conditions": msgspec.to_builtins(list(wanted.conditions)) or gone}}
    addresses = [{"hostname" if is_dns_name(address) else "ip": address} for address in wanted.addresses]
    text = msgspec.json.encode(wanted.conditions).decode() if wanted.conditions else None
    metadata = {"annotations": {ANNOTATION: text, OWN_ADDRESSES: " ".join(wanted.own_addresses) or None}}
    if wanted.addresses == before.addresses:
        return {"metadata": metadata}
    # Another controller may have written its own since we last looked.
    unchanged = {"resourceVersion": before.version} if before.version else {}
    return {"metadata": metadata | unchanged, "status": {"loadBalancer": {"ingress": addresses or None}}}


def cleared(before: Reported) -> Reported:
    others = tuple(address for address in before.addresses if address not in before.own_addresses)
    return replace(before, conditions=(), addresses=others, own_addresses=())
