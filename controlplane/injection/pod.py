"""Whether a pod gets a sidecar, and the pod that results: by itself for the webhook, or inside its manifest."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from controlplane import ports
from controlplane.injection import containers
from controlplane.injection.containers import INIT_CONTAINER, PROXY_CONTAINER, Template
from controlplane.injection.defaults import PROXY_ID
from controlplane.injection.fields import InjectionError, Notice, Object, mapping, objects, text, texts, whole_number
from controlplane.injection.probes import rewrite_probes
from controlplane.injection.settings import DRAIN_SECONDS, INJECT, Settings, read_settings, without_effect

PROXY_LABEL = "meshctl.io/proxy"
_DEFAULT_DRAIN_SECONDS = 5
_SCRAPE = {
    "prometheus.io/scrape": "true",
    "prometheus.io/port": str(ports.PROXY_METRICS),
    "prometheus.io/path": containers.METRICS_PATH,
}
_TEMPLATE = ("spec", "template")
_POD_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    **{("apps", kind): _TEMPLATE for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")},
    ("apps.openshift.io", "DeploymentConfig"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}


class Injection(NamedTuple):
    pod: Object
    warnings: tuple[str, ...] = ()


def inject(pod: Object, template: Template, *, workload: str = "", keep_istio_out: bool = True) -> Injection:
    """The pod or pod template with a sidecar, or unchanged if it should have none. The argument is not modified."""
    metadata, spec = mapping(pod, "metadata"), _copy(mapping(pod, "spec"))
    labels, annotations = texts(metadata, "labels"), texts(metadata, "annotations")
    names = {text(container, "name") for key in ("initContainers", "containers") for container in objects(spec, key)}
    is_injected = {INIT_CONTAINER, PROXY_CONTAINER} <= names
    if opts_out(labels, annotations) or labels.get(PROXY_LABEL) == "gateway" or is_injected:
        return Injection(pod)
    if obstacle := obstacle_in(spec, names):
        return Injection(pod, (f"no meshctl sidecar was added: {obstacle}",))
    _check_names(spec, names)

    defaults = template.defaults
    # On the pod, the control plane and the tools see them too.
    annotations = {**defaults.annotations, **annotations}
    settings = read_settings(annotations)
    warnings = [*without_effect(annotations), *(clash.message for clash in clashes(spec, defaults.user_id))]
    own_init = objects(spec, "initContainers")
    own_sidecars = [container for container in own_init if container.get("restartPolicy") == "Always"]
    probed = [*objects(spec, "containers"), *own_sidecars] if settings.rewrite_probes else []
    probes = [probe for container in probed for probe in rewrite_probes(container, settings, warnings)]
    _delay_shutdown(spec, settings)

    labels[PROXY_LABEL] = "sidecar"
    if keep_istio_out:
        labels[INJECT] = "false"  # Istio's webhook selectors and its injector both obey this label.
    if _SCRAPE.keys().isdisjoint(annotations):
        annotations |= _SCRAPE
    elif annotations.get("prometheus.io/scrape") != "false":
        warnings.append(f"the pod's prometheus.io annotations are kept: scrape port {ports.PROXY_METRICS} separately")

    # Ours come first, so that the pod's own init containers can already reach the mesh.
    workload = workload or workload_name(metadata)
    service = labels.get("app.kubernetes.io/name") or labels.get("app") or workload or "unknown"
    init = containers.init_container(template, settings, workload, labels, probes)
    spec["initContainers"] = [init, containers.proxy_container(template, settings, service), *own_init]
    spec["volumes"] = [*objects(spec, "volumes"), *containers.volumes()]
    own_secrets = objects(spec, "imagePullSecrets")
    if more := [{"name": name} for name in defaults.image_pull_secrets if {"name": name} not in own_secrets]:
        spec["imagePullSecrets"] = [*own_secrets, *more]
    metadata = metadata | {"labels": labels, "annotations": annotations}
    return Injection(pod | {"metadata": metadata, "spec": spec}, tuple(warnings))


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, this separates what YAML aliases share, such as one probe that is used twice."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def opts_out(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    choice = labels.get(INJECT, annotations.get(INJECT, ""))
    if choice not in ("", "true", "false"):
        where = "label" if INJECT in labels else "annotation"
        raise InjectionError(f'{where} {INJECT}: {choice!r:.80} is not "true" or "false"')
    return choice == "false"


def obstacle_in(spec: Object, names: set[str]) -> str | None:
    if PROXY_CONTAINER in names:
        return f"the pod already has a container named {PROXY_CONTAINER}"
    if spec.get("hostNetwork"):
        return "the pod uses the host's network, so its capture rules would be the node's"
    if "windows" in (mapping(spec, "os").get("name"), mapping(spec, "nodeSelector").get("kubernetes.io/os")):
        return "the pod runs on Windows"
    return None


def _check_names(spec: Object, names: set[str]) -> None:
    if not objects(spec, "containers"):
        raise InjectionError("the pod has no containers")
    for name in sorted(names):
        if not re.fullmatch("[-a-z0-9]{1,63}", name):
            raise InjectionError(f"{name!r:.80} is not a container name: up to 63 lower-case letters, digits and '-'")
    own_volumes = {text(volume, "name") for volume in objects(spec, "volumes")}
    taken = (names & {INIT_CONTAINER}) | (own_volumes & {volume["name"] for volume in containers.volumes()})
    if taken:
        raise InjectionError(f"the sidecar needs the name {min(taken)}: rename the pod's own container or volume")


def clashes(spec: Object, proxy_id: int = PROXY_ID) -> Iterator[Notice]:
    """Where the pod's own containers use what is the proxy's."""
    for key in ("initContainers", "containers"):
        for position, container in enumerate(objects(spec, key)):
            path, name, own = ("spec", key, position), container["name"], mapping(container, "securityContext")
            context = mapping(spec, "securityContext") | own
            if field := next((field for field in ("runAsUser", "runAsGroup") if context.get(field) == proxy_id), None):
                message = f"container {name} has the proxy's user or group, {proxy_id}: its calls bypass the mesh"
                where = (*(path if field in own else ("spec",)), "securityContext", field)
                yield Notice(where, message, "run it with another id, or no rule or policy applies to its calls")
            for index, port in enumerate(objects(container, "ports")):
                number = whole_number(port, "containerPort", 0)
                if number in ports.PROXY_OWN and text(port, "protocol") in ("", "TCP"):
                    message = f"container {name} declares port {number}, on which the proxy listens"
                    yield Notice((*path, "ports", index), message, "move the application to another port")


def _delay_shutdown(spec: Object, settings: Settings) -> None:
    """The kubelet signals the application at the moment that other proxies start to learn that the pod is going."""
    grace = whole_number(spec, "terminationGracePeriodSeconds", 30)
    seconds = settings.drain_seconds
    if seconds is None:
        seconds = min(_DEFAULT_DRAIN_SECONDS, grace // 2)
    elif seconds > max(grace, 0):
        raise InjectionError(f"annotation {DRAIN_SECONDS}: {seconds} is more than the pod's grace period of {grace} s")
    if seconds <= 0:
        return
    for container in objects(spec, "containers"):
        lifecycle = mapping(container, "lifecycle")
        if not lifecycle.get("preStop"):
            container["lifecycle"] = lifecycle | {"preStop": {"sleep": {"seconds": seconds}}}


def workload_name(metadata: Object) -> str:
    """The name that outlives the pod: its Deployment's or CronJob's, or else its controller's."""
    owner = next((owner for owner in objects(metadata, "ownerReferences") if owner.get("controller")), None)
    if owner is None:
        return text(metadata, "name") or text(metadata, "generateName").rstrip("-.")
    name = text(owner, "name")
    if owner.get("kind") == "ReplicaSet":
        return name.removesuffix(f"-{mapping(metadata, 'labels').get('pod-template-hash')}")
    # A CronJob appends the scheduled time, in minutes since 1970.
    return re.sub(r"-[0-9]{8,10}$", "", name) if owner.get("kind") == "Job" else name


