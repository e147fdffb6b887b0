"""Running iptables, with either of its backends: nftables, or the legacy tables.

The two hold separate rules and neither shows the other's. A kernel may have one or both.
"""

import os
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple

from controlplane import ports
from meshctl.errors import CommandError

AUTO = "auto"
BACKENDS = ("nft", "legacy")  # The first is preferred.
_PACKAGES = {"ip": "iproute2", "nsenter": "util-linux", "unshare": "util-linux"}
# The legacy tables belong to a network namespace, so it is their lock. With the usual file, one pod's rules would hold
# up another's, and only one user namespace could open it.
_OWN_LOCK = {"XTABLES_LOCKFILE": "/proc/self/ns/net"}


class Family(NamedTuple):
    version: int
    iptables: str
    loopback: str
    inbound_source: str


IPV4 = Family(4, "iptables", "127.0.0.0/8", f"{ports.INBOUND_SOURCE_V4}/32")
IPV6 = Family(6, "ip6tables", "::1/128", f"{ports.INBOUND_SOURCE_V6}/128")


class DeniedError(CommandError):
    """A program lacked a capability."""


def _find(name: str) -> str | None:
    # An ordinary user's PATH often lacks the sbin folders.
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def _require(name: str) -> str:
    if not (program := _find(name)):
        raise CommandError(f"{name} is missing: install the {_PACKAGES.get(name, 'iptables')} package")
    return program


class ShellCommand(NamedTuple):
    argv: tuple[str, ...]
    stdin: str = ""

    def __str__(self) -> str:
        return shlex.join(self.argv) + (f" <<'END'\n{self.stdin}END" if self.stdin else "")

    def run(self, wrapper: tuple[str, ...] = ()) -> str:
        """`wrapper` is a command that runs this one in another network namespace, such as nsenter with its flags."""
        name, *arguments = self.argv
        done = subprocess.run(
            [*map(_require, wrapper[:1]), *wrapper[1:], _require(name), *arguments],
            input=self.stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "LC_ALL": "C", **(_OWN_LOCK if wrapper else {})},
            check=False,
        )
        if done.returncode:
            reason = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
            if "Permission denied" in reason or "not permitted" in reason:
                needed = "SYS_ADMIN, NET_ADMIN" if wrapper else "NET_ADMIN"
                hint = f"changing capture rules takes the {needed} and NET_RAW capabilities"
                raise DeniedError(f"{name} failed: {reason}; {hint}")
            raise CommandError(f"{name} failed: {reason}")
        return done.stdout


def _program(family: Family, backend: str, action: str) -> str:
    return f"{family.iptables}-{action}" if backend == AUTO else f"{family.iptables}-{backend}-{action}"


def save(family: Family, backend: str, table: str = "") -> ShellCommand:
    """With AUTO, this and `restore` are the system's default programs. Naming a legacy table creates it."""
    return ShellCommand((_program(family, backend, "save"), *(("-t", table) if table else ())))


def restore(family: Family, backend: str, transaction: str) -> ShellCommand:
    return ShellCommand((_program(family, backend, "restore"), "--noflush", "--wait"), transaction)


def saved_by_backend(family: Family, wrapper: tuple[str, ...] = ()) -> dict[str, str]:
    """What iptables-save prints, for each backend that can be read. If none can, it raises why. It changes nothing."""
    # A system that has only one backend may not name it.
    installed = [backend for backend in BACKENDS if _find(_program(family, backend, "save"))] or [AUTO]
    saved, errors = dict[str, str](), []
    for backend in installed:
        try:
            saved[backend] = save(family, backend).run(wrapper)
        except CommandError as error:
            # With no privilege, the legacy backend would seem to be empty.
            if isinstance(error, DeniedError) and not saved:
                raise
            errors.append(str(error))
    if not saved:
        raise CommandError("; ".join(errors))
    return saved


def table_in(saved: str, table: str) -> str:
    """One table's part of what iptables-save printed."""
    match = re.search(rf"^\*{table}\n.*?^COMMIT$", saved, re.MULTILINE | re.DOTALL)
    return match[0] if match else ""


def ranked(saved: dict[str, str], *signs: str) -> list[str]:
    """The backends, by which has a line that starts with the first of these patterns, then the second, and so on."""
    return sorted(saved, key=lambda backend: [not re.search(f"(?m)^(?:{sign})", saved[backend]) for sign in signs])
