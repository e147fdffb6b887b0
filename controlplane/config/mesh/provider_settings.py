"""The providers' entries in the mesh's settings: `haproxy`, with the addresses that Ingresses are given, and `ovn`."""

import re
from ipaddress import ip_address, ip_network
from typing import Annotated, Any

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.scalars import DnsLabel, HostName, address_or_name, matching
from controlplane.config.schema.spec import CORRECT_THE_FIELD, REQUIRED, IfBroken, Invalid, Scalar, Spec, decode
from controlplane.model.names import url_host
from controlplane.model.ovn import OvnSettings
from controlplane.model.value import Value

_HAPROXY, _OVN = ("data", "haproxy"), ("data", "ovn")
OVN_KEPT = "the last OVN settings that could be read stay in force"
_LONGEST_SOCKET_PATH = 107

AddressRange = tuple[str, str]  # The first and the last.


class AddressPool(Value, frozen=True):
    """The addresses that HAProxy may give out, and the entry's first `mistake`, for those who see only an Ingress."""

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
        first, last = (ip_address(scalars.ip_address(end.strip())) for end in (ends[0], ends[-1]))
    except ValueError:
        hint = "write 192.0.2.7, 192.0.2.16/28 with the first address of the block, or 192.0.2.10-192.0.2.20"
        raise Invalid(f"{text!r:.80} is not an address or a range of them", hint) from None
    if first.version != last.version or int(first) > int(last):
        raise Invalid(f"{text!r:.80} does not run from a lower address to a higher one of its family", "write LOW-HIGH")
    if any(address.is_loopback or address.is_multicast or address.is_link_local for address in (first, last)):
        raise Invalid(f"{text!r:.80} has loopback, multicast or link-local addresses", "use the nodes' network")
    return str(first), str(last)


_Range = Annotated[AddressRange, Scalar("string", _range)]


class PoolSpec(Spec, frozen=True):
    addresses: Annotated[tuple[_Range, ...], REQUIRED, IfBroken("it is left out of the pool")] = ()


def _first_mistake(entry: FieldPath, report: Report) -> str:
    return next((f"{found.field}: {found.message}" for found in report.diagnostics if found.path[:2] == entry), "")


def address_pool(written: dict[str, Any] | None, report: Report) -> AddressPool | None:
    """The entry `haproxy`, or None if there is none. If it is not even YAML, `report` already says so."""
    ranges = () if written is None else decode(PoolSpec, written, _HAPROXY, report).addresses
    if mistake := _first_mistake(_HAPROXY, report):
        return AddressPool(ranges, mistake)
    return None if written is None else AddressPool(ranges)


def _remote(text: str) -> str:
    if re.fullmatch(rf"unix:/[!-+\--9;-~]{{1,{_LONGEST_SOCKET_PATH - 1}}}", text):
        return text
    parts = re.fullmatch(r"(tcp|ssl):(?:\[([^]]+)\]|([^:]+)):([0-9]{1,5})", text)
    if not parts or not 0 < int(parts[4]) < 2**16:
        hint = "write tcp:HOST:PORT, ssl:HOST:PORT or unix:/PATH, with one entry for each server"
        raise Invalid(f"{text!r:.80} is not the address of a database", hint)
    return f"{parts[1]}:{url_host(address_or_name(parts[2] or parts[3]))}:{int(parts[4])}"


_Name = Annotated[str, matching(r"[^\x00-\x1f]{1,255}", "a name")]


class OvnSpec(Spec, frozen=True):
    owner: Annotated[DnsLabel, REQUIRED] = ""
    northbound: Annotated[tuple[Annotated[str, Scalar("string", _remote)], ...], REQUIRED] = ()
    switches: tuple[_Name, ...] = ()
    routers: tuple[_Name, ...] = ()
    tls_secret: HostName = ""


def ovn_settings(written: dict[str, Any] | None, report: Report) -> OvnSettings | str | None:
    """The entry `ovn`, or its first mistake. To act on a part would take the load balancers off what the rest names."""
    if written is not None:
        spec = decode(OvnSpec, written, _OVN, report, OVN_KEPT)
        if not spec.broken and _is_whole(spec, report):
            return OvnSettings(spec.owner, spec.northbound, spec.switches, spec.routers, spec.tls_secret)
    mistake = _first_mistake(_OVN, report).removesuffix(f"; {OVN_KEPT}")
    return f"the ConfigMap's {mistake}" if mistake else None


def _is_whole(spec: OvnSpec, report: Report) -> bool:
    if spec.ignored:
        report.add(Code.INVALID_FIELD, _OVN, f"it has a field that is not known; {OVN_KEPT}", CORRECT_THE_FIELD)
    elif not (spec.switches or spec.routers):
        report.add(Code.INVALID_FIELD, _OVN, f"it names no switch and no router; {OVN_KEPT}", "set switches or routers")
    elif any(server.startswith("ssl:") for server in spec.northbound) != bool(spec.tls_secret):
        message = f"this and an ssl: address need each other; {OVN_KEPT}"
        report.add(Code.INVALID_FIELD, spec.at("tlsSecret"), message, "set both, or neither")
    else:
        return True
    return False
