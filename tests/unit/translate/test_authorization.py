"""Which policies make up a workload's guard, and what each mistake in one costs."""

import pytest

from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.model.access_rule import AccessRule, Attribute, Condition
from controlplane.model.auth_policy import AuthPolicy
from controlplane.xds.resources import LDS
from tests.support.compiled import Compiled
from tests.support.objects import service
from tests.support.policies import guard_of, policy, rule

NAME = "ns[book]-policy[p]-rule[0]"
EVERYTHING = (AccessRule(NAME),)
ON_PORT_80 = (AccessRule(NAME, operations=((Condition(Attribute.PORT, ("80",)),),)),)
PORT = rule(ports=["80"])


def test_a_policy_applies_in_its_namespace_or_from_the_root():
    compiled = Compiled(
        policy("selected", {}),
        policy("namespace", {}, app=None),
        policy("other-app", {}, app="reviews"),
        policy("two-labels", {}, selector={"matchLabels": {"app": "ratings", "version": "v9"}}),
        policy("elsewhere", {}, namespace="other"),
        policy("root", {}, namespace="istio-system"),
    )
    assert [each.name.split("[")[2] for each in guard_of(compiled).allow] == [
        "namespace]-rule",
        "selected]-rule",
        "root]-rule",
    ]
    assert guard_of(compiled, "third", {"app": "a"}) == AuthPolicy()
    assert compiled.problems() == []


def test_a_policy_for_other_workloads_leaves_listeners_alone():
    compiled = Compiled()
    before = compiled.snapshot()[LDS]
    compiled.apply(policy("p", {}))
    assert compiled.snapshot()[LDS] is before


@pytest.mark.parametrize(
    ("mistake", "field"),
    [
        ({"from": []}, ".from"),
        ({"from": [{}]}, ".from[0].source"),
        ({"from": [{"source": {"principals": []}}]}, ".from[0].source"),
        ({"form": [{"source": {"principals": ["a"]}}]}, ""),
        (rule({"principal": ["a"]}), ""),
        (rule({"ipBlocks": ["10.0.0.1", "10.0.0.0/33"]}), ".from[0].source.ipBlocks[1]"),
        (rule({"notNamespaces": "book"}), ".from[0].source.notNamespaces"),
        (rule({"serviceAccounts": ["*"]}), ".from[0].source.serviceAccounts[0]"),
        (rule(when=("destination.labels[a]", "b")), ".when[0].key"),
        (rule(when=("source.ip", "nowhere")), ".when[0].values"),
        (rule(when={"key": "source.ip"}), ".when[0]"),
        (rule(ports=["80"], paths=["/a/{id}"]), ".to[0].operation.paths[0]"),
        (rule(ports=["80"], paths=["/{**}/{*}"]), ".to[0].operation.paths[0]"),
    ],
)
def test_a_rule_with_a_mistake_allows_nothing_and_denies_more(mistake, field):
    allowing, denying = (Compiled(policy("p", PORT | mistake, action=action)) for action in ("ALLOW", "DENY"))
    assert guard_of(allowing) == AuthPolicy(allow=())
    assert guard_of(denying) == AuthPolicy(deny=ON_PORT_80)
    assert ("InvalidField", f"spec.rules[0]{field}") in allowing.problems()


@pytest.mark.parametrize(
    "spec",
    [
        {"action": "deny"},
        {"action": False},
        {"acton": "DENY"},
        {"provider": {"name": "a"}},
        {"action": "DENY", "rules": "a"},
    ],
)
def test_a_policy_whose_intent_is_unclear_denies_everything(spec):
    compiled = Compiled(policy("p", PORT, **spec))
    assert guard_of(compiled) == AuthPolicy(deny=EVERYTHING)
    assert guard_of(compiled, labels={"app": "reviews"}) == AuthPolicy()
    assert "InvalidField" in dict(compiled.problems())


@pytest.mark.parametrize(
    "target",
    [
        {"selector": "app"},
        {"selector": {"app": "ratings"}},
        {"selector": {"matchLabels": {"app": 1}}},
        {"selector": {"matchLabels": {"app": "rat*"}}},
        {"selector": {"matchLabels": {"app": "a"}}, "targetRef": {"kind": "Service", "name": "a"}},
        {"targetRef": {"kind": "Service"}},
        {"targetRef": {"kind": "Service", "name": "a", "namespace": "other"}},
        {"targetRefs": [{"group": "networking.istio.io", "kind": "ServiceEntry", "name": "a"}]},
        {"targetRefs": {"kind": "Service", "name": "a"}},
    ],
)
def test_a_broken_target_fails_closed_in_its_own_namespace(target):
    allowing, denying = (Compiled(policy("p", PORT, app=None, action=action, **target)) for action in ("ALLOW", "DENY"))
    assert guard_of(allowing) == AuthPolicy(allow=())
    assert guard_of(denying) == AuthPolicy(deny=ON_PORT_80)
    assert guard_of(denying, "other") == AuthPolicy()
    assert allowing.problems()


def test_rules_that_are_outdented_from_the_spec_deny_everything():
    assert guard_of(Compiled(policy("p", action="DENY") | {"rules": [PORT]})) == AuthPolicy(deny=EVERYTHING)


def test_a_reference_to_a_service_fails_closed_on_its_pods():
    compiled = Compiled(policy("p", PORT, app=None, targetRef={"kind": "Service", "name": "ratings"}))
    assert guard_of(compiled) == AuthPolicy()
    compiled.apply(service("ratings", "10.96.0.1"))
    assert guard_of(compiled) == AuthPolicy(allow=())
    assert guard_of(compiled, labels={"app": "reviews"}) == AuthPolicy()
    assert compiled.problems() == [("UnsupportedField", "spec.targetRef")]


def test_a_reference_to_a_gateway_selects_the_pods_labelled_with_its_name():
    reference = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}
    compiled = Compiled(policy("p", PORT, app=None, targetRefs=[reference]))
    assert guard_of(compiled, labels={GATEWAY_NAME_LABEL: "edge"}) == AuthPolicy(allow=ON_PORT_80)
    assert guard_of(compiled) == AuthPolicy()
    assert compiled.problems() == [("MissingGateway", "spec")]


def test_a_dry_run_enforces_nothing_however_broken_unless_the_annotation_is():
    assert guard_of(Compiled(policy("p", PORT, action="?", dry_run="True"))) == AuthPolicy(
        dry_runs=(("DENY", EVERYTHING),)
    )
    assert guard_of(Compiled(policy("p", PORT, dry_run="false"))) == AuthPolicy(allow=ON_PORT_80)
    compiled = Compiled(policy("p", PORT, dry_run="yes"))
    assert guard_of(compiled) == AuthPolicy(allow=())
    assert compiled.problems() == [("InvalidField", "metadata.annotations.istio.io/dry-run")]


@pytest.mark.parametrize(
    "written", [rule({"principals": ["spiffe://a"]}), rule(paths=["/a/*/b"]), rule(paths=["a"]), rule(methods=["get"])]
)
def test_a_valid_value_that_is_unlikely_to_match_is_reported(written):
    compiled = Compiled(policy("p", written))
    assert [code for code, _ in compiled.problems()] == ["NoEffect"]
    assert len(guard_of(compiled).allow) == 1
