import itertools
import random

import pytest

from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.pipeline.hold import HOLD_SECONDS, Hold
from tests.support.compiled import Compiled, contents, parsed
from tests.support.objects import destination_rule, istio, route, service, to, virtual_service

SERVICES = (service("reviews", "10.96.0.20"), service("ratings", "10.96.0.30"))
REVIEWS = "reviews.book.svc.cluster.local"


def pinned(subset, host="reviews", name=None, **more):
    return virtual_service(name or host, route(host, subset), **more)


def over_tcp(subset):
    return istio("VirtualService", "reviews", hosts=["reviews"], tcp=[{"route": [to("reviews", subset)]}])


def delegating(name):
    return virtual_service("reviews", {"delegate": {"name": name}})


def delegate(name, subset=None):
    return pinned(subset, name=name, hosts=[])


def deleted(manifest):
    return {"deleted": manifest}


class Driver:
    """Each call returns the objects that took effect, as `vs/NAME` and `dr/NAME`."""

    def __init__(self, *manifests):
        self.hold, self.compiled, self.now, self.objects = Hold(CompilerSettings(True)), Compiled(), 0, {}
        assert len(self.apply(*SERVICES, *manifests)) == len(SERVICES) + len(manifests)
        self.hold.open()

    def apply(self, *manifests):
        changes = {}
        for each in manifests:
            key = parsed(each.get("deleted", each)).key
            self.objects[key] = None if "deleted" in each else each
            changes[key] = self.objects[key] and parsed(each)
        admitted = self.hold.admit(changes, self.now)
        self.compiled.compiler.stage(admitted)
        self.compiled.compiler.commit()
        return {f"{''.join(filter(str.isupper, key.kind)).lower()}/{key.name}" for key in admitted}

    def wait(self):
        self.now = self.hold.deadline
        return self.apply()

    def lacks_a_subset(self):
        return any(code in ("MissingSubset", "MissingDelegate") for code, _ in self.compiled.problems())


