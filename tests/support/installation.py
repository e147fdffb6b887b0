"""The installation commands, run in this process against a real API server that has no kubelet."""

import contextlib
import functools
import io
import json
from typing import NamedTuple

from meshctl.cli import main
from meshctl.install.objects import CRD, WEBHOOK_KINDS, WEBHOOKS, Ref, collection, list_all
from meshctl.kube import KubeCluster
from tests.support.components import eventually
from tests.support.objects import manifest

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Site:
    """Everything runs on the thread that lives in the API server's network namespace."""

    def __init__(self, api):
        self.api = api
        self.cluster = KubeCluster(str(api.kubeconfig), None)
        self.inside = api.namespace.call

    def meshctl(self, *arguments, kubeconfig=None):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            status = self.inside(lambda: main([*arguments, "--kubeconfig", str(kubeconfig or self.api.kubeconfig)]))
        return Outcome(status, out.getvalue(), err.getvalue())

    def install(self, *flags):
        outcome = self.meshctl("install", "--timeout", "0", *flags)
        assert outcome.status == 0, outcome
        return outcome.out

    def find(self, *ref):
        return self.inside(lambda: Ref(*ref).find(self.cluster))

    def list(self, kind, namespace=""):
        return self.inside(lambda: list_all(self.cluster, kind, namespace))

    def create(self, *manifests):
        def create(each):
            path = collection(each["kind"], each["metadata"].get("namespace") or "")
            return self.inside(lambda: self.cluster.write("POST", path, each, "create"))

        return [create(each) for each in manifests]

    def patch(self, ref, patch, subresource="", media_type=STRATEGIC):
        return self.inside(lambda: self.cluster.write("PATCH", ref.path + subresource, patch, "patch", media_type))

    def delete(self, *ref):
        self.inside(lambda: self.cluster.delete(Ref(*ref).path, "it"))

    def namespace(self, name, labels=None):
        """There is no controller to finish deleting a namespace, so tests reuse them with new labels."""
        if not self.find("Namespace", name):
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        ref = Ref("Namespace", name)
        self.patch(ref, {"metadata": {"labels": None}})
        return self.patch(ref, {"metadata": {"labels": labels or {}}})

    def finish_rollout(self, name, namespace="istio-system"):
        """What the Deployment controller would report."""
        deployment = self.find("Deployment", name, namespace)
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        status = dict.fromkeys(counts, deployment["spec"]["replicas"])
        status["observedGeneration"] = deployment["metadata"]["generation"]
        self.patch(Ref.to(deployment), {"status": status}, "/status")

    def set_ca_bundle(self, encoded, kinds=WEBHOOK_KINDS):
        self._configure_clients(lambda _: {"caBundle": encoded}, kinds)

    def call_webhooks_on_loopback(self):
        """No kube-proxy stands behind the Service."""
        self._configure_clients(
            lambda old: {"service": None, "url": f"https://127.0.0.1:15017{old['service']['path']}"}
        )

    def _configure_clients(self, change, kinds=WEBHOOK_KINDS):
        for kind in kinds:
            webhooks = self.find(kind, "meshctl")["webhooks"]
            changes = [{"name": each["name"], "clientConfig": change(each["clientConfig"])} for each in webhooks]
            self.patch(Ref(kind, "meshctl"), {"webhooks": changes})

    def add_pod(self, name, namespace, labels, status):
        spec = {"containers": [{"name": "main", "image": "absent"}]}
        [pod] = self.create(manifest("v1", "Pod", name, namespace, labels=labels) | {"spec": spec})
        self.patch(Ref.to(pod), {"status": status}, "/status")

    def clear(self):
        """Remove all but namespaces and what Kubernetes made itself."""
        kinds = [*WEBHOOK_KINDS, CRD, "Deployment", "Pod", "Service", "ServiceAccount", "PodDisruptionBudget"]
        for kind in [
            *kinds,
            "DaemonSet",
            "HorizontalPodAutoscaler",
            "ResourceQuota",
            "ConfigMap",
            "Secret",
            "Lease",
            "Role",
            "RoleBinding",
            "ClusterRole",
            "ClusterRoleBinding",
        ]:
            for each in self.list(kind):
                metadata = each["metadata"]
                is_built_in = "bootstrapping" in json.dumps(metadata.get("labels"))
                if not is_built_in and not metadata.get("namespace", "").startswith(("kube-", "default")):
                    self.delete(kind, metadata["name"], metadata.get("namespace", ""))
        for each in self.list("Namespace"):
            self.namespace(each["metadata"]["name"])
            if "deletionTimestamp" in each["metadata"]:  # As the controller would, now that it is empty.
                path = f"{Ref('Namespace', each['metadata']['name']).path}/finalize"
                done = manifest("v1", "Namespace", each["metadata"]["name"], None)
                self.inside(functools.partial(self.cluster.write, "PUT", path, done, "finalize"))
        eventually(lambda: not self.list(CRD))


def made_up_istio():
    """The objects of an Istio that matter to us, by the names and labels that Istio gives them."""

    def deployment(name, labels):
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "absent"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        return manifest("apps/v1", "Deployment", name, "istio-system", labels=labels) | {"spec": spec}

    gateway_labels = {"app": "istio-ingressgateway", "istio": "ingressgateway"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = manifest("apiextensions.k8s.io/v1", CRD, "gateways.networking.istio.io", None, labels={"app": "istio-pilot"})
    crd["spec"] = {
        "group": "networking.istio.io",
        "scope": "Namespaced",
        "names": {"kind": "Gateway", "plural": "gateways"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    injector = {
        "name": "namespace.sidecar-injector.istio.io",
        "namespaceSelector": {"matchLabels": {"istio-injection": "enabled"}},
        "clientConfig": {"service": {"name": "istiod", "namespace": "istio-system"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return [
        crd,
        deployment("istiod", {"app": "istiod"}),
        deployment("istio-ingressgateway", gateway_labels),
        manifest("v1", "Service", "istio-ingressgateway", "istio-system")
        | {"spec": {"selector": gateway_labels, "ports": [{"port": 80}]}},
        manifest("admissionregistration.k8s.io/v1", WEBHOOKS, "istio-sidecar-injector", None)
        | {"webhooks": [injector]},
    ]
