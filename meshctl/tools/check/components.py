"""The cluster, and the objects that an install puts there."""

import itertools
import re
from collections.abc import Iterator

from meshctl import defaults
from meshctl.install import readiness, survey
from meshctl.install.manifests import Settings, render
from meshctl.install.objects import Ref
from meshctl.kube import Cluster
from meshctl.output.words import some
from meshctl.tools.check.findings import CheckResult, failure, ok, warning

# Native sidecars are on by default from 1.29, and the preStop sleep action from 1.30.
_OLDEST_KUBERNETES = (1, 30)
REINSTALL = "run `meshctl install` again, with the flags that you installed with"


def kubernetes_version(cluster: Cluster) -> CheckResult:
    version = cluster.get("/version", "Kubernetes version")["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_KUBERNETES:
        return ok(f"Kubernetes {version} is recent enough")
    oldest = ".".join(map(str, _OLDEST_KUBERNETES))
    return failure(f"Kubernetes {version} is too old", f"upgrade the cluster to {oldest} or later")


def objects_exist(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    manifests = render(Settings(namespace, gateway=survey.installed_gateway(cluster, namespace)))
    if missing := [str(ref) for ref in map(Ref.to, manifests) if not ref.find(cluster)]:
        yield failure(f"missing: {some(missing)}", REINSTALL)
    else:
        yield ok(f"the CRDs and all other objects are installed, in namespace {namespace}")


def permissions(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    denied = [
        f"{attributes['verb']} {attributes['resource']}/{attributes['subresource']}".removesuffix("/")
        for attributes in _needed_permissions(namespace)
        if not _is_allowed(cluster, f"system:serviceaccount:{namespace}:{defaults.NAME}", attributes)
    ]
    if denied:
        yield failure(f"the control plane may not {some(denied)}", REINSTALL)
    else:
        yield ok("the control plane has the permissions that it needs")


def _needed_permissions(namespace: str) -> Iterator[dict[str, str]]:
    for role in render(Settings(namespace)):
        for rule in role.get("rules", ()):
            lists = (rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""]))
            for group, path, verb, name in itertools.product(*lists):
                resource, _, subresource = path.partition("/")
                target = {"group": group, "resource": resource, "subresource": subresource, "name": name}
                yield {**target, "verb": verb, "namespace": role["metadata"].get("namespace", "")}


def _is_allowed(cluster: Cluster, user: str, attributes: dict[str, str]) -> bool:
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return bool(cluster.write("POST", path, review, "review permissions")["status"]["allowed"])


def control_plane(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    yield _deployment(cluster, Ref("Deployment", defaults.NAME, namespace), "the control plane")


def gateway(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    if (name := survey.installed_gateway(cluster, namespace)) is None:
        return
    yield _deployment(cluster, Ref("Deployment", name, namespace), "the gateway")
    service = Ref("Service", name, namespace).find(cluster)
    if service and service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"].get("ingress"):
        hint = f"use its node ports, or `kubectl -n {namespace} port-forward service/{name} 8080:80`"
        yield warning("no load balancer has given the gateway an address", hint)


def add_ons(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    for name, ref in survey.installed_add_ons(cluster, namespace).items():
        if obstacle := readiness.obstacle(cluster, ref):
            hint = f"see `kubectl -n {ref.namespace} describe daemonset/{ref.name}`"
            yield failure(f"the {name} provider is not ready: {obstacle}", hint)
        else:
            yield ok(f"the {name} provider is ready")


def _deployment(cluster: Cluster, ref: Ref, what: str) -> CheckResult:
    deployment = ref.find(cluster)
    kubectl = f"kubectl -n {ref.namespace}"
    if deployment is None:
        return failure(f"{what} has no Deployment", REINSTALL)
    if not deployment["spec"]["replicas"]:
        return failure(f"{what} is scaled to 0", f"run `{kubectl} scale deployment/{ref.name} --replicas 2`")
    if not (obstacle := readiness.obstacle(cluster, ref)):
        return ok(f"{what} is ready")
    hint = f"see `{kubectl} describe deployment/{ref.name}` and `{kubectl} logs deployment/{ref.name}`"
    if re.search("ErrImage|ImagePull|InvalidImage", obstacle):
        hint = "put the image where the nodes can pull it, and name it with `meshctl install --image` or --envoy-image"
    return failure(f"{what} is not ready: {obstacle}", hint)
