"""`meshctl-ovn`: hands the rows that Services need to the process that writes them, and reports what it says."""

import asyncio
import contextlib
import importlib.util
import logging
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

import msgspec

from controlplane.config.keys import SECRET, SERVICE, ObjectKey
from controlplane.config.kubernetes.reported import PROGRAMMED
from controlplane.incremental import Database, query
from controlplane.model.balancer import ProviderName
from controlplane.model.names import is_ipv6, url_host
from controlplane.model.ovn import LoadBalancerRow, OvnCredentials, OvnOutcome, OvnPlan, OvnSettings, Problem
from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.translate.balancers import nodes, service_balancer, services_of
from controlplane.translate.tables import SECRETS, mesh_config, settings

log = logging.getLogger(__name__)

_CLIENT = ("ip_src", "ipv6_src")
_FIVE_TUPLE = ("ip_dst", "ip_src", "ipv6_dst", "ipv6_src", "tp_dst", "tp_src")  # A row has only one protocol.
PAUSE_SECONDS = 0.05
_LONGEST_OUTCOME = 2**28
_NO_EXTRA = Problem(
    "MissingExtra", "the control plane lacks the Python package ovs: install meshctl with its extra ovn"
)
_NO_SETTINGS = Problem("NoSettings", "the ConfigMap meshctl has no entry ovn in force; no row is written or removed")


@query
def ovn_settings(db: Database) -> OvnSettings | str | None:
    return mesh_config(db).ovn


@query
def credentials(db: Database, name: str) -> OvnCredentials | str:
    """Or why there are none."""
    key = SECRET.key(settings(db).namespace, name)
    if (secret := db.get(SECRETS, key)) is None:
        return f"there is no {key}, or the control plane runs without --xds-tls and so reads no Secrets"
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    if isinstance(secret.roots, str):
        return f"{key} cannot be used: {secret.roots}"
    if secret.roots.revoked:
        return f"{key} cannot be used: it has a revocation list, which the ovs library does not check"
    assert isinstance(secret.roots.certificates, bytes)
    return OvnCredentials(secret.key_pair, secret.roots.certificates)


@query
def node_addresses(db: Database, of_ipv6: bool) -> tuple[str, ...]:
    found = {address for node in nodes(db) for address in (*node.internal_addresses, *node.external_addresses)}
    return tuple(sorted(address for address in found if is_ipv6(address) == of_ipv6))


def _options(protocol: str, is_for_node_ports: bool) -> dict[str, str]:
    options = {"reject": "true"}
    if protocol == "udp":
        options["ct_flush"] = "true"  # A flow has no end, so it would stay with a pod that has gone.
    if is_for_node_ports:
        options["neighbor_responder"] = "none"  # Or every router would answer ARP for every node.
    return options


@query
def _rows(db: Database, key: ObjectKey) -> tuple[LoadBalancerRow, ...]:
    if (balancer := service_balancer(db, key)) is None:
        return ()
    groups = defaultdict[tuple[str, bool], dict[str, tuple[str, ...]]](dict)
    for frontend in balancer.frontends:
        members = frontend.pool.usable(frontend.is_ipv6)
        backends = tuple(f"{url_host(member.address)}:{member.port}" for member in members)
        addresses = (frontend.address,) if frontend.address else node_addresses(db, frontend.is_ipv6)
        vips = (f"{url_host(address)}:{frontend.port}" for address in addresses)
        groups[frontend.transport.lower(), frontend.kind == "node"] |= dict.fromkeys(vips, backends)
    # With OVN's own affinity_timeout, the userspace datapath loses a client's first SYN.
    fields = _CLIENT if balancer.affinity_seconds else _FIVE_TUPLE
    rows = []
    for (protocol, on_nodes), row_vips in groups.items():
        name = f"{protocol}-nodes" if on_nodes else protocol
        rows.append(LoadBalancerRow(name, protocol, row_vips, fields, _options(protocol, on_nodes), on_nodes))
    return tuple(rows)


