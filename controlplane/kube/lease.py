"""Picks the one replica that writes to the cluster. All of them serve."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from controlplane.kube.api import OWNER_LABELS, ApiError, api_path, reason_of, status_of
from controlplane.kube.client import API_FAILURES, KubeClient

log = logging.getLogger(__name__)

NAME = "meshctl"
LEASE_SECONDS = 15
RENEW_SECONDS = 3.0
# Work stops this long after the last renewal was sent. The rest of the Lease's time is for it to end.
DEADLINE_SECONDS = 12.0
ATTEMPT_SECONDS = 5.0
RETRY_SECONDS = 0.5
_WITHOUT_CA = "meshctl.io/without-ca"


class Lease:
    """Leader election on a Kubernetes Lease.

    A replica with no CA publishes no CA bundle and reads no Secrets, so it never stands in for one that has a CA.
    """

    def __init__(self, client: KubeClient, namespace: str, holder: str, has_ca: bool) -> None:
        self.is_held = False
        self._client, self._holder, self._has_ca = client, holder, has_ca
        self._path = api_path("coordination.k8s.io", "leases", namespace)
        self._seen: dict[str, Any] = {}
        self._seen_at = self._renewed_at = 0.0
        self._complaint = ""

    async def run(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        """Do the work for as long as we hold the lease, and compete for it whenever we do not."""
        try:
            while True:
                if await self._claim():
                    await self._lead(work)
                    await self._release()
                await asyncio.sleep(RENEW_SECONDS)
        finally:
            await self._release()

    async def _lead(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        log.info("this replica now writes to the cluster")
        self.is_held = True
        try:
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(work())
                await self._renew()
                working.cancel()
        finally:
            self.is_held = False
        log.warning("this replica has stopped writing to the cluster")

    async def _renew(self) -> None:
        """Returns once the Lease is another's, or soon can be."""
        while True:
            deadline = self._renewed_at + DEADLINE_SECONDS
            due = max(self._renewed_at + RENEW_SECONDS, time.monotonic() + RETRY_SECONDS)
            await asyncio.sleep(min(due, deadline) - time.monotonic())
            if (left := deadline - time.monotonic()) <= 0 or await self._claim(left) is False:
                return

    async def _claim(self, seconds: float = ATTEMPT_SECONDS) -> bool | None:
        """Whether the Lease is ours, or None if the attempt has not shown."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(min(seconds, ATTEMPT_SECONDS)):
                is_ours = await self._write_if_free()
        except API_FAILURES as error:
            if status_of(error) != 409:  # Someone has written since we read.
                self._complain(reason_of(error))
            return None
        if is_ours:
            self._renewed_at, self._complaint = started, ""
        return is_ours

    def _complain(self, reason: str) -> None:
        if self._complaint != reason:
            log.warning("cannot claim the Lease", extra={"error": reason})
        self._complaint = reason

    async def _write_if_free(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._holder, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        try:
            lease = await self._client.send("GET", f"{self._path}/{NAME}")
        except ApiError as error:
            if error.status != 404:
                raise
            if self._is_anothers():  # Its holder has yet to notice, and will then make it again.
                return False
            annotations = {} if self._has_ca else {_WITHOUT_CA: "true"}
            lease = {"metadata": {"name": NAME, "labels": OWNER_LABELS, "annotations": annotations}, "spec": spec}
            self._seen = await self._client.send("POST", self._path, lease)
            return True
        # Expiry is judged by how long we have seen no change, because the holder's clock may differ from ours.
        if lease["spec"] != self._seen.get("spec"):
            self._seen_at = time.monotonic()
        self._seen = lease
        is_without_ca = _WITHOUT_CA in lease["metadata"].get("annotations", ())
        if not (self._has_ca or is_without_ca):
            self._complain("it is kept for replicas that run with --xds-tls")
            return False
        if self._has_ca and is_without_ca:
            del lease["metadata"]["annotations"][_WITHOUT_CA]
            if self._is_anothers():  # This tells its holder to stop, and to release it.
                await self._client.send("PUT", f"{self._path}/{NAME}", lease)
        if self._is_anothers():
            return False
        self._seen = await self._client.send("PUT", f"{self._path}/{NAME}", lease | {"spec": spec})
        return True

    def _is_anothers(self) -> bool:
        holder = self._seen.get("spec", {}).get("holderIdentity")
        return holder not in (None, "", self._holder) and time.monotonic() - self._seen_at < LEASE_SECONDS

    async def _release(self) -> None:
        """Spares the next replica the wait. The write fails if anyone has taken the lease since we saw it."""
        if self._seen.get("spec", {}).get("holderIdentity") == self._holder:
            with contextlib.suppress(*API_FAILURES):
                async with asyncio.timeout(2):
                    await self._client.send("PUT", f"{self._path}/{NAME}", self._seen | {"spec": {}})