ON_V1 = (destination_rule("reviews", "v1"), pinned("v1"))
WILDCARD = destination_rule("all", "v1", host="*.book.svc.cluster.local")
ELSEWHERE = destination_rule("theirs", "v2", host=REVIEWS, namespace="other")
ENTRY = istio("ServiceEntry", "api", hosts=["api.test"], ports=[{"name": "http", "number": 80}], resolution="DNS")
CHANGES = {
    "add a subset": (ON_V1, [destination_rule("reviews", "v1", "v2"), pinned("v2")]),
    "delete a subset": ([destination_rule("reviews", "v1", "v2"), pinned("v2")], ON_V1),
    "swap": (ON_V1, [destination_rule("reviews", "v2"), pinned("v2")]),
    "swap for TCP": ([ON_V1[0], over_tcp("v1")], [destination_rule("reviews", "v2"), over_tcp("v2")]),
    "swap for a ServiceEntry": (
        [ENTRY, destination_rule("api", "v1", host="api.test"), pinned("v1", "api.test")],
        [destination_rule("api", "v2", host="api.test"), pinned("v2", "api.test")],
    ),
    "add both objects": ([], ON_V1),
    "delete both objects": (ON_V1, list(map(deleted, ON_V1))),
    "delete the rule": (ON_V1, [deleted(ON_V1[0]), pinned(None)]),
    "rename the rule": (ON_V1, [deleted(ON_V1[0]), destination_rule("renamed", "v1", host="reviews")]),
    "hide the rule": (
        ON_V1,
        [destination_rule("reviews", "v1", exportTo=["."]), pinned("v1", exportTo=["."])],
    ),
    "swap under a wildcard": (
        [WILDCARD, pinned("v1"), pinned("v1", "ratings")],
        [destination_rule("all", "v2", host="*.book.svc.cluster.local"), pinned("v2"), pinned("v2", "ratings")],
    ),
    "outrank a wildcard": ([WILDCARD, pinned("v1")], [destination_rule("reviews", "v2"), pinned("v2")]),
    "a subset that only another namespace has": ([ELSEWHERE], [destination_rule("reviews", "v2"), pinned("v2")]),
    "add a delegate": (ON_V1, [delegating("new"), delegate("new")]),
    "delete a delegate": ([delegating("old"), delegate("old")], [pinned(None), deleted(delegate("old"))]),
    "swap a delegate and its subset": (
        [ON_V1[0], delegating("old"), delegate("old", "v1")],
        [destination_rule("reviews", "v2"), delegating("new"), delegate("new", "v2"), deleted(delegate("old"))],
    ),
    "swap with two users": (
        [*ON_V1, pinned("v1", name="ratings")],
        [destination_rule("reviews", "v2"), pinned("v2"), pinned("v2", name="ratings")],
    ),
    "swap two hosts of one VirtualService": (
        [
            destination_rule("reviews", "v1"),
            destination_rule("ratings", "v1"),
            virtual_service("both", route("reviews", "v1"), route("ratings", "v1"), hosts=["reviews", "ratings"]),
        ],
        [
            destination_rule("reviews", "v2"),
            destination_rule("ratings", "v2"),
            virtual_service("both", route("reviews", "v2"), route("ratings", "v2"), hosts=["reviews", "ratings"]),
        ],
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_in_any_order_no_route_loses_its_subset_and_the_last_part_ends_the_hold(name):
    before, edits = CHANGES[name]
    was_held = False
    for order in itertools.permutations(edits):
        driver = Driver(*before)
        for edit in order:
            driver.apply(edit)
            was_held |= bool(driver.hold.held)
            assert not driver.lacks_a_subset()
        assert driver.hold.deadline is None
    assert was_held
    assert len(Driver(*before).apply(*edits)) == len(edits)


@pytest.mark.parametrize("limit", [{"exportTo": ["."]}, {"workloadSelector": {"matchLabels": {"app": "client"}}}])
def test_a_swap_is_one_change_even_if_only_some_proxies_have_either_subset(limit):
    for first, second in itertools.permutations([destination_rule("reviews", "v2", **limit), pinned("v2")]):
        driver = Driver(destination_rule("reviews", "v1", **limit), pinned("v1"))
        assert (driver.apply(first), driver.apply(second)) == (set(), {"dr/reviews", "vs/reviews"})


@pytest.mark.parametrize("edit", [pinned("v2"), destination_rule("reviews", "v2"), deleted(ON_V1[0])])
def test_half_a_change_takes_effect_in_the_end_however_often_it_is_repeated(edit):
    driver = Driver(*ON_V1)
    assert driver.apply(edit) == set()
    driver.now = HOLD_SECONDS - 0.1
    assert driver.apply(edit) == set()
    assert len(driver.wait()) == 1
    assert (driver.now, driver.hold.deadline, driver.lacks_a_subset()) == (HOLD_SECONDS, None, True)


def test_a_rule_that_takes_a_subset_from_one_namespace_is_held():
    assert Driver(*ON_V1).apply(ELSEWHERE) == set()


def test_nothing_else_waits_for_a_held_edit():
    driver = Driver(*ON_V1, destination_rule("ratings", "v1"), pinned("v1", "ratings"))
    assert driver.apply(destination_rule("reviews", "v2"), service("details", "10.96.0.40")) == {"s/details"}
    assert driver.apply(pinned("v2", "ratings")) == set()
    assert driver.apply(destination_rule("ratings", "v2")) == {"vs/ratings", "dr/ratings"}
    assert driver.apply(virtual_service("reviews", route("reviews", "v1", timeout="1s"))) == {"vs/reviews"}
    assert driver.apply(destination_rule("more", "v3", host="reviews")) == {"dr/more"}
    assert driver.wait() == {"dr/reviews"}


def test_taking_an_edit_back_ends_its_hold():
    driver = Driver(*ON_V1)
    assert [driver.apply(pinned("v2")), driver.apply(pinned("v1"))] == [set(), {"vs/reviews"}]
    assert driver.hold.deadline is None


def test_a_route_that_fails_already_is_no_reason_to_wait():
    driver = Driver(pinned("v9"))
    assert driver.apply(virtual_service("reviews", route("reviews", "v9", timeout="1s"))) == {"vs/reviews"}
    assert driver.apply(destination_rule("reviews", "v1")) == {"dr/reviews"}
    assert driver.apply(pinned("v1", "nowhere")) == {"vs/nowhere"}


@pytest.mark.parametrize("seed", range(10))
def test_after_any_history_nothing_is_held_for_long_and_the_output_is_a_fresh_compile(seed):
    choose, driver, waiting_since = random.Random(seed), Driver(), {}
    driver.compiled.snapshot()

    def edit():
        host, subsets = choose.choice(["reviews", "ratings"]), choose.sample(["v1", "v2", "v3"], choose.randint(1, 2))
        rule = destination_rule(choose.choice("ab"), *subsets, host=choose.choice([host, "*.local"]))
        manifest = choose.choice([rule, pinned(subsets[0], host, choose.choice(["reviews", "ratings"]))])
        return deleted(manifest) if choose.random() < 0.2 else manifest

    for _ in range(60):
        driver.now += choose.random()
        driver.apply(*(edit() for _ in range(choose.randint(0, 3))))
        waiting_since = {key: waiting_since.get(key, driver.now) for key in driver.hold.held}
        assert all(driver.now - since < HOLD_SECONDS for since in waiting_since.values())
    while driver.hold.held:
        driver.wait()
    fresh = Compiled(*filter(None, driver.objects.values()))
    assert contents(driver.compiled.snapshot()) == contents(fresh.snapshot())
