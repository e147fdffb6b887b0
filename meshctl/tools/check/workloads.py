"""Checks of what the mesh does for workloads: injection, validation, their proxies' config, and security policies.

The webhooks are tried with dry runs, so nothing is stored.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from controlplane.api.introspection_pb2 import Proxy, TypeStatus
from controlplane.config.diagnostics import Code
from controlplane.config.keys import (
    CONFIG_MAP,
    GATEWAY,
    GATEWAY_CLASS,
    KUBERNETES_GATEWAY,
    NAMESPACE,
    POD,
    SERVICE,
    SIDECAR,
    WORKLOAD_ENTRY,
)
from controlplane.config.kinds import KINDS
from controlplane.config.kubernetes.namespace import INJECT, asks_for_sidecar
from controlplane.config.kubernetes.pod import ISTIOD
from controlplane.explain.diagnostics import voids_policy
from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.client.control_plane import ask_replicas, list_proxies
from meshctl.inputs.cluster import read_cluster
from meshctl.inputs.files import Files
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import RawInputs, parse_inputs
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.objects import ParseCache
from meshctl.install.objects import WEBHOOKS, Ref, collection, find_replicas, istio_injectors, labels, list_all, selects
from meshctl.kube import PORT_FORWARD_RIGHTS, KubeCluster, RefusedError, is_running
from meshctl.output.terminal import some
from meshctl.tools.check.capture import AGENTS, INSTALL_AGENTS, has_agents, needs_agent
from meshctl.tools.check.components import REINSTALL, CheckResult, CheckStatus, failure, ok, warning
from meshctl.tools.check.memory import sidecar_memory

USE_TESTED_ENVOY = (
    f"meshctl is tested with Envoy {defaults.TESTED_ENVOY}: "
    f"run `meshctl install` with `--envoy-image {defaults.ENVOY_IMAGE}`, then restart injected pods"
)
_CONTEXT = (NAMESPACE, POD, SERVICE, CONFIG_MAP, GATEWAY, GATEWAY_CLASS, KUBERNETES_GATEWAY, SIDECAR, WORKLOAD_ENTRY)
_KINDS = [kind for kind in KINDS if kind.is_security_policy or kind.group_kind in _CONTEXT]
_MOST_RESULTS = 20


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
    forgotten = [namespace["metadata"]["name"] for namespace in asking if namespace not in meshed]
    if ours and not istios and forgotten:
        yield failure(f"no webhook gives new pods a sidecar in {some(forgotten)}, despite Istio's labels", REINSTALL)
    if not meshed:
        hint = f"run `kubectl label namespace NAME {defaults.INJECTION_LABEL}=enabled`"
        yield warning("no namespace is labelled for injection", hint)
    with_agents = has_agents(cluster)
    for namespace in meshed:
        name = namespace["metadata"]["name"]
        if _injects(istios, namespace, {}):
            hint = f"run `kubectl label namespace {name} --overwrite istio-injection=disabled istio.io/rev-`"
            yield failure(f"namespace {name} is labelled for Istio too, which injects first", hint)
        else:
            yield _admission(cluster, name, mesh_namespace, with_agents)
            yield from _pods_left_out(cluster, namespace, ours)


def _injects(webhooks: list[Object], namespace: Object, pod_labels: dict[str, str]) -> bool:
    return any(
        selects(webhook["namespaceSelector"], labels(namespace)) and selects(webhook["objectSelector"], pod_labels)
        for webhook in webhooks
    )


def _admission(cluster: KubeCluster, name: str, mesh_namespace: str, with_agents: bool) -> CheckResult:
    try:
        # First with no webhook in the way, so that Pod Security's answer does not depend on the control plane.
        _try_pod(cluster, name, {INJECT: "false"}, capabilities=[] if with_agents else ["NET_ADMIN", "NET_RAW"])
    except RefusedError as error:
        if "violates PodSecurity" in str(error):
            hint = f"let an agent on each node install the rules: {INSTALL_AGENTS}"
            return failure(f"Pod Security in namespace {name} refuses NET_ADMIN, which the capture rules need", hint)
        return warning(str(error), "injection is untested there; see whether this also stops your own pods")
    try:
        admitted = _try_pod(cluster, name, {}, capabilities=[])
    except RefusedError as error:
        hint = "the same pod is admitted without a sidecar; exempt the sidecar's containers from what refuses them"
        if "failed calling webhook" in str(error):
            hint = _reach_webhook(cluster, mesh_namespace)
        elif "violates PodSecurity" in str(error):
            hint = f"the control plane still injects a privileged init container: {INSTALL_AGENTS}"
        return failure(str(error), hint)
    if labels(admitted).get(defaults.PROXY_LABEL) != "sidecar":
        hint = f"see `kubectl -n {mesh_namespace} logs -l app.kubernetes.io/name=meshctl`"
        return failure(f"a new pod in namespace {name} gets no sidecar", hint)
    if needs_agent(admitted) and not with_agents:
        message = f"new pods in namespace {name} would wait for {AGENTS.name}, which is not installed"
        return failure(message, INSTALL_AGENTS)
    if not Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, name).find(cluster):
        hint = "pods there cannot start without it; see whether a quota or a policy refuses ConfigMaps"
        return failure(f"namespace {name} has no ConfigMap {defaults.ROOT_CONFIG_MAP}", hint)
    return ok(f"new pods in namespace {name} get a sidecar")


def _reach_webhook(cluster: KubeCluster, namespace: str) -> str:
    """The hint for a webhook that is not reached. A firewall has to admit the pods' port, which is a value."""
    service, deployment = (Ref(kind, defaults.NAME, namespace).find(cluster) for kind in ("Service", "Deployment"))
    if not (service and deployment):
        return REINSTALL
    containers = deployment["spec"]["template"]["spec"]["containers"]
    named = {port.get("name"): port["containerPort"] for each in containers for port in each.get("ports", ())}
    targets = [
        named.get(port["targetPort"], port["targetPort"]) for port in service["spec"]["ports"] if port["port"] == 443
    ]
    if not targets:
        return REINSTALL
    return (
        f"the API server must reach Service {namespace}/meshctl on 443, and so its pods on {targets[0]}: "
        "open that port, or set the value controlPlane.webhookPort to one that is open"
    )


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


