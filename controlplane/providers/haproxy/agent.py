"""`meshctl haproxy`: runs the plans that name this node, and reports on them. It needs no control plane."""

import asyncio
import contextlib
import fcntl
import logging
import math
import shutil
import signal
import time
from ipaddress import ip_address
from pathlib import Path

from msgspec.structs import replace

from controlplane.errors import UserError
from controlplane.idle import wait_at_most
from controlplane.kube.api import MERGE, ApiError, reason_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.providers.haproxy import keepalived, store
from controlplane.providers.haproxy.haproxy_config import Worker
from controlplane.providers.haproxy.instance import Instance
from controlplane.providers.haproxy.plan import NodeReport
from controlplane.providers.haproxy.programs import ProgramError

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.1
RETRY_SECONDS = 1.0
READY = "ready"
_REPORT_FAILURES = (ProgramError, *API_FAILURES)


class HaproxyAgent:
    """One node's agent. `folder` has one for each virtual address, and outlives it to say what a crash left."""

    def __init__(self, client: KubeClient, node: str, folder: Path, worker: Worker) -> None:
        self._client, self._node, self._folder, self._worker = client, node, folder, worker
        self._changed, self._progressed = asyncio.Event(), asyncio.Event()
        self._plans = store.plans(client, self._changed.set)
        self._instances: dict[str, Instance] = {}
        self._is_stopping = False
        self._sent, self._sent_at, self._complaint = NodeReport(), -math.inf, ""

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another agent is using {self._folder}") from None
            await self._clean_up()
            try:
                async with self._client, asyncio.TaskGroup() as tasks:
                    helpers = [tasks.create_task(self._plans.run()), tasks.create_task(self._keep_reporting())]
                    await self._follow_plans()
                    for helper in helpers:
                        helper.cancel()
                    # Or it would go on saying that we hold addresses.
                    await wait_at_most(RETRY_SECONDS, self._report())
            finally:
                await self._clean_up()

    def _stop(self) -> None:
        self._is_stopping = True
        self._changed.set()

    async def _clean_up(self) -> None:
        (self._folder / READY).unlink(missing_ok=True)
        for folder in self._folder.iterdir():
            with contextlib.suppress(ValueError):
                await keepalived.release(str(ip_address(folder.name)))
                shutil.rmtree(folder)

    async def _follow_plans(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while not self._is_stopping or self._instances:
                stored = () if self._is_stopping else self._plans.objects.values()
                plans = (cached.value for cached in stored if cached.value)
                ours = {
                    plan.placement.address: plan
                    for plan in plans
                    if any(member.node == self._node for member in plan.placement.members)
                }
                for address, instance in self._instances.items():
                    instance.assign(ours.get(address))
                for address in ours.keys() - self._instances.keys():
                    instance = Instance(self._folder, ours[address], self._node, self._worker, self._progressed.set)
                    self._instances[address] = instance
                    tasks.create_task(self._run_instance(address))
                await self._changed.wait()
                self._changed.clear()

    async def _run_instance(self, address: str) -> None:
        await self._instances[address].run()
        del self._instances[address]
        self._changed.set()

    async def _keep_reporting(self) -> None:
        await self._plans.listed.wait()
        while True:
            self._progressed.clear()
            await self._report()
            await asyncio.sleep(PAUSE_SECONDS)
            pause = RETRY_SECONDS if self._complaint else store.HEARTBEAT_SECONDS
            await wait_at_most(pause, self._progressed.wait())

    async def _report(self) -> None:
        try:
            report = await self._node_report()
            if report == self._sent and time.monotonic() - self._sent_at < store.HEARTBEAT_SECONDS:
                return
            await self._send(store.as_lease(self._node, report))
        except _REPORT_FAILURES as error:
            if self._complaint != (reason := reason_of(error)):
                log.warning("cannot report; retrying", extra={"error": reason})
            self._complaint = reason
            return
        self._sent, self._sent_at, self._complaint = report, time.monotonic(), ""
        if all(progress.digest for progress in report.plans.values()):  # One Ingress's problem holds up no rollout.
            (self._folder / READY).touch()

    async def _node_report(self) -> NodeReport:
        assigned = await keepalived.assigned()
        held = {entry.address for entry in assigned}
        return NodeReport(
            tuple(str(entry.interface) for entry in assigned if not entry.is_single),
            {
                address: replace(instance.progress, is_active=address in held)
                for address, instance in self._instances.items()
            },
            tuple(entry.address for entry in assigned if entry.is_single and entry.address not in self._instances),
        )

    async def _send(self, lease: object) -> None:
        try:
            await self._client.send("PATCH", f"{store.LEASES}/{self._node}", lease, MERGE)
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.send("POST", store.LEASES, lease)
