import json
import subprocess

import pytest

from controlplane.config.keys import NAMESPACE
from controlplane.config.parsing import parse
from controlplane.injection import InjectionError, NamespaceDefaults, Template, inject, read_defaults
from tests.support.objects import manifest
from tests.unit.injection.test_defaults import flag
from tests.unit.injection.test_injection import TEMPLATE, pod

VOLUME, MOUNT = "sidecar.istio.io/userVolume", "sidecar.istio.io/userVolumeMount"
CONFIG = "proxy.istio.io/config"
NAME, REVISION = "service.istio.io/canonical-name", "service.istio.io/canonical-revision"


def overriding(annotations=None, key="containers", **fields):
    written = pod(annotations)
    written["spec"].setdefault(key, []).append({"name": "istio-proxy", "image": "auto", **fields})
    return written


def quietly(before, *more, template=TEMPLATE):
    after, warnings = inject(before, template, *more)
    assert warnings == ()
    assert inject(after, template, *more) == (after, ())
    return after["spec"]["initContainers"]


def hook(*command):
    return {"exec": {"command": list(command)}}


@pytest.mark.parametrize("key", ["containers", "initContainers"])
def test_a_container_with_only_what_kubernetes_fills_in_changes_nothing(key):
    filled = {"imagePullPolicy": "Always", "terminationMessagePolicy": "File", "resources": {}}
    assert inject(overriding(key=key, **filled), TEMPLATE) == inject(pod(), TEMPLATE)


def test_its_fields_are_merged_into_the_sidecars():
    variable, mount = {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "a=b"}, {"name": "certs", "mountPath": "/certs"}
    before = overriding(
        {"sidecar.istio.io/proxyCPULimit": "1", "sidecar.istio.io/proxyMemory": "200Mi"},
        resources={"requests": {"cpu": "3"}, "limits": {"memory": "2Gi"}},
        env=[variable],
        volumeMounts=[mount],
        securityContext={"readOnlyRootFilesystem": False, "privileged": True},
        readinessProbe={"periodSeconds": 1},
        startupProbe={"tcpSocket": {"port": 15021}},
        lifecycle={"postStart": hook("/usr/local/bin/pilot-agent", "wait", "--timeoutSeconds=60")},
        workingDir="/tmp",
    )
    (_, proxy), (_, usual) = quietly(before), quietly(pod())
    assert proxy["resources"] == {"requests": {"cpu": "3", "memory": "200Mi"}, "limits": {"cpu": "3", "memory": "2Gi"}}
    assert (flag(proxy, "--concurrency"), proxy["workingDir"], proxy["lifecycle"]) == ("3", "/tmp", usual["lifecycle"])
    assert (proxy["env"], proxy["volumeMounts"]) == ([*usual["env"][:-1], variable], [*usual["volumeMounts"], mount])
    changed = {"readOnlyRootFilesystem": False, "privileged": True, "allowPrivilegeEscalation": True}
    assert proxy["securityContext"] == usual["securityContext"] | changed
    assert proxy["readinessProbe"] == usual["readinessProbe"] | {"periodSeconds": 1}
    assert proxy["startupProbe"].keys() & {"tcpSocket", "httpGet"} == {"tcpSocket"}


