"""A model client ends up with the server's config, whatever the order of messages, rejections and reconnects."""

import collections
import itertools
import random

import pytest

from controlplane.xds.messages import decode_request, response_parts
from controlplane.xds.resources import CDS, EDS, LDS, RDS, ResourceType
from controlplane.xds.session import Session, Sync
from tests.support.model_client import ModelEnvoy, resource, snapshot_of

pytestmark = pytest.mark.sotw_is_slow

SEEDS = range(150)


class World:
    def __init__(self, rng):
        self.rng = rng
        self._serials = itertools.count(1)
        self.entries = {kind: {} for kind in ResourceType}

    def put(self, kind, name, uses=(), bad=False):
        self.entries[kind][name] = {"name": name, "serial": next(self._serials), "uses": list(uses), "bad": bad}

    def change(self, bad_share):
        rng, clusters = self.rng, self.entries[CDS]
        cluster, table = f"cluster-{rng.randrange(6)}", f"table-{rng.randrange(3)}"
        bad = rng.random() < bad_share
        match rng.randrange(6):
            case 0 | 1:
                self.put(CDS, cluster, bad=bad)
                if cluster not in self.entries[EDS]:
                    self.put(EDS, cluster)
            case 2 if cluster in clusters:
                self.put(EDS, cluster)
            case 3 if cluster in clusters:
                del clusters[cluster], self.entries[EDS][cluster]
                for name, entry in self.entries[RDS].items():
                    if cluster in entry["uses"]:
                        self.put(RDS, name, sorted(clusters)[:1])
            case 4:
                self.put(RDS, table, rng.sample(sorted(clusters), min(2, len(clusters))), bad)
                if table not in self.entries[LDS] or rng.random() < 0.3:
                    self.put(LDS, table, [table], rng.random() < bad_share)
            case 5 if table in self.entries[LDS]:
                del self.entries[LDS][table], self.entries[RDS][table]

    def mend(self):
        for kind, entries in self.entries.items():
            for name, entry in entries.items():
                if entry["bad"]:
                    self.put(kind, name, entry["uses"])

    def snapshot(self):
        return snapshot_of(
            {kind: [resource(kind, **each) for each in by_name.values()] for kind, by_name in self.entries.items()}
        )


class Link:
    """A session and a client, with messages in flight each way and a clock that only the test moves."""

    def __init__(self, world, delta, atomic=False):
        self.world, self.delta = world, delta
        self.client = ModelEnvoy(delta, atomic)
        self.now = 0.0
        self._streams = itertools.count()
        self.reconnect()

    def reconnect(self):
        self.session = Session(self.world.snapshot(), self.delta, f"{next(self._streams)}-")
        self.to_client = collections.deque()
        self.client.connect()

    def poll(self):
        self.to_client.extend(b"".join(response_parts(each, self.delta)) for each in self.session.poll(self.now))

    def publish(self):
        self.session.snapshot = self.world.snapshot()
        self.poll()

    def deliver_request(self):
        if self.client.outbox:
            self.session.receive(decode_request(self.client.outbox.popleft(), self.delta), self.now)
            if not self.session.is_idle:  # As the server does.
                self.poll()

    def deliver_response(self):
        if self.to_client:
            self.client.receive(self.to_client.popleft())

    def run_until_quiet(self, check=lambda: None):
        for _ in range(2000):
            if self.client.outbox or self.to_client:
                self.deliver_request()
                self.deliver_response()
                check()
            elif (deadline := self.session.deadline(self.now)) is not None:
                self.now = deadline
                self.poll()
            else:
                return
        pytest.fail("the client and the session never stop talking")

    def assert_converged(self):
        assert not self.client.warming
        assert self.client.held == self.world.entries
        assert {self.session.status(kind).sync for kind in ResourceType} <= {Sync.SYNCED, Sync.NOT_SUBSCRIBED}


@pytest.mark.parametrize("atomic", [False, True], ids=["applies-the-rest", "refuses-whole"])
@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_the_client_converges_through_rejections_and_reconnects(delta, atomic):
    rejections = 0
    for seed in SEEDS:
        print(f"seed {seed}")
        rng = random.Random(seed)
        link = Link(world := World(rng), delta, atomic)
        for _ in range(300):
            roll = rng.random()
            if roll < 0.2:
                for _ in range(rng.randint(1, 3)):
                    world.change(bad_share=0.1)
                link.publish()
            elif roll < 0.22:
                link.reconnect()
            elif roll < 0.27:
                link.now += rng.choice([0.5, 2, 15])
                link.poll()
            else:
                rng.choice([link.deliver_request, link.deliver_response])()
        link.run_until_quiet()  # With bad resources still there: a rejection must not start a loop.
        world.mend()
        link.publish()
        link.run_until_quiet()
        link.assert_converged()
        rejections += link.client.rejections
    assert rejections > len(SEEDS)


@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_no_route_ever_uses_a_cluster_that_is_not_ready(delta):
    for seed in SEEDS:
        print(f"seed {seed}")
        rng = random.Random(seed)
        link = Link(world := World(rng), delta)

        def check(client=link.client):
            assert not client.dangling_routes()

        for _ in range(400):
            if rng.random() < 0.15:
                for _ in range(rng.randint(1, 3)):
                    world.change(bad_share=0)
                link.publish()
            link.now += 0.05
            link.poll()
            rng.choice([link.deliver_request, link.deliver_response])()
            check()
        link.run_until_quiet(check)
        link.assert_converged()
