"""Reads and changes the network namespace of the calling thread."""

import json
import os
import shlex
import shutil
import subprocess
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from meshctl.agent.capture import IPV4, IPV6, Capture, Family, installation, removal
from meshctl.errors import CommandError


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
    # All of 127.0.0.0/8 is local, but IPv6 has ::1 alone.
    commands = (
        [ShellCommand(("ip", "-6", "address", "replace", IPV6.inbound_source, "dev", "lo"))] if capture.ipv6 else []
    )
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
