"""The tools take a Deployment that asks for gateway injection for what the webhook makes of it."""

import pytest

from controlplane.config.keys import NAMESPACE, POD
from controlplane.config.kubernetes.pod import NoProxy
from controlplane.config.parsing import parse
from meshctl.cli import main
from meshctl.inputs.synthetic_pods import PodTemplate, SyntheticPods
from tests.support.objects import istio, manifest, server, workload
from tests.support.team_gateway import TEMPLATES, gateway_objects, gateway_pod
from tests.unit.cli.tools.test_analyze import repository  # noqa: F401
from tests.unit.cli.tools.test_analyze_migration import deployment, found  # noqa: F401

RULES = [
    istio("Gateway", "edge", selector={"istio": "edge"}, servers=[server("*")]),
    istio("VirtualService", "hello", hosts=["*"], gateways=["edge"], http=[{"directResponse": {"status": 202}}]),
]
KEY = POD.key("book", "edge")
EXCLUDED = "traffic.sidecar.istio.io/excludeInboundPorts"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("trace http://shop.test/", "202"),
        ("describe pod edge.book", "gateway"),
        ("render --proxy edge.book --type listener", "0.0.0.0_80"),
    ],
)
def test_it_serves_its_gateway(found, capsys, command, shown):  # noqa: F811
    assert found(manifest("v1", "Namespace", "book", None), *gateway_objects("book"), *RULES) == []
    assert main([*command.split(), "-f", "all.yaml"]) == 0
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize(
    ("template", "severity", "field"),
    [
        (gateway_pod({TEMPLATES: "gateway,own"}), "error", f"metadata.annotations.{TEMPLATES}"),
        (gateway_pod(container={"env": [{"name": "ISTIO_META_A"}]}), "warning", "spec.containers[0].env[0]"),
        (gateway_pod({EXCLUDED: "80"}), "warning", f"metadata.annotations.{EXCLUDED}"),
        (
            gateway_pod({"proxy.istio.io/config": "concurrency: a"}),
            "error",
            "metadata.annotations.proxy.istio.io/config.concurrency",
        ),
        (
            {"metadata": {"annotations": {TEMPLATES: "gateway"}}, "spec": gateway_pod()["spec"]},
            "warning",
            "spec.containers[0].image",
        ),
        (
            {
                "metadata": {
                    "labels": {"meshctl.io/proxy": "gateway"},
                    "annotations": {"proxy.istio.io/config": "concurrency: 4"},
                },
                "spec": {"initContainers": [{"name": "meshctl-init"}], "containers": [{"name": "istio-proxy"}]},
            },
            "warning",
            "metadata.annotations.proxy.istio.io/config",
        ),
    ],
)
def test_analyze_says_what_the_webhook_would(found, template, severity, field):  # noqa: F811
    written = workload("edge", {}, template=template)
    assert found(manifest("v1", "Namespace", "book", None), written) == [
        (severity, "Deployment", f"spec.template.{field}")
    ]


@pytest.mark.parametrize(
    ("has_istiod", "labels", "is_ours"),
    [
        (False, {}, True),
        (True, {"istio-injection": "enabled"}, False),
        (True, {"meshctl.io/injection": "enabled"}, False),
        (True, {"meshctl.io/injection": "enabled", "istio-injection": "disabled"}, True),
    ],
)
def test_beside_istio_only_our_namespaces_gateways_are_ours(has_istiod, labels, is_ours):
    live = {NAMESPACE.key("", "book"): manifest("v1", "Namespace", "book", None, labels=labels)}
    if has_istiod:
        live[POD.key("istio-system", "istiod")] = manifest("v1", "Pod", "istiod", labels={"app": "istiod"})
    raw = SyntheticPods(live, {}, {}).started(KEY, KEY, PodTemplate((), gateway_pod()), {})
    pod = parse(raw | {"apiVersion": "v1", "kind": "Pod"}, KEY).value
    assert (pod.is_gateway, pod.no_proxy) == (is_ours, None if is_ours else NoProxy.ISTIO_GATEWAY)


def test_a_running_pods_successor_keeps_the_installations_annotations_and_gets_new_canonical_labels():
    def template(version):
        return PodTemplate((), deployment(labels={"version": version})["spec"]["template"])

    labels = {"version": "v1", "service.istio.io/canonical-revision": "v1", "meshctl.io/proxy": "sidecar"}
    running = {"metadata": {"labels": labels, "annotations": {EXCLUDED: "81"}}, "status": {"podIP": "10.0.0.1"}}
    metadata = SyntheticPods({KEY: running}, {}, {}).successor(KEY, template("v2"), template("v1"))["metadata"]
    assert (metadata["labels"]["service.istio.io/canonical-revision"], metadata["annotations"]) == (
        "v2",
        {EXCLUDED: "81"},
    )
