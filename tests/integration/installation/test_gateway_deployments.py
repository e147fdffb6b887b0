"""A Gateway's own objects, made by the real control plane with the shipped rights. There is no kubelet."""

import json

import pytest

from tests.support import gateway_api
from tests.support.components import eventually
from tests.support.managed_gateways import (
    API,
    BY_PARAMETERS,
    NAME_LABEL,
    gateway,
    gateway_class,
    listener,
    of_pods,
    parameters,
)
from tests.support.objects import manifest

KINDS = ("ServiceAccount", "Service", "Deployment")
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


class Shop:
    def __init__(self, site, control_plane):
        self.site, self.control_plane, self.apply = site, control_plane, site.api.apply

    def kubectl(self, *arguments, stdin=""):
        return self.site.api.kubectl("-nshop", *arguments, stdin=stdin)

    def find(self, kind, name="edge-meshctl"):
        return self.site.find(kind, name, "shop")

    def gateway(self):
        return json.loads(self.kubectl("get", "gateways.gateway.networking.k8s.io/edge", "-ojson"))

    def says(self, name, reason, text=""):
        def check():
            [condition] = (each for each in self.gateway()["status"]["conditions"] if each["type"] == name)
            assert condition["reason"] == reason and text in condition["message"], condition
            return True

        eventually(check, 60)

    def ports(self):
        return [(port["port"], port["protocol"]) for port in self.find("Service")["spec"]["ports"]]


@pytest.fixture
def shop(site, control_planes):
    site.namespace("shop", RESTRICTED)
    site.install("-n", "mesh")
    site.finish_rollout("meshctl", "mesh")
    gateway_api.install_crds(site.api)
    return Shop(site, control_planes("mesh")())


def test_the_objects_are_made_updated_repaired_and_removed(shop):
    shop.apply(gateway())
    deployment = eventually(lambda: shop.find("Deployment"))
    for kind in KINDS:
        assert [owner["uid"] for owner in shop.find(kind)["metadata"]["ownerReferences"]] == [
            shop.gateway()["metadata"]["uid"]
        ]
    pod = {"apiVersion": "v1", "kind": "Pod", **deployment["spec"]["template"]}
    pod["metadata"]["name"] = "edge"
    shop.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f-", stdin=json.dumps(pod))

    [before] = shop.find("Service")["spec"]["ports"]
    shop.apply(gateway(listeners=[listener(80), listener(53, "UDP")]))
    eventually(lambda: shop.ports() == [(53, "UDP"), (80, "TCP")])
    assert before in shop.find("Service")["spec"]["ports"]
    assert shop.find("Deployment")["metadata"]["generation"] == 1

    shop.kubectl("scale", "deployment/edge-meshctl", "--replicas=3")
    shop.kubectl("set", "image", "deployment/edge-meshctl", "istio-proxy=other")
    shop.site.delete("Service", "edge-meshctl", "shop")
    eventually(lambda: shop.find("Service") and shop.find("Deployment")["metadata"]["generation"] == 4)
    spec = shop.find("Deployment")["spec"]
    assert spec["replicas"] == 3 and spec["template"]["spec"] == deployment["spec"]["template"]["spec"]

    shop.apply(gateway_class("other", "example.com/other"), gateway(of_class="other"))
    eventually(lambda: not any(map(shop.find, KINDS)))
    assert "forbidden" not in shop.control_plane.log.read_text().lower()


