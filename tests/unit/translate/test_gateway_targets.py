"""The pods that enforce a policy whose target is a Gateway, and what is said when there are none."""

import pytest

from tests.support.compiled import Compiled
from tests.support.gateway_objects import GROUP, NAME_LABEL, kubernetes_gateway
from tests.support.objects import pod, rate_limit, security, service
from tests.support.policies import guard_of, policy
from tests.support.telemetry import telemetry

TARGET = {"targetRefs": [{"group": GROUP, "kind": "Gateway", "name": "edge"}]}
LABELS = {"app": "front", "meshctl.io/proxy": "gateway"}
BOUND = [kubernetes_gateway(namespace="book", bound_to="front"), service("front")]
LIMIT = rate_limit("p", None, requests=1, **TARGET)
POLICIES = [
    policy("p", {}, app=None, **TARGET),
    security("RequestAuthentication", "p", **TARGET),
    telemetry("p", **TARGET),
    LIMIT,
]


def test_a_policy_follows_its_gateway_to_the_pods_that_it_binds_to():
    def is_limited(namespace="book", labels=LABELS):
        return bool(guard_of(compiled, namespace, labels).request_limits)

    compiled = Compiled(LIMIT, service("front", namespace="other"))
    assert is_limited(labels={NAME_LABEL: "edge"}) and not is_limited()
    compiled.apply(*BOUND)
    assert is_limited() and is_limited(labels=LABELS | {NAME_LABEL: "another"})
    assert not (is_limited("other") or is_limited(labels={"app": "back"}))
    compiled.apply(service("front", selector={"app": "back"}))
    assert is_limited(labels={"app": "back"}) and not is_limited()


@pytest.mark.parametrize("written", POLICIES, ids=lambda written: written["kind"])
def test_a_missing_gateway_is_told_from_one_without_pods(written):
    def codes():
        found = (located.diagnostic for located in compiled.compiler.diagnostics())
        return [diagnostic.code for diagnostic in found if diagnostic.subject.name == "p"]

    compiled = Compiled(written, derives_endpoints=False)
    assert codes() == ["MissingGateway"]
    compiled.apply(kubernetes_gateway(namespace="book"))
    assert codes() == ["NoPods"]
    compiled.apply(*BOUND)
    assert codes() == ["NoPods"]
    compiled.apply(pod("front", "10.244.0.9", LABELS))
    assert codes() == []


def test_a_bound_pod_without_our_proxy_is_reported():
    bare = pod("front", "10.244.0.9", {"app": "front"})
    bare["metadata"]["uid"] = "of-a-cluster"
    compiled = Compiled(POLICIES[0], *BOUND, bare, derives_endpoints=False)
    assert [found.code for found in compiled.diagnostics() if found.subject.name == "p"] == ["NoProxy"]


def test_files_need_not_hold_the_pods_that_a_gateway_will_get():
    assert list(Compiled(LIMIT, kubernetes_gateway(namespace="book")).compiler.diagnostics()) == []
