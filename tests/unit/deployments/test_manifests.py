"""From a Gateway and its parameters to its objects, and to what its status says of them."""

import json
import re

import pytest

from controlplane.config.keys import GATEWAY_CLASS, KUBERNETES_GATEWAY
from controlplane.deployments.manifests import manifests
from controlplane.deployments.plans import Plan, plans
from controlplane.injection import Template
from controlplane.status import replicas
from controlplane.translate.checks.gatewayapi.status import status_of
from tests.support import objects
from tests.support.compiled import Compiled
from tests.support.managed_gateways import (
    BY_PARAMETERS,
    NAME_LABEL,
    gateway,
    gateway_class,
    listener,
    of_pods,
    parameters,
)

TEMPLATE = Template("meshctl:1", "envoy:1", "meshctl.istio-system.svc:15012")
EDGE = KUBERNETES_GATEWAY.key("shop", "edge")
WITH_DEFAULTS = gateway_class(parametersRef={"group": "", "kind": "ConfigMap", "name": "all", "namespace": "ops"})
TYPE = "networking.istio.io/service-type"


class Mesh(Compiled):
    def __init__(self, *written):
        super().__init__(*written, derives_endpoints=False)
        self.plans = self.compiler.db.watch(lambda: None, plans)

    def objects(self):
        [plan] = self.plans.value.values()
        return manifests(plan.wanted, TEMPLATE, plan.namespace)

    def pod(self):
        return self.objects()["deployment"]["spec"]["template"]

    def condition(self, name):
        [found] = (each for each in status_of(self.compiler.db, EDGE).conditions if each.type == name)
        return found.status, found.reason

    def addresses(self):
        return [value for _, value in status_of(self.compiler.db, EDGE).addresses]

    def said(self):
        return "\n".join(f"{each.field}: {each.message}" for each in self.diagnostics())


def shaped(**patches):
    return Mesh(gateway(infrastructure=BY_PARAMETERS), parameters(**patches))


def ports(mesh):
    return [(port["port"], port["protocol"]) for port in mesh.objects()["service"]["spec"]["ports"]]


def test_a_listener_changes_the_service_and_no_pod():
    mesh = Mesh(gateway())
    before = mesh.objects()
    assert list(before) == ["serviceAccount", "service", "deployment"] and not mesh.said()
    assert "replicas" not in before["deployment"]["spec"]
    mesh.apply(gateway(listeners=[listener(53, "UDP"), listener(53, "TCP"), listener(15090)]))
    assert ports(mesh) == [(53, "TCP"), (53, "UDP")]
    assert mesh.objects()["deployment"] == before["deployment"]
    mesh.apply(gateway(listeners=[listener(80, "example.com/odd") | {"name": "odd"}]))
    assert ports(mesh) == [(15021, "TCP")]


