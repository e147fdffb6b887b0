import io
import json

import pytest

from controlplane.config.schema.documents import read_documents
from meshctl.cli import main
from tests.unit.injection.test_defaults import flag

POD = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": "web"}]}}
OTHERS = """
apiVersion: v1
kind: ConfigMap
metadata: {name: odd}
data: {time: 12:30, day: 2024-01-02, answer: "n", hash: "12e456", mode: "0644", script: "a\\n  b\\n", 9000: é}
---
apiVersion: example.com/v1
kind: Deployment
spec: {size: 1.5, on: true, none: null}
"""


@pytest.fixture
def run(monkeypatch, capsys):
    def run(text, *flags):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return main(["inject", "-f", "-", *flags]), *capsys.readouterr()

    return run


def contents(text):
    return [document.content for document in read_documents(text.encode())]


def manifest(api_version, kind, *path, **spec):
    body = POD
    for key in reversed(path):
        body = {key: body | (spec if key == "spec" else {})}
    return json.dumps({**body, "apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}})


@pytest.mark.parametrize(
    ("api_version", "kind", "path"),
    [
        ("v1", "Pod", ""),
        ("v1", "PodTemplate", "template"),
        ("v1", "ReplicationController", "spec template"),
        *(("apps/v1", kind, "spec template") for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
        ("batch/v1", "Job", "spec template"),
        ("batch/v1", "CronJob", "spec jobTemplate spec template"),
    ],
)
def test_each_kind_of_workload_is_injected_once(run, api_version, kind, path):
    status, output, errors = run(manifest(api_version, kind, *path.split()), "--envoy-image=envoy:2")
    assert (status, errors) == (0, "")
    (pod,) = contents(output)
    for key in path.split():
        pod = pod[key]
    init, proxy = pod["spec"]["initContainers"]
    assert "--workload=web" in init["args"]
    assert proxy["image"] == "envoy:2"
    assert run(output) == (0, output, "")


def injected(output):
    """Of the first document, which is a Pod: its spec, its init container and its proxy."""
    spec = contents(output)[0]["spec"]
    return spec, *spec["initContainers"]


def test_the_installations_values_shape_the_pod(run, tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("""
        {image: loses, envoyImage: "mirror/envoy:1", imagePullSecrets: [{name: registry}], capture: {enabled: true},
         sidecar: {logLevel: error, resources: {limits: {memory: 2Gi}}}, meshConfig: {defaultConfig: {concurrency: 5}}}
    """)
    text = r"sidecar.annotations.traffic\.sidecar\.istio\.io/excludeOutboundPorts=5432"
    flags = (f"--values={values}", "--image=mirror/meshctl:1", "--set=sidecar.logLevel=debug", f"--set-string={text}")
    status, output, errors = run(manifest("v1", "Pod"), *flags)
    assert (status, errors) == (0, "")
    spec, init, proxy = injected(output)
    assert (init["image"], proxy["image"]) == ("mirror/meshctl:1", "mirror/envoy:1")
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert init["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert any("5432" in word for word in init["args"])
    assert (flag(proxy, "--log-level"), flag(proxy, "--concurrency")) == ("debug", "5")
    assert proxy["resources"]["limits"] == {"cpu": "2", "memory": "2Gi"}


def test_an_empty_file_of_values_gets_a_warning(run, tmp_path):
    (values := tmp_path / "values.yaml").touch()
    status, _, errors = run(manifest("v1", "Pod"), f"--values={values}")
    assert (status, errors) == (0, f"warning: {values} is empty, so it gives no values\n")


def with_proxy_config(namespace, **spec):
    metadata = {"name": "workers", "namespace": namespace}
    config = {"apiVersion": "networking.istio.io/v1beta1", "kind": "ProxyConfig", "metadata": metadata, "spec": spec}
    return f"{manifest('v1', 'Pod')}\n---\n{json.dumps(config)}"


@pytest.mark.parametrize(
    ("namespace", "value", "workers"),
    [
        (None, "defaultConfig.concurrency=5", "7"),
        ("istio-system", "defaultConfig.concurrency=5", "7"),
        ("other", "defaultConfig.concurrency=5", "5"),
        ("other", "rootNamespace=other", "7"),
        (None, "discoverySelectors[0].matchLabels.team=shop", "7"),
    ],
)
def test_the_proxy_configs_among_the_files_apply(run, namespace, value, workers):
    status, output, errors = run(with_proxy_config(namespace, concurrency=7), f"--set=meshConfig.{value}")
    assert (status, errors, flag(injected(output)[2], "--concurrency")) == (0, "", workers)


def test_a_mistake_in_a_proxy_config_gets_a_warning(run):
    status, _, errors = run(with_proxy_config(None, concurency=7))
    assert status == 0
    assert errors.startswith("warning: standard input:3: spec.concurency: ")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--set=sidecar.logLvel=info", "did you mean logLevel?"),
        ("--set=imagePullSecrets[0].name=Registry", "--set: imagePullSecrets[0].name: 'Registry' is not a Secret's"),
        ("--values=-", "but not both"),
    ],
)
def test_bad_values_print_no_manifest(run, given, message):
    status, output, errors = run(manifest("v1", "Pod"), given)
    assert (status, output) == (1, "")
    assert message in errors


def test_other_objects_keep_their_values(run):
    assert contents(run(OTHERS)[1]) == contents(OTHERS)


def test_an_unknown_kind_of_workload_gets_a_warning(run):
    status, _, errors = run(manifest("argoproj.io/v1alpha1", "Rollout", "spec", "template"))
    assert status == 0
    assert errors.startswith("warning: standard input:1: Rollout: no sidecar was added")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "standard input holds no objects"),
        (OTHERS + "---\n- a\n", "standard input:11: this is not a Kubernetes object"),
        (OTHERS + "---\napiVersion: v1\nkind: Pod\n", "standard input:11: Pod: the pod has no containers"),
        ("a: [", "standard input:2: "),
        ("a:\n\tb: 1\n", "line 2 is indented with a tab"),
        ("```yaml\na: 1\n```\n", "line 1 is a Markdown fence"),
        ("a:\xa0b\nc: d\n", "line 1 has a no-break space"),
        (
            manifest(
                "apps/v1",
                "Deployment",
                "spec",
                "template",
                selector={"matchLabels": {"sidecar.istio.io/inject": "true"}},
            ),
            "the selector uses the label",
        ),
    ],
)
def test_a_failure_prints_no_manifest(run, text, message):
    status, output, errors = run(text)
    assert (status, output) == (1, "")
    assert message in errors
