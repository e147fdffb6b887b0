"""Remembers which hosts each workload on demand has called, and gives that to the compiler as an input.

A replica learns it from its own streams alone: from what they ask for, and from what they hold when they connect.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from controlplane.model.demand import ON_DEMAND_CLUSTER, Demand, Workload, is_demand_cluster
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.server.committer import Committer
from controlplane.translate.proxies.sidecar.on_demand import is_known, on_demand_workload
from controlplane.xds.messages import Request
from controlplane.xds.progress import DRAIN_MARGIN_SECONDS
from controlplane.xds.resources import CDS, EDS, TYPES_BY_URL

# Envoy asks for a name only once, so one that the mesh lacks must be sent if it appears. A client can make them up.
MAX_UNKNOWN_HOSTS = 100
# What a workload has called outlives its last pod, for the next run of a job or the next pod of a rollout.
KEPT_SECONDS = 3600.0
MAX_KEPT_WORKLOADS = 10_000
_EVERYTHING = Demand(None)


@dataclass(eq=False, slots=True)
class _Calls:
    demand: Demand = field(default_factory=lambda: Demand(frozenset()))
    streams: set["StreamDemand"] = field(default_factory=set)

    @property
    def hosts(self) -> frozenset[str]:
        return self.demand.hosts or frozenset()


class Demands:
    def __init__(self, committer: Committer) -> None:
        self.committer = committer
        self._numbers = itertools.count(1)
        self._calls: dict[Workload, _Calls] = {}
        self._unused_since: dict[Workload, float] = {}  # The oldest first.

    @contextlib.contextmanager
    def open(self, proxy: Proxy, drain_seconds: float) -> Iterator["StreamDemand"]:
        with contextlib.closing(StreamDemand(self, proxy, next(self._numbers), drain_seconds)) as stream:
            yield stream

    def join(self, workload: Workload, stream: "StreamDemand") -> _Calls:
        self._unused_since.pop(workload, None)
        calls = self._calls.setdefault(workload, _Calls())
        calls.streams.add(stream)
        return calls

    def add(self, calls: _Calls, hosts: set[str]) -> None:
        if new := self.admitted(hosts, calls.hosts):
            self._set(calls, calls.hosts | new)

    def admitted(self, hosts: set[str], held: frozenset[str]) -> set[str]:
        """Those of the hosts that are new, and for which there is room."""
        if unknown := self._unknown(new := hosts - held):
            room = max(MAX_UNKNOWN_HOSTS - len(self._unknown(held)), 0)
            new.difference_update(sorted(unknown)[room:])
        return new

    def leave(self, workload: Workload, stream: "StreamDemand") -> None:
        calls, now = self._calls[workload], asyncio.get_running_loop().time()
        calls.streams.remove(stream)
        if gone := self._unknown(calls.hosts):
            self._set(calls, calls.hosts - gone.difference(*(other.asked for other in calls.streams)))
        if not calls.streams:
            self._unused_since[workload] = now
        while oldest := next(iter(self._unused_since.items()), None):
            if now < oldest[1] + KEPT_SECONDS and len(self._unused_since) <= MAX_KEPT_WORKLOADS:
                break
            del self._unused_since[oldest[0]], self._calls[oldest[0]]

    def _unknown(self, hosts: Iterable[str]) -> set[str]:
        return {host for host in hosts if not is_known(self.committer.compiler.db, host)}

    def _set(self, calls: _Calls, hosts: frozenset[str]) -> None:
        calls.demand = Demand(hosts)
        for stream in calls.streams:
            stream.publish()


class StreamDemand:
    """The demand of one sidecar's delta stream, which the compiler has under `number`.

    A running Envoy that changes its way of discovery holds everything until its old listeners have drained.
    """

    def __init__(self, demands: Demands, proxy: Proxy, number: int, drain_seconds: float) -> None:
        self.number, self.asked = number, frozenset[str]()
        self.awaits_listeners = False  # It is changing, and has yet to acknowledge the listeners that can ask.
        self._demands, self._committer, self._drain_seconds = demands, demands.committer, drain_seconds
        self._wanted = self._committer.compiler.db.watch(self._take_setting, on_demand_workload, proxy)
        self._workload: Workload | None = None
        self._calls: _Calls | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_asked_for_clusters = False
        self._resumed_with: frozenset[str] = frozenset()
        self._published: Demand | None = None
        self._follow_setting()
        self._committer.commit_demands()

    def close(self) -> None:
        self._wanted.close()
        if self._timer:
            self._timer.cancel()
        if self._workload:
            self._demands.leave(self._workload, self)
        self._stage(None)

    @property
    def is_on_demand(self) -> bool:
        return self._published not in (None, _EVERYTHING)

    def receive(self, request: Request) -> None:
        """Call this before the session answers the request, which must then find what it asks for."""
        kind = TYPES_BY_URL.get(request.type_url)
        if kind is CDS and (request.names or not self._has_asked_for_clusters):
            self._take_clusters(request)
        elif request.held_versions and kind is EDS and not self._has_asked_for_clusters:
            # An Envoy that has a cluster warming asks for no others until that has its endpoints.
            self._resumed_with = frozenset(map(outbound_cluster_host, request.held_versions))
            self.publish()
        else:
            return
        self._committer.commit_demands()

    def listeners_acknowledged(self) -> None:
        self.awaits_listeners = False
        seconds = self._drain_seconds + DRAIN_MARGIN_SECONDS
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end_change)

    def publish(self) -> None:
        if self.awaits_listeners or self._timer:
            self._stage(_EVERYTHING)
        elif self._calls and self._resumed_with:
            self._stage(Demand(self._calls.hosts | self._resumed_with))
        else:
            self._stage(self._calls.demand if self._calls else None)

    def _take_clusters(self, request: Request) -> None:
        if request.held_versions and (ON_DEMAND_CLUSTER in request.held_versions) != bool(self._workload):
            self.awaits_listeners = True
        self._has_asked_for_clusters, self._resumed_with = True, frozenset()
        names = (*request.names, *filter(is_demand_cluster, request.held_versions))
        hosts = set(map(outbound_cluster_host, names)) - {"", "*"}
        if self._calls and hosts:
            self._demands.add(self._calls, hosts)
            self.asked |= hosts & self._calls.hosts
        else:  # Envoy will not ask for these again, should it go back to being on demand.
            self.asked |= self._demands.admitted(hosts, self.asked)
        self.publish()

    def _take_setting(self) -> None:
        if bool(self._wanted.value) != bool(self._workload) and not self._timer:
            self.awaits_listeners = True
        self._follow_setting()

    def _follow_setting(self) -> None:
        """A pod whose labels change takes what it holds to its new workload."""
        earlier, held = self._workload, self._calls.hosts if self._calls else frozenset()
        self._workload = self._wanted.value
        self._calls = self._demands.join(self._workload, self) if self._workload else None
        if self._calls:
            self._demands.add(self._calls, set(held | self.asked))
        if earlier:
            self._demands.leave(earlier, self)
        self.publish()

    def _end_change(self) -> None:
        self._timer = None
        self.publish()

    def _stage(self, demand: Demand | None) -> None:
        if demand != self._published:
            self._published = demand
            self._committer.publish_demand(self.number, demand)