@pytest.mark.parametrize("name", ["a" * 63, "shop.example.com", "1st", "a" * 53 + "-" + "b" * 5])
def test_every_name_gives_a_service_name_of_its_own(name):
    made = [Mesh(gateway(own)).objects()["service"]["metadata"]["name"] for own in (name, name[:-1] + "z")]
    assert all(re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", own) for own in made) and made[0] != made[1]


def test_a_name_that_is_too_long_for_a_label_is_reported():
    mesh = Mesh(gateway("a" * 64))
    assert not mesh.plans.value and "too long" in mesh.said()


def test_labels_and_annotations_reach_every_object_and_the_pods():
    written = {"labels": {"team": "a"}, "annotations": {"example.com/cost": "7"}} | BY_PARAMETERS
    mesh = Mesh(gateway(infrastructure=written), parameters(horizontalPodAutoscaler="", podDisruptionBudget=""))
    made = [*mesh.objects().values(), mesh.pod()]
    assert len(made) == 6 and not mesh.said()
    for each in made:
        assert each["metadata"]["labels"].items() >= {("team", "a"), (NAME_LABEL, "edge")}
        assert each["metadata"]["annotations"]["example.com/cost"] == "7"


def test_a_gateways_own_annotations_keep_its_load_balancer_internal():
    internal = {"service.beta.kubernetes.io/aws-load-balancer-internal": "true"}
    tracked = {"argocd.argoproj.io/tracking-id": "x", "kubectl.kubernetes.io/last-applied-configuration": "{}"}
    mesh = Mesh(objects.annotated(gateway(), internal | tracked | {"sidecar.istio.io/logLevel": "debug"}))
    assert mesh.objects()["service"]["metadata"]["annotations"] == internal
    assert "debug" in mesh.pod()["spec"]["containers"][0]["args"]


def test_the_gateways_parameters_override_those_of_its_class():
    def proxy(**resources):
        return [{"name": "istio-proxy", "resources": resources}]

    defaults = parameters(
        "all",
        "ops",
        deployment=of_pods(containers=proxy(requests={"cpu": 1}), priorityClassName="edge", nodeSelector={"a": "b"}),
        service={"spec": {"externalTrafficPolicy": "Local", "loadBalancerClass": "a.io/b"}},
        serviceAccount={"metadata": {"annotations": {"eks.amazonaws.com/role-arn": "all"}}},
    )
    own = parameters(deployment=of_pods(containers=proxy(requests={"memory": "2Gi"}), nodeSelector=None))
    mesh = Mesh(WITH_DEFAULTS, defaults, own, gateway(infrastructure=BY_PARAMETERS))
    spec = mesh.pod()["spec"]
    assert spec["containers"][0]["resources"] == {
        "requests": {"cpu": "1", "memory": "2Gi"},
        "limits": {"memory": "2Gi"},
    }
    assert spec["priorityClassName"] == "edge" and "nodeSelector" not in spec and not mesh.said()
    assert mesh.objects()["serviceAccount"]["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": "all"}
    assert mesh.objects()["service"]["spec"]["loadBalancerClass"] == "a.io/b"
    mesh.apply(objects.annotated(gateway(), {TYPE: "ClusterIP"}))
    assert mesh.objects()["service"]["spec"].keys() == {"type", "ports", "selector"}
    mesh.apply(delete=[defaults])
    assert mesh.condition("Accepted") == ("False", "InvalidParameters") and not mesh.plans.value


@pytest.mark.parametrize(("namespace", "expected"), [("istio-system", "ClusterIP"), ("shop", "LoadBalancer")])
def test_istios_defaults_for_a_class_count_only_in_the_root_namespace(namespace, expected):
    label = {"gateway.istio.io/defaults-for-class": "meshctl"}
    mesh = Mesh(gateway(), parameters("all", namespace, label, service={"spec": {"type": "ClusterIP"}}))
    assert mesh.objects()["service"]["spec"]["type"] == expected


def test_ports_are_patched_by_number_and_an_autoscaler_owns_the_replicas():
    patches = [{"port": 80, "nodePort": 30080}, {"port": 15021}, {"port": 15000}]
    mesh = shaped(service={"spec": {"ports": patches}}, deployment={"spec": {"replicas": 3}})
    assert ports(mesh) == [(15021, "TCP"), (80, "TCP")] and "15000" in mesh.said()
    assert mesh.objects()["service"]["spec"]["ports"][1]["nodePort"] == 30080
    assert mesh.objects()["deployment"]["spec"]["replicas"] == 3
    without_status = {"spec": {"ports": [{"port": 15021, "$patch": "delete"}]}}
    scaled = {"spec": {"minReplicas": 2}}
    mesh.apply(parameters(service=without_status, deployment={"spec": {"replicas": 3}}, horizontalPodAutoscaler=scaled))
    assert ports(mesh) == [(80, "TCP")] and "replicas" not in mesh.objects()["deployment"]["spec"]


def container(**fields):
    return {"deployment": of_pods(containers=[{"name": "istio-proxy", **fields}])}


@pytest.mark.parametrize(
    "patches",
    [
        container(image="other"),
        container(command=["sh"]),
        container(env=[{"name": "A", "value": "b"}]),
        container(envFrom=[{"secretRef": {"name": "a"}}]),
        container(lifecycle={"postStart": {"exec": {"command": ["sh"]}}}),
        container(securityContext={"privileged": True}),
        container(name="other"),
        {"deployment": of_pods(initContainers=[{"name": "a", "image": "a"}])},
        {"deployment": of_pods(volumes=[{"name": "a", "hostPath": {"path": "/"}}])},
        {"deployment": of_pods(serviceAccountName="admin")},
        {"deployment": of_pods(hostNetwork=True)},
        {"deployment": of_pods(hostPID=True)},
        {"deployment": of_pods(nodeName="a")},
        {"deployment": of_pods(priorityClassName="system-node-critical")},
        {"deployment": {"metadata": {"name": "meshctl", "namespace": "istio-system"}}},
        {"deployment": {"spec": {"selector": {"matchLabels": {"app": "a"}}}}},
        {"service": {"spec": {"externalIPs": ["192.0.2.1"]}}},
        {"service": {"spec": {"selector": {"app": "a"}}}},
        {"service": {"spec": {"ports": [{"port": 80, "targetPort": 15090}]}}},
        {"serviceAccount": {"secrets": [{"name": "a"}], "automountServiceAccountToken": True}},
    ],
    ids=json.dumps,
)
def test_other_fields_are_reported_and_change_nothing(patches):
    mesh = shaped(**patches)
    assert mesh.objects() == Mesh(gateway()).objects()
    assert "in ConfigMap shop/shape" in mesh.said() and mesh.condition("Accepted")[0] == "True"


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("labels", "istio", "ingressgateway"),
        ("labels", "app", "istiod"),
        ("labels", "app.kubernetes.io/name", "meshctl"),
        ("labels", "meshctl.io/proxy", "node"),
        ("labels", "sidecar.istio.io/inject", "true"),
        ("labels", NAME_LABEL, "other"),
        ("labels", "azure.workload.identity/use", "true"),
        ("annotations", "inject.istio.io/templates", "sidecar"),
        ("annotations", "sidecar.istio.io/userVolume", '{"a": {"secret": {"secretName": "a"}}}'),
        ("annotations", "sidecar.istio.io/proxyImage", "other"),
        ("annotations", "gateway.istio.io/service-account", "admin"),
        ("annotations", "deployment.kubernetes.io/revision", "1"),
        ("annotations", "a" * 318, "1"),
        ("annotations", "eks.amazonaws.com/role-arn", "admin"),
        ("annotations", "iam.gke.io/gcp-service-account", "admin"),
        ("annotations", "vault.hashicorp.com/agent-inject", "true"),
        ("annotations", "k8s.v1.cni.cncf.io/networks", "storage"),
        ("annotations", "container.apparmor.security.beta.kubernetes.io/istio-proxy", "unconfined"),
    ],
)
def test_labels_and_annotations_that_give_access_are_left_out_wherever_they_are_written(section, name, value):
    written = {section: {name: value}}
    metadata = {"metadata": written}
    meshes = [
        Mesh(gateway(infrastructure=written)),
        shaped(deployment=metadata | {"spec": {"template": metadata}}, serviceAccount=metadata, service=metadata),
        *([Mesh(objects.annotated(gateway(), {name: value}))] if section == "annotations" else []),
    ]
    for mesh in meshes:
        assert mesh.objects() == Mesh(gateway()).objects()
        assert f"{name}: " in mesh.said()


