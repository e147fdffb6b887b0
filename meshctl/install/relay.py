"""gRPC must open its own connection, so an open one is lent to it through a Unix socket."""

import contextlib
import select
import socket
import tempfile
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def grpc_target(remote: socket.socket) -> Iterator[str]:
    """A target whose first connection is joined to `remote`. Only this user can reach it."""
    stop, stopped = socket.socketpair()
    with stop, stopped, tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/relay")
        listener.listen()
        thread = threading.Thread(target=_relay, args=(listener, remote, stopped), daemon=True)
        thread.start()
        try:
            yield f"unix:{folder}/relay"
        finally:
            stop.close()
            thread.join()


def _relay(listener: socket.socket, remote: socket.socket, stopped: socket.socket) -> None:
    if stopped in select.select([listener, stopped], [], [])[0]:
        return
    with contextlib.suppress(OSError), listener.accept()[0] as local:
        listener.close()  # If gRPC tries again, it must fail at once.
        while stopped not in (readable := select.select([local, remote, stopped], [], [])[0]):
            for source in readable:
                if not (data := source.recv(1 << 16)):
                    return
                (remote if source is local else local).sendall(data)
