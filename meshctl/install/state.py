"""What a cluster already holds of meshctl and of Istio, and why an installed object is not ready."""

import itertools

from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.install.manifests import InstallSettings, render_folder
from meshctl.install.objects import CRD, WEBHOOK_KINDS, WEBHOOKS, Ref, is_ours, list_all
from meshctl.kube import KubeCluster, has_condition, pod_state

KINDS_WITH_READINESS = (CRD, "DaemonSet", "Deployment", *WEBHOOK_KINDS)


def installed_namespace(cluster: KubeCluster) -> str | None:
    """The namespace, read from the binding that an install makes before anything runs and an uninstall removes last."""
    binding = Ref("ClusterRoleBinding", defaults.NAME).find(cluster)
    return str(binding["subjects"][0]["namespace"]) if binding and is_ours(binding) else None


def istio_injectors(cluster: KubeCluster) -> list[Object]:
    webhooks = (
        webhook for configuration in list_all(cluster, WEBHOOKS) for webhook in configuration.get("webhooks", ())
    )
    return [webhook for webhook in webhooks if webhook["name"].endswith("sidecar-injector.istio.io")]


def has_istio(cluster: KubeCluster) -> bool:
    """Whether Istio is installed. CRDs alone do not count: removing Istio leaves them behind."""
    return bool(istio_injectors(cluster) or list_all(cluster, "Deployment", labelSelector="app=istiod"))


def gateway_name(cluster: KubeCluster, namespace: str, *, beside_istio: bool = False) -> str:
    """The name for our gateway. One that is installed keeps its name, and so its load balancer's address."""
    if is_ours(Ref("Service", defaults.GATEWAY_BESIDE_ISTIO, namespace).find(cluster)):
        return defaults.GATEWAY_BESIDE_ISTIO
    holders = [Ref(kind, defaults.GATEWAY, namespace).find(cluster) for kind in ("Service", "Deployment")]
    is_available = all(is_ours(holder) for holder in holders if holder) if any(holders) else not beside_istio
    return defaults.GATEWAY if is_available else defaults.GATEWAY_BESIDE_ISTIO


def installed_gateway(cluster: KubeCluster, namespace: str) -> str | None:
    name = gateway_name(cluster, namespace)
    return (
        name if any(is_ours(Ref(kind, name, namespace).find(cluster)) for kind in ("Service", "Deployment")) else None
    )


def images_of(deployment: Object | None) -> tuple[str, str]:
    """meshctl's image and Envoy's, as the control plane's flags name them."""
    containers = deployment["spec"]["template"]["spec"]["containers"] if deployment and is_ours(deployment) else ()
    words = [part for container in containers for word in container.get("args", ()) for part in word.split("=", 1)]
    following = dict(itertools.pairwise(words))
    return following.get("--image", defaults.IMAGE), following.get("--envoy-image", defaults.ENVOY_IMAGE)


def installed_add_ons(cluster: KubeCluster, namespace: str) -> dict[str, Ref]:
    """The DaemonSet of each add-on that is installed."""
    shipped = (
        (name, manifest) for name in defaults.ADD_ONS for manifest in render_folder(InstallSettings(namespace), name)
    )
    refs = {name: Ref.to(manifest) for name, manifest in shipped if manifest["kind"] == "DaemonSet"}
    return {name: ref for name, ref in refs.items() if is_ours(ref.find(cluster))}


def why_not_ready(cluster: KubeCluster, ref: Ref) -> str | None:
    """None if the object, of one of KINDS_WITH_READINESS, is ready."""
    resource = ref.find(cluster)
    if resource is None:
        return "it does not exist"
    if ref.kind == CRD:
        return None if has_condition(resource, "Established") else "the API server does not serve it yet"
    if ref.kind in WEBHOOK_KINDS:
        is_trusted = all(webhook["clientConfig"].get("caBundle") for webhook in resource.get("webhooks", ()))
        return None if is_trusted else "the control plane has not given it the root certificate"
    if resource.get("status", {}).get("observedGeneration", 0) < resource["metadata"]["generation"]:
        return "its rollout has not started"
    return (_daemon_set_problem if ref.kind == "DaemonSet" else _deployment_problem)(cluster, resource)


def _daemon_set_problem(cluster: KubeCluster, daemon_set: Object) -> str | None:
    status = daemon_set["status"]
    ready = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
    if ready >= (wanted := status["desiredNumberScheduled"]):
        return None
    progress, cause = (
        f"its pod is up to date and ready on {ready} of {wanted} nodes",
        _pod_problem(cluster, daemon_set),
    )
    return f"{progress}; {cause}" if cause else progress


def _deployment_problem(cluster: KubeCluster, deployment: Object) -> str | None:
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    updated, available = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
    old = status.get("replicas", 0) - updated
    if min(updated, available) >= wanted and not old:
        return None
    progress = f"{max(0, available - old)} of {wanted} replicas are up to date and ready"
    refusals = (
        condition["message"] for condition in status.get("conditions", ()) if condition["type"] == "ReplicaFailure"
    )
    cause = next(refusals, None) or _pod_problem(cluster, deployment)
    return f"{progress}; {cause}" if cause else progress


def _pod_problem(cluster: KubeCluster, deployment: Object) -> str | None:
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
    for pod in list_all(cluster, "Pod", deployment["metadata"]["namespace"], labelSelector=selector):
        if not has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]:
            detail = _explanation(pod["status"])
            return f"pod {pod['metadata']['name']} is {pod_state(pod)}{f': {detail}' if detail else ''}"
    return None


def _explanation(status: Object) -> str:
    """The last line of what the scheduler, the kubelet or a crashed container said."""
    messages = [
        condition.get("message") for condition in status.get("conditions", ()) if condition["type"] == "PodScheduled"
    ]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if waiting := container.get("state", {}).get("waiting"):
            messages += [container.get("lastState", {}).get("terminated", {}).get("message"), waiting.get("message")]
    return str(next(filter(None, messages), "")).strip().rpartition("\n")[2]
