"""Strategies for what can happen to an xDS stream, and a session and a model client to play it on."""

import collections
import itertools
from typing import NamedTuple

import pytest
from hypothesis import strategies as st

from controlplane.xds.messages import decode_request, response_parts
from controlplane.xds.resources import CDS, EDS, LDS, RDS, Layer, ResourceType, View
from controlplane.xds.session import Session, Sync
from tests.support.model_client import ModelEnvoy, resource
from tests.support.strategies import long_lists

REQUEST, RESPONSE, CATCH_UP, RECONNECT = "request", "response", "catch up", "reconnect"


class PutCluster(NamedTuple):
    cluster: str
    is_bad: bool


class PutEndpoints(NamedTuple):
    cluster: str


class DeleteCluster(NamedTuple):
    cluster: str


class PutRoutes(NamedTuple):
    """Routes to two of the clusters that exist, from the one at `position`. They get a listener if they have none."""

    table: str
    position: int
    is_bad: bool
    changes_listener: bool
    listener_is_bad: bool


class DeleteListener(NamedTuple):
    table: str


class Round(NamedTuple):
    """Edits to the config, and then events: one message arrives or all do, the client reconnects, or seconds pass."""

    edits: list
    events: list


def histories(events, has_bad_resources, max_edits=3):
    """Lists of rounds. An event that is listed twice is twice as likely."""
    cluster = st.sampled_from([f"cluster-{number}" for number in range(6)])
    table = st.sampled_from([f"table-{number}" for number in range(3)])
    is_bad = st.sampled_from([False] * 4 + [True]) if has_bad_resources else st.just(False)
    edits = st.one_of(
        st.builds(PutCluster, cluster, is_bad),
        st.builds(PutRoutes, table, st.integers(0, 5), is_bad, st.sampled_from([False, False, True]), is_bad),
        st.builds(PutEndpoints, cluster),
        st.builds(DeleteCluster, cluster),
        st.builds(DeleteListener, table),
        st.builds(PutCluster, cluster, is_bad),  # So that there are more clusters than not.
    )
    rounds = st.builds(
        Round, st.lists(edits, min_size=1, max_size=max_edits), st.lists(st.sampled_from(events), max_size=16)
    )
    return long_lists(rounds, 60)


class Config:
    """What the server has. Every route's clusters exist, and every cluster has endpoints."""

    def __init__(self):
        self.entries = {kind: {} for kind in ResourceType}
        self._serials = itertools.count(1)
        self._layers = {}

    def _put(self, kind, name, uses=(), bad=False):
        self.entries[kind][name] = {"name": name, "serial": next(self._serials), "uses": list(uses), "bad": bad}

    def apply(self, edit):
        clusters = self.entries[CDS]
        match edit:
            case PutCluster(cluster, is_bad):
                self._put(CDS, cluster, bad=is_bad)
                if cluster not in self.entries[EDS]:
                    self._put(EDS, cluster)
            case PutEndpoints(cluster) if cluster in clusters:
                self._put(EDS, cluster)
            case DeleteCluster(cluster) if cluster in clusters:
                del clusters[cluster], self.entries[EDS][cluster]
                for name, entry in self.entries[RDS].items():
                    if cluster in entry["uses"]:
                        self._put(RDS, name, sorted(clusters)[:1])
            case PutRoutes(table, position, is_bad, changes_listener, listener_is_bad):
                self._put(RDS, table, itertools.islice(itertools.cycle(clusters), position, position + 2), is_bad)
                if changes_listener or table not in self.entries[LDS]:
                    self._put(LDS, table, [table], listener_is_bad)
            case DeleteListener(table) if table in self.entries[LDS]:
                del self.entries[LDS][table], self.entries[RDS][table]

    def fix_bad_resources(self):
        for kind, entries in self.entries.items():
            for name, entry in entries.items():
                if entry["bad"]:
                    self._put(kind, name, entry["uses"])

    def snapshot(self):
        """Names move between two layers. As in the compiler's snapshots, a layer that is unchanged is the same one."""
        views = {}
        for kind, by_name in self.entries.items():
            entries = list(by_name.values())
            views[kind] = View((self._layer(kind, entries[::2]), self._layer(kind, entries[1::2])))
        return views

    def _layer(self, kind, entries):
        serials = tuple(entry["serial"] for entry in entries)
        if serials not in self._layers:
            self._layers[serials] = Layer(resource(kind, **entry) for entry in entries)
        return self._layers[serials]


class Link:
    """A session and a client, with messages in flight each way and a clock that only the test moves."""

    def __init__(self, delta, atomic=False):
        self.config, self.delta = Config(), delta
        self.client = ModelEnvoy(delta, atomic)
        self.now = 0.0
        self._streams = itertools.count()
        self.reconnect()

    def reconnect(self):
        self.session = Session(self.config.snapshot(), self.delta, f"{next(self._streams)}-")
        self.to_client = collections.deque()
        self.client.connect()

    def poll(self):
        responses = self.session.poll(self.now)
        self.to_client.extend(b"".join(response_parts(response, self.delta)) for response in responses)

    def publish(self, *edits):
        for edit in edits:
            self.config.apply(edit)
        self.session.snapshot = self.config.snapshot()
        self.poll()

    def receive(self, request):
        self.session.receive(request, self.now)

    def play(self, event, check=lambda: None):
        if event == REQUEST:
            if self.client.outbox:
                self.receive(decode_request(self.client.outbox.popleft(), self.delta))
                if not self.session.is_idle:  # As the server does.
                    self.poll()
        elif event == RESPONSE:
            if self.to_client:
                self.client.receive(self.to_client.popleft())
        elif event == CATCH_UP:
            self._deliver_all(check)
        elif event == RECONNECT:
            self.reconnect()
        else:
            self.now += event
            self.poll()
        check()

    def _deliver_all(self, check):
        for _ in range(2000):
            if not (self.client.outbox or self.to_client):
                return
            for event in (REQUEST, RESPONSE):
                self.play(event)
            check()
        pytest.fail("the client and the session never stop talking")

    def run_until_quiet(self, check=lambda: None):
        for _ in range(200):
            self._deliver_all(check)
            if (deadline := self.session.deadline(self.now)) is None:
                return
            self.now = deadline
            self.poll()
        pytest.fail("the session always has another deadline")

    def assert_converged(self):
        assert not self.client.warming
        assert self.client.held == self.config.entries
        assert {self.session.status(kind).sync for kind in ResourceType} <= {Sync.SYNCED, Sync.NOT_SUBSCRIBED}
