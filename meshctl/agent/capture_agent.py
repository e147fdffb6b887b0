"""`meshctl capture`: installs the capture rules of the pods on this node that ask for them.

It looks into each network namespace that the container runtime has mounted in a folder, and needs neither the API
server nor the host's processes. It trusts no request, and so:

- it writes only to the namespace that a request came from, and never to its own, which is the host's;
- it never changes capture rules that exist, so an application cannot undo what its init container asked for;
- each namespace has one request at a time, on a thread of its own, and then a pause.
"""

import contextlib
import ctypes
import fcntl
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from meshctl.agent.capture_request import SOCKET, decode, read_line
from meshctl.agent.netfilter import Capture, install_once
from meshctl.errors import CommandError

log = logging.getLogger(__name__)
POLL_SECONDS = 0.05
# Most namespaces never ask. One that has not done so soon after it was made is looked into less often.
_NEW_SECONDS = 30.0
_OLD_POLL_SECONDS = 0.5
_PAUSE_SECONDS = 5.0
_CLONE_NEWNET = 0x40000000
_NS_GET_USERNS = 0xB701
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _enter(namespace: int) -> None:
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _nsenter(namespace: int, owner: int) -> tuple[str, ...]:
    """The command that runs another in this network namespace, which the user namespace `owner` owns."""
    descriptors = f"/proc/{os.getpid()}/fd"
    # The kernel takes a rule about a user id only from inside the owner, which a pod with `hostUsers: false` has.
    is_ours = os.path.samestat(os.fstat(owner), Path("/proc/self/ns/user").stat())
    return ("nsenter", f"--net={descriptors}/{namespace}", *([] if is_ours else [f"--user={descriptors}/{owner}"]))


@dataclass
class _Sandbox:
    """When to look into one network namespace. It holds no descriptor, which would keep the namespace alive."""

    found_at: float
    due_at: float = 0.0


class CaptureAgent:
    def __init__(self, folder: Path, backend: str) -> None:
        self._folder, self._backend = folder, backend
        self._host = Path("/proc/self/ns/net").stat()
        self._sandboxes: dict[str, _Sandbox] = {}

    def test_privileges(self) -> None:
        """Captures a namespace of its own making, so that a node where that cannot work says so at once."""
        install_once(Capture(is_testable=True), self._backend, ("unshare", "--net"))

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            now = time.monotonic()
            names = os.listdir(self._folder)  # noqa: PTH208 - A Path for each would be most of an idle agent's work.
            self._sandboxes = {name: self._sandboxes.get(name) or _Sandbox(now) for name in names}
            for name, sandbox in self._sandboxes.items():
                if now >= sandbox.due_at:
                    sandbox.due_at = now + (0 if now - sandbox.found_at < _NEW_SECONDS else _OLD_POLL_SECONDS)
                    # Nothing listens there, or the runtime has yet to mount the namespace or has just removed it.
                    with contextlib.suppress(OSError):
                        self._look_into(name, sandbox)
            time.sleep(POLL_SECONDS)  # Waiting on `stop` would hold a lock that the signal's handler needs.

    def _look_into(self, name: str, sandbox: _Sandbox) -> None:
        with contextlib.ExitStack() as stack:
            namespace = stack.enter_context(_closing(os.open(self._folder / name, os.O_RDONLY | os.O_NONBLOCK)))
            # Some runtimes mount the host's namespace here too, for pods with `hostNetwork`.
            if os.path.samestat(os.fstat(namespace), self._host):
                return
            connection = stack.enter_context(self._socket_in(namespace))
            connection.connect(SOCKET)
            sandbox.due_at = float("inf")
            arguments = (name, sandbox, namespace, connection, stack.pop_all())
            threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _socket_in(self, namespace: int) -> socket.socket:
        with _closing(os.open("/proc/thread-self/ns/net", os.O_RDONLY)) as own:
            _enter(namespace)
            try:
                return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            finally:
                _enter(own)

    def _serve(
        self, name: str, sandbox: _Sandbox, namespace: int, connection: socket.socket, held: contextlib.ExitStack
    ) -> None:
        with held:
            try:
                failure = self._install(name, namespace, connection)
                with contextlib.suppress(OSError):
                    connection.sendall(f"{' '.join(failure.split()):.2000}\n".encode(errors="replace"))
            finally:
                sandbox.due_at = time.monotonic() + _PAUSE_SECONDS

    def _install(self, name: str, namespace: int, connection: socket.socket) -> str:
        """Returns what failed, if anything did."""
        try:
            capture = decode(read_line(connection))
            with _closing(fcntl.ioctl(namespace, _NS_GET_USERNS)) as owner:
                written = install_once(capture, self._backend, _nsenter(namespace, owner))
        except (CommandError, OSError) as error:
            log.warning("cannot capture a pod", extra={"netns": name, "error": str(error)})
            return str(error)
        if backends := {f"ipv{family.version}": backend for family, backend in written.items()}:
            log.info("captured a pod", extra={"netns": name} | backends)
        else:
            log.warning("a pod asked again; its rules stay as they are", extra={"netns": name})
        return ""
