"""Carries out one plan on one node. keepalived runs only while HAProxy serves, and that is what moves the address."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from controlplane.idle import wait_at_most
from controlplane.providers.haproxy.haproxy_config import Worker
from controlplane.providers.haproxy.keepalived import Keepalived
from controlplane.providers.haproxy.plan import PlanProgress, Routing
from controlplane.providers.haproxy.programs import ProgramError
from controlplane.providers.haproxy.proxy import HaproxyProcess
from controlplane.providers.haproxy.store import HaproxyPlan

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
RETRY_SECONDS = 5.0


class Instance:
    """The HAProxy and the keepalived of one virtual address."""

    def __init__(
        self, root: Path, plan: HaproxyPlan, node: str, worker: Worker, on_progress: Callable[[], None]
    ) -> None:
        self.progress = PlanProgress()
        self._plan: HaproxyPlan | None = plan
        self._applied: HaproxyPlan | None = None
        self._retry_at = 0.0
        self._changed, self._on_progress = asyncio.Event(), on_progress
        self._folder = root / (address := plan.placement.address)
        self._proxy = HaproxyProcess(self._folder, address, worker, self._changed.set)
        self._keepalived = Keepalived(self._folder, address, node, self._hear_keepalived)

    def assign(self, plan: HaproxyPlan | None) -> None:
        """With none, `run` removes everything and returns."""
        if plan != self._plan:
            self._plan, self._retry_at = plan, 0
            self._changed.set()

    def _hear_keepalived(self) -> None:
        """The address may have come or gone."""
        self._changed.set()
        self._on_progress()

    async def run(self) -> None:
        self._folder.mkdir(exist_ok=True)
        owner = None
        while plan := self._plan:
            self._changed.clear()
            if owner != plan.placement.owner:  # Should its rules be refused, another Ingress's must not stay.
                owner = plan.placement.owner
                await self._stop()
            try:
                self._keepalived.check()
                await self._proxy.check()
            except ProgramError as failure:
                self._tell(PlanProgress(plan.digest, str(failure)))
                await self._stop()
                continue
            if plan != self._applied and time.monotonic() >= self._retry_at:
                await self._apply(plan)
            await wait_at_most(CHECK_SECONDS, self._changed.wait())
        self._tell(PlanProgress())  # Or while it drains it would pass for a standby.
        await self._stop()
        shutil.rmtree(self._folder)

    async def _apply(self, plan: HaproxyPlan) -> None:
        self._applied, self._retry_at = None, time.monotonic() + RETRY_SECONDS
        try:
            try:
                await self._proxy.apply(msgspec.json.decode(plan.routing, type=Routing))
            finally:
                if self._proxy.is_loaded:  # If only with older rules.
                    await self._keepalived.apply(plan.placement)
        except (ProgramError, OSError, msgspec.DecodeError) as error:
            self._tell(PlanProgress(plan.digest, str(error)))
        else:
            self._applied = plan
            self._tell(PlanProgress(plan.digest))

    async def _stop(self) -> None:
        await self._keepalived.stop()
        await self._proxy.stop()
        self._applied = None

    def _tell(self, progress: PlanProgress) -> None:
        if progress.problem and progress != self.progress:
            log.warning("a plan has failed", extra={"address": self._folder.name, "error": progress.problem})
        self.progress = progress
        self._on_progress()
