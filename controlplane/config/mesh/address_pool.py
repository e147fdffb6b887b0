"""The entry `haproxy` of the settings: the addresses that Ingresses are given."""

from ipaddress import ip_address, ip_network
from typing import Annotated, Any

from controlplane.config.diagnostics import FieldPath, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import REQUIRED, IfBroken, Invalid, Scalar, Spec, decode
from controlplane.model.value import Value

AddressRange = tuple[str, str]  # The first and the last.


class AddressPool(Value, frozen=True):
    """`mistake` is the first in the entry, for those who can see only their own Ingress."""

    ranges: tuple[AddressRange, ...] = ()
    mistake: str = ""


def _range(text: str) -> AddressRange:
    try:
        if "/" in text:
            start, length = text.split("/", 1)
            network = ip_network(f"{scalars.ip_address(start)}/{length}")
            ends = [str(network[0]), str(network[-1])]
        else:
            ends = text.split("-", 1)
        first, last = (ip_address(scalars.ip_address(each.strip())) for each in (ends[0], ends[-1]))
    except ValueError:
        hint = "write 192.0.2.7, 192.0.2.16/28 with the first address of the block, or 192.0.2.10-192.0.2.20"
        raise Invalid(f"{text!r:.80} is not an address or a range of them", hint) from None
    if first.version != last.version or int(first) > int(last):
        raise Invalid(f"{text!r:.80} does not run from a lower address to a higher one of its family")
    if any(each.is_loopback or each.is_multicast or each.is_link_local for each in (first, last)):
        raise Invalid(f"{text!r:.80} has loopback, multicast or link-local addresses")
    return str(first), str(last)


class _PoolSpec(Spec, frozen=True):
    addresses: Annotated[
        tuple[Annotated[AddressRange, Scalar("string", _range)], ...],
        REQUIRED,
        IfBroken("it is left out of the pool"),
    ] = ()


def address_pool(raw: dict[str, Any] | None, path: FieldPath, report: Report) -> AddressPool | None:
    """None if there is no such entry. If it is not even YAML, `report` already says so."""
    ranges = () if raw is None else decode(_PoolSpec, raw, path, report).addresses
    mistakes = (f"{each.field}: {each.message}" for each in report.diagnostics if each.path[: len(path)] == path)
    mistake = next(mistakes, "")
    return AddressPool(ranges, mistake) if raw is not None or mistake else None
