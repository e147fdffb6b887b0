"""Hints that list what exists: what they show, what they keep to themselves, and what they cost."""

import pytest

from tests.support.compiled import Compiled
from tests.support.findings import BASE, SIDECAR, V1, rules, said
from tests.support.objects import (
    annotated,
    destination_rule,
    gateway,
    host_rule,
    ingress,
    ingress_class,
    manifest,
    path,
    pod,
    route,
    service,
    service_entry,
    virtual_service,
)
from tests.support.policies import policy, rule

A = "a.book.svc.cluster.local"
MANY = [service(f"s{number:03}") for number in range(200)]


def entry(host, **more):
    return service_entry(host.partition(".")[0], host, resolution="DNS", **more)


@pytest.mark.parametrize(
    ("objects", "hint"),
    [
        ([rules(route("a", "canary"))], "add the subset to a DestinationRule for the host; its subsets are v1"),
        ([rules(route("lgeacy"))], "did you mean legacy? The Services in book are legacy, a, web"),
        ([rules(route("xeviews")), service("reviews"), *MANY], "did you mean reviews?"),
        ([rules(route("reviewx")), service("reviews"), *MANY], "did you mean reviews?"),
        ([rules(route("stock")), service("stock", namespace="shop")], "did you mean stock.shop.svc.cluster.local?"),
        ([rules(route("pay.test")), entry("api.example")], "add a ServiceEntry; those that exist are for api.example"),
        (
            [ingress_class("mesh", "meshctl.io/envoy"), ingress("x", host_rule("x.test", path("/", "webb")))],
            "mean web?",
        ),
        ([policy("x", app="wbe")], "did you mean app=web? The pods in book have app=web, app=a, app=legacy"),
        ([policy("x", app=None, selector={"matchLabels": {"tier": "db"}})], "the pods in book have app="),
        ([destination_rule("a", "canary")], "its endpoints have version=v1"),
        ([gateway("x", selector={"istio": "ingress-gateway"})], "did you mean istio=ingressgateway?"),
        ([rules(route("a"), gateways=["back"])], "the Gateways in book are front"),
    ],
)
def test_a_hint_lists_what_exists(objects, hint):
    [found] = said(*objects)
    assert hint in found.hint


def test_a_list_is_short():
    [found] = said(rules(route("s100x")), *MANY)
    assert found.hint.startswith("did you mean s100? The Services in book are s100, ")
    assert (found.hint.count(","), found.hint[-9:]) == (4, " and more")


def test_a_hint_shows_nothing_that_is_private_to_another_namespace():
    private = [
        annotated(service("hidden", namespace="team"), {"networking.istio.io/exportTo": "."}),
        entry("hidden.test", namespace="team", exportTo=["."]),
        pod("hidden", "10.0.0.9", {"app": "open", "version": "hidden", **SIDECAR}, "team"),
        service("open", namespace="team"),
        gateway("hidden", namespace="team"),
        *(manifest("v1", "Namespace", name, None) for name in ("book", "hidden")),
    ]
    probes = [
        rules(route("hiddem.team.svc.cluster.local"), gateways=["mesh", "team/hiddem"]),
        virtual_service("web", route("hiddem.test")),
        destination_rule("open", "hiddem", host="open.team.svc.cluster.local"),
        policy("x", rule({"namespaces": ["hiddem"]}), app=None, selector={"matchLabels": {"version": "hiddem"}}),
        gateway("x", selector={"version": "hiddem"}),
    ]
    found = [each for each in said(*private, *probes) if "hiddem" in each.message]
    assert len(found) == 7
    assert not [each.hint for each in found if "hidden" in each.hint]


def test_a_new_hint_is_no_new_problem():
    compiled = Compiled(*BASE, rules(route("stock")))
    result = compiled.apply(service("stocks"))
    assert (result.appeared, result.cleared, [key.name for key in result.reworded]) == ([], [], ["a"])
    assert "did you mean stocks?" in compiled.diagnostics()[0].hint


def test_pods_and_services_come_and_go_without_running_the_checks_that_list_them():
    def runs(count):
        missing = [virtual_service(f"r{n}", route("s100x"), hosts=[A], exportTo=[f"n{n}"]) for n in range(count)]
        missing += [policy(f"p{n}", app=f"gone-{n}") for n in range(count)]
        compiled = Compiled(*BASE, *MANY, *missing)
        before = compiled.compiler.db.runs
        compiled.apply(pod("a-2", "10.0.0.9", V1 | {"pod-template-hash": "new"}))
        compiled.apply(service("s1500"))
        return compiled.compiler.db.runs - before

    assert runs(1) == runs(30)