def injected_pod(cluster: KubeCluster) -> Object | None:
    """A new pod with its sidecar, from the first few labelled namespaces. `injection` says why there is none."""
    webhooks = (Ref(WEBHOOKS, defaults.NAME).find(cluster) or {}).get("webhooks", [])
    meshed = [namespace for namespace in list_all(cluster, "Namespace") if _injects(webhooks, namespace, {})]
    for namespace in meshed[:3]:
        with contextlib.suppress(RefusedError):
            pod = _try_pod(cluster, namespace["metadata"]["name"], {}, capabilities=[])
            if labels(pod).get(defaults.PROXY_LABEL) == "sidecar":
                return pod
    return None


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
    opted_out = pod["metadata"].get("annotations", {}).get(INJECT) == "false"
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
        yield warning("`kubectl apply` admits config that has errors", _reach_webhook(cluster, namespace))


def proxies_connected(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    # Listed first, so that a pod which starts meanwhile is not taken for one that failed to connect.
    pods = list_all(cluster, "Pod", labelSelector=defaults.PROXY_LABEL)
    answers = ask_replicas(cluster, find_replicas(cluster, namespace), list_proxies)
    silent = [answer for answer in answers if answer.problem]
    for answer in silent:
        hint = f"its proxies are not checked; asking it takes a running pod and {PORT_FORWARD_RIGHTS}"
        yield failure(f"replica {answer.replica} does not answer: {answer.problem}", hint)
    proxies = [proxy for answer in answers for proxy in answer.proxies]
    if not silent:
        running = (pod["metadata"] for pod in pods if is_running(pod) and "deletionTimestamp" not in pod["metadata"])
        expected = {f"{metadata['name']}.{metadata['namespace']}" for metadata in running}
        if absent := sorted(expected - set(map(_proxy_name, proxies))):
            hint = f"see the log of their istio-proxy container; they must reach meshctl.{namespace}.svc:15012"
            yield failure(f"proxies are not connected: {some(absent)}", hint)
    if proxies:
        yield _sync(proxies)
        yield _versions(proxies)
        yield from sidecar_memory(proxies, pods)


def _proxy_name(proxy: Proxy) -> str:
    return f"{proxy.name}.{proxy.namespace}"


def _sync(proxies: Sequence[Proxy]) -> CheckResult:
    def in_state(state: int) -> list[str]:
        return [_proxy_name(proxy) for proxy in proxies if any(status.state == state for status in proxy.types)]

    if rejecting := in_state(TypeStatus.REJECTED):
        return failure(f"proxies rejected their config: {some(rejecting)}", "`meshctl proxy-status` gives the reasons")
    if stale := in_state(TypeStatus.STALE):
        return warning(f"proxies are behind: {some(stale)}", "if it lasts, see `meshctl proxy-status`")
    return ok(f"all connected proxies are in sync ({len(proxies)})")


def _versions(proxies: Sequence[Proxy]) -> CheckResult:
    untested = [
        f"{_proxy_name(proxy)} ({proxy.envoy_version or 'unknown'})"
        for proxy in proxies
        if not proxy.envoy_version.startswith(f"{defaults.TESTED_ENVOY}.")
    ]
    if untested:
        return failure(f"proxies run an untested Envoy version: {some(untested)}", USE_TESTED_ENVOY)
    return ok(f"all connected proxies run Envoy {defaults.TESTED_ENVOY}")


def policies_enforced(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    """Checks that security policies have proxies to enforce them. It runs the compiler, as `analyze` does."""
    reading = RawInputs(Files(), read_cluster(cluster, _KINDS, [namespace], namespace), namespace)
    mesh = CompiledMesh(parse_inputs(reading, InputOptions(mesh_namespace=namespace), ParseCache()))
    if reading.cluster.limits:
        hidden = some(sorted(limited.kind for limited in reading.cluster.limits))
        yield warning(
            f"policies are checked only in part: you may not list every {hidden}", "run this as an administrator"
        )
    policies = [key for kind in _KINDS if kind.is_security_policy for key in mesh.keys(kind.group_kind)]
    grouped, left_to_istio = defaultdict[CheckResult, list[str]](list), []
    for diagnostic in itertools.chain.from_iterable(map(mesh.diagnostics, policies)):
        if diagnostic.code is not Code.NO_PROXY:
            continue
        if ISTIOD in diagnostic.absent and mesh.inputs.coverage.why_unknown(ISTIOD):
            left_to_istio.append(str(diagnostic.subject))
        else:
            status = CheckStatus.FAILURE if voids_policy(mesh.db, diagnostic) else CheckStatus.WARNING
            grouped[CheckResult(status, diagnostic.message, diagnostic.hint)].append(str(diagnostic.subject))
    found = sorted(grouped, key=lambda result: result.status is not CheckStatus.FAILURE)
    for result in found[:_MOST_RESULTS]:
        yield result._replace(message=f"{some(grouped[result])}: {result.message}")
    if more := found[_MOST_RESULTS:]:
        yield CheckResult(
            more[0].status, f"policies leave pods unprotected in {len(more)} more ways", "run `meshctl analyze`"
        )
    if left_to_istio:
        hint = "move those pods to meshctl before Istio is removed"
        yield warning(f"on pods with Istio's proxy, only Istio enforces {some(left_to_istio)}", hint)
    if policies and not (found or left_to_istio or reading.cluster.limits):
        yield ok(f"security policies select no pod that lacks a proxy ({len(policies)})")
