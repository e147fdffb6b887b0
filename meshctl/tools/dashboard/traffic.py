"""Reads the proxies' counters in turn, and adds their rates up along the graph's edges."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from controlplane.errors import UserError
from meshctl.inspect.admin import EnvoyAdmin
from meshctl.kube import Pod
from meshctl.tools.dashboard import counters
from meshctl.tools.dashboard.counters import History
from meshctl.tools.dashboard.places import Place, place_of_cluster
from meshctl.tools.dashboard.threads import in_thread

ROUND_SECONDS = 2.0
# In a cluster each reading is a port-forward through the API server, so a larger mesh is read less often.
READINGS_PER_ROUND = 24
READINGS_AT_ONCE = 8
# A proxy that takes longer has its rates withdrawn until it answers.
_PATIENCE_SECONDS = 10.0


class Traffic:
    def __init__(self, admin_of: Callable[[Pod], EnvoyAdmin]) -> None:
        self._admin_of = admin_of
        self._places: Mapping[Pod, Place] = {}
        self._histories: dict[Pod, History] = {}  # The one whose turn is next comes first.
        self._failures: dict[Pod, str] = {}
        self._asked_at: dict[Pod, float] = {}  # Only of those that have yet to answer.

    def follow(self, places: Mapping[Pod, Place]) -> None:
        """Each proxy to read, and where its calls start in the graph."""
        self._places = places
        kept = {pod: history for pod, history in self._histories.items() if pod in places}
        self._histories = kept | {pod: History() for pod in places if pod not in kept}
        self._failures = {pod: reason for pod, reason in self._failures.items() if pod in places}

    def forget_rates(self) -> None:
        for history in self._histories.values():
            history.forget_readings()

    async def run(self, on_round: Callable[[], None]) -> None:
        self._asked_at.clear()
        async with asyncio.TaskGroup() as tasks:
            while True:
                readers = self.start_round(tasks)
                pause = tasks.create_task(asyncio.sleep(ROUND_SECONDS))
                await asyncio.wait(readers or [pause], timeout=ROUND_SECONDS)
                on_round()
                await pause

    def start_round(self, tasks: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        """A reader that a silent proxy holds up is not replaced, so no more than the limit are ever at work."""
        deadline = time.monotonic() + ROUND_SECONDS
        for pod, asked_at in self._asked_at.items():
            if time.monotonic() - asked_at > _PATIENCE_SECONDS:
                self._fail(pod, f"it has not answered in {_PATIENCE_SECONDS:g} s")
        turns = iter([pod for pod in self._histories if pod not in self._asked_at][:READINGS_PER_ROUND])

        async def reader() -> None:
            while time.monotonic() < deadline and len(self._asked_at) < READINGS_AT_ONCE and (pod := next(turns, None)):
                await self._read(pod)

        return [tasks.create_task(reader()) for _ in range(READINGS_AT_ONCE - len(self._asked_at))]

    async def _read(self, pod: Pod) -> None:
        if pod not in self._histories:
            return
        history = self._histories[pod] = self._histories.pop(pod)
        self._asked_at[pod] = time.monotonic()
        try:
            page = await in_thread(lambda: self._admin_of(pod).request("GET", counters.PATH))
        except (UserError, OSError) as error:
            self._fail(pod, str(error))
        else:
            history.add(time.monotonic(), counters.parse(page.decode(errors="replace")))
            self._failures.pop(pod, None)
        finally:
            del self._asked_at[pod]

    def _fail(self, pod: Pod, reason: str) -> None:
        if pod in self._histories:
            self._failures[pod] = reason
            self._histories[pod].forget_readings()

    def as_document(self) -> dict[str, object]:
        """A call's `rates` are null until measured. It `is_partial` while some of its caller's pods are not."""
        rates = {pod: history.rates() for pod, history in self._histories.items()}
        unmeasured = {self._places[pod] for pod, each in rates.items() if each is None}
        calls = defaultdict[tuple[Place, Place | None], list[tuple[str, float]]](list)
        for pod, history in self._histories.items():
            own = rates[pod]
            for series in history.seen:
                found = calls[self._places[pod], place_of_cluster(series.cluster) if series.cluster else None]
                found += [(series.measure, own[series])] if own else []
        return {
            "calls": [
                {"from": caller, "to": callee, "rates": _added(found), "is_partial": caller in unmeasured}
                for (caller, callee), found in sorted(calls.items(), key=str)
            ],
            "proxies": len(rates),
            "measured": sum(each is not None for each in rates.values()),
            "seconds_between_readings": ROUND_SECONDS * max(math.ceil(len(rates) / READINGS_PER_ROUND), 1),
            "failures": {str(pod): reason for pod, reason in sorted(self._failures.items())},
        }


def _added(rates: Iterable[tuple[str, float]]) -> dict[str, float] | None:
    sums = defaultdict[str, float](float)
    for measure, rate in rates:
        sums[measure] += rate
    return {measure: round(total, 3) for measure, total in sorted(sums.items())} or None
