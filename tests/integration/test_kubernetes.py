"""`kubectl apply` on a real API server steers requests through real Envoys."""

import asyncio
import json
import signal

import pytest
import yaml

from controlplane.config.keys import NAMESPACE, GroupKind
from controlplane.config.kinds import KINDS, Kind, kind_of
from controlplane.kube.client import KubeClient
from controlplane.sources.kubernetes import KubernetesSource
from meshctl.errors import CommandError
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.objects import destination_rule, gateway, route, virtual_service
from tests.support.plain_mesh import BOTH, URL
from tests.support.secure_mesh import MANIFESTS


def pin(version, api_version="v1"):
    rules = destination_rule("reviews", "v1", "v2"), virtual_service("reviews", route("reviews", version))
    return [each | {"apiVersion": f"networking.istio.io/{api_version}"} for each in rules]


def await_pods(cluster, *names):
    eventually(lambda: cluster["client"].pods_answering(URL) == set(names), 60)


def test_rules_are_applied_changed_and_deleted_under_every_version(cluster):
    assert cluster.control_plane.events(kind="VirtualService", error="no such CRD")
    for version, api_version in (("v1", "v1"), ("v2", "v1beta1"), ("v1", "v1alpha3")):
        cluster.api.apply(*pin(version, api_version))
        await_pods(cluster, f"reviews-{version}")
    assert cluster["client"].get("http://reviews/").app["port"] == 8080
    cluster.api.kubectl("delete", "-n", "book", "vs", "reviews")
    await_pods(cluster, *BOTH)


def test_a_gateway(cluster):
    edge = virtual_service("edge", route("reviews", "v2", 9080), hosts=["shop.test"], gateways=["front"])
    cluster.api.apply(gateway("front"), destination_rule("reviews", "v2"), edge)
    eventually(lambda: cluster["client"].get("http://shop.test/", via="gateway").pod == "reviews-v2")


def test_readiness_labels_and_locality_come_from_the_cluster(cluster):
    second = cluster["reviews-v2"]
    cluster.api.apply(second.manifest(ready=False))
    await_pods(cluster, "reviews-v1")
    cluster.api.apply(second.manifest(), *pin("v1"))
    cluster.api.kubectl("label", "-n", "book", "pod", second.name, "version=v1", "--overwrite")
    cluster.wait_until_synced()
    await_pods(cluster, *BOTH)
    cluster.api.kubectl("label", "-n", "book", "pod", second.name, "version=v2", "--overwrite")
    await_pods(cluster, "reviews-v1")
    assert "::region::north" in cluster["client"].admin("/clusters")


def test_the_crds_have_istios_short_names_and_columns(cluster):
    cluster.api.apply(gateway("front"), *pin("v1"))
    tables = {name: cluster.api.kubectl("get", "-n", "book", name).split() for name in ("vs", "dr", "gw")}
    assert tables["vs"][:6] == ["NAME", "GATEWAYS", "HOSTS", "AGE", "reviews", '["reviews"]']
    assert tables["dr"][:5] == ["NAME", "HOST", "AGE", "reviews", "reviews"]
    assert tables["gw"][:3] == ["NAME", "AGE", "front"]


def test_the_crds_keep_unknown_fields_which_are_then_reported(cluster):
    rule = route("reviews", "v2", timeuot="1s")
    cluster.api.apply(destination_rule("reviews", "v2"), virtual_service("reviews", rule))
    assert json.loads(cluster.api.kubectl("get", "-n", "book", "vs/reviews", "-o", "json"))["spec"]["http"] == [rule]
    await_pods(cluster, "reviews-v2")
    assert cluster.control_plane.events(code="UnknownField", field="spec.http[0].timeuot", hint="did you mean timeout?")
    with pytest.raises(CommandError, match="must be of type array"):
        cluster.api.apply(virtual_service("wrong", hosts="reviews"))