def inject_manifest(manifest: Object, template: Template) -> tuple[Object, tuple[str, ...]]:
    """The manifest and the warnings about it. One that holds no pod comes back as it is."""
    kind = text(manifest, "kind")
    path = _POD_PATHS.get((text(manifest, "apiVersion").rpartition("/")[0], kind))
    if path is None:
        if _seems_to_hold_a_pod(manifest):
            return manifest, ("no sidecar was added: this apiVersion and kind are not a workload that meshctl knows",)
        return manifest, ()
    parents = [manifest]
    for key in path:
        parents.append(mapping(parents[-1], key))
    pod = parents.pop()
    name = text(mapping(manifest, "metadata"), "name") if path else ""
    result, warnings = inject(pod, template, workload=name)
    if result is pod:
        return manifest, warnings
    if parents and _selects_on(INJECT, mapping(parents[-1], "selector")):
        raise InjectionError(f"the selector uses the label {INJECT}, which injection sets to false: take it out")
    for parent, key in zip(reversed(parents), reversed(path), strict=True):
        result = parent | {key: result}
    return result, warnings


def _seems_to_hold_a_pod(manifest: Object) -> bool:
    value: object = manifest
    for key in (*_TEMPLATE, "spec", "containers"):
        value = value.get(key) if isinstance(value, dict) else None
    return value is not None


def _selects_on(label: str, selector: Object) -> bool:
    expressions = [expression.get("key") for expression in objects(selector, "matchExpressions")]
    return label in (*selector, *mapping(selector, "matchLabels"), *expressions)


def json_patch(before: Object, after: Object) -> list[Object]:
    return list(_operations(before, after, ""))


def _operations(before: Any, after: Any, path: str) -> Iterator[Object]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": child}
            elif key not in before:
                yield {"op": "add", "path": child, "value": after[key]}
            else:
                yield from _operations(before[key], after[key], child)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for position, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _operations(old, new, f"{path}/{position}")
    else:
        yield {"op": "replace", "path": path, "value": after}
