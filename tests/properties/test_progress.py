"""No change is reported as acknowledged before a model client holds it, and every change is in the end."""

import random

import pytest

from controlplane.xds.messages import decode_request
from controlplane.xds.progress import Drains, Progress
from controlplane.xds.resources import EDS, RDS, ResourceType
from tests.properties.test_convergence import SEEDS, Link, World


class TrackedLink(Link):
    def __init__(self, world, delta, atomic):
        super().__init__(world, delta, atomic)
        self.session.serial = 1
        self.progress = Progress(self.session, self.session.snapshot, 1, self.now, Drains(0, lambda _: False))
        self.written = {}  # By cause: the type, the name and the entry of each resource that it wrote.

    def edit(self, bad_share):
        before = {kind: dict(entries) for kind, entries in self.world.entries.items()}
        self.world.change(bad_share)
        earlier, cause = self.session.snapshot, self.session.serial + 1
        changed = [kind for kind in ResourceType if self.world.entries[kind] != before[kind]]
        self.written[cause] = [
            (kind, name, entry)
            for kind in changed
            for name, entry in self.world.entries[kind].items()
            if before[kind].get(name) != entry
        ]
        fresh = self.world.snapshot()
        self.session.snapshot, self.session.serial = earlier | {kind: fresh[kind] for kind in changed}, cause
        self.progress.expect(self.session.snapshot, cause, frozenset([cause]))
        self.poll()

    def deliver_request(self):
        if self.client.outbox:
            self.progress.receive(decode_request(self.client.outbox.popleft(), self.delta), self.now)
            self.poll()

    def lagging(self):
        owed = [change.causes for change in self.progress.unanswered(self.now)]
        return frozenset().union(*owed, *(rejection.causes for _, rejection in self.progress.rejections()))

    def check(self):
        for cause in self.written.keys() - self.lagging():
            for kind, name, entry in self.written[cause]:
                if self.world.entries[kind].get(name) == entry and self.is_in_use(kind, name):
                    assert self.client.held[kind].get(name) == entry, cause

    def is_in_use(self, kind, name):
        """Endpoints and routes are not asked for while their cluster or listener is rejected."""
        return kind not in (EDS, RDS) or name in self.client._wanted(kind)


@pytest.mark.parametrize("atomic", [False, True], ids=["applies-the-rest", "refuses-whole"])
@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_a_change_lags_until_the_client_holds_it(delta, atomic):
    for seed in SEEDS[:100]:
        print(f"seed {seed}")
        rng, bad_share = random.Random(seed), 0.1 if seed % 3 else 0
        link = TrackedLink(World(rng), delta, atomic)
        link.run_until_quiet()
        for _ in range(200):
            if rng.random() < 0.15:
                link.edit(bad_share)
            link.now += rng.choice([0, 0, 0.05, 0.5])
            link.poll()
            rng.choice([link.deliver_request, link.deliver_response])()
            link.check()
        link.run_until_quiet(link.check)
        link.now += 5
        assert link.progress.unanswered(link.now) == []
        assert bad_share or (not link.lagging() and link.progress.is_settled)