@pytest.mark.slow
def test_parameters_come_and_go_and_failures_are_in_the_status(shop):
    optional = ("HorizontalPodAutoscaler", "PodDisruptionBudget")
    shop.apply(manifest("v1", "ServiceAccount", "edge-meshctl", "shop"), gateway(infrastructure=BY_PARAMETERS))
    shop.says("Accepted", "InvalidParameters", "ConfigMap shop/shape")
    shop.apply(parameters(horizontalPodAutoscaler={"spec": {"maxReplicas": 4}}, podDisruptionBudget=""))
    shop.says("Programmed", "NoResources", "ServiceAccount shop/edge-meshctl exists")
    assert not shop.find("Deployment") and "labels" not in shop.find("ServiceAccount")["metadata"]

    shop.site.delete("ServiceAccount", "edge-meshctl", "shop")
    shop.says("Programmed", "AddressNotAssigned")
    eventually(lambda: all(map(shop.find, (*KINDS, *optional))))
    assigned = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}})
    shop.kubectl("patch", "service/edge-meshctl", "--subresource=status", "-p", assigned)
    shop.says("Programmed", "Pending", "no gateway pod")
    assert shop.gateway()["status"]["addresses"] == [{"type": "IPAddress", "value": "192.0.2.7"}]
    [row] = json.loads(shop.site.meshctl("get", "loadbalancers", "-nshop", "-ojson").out)["loadBalancers"]
    assert (row["kind"], row["addresses"], row["state"]) == ("Gateway", ["192.0.2.7:80"], "Pending")

    shop.site.delete("ConfigMap", "shape", "shop")
    shop.says("Accepted", "InvalidParameters")
    assert all(map(shop.find, (*KINDS, *optional)))
    shop.apply(parameters(deployment=of_pods(tolerations=[{"operator": "Odd"}])))
    shop.says("Programmed", "NoResources", "tolerations[0].operator")
    shop.apply(parameters(service={"spec": {"type": "ClusterIP"}}))
    eventually(lambda: not any(map(shop.find, optional)))
    assert shop.find("Service")["spec"]["type"] == "ClusterIP"

    shop.control_plane.process.terminate()
    shop.control_plane.process.wait()
    shop.control_plane.flags += ["--envoy-image", "envoy:next"]
    shop.control_plane.start()
    eventually(lambda: "envoy:next" in json.dumps(shop.find("Deployment")["spec"]), 60)

    refused = {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]}
    shop.kubectl("patch", "deployment/edge-meshctl", "--subresource=status", "-p", json.dumps({"status": refused}))
    shop.says("Programmed", "NoResources", "exceeded quota")

    assert "shop/edge-meshctl" in shop.site.meshctl("uninstall").out and all(map(shop.find, KINDS))
    assert shop.site.meshctl("uninstall", "--purge", "-nmesh").status == 0 and not any(map(shop.find, KINDS))


@pytest.mark.slow
def test_the_objects_that_istio_made_are_taken_over_with_their_addresses(shop):
    shop.apply(gateway(of_class="istio", infrastructure=BY_PARAMETERS))  # It waits for its parameters.
    owner = {"apiVersion": f"{API}beta1", "kind": "Gateway", "name": "edge", "uid": shop.gateway()["metadata"]["uid"]}
    selector = {"istio.io/gateway-name": "edge"}
    proxy = {"name": "istio-proxy", "image": "proxyv2", "env": [{"name": "CA_ADDR", "value": "istiod"}]}
    pods = {"metadata": {"labels": selector}, "spec": {"containers": [proxy], "volumes": [{"name": "istio-data"}]}}
    ports = [{"name": "status-port", "port": 15021}, {"name": "http", "port": 80, "appProtocol": "http"}]
    for written in (
        manifest("v1", "ServiceAccount", "edge-istio", "shop"),
        manifest(
            "v1", "Service", "edge-istio", "shop", spec={"type": "LoadBalancer", "selector": selector, "ports": ports}
        ),
        manifest(
            "apps/v1",
            "Deployment",
            "edge-istio",
            "shop",
            spec={"selector": {"matchLabels": selector}, "template": pods},
        ),
    ):
        written["metadata"]["ownerReferences"] = [owner]
        manager = "--field-manager=istio.io/gateway-controller"
        shop.kubectl("apply", "--server-side", manager, "-f-", stdin=json.dumps(written))
    before = shop.find("Service", "edge-istio")

    shop.apply(parameters())
    eventually(lambda: shop.find("Deployment", "edge-istio")["metadata"]["generation"] > 1)
    deployment, service = (shop.find(kind, "edge-istio") for kind in ("Deployment", "Service"))
    template = deployment["spec"]["template"]
    assert template["metadata"]["labels"].items() >= {*selector.items(), (NAME_LABEL, "edge")}
    assert not any(word in json.dumps(template) for word in ("proxyv2", "CA_ADDR", "istio-data"))
    assert (service["metadata"]["uid"], service["spec"]["selector"]) == (before["metadata"]["uid"], selector)
    assert [port["nodePort"] for port in service["spec"]["ports"]] == [before["spec"]["ports"][1]["nodePort"]]
