"""From edits and proxies' answers to conditions, with the real compiler and sessions and a clock that tests move."""

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from controlplane.config import keys
from controlplane.config.kubernetes.reported import PROGRAMMED
from controlplane.model.proxy import Proxy
from controlplane.status.conditions import LIVE, StoredStatus
from controlplane.status.proxy_acks import CONNECTING_SECONDS
from controlplane.status.replicas import MAX_RECORD_BYTES, UNREPORTED, Lag, ReplicaRecord, decode, encode, tag
from controlplane.status.tracker import AGREEMENT_SECONDS
from controlplane.xds.resources import CDS
from tests.support.compiled import GATEWAY, SIDECAR
from tests.support.objects import destination_rule, gateway, route, virtual_service
from tests.support.status import Replica


@pytest.fixture
def replica():
    return Replica()


def slow(name, **more):
    return virtual_service(name, route(name, timeout="9s"), **more)


def test_only_the_proxies_that_an_object_affects_are_awaited(replica):
    inside, _ = replica.connect(SIDECAR), replica.connect(Proxy("outsider", "other", ("10.244.0.12",)))
    replica.connect(GATEWAY)
    key = replica.apply(slow("reviews", exportTo=["."]))
    assert replica.programmed(key).startswith("client.book has not acknowledged")
    inside.answer()
    assert replica.programmed(key) is True


def test_an_edit_that_changes_nothing_still_awaits_the_one_before(replica):
    replica.connect(SIDECAR)
    replica.apply(slow("reviews"))
    assert replica.programmed(replica.apply(slow("reviews"))) == "client.book has not acknowledged RDS"


def test_a_long_list_of_proxies_is_cut_short(replica):
    for number in range(10, 25):
        replica.connect(Proxy(f"pod-{number}", "book", (f"10.244.0.{number}",)))
    lines = replica.programmed(replica.apply(slow("reviews"))).split("\n")
    assert lines[9:] == ["pod-19.book has not acknowledged RDS", "and 5 more; see meshctl proxy-status"]


def test_an_object_is_awaited_again_when_what_it_lacked_arrives(replica):
    edge = replica.connect(GATEWAY)
    key = replica.apply(virtual_service("edge", route("reviews"), hosts=["shop.test"], gateways=["front"]))
    assert [each.reason for each in replica.conditions(key)] == ["Accepted", "MissingGateway", "Programmed"]
    replica.apply(gateway("front"))
    assert [each.reason for each in replica.conditions(key)] == ["Accepted", "ResolvedRefs", "Pending"]
    edge.answer()
    assert replica.programmed(key) is True


def test_a_proxy_that_never_takes_its_first_config_holds_up_what_is_in_it(replica):
    used, unused = replica.apply(slow("reviews")), replica.apply(gateway("front"))
    replica.connect(SIDECAR, answers=False)
    replica.now += CONNECTING_SECONDS
    assert replica.programmed(used).startswith("client.book has not acknowledged CDS")
    assert replica.programmed(unused) is True


def test_a_new_proxys_rejection_is_laid_on_the_object_whose_host_it_names(replica):
    guilty, innocent = (
        replica.apply(destination_rule("reviews", "v1")),
        replica.apply(destination_rule("ratings", "v1")),
    )
    assert replica.programmed(guilty) is True
    reason = "outbound|9080|v1|reviews.book.svc.cluster.local: no"
    replica.connect(SIDECAR, answers=False).answer(CDS, reason)
    assert replica.programmed(guilty) == f"client.book rejected CDS: {reason}"
    assert replica.programmed(innocent) is True


def test_every_replica_must_have_seen_the_edit_and_have_nothing_against_it(replica):
    key = replica.apply(slow("reviews"))
    unreported = "the replica other has not reported on it"
    assert replica.programmed(key, ReplicaRecord("other", {key.kind: 0})) == unreported
    assert replica.programmed(key, ReplicaRecord("other", {key.kind: 1}, {tag(key): UNREPORTED})) == unreported
    assert replica.programmed(key, ReplicaRecord("other", {key.kind: 1}, {tag(key): Lag(1, ("far",))})) == "far"
    assert replica.programmed(key, ReplicaRecord("other", {key.kind: 1})) is True


def test_a_replica_that_has_yet_to_see_what_an_object_refers_to_cannot_vouch_for_it(replica):
    key = replica.apply(virtual_service("edge", route("reviews"), hosts=["shop.test"], gateways=["front"]))
    assert replica.programmed(key) is True
    behind = decode(encode(replace(replica.record, replica="other"), "beat"))
    replica.apply(gateway("front"))
    assert replica.programmed(key, behind) == "the replica other has not reported on it"
    assert replica.programmed(key, replica.record) is True
    replica.now += AGREEMENT_SECONDS
    assert replica.programmed(key, behind) is True


def test_an_object_that_the_compiler_is_not_given_gets_no_conditions(replica):
    assert replica.conditions(replica.apply(slow("reviews"), is_compiled=False)) == ()


@pytest.mark.parametrize("count", [3, 2_000, 20_000])
def test_a_record_of_any_size_fits_and_never_vouches_for_an_object_that_lags(count):
    lags = {tag(keys.SIDECAR.key("book", str(n))): Lag(1, (f"pod-{n}.book",)) for n in range(count)}
    text = encode(record := ReplicaRecord("own", {"Sidecar": 7}, lags), "beat")
    assert len(text) <= MAX_RECORD_BYTES
    expected = {
        3: record,
        2_000: ReplicaRecord("own", record.seen, dict.fromkeys(lags, UNREPORTED)),
        20_000: ReplicaRecord("own"),
    }
    assert decode(text) == expected[count]
    assert decode(text[:-1]).seen == {}


def patch(status, ours=(LIVE,), generation=2):
    return StoredStatus(status).patch(ours, generation)


WRITTEN = to_builtins(LIVE) | {"observedGeneration": 2, "lastTransitionTime": "then"}


def test_a_status_is_written_only_if_it_differs_and_keeps_its_time_while_it_stays_true():
    assert patch({"conditions": [WRITTEN]}) is None
    assert patch({"conditions": [WRITTEN]}, generation=3) == {"conditions": [WRITTEN | {"observedGeneration": 3}]}
    assert patch({"conditions": [WRITTEN, {"type": "Healthy"}]}, ours=()) == {"conditions": [{"type": "Healthy"}]}
    assert patch(None, ours=()) is None


@pytest.mark.parametrize("status", [None, 5, {"conditions": "x"}, {"conditions": [None, {"type": []}]}])
def test_any_status_can_be_added_to(status):
    assert StoredStatus(patch(status)).get(PROGRAMMED, 2) == LIVE


def test_where_the_crd_drops_a_conditions_generation_the_status_has_one():
    pruned = {"conditions": [to_builtins(LIVE)]}
    assert patch(pruned)["observedGeneration"] == 2
    assert patch(pruned | {"observedGeneration": 2}) is None
