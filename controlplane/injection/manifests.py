"""Injection of the pod inside a manifest, and the JSON patch that a webhook answers with."""

from collections.abc import Iterator
from typing import Any

from controlplane.injection.containers import Template
from controlplane.injection.fields import InjectionError, Object, mapping, objects, text
from controlplane.injection.pod import DefaultsLookup, NamespaceDefaults, inject, text_labels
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


def inject_manifest(
    manifest: Object, template: Template, look_up: DefaultsLookup = lambda *_: NamespaceDefaults()
) -> tuple[Object, tuple[str, ...]]:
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
    namespace = text(mapping(manifest, "metadata"), "namespace")
    result, warnings = inject(pod, template, look_up(namespace, text_labels(pod)), workload=name)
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
