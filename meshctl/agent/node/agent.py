"""Asks the node's Envoy for its plan, and keeps the firewall so.

The plan comes through Envoy so that nothing is redirected before Envoy can take it, and this needs no credentials.
"""

import contextlib
import http.client
import logging
import secrets
import socket
import threading
import time
from pathlib import Path

import msgspec

from controlplane.model.node_plan import NodePlan
from meshctl.agent.capture import IPV4, IPV6
from meshctl.agent.netfilter import restore, saved_rules
from meshctl.agent.node import rules
from meshctl.errors import CommandError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0
# In an upgrade a node has two agents for a moment. Each shows itself with an abstract socket, which ends with it.
_PRESENCE = "meshctl-node-"
_NO_ANSWER = "Envoy gives no plan; the rules stay as they are"
_NO_WRITE = "cannot write the rules; retrying"
NO_PLAN = NodePlan((), (), ())


def enforce(plan: NodePlan) -> bool:
    """Whether anything had to change."""
    has_changed = False
    for family, wanted in [(family, rules.wanted(plan, family)) for family in (IPV4, IPV6)]:
        for table in rules.TABLES:
            try:
                saved = saved_rules(family, table)
            except CommandError:
                if family is IPV4 or wanted[table]:
                    raise
                continue  # Where ip6tables does not work, we cannot have written anything with it.
            if transaction := rules.transaction(table, wanted[table], saved):
                restore(family, transaction).run()
                has_changed = True
    return has_changed


def _ask(path: Path) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("plan")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(_PATIENCE_SECONDS)
        connection.sock.connect(str(path))
        connection.request("GET", "/")
        if (response := connection.getresponse()).status != 200:
            raise http.client.HTTPException(f"it answers {response.status}")
        return response.read()


class Agent:
    """While Envoy is away the last plan stays in force, so callers are refused and not left to wait."""

    def __init__(self, plan_socket: Path, ready_file: Path | None, repair_seconds: float) -> None:
        self._socket, self._ready_file, self._repair_seconds = plan_socket, ready_file, repair_seconds
        self._answer = b""
        self._plan: NodePlan | None = None
        self._enforced: NodePlan | None = None
        self._due_at = 0.0
        self._complaints: dict[str, str] = {}

    def run(self, stop: threading.Event) -> None:
        saved_rules(IPV4)  # Without the program or the privilege, say so now.
        self._set_ready(False)
        with socket.socket(socket.AF_UNIX) as presence:
            presence.bind(f"\0{_PRESENCE}{secrets.token_hex(8)}")
            while not stop.is_set():
                self._read_plan()
                if self._plan and time.monotonic() >= self._due_at:
                    self._enforce(self._plan)
                time.sleep(POLL_SECONDS)  # Waiting on `stop` would hold a lock that the signal's handler needs.
        self._set_ready(False)
        if f" @{_PRESENCE}".encode() in Path("/proc/thread-self/net/unix").read_bytes():
            log.info("leaving the rules to the agent that takes over")
        else:
            enforce(NO_PLAN)
            log.info("removed the rules")

    def _read_plan(self) -> None:
        try:
            if (answer := _ask(self._socket)) != self._answer:
                plan = msgspec.json.decode(answer, type=NodePlan)
                rules.wanted(plan, IPV4), rules.wanted(plan, IPV6)
                self._answer, self._plan, self._due_at = answer, plan, 0.0
        except (OSError, http.client.HTTPException, msgspec.DecodeError, ValueError) as error:
            self._complain(_NO_ANSWER, error)
        else:
            self._complaints.pop(_NO_ANSWER, None)

    def _enforce(self, plan: NodePlan) -> None:
        try:
            has_changed = enforce(plan)
        except CommandError as error:
            self._complain(_NO_WRITE, error)
            self._due_at = time.monotonic() + RETRY_SECONDS
            self._set_ready(False)
            return
        if plan != self._enforced:
            log.info("the rules are in force", extra={"served": len(plan.served), "refused": len(plan.refused)})
        elif has_changed:
            log.warning("something else changed the rules; they are repaired")
        self._complaints.pop(_NO_WRITE, None)
        self._enforced, self._due_at = plan, time.monotonic() + self._repair_seconds
        self._set_ready(True)

    def _complain(self, message: str, error: Exception) -> None:
        if self._complaints.get(message) != str(error):
            self._complaints[message] = str(error)
            log.warning(message, extra={"error": str(error)})

    def _set_ready(self, is_ready: bool) -> None:
        if self._ready_file and is_ready:
            self._ready_file.touch()
        elif self._ready_file:
            self._ready_file.unlink(missing_ok=True)