@pytest.mark.slow
def test_the_last_config_outlives_the_api_server_and_missed_deletions_are_noticed(cluster):
    api, control_plane = cluster.api, cluster.control_plane
    api.apply(*pin("v1"))
    await_pods(cluster, "reviews-v1")
    api.kill()
    eventually(lambda: control_plane.metric("meshctl_source_failures_total") > 0)
    assert cluster["client"].pods_answering(URL) == {"reviews-v1"}
    # A restarted server has no history, so a watch from before the deletion can only be told to list again.
    control_plane.process.send_signal(signal.SIGSTOP)
    try:
        api.start()
        api.kubectl("delete", "-n", "book", "vs", "reviews")
        api.kill()
        api.start()
    finally:
        control_plane.process.send_signal(signal.SIGCONT)
    await_pods(cluster, *BOTH)
    api.apply(*pin("v2"))
    await_pods(cluster, "reviews-v2")


def test_nothing_is_served_until_every_kind_can_be_read(cluster, tmp_path):
    api = cluster.api
    api.kubectl("create", "serviceaccount", "reader")
    needed = (kind for kind in KINDS if kind.parse and not kind.is_often_absent and kind.name != "DestinationRule")
    most = ",".join(f"{kind.plural}.{kind.group}".rstrip(".") for kind in needed)
    api.kubectl("create", "clusterrole", "most", "--verb=list,watch", f"--resource={most}")
    api.kubectl("create", "clusterrolebinding", "most", "--clusterrole=most", "--serviceaccount=default:reader")
    kubeconfig = api.write_kubeconfig("reader", api.kubectl("create", "token", "reader").strip())
    second = ControlPlane(
        cluster.network.hub, tmp_path, "127.0.0.1:15011", "--kubeconfig", kubeconfig, monitoring=15015
    )
    try:
        eventually(lambda: any("403" in event["error"] for event in second.events(kind="DestinationRule")))
        assert (second.get("/healthz")[0], second.get("/ready")[0]) == (200, 503)
        api.kubectl("create", "clusterrole", "rest", "--verb=list,watch", "--resource=dr")
        api.kubectl("create", "clusterrolebinding", "rest", "--clusterrole=rest", "--serviceaccount=default:reader")
        second.wait_until_ready()
    finally:
        second.kill()


def test_a_crd_that_is_removed_takes_its_rules_along_and_may_return_with_an_old_version_only(cluster):
    api = cluster.api
    api.apply(*pin("v1"))
    await_pods(cluster, "reviews-v1")
    api.kubectl("delete", "crd", "virtualservices.networking.istio.io")
    await_pods(cluster, *BOTH)
    definitions = yaml.safe_load_all((MANIFESTS / "crds.yaml").read_text())
    [old] = (each for each in definitions if each["spec"]["names"]["kind"] == "VirtualService")
    old["spec"]["versions"] = [old["spec"]["versions"][-1] | {"storage": True}]
    api.apply(old)
    eventually(lambda: api.succeeds("wait", "--for=condition=Established", "crd", "--all"))
    api.apply(*pin("v2", "v1alpha3"))
    await_pods(cluster, "reviews-v2")
    api.install_crds(MANIFESTS)


def test_a_missing_crd_of_another_group_does_not_block_readiness(cluster):
    absent = Kind(GroupKind("gateway.networking.k8s.io", "Gateway"), lambda *_: None)

    async def first_lists():
        published, loaded = {}, asyncio.Event()
        async with KubeClient(str(cluster.api.kubeconfig), None) as client, asyncio.timeout(30):
            source = KubernetesSource(client, [absent, kind_of(NAMESPACE.key("", "book"))])
            running = asyncio.create_task(source.run(published.update, loaded.set))
            await loaded.wait()
            running.cancel()
        return published

    assert NAMESPACE.key("", "book") in cluster.network.hub.call(lambda: asyncio.run(first_lists()))
