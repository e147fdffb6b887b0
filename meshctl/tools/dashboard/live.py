"""The running mesh: sync state from the control plane, and rates from each Envoy's counters, read in turn."""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from controlplane.api.introspection_pb2 import Proxy
from controlplane.errors import UserError
from controlplane.ports import PROXY_ADMIN
from meshctl import kube
from meshctl.addresses import HostPort
from meshctl.client.control_plane import NoAnswerError, ReplicaAnswer, ask_replicas, list_proxies
from meshctl.client.demo import RunningDemo
from meshctl.errors import CommandError
from meshctl.inspect.admin import EnvoyAdmin, from_address, from_running_pod
from meshctl.install.objects import find_replicas
from meshctl.kube import PodRef, in_daemon_thread
from meshctl.tools.dashboard.rules import Place, place_of_cluster

T = TypeVar("T")
# Rates are taken over about this long, or between the last two readings if those are further apart.
WINDOW_SECONDS = 10.0

_OF_A_CLUSTER = {
    "upstream_rq_completed": "requests",
    "upstream_rq_4xx": "refused",
    "upstream_rq_5xx": "errors",
    "upstream_cx_total": "connections",
}
# A proxy answers these before it has a cluster, so no cluster's counters hold them.
_OF_A_LISTENER = {"fault.aborts_injected": "aborted", "no_cluster": "no_cluster", "no_route": "no_route"}
_NAME = (
    rf"cluster\.(outbound\|.*|PassthroughCluster|BlackHoleCluster)\.({'|'.join(_OF_A_CLUSTER)})"
    rf"|http\..*\.({'|'.join(map(re.escape, _OF_A_LISTENER))})"
)
_LINE = re.compile(rf"^(?:{_NAME}): ([0-9]+)$", re.MULTILINE)
_OWN_LISTENERS = ("http.admin.", "http.metrics.", "http.readiness.", "http.async-client.")
# Envoy counts each response a second time under one of these.
_BREAKDOWNS = ("internal", "external", "canary")
PATH = "/stats?usedonly&filter=" + quote(f"^({_NAME})$", safe="")
ROUND_SECONDS = 2.0
# In a cluster each reading is a port-forward through the API server, so a larger mesh is read less often.
READINGS_PER_ROUND = 24
READINGS_AT_ONCE = 8
# A proxy that takes longer has its rates withdrawn until it answers.
_PATIENCE_SECONDS = 10.0


class LiveMesh:
    """A demo, a cluster or a control plane to ask. With files alone there is none. Its methods block."""

    def __init__(
        self, demo: RunningDemo | None = None, cluster: kube.KubeCluster | None = None, xds: HostPort | None = None
    ) -> None:
        self.demo, self._cluster = demo, cluster
        self._xds = xds or (demo.xds if demo else None)
        self.has_counters = bool(demo or cluster)
        self.has_control_plane = bool(self._xds or cluster)

    def admin(self, pod: kube.PodRef) -> EnvoyAdmin:
        if self._cluster:
            return from_running_pod(self._cluster, pod, PROXY_ADMIN)
        if self.demo and (running := [own for own in self.demo.pods if (own.name, own.namespace) == pod[:2]]):
            return from_address(running[0].admin)
        raise CommandError("the demo does not run it")

    def sync_state(self) -> tuple[list[dict[str, object]], list[str]]:
        """The connected proxies, and why any may be missing."""
        try:
            answers = self._answers()
        except CommandError as error:
            return [], [str(error)]
        proxies = [_entry(proxy, answer.replica) for answer in answers for proxy in answer.proxies]
        return proxies, [
            f"replica {answer.replica} does not answer: {answer.problem}" for answer in answers if answer.problem
        ]

    def _answers(self) -> list[ReplicaAnswer[Proxy]]:
        if self._xds:
            try:
                return [ReplicaAnswer("", list_proxies(str(self._xds)))]
            except NoAnswerError as error:
                raise CommandError(f"no meshctl control plane answers at {self._xds} ({error})") from None
        if not (self._cluster and (replicas := find_replicas(self._cluster))):
            raise CommandError("the cluster has no meshctl pods; see --xds-address")
        return ask_replicas(self._cluster, replicas, list_proxies)


def _entry(proxy: Proxy, replica: str) -> dict[str, object]:
    return {
        "pod": f"{proxy.name}.{proxy.namespace}",
        "namespace": proxy.namespace,
        "role": proxy.role,
        "protocol": proxy.protocol,
        "version": proxy.envoy_version,
        "connected_at": proxy.connected_at,
        "replica": replica,
        "states": {status.type: status.State.Name(status.state) for status in proxy.types},
        "reasons": [f"{status.type}: {status.reason}" for status in proxy.types if status.reason],
    }


