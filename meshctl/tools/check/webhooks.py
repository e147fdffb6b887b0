"""Checks of sidecar injection and of validation. Both send the API server dry runs, so nothing is stored."""

from collections.abc import Iterator

from controlplane.config.kubernetes.namespace import asks_for_sidecar
from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.install.objects import WEBHOOKS, Ref, collection, labels, list_all, selects
from meshctl.install.state import istio_injectors
from meshctl.kube import KubeCluster, RefusedError, is_running
from meshctl.output.words import some
from meshctl.tools.check.components import REINSTALL
from meshctl.tools.check.result import CheckResult, failure, ok, warning

_INJECT = "sidecar.istio.io/inject"


def injection(cluster: KubeCluster, mesh_namespace: str) -> Iterator[CheckResult]:
    ours = (Ref(WEBHOOKS, defaults.NAME).find(cluster) or {}).get("webhooks", [])
    istios = istio_injectors(cluster)
    if istios and any(webhook["name"] not in defaults.WEBHOOKS_BESIDE_ISTIO for webhook in ours):
        yield failure("Istio is installed, and meshctl's webhook follows Istio's labels too", REINSTALL)
    live = [
        namespace for namespace in list_all(cluster, "Namespace") if "deletionTimestamp" not in namespace["metadata"]
    ]
    meshed = [namespace for namespace in live if _injects(ours, namespace, {})]
    asking = (namespace for namespace in live if asks_for_sidecar(namespace["metadata"]["name"], labels(namespace), {}))
    if (
        ours
        and not istios
        and (forgotten := [namespace["metadata"]["name"] for namespace in asking if namespace not in meshed])
    ):
        yield failure(f"no webhook gives new pods a sidecar in {some(forgotten)}, despite Istio's labels", REINSTALL)
    if not meshed:
        hint = f"run `kubectl label namespace NAME {defaults.INJECTION_LABEL}=enabled`"
        yield warning("no namespace is labelled for injection", hint)
    for namespace in meshed:
        name = namespace["metadata"]["name"]
        if _injects(istios, namespace, {}):
            hint = f"run `kubectl label namespace {name} --overwrite istio-injection=disabled istio.io/rev-`"
            yield failure(f"namespace {name} is labelled for Istio too, which injects first", hint)
        else:
            yield _admission(cluster, name, mesh_namespace)
            yield from _pods_left_out(cluster, namespace, ours)


def _injects(webhooks: list[Object], namespace: Object, pod_labels: dict[str, str]) -> bool:
    return any(
        selects(webhook["namespaceSelector"], labels(namespace)) and selects(webhook["objectSelector"], pod_labels)
        for webhook in webhooks
    )


def _admission(cluster: KubeCluster, name: str, mesh_namespace: str) -> CheckResult:
    try:
        # First with no webhook in the way, so that Pod Security's answer does not depend on the control plane.
        _try_pod(cluster, name, {_INJECT: "false"}, capabilities=["NET_ADMIN", "NET_RAW"])
    except RefusedError as error:
        if "violates PodSecurity" in str(error):
            hint = f"run `kubectl label namespace {name} --overwrite pod-security.kubernetes.io/enforce=privileged`"
            return failure(f"Pod Security in namespace {name} refuses NET_ADMIN, which the capture rules need", hint)
        return warning(str(error), "injection is untested there; see whether this also stops your own pods")
    try:
        admitted = _try_pod(cluster, name, {}, capabilities=[])
    except RefusedError as error:
        hint = "the same pod is admitted without a sidecar; exempt the sidecar's containers from what refuses them"
        if "failed calling webhook" in str(error):
            hint = f"the API server must reach Service {mesh_namespace}/meshctl on 443, and so its pods on 15017"
        return failure(str(error), hint)
    if labels(admitted).get(defaults.PROXY_LABEL) != "sidecar":
        hint = f"see `kubectl -n {mesh_namespace} logs -l app.kubernetes.io/name=meshctl`"
        return failure(f"a new pod in namespace {name} gets no sidecar", hint)
    if not Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, name).find(cluster):
        hint = "pods there cannot start without it; see whether a quota or a policy refuses ConfigMaps"
        return failure(f"namespace {name} has no ConfigMap {defaults.ROOT_CONFIG_MAP}", hint)
    return ok(f"new pods in namespace {name} get a sidecar")


def _try_pod(cluster: KubeCluster, namespace: str, pod_labels: dict[str, str], capabilities: list[str]) -> Object:
    """Creates a pod as a dry run. Apart from the capabilities, it meets the strictest Pod Security level."""
    resources = {"cpu": "100m", "memory": "128Mi"}
    container = {
        "name": "check",
        "image": defaults.IMAGE,
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    spec = {"serviceAccountName": "default", "containers": [container]}
    pod = {"metadata": {"generateName": "meshctl-check-", "labels": pod_labels}, "spec": spec}
    path = collection("Pod", namespace) + "?dryRun=All"
    return cluster.write("POST", path, pod, f"create a pod in namespace {namespace}")


def _pods_left_out(cluster: KubeCluster, namespace: Object, webhooks: list[Object]) -> Iterator[CheckResult]:
    name = namespace["metadata"]["name"]
    left_out = [
        pod["metadata"]["name"]
        for pod in list_all(cluster, "Pod", name, labelSelector=f"!{defaults.PROXY_LABEL}")
        if is_running(pod) and _injects(webhooks, namespace, labels(pod)) and not _is_exempt(pod)
    ]
    if left_out:
        hint = f"only new pods are injected: run `kubectl -n {name} rollout restart deployment`"
        yield warning(f"pods in namespace {name} have no meshctl sidecar: {some(left_out)}", hint)


def _is_exempt(pod: Object) -> bool:
    opted_out = pod["metadata"].get("annotations", {}).get(_INJECT) == "false"
    return bool(opted_out or pod["spec"].get("hostNetwork") or "deletionTimestamp" in pod["metadata"])


def validation(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    """Tries invalid mesh settings, which are validated beside Istio too. If the webhook is away, they are admitted."""
    settings = Ref("ConfigMap", defaults.NAME, namespace)
    broken = {"metadata": {"name": settings.name}, "data": {"mesh": "[meshctl check"}}
    method, path = ("PUT", settings.path) if settings.find(cluster) else ("POST", collection("ConfigMap", namespace))
    try:
        cluster.write(method, f"{path}?dryRun=All", broken, f"try a change to {settings}")
    except RefusedError as error:
        if "validate.meshctl.io" not in str(error):
            raise
        yield ok("`kubectl apply` refuses config that has errors")
    else:
        hint = f"the API server must reach Service {namespace}/meshctl on 443, and so its pods on 15017"
        yield warning("`kubectl apply` admits config that has errors", hint)
