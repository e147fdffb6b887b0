"""How a pod with no privilege asks the node's `meshctl capture` for its rules, and sees for itself that they work.

The init container listens on an abstract Unix socket, which exists only in its own network namespace. The agent
connects from inside that namespace, so a request need not say which pod it is for, and cannot name another. The pod
sends one line of JSON. The agent answers with one line, which is empty or says what failed.
"""

import contextlib
import json
import signal
import socket
import sys
import time
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

from meshctl.agent import options
from meshctl.agent.iptables import IPV4, Family
from meshctl.agent.netfilter import Capture
from meshctl.errors import CommandError

SOCKET = "\0meshctl-capture"
MAX_LINE_BYTES = 64 * 1024
TIMEOUT_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_FIRST_NOTICE_SECONDS = 3.0
_NOTICE_SECONDS = 60.0
_NO_AGENT = (
    "the node component meshctl-capture has not installed this pod's capture rules, and the application waits for them."
    " See `meshctl check`, and `kubectl -n meshctl-capture get pods -o wide` for this node's agent"
)


def _set_of(parse: Callable[[str], list[Any]]) -> Callable[[str], frozenset[Any]]:
    return lambda text: frozenset(parse(text))


# The fields of `Capture` that a pod may choose. Each is sent as its flag's text, and is checked as the flag is.
_FIELDS: dict[str, Callable[[str], Any]] = {
    "ipv6": "True".__eq__,
    "proxy_uid": options.owner_id,
    "proxy_gid": options.owner_id,
    "excluded_inbound_ports": _set_of(options.port_list),
    "excluded_outbound_ports": _set_of(options.port_list),
    "excluded_outbound_networks": _set_of(options.network_list),
    "excluded_interfaces": _set_of(options.interface_list),
    "included_inbound_ports": _set_of(options.port_list),
    "included_outbound_networks": _set_of(options.network_list),
    "included_outbound_ports": _set_of(options.port_list),
}


def encode(capture: Capture) -> bytes:
    texts = {
        name: ",".join(map(str, value)) if isinstance(value, frozenset) else str(value)
        for name in _FIELDS
        if (value := getattr(capture, name)) is not None
    }
    return json.dumps(texts).encode() + b"\n"


def decode(line: bytes) -> Capture:
    """What a pod asks for. Any process of the pod may have written the line."""
    try:
        texts = json.loads(line)
    except (ValueError, RecursionError):
        texts = None
    if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
        raise CommandError("the request is not a JSON object of strings")
    if unknown := texts.keys() - _FIELDS.keys():
        raise CommandError(f"this version does not know the field {min(unknown)!r:.80}; upgrade it")
    try:
        return Capture(is_testable=True, **{name: _FIELDS[name](text) for name, text in texts.items()})
    except (ArgumentTypeError, ValueError) as error:
        raise CommandError(f"{error!s:.200}") from None


def read_line(connection: socket.socket) -> bytes:
    """Raises OSError unless a whole line of bounded length comes in bounded time."""
    line, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    while not line.endswith(b"\n"):
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := connection.recv(MAX_LINE_BYTES - len(line))):
            raise ConnectionError(f"no whole line came, of at most {MAX_LINE_BYTES} bytes")
        line += more
    return line


def is_captured(family: Family) -> bool:
    """Whether a connection is redirected by the rule that `Capture.is_testable` adds. No packet leaves the pod.

    All of a family's rules are written in one transaction, so this one stands for them all.
    """
    address = family.inbound_source.partition("/")[0]
    kind, localhost = (socket.AF_INET, "127.0.0.1") if family is IPV4 else (socket.AF_INET6, "::1")
    try:
        with socket.create_server((localhost, 0), family=kind) as listener:
            listener.settimeout(_RETRY_SECONDS)
            target = (address, listener.getsockname()[1])
            with socket.create_connection(target, _RETRY_SECONDS, source_address=(address, 0)):
                listener.accept()[0].close()
    except OSError:
        return False
    return True


def wait_for_capture(capture: Capture) -> None:
    """Returns once the rules of every family work, whatever the agent says. Raises if the agent reports a failure.

    An absent agent is waited for without end: failing would cost a Job its attempts, and others the kubelet's back-off.
    """
    if len(request := encode(capture)) > MAX_LINE_BYTES:
        raise CommandError(f"the lists of ports and networks exceed {MAX_LINE_BYTES} bytes; use fewer, wider networks")
    # A container's first process ignores a signal that it has no handler for, which would delay the pod's deletion.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    reason, notice_at = _NO_AGENT, time.monotonic() + _FIRST_NOTICE_SECONDS
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(SOCKET)
        except OSError as error:
            hint = "make meshctl-init the pod's first init container"
            raise CommandError(f"cannot listen on the socket @{SOCKET[1:]}: {error.strerror}; {hint}") from None
        listener.listen()
        listener.settimeout(_RETRY_SECONDS)
        while missing := [f"IPv{family.version}" for family in capture.families if not is_captured(family)]:
            if time.monotonic() >= notice_at:
                print(f"Waiting for the capture of {' and '.join(missing)}: {reason}", flush=True)
                notice_at = time.monotonic() + _NOTICE_SECONDS
            if _ask(listener, request):
                reason = "meshctl-capture reports rules in this pod, but they do not work. Delete the pod"


def _ask(listener: socket.socket, request: bytes) -> bool:
    """Whether an agent came, and says that the rules are there."""
    with contextlib.suppress(OSError), listener.accept()[0] as connection:  # An agent may end at any moment.
        connection.settimeout(TIMEOUT_SECONDS)
        connection.sendall(request)
        if failure := read_line(connection).decode(errors="replace").strip():
            raise CommandError(f"meshctl-capture on this node cannot install the pod's capture rules: {failure}")
        return True
    return False