@pytest.mark.parametrize(
    ("image", "is_envoy"),
    [
        ("envoyproxy/envoy:v1.40.3", True),
        ("istio-team.example/istio/envoy@sha256:1", True),
        ("docker.io/istio/proxyv2:1.24.0", False),
        ("mirror:5000/proxyv2", False),
        ("registry.example/mesh/istio-proxyv2-rhel9@sha256:1", False),
        ("mirror/istio-proxy:1.24", False),
    ],
)
def test_only_an_image_of_stock_envoy_is_taken(image, is_envoy):
    after, warnings = inject(overriding(image=image, imagePullPolicy="Always"), TEMPLATE)
    proxy = after["spec"]["initContainers"][1]
    assert (proxy["image"], proxy.get("imagePullPolicy")) == ((image, "Always") if is_envoy else ("envoy:1", None))
    assert ("meshctl.io/own-image" in after["metadata"]["annotations"], not warnings) == (is_envoy, is_envoy)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"args": ["proxy", "sidecar", "--concurrency=4"]}, "containers[1].args: meshctl starts Envoy itself"),
        ({"env": [{"name": "ISTIO_META_DNS_CAPTURE", "value": "true"}]}, "does not answer DNS queries"),
        ({"env": [{"name": "COMPLIANCE_POLICY", "value": "fips-140-2"}]}, "stock Envoy does not read it"),
        ({"env": [{"name": "METRICS_LOCALHOST_ACCESS_ONLY", "value": "true"}]}, "with a NetworkPolicy"),
        ({"lifecycle": {"preStop": hook("sh", "-c", "while netstat -l; do :; done")}}, "has no netstat"),
        ({"lifecycle": {"postStart": hook("/usr/local/bin/pilot-agent", "request")}}, "has no pilot-agent"),
        ({"livenessProbe": hook("curl", "localhost:15021")}, "has no curl"),
        ({"lifecycle": {"preStop": {"httpGet": {"port": 15020}}}}, "write it as exec or sleep"),
    ],
)
def test_what_only_istios_proxy_can_do_is_reported_and_left_out(fields, message):
    after, (warning,) = inject(overriding(**fields), TEMPLATE)
    assert message in warning
    assert after == inject(pod(), TEMPLATE).pod


def test_every_variable_comes_after_those_that_it_names():
    def from_field(name, path):
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    attributes = {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "k8s.node.name=$(NODE),k8s.pod.name=$(POD_NAME)"}
    namespace = from_field("POD_NAMESPACE", "metadata.namespace")
    _, proxy = quietly(overriding(env=[from_field("NODE", "spec.nodeName"), attributes, namespace]))
    assert [variable["name"] for variable in proxy["env"]] == [
        *("POD_NAME", "POD_NAMESPACE", "INSTANCE_IP", "HOST_IP", "SERVICE_ACCOUNT"),
        *("NODE", "OTEL_RESOURCE_ATTRIBUTES"),
    ]


def test_a_null_means_what_it_does_to_the_api_server():
    nulls = {
        "resources": {"limits": {"cpu": None}},
        "lifecycle": {"preStop": {"httpGet": None}},
        "securityContext": {"capabilities": {"drop": None}},
    }
    assert quietly(overriding(**nulls)) == quietly(overriding(resources={"limits": {"cpu": "0"}}))


@pytest.mark.parametrize(
    "container",
    [
        {"name": "istio-init", "image": "auto", "resources": {"limits": {"cpu": "1"}}},
        {"name": "istio-validation", "image": "istio/proxyv2:1.24.0", "securityContext": {"runAsUser": 1337}},
    ],
)
def test_an_override_of_istios_init_container_is_left_out(container):
    after, (warning,) = inject(pod(initContainers=[container]), TEMPLATE)
    assert "is Istio's init container" in warning
    assert after == inject(pod(), TEMPLATE).pod


def test_a_hook_of_the_pods_runs_after_the_drain_even_if_that_fails():
    _, proxy = quietly(overriding(lifecycle={"preStop": hook("echo", "a  b; $HOME")}))
    program, option, script, *rest = proxy["lifecycle"]["preStop"]["exec"]["command"]
    assert "inboundonly" in script
    failing = script.replace("/dev/tcp/127.0.0.1/15000", "/absent/file")
    assert subprocess.run([program, option, failing, *rest], capture_output=True, check=True).stdout == b"a  b; $HOME\n"


def ids(init):
    return [word.partition("=")[2] for word in init["args"] if word.startswith(("--proxy-uid", "--proxy-gid"))]


@pytest.mark.parametrize(
    ("context", "captured"),
    [
        ({"runAsUser": 2000}, ["2000", "1337"]),
        ({"runAsUser": 0, "runAsGroup": 5}, ["1337", "5"]),
        ({"runAsUser": 6, "runAsGroup": 0}, ["6", "1337"]),
    ],
)
def test_capture_knows_the_proxy_by_its_ids_and_never_by_roots(context, captured):
    init, proxy = quietly(overriding(securityContext=context))
    assert (ids(init), proxy["securityContext"].items() >= context.items()) == (captured, True)


