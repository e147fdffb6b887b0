"""A network namespace that has no name and no mount, so that it cannot outlive this process."""

import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from meshctl.errors import CommandError

T = TypeVar("T")
CLONE_NEWNET = 0x40000000


def unshare(flags: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def tethered(argv: Sequence[str]) -> list[str]:
    """The command line, changed so that the kernel kills the program when the thread that starts it ends."""
    # The signal is not sent for a parent that died before setpriv asked for it, so look once afterwards.
    unless_orphaned = ["/bin/sh", "-c", '[ "$PPID" = "$0" ] && exec "$@"', str(os.getpid())]
    return ["setpriv", "--pdeathsig", "KILL", *unless_orphaned, *argv]


class Namespace:
    """One thread lives inside. The sockets and processes that it makes belong to the namespace."""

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
