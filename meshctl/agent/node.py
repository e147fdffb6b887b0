"""`meshctl node`: keeps the iptables rules that send Services' TCP to the node's Envoy.

The plan comes through Envoy, so that nothing is redirected before Envoy can take it and no credentials are needed.
Only parsed addresses and numbers reach a rule. Rules are spelled as iptables-save prints them, so that drift shows.
"""

import contextlib
import http.client
import logging
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from ipaddress import ip_address, ip_network
from pathlib import Path

import msgspec

from controlplane.model.balancer import NodePlan, Socket
from controlplane.model.names import url_host
from controlplane.ports import OUTBOUND_CAPTURE
from meshctl.agent.iptables import AUTO, IPV4, IPV6, Family, ranked, restore, save, saved_by_backend, table_in
from meshctl.errors import CommandError

CHAIN = "MESHCTL_NODE"
_IS_NEW = "-p tcp -m conntrack --ctstate NEW"
# In the order to write them. PREROUTING and FORWARD see containers and other machines, and OUTPUT the host.
_JUMPS = {
    "nat": (f"PREROUTING -p tcp -j {CHAIN}", f"OUTPUT -p tcp -j {CHAIN}"),
    "filter": tuple(f"{hook} {_IS_NEW} -j {CHAIN}" for hook in ("INPUT", "FORWARD", "OUTPUT")),
}
TABLES = tuple(_JUMPS)
log = logging.getLogger(__name__)
POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0
_TIMEOUT_SECONDS = 2.0
# In an upgrade a node has two agents for a moment. Each shows itself with an abstract socket, which ends with it.
_PRESENCE = "meshctl-node-"
_NO_ANSWER = "Envoy gives no plan; the rules stay as they are"
_NO_WRITE = "cannot write the rules; retrying"
# What tells the host's backend, surest first. The kubelet makes its two chains for this purpose.
_HOST_SIGNS = (":KUBE-(IPTABLES-HINT|KUBELET-CANARY) ", ":KUBE-", f"-A (?!.*{CHAIN})", f":{CHAIN} ")


def _matching(sockets: Iterable[Socket], family: Family, action: str) -> list[str]:
    rules = []
    for text, port in sockets:
        if "%" in text or not 0 < port < 2**16:  # Python takes any text for an IPv6 zone.
            raise ValueError(f"{text!r:.80} port {port} is no socket's address")
        if (address := ip_address(text)).version == family.version:
            rules.append(f"-A {CHAIN} -d {ip_network(address)} -p tcp -m tcp --dport {port:d} -j {action}")
    return rules


def wanted_rules(plan: NodePlan, family: Family) -> dict[str, list[str]]:
    """The chain in each table. Raises ValueError for a plan with anything but addresses in it."""
    own = [
        str(address)
        for address in map(ip_address, plan.proxy)
        if address.version == family.version and "%" not in str(address)
    ]
    if not own:
        return {table: [] for table in TABLES}
    # REDIRECT would drop what arrives on a link with no address, as a pod's has under many network plugins.
    to_envoy = f"DNAT --to-destination {url_host(own[0])}:{OUTBOUND_CAPTURE}"
    # What has been sent to Envoy no longer matches in `filter`. So a last pod's going changes only `nat`, in one step.
    return {
        "nat": _matching(plan.served, family, to_envoy),
        "filter": _matching(sorted((*plan.served, *plan.refused)), family, "REJECT --reject-with tcp-reset"),
    }


def transaction(table: str, rules: list[str], saved: str) -> str | None:
    """Takes the table from `saved`, the output of iptables-save, to these rules. None if it is there already.

    With no rules, nothing of ours is left.
    """
    present = saved.splitlines()
    exists = any(line.startswith(f":{CHAIN} ") for line in present)
    lines = []
    if rules != [line for line in present if line.startswith(f"-A {CHAIN} ")]:
        lines += [f":{CHAIN} - [0:0]", *rules]  # Declaring a chain creates it, or empties it.
    ours = [f"-A {jump}" for jump in _JUMPS[table]]
    for jump in _JUMPS[table]:
        surplus = present.count(f"-A {jump}") - bool(rules)
        lines += [f"-I {jump}"] if surplus < 0 else [f"-D {jump}"] * surplus
    # The kernel keeps a chain that anyone else's rule leads to.
    is_in_use = any(line.endswith((f"-j {CHAIN}", f"-g {CHAIN}")) and line not in ours for line in present)
    if exists and not (rules or is_in_use):
        lines.append(f"-X {CHAIN}")
    return "\n".join((f"*{table}", *lines, "COMMIT", "")) if lines else None


def _saved_rules() -> dict[Family, dict[str, str]]:
    saved = {IPV4: saved_by_backend(IPV4)}
    with contextlib.suppress(CommandError):  # Where ip6tables does not work, nobody has written anything with it.
        saved[IPV6] = saved_by_backend(IPV6)
    return saved


