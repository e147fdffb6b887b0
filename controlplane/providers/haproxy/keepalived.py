"""The node's addresses, and the keepalived that settles with its peer who holds a virtual one.

A virtual address is a network of its own, which tells it from the node's.
"""

import logging
import signal
from collections.abc import Callable
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from pathlib import Path
from typing import NamedTuple

import msgspec

from controlplane.providers.haproxy import programs
from controlplane.providers.haproxy.plan import Placement
from controlplane.providers.haproxy.programs import Daemon, ProgramError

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


START_SECONDS = 10
STOP_SECONDS = 3
_PID_FILES = {"--pid": "keepalived.pid", "--vrrp_pid": "vrrp.pid"}

# Both members have one priority, so a node that comes back leaves the address where it is. On a busy node both can
# be active for a moment, and clients may hear the loser last. So it prompts the winner, which also repeats its claim.
_TEMPLATE = """\
global_defs {{
  vrrp_version 3
  vrrp_garp_master_refresh 1
  vrrp_higher_prio_send_advert true
  max_auto_priority -1
}}
vrrp_instance ingress {{
  state BACKUP
  interface {device}
  virtual_router_id {placement.router_id}
  priority {placement.priority}
  advert_int 0.1
  unicast_src_ip {own}
  unicast_peer {{
{peers}
  }}
  virtual_ipaddress {{
    {placement.address}
  }}
}}
"""


async def _config(placement: Placement, node: str) -> str:
    [own] = (member.address for member in placement.members if member.node == node)
    if not (device := next((entry.device for entry in await assigned() if entry.address == own), None)):
        raise ProgramError(f"the node no longer has the address {own}")
    # With no peer, keepalived would multicast to every VRRP router on the network.
    peers = [member.address for member in placement.members if member.node != node] + [*placement.former]
    lines = "\n".join(f"    {peer}" for peer in peers or [placement.address])
    return _TEMPLATE.format(placement=placement, device=device, own=own, peers=lines)


class Keepalived:
    def __init__(self, folder: Path, address: str, node: str, on_event: Callable[[], None]) -> None:
        self._folder, self._address, self._node, self._on_event = folder, address, node, on_event
        self._daemon: Daemon | None = None
        self._placement: Placement | None = None

    def check(self) -> None:
        if self._daemon:
            self._daemon.check()

    async def apply(self, placement: Placement) -> None:
        if placement == self._placement:
            return
        (config := self._folder / "keepalived.conf").write_text(await _config(placement, self._node))
        if self._daemon:
            self._daemon.send(signal.SIGHUP)
        else:
            for name in _PID_FILES.values():
                (self._folder / name).unlink(missing_ok=True)
            flags = ["--vrrp", "--dont-fork", "--dont-respawn", "--log-console", "--no-syslog", f"--use-file={config}"]
            flags += (f"{flag}={self._folder / name}" for flag, name in _PID_FILES.items())
            self._daemon = await Daemon.start("keepalived", *flags, folder=self._folder, on_event=self._on_event)
            await self._daemon.await_output("Startup complete", START_SECONDS)  # Until then it ignores SIGHUP.
        self._placement = placement

    async def stop(self) -> None:
        """As it stops it tells its peer, which takes over without waiting for a silence."""
        if self._daemon:
            await self._daemon.stop(signal.SIGTERM, STOP_SECONDS)
            await release(self._address)
        self._daemon = self._placement = None
