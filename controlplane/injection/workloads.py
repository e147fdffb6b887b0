"""Finds the pod inside a manifest, for injection ahead of time."""

from controlplane.injection.containers import Template
from controlplane.injection.fields import InjectionError, Object, mapping, objects, text
from controlplane.injection.pod import inject
from controlplane.injection.settings import INJECT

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
