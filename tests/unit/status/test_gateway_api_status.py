"""The Gateway API's status, from edits and proxies' answers. Patches are merged into the manifests in place."""

import pytest
from msgspec.structs import replace

from controlplane.config.gatewayapi.features import FEATURES, ClassDefinition, is_supported
from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.config.kinds import kind_of
from controlplane.model.proxy import Proxy
from controlplane.sources.stored import stored
from controlplane.status.tracker import GATEWAY_SECONDS, PATIENCE_SECONDS
from controlplane.xds.resources import RDS
from tests.support.compiled import SIDECAR, parsed
from tests.support.gateway_objects import (
    api_object,
    api_route,
    backend,
    kubernetes_gateway,
    listener,
    listener_set,
    parent,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.objects import pod, port, service
from tests.support.status import Replica
from tests.support.work import steps

LABELS = {"app": "edge", "meshctl.io/proxy": "gateway"}
EDGE = Proxy("edge", "istio-system", ("10.244.0.61",), True, frozenset(LABELS.items()))
LONG_AGO = "2001-01-01T00:00:00Z"
CLASSES = {"ours": CONTROLLER, "theirs": "other.test/c"}
AUDITED = {"type": "other.test/Audited", "status": "True", "reason": "Yes", "message": ""}


class Cluster(Replica):
    def __init__(self):
        super().__init__()
        self.apply(service("front", "10.96.0.61", [port("http", 80)], "istio-system", selector={"app": "edge"}))
        self.apply(pod("edge", EDGE.addresses, LABELS, "istio-system"))
        self.edge = self.connect(EDGE)

    def write(self, manifest):
        """Returns whether there was anything to write."""
        key = parsed(manifest).key
        if patch := self.tracker.patch(key, self.now):
            merged = manifest.get("status", {}) | patch.body["status"]
            self.set_status(manifest, {name: value for name, value in merged.items() if value is not None})
        return bool(patch)

    def set_status(self, manifest, status):
        manifest["status"], key = status, parsed(manifest).key
        self.tracker.observe(key, stored(kind_of(key), "", manifest), self.now)

    def settle(self, manifest, *others):
        """The status, once there has been time to write it."""
        for _ in range(4):
            self.collect_acks(*others)
            self.write(manifest)
        return manifest.get("status")

    def live(self, *manifests):
        for manifest in manifests:
            self.apply(manifest)
        self.edge.answer()
        return [self.settle(manifest) for manifest in manifests]


@pytest.fixture
def cluster():
    return Cluster()


def front(*listeners, **spec):
    return kubernetes_gateway(*listeners, bound_to="front.istio-system.svc.cluster.local", **spec)


def condition(place, name):
    return next(each for each in place["conditions"] if each["type"] == name)


def reason(place, name="Programmed"):
    return condition(place, name)["reason"]


def parent_reasons(route):
    return [reason(entry, "meshctl.io/Programmed") for entry in route["status"]["parents"]]


def test_a_route_says_at_once_that_it_is_accepted_and_later_that_it_is_live(cluster):
    cluster.live(front())
    cluster.apply(route := api_route("shop", rule("reviews")))
    assert cluster.write(route) and parent_reasons(route) == ["Pending"]
    assert reason(route["status"]["parents"][0], "Accepted") == "Accepted"
    cluster.collect_acks()
    assert not cluster.write(route)
    [entry] = cluster.settle(route)["parents"]
    assert condition(entry, "meshctl.io/Programmed")["message"].startswith("edge.istio-system has not acknowledged")
    cluster.edge.answer()
    cluster.settle(route)
    assert parent_reasons(route) == ["Programmed"] and not cluster.write(route)


def test_nothing_is_said_of_a_generation_that_is_not_compiled(cluster):
    cluster.live(front(), route := api_route("shop", rule("reviews")))
    cluster.apply(route, is_compiled=False)
    assert not cluster.write(route)


def test_a_gateway_and_its_listeners_wait_for_proxies_but_not_for_those_of_a_route(cluster):
    cluster.apply(gateway := front(allowedListeners={"namespaces": {"from": "All"}}))
    assert not cluster.write(gateway)
    status = cluster.settle(gateway)
    assert (reason(status), reason(status["listeners"][0])) == ("Pending", "Pending")
    cluster.edge.answer()
    assert reason(cluster.settle(gateway)) == "Programmed"

    cluster.apply(api_route("shop", rule("reviews")))
    cluster.apply(listener_set("more", listener("other", hostname="other.test")))
    status = cluster.settle(gateway)
    assert (reason(status), status["listeners"][0]["attachedRoutes"]) == ("Programmed", 1)
    assert status["attachedListenerSets"] == 1


def test_a_listener_set_waits_for_proxies(cluster):
    cluster.live(front(allowedListeners={"namespaces": {"from": "All"}}))
    cluster.apply(
        service("front", "10.96.0.61", [port("a", 80), port("b", 81)], "istio-system", selector={"app": "edge"})
    )
    cluster.edge.answer()
    cluster.apply(more := listener_set("more", listener("other", 81)))
    assert reason(cluster.settle(more)) == "Pending"
    cluster.edge.answer()
    status = cluster.settle(more)
    assert (reason(status), reason(status["listeners"][0])) == ("Programmed", "Programmed")


@pytest.mark.parametrize("missing", ["Gateway", "ReferenceGrant", "Service"])
def test_a_route_is_awaited_again_when_what_it_lacked_arrives(cluster, missing):
    needed = [
        front(),
        reference_grant("other", "HTTPRoute", "book", "Service"),
        service("far", "10.96.0.40", namespace="other"),
    ]
    route = api_route("shop", rule(backend("far", namespace="other")))
    for manifest in sorted([route, *needed], key=lambda each: each["kind"] == missing):
        cluster.edge.answer()
        cluster.settle(route)
        behind = replace(cluster.record, replica="other")
        cluster.apply(manifest)
    assert reason(cluster.settle(route)["parents"][0], "ResolvedRefs") == "ResolvedRefs"
    assert parent_reasons(route) == ["Pending"]
    cluster.edge.answer()
    [entry] = cluster.settle(route, behind)["parents"]
    assert condition(entry, "meshctl.io/Programmed")["message"] == "the replica other has not reported on it"
    cluster.settle(route)
    assert parent_reasons(route) == ["Programmed"]


def test_a_parent_that_has_the_route_stays_live_while_another_fetches_it(cluster):
    sidecar = cluster.connect(SIDECAR)
    cluster.apply(route := api_route("shop", rule("ratings"), parents=[service_parent("reviews"), parent()]))
    sidecar.answer()
    cluster.settle(route)
    cluster.apply(front())
    cluster.settle(route)
    assert parent_reasons(route) == ["Programmed", "Pending"]


def test_a_rejection_is_laid_on_the_route(cluster):
    cluster.live(front())
    cluster.apply(route := api_route("shop", rule("reviews")))
    cluster.edge.answer(RDS, "no")
    cluster.settle(route)
    assert parent_reasons(route) == ["Rejected"]


def test_a_burst_of_routes_costs_their_gateway_few_writes(cluster):
    cluster.live(gateway := front())
    written = []
    for number in range(5):
        cluster.apply(api_route(f"shop-{number}", rule("reviews")))
        written.append(cluster.write(gateway))
    assert written == [True, False, False, False, False]
    cluster.tracker.take_dirty()
    cluster.now += GATEWAY_SECONDS
    cluster.tracker.learn([cluster.record], cluster.now)
    assert parsed(gateway).key in cluster.tracker.take_dirty() and cluster.write(gateway)
    assert gateway["status"]["listeners"][0]["attachedRoutes"] == 5


def test_what_others_wrote_stays_in_any_order_and_leaves_us_the_room_that_there_is(cluster):
    route = api_route("shop", rule("reviews"), parents=[parent(), parent(sectionName="http")])
    cluster.live(front(), route)
    first, _ = route["status"]["parents"]
    theirs = [first | {"controllerName": f"other.test/c{number}"} for number in range(31)]
    many = [AUDITED | {"type": f"other.test/A{number}"} for number in range(6)]
    cluster.set_status(route, {"parents": [*theirs, first | {"conditions": many}]})
    *kept, ours = cluster.settle(route)["parents"]
    assert kept == theirs and ours["conditions"][2:] == many
    assert [each["type"] for each in ours["conditions"][:2]] == ["Accepted", "ResolvedRefs"]
    cluster.set_status(route, {"parents": [ours | {"conditions": ours["conditions"][::-1]}, *theirs]})
    assert not cluster.write(route)


def test_a_condition_keeps_its_time_while_its_status_stays(cluster):
    [status] = cluster.live(gateway := front())
    for each in (*status["conditions"], *status["listeners"][0]["conditions"]):
        each["lastTransitionTime"] = LONG_AGO
    gateway["spec"]["listeners"][0]["hostname"] = "shop.test"
    [status] = cluster.live(gateway)
    conditions = (*status["conditions"], *status["listeners"][0]["conditions"])
    said = {(each["lastTransitionTime"], each["observedGeneration"]) for each in conditions}
    assert said == {(LONG_AGO, gateway["metadata"]["generation"])}


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_what_we_said_goes_when_an_object_stops_being_ours(cluster, is_taken_over):
    status, _ = cluster.live(gateway := front(), route := api_route("shop", rule("reviews")))
    gateway["spec"]["gatewayClassName"] = "other"
    if is_taken_over:
        condition(status, "Accepted")["message"] = "Resource accepted"
    cluster.apply(gateway)
    assert cluster.settle(route) == {"parents": []}
    if is_taken_over:
        assert cluster.settle(gateway) is status
    else:
        assert [*cluster.settle(gateway)] == ["conditions"]
        assert [each["status"] for each in gateway["status"]["conditions"]] == ["Unknown", "Unknown"]
    assert not cluster.write(gateway) and not cluster.write(route)


def test_a_field_that_an_older_crd_drops_is_no_reason_to_write(cluster):
    [status] = cluster.live(gateway := front())
    del status["attachedListenerSets"]
    cluster.set_status(gateway, status)
    cluster.now += PATIENCE_SECONDS
    assert not cluster.write(gateway)


@pytest.mark.parametrize(
    ("definition", "reasons", "has_features"),
    [
        (ClassDefinition("v1.6.3", True), ["Accepted", "SupportedVersion"], True),
        (ClassDefinition("v1.1.0", False), ["Accepted", "SupportedVersion"], False),
        (ClassDefinition("v1.60.0", True), ["Accepted", "UnsupportedVersion"], True),
        (ClassDefinition(), ["Accepted"], False),
    ],
)
def test_a_class_says_what_its_crd_has_room_for(cluster, definition, reasons, has_features):
    ours, theirs = (api_object("GatewayClass", name, None, controllerName=by) for name, by in CLASSES.items())
    assert cluster.live(ours, theirs) == [None, None]
    cluster.tracker.define_classes(definition)
    status = cluster.settle(ours)
    assert [each["reason"] for each in status["conditions"]] == reasons
    assert ("supportedFeatures" in status) == has_features and cluster.settle(theirs) is None


def test_features_are_sorted_and_fit():
    assert list(FEATURES) == sorted(set(FEATURES)) and len(FEATURES) <= 64
    assert not any(map(is_supported, ["", "v0.8.1", "latest"]))


def test_the_status_of_one_more_route_costs_the_same_however_many_there_are():
    def cost(count):
        cluster = Cluster()
        cluster.live(gateway := front())
        for number in range(count):
            cluster.apply(api_route(f"shop-{number}", rule("reviews"), hostnames=[f"{number}.test"]))
        cluster.edge.answer()
        cluster.settle(gateway)
        cluster.tracker.take_dirty()
        route = api_route("more", rule("reviews"), hostnames=["more.test"])
        route["metadata"] |= {"generation": 1, "resourceVersion": "1"}
        cluster.set_status(route, {})
        result = cluster.compiled.apply(route)
        cluster.edge.answer()

        def report():
            cluster.tracker.committed(result, cluster.now)
            cluster.collect_acks()
            assert [bool(cluster.tracker.patch(key, cluster.now)) for key in cluster.tracker.take_dirty()] == [True] * 2

        return steps(report)

    assert cost(100) < 1.1 * cost(10)
