"""One Envoy's counters, and the rates that successive readings of them give."""

import re
from collections import Counter, deque
from typing import NamedTuple
from urllib.parse import quote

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


class Series(NamedTuple):
    """`cluster` is empty for what the proxy answered by itself."""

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
        """A host's own name may end in .internal too."""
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
