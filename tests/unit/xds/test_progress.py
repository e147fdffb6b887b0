import pytest

from controlplane.xds.messages import Request, version_of
from controlplane.xds.progress import DRAIN_MARGIN_SECONDS, FIRST_REQUESTS_SECONDS, Drains, Progress
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support.model_client import resource
from tests.support.session_driver import Driver, config, with_layer

DRAIN_SECONDS = 45
LISTENER = resource(LDS, "l")


class TrackedDriver(Driver):
    """A cause is a policy if its name says so."""

    def __init__(self, delta=True):
        super().__init__(config("a"), delta)
        self.session.serial = 1
        drains = Drains(DRAIN_SECONDS, lambda cause: "policy" in cause)
        self.progress = Progress(self.session, self.session.snapshot, 1, self.now, drains)

    def receive(self, request):
        return self.progress.receive(request, self.now)

    def edit(self, cause, kind, *resources):
        snapshot = with_layer(self.session.snapshot, kind, *resources)
        self.session.serial += 1
        self.progress.expect(snapshot, self.session.serial, frozenset([cause] if cause else []))
        return self.publish(snapshot)

    def unanswered(self):
        """The types that are owed, by cause. The first config has the cause None."""
        changes = self.progress.unanswered(self.now)
        return {cause: change.kinds for change in changes for cause in change.causes or [None]}

    def rejections(self):
        return [(kind, rejection.reason, rejection.causes) for kind, rejection in self.progress.rejections()]

    def draining(self):
        assert self.unanswered() == {}
        return self.progress.draining(self.now)


@pytest.fixture
def driver():
    driver = TrackedDriver().start("a")
    assert driver.unanswered() == {} and driver.progress.is_settled
    return driver


def test_a_change_is_owed_until_it_is_acknowledged(driver):
    driver.edit("rule", RDS, resource(RDS, "r", 1))
    assert driver.unanswered() == {"rule": (RDS,)} and not driver.progress.is_settled
    driver.ack(RDS)
    assert driver.unanswered() == {} and driver.rejections() == [] and driver.progress.is_settled


def test_a_change_without_a_cause_is_not_tracked(driver):
    assert driver.edit(None, EDS, resource(EDS, "a", 1)) == ["EDS a"]
    assert driver.unanswered() == {} and driver.progress.is_settled


def test_a_new_proxy_has_a_moment_to_ask_for_listeners():
    driver = TrackedDriver()
    driver.ask(CDS)
    assert driver.unanswered() == {None: (CDS,)}
    driver.ack(CDS)
    assert driver.unanswered() == {None: (LDS,)}
    driver.now = FIRST_REQUESTS_SECONDS
    assert driver.unanswered() == {}


def test_a_listener_is_not_live_until_its_routes_are_accepted(driver):
    driver.edit(None, RDS, driver.session.snapshot[RDS].get("r"), resource(RDS, "new"))
    driver.edit("gateway", LDS, resource(LDS, "l", uses=["new"]))
    assert driver.ask(RDS, "new") == ["RDS new"]
    driver.ack(LDS)
    assert driver.unanswered() == {"gateway": (RDS,)}
    driver.ack(RDS)
    assert driver.unanswered() == {}


def test_a_rejection_has_the_causes_of_its_own_response_until_it_is_replaced(driver):
    driver.edit("bad", RDS, resource(RDS, "r", 1))
    driver.edit("other", EDS, resource(EDS, "a", 1))
    driver.ack(RDS, error="no")
    assert driver.rejections() == [(RDS, "no", {"bad"})]
    assert driver.unanswered() == {"other": (EDS,)}
    driver.ack(EDS)
    driver.edit("fix", RDS, resource(RDS, "r", 2))
    driver.ack(RDS)
    assert driver.unanswered() == {} and driver.rejections() == [] and driver.progress.is_settled


