"""`meshctl check` on policies whose pods have no proxy of ours."""

from tests.support.components import eventually
from tests.support.objects import gateway, manifest, security

RUNNING = {"phase": "Running"}


def lines(site, *manifests):
    eventually(lambda: site.api.succeeds("get", "ap,gw", "--all-namespaces"))
    site.api.apply(*manifests)
    return [line for line in site.meshctl("check").out.splitlines() if "Policy " in line or "policies" in line]


def test_a_policy_on_pods_without_a_sidecar(site):
    site.install()
    site.namespace("bank")
    site.add_pod("vault", "bank", {"app": "vault"}, RUNNING)
    policy = security("AuthorizationPolicy", "deny-all", "bank")
    [line] = lines(site, policy)
    assert line.startswith("FAIL  AuthorizationPolicy bank/deny-all") and "Pod vault" in line and "not labelled" in line
    site.add_pod("teller", "bank", {"meshctl.io/proxy": "sidecar"}, RUNNING)
    [line] = lines(site, policy)
    assert line.startswith("warn  AuthorizationPolicy bank/deny-all") and "Pod vault" in line
    site.delete("Pod", "vault", "bank")
    assert lines(site, policy) == ["ok    security policies select no pod that lacks a proxy (1)"]


def test_a_policy_that_guards_only_istios_pod_of_a_gateway(site):
    def policy(labels):
        return security("AuthorizationPolicy", "office-only", "istio-system", selector={"matchLabels": labels})

    site.install()
    shared, own = {"istio": "ingressgateway"}, {"app": "istio-ingressgateway"}
    spec = {"containers": [{"name": "istio-proxy", "image": "absent"}]}
    site.create(manifest("v1", "Pod", "theirs", "istio-system", labels=shared | own, spec=spec))
    site.add_pod("istiod", "istio-system", {"app": "istiod"}, RUNNING)
    site.add_pod("ours", "istio-system", shared | {"meshctl.io/proxy": "gateway"}, RUNNING)
    failure, left_to_istio = lines(site, gateway("front", namespace="istio-system"), policy(own))
    assert failure.startswith(
        "FAIL  AuthorizationPolicy istio-system/office-only: the policy guards Istio's Pod theirs"
    )
    assert "Gateway istio-system/front" in failure and "Gateway istio-system/front" in site.meshctl("analyze").out
    assert lines(site, policy(shared)) == [left_to_istio] and left_to_istio.startswith("warn")
