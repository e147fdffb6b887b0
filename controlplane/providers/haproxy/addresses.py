"""The node's addresses. A virtual one is a network of its own, which tells it from the node's."""

import logging
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import NamedTuple

import msgspec

from controlplane.providers.haproxy import programs

log = logging.getLogger(__name__)


class Assigned(NamedTuple):
    device: str
    interface: IPv4Interface | IPv6Interface

    @property
    def address(self) -> str:
        return str(self.interface.ip)

    @property
    def is_single(self) -> bool:
        return self.interface.network.num_addresses == 1


async def assigned() -> list[Assigned]:
    links = msgspec.json.decode(await programs.run("ip", "-json", "address", "show", "scope", "global"))
    return [
        Assigned(link["ifname"], ip_interface(f"{info['local']}/{info['prefixlen']}"))
        for link in links
        for info in link.get("addr_info", ())
        if "local" in info and not info.get("temporary")
    ]


async def release(address: str) -> None:
    """A keepalived that was killed leaves its address behind."""
    try:
        for found in await assigned():
            if found.is_single and found.address == address:
                await programs.run("ip", "address", "delete", str(found.interface), "dev", found.device)
    except programs.ProgramError as failure:
        log.warning("cannot release an address", extra={"address": address, "error": str(failure)})