def test_a_rejection_with_an_unknown_nonce_is_ignored(driver):
    driver.edit("rule", RDS, resource(RDS, "r", 1))
    driver.ask(RDS, nonce="unknown", error="no")
    assert driver.rejections() == [] and driver.unanswered() == {"rule": (RDS,)}


def test_a_rejection_of_the_first_config_says_so_and_leaves_nothing_behind():
    driver = TrackedDriver()
    driver.ask(LDS)
    driver.ack(LDS, error="no")
    [(_, rejection)] = driver.progress.rejections()
    assert rejection.is_of_first_config and not rejection.causes
    driver.now = FIRST_REQUESTS_SECONDS
    assert driver.unanswered() == {}
    driver.edit(None, LDS, resource(LDS, "l", 1))
    driver.ack(LDS)
    assert driver.rejections() == [] and driver.progress.is_settled


def test_routes_that_only_a_rejected_listener_would_ask_for_share_its_rejection(driver):
    driver.edit("gateway", LDS, LISTENER, resource(LDS, "new", uses=["new"]))
    driver.ack(LDS, error="no")
    driver.edit("unasked", RDS, driver.session.snapshot[RDS].get("r"), resource(RDS, "new"))
    driver.edit("asked", RDS, resource(RDS, "r", 1), driver.session.snapshot[RDS].get("new"))
    driver.ack(RDS)
    assert driver.unanswered() == {}
    assert driver.rejections() == [(LDS, "no", {"gateway", "unasked"})]


def test_a_policy_that_replaces_a_listener_waits_for_the_drain(driver):
    driver.edit("policy", LDS, resource(LDS, "l", 1))
    driver.ack(LDS)
    assert driver.draining() == {"policy"} and not driver.progress.is_settled
    driver.now = DRAIN_SECONDS
    assert driver.draining() == {"policy"}
    driver.now += DRAIN_MARGIN_SECONDS
    assert driver.draining() == set() and driver.progress.is_settled


@pytest.mark.parametrize(
    ("cause", "listeners"),
    [("policy", [LISTENER, resource(LDS, "new")]), ("gateway", [resource(LDS, "l", 1)])],
    ids=["a-policy-adds-one", "another-kind-replaces-one"],
)
def test_other_changes_to_listeners_wait_for_no_drain(driver, cause, listeners):
    driver.edit(cause, LDS, *listeners)
    driver.ack(LDS)
    assert driver.draining() == set() and driver.progress.is_settled


def test_only_policies_wait_for_a_drain_that_is_under_way(driver):
    driver.edit("policy", LDS, resource(LDS, "l", 1))
    driver.ack(LDS)
    for serial, cause in enumerate(["rule", "later policy"], 1):
        driver.edit(cause, RDS, resource(RDS, "r", serial))
        driver.ack(RDS)
    assert driver.draining() == {"policy", "later policy"}


def test_a_rejected_policy_drains_once_its_listener_is_accepted(driver):
    driver.edit("policy", LDS, resource(LDS, "l", 1))
    driver.ack(LDS, error="no")
    driver.unanswered()
    driver.now = 1000
    driver.edit("gateway", LDS, resource(LDS, "l", 2))
    driver.ack(LDS)
    assert driver.draining() == {"policy"}


@pytest.mark.parametrize("delta", [True, False])
@pytest.mark.parametrize(("held", "draining"), [(LISTENER, set()), (resource(LDS, "l", 1), {None})])
def test_a_proxy_that_reconnects_with_other_listeners_drains(delta, held, draining):
    driver = TrackedDriver(delta)
    driver.ask(CDS)
    driver.ack(CDS)
    versions = {"held_versions": {"l": held.version}} if delta else {"accepted_version": version_of([held])}
    driver.ask(LDS, is_resuming=True, **versions)
    driver.ack(LDS)
    assert driver.draining() == draining


def test_a_type_that_is_not_served_is_reported_as_such(driver):
    assert not driver.receive(Request("unknown", error="no"))
    assert driver.receive(Request(CDS.value, error="no"))