@query
def rows_by_service(db: Database) -> dict[str, tuple[LoadBalancerRow, ...]]:
    return {f"{key.namespace}/{key.name}": _rows(db, key) for key in services_of(db, ProviderName.OVN)}


@query
def _access(db: Database) -> tuple[OvnSettings, OvnCredentials | None] | Problem:
    settings = ovn_settings(db)
    if not isinstance(settings, OvnSettings):
        return Problem("InvalidSettings", settings) if settings else _NO_SETTINGS
    found = credentials(db, settings.tls_secret) if settings.tls_secret else None
    return Problem("InvalidSettings", found) if isinstance(found, str) else (settings, found)


async def run(context: ProviderContext) -> None:
    provider = _OvnProvider(context)
    while True:
        access = provider.access.value if importlib.util.find_spec("ovs") else _NO_EXTRA
        if isinstance(access, Problem):
            context.report(dict.fromkeys(context.balancers, BalancerState(False, *access)))
            await context.changed()
        else:
            await provider.write(*access)


class _OvnProvider:
    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self.access, self._rows = context.watch(_access), context.watch(rows_by_service)
        self._outcome: OvnOutcome | None = None

    async def write(self, settings: OvnSettings, keys: OvnCredentials | None) -> None:
        """Until the settings are removed. While they have a mistake, the last good ones serve."""
        self._outcome, sent = None, None
        async with _writer_process(self._take) as writer:
            while (access := self.access.value) != _NO_SETTINGS:
                if not isinstance(access, Problem):
                    settings, keys = access
                if (plan := OvnPlan(settings, keys, self._rows.value)) != sent:
                    writer.write(msgspec.json.encode(sent := plan) + b"\n")
                    await writer.drain()
                if self._outcome:
                    self._report(self._outcome, access.message if isinstance(access, Problem) else "")
                await asyncio.sleep(PAUSE_SECONDS)
                await self._context.changed()

    def _take(self, outcome: OvnOutcome) -> None:
        known = self._outcome.shared if self._outcome else ()
        for problem in set(outcome.shared).difference(known):
            log.warning("cannot program OVN in full", extra={"reason": problem.reason, "detail": problem.message})
        self._outcome = outcome
        self._context.wake()

    def _report(self, outcome: OvnOutcome, mistake: str) -> None:
        notes = [f"earlier settings are in force, because {mistake}"] if mistake else []
        states = {}
        for name, own in outcome.services.items():
            problems = (*outcome.shared, *own)
            message = "; ".join([*(problem.message for problem in problems), *notes])
            reason = problems[0].reason if problems else PROGRAMMED
            states[SERVICE.key(*name.split("/"))] = BalancerState(not problems, reason, message)
        self._context.report(states)


@contextlib.asynccontextmanager
async def _writer_process(take: Callable[[OvnOutcome], None]) -> AsyncIterator[asyncio.StreamWriter]:
    """The `ovs` library parses the database in pure Python, which even in a thread would hold up pushes."""
    ours, theirs = socket.socketpair()
    with theirs:
        # Popen uses vfork. The loop's own way forks, which takes long in a large process and upsets gRPC.
        argv, end = [sys.executable, "-P", "-m", "controlplane.providers.ovn.northbound"], theirs.fileno()
        process = subprocess.Popen(argv, stdin=end, stdout=end, stderr=subprocess.PIPE, start_new_session=True)

    async def listen(reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                take(msgspec.json.decode(line, type=OvnOutcome))
        _, said = await asyncio.to_thread(process.communicate)
        raise RuntimeError(f"the writer of OVN's rows ended with {process.returncode}: {said.decode()[-2000:]}")

    try:
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_LONGEST_OUTCOME)
        with contextlib.closing(writer):
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(listen(reader))
                yield writer
                listening.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        process.kill()  # At once: another replica may hold the Lease by now.
        await asyncio.to_thread(process.wait)