def host_backend() -> str:
    """The backend that has the kubelet's and kube-proxy's rules. In the other, ours would not come before theirs."""
    saved = _saved_rules()
    both = {backend: rules + saved.get(IPV6, {}).get(backend, "") for backend, rules in saved[IPV4].items()}
    return ranked(both, *_HOST_SIGNS)[0]


def remove_rules(except_in: str | None = None) -> bool:
    """Takes our rules out of every backend but this one, and returns whether there were any."""
    commands = [
        restore(family, backend, change)
        for family, saved in _saved_rules().items()
        for backend, rules in saved.items()
        for table in TABLES
        if backend != except_in and (change := transaction(table, [], table_in(rules, table)))
    ]
    for command in commands:
        command.run()
    return bool(commands)


def enforce(plan: NodePlan, backend: str) -> bool:
    """Makes the rules match the plan, and returns whether anything had to change."""
    has_changed = False
    for family, wanted in [(family, wanted_rules(plan, family)) for family in (IPV4, IPV6)]:
        for table in TABLES:
            try:
                saved = save(family, backend, table).run()
            except CommandError:
                if family is IPV4 or wanted[table]:
                    raise
                continue  # Where ip6tables does not work, we cannot have written anything with it.
            if change := transaction(table, wanted[table], saved):
                restore(family, backend, change).run()
                has_changed = True
    return has_changed


def _fetch_plan(path: Path) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("plan")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(_TIMEOUT_SECONDS)
        connection.sock.connect(str(path))
        connection.request("GET", "/")
        if (response := connection.getresponse()).status != 200:
            raise http.client.HTTPException(f"it answers {response.status}")
        return response.read()


def _agents_present() -> int:
    return Path("/proc/thread-self/net/unix").read_bytes().count(f" @{_PRESENCE}".encode())


class NodeAgent:
    """Polls Envoy for the plan, and keeps the rules to it.

    While Envoy is away the last plan stays in force, so callers are refused and not left to wait.
    """

    def __init__(self, plan_socket: Path, ready_file: Path | None, repair_seconds: float, backend: str) -> None:
        self._backend = host_backend() if backend == AUTO else backend
        self._is_sole_backend = False
        self._socket, self._ready_file, self._repair_seconds = plan_socket, ready_file, repair_seconds
        self._answer = b""
        self._plan: NodePlan | None = None
        self._enforced: NodePlan | None = None
        self._due_at = 0.0
        self._last_errors: dict[str, str] = {}

    def run(self, stop: threading.Event) -> None:
        save(IPV4, self._backend, "nat").run()  # Without the program or the privilege, say so now.
        log.info("starting", extra={"iptables": self._backend})
        self._set_ready(False)
        with socket.socket(socket.AF_UNIX) as presence:
            presence.bind(f"\0{_PRESENCE}{secrets.token_hex(8)}")
            while not stop.is_set():
                self._read_plan()
                if self._plan and time.monotonic() >= self._due_at:
                    self._enforce(self._plan)
                time.sleep(POLL_SECONDS)  # Waiting on `stop` would hold a lock that the signal's handler needs.
        self._set_ready(False)
        if _agents_present():
            log.info("leaving the rules to the agent that takes over")
        else:
            remove_rules()
            log.info("removed the rules")

    def _read_plan(self) -> None:
        try:
            if (answer := _fetch_plan(self._socket)) != self._answer:
                plan = msgspec.json.decode(answer, type=NodePlan)
                for family in (IPV4, IPV6):
                    wanted_rules(plan, family)  # Raises ValueError for a bad plan.
                self._answer, self._plan, self._due_at = answer, plan, 0.0
        except (OSError, http.client.HTTPException, msgspec.DecodeError, ValueError) as error:
            self._warn_once(_NO_ANSWER, error)
        else:
            self._last_errors.pop(_NO_ANSWER, None)

    def _enforce(self, plan: NodePlan) -> None:
        try:
            has_changed = enforce(plan, self._backend)
            # The agent before this one may have used the other backend, and repairs its rules until it ends.
            if not self._is_sole_backend and _agents_present() == 1:
                remove_rules(except_in=self._backend)
                self._is_sole_backend = True
        except CommandError as error:
            self._warn_once(_NO_WRITE, error)
            self._due_at = time.monotonic() + RETRY_SECONDS
            self._set_ready(False)
            return
        if plan != self._enforced:
            log.info("the rules are in force", extra={"served": len(plan.served), "refused": len(plan.refused)})
        elif has_changed:
            log.warning("something else changed the rules; they are repaired")
        self._last_errors.pop(_NO_WRITE, None)
        self._enforced, self._due_at = plan, time.monotonic() + self._repair_seconds
        self._set_ready(True)

    def _warn_once(self, message: str, error: Exception) -> None:
        if self._last_errors.get(message) != str(error):
            self._last_errors[message] = str(error)
            log.warning(message, extra={"error": str(error)})

    def _set_ready(self, is_ready: bool) -> None:
        if self._ready_file and is_ready:
            self._ready_file.touch()
        elif self._ready_file:
            self._ready_file.unlink(missing_ok=True)
