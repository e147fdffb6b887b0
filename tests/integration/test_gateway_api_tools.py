"""The tools on a cluster that has the Gateway API's real CRDs, which fill in defaults."""

import json
import sys

import pytest
import yaml

from meshctl.kube import KubeCluster
from tests.support.gateway_objects import NAME_LABEL, api_route, backend, kubernetes_gateway, listener, prefix, rule
from tests.support.objects import manifest, port, service

BOUND = kubernetes_gateway(listener(port=18080), bound_to="ingress.istio-system.svc.cluster.local")
SHOP = api_route("shop", rule("reviews", match=prefix("/reviews")), hostnames=["shop.test"])


@pytest.fixture
def run(gateway_api_mesh):
    def run(*arguments, files=(), kubeconfig=gateway_api_mesh.api.kubeconfig):
        argv = [sys.executable, "-m", "meshctl", *arguments, f"--kubeconfig={kubeconfig}", "-ojson"]
        script = '"$@"; [ $? -lt 2 ]'  # 1 is an answer too.
        return json.loads(
            gateway_api_mesh.network.hub.run("sh", "-c", script, "-", *argv, stdin=yaml.safe_dump_all(files))
        )

    gateway_api_mesh.apply(BOUND, SHOP)
    return run


def test_trace_and_diff_read_a_cluster(run):
    traced = run("trace", "--from", "gateway/edge.istio-system", "http://shop.test:18080/reviews/1")
    assert {outcome["host"] for outcome in traced["outcomes"]} == {"reviews.book.svc.cluster.local"}
    assert not run("diff", "-f-", files=[BOUND, SHOP])["summary"]["differences"]
    shifted = api_route(
        "shop", rule(backend("reviews", weight=3), "legacy", match=prefix("/reviews")), hostnames=["shop.test"]
    )
    [change] = run("diff", "-f-", files=[shifted])["changes"]
    assert (change["before"], change["after"]) == ("reviews:9080 100%", "reviews:9080 75%, legacy:9080 25%")


@pytest.mark.slow
def test_diff_takes_a_managed_gateway_as_the_cluster_has_it(gateway_api_mesh, run):
    own = kubernetes_gateway(name="own", namespace="book")
    front = service("own-meshctl", None, [port("tcp-80", 80)], selector={NAME_LABEL: "own"})
    gateway_api_mesh.apply(front)
    gateway_api_mesh.api.kubectl("apply", "--server-side", "-f-", stdin=yaml.safe_dump(own))  # As Flux does.
    try:
        assert not run("diff", "-f-", files=[own])["summary"]["differences"]
        wider = kubernetes_gateway(listener(), listener("more", 81), name="own", namespace="book")
        report = run("diff", "-f-", files=[wider])
        assert [change["object"]["kind"] for change in report["objects"]] == ["Gateway"]
        texts = "\n".join(change["text"] for change in report["changes"])
        assert "listener 0.0.0.0_81: now takes HTTP" in texts and "now reaches own-meshctl:81" in texts
        assert "own-meshctl:80" not in texts
    finally:
        gateway_api_mesh.api.kubectl("delete", "-f-", stdin=yaml.safe_dump(own))


@pytest.mark.slow
def test_a_user_who_may_not_list_the_kinds_gets_a_note(gateway_api_mesh, run):
    gateway_api_mesh.apply(manifest("v1", "ServiceAccount", "nobody"))
    token = gateway_api_mesh.api.kubectl("create", "token", "nobody", "-n", "book").strip()
    report = run(
        "analyze", "--live", "-", files=[SHOP], kubeconfig=gateway_api_mesh.api.write_kubeconfig("nobody", token)
    )
    assert report["diagnostics"] == []
    assert any("you may not list every Gateway in istio-system" in note for note in report["notes"])


@pytest.mark.slow
def test_a_gateway_stands_for_one_of_its_pods(gateway_api_mesh, run):
    def found():
        return KubeCluster(str(gateway_api_mesh.api.kubeconfig), None).running_pod_of("gateway", "edge", "istio-system")

    assert gateway_api_mesh.network.hub.call(found).name == "gateway"
