"""Checks that pods are captured before anything of theirs runs: the node component, and who waits for it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from controlplane.injection.containers import INIT_CONTAINER
from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.install.objects import Ref, is_ours, labels, list_all, why_not_ready
from meshctl.kube import KubeCluster, has_condition, is_active
from meshctl.output.terminal import some
from meshctl.tools.check.components import CheckResult, failure, ok, warning

AGENTS = Ref("DaemonSet", "meshctl-capture", "meshctl-capture")
INSTALL_AGENTS = "run `meshctl install --with capture`, or with Helm upgrade with `--set capture.enabled=true`"
_KUBECTL = f"kubectl -n {AGENTS.namespace}"
# An init container that an agent serves ends within seconds.
_PATIENCE = timedelta(seconds=30)


def has_agents(cluster: KubeCluster) -> bool:
    return is_ours(AGENTS.find(cluster))


def pods_captured(cluster: KubeCluster, _: str) -> Iterator[CheckResult]:
    pods = list(filter(is_active, list_all(cluster, "Pod", labelSelector=f"{defaults.PROXY_LABEL}=sidecar")))
    dependent = [pod for pod in pods if pod["spec"].get("nodeName") and needs_agent(pod)]
    yield from _agents(cluster, dependent) if has_agents(cluster) else _no_agents(dependent)
    if early := [f"{name} in {_name(pod)}" for pod in pods for name in _run_before_capture(pod)]:
        hint = (
            f"a later webhook puts them before {INIT_CONTAINER}, so no rule or policy applies to their calls: "
            "configure it to add them last"
        )
        yield warning(f"init containers run before their pod is captured: {some(early)}", hint)


def _no_agents(dependent: list[Object]) -> Iterator[CheckResult]:
    hint = f"replace them with `kubectl rollout restart`; or, to keep them unprivileged, {INSTALL_AGENTS}"
    if waiting := [pod for pod in dependent if not _is_past_init(pod)]:
        yield failure(f"pods wait for {AGENTS.name}, which is not installed: {_with_nodes(waiting)}", hint)
    elif dependent:
        message = f"pods would not start after a reboot, as {AGENTS.name} is not installed: {_with_nodes(dependent)}"
        yield warning(message, hint)


def _agents(cluster: KubeCluster, dependent: list[Object]) -> Iterator[CheckResult]:
    agents = list_all(cluster, "Pod", AGENTS.namespace, labelSelector=f"app.kubernetes.io/name={AGENTS.name}")
    served = {
        agent["spec"].get("nodeName")
        for agent in agents
        if has_condition(agent, "Ready") and "deletionTimestamp" not in agent["metadata"]
    }
    nodes = {node["metadata"]["name"] for node in cluster.items("/api/v1/nodes", "Nodes") if _takes_any_pod(node)}
    unserved = sorted((nodes | {pod["spec"]["nodeName"] for pod in dependent}) - served)
    if reason := why_not_ready(cluster, AGENTS):
        hint = f"see `{_KUBECTL} describe daemonset/{AGENTS.name}` and `{_KUBECTL} get pods -o wide`"
        yield failure(f"{AGENTS.name} is not ready: {reason}", hint)
    elif unserved:
        hint = "the values capture.nodeSelector, capture.affinity and capture.tolerations must let it run there"
        yield failure(
            f"{AGENTS.name} does not run on {some(unserved)}, so no new pod with a sidecar starts there", hint
        )
    else:
        yield ok(f"{AGENTS.name} is ready on each node ({len(served)})")

    starting = [pod for pod in dependent if not _is_past_init(pod)]
    if waiting := [pod for pod in starting if pod["spec"]["nodeName"] not in served]:
        hint = f"they start by themselves once {AGENTS.name} is ready on their node"
        yield failure(f"pods wait for capture rules, and their node has no agent: {_with_nodes(waiting)}", hint)
    yield from _not_served([pod for pod in starting if pod["spec"]["nodeName"] in served])


def _not_served(starting: list[Object]) -> Iterator[CheckResult]:
    """Reports pods that do not get their rules, though their node has an agent."""
    by_error, stuck = defaultdict[str, list[Object]](list), []
    for pod in starting:
        status = _init_status(pod)
        state = status.get("state", {})
        end = state.get("terminated") or status.get("lastState", {}).get("terminated", {})
        if "running" in state:
            if datetime.now(UTC) - datetime.fromisoformat(state["running"]["startedAt"]) > _PATIENCE:
                stuck.append(pod)
        elif end.get("exitCode"):
            by_error[end.get("message", "").strip().rpartition("\n")[2].removeprefix("error: ")].append(pod)
    for error, pods in sorted(by_error.items())[:5]:
        hint = f"see `kubectl logs -c {INIT_CONTAINER}` of such a pod, and the log of its node's agent"
        yield failure(f"{INIT_CONTAINER} fails in {_with_nodes(pods)}: {error or 'it gives no reason':.500}", hint)
    if stuck:
        hint = (
            "the value capture.netnsDir must be the folder where the container runtime mounts network namespaces, "
            "and the pods must use the node's kernel, not gVisor or Kata"
        )
        yield failure(f"pods wait for capture rules, and their node's agent does not come: {_with_nodes(stuck)}", hint)


def _takes_any_pod(node: Object) -> bool:
    """Whether a pod with no toleration may be placed on it. Nodes that are down or cordoned are tainted too."""
    is_tainted = any(taint["effect"] != "PreferNoSchedule" for taint in node["spec"].get("taints", ()))
    return labels(node).get("kubernetes.io/os", "linux") == "linux" and not is_tainted


def needs_agent(pod: Object) -> bool:
    ours = (container for container in pod["spec"].get("initContainers", ()) if container["name"] == INIT_CONTAINER)
    return any("--wait-for-capture" in container.get("args", ()) for container in ours)


def _run_before_capture(pod: Object) -> list[str]:
    names = [container["name"] for container in pod["spec"].get("initContainers", ())]
    return names[: names.index(INIT_CONTAINER)] if INIT_CONTAINER in names else []


def _init_status(pod: Object) -> Object:
    statuses = pod["status"].get("initContainerStatuses", ())
    return next((status for status in statuses if status["name"] == INIT_CONTAINER), {})


def _is_past_init(pod: Object) -> bool:
    return bool(_init_status(pod).get("state", {}).get("terminated", {}).get("exitCode") == 0)


def _name(pod: Object) -> str:
    return f"{pod['metadata']['name']}.{pod['metadata']['namespace']}"


def _with_nodes(pods: list[Object]) -> str:
    return some(f"{_name(pod)} on {pod['spec']['nodeName']}" for pod in pods)