def test_a_container_that_shares_the_overriding_user_is_warned_of():
    before = overriding(securityContext={"runAsUser": 2000})
    before["spec"]["securityContext"] = {"runAsUser": 2000}
    [warning] = inject(before, TEMPLATE).warnings
    assert "container app has the proxy's user or group, 2000" in warning


@pytest.mark.parametrize(
    ("annotation", "user_id", "user"),
    [
        ("1000/100", 1337, 1099),
        ("1000-1200", 1337, 1200),
        ("1000/100", 5, 5),
        ("1000/0", 1337, 1337),
        ("a", 1337, 1337),
    ],
)
def test_on_openshift_the_proxy_has_the_namespaces_last_id(annotation, user_id, user):
    written = manifest("v1", "Namespace", "book", None)
    written["metadata"]["annotations"] = {"openshift.io/sa.scc.uid-range": annotation}
    namespace = NamespaceDefaults(user_ids=parse(written, NAMESPACE.key("", "")).value.user_ids)
    # OpenShift has given the first id to every container.
    before = overriding(securityContext={"runAsUser": 1000}) if namespace.user_ids else pod()
    init, proxy = quietly(before, namespace, template=Template("a", "b", "c:1", read_defaults({"userId": user_id})))
    assert (proxy["securityContext"]["runAsUser"], ids(init) or ["1337"] * 2) == (user, [str(user)] * 2)


@pytest.mark.parametrize(
    ("volume", "mount"),
    [
        ('{"certs": {"secret": {"secretName": "a"}}}', '{"certs": {"mountPath": "/certs", "readOnly": true}}'),
        (
            '[{"name": "certs", "secret": {"secretName": "a"}}]',
            '[{"name":"certs","mountPath":"/certs","readonly":true}]',
        ),
        ("certs:\n  secret: {secretName: a}\n", "- name: certs\n  mountPath: /certs\n  readOnly: true\n"),
    ],
)
def test_user_volumes_are_mounted_in_the_proxy_alone(volume, mount):
    after, warnings = inject(pod({VOLUME: volume, MOUNT: mount}), TEMPLATE)
    spec = after["spec"]
    assert (spec["volumes"][0], warnings) == ({"name": "certs", "secret": {"secretName": "a"}}, ())
    assert spec["initContainers"][1]["volumeMounts"][-1] == {"name": "certs", "mountPath": "/certs", "readOnly": True}
    assert "/certs" not in json.dumps([spec["initContainers"][0], spec["containers"]])


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (
            pod({VOLUME: '{"a": {"emptyDir": {}}}', MOUNT: '{"a": {"mountPath": "/a"}}'}, volumes=[{"name": "a"}]),
            "already has a volume named 'a'",
        ),
        (
            pod({VOLUME: '{"a": {"emptyDir": {}}}', MOUNT: '{"b": {"mountPath": "/a"}}'}),
            "nothing mounts the volume 'a'",
        ),
        (pod({MOUNT: '{"istio-data": {"mountPath": "/a"}}'}), "only Istio adds the volume istio-data"),
        (
            pod(container={"volumeMounts": [{"name": "istio-envoy", "mountPath": "/a"}]}),
            "containers[0].volumeMounts[0]: only Istio adds the volume istio-envoy",
        ),
        (pod({MOUNT: '{"a": {"mountPath": "/a", "readOnli": true}}'}), "did you mean readOnly?"),
        (pod({CONFIG: "gatewayTopology: {numTrustedProxies: 1}"}), "this is for gateways"),
        (pod({CONFIG: "concurrancy: 1"}), "did you mean concurrency?"),
        (pod({"sidecar.istio.io/inject": "false"}, container={"image": "auto"}), "the pod turns injection off"),
    ],
)
def test_warnings(before, message):
    [warning] = inject(before, TEMPLATE).warnings
    assert message in warning


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (pod({VOLUME: '{"a": '}), "userVolume: line"),
        (pod({VOLUME: "certs"}), "is not a map such as"),
        (pod({VOLUME: '{"a": {"secrets": {}}}'}), "'a' needs one source"),
        (pod({VOLUME: '{"meshctl-token": {"emptyDir": {}}}'}), "needs the name meshctl-token"),
        (pod({MOUNT: '{"a": {}}'}), "'a' needs a mountPath"),
        (pod({MOUNT: '{"a": {"mountPath": "/etc/meshctl/roots/"}}'}), "keeps its own files in /etc/meshctl/roots"),
        (pod({CONFIG: "concurrency: many"}), "annotation proxy.istio.io/config.concurrency: expected a whole number"),
        (pod({CONFIG: "terminationDrainDuration: 30"}), "write a number and a unit"),
        (pod(container={"ports": [{"containerPort": "80"}]}), "not '80': remove the quotes"),
        (pod({"inject.istio.io/templates": "sidecar,spire"}), "is not sidecar or gateway"),
        (overriding(securityContext={"runAsUser": 0, "runAsGroup": 0}), "cannot be told from an application"),
        (overriding(resources={"limits": {"cpu": "lots"}}), "container istio-proxy: resources.limits.cpu"),
        (overriding(lifecycle={"preStop": {"exec": {"command": "stop"}}}), "command must be a list"),
        (pod(container={"name": "istio-proxy"}, initContainers=[{"name": "istio-proxy"}]), "two containers named"),
    ],
)
def test_refusals(before, message):
    with pytest.raises(InjectionError, match=message):
        inject(before, TEMPLATE)


