"""manifests/ agrees with the code that it runs, and `meshctl install --dry-run` fills it in."""

import functools
import itertools
import json

import pytest
import yaml

from controlplane.config.keys import GATEWAY_API
from controlplane.config.kinds import KINDS
from controlplane.config.kubernetes.namespace import asks_for_sidecar
from controlplane.deployments.manifests import KINDS as OF_GATEWAYS
from meshctl.cli import main
from meshctl.install.chart import render
from meshctl.install.objects import VALIDATORS, WEBHOOKS, labels, selects
from tests.support.kubelet_arguments import expanded_arguments


@functools.cache
def shipped(kind, name="meshctl", namespace="istio-system", **settings):
    values = settings | {"crds": False, "gatewayDefaults": {"service": {"type": "ClusterIP"}}}
    [found] = (each for each in render(values, namespace) if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def injecting(namespace_labels, pod_labels, namespace="book", **settings):
    """How many webhooks the API server would call."""
    namespace_labels = namespace_labels | {"kubernetes.io/metadata.name": namespace}
    return sum(
        selects(each["namespaceSelector"], namespace_labels) and selects(each["objectSelector"], pod_labels)
        for each in shipped(WEBHOOKS, **settings)["webhooks"]
    )


def label(key, *values):
    return [{}, *({key: value} for value in values)]


NAMESPACES = [
    ours | istios | revision
    for ours in label("meshctl.io/injection", "enabled", "disabled")
    for istios in label("istio-injection", "enabled", "disabled")
    for revision in label("istio.io/rev", "canary")
]
PODS = [
    wish | revision
    for wish in label("sidecar.istio.io/inject", "true", "false")
    for revision in label("istio.io/rev", "a")
]


def test_our_label_decides_and_then_istios_and_then_the_pods():
    for namespace, pod in itertools.product(NAMESPACES, PODS):
        wish = pod.get("sidecar.istio.io/inject")
        choice = namespace.get("meshctl.io/injection") or namespace.get("istio-injection")
        expected = wish != "false" and (
            choice == "enabled" if choice else wish == "true" or "istio.io/rev" in namespace | pod
        )
        assert injecting(namespace, pod) == asks_for_sidecar("book", namespace, pod) == expected, (namespace, pod)
        beside_istio = wish != "false" and namespace.get("meshctl.io/injection") == "enabled"
        assert injecting(namespace, pod, besideIstio=True) == beside_istio, (namespace, pod)
        assert not injecting(namespace, pod, "kube-system")


@pytest.mark.parametrize("name", ["meshctl", "istio-ingressgateway"])
def test_the_webhook_is_never_asked_about_our_own_pods(name):
    pod = labels(shipped("Deployment", name)["spec"]["template"])
    assert not any(injecting(namespace, pod, "istio-system") for namespace in NAMESPACES)


def test_each_of_istios_kinds_is_validated_once_and_beside_istio_only_in_our_namespaces():
    def validating(kind, namespace, **settings):
        webhooks = shipped(VALIDATORS, **settings)["webhooks"]
        return sum(
            kind.group in each["rules"][0]["apiGroups"] and selects(each["namespaceSelector"], namespace)
            for each in webhooks
        )

    for kind, namespace in itertools.product((each for each in KINDS if "istio" in each.group), NAMESPACES):
        assert validating(kind, namespace) == 1
        assert validating(kind, namespace, besideIstio=True) == (namespace.get("meshctl.io/injection") == "enabled")


def watchable(role):
    return {
        (group, resource)
        for rule in shipped(role, deployGateways=False)["rules"]
        if "watch" in rule["verbs"] and (role == "Role" or "resourceNames" not in rule)
        for group, resource in itertools.product(rule["apiGroups"], rule["resources"])
    }


def test_the_control_plane_may_watch_the_kinds_that_it_reads_and_no_others():
    assert watchable("ClusterRole") == {(kind.group, kind.plural) for kind in KINDS if not kind.only_own_namespace}
    assert watchable("Role") == {(kind.group, kind.plural) for kind in KINDS if kind.only_own_namespace}


def test_only_deploy_gateways_lets_it_delete_or_run_anything():
    def deletable(**values):
        rules = (rule for rule in shipped("ClusterRole", **values)["rules"] if "delete" in rule["verbs"])
        return {resource for rule in rules for resource in rule["resources"]}

    assert deletable() == {f"{kind.kind.lower()}s" for kind, _ in OF_GATEWAYS.values()}
    assert not deletable(deployGateways=False)
    assert "--deploy-gateways" not in json.dumps(shipped("Deployment", deployGateways=False))


def test_of_istios_objects_it_may_write_the_status_and_nothing_else():
    granted = {
        grant
        for rule in shipped("ClusterRole")["rules"]
        for grant in itertools.product(rule["apiGroups"], rule["resources"], set(rule["verbs"]) - {"list", "watch"})
        if grant[0].endswith((".istio.io", "meshctl.io"))
    }
    with_status = (kind for kind in KINDS if kind.has_status and kind.is_mesh_config)
    assert granted == {(kind.group, f"{kind.plural}/status", "patch") for kind in with_status}


def test_of_the_gateway_api_it_may_write_the_status_and_create_classes():
    granted = {
        grant
        for rule in shipped("ClusterRole")["rules"]
        for grant in itertools.product(rule["resources"], set(rule["verbs"]) - {"list", "watch"})
        if GATEWAY_API in rule["apiGroups"]
    }
    statuses = {(f"{kind.plural}/status", "patch") for kind in KINDS if kind.has_status and kind.is_gateway_api}
    assert granted == {*statuses, ("gatewayclasses", "create")}


def test_the_gateways_init_container_writes_what_its_envoy_reads(tmp_path, monkeypatch):
    pod = shipped("Deployment", "istio-ingressgateway", namespace="mesh")["spec"]["template"]
    [init], [envoy] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    monkeypatch.setenv("POD_NAME", "front")
    monkeypatch.setenv("POD_NAMESPACE", "mesh")
    arguments = [
        each.replace("/var/run/", f"{tmp_path}/") for each in expanded_arguments(init, pod, POD_IPS="10.244.0.9")
    ]
    assert main(arguments) == 0
    path = envoy["args"][envoy["args"].index("--config-path") + 1]
    bootstrap = (tmp_path / path.removeprefix("/var/run/")).read_text()
    assert json.loads(bootstrap)["node"]["id"].startswith("router~10.244.0.9~front.mesh~")
    assert '"meshctl.mesh.svc"' in bootstrap


def test_a_dry_run_needs_no_cluster_and_leaves_no_default_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    assert main(["install", "--dry-run", "-n", "123", "--image", "team/plane:7", "--envoy-image", "team/proxy:8"]) == 0
    printed = capsys.readouterr().out
    assert not [each for each in ("istio-system", "meshctl:", "envoyproxy/") if each in printed]
    manifests = list(yaml.safe_load_all(printed))
    assert {each["metadata"].get("namespace") for each in manifests} == {None, "123"}
    plane, gateway = (each["spec"]["template"]["spec"] for each in manifests if each["kind"] == "Deployment")
    assert [each["image"] for each in plane["containers"] + plane["initContainers"]] == ["team/plane:7", "team/proxy:8"]
    assert [each["image"] for each in gateway["initContainers"] + gateway["containers"]] == [
        "team/plane:7",
        "team/proxy:8",
    ]


@pytest.mark.parametrize("flags", [["-n", "a/b"], ["-n", ""], ["--image", "a b"], ["--image", ""], ["--timeout", "x"]])
def test_a_bad_flag_is_refused_in_one_line(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    with pytest.raises(SystemExit):
        main(["install", "--dry-run", *flags])
    [line] = capsys.readouterr().err.splitlines()
    assert f"{flags[1]!r} is not" in line
