"""The iptables rules that send a pod's TCP through its proxy, and putting them in the calling thread's namespace.

Only numbers, parsed networks and checked interface names reach a rule, so no text of a user's can become a directive.
"""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

from controlplane import ports
from meshctl.errors import CommandError

DEFAULT_PROXY_ID = 1337
INBOUND_CHAIN = "MESHCTL_INBOUND"
OUTBOUND_CHAIN = "MESHCTL_OUTBOUND"
# Spelled as iptables-save prints them, which is how a later run recognises them.
_JUMPS = (f"PREROUTING -p tcp -j {INBOUND_CHAIN}", f"OUTPUT -p tcp -j {OUTBOUND_CHAIN}")


class Family(NamedTuple):
    version: int
    iptables: str
    loopback: str
    inbound_source: str


IPV4 = Family(4, "iptables", "127.0.0.0/8", f"{ports.INBOUND_SOURCE_V4}/32")
IPV6 = Family(6, "ip6tables", "::1/128", f"{ports.INBOUND_SOURCE_V6}/128")


@dataclass(frozen=True)
class Capture:
    ipv6: bool = False
    proxy_uid: int = DEFAULT_PROXY_ID
    proxy_gid: int = DEFAULT_PROXY_ID
    proxy_mark: int | None = None  # If set, it tells the proxy's connections apart, and the uid and gid do not.
    excluded_inbound_ports: frozenset[int] = frozenset()
    excluded_outbound_ports: frozenset[int] = frozenset()
    excluded_outbound_networks: frozenset[IPv4Network | IPv6Network] = frozenset()
    excluded_interfaces: frozenset[str] = frozenset()
    included_inbound_ports: frozenset[int] | None = None  # If set, only these are captured.
    included_outbound_networks: frozenset[IPv4Network | IPv6Network] | None = None  # If set, only these, and:
    included_outbound_ports: frozenset[int] = frozenset()

    @property
    def families(self) -> tuple[Family, ...]:
        return (IPV4, IPV6) if self.ipv6 else (IPV4,)


def installation(capture: Capture, family: Family, saved: str = "") -> str:
    """The transaction that takes the nat table from `saved`, the output of iptables-save, to this capture."""
    present = saved.splitlines()
    return _transaction(
        # Declaring a chain creates it, or empties it if it exists.
        *(f":{chain} - [0:0]" for chain in (INBOUND_CHAIN, OUTBOUND_CHAIN)),
        *(f"-A {INBOUND_CHAIN} {rule}" for rule in _inbound_rules(capture)),
        *(f"-A {OUTBOUND_CHAIN} {rule}" for rule in _outbound_rules(capture, family)),
        *(f"-A {jump}" for jump in _JUMPS if f"-A {jump}" not in present),
    )


def removal(saved: str) -> str | None:
    """The transaction that takes our rules out of `saved`, or None if it has none."""
    present = saved.splitlines()
    chains = [
        chain for chain in (OUTBOUND_CHAIN, INBOUND_CHAIN) if any(line.startswith(f":{chain} ") for line in present)
    ]
    if not chains:
        return None
    return _transaction(
        *(f"-D {jump}" for jump in _JUMPS for _ in range(present.count(f"-A {jump}"))),
        *(f"-F {chain}" for chain in chains),
        *(f"-X {chain}" for chain in chains),
    )


def _transaction(*lines: str) -> str:
    return "\n".join(("*nat", *lines, "COMMIT", ""))


def _inbound_rules(capture: Capture) -> list[str]:
    interfaces = [f"-i {name} -j RETURN" for name in sorted(capture.excluded_interfaces)]
    excluded = capture.excluded_inbound_ports | {ports.PROXY_READINESS, ports.PROXY_METRICS}
    if capture.included_inbound_ports is not None:
        return [*interfaces, *_redirect_ports(capture.included_inbound_ports - excluded, ports.INBOUND_CAPTURE)]
    return [*interfaces, *_skip_ports(excluded), f"-p tcp -j REDIRECT --to-ports {ports.INBOUND_CAPTURE}"]


def _outbound_rules(capture: Capture, family: Family) -> list[str]:
    from_proxy = _proxy_matches(capture)
    included = capture.included_outbound_networks
    destinations = [""] if included is None else [f"-d {network} " for network in _of_family(included, family)]
    return [
        # The proxy, handing an inbound connection to the application.
        f"-s {family.inbound_source} -o lo -j RETURN",
        # The proxy picked its own pod as a Service's endpoint: that is inbound traffic like any other.
        *(f"! -d {family.loopback} -o lo {match} -j {INBOUND_CHAIN}" for match in from_proxy),
        *(f"{match} -j RETURN" for match in from_proxy),
        # The application, calling itself on localhost or on its pod's address.
        "-o lo -j RETURN",
        *_skip_ports(capture.excluded_outbound_ports),
        *(f"-d {network} -j RETURN" for network in _of_family(capture.excluded_outbound_networks, family)),
        *(f"-o {name} -j RETURN" for name in sorted(capture.excluded_interfaces)),
        *_redirect_ports(capture.included_outbound_ports, ports.OUTBOUND_CAPTURE),
        *(f"{match}-p tcp -j REDIRECT --to-ports {ports.OUTBOUND_CAPTURE}" for match in destinations),
    ]