def test_proxy_config_reaches_the_sidecars_containers():
    written = {
        "concurrency": 5,
        "drainDuration": "20s",
        "terminationDrainDuration": "60s",
        "holdApplicationUntilProxyStarts": True,
        "proxyStatsMatcher": {"inclusionRegexps": ["a.*b$"]},
        "proxyMetadata": {"OTEL_RESOURCE_ATTRIBUTES": "service.name=own"},
    }
    init, proxy = quietly(pod({CONFIG: json.dumps(written)}))
    assert (flag(proxy, "--concurrency"), flag(proxy, "--drain-time-s")) == ("5", "20")
    assert "--drain-time-s=20" in init["args"] and any("a.*b$$" in word for word in init["args"])
    assert proxy["env"][-1:] == [{"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "service.name=own"}]


@pytest.mark.parametrize(
    ("labels", "workload", "name", "revision"),
    [
        ({}, "a" * 62 + "-b", "a" * 62, "latest"),
        ({"app": "a", "version": "v1"}, "w", "a", "v1"),
        (
            {"app": "a", "app.kubernetes.io/name": "b", "version": "v1", "app.kubernetes.io/version": "v2"},
            "w",
            "b",
            "v2",
        ),
        ({"app.kubernetes.io/name": "b", NAME: "c", "version": "v1", REVISION: "v3"}, "w", "c", "v3"),
    ],
)
def test_canonical_labels_name_the_service_in_traces(labels, workload, name, revision):
    after = inject(pod(labels=labels), TEMPLATE, workload=workload).pod
    assert (after["metadata"]["labels"][NAME], after["metadata"]["labels"][REVISION]) == (name, revision)
    assert after["spec"]["initContainers"][1]["env"][-1]["value"] == f"service.name={name}.$(POD_NAMESPACE)"


def test_an_init_container_that_a_later_webhook_put_first_is_moved_behind_the_sidecar():
    after = inject(pod(initContainers=[{"name": "own"}]), TEMPLATE, keep_istio_out=False).pod
    after["spec"]["initContainers"].insert(0, {"name": "vault"})
    again = inject(after, TEMPLATE).pod["spec"]["initContainers"]
    assert [container["name"] for container in again] == ["meshctl-init", "istio-proxy", "vault", "own"]


def test_capture_follows_the_installation():
    def init(**defaults):
        return quietly(pod(), template=Template("a", "b", "c:1", read_defaults(defaults)))[0]

    assert init(iptables="legacy")["args"][-1] == "--iptables=legacy"
    waiting = init(iptables="legacy", nodeCapture=True)
    assert waiting["args"][-1] == "--wait-for-capture" and "--iptables=legacy" not in waiting["args"]
    assert waiting["securityContext"] == quietly(pod())[1]["securityContext"]
