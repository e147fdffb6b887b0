import pytest

from controlplane.xds import session as limits
from controlplane.xds.messages import ProtocolError, Request
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS
from controlplane.xds.session import Session, Sync
from tests.support.model_client import resource, snapshot_of


def world(*clusters, serial=0, endpoints=0):
    """One listener, whose route uses the last cluster."""
    return snapshot_of(
        {
            CDS: [resource(CDS, name, serial) for name in clusters],
            EDS: [resource(EDS, name, endpoints) for name in clusters],
            LDS: [resource(LDS, "l")],
            RDS: [resource(RDS, "r", uses=clusters[-1:])],
        }
    )


class Driver:
    """Each call returns what the session sent, as `TYPE name -removed`."""

    def __init__(self, snapshot, delta=True):
        self.session, self.delta, self.now = Session(snapshot, delta), delta, 0
        self.nonces, self.names = {}, {}

    def poll(self):
        lines = []
        for response in self.session.poll(self.now):
            self.nonces[response.kind] = response.nonce
            names = [*(each.name for each in response.resources), *(f"-{name}" for name in response.removed)]
            lines.append(" ".join([response.kind.name, *names]))
        return lines

    def ask(self, kind, *names, **fields):
        self.names[kind] = names or self.names.get(kind, ())
        self.session.receive(Request(kind.value, names if self.delta else self.names[kind], **fields), self.now)
        return self.poll()

    def ack(self, kind, error=None):
        return self.ask(kind, nonce=self.nonces[kind], error=error)

    def publish(self, snapshot):
        self.session.snapshot = snapshot
        return self.poll()

    def wait(self):
        self.now = self.session.deadline(self.now)
        return self.poll()

    def start(self, *clusters):
        for kind, names in ((CDS, ()), (EDS, clusters), (LDS, ()), (RDS, ("r",))):
            assert self.ask(kind, *names) and not self.ack(kind)
        return self


def test_make_before_break():
    driver = Driver(world("old")).start("old")
    assert driver.publish(world("new")) == ["CDS new"]
    assert driver.ask(EDS, "new") == ["EDS new"]
    assert driver.ack(EDS) == []
    assert driver.session.status(RDS).sync is Sync.STALE
    assert driver.ack(CDS) == ["RDS r"]
    driver.now = 100
    assert driver.poll() == driver.ack(RDS) == []
    assert driver.wait() == ["CDS -old", "EDS -old"]
    assert driver.now == 100 + limits.REMOVAL_GRACE_SECONDS


def test_state_of_the_world_keeps_listing_a_cluster_until_no_route_uses_it():
    driver = Driver(world("old"), delta=False).start("old")
    assert driver.publish(world("new")) == ["CDS new old"]
    assert driver.ask(EDS, "new", "old") == ["EDS new"]
    assert driver.ack(CDS) == ["RDS r"]
    driver.ack(RDS)
    assert driver.wait() == ["CDS new", "EDS -old"]


def test_newer_endpoints_wait_only_briefly_for_an_acknowledgement():
    driver = Driver(world("a")).start("a")
    assert driver.session.is_idle
    assert driver.publish(world("a", endpoints=1)) == ["EDS a"]
    assert driver.publish(world("a", endpoints=2)) == []
    assert driver.wait() == ["EDS a"] and driver.now == limits.ENDPOINT_PATIENCE_SECONDS
    assert driver.ack(EDS) == [] and driver.session.is_idle


def test_a_subscription_cannot_grow_without_end():
    driver = Driver(world("a"))
    with pytest.raises(ProtocolError, match="names take more than"):
        for batch in range(3):
            driver.ask(EDS, *(f"{batch}-{number}".ljust(4000, "x") for number in range(1000)))
    assert batch == 2


@pytest.mark.parametrize("delta", [True, False])
def test_a_changed_cluster_is_sent_its_unchanged_endpoints(delta):
    driver = Driver(world("a"), delta).start("a")
    assert driver.publish(world("a")) == []
    assert driver.publish(world("a", serial=1)) == ["CDS a", "EDS a"]


def test_a_slow_proxy_gets_only_the_newest_state():
    driver = Driver(world("a")).start("a")
    assert [driver.publish(world("a", endpoints=n)) for n in (1, 2, 3)] == [["EDS a"], [], []]
    assert [driver.ack(EDS), driver.ack(EDS)] == [["EDS a"], []]


