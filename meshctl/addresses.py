"""A host with a port, and listening where only this machine can connect."""

import os
import socket
from typing import NamedTuple

from meshctl.errors import CommandError

LOOPBACK = "127.0.0.1"


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(port: int = 0) -> socket.socket:
    """A socket that listens on loopback. Port 0 is any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise CommandError(f"cannot listen on {LOOPBACK}:{port} ({reason}): choose another --port") from None