@pytest.mark.parametrize("field", ["proxyMetadata", "proxy_metadata"])
def test_the_proxys_settings_apply_without_their_variables(field):
    settings = f"{field}: {{BASH_ENV: a}}\nconcurrency: 5"
    mesh = Mesh(gateway(infrastructure={"annotations": {"proxy.istio.io/config": settings}}))
    assert "BASH_ENV" not in json.dumps(mesh.objects()) and "proxyMetadata is left out" in mesh.said()
    assert "--concurrency 5" in " ".join(mesh.pod()["spec"]["containers"][0]["args"])


def test_the_pods_do_not_join_another_service():
    mesh = Mesh(gateway(infrastructure={"labels": {"app": "payments", "team": "a"}}))
    mesh.apply(objects.service("second", namespace="shop", selector={"app": "payments", NAME_LABEL: "edge"}))
    assert mesh.pod()["metadata"]["labels"]["app"] == "payments"
    mesh.apply(objects.service("payments", namespace="shop"))
    labels = mesh.pod()["metadata"]["labels"]
    assert "payments" not in labels.values() and labels["team"] == "a" and "Service shop/payments" in mesh.said()


@pytest.mark.parametrize(
    "written",
    [
        [gateway(infrastructure=BY_PARAMETERS)],
        [gateway(infrastructure={"parametersRef": {"group": "a.io", "kind": "Other", "name": "a"}})],
        [objects.annotated(gateway(), {TYPE: "clusterip"})],
        *(
            [gateway(infrastructure=BY_PARAMETERS), parameters(**patches)]
            for patches in (
                {"services": "spec: {type: ClusterIP}"},
                {"service": "spec: ["},
                {"service": "[]"},
                {"service": {"spec": {"type": "ExternalName"}}},
                {"service": {"spec": {"loadBalancerSourceRange": ["10.0.0.0/8"]}}},
                {"service": {"spec": {"ports": [None]}}},
                {"deployment": {"spec": {"replicas": "2"}}},
                {"deployment": of_pods(containers=[{}])},
            )
        ),
    ],
)
def test_unusable_parameters_leave_the_proxies_alone(written):
    mesh = Mesh(*written)
    assert mesh.condition("Accepted") == ("False", "InvalidParameters") and mesh.condition("Programmed")[0] == "False"
    assert not mesh.plans.value and mesh.said()