def test_stuck_clusters_hold_back_neither_endpoints_nor_newer_clusters_nor_routes_for_ever():
    driver = Driver(world("a")).start("a")
    assert driver.publish(world("a", "b")) == ["CDS b"]
    assert driver.publish(world("a", "b", "c", endpoints=1)) == ["EDS a"]
    assert (driver.wait(), driver.now) == (["CDS c"], limits.STUCK_SECONDS)
    assert (driver.wait(), driver.now) == (["RDS r"], limits.ROUTE_PATIENCE_SECONDS)


def test_routes_keep_moving_while_clusters_change_faster_than_they_are_acknowledged():
    driver = Driver(world("a")).start("a")
    driver.publish(world("a", "b"))
    driver.publish(world("a", "b", "c"))
    assert driver.ack(CDS) == ["CDS c", "RDS r"]


def test_rejected_routes_are_not_resent_and_their_old_clusters_stay():
    driver = Driver(world("new", "old")).start("old", "new")
    assert driver.publish(world("new")) == ["RDS r"]
    assert driver.ack(RDS, error="no") == []
    assert driver.session.status(RDS) == (Sync.REJECTED, "no", ("r",))
    assert (driver.wait(), driver.now) == (["CDS -old", "EDS -old"], limits.REMOVAL_LIMIT_SECONDS)
    assert driver.publish(world("new", endpoints=1)) == []


def test_the_listener_that_stays_after_a_rejection_keeps_its_clusters():
    driver = Driver(world("old", "new")).start("old", "new")
    driver.ask(LDS, "*")
    driver.ack(LDS, error="no")
    driver.publish(world("new"))
    assert (driver.wait(), driver.now) == (["CDS -old", "EDS -old"], limits.REMOVAL_LIMIT_SECONDS)


@pytest.mark.parametrize("delta", [True, False])
def test_secrets_that_are_rejected_together_are_offered_one_by_one(delta):
    driver = Driver(snapshot_of({SDS: [resource(SDS, name) for name in "abc"]}), delta)
    assert driver.ask(SDS, "a", "b", "c") == ["SDS a b c"]
    offered = driver.ack(SDS, error="no")
    for _ in "abc":
        offered += driver.ack(SDS, error="no" if offered[-1] == "SDS b" else None)
    assert sorted(offered) == ["SDS a", "SDS b", "SDS c"]
    assert driver.session.status(SDS).rejected == ("b",)


def test_a_stale_nonce_still_changes_the_subscription_and_a_name_asked_for_again_is_answered_again():
    driver = Driver(world("a", "b")).start("a")
    assert driver.ask(EDS, "b", nonce="stale") == ["EDS b"]
    assert driver.ask(EDS, "b", "missing", nonce=driver.nonces[EDS]) == ["EDS b -missing"]
    driver.ask(EDS, unsubscribe=["a"], nonce=driver.nonces[EDS])
    assert driver.publish(world("a", "b", endpoints=1)) == ["EDS b"]


def test_a_reconnecting_proxy_is_sent_its_endpoints_and_otherwise_only_what_changed():
    snapshot = world("same", "changed")
    driver = Driver(snapshot)

    def held(kind, *names, **others):
        return {
            "held_versions": {name: snapshot[kind].get(name).version for name in names} | others,
            "is_resuming": True,
        }

    assert driver.ask(EDS, "same", **held(EDS, "same")) == ["EDS same"]
    assert driver.ask(RDS, "r", **held(RDS, "r")) == []
    assert driver.ask(LDS, **held(LDS, "l", gone="1")) == []
    assert driver.ask(CDS, **held(CDS, "same", changed="1", gone="1")) == ["CDS changed"]
    assert driver.ack(CDS) == ["LDS -gone"]
    driver.ack(LDS)
    assert driver.wait() == ["CDS -gone"]


@pytest.mark.parametrize("delta", [True, False])
def test_a_client_may_ask_for_one_type_or_for_clusters_by_name(delta):
    assert Driver(world("a"), delta).ask(RDS, "r") == ["RDS r"]
    assert Driver(world("a", "b"), delta).ask(CDS, "b") == ["CDS b"]
    assert Driver(world("a", "b"), delta).ask(CDS, "*") == ["CDS a b"]
    assert Driver(world(), delta).ask(CDS) == ["CDS"]
