"""No change is reported as acknowledged before a model client holds it, and every change is in the end."""

import pytest

from controlplane.xds.progress import Drains, Progress
from controlplane.xds.resources import EDS, RDS
from tests.support.session_histories import CATCH_UP, REQUEST, RESPONSE, Link, histories
from tests.support.strategies import check_property

pytestmark = pytest.mark.timeout(900)  # A failure may shrink for five minutes.

# A client that is always behind has no change reported as acknowledged, so it is given the chance to catch up.
EVENTS = [*[REQUEST, RESPONSE] * 6, 0.05, 0.5, 2, CATCH_UP]


class TrackedLink(Link):
    def __init__(self, delta, atomic):
        super().__init__(delta, atomic)
        self.session.serial = 1
        self.progress = Progress(self.session, self.session.snapshot, 1, self.now, Drains(0, lambda _: False))
        self.written = {}  # By cause: the type, the name and the entry of each resource that it wrote.
        self.confirmed = set()  # The causes that were reported as acknowledged, and that the client was seen to hold.

    def commit(self, edit):
        before = {kind: dict(entries) for kind, entries in self.config.entries.items()}
        self.config.apply(edit)
        cause = self.session.serial = self.session.serial + 1
        self.written[cause] = [
            (kind, name, entry)
            for kind, entries in self.config.entries.items()
            for name, entry in entries.items()
            if before[kind].get(name) != entry
        ]
        self.session.snapshot = self.config.snapshot()
        self.progress.expect(self.session.snapshot, cause, frozenset([cause]))
        self.poll()

    def receive(self, request):
        self.progress.receive(request, self.now)

    def lagging(self):
        owed = [change.causes for change in self.progress.unanswered(self.now)]
        return frozenset().union(*owed, *(rejection.causes for _, rejection in self.progress.rejections()))

    def check(self):
        for cause in self.written.keys() - self.lagging():
            for kind, name, entry in self.written[cause]:
                if self.config.entries[kind].get(name) == entry and self.is_in_use(kind, name):
                    assert self.client.held[kind].get(name) == entry, cause
                    self.confirmed.add(cause)

    def is_in_use(self, kind, name):
        """Endpoints and routes are not asked for while their cluster or listener is rejected."""
        return kind not in (EDS, RDS) or name in self.client._wanted(kind)


@pytest.mark.parametrize("has_bad_resources", [False, True], ids=["accepted", "some-rejected"])
@pytest.mark.parametrize("atomic", [False, True], ids=["applies-the-rest", "refuses-whole"])
@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_a_change_lags_until_the_client_holds_it(delta, atomic, has_bad_resources):
    confirmed = []

    def lags(history):
        link = TrackedLink(delta, atomic)
        link.run_until_quiet()
        for edits, events in history:
            for edit in edits:
                link.commit(edit)
            for event in events:
                link.play(event, link.check)
        link.run_until_quiet(link.check)
        link.now += 5
        assert link.progress.unanswered(link.now) == []
        assert link.client.rejections or (not link.lagging() and link.progress.is_settled)
        confirmed.append(len(link.confirmed))

    check_property(lags, histories(EVENTS, has_bad_resources, max_edits=1), examples=108 if has_bad_resources else 18)
    assert sum(confirmed) > len(confirmed), "too few changes were acknowledged to prove anything"
