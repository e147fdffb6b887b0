"""The bootstrap tells the control plane the drain time that Envoy really has."""

import json

import pytest

from controlplane.injection.containers import Template
from controlplane.injection.pod import inject
from meshctl.cli import main
from meshctl.install.chart import render
from tests.support.kubelet_arguments import expanded_arguments


def sidecar():
    pod = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web"}]}}
    return inject(pod, Template("meshctl", "envoy", "meshctl:15012")).pod


def gateway():
    [pod] = (
        each["spec"]["template"]
        for each in render()
        if (each["kind"], each["metadata"]["name"]) == ("Deployment", "istio-ingressgateway")
    )
    return pod


@pytest.mark.parametrize("make", [sidecar, gateway])
def test_the_node_metadata_has_envoys_drain_time(make, capsys):
    pod = make()
    init, envoy, *_ = pod["spec"]["initContainers"] + pod["spec"]["containers"]
    assert main([*expanded_arguments(init, pod, POD_IPS="10.0.0.1"), "--pod=web", "--dry-run"]) == 0
    seconds = envoy["args"][envoy["args"].index("--drain-time-s") + 1]
    assert f'"DRAIN_SECONDS": {json.dumps(seconds)}' in capsys.readouterr().out
