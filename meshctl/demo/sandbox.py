"""Pods as network namespaces on one machine, for the demo and the tests.

A relay leads from a port on the host's loopback into a namespace, as `kubectl port-forward` leads into a pod.
"""

import asyncio
import contextlib
import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from meshctl.addresses import HostPort
from meshctl.errors import CommandError

T = TypeVar("T")
CLONE_NEWNET = 0x40000000
HUB_V4 = "10.244.0.1"
HUB_V6 = "fd00:244::1"
CLONE_NEWUSER = 0x10000000
CAP_NET_ADMIN = 12
CAP_NET_RAW = 13
CAP_SYS_ADMIN = 21
Handler = Callable[[socket.socket], Awaitable[None]]


def unshare(flags: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def tethered(argv: Sequence[str]) -> list[str]:
    """The command line, changed so that the kernel kills the program when the thread that starts it ends."""
    # The signal is not sent for a parent that died before setpriv asked for it, so look once afterwards.
    unless_orphaned = ["/bin/sh", "-c", '[ "$PPID" = "$0" ] && exec "$@"', str(os.getpid())]
    return ["setpriv", "--pdeathsig", "KILL", *unless_orphaned, *argv]


class Namespace:
    """A network namespace. It has no name and no mount, so that it cannot outlive this process.

    One thread lives inside, and the sockets and processes that it makes belong to the namespace.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._processes: list[subprocess.Popen[bytes]] = []
        self.call(lambda: unshare(CLONE_NEWNET))
        self.thread_id = self.call(threading.get_native_id)
        self.run("ip", "link", "set", "lo", "up")

    def call(self, function: Callable[[], T]) -> T:
        return self._thread.submit(function).result()

    def socket(self, family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
        return self.call(lambda: socket.socket(family))

    def run(self, *argv: str, stdin: str = "") -> str:
        """Run a program to its end and return what it printed."""
        done = self.call(lambda: subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False))
        if done.returncode:
            raise CommandError(f"`{' '.join(argv)}` failed: {done.stderr.strip() or done.returncode}")
        return done.stdout

    def spawn(self, argv: Sequence[str], log: Path, **options: Any) -> subprocess.Popen[bytes]:
        """Start a program that the kernel kills if this process dies first."""
        command = tethered(argv)
        with log.open("ab") as output:
            process = self.call(
                lambda: subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
                )
            )
        self._processes.append(process)
        return process

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()
        self._thread.shutdown()


def _add_address(namespace: Namespace, address: str, device: str) -> None:
    # Duplicate address detection would hold an IPv6 address back for a second or two.
    spec = (f"{address}/64", "nodad") if ":" in address else (f"{address}/16",)
    namespace.run("ip", "address", "add", *spec, "dev", device)


class Network:
    """A private bridge that joins namespaces, cut off from the host's network.

    `hub` holds the bridge and the address that everyone routes through; a control plane runs there.
    """

    def __init__(self, ipv6: bool = False) -> None:
        self.hub = Namespace()
        self._members: list[Namespace] = []
        self.hub.run("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        _add_address(self.hub, HUB_V4, "bridge0")
        if ipv6:
            _add_address(self.hub, HUB_V6, "bridge0")

    def join(self, *addresses: str) -> Namespace:
        """A new namespace with these addresses, from 10.244.0.0/16 and fd00:244::/64, on eth0."""
        member = Namespace()
        self._members.append(member)
        link = f"veth{len(self._members)}"
        self.hub.run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", str(member.thread_id))
        self.hub.run("ip", "link", "set", link, "master", "bridge0", "up")
        member.run("ip", "link", "set", "eth0", "up")
        for address in addresses:
            _add_address(member, address, "eth0")
            member.run("ip", "route", "replace", "default", "via", HUB_V6 if ":" in address else HUB_V4)
        return member

    def close(self) -> None:
        for namespace in (*self._members, self.hub):
            namespace.close()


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


async def serve(listener: socket.socket, handle: Handler) -> None:
    """Handle each connection until cancelled. One that breaks ends alone."""

    async def handle_and_close(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            await handle(connection)

    listener.setblocking(False)
    async with asyncio.TaskGroup() as connections:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Out of descriptors, until some connection ends.
                await asyncio.sleep(0.1)
            else:
                connections.create_task(handle_and_close(connection))


async def connect(namespace: Namespace, target: HostPort) -> socket.socket:
    connection = namespace.socket()
    connection.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(connection, target)
    except BaseException:
        connection.close()
        raise
    return connection


def relay_to(namespace: Namespace, target: HostPort) -> Handler:
    async def relay(outside: socket.socket) -> None:
        with await connect(namespace, target) as inside:
            for end in (outside, inside):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_copy(outside, inside))
                directions.create_task(_copy(inside, outside))

    return relay


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    finished = socket.SHUT_WR  # An answer may still come the other way.
    try:
        while data := await loop.sock_recv(source, 65536):
            await loop.sock_sendall(sink, data)
    except OSError:
        finished = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        sink.shutdown(finished)