def test_a_class_says_that_its_parameters_are_missing():
    mesh, key = Mesh(WITH_DEFAULTS), GATEWAY_CLASS.key("", "meshctl")
    assert status_of(mesh.compiler.db, key).conditions[0].reason == "InvalidParameters"
    mesh.apply(parameters("all", "ops", service=""))
    assert status_of(mesh.compiler.db, key).conditions[0].status == "True" and not mesh.said()


def test_the_leaders_failures_reach_the_replica_that_writes_status():
    reasons = {f"shop/edge-{number}": "é" * 5000 for number in range(100)} | {"shop/edge": "exceeded quota"}
    record = replicas.decode(replicas.encode(replicas.ReplicaRecord("leader", {"Pod": 7}, undeployed=reasons), "beat"))
    assert record.seen == {"Pod": 7} and record.undeployed["shop/edge"] == "exceeded quota"


def test_only_another_controller_or_a_binding_takes_the_proxies_away():
    assert not Mesh(gateway(of_class="other")).plans.value
    assert Mesh(gateway(of_class="other"), gateway_class("other", "a.io/b")).plans.value == {EDGE: Plan("")}
    assert Mesh(gateway(addresses=[{"type": "Hostname", "value": "shared"}])).plans.value == {EDGE: Plan("")}
    deleted = gateway()
    deleted["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert not Mesh(deleted).plans.value


def front(*ingress, name="edge-meshctl", kind="LoadBalancer"):
    written = objects.service(name, "10.96.0.9", [objects.port("tcp-80", 80)], "shop", selector={NAME_LABEL: "edge"})
    written["spec"]["type"] = kind
    return written | {"status": {"loadBalancer": {"ingress": list(ingress)}}}


def proxy_pod(**more):
    return objects.pod("edge-1", "10.244.0.5", {NAME_LABEL: "edge", "meshctl.io/proxy": "gateway"}, "shop", **more)


def test_it_is_programmed_once_it_has_an_address_and_a_ready_proxy():
    mesh = Mesh(gateway(addresses=[{"type": "IPAddress"}]))
    for written, reason, addresses in (
        ([], "Pending", []),
        ([front()], "AddressNotAssigned", []),
        ([front({"hostname": "a.example.com"}), proxy_pod(ready=False)], "Pending", ["a.example.com"]),
        ([proxy_pod()], "Programmed", ["a.example.com"]),
        ([front(kind="ClusterIP")], "Programmed", ["10.96.0.9"]),
        ([objects.service("edge-meshctl", "10.96.0.8", namespace="shop")], "Pending", []),
    ):
        mesh.apply(*written)
        assert (mesh.condition("Programmed")[1], mesh.addresses()) == (reason, addresses)


@pytest.mark.parametrize(
    ("asked", "given", "reason"),
    [
        (["192.0.2.1"], ["192.0.2.1"], "Programmed"),
        (["192.0.2.1"], [], "AddressNotAssigned"),
        (["192.0.2.1"], ["192.0.2.2"], "AddressNotUsable"),
        (["192.0.2.1", "192.0.2.2"], [], "AddressNotUsable"),
        (["192.0.2.1", "2001:DB8::0:1"], ["192.0.2.1", "2001:db8::1"], "Programmed"),
    ],
)
def test_static_addresses(asked, given, reason):
    written = gateway(addresses=[{"value": value} for value in asked])
    mesh = Mesh(written, front(*({"ip": value} for value in given)), proxy_pod())
    assert (mesh.condition("Programmed")[1], mesh.addresses()) == (reason, given)
    assert mesh.objects()["service"]["spec"]["loadBalancerIP"] == asked[0]


@pytest.mark.parametrize("other", [{"type": "NamedAddress", "value": "a"}, {"type": "Hostname", "value": "shared"}])
def test_unsupported_addresses(other):
    mesh = Mesh(gateway(addresses=[{"value": "192.0.2.1"}, other]))
    assert mesh.condition("Accepted") == ("False", "UnsupportedAddress") and not mesh.plans.value


def test_a_bound_gateway_has_the_addresses_of_its_services():
    mesh = Mesh(gateway(addresses=[{"type": "Hostname", "value": "shared.shop.svc.cluster.local"}]), proxy_pod())
    assert mesh.condition("Programmed") == ("False", "AddressNotUsable")
    mesh.apply(front({"ip": "192.0.2.1"}, name="shared"))
    assert (mesh.condition("Programmed")[0], mesh.addresses()) == ("True", ["192.0.2.1"])