def _of_family(networks: frozenset[IPv4Network | IPv6Network], family: Family) -> list[str]:
    return sorted(str(network) for network in networks if network.version == family.version)


def _redirect_ports(numbers: frozenset[int], to: int) -> list[str]:
    return [f"-p tcp --dport {port:d} -j REDIRECT --to-ports {to}" for port in sorted(numbers)]


def _proxy_matches(capture: Capture) -> list[str]:
    if capture.proxy_mark is not None:
        return [f"-m mark --mark {capture.proxy_mark:#x}"]
    return [f"-m owner --uid-owner {capture.proxy_uid:d}", f"-m owner --gid-owner {capture.proxy_gid:d}"]


def _skip_ports(numbers: frozenset[int]) -> list[str]:
    return [f"-p tcp --dport {port:d} -j RETURN" for port in sorted(numbers)]


class ShellCommand(NamedTuple):
    argv: tuple[str, ...]
    stdin: str = ""

    def __str__(self) -> str:
        return shlex.join(self.argv) + (f" <<'END'\n{self.stdin}END" if self.stdin else "")

    def run(self) -> str:
        name, *arguments = self.argv
        # An ordinary user's PATH often lacks the sbin folders.
        program = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
        if not program:
            raise CommandError(f"{name} is missing: install the {'iproute2' if name == 'ip' else 'iptables'} package")
        done = subprocess.run(
            [program, *arguments],
            input=self.stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
            check=False,
        )
        if done.returncode:
            reason = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
            denied = "Permission denied" in reason or "not permitted" in reason
            hint = "; changing capture rules takes the NET_ADMIN and NET_RAW capabilities" if denied else ""
            raise CommandError(f"{name} failed: {reason}{hint}")
        return done.stdout


def first_installation_commands(capture: Capture) -> list[ShellCommand]:
    """What `install` does in a namespace with no capture rules. Working it out takes no privilege."""
    return _installation_commands(capture, dict.fromkeys(capture.families, ""))


def install(capture: Capture) -> None:
    # Read every table first, so that a missing program or privilege stops us before anything has changed.
    commands = _installation_commands(capture, {family: saved_rules(family) for family in capture.families})
    if not capture.ipv6:
        commands += _ipv6_removal_commands()
    for command in commands:
        command.run()


def removal_commands() -> list[ShellCommand]:
    transaction = removal(saved_rules(IPV4))
    return ([restore(IPV4, transaction)] if transaction else []) + _ipv6_removal_commands()


def own_addresses() -> list[IPv4Address | IPv6Address]:
    """The first global address of each family, IPv4 first."""
    links = json.loads(ShellCommand(("ip", "-json", "address", "show", "up", "scope", "global")).run())
    found = [
        ip_address(address["local"])
        for link in links
        if "LOOPBACK" not in link.get("flags", ())
        for address in link.get("addr_info", ())
        if "local" in address
    ]
    first_of_family = {address.version: address for address in reversed(found)}
    return [address for _, address in sorted(first_of_family.items())]


def _installation_commands(capture: Capture, saved: dict[Family, str]) -> list[ShellCommand]:
    commands = []
    if capture.ipv6:  # All of 127.0.0.0/8 is local, but IPv6 has ::1 alone.
        commands.append(ShellCommand(("ip", "-6", "address", "replace", IPV6.inbound_source, "dev", "lo")))
    return commands + [restore(family, installation(capture, family, saved[family])) for family in capture.families]


def _ipv6_removal_commands() -> list[ShellCommand]:
    try:
        transaction = removal(saved_rules(IPV6))
    except CommandError:
        return []  # Where ip6tables does not work, we cannot have installed anything with it.
    if not transaction:
        return []
    return [
        restore(IPV6, transaction),
        ShellCommand(("ip", "-6", "address", "flush", "dev", "lo", "to", IPV6.inbound_source)),
    ]


def saved_rules(family: Family, table: str = "nat") -> str:
    return ShellCommand((f"{family.iptables}-save", "-t", table)).run()


def restore(family: Family, transaction: str) -> ShellCommand:
    return ShellCommand((f"{family.iptables}-restore", "--noflush", "--wait"), transaction)
