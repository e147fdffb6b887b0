"""`meshctl-ovn`: hands the rows that Services need to the process that writes them, and reports what it says."""

import asyncio
import contextlib
import importlib.util
import logging
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable

import msgspec

from controlplane.config.keys import SERVICE
from controlplane.config.kubernetes.reported import PROGRAMMED
from controlplane.incremental import Database, query
from controlplane.model.ovn import OvnCredentials, OvnOutcome, OvnPlan, OvnSettings, Problem
from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.providers.ovn.rows import credentials, ovn_settings, rows_by_service

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.05
_LONGEST_OUTCOME = 2**28
_NO_EXTRA = Problem(
    "MissingExtra", "the control plane lacks the Python package ovs: install meshctl with its extra ovn"
)
_NO_SETTINGS = Problem("NoSettings", "the ConfigMap meshctl has no entry ovn in force; no row is written or removed")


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
