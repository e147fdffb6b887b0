"""Why an installed object does not work yet."""

from meshctl.install.objects import CRD, WEBHOOK_KINDS, Ref, list_all
from meshctl.kube import Cluster, Object, has_condition, pod_state

KINDS = (CRD, "DaemonSet", "Deployment", *WEBHOOK_KINDS)


def obstacle(cluster: Cluster, ref: Ref) -> str | None:
    """None if the object, of one of KINDS, is ready."""
    resource = ref.find(cluster)
    if resource is None:
        return "it does not exist"
    if ref.kind == CRD:
        return None if has_condition(resource, "Established") else "the API server does not serve it yet"
    if ref.kind in WEBHOOK_KINDS:
        is_trusted = all(each["clientConfig"].get("caBundle") for each in resource.get("webhooks", ()))
        return None if is_trusted else "the control plane has not given it the root certificate"
    if resource.get("status", {}).get("observedGeneration", 0) < resource["metadata"]["generation"]:
        return "its rollout has not started"
    return (_daemon_obstacle if ref.kind == "DaemonSet" else _rollout_obstacle)(cluster, resource)


def _daemon_obstacle(cluster: Cluster, daemon_set: Object) -> str | None:
    status = daemon_set["status"]
    ready = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
    if ready >= (wanted := status["desiredNumberScheduled"]):
        return None
    progress, cause = (
        f"its pod is up to date and ready on {ready} of {wanted} nodes",
        _pod_obstacle(cluster, daemon_set),
    )
    return f"{progress}; {cause}" if cause else progress


def _rollout_obstacle(cluster: Cluster, deployment: Object) -> str | None:
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    updated, available = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
    old = status.get("replicas", 0) - updated
    if min(updated, available) >= wanted and not old:
        return None
    progress = f"{max(0, available - old)} of {wanted} replicas are up to date and ready"
    refusals = (each["message"] for each in status.get("conditions", ()) if each["type"] == "ReplicaFailure")
    cause = next(refusals, None) or _pod_obstacle(cluster, deployment)
    return f"{progress}; {cause}" if cause else progress


def _pod_obstacle(cluster: Cluster, deployment: Object) -> str | None:
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
    for pod in list_all(cluster, "Pod", deployment["metadata"]["namespace"], labelSelector=selector):
        if not has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]:
            detail = _explanation(pod["status"])
            return f"pod {pod['metadata']['name']} is {pod_state(pod)}{f': {detail}' if detail else ''}"
    return None


def _explanation(status: Object) -> str:
    """The last line of what the scheduler, the kubelet or a crashed container said."""
    messages = [each.get("message") for each in status.get("conditions", ()) if each["type"] == "PodScheduled"]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if waiting := container.get("state", {}).get("waiting"):
            messages += [container.get("lastState", {}).get("terminated", {}).get("message"), waiting.get("message")]
    return str(next(filter(None, messages), "")).strip().rpartition("\n")[2]
