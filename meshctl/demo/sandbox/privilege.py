"""Getting the right to make networks without being root."""

import os
from pathlib import Path

from meshctl.demo.sandbox.namespace import unshare

CLONE_NEWUSER = 0x10000000
CAP_NET_ADMIN = 12
CAP_NET_RAW = 13
CAP_SYS_ADMIN = 21


def may_make_networks() -> bool:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    held = int(status["CapEff"], 16)
    return os.geteuid() == 0 and all(held >> bit & 1 for bit in (CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN))


def enter_user_namespace() -> None:
    """Become root over the namespaces made from now on, and over nothing else. No other thread may exist yet."""
    uid, gid = os.geteuid(), os.getegid()
    unshare(CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
    Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
