from pathlib import Path

import pytest
import yaml

from controlplane.injection import BUILT_IN, InjectionError, Template, inject, read_defaults
from meshctl.cli import main
from tests.unit.injection.test_injection import TRAFFIC, pod

VALUES = Path(__file__).parents[3] / "manifests/chart/values.yaml"


def injected(written, **defaults):
    return inject(written, Template("meshctl:1", "envoy:1", "cp:15012", read_defaults(defaults)))


def flag(container, name):
    return container["args"][container["args"].index(name) + 1]


def test_the_charts_values_are_the_built_in_defaults():
    assert read_defaults(yaml.safe_load(VALUES.read_text())["sidecar"]) == BUILT_IN


def test_resources_that_are_absent_are_not_set():
    resources = {"requests": {"cpu": 0.5, "ephemeral-storage": "1Gi"}, "limits": {"memory": "2Gi", "cpu": None}}
    init, proxy = injected(pod(), resources=resources).pod["spec"]["initContainers"]
    assert proxy["resources"] == {"requests": {"cpu": "0.5", "ephemeral-storage": "1Gi"}, "limits": {"memory": "2Gi"}}
    assert (init["resources"], flag(proxy, "--concurrency")) == ({}, "2")


def test_a_pods_annotations_win():
    ranges, ports = f"{TRAFFIC}excludeOutboundIPRanges", f"{TRAFFIC}excludeInboundPorts"
    own = {ports: "81", "sidecar.istio.io/logLevel": "debug", "sidecar.istio.io/proxyCPU": "3"}
    defaults = {"annotations": {ranges: "10.0.0.0/8", ports: "80"}, "logLevel": "error"}
    after = injected(pod(own), resources={"limits": {"cpu": 1}}, **defaults).pod
    init, proxy = after["spec"]["initContainers"]
    assert {"--exclude-outbound-cidrs=10.0.0.0/8", "--exclude-inbound-ports=81"} <= set(init["args"])
    assert after["metadata"]["annotations"][ranges] == "10.0.0.0/8"
    assert (flag(proxy, "--log-level"), flag(proxy, "--concurrency")) == ("debug", "3")
    assert flag(injected(pod(), **defaults).pod["spec"]["initContainers"][1], "--log-level") == "error"


def test_pull_secrets_are_added_to_the_pods_own():
    before = pod(imagePullSecrets=[{"name": "a"}, {"name": "b"}])
    spec = injected(before, imagePullSecrets=[{"name": "b"}, {"name": "c"}], imagePullPolicy="Always").pod["spec"]
    assert [secret["name"] for secret in spec["imagePullSecrets"]] == ["a", "b", "c"]
    assert [container["imagePullPolicy"] for container in spec["initContainers"]] == ["Always", "Always"]


def test_the_user_id_reaches_the_rules_and_the_warning(capsys):
    after, warnings = injected(pod(securityContext={"runAsUser": 1337}), userId=2000)
    init, proxy = after["spec"]["initContainers"]
    assert (proxy["securityContext"]["runAsUser"], warnings) == (2000, ())
    assert main([*(word.replace("$(POD_IPS)", "10.0.0.1") for word in init["args"]), "--pod=web", "--dry-run"]) == 0
    rules = [line for line in capsys.readouterr().out.splitlines() if "-owner" in line]
    assert rules and all("-owner 2000" in rule for rule in rules)
    assert "2000: its calls bypass" in injected(pod(securityContext={"runAsUser": 2000}), userId=2000).warnings[0]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([], "^sidecar: expected a map"),
        ({"loglevel": "info"}, "sidecar.loglevel: there is no such field .did you mean logLevel"),
        ({"logLevel": "loud"}, "sidecar.logLevel: 'loud' is not one of"),
        ({"userId": 0}, "sidecar.userId: "),
        ({"iptables": "new"}, "^iptables: 'new' is not a known value"),
        ({"imagePullSecrets": ["a"]}, r"^imagePullSecrets\[0\]: expected a map"),
        ({"resources": {"limits": {"memory": "1GB"}}}, "sidecar.resources.limits.memory: '1GB' is not a quantity"),
        ({"initResources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}, "initResources.requests.cpu .2. is more"),
        ({"annotations": {"team": "a"}}, "injection does not act on team"),
        ({"annotations": {f"{TRAFFIC}excludeInboundPort": "1"}}, "did you mean .*excludeInboundPorts"),
        ({"annotations": {f"{TRAFFIC}excludeInboundPorts": "web"}}, "sidecar.annotations: .*'web' is not a port"),
        ({"annotations": {"sidecar.istio.io/proxyCPU": "1"}}, "set sidecar.resources"),
    ],
)
def test_a_bad_value_is_named(written, message):
    with pytest.raises(InjectionError, match=message):
        read_defaults(written)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--image=a"], "needs --image and --envoy-image, or $POD_NAME"),
        (["--image=a", "--envoy-image=b", "--injection={"], "--injection: "),
        (["--image=a", "--envoy-image=b", '--injection={"userId": "a"}'], "--injection: sidecar.userId"),
    ],
)
def test_the_server_does_not_start_with_bad_flags(flags, message, capsys, monkeypatch):
    monkeypatch.delenv("POD_NAME", raising=False)
    assert main(["serve", "--xds-tls=127.0.0.1:15012", "--webhooks=127.0.0.1:15017", *flags]) == 1
    assert message in capsys.readouterr().err