async def in_thread(function: Callable[[], T]) -> T:
    """Runs blocking work away from the event loop."""
    return await asyncio.wrap_future(in_daemon_thread(function))


class Series(NamedTuple):
    """One counter. `cluster` is empty for what the proxy answered by itself."""

    cluster: str
    measure: str


def parse(page: str) -> Counter[Series]:
    counts = Counter[Series]()
    for line in _LINE.finditer(page):
        cluster, of_cluster, of_listener, value = line.groups()
        if cluster:
            counts[Series(cluster, _OF_A_CLUSTER[of_cluster])] += int(value)
        elif not line[0].startswith(_OWN_LISTENERS):
            counts[Series("", _OF_A_LISTENER[of_listener])] += int(value)

    def is_breakdown(series: Series) -> bool:
        """Whether it repeats part of another series. A host's own name may end in .internal too."""
        whole, _, last = series.cluster.rpartition(".")
        return last in _BREAKDOWNS and Series(whole, series.measure) in counts

    return Counter({series: count for series, count in counts.items() if count and not is_breakdown(series)})


class History:
    def __init__(self) -> None:
        self._readings: deque[tuple[float, Counter[Series]]] = deque()
        self.seen: set[Series] = set()

    def add(self, time: float, counts: Counter[Series]) -> None:
        if self._readings and not self._readings[-1][1] <= counts:  # The proxy has restarted.
            self.forget_readings()
        self._readings.append((time, counts))
        self.seen.update(counts)
        while len(self._readings) > 2 and time - self._readings[1][0] >= WINDOW_SECONDS:
            self._readings.popleft()

    def forget_readings(self) -> None:
        self._readings.clear()

    def rates(self) -> dict[Series, float] | None:
        """For each second. None until there are two readings."""
        if len(self._readings) < 2:
            return None
        (start, before), (end, after) = self._readings[0], self._readings[-1]
        return {series: (after[series] - before[series]) / (end - start) for series in self.seen}


class TrafficMonitor:
    def __init__(self, admin_of: Callable[[PodRef], EnvoyAdmin]) -> None:
        self._admin_of = admin_of
        self._places: Mapping[PodRef, Place] = {}
        self._histories: dict[PodRef, History] = {}  # The one whose turn is next comes first.
        self._failures: dict[PodRef, str] = {}
        self._asked_at: dict[PodRef, float] = {}  # Only of those that have yet to answer.

    def follow(self, places: Mapping[PodRef, Place]) -> None:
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
        """Starts readers. One that a silent proxy holds up is not replaced, so the limit always holds."""
        deadline = time.monotonic() + ROUND_SECONDS
        for pod, asked_at in self._asked_at.items():
            if time.monotonic() - asked_at > _PATIENCE_SECONDS:
                self._fail(pod, f"it has not answered in {_PATIENCE_SECONDS:g} s")
        turns = iter([pod for pod in self._histories if pod not in self._asked_at][:READINGS_PER_ROUND])

        async def reader() -> None:
            while time.monotonic() < deadline and len(self._asked_at) < READINGS_AT_ONCE and (pod := next(turns, None)):
                await self._read(pod)

        return [tasks.create_task(reader()) for _ in range(READINGS_AT_ONCE - len(self._asked_at))]

    async def _read(self, pod: PodRef) -> None:
        if pod not in self._histories:
            return
        history = self._histories[pod] = self._histories.pop(pod)
        self._asked_at[pod] = time.monotonic()
        try:
            page = await in_thread(lambda: self._admin_of(pod).request("GET", PATH))
        except (UserError, OSError) as error:
            self._fail(pod, str(error))
        else:
            history.add(time.monotonic(), parse(page.decode(errors="replace")))
            self._failures.pop(pod, None)
        finally:
            del self._asked_at[pod]

    def _fail(self, pod: PodRef, reason: str) -> None:
        if pod in self._histories:
            self._failures[pod] = reason
            self._histories[pod].forget_readings()

    def as_document(self) -> dict[str, object]:
        """The calls. `rates` are null until measured, and `is_partial` while some of the caller's pods are not."""
        rates = {pod: history.rates() for pod, history in self._histories.items()}
        unmeasured = {self._places[pod] for pod, measured in rates.items() if measured is None}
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
            "measured": sum(measured is not None for measured in rates.values()),
            "seconds_between_readings": ROUND_SECONDS * max(math.ceil(len(rates) / READINGS_PER_ROUND), 1),
            "failures": {str(pod): reason for pod, reason in sorted(self._failures.items())},
        }


def _added(rates: Iterable[tuple[str, float]]) -> dict[str, float] | None:
    sums = defaultdict[str, float](float)
    for measure, rate in rates:
        sums[measure] += rate
    return {measure: round(total, 3) for measure, total in sorted(sums.items())} or None
