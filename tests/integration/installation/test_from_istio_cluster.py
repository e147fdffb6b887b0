"""`meshctl install --from-istio` on a real API server, which fills in defaults and allocates addresses."""

import json

import pytest
import yaml

from meshctl.install.objects import Ref
from tests.support.installation import made_up_istio
from tests.support.objects import manifest
from tests.unit.cli.tools.test_from_istio import unmatched


def workload(name, namespace, labels, container, kind="Deployment", annotations=None, **spec):
    pod = {"containers": [{"image": "auto", **container}]}
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", kind, name, namespace, labels=labels) | {"spec": spec}


def istiod(revision="default", namespace="istio-system", mesh="{}"):
    suffix = "" if revision == "default" else f"-{revision}"
    labels = {"app": "istiod", "istio.io/rev": revision}
    return [
        workload(f"istiod{suffix}", namespace, labels, {"name": "discovery"}, replicas=3),
        manifest("v1", "ConfigMap", f"istio{suffix}", namespace) | {"data": {"mesh": mesh}},
    ]


def gateway(name, namespace, selector, **service):
    labels, injected = {"app": name, "istio": "edge"}, {"inject.istio.io/templates": "gateway"}
    ports = [{"name": "https", "port": 443, "targetPort": 8443}]
    return [
        workload(name, namespace, labels, {"name": "istio-proxy"}, annotations=injected, replicas=2),
        manifest("v1", "Service", name, namespace) | {"spec": {"selector": selector, "ports": ports, **service}},
    ]


@pytest.fixture
def site(site):
    site.namespace("istio-system"), site.namespace("team")
    return site


def test_the_default_revision_and_the_gateways_are_read(site):
    tag = made_up_istio()[-1]
    tag["metadata"] = {"name": "istio-revision-tag-default", "labels": {"istio.io/rev": "new"}}
    injector = {"values": json.dumps({"global": {"proxy": {"excludeIPRanges": "10.0.0.1/32", "image": "proxyv2"}}})}
    site.create(
        tag,
        *istiod(),
        *istiod("new", mesh="{outboundTrafficPolicy: {mode: REGISTRY_ONLY}, rootNamespace: rules}"),
        manifest("v1", "ConfigMap", "istio-sidecar-injector-new", "istio-system") | {"data": injector},
        workload("istio-cni-node", "istio-system", {"k8s-app": "istio-cni-node"}, {"name": "install-cni"}, "DaemonSet"),
        *gateway("edge", "istio-system", {"app": "edge"}, type="LoadBalancer", loadBalancerSourceRanges=["10.0.0.0/8"]),
        *gateway("edge", "team", {"istio": "edge"}),
    )
    outcome = site.meshctl("install", "--from-istio")
    values = yaml.safe_load(outcome.out)

    assert values["meshConfig"] == {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}, "rootNamespace": "rules"}
    assert (values["controlPlane"], values["capture"]) == ({"replicas": 3}, {"enabled": True})
    assert values["sidecar"] == {"annotations": {"traffic.sidecar.istio.io/excludeOutboundIPRanges": "10.0.0.1/32"}}
    assert values["gateways"]["meshctl-edge"] == {
        "enabled": True,
        "namespace": "istio-system",
        "replicas": 2,
        "service": {
            "type": "ClusterIP",
            "loadBalancerSourceRanges": ["10.0.0.0/8"],
            "statusPort": False,
            "ports": [{"name": "https", "port": 443, "targetPort": 8443}],
        },
    }
    # The team's Service selects by the label istio alone, so it would send its traffic to the new pods too.
    teams = values["gateways"]["meshctl-edge-2"]
    assert (teams["enabled"], teams["namespace"], teams["podLabels"]) == (False, "team", {"istio": "edge"})
    lost = ["Service istio-system/edge: spec.type", "Deployment team/edge", "Deployment istio-system/istiod"]
    assert (outcome.status, list(unmatched(outcome))) == (0, lost)


def test_an_istiod_that_anyone_may_have_made_is_not_believed(site):
    assert "has no istiod" in site.meshctl("install", "--from-istio").err
    site.create(*istiod(namespace="team", mesh="rootNamespace: team"))
    status, out, err = site.meshctl("install", "--from-istio")
    assert (status, out) == (1, "") and "no webhook calls the istiod in team" in err
    site.create(*istiod("real"))
    assert yaml.safe_load(site.meshctl("install", "--from-istio").out)["meshConfig"] == {
        "rootNamespace": "istio-system"
    }


@pytest.mark.slow
def test_the_values_install_and_one_more_exposes_the_gateway_with_its_restrictions(site, tmp_path):
    restricted = {"loadBalancerSourceRanges": ["10.0.0.0/8"], "externalTrafficPolicy": "Local"}
    site.create(*istiod(), *gateway("edge", "istio-system", {"app": "edge"}, type="LoadBalancer", **restricted))
    (tmp_path / "values.yaml").write_text(site.meshctl("install", "--from-istio").out)
    ours = Ref("Service", "meshctl-edge", "istio-system")

    site.install("-f", str(tmp_path / "values.yaml"))
    assert site.find(*ours)["spec"]["type"] == "ClusterIP"
    site.install("--set", "gateways.meshctl-edge.service.type=LoadBalancer")
    assert (restricted | {"type": "LoadBalancer"}).items() <= site.find(*ours)["spec"].items()
