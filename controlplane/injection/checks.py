"""All that injection would refuse or ignore in a pod, field by field. The webhook itself stops at the first refusal."""

import re
from collections.abc import Iterator

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.schema.spec import SLIP, likely_field
from controlplane.injection.containers import INIT_CONTAINER, PROXY_CONTAINER, Template
from controlplane.injection.fields import InjectionError, Object, mapping, objects, text, texts
from controlplane.injection.pod import clashes, inject, obstacle_in, opts_out
from controlplane.injection.settings import ACTED_ON, INJECT, has_no_effect, read_settings

_ANNOTATIONS = ("metadata", "annotations")
_STATUS = "sidecar.istio.io/status"  # Istio's injector writes it.
# Values that ask for what meshctl does in any case.
_AS_IT_IS = {
    "sidecar.istio.io/interceptionMode": "REDIRECT",
    "sidecar.istio.io/nativeSidecar": "true",
    "proxy.istio.io/config": r"""[\s{"']*holdApplicationUntilProxyStarts["']?\s*:\s*true[\s}]*""",
}
_FOR_FILES = "keep the certificates in a Secret, and name it with credentialName"
_INSTEAD = {
    "proxy.istio.io/config": "gatewayTopology, proxyHeaders and tracing are set for the whole mesh, in the ConfigMap "
    "meshctl; the application always starts after its proxy; other fields have no equivalent",
    "sidecar.istio.io/userVolume": _FOR_FILES,
    "sidecar.istio.io/userVolumeMount": _FOR_FILES,
    "sidecar.istio.io/proxyImage": "every sidecar runs the image that meshctl install sets",
    "sidecar.istio.io/componentLogLevel": "use sidecar.istio.io/logLevel, which sets one level for all",
    "inject.istio.io/templates": "meshctl has one sidecar for all pods; for a gateway, use that of meshctl install",
    "prometheus.istio.io/merge-metrics": "scrape the application and the sidecar separately",
}


def check_pod(pod: Object, within: FieldPath, is_offered: bool, report: Report) -> None:
    """Reports on a pod or a template that is written at `within`. `is_offered` says that the webhook would see it."""
    try:
        for code, path, message, hint in _problems(pod, is_offered):
            report.add(code, (*within, *path), message, hint)
    except InjectionError as error:
        if is_offered:
            hint = f'correct it, or label the pod {INJECT}: "false"'
            report.add(Code.INVALID_FIELD, within, f"{error}; injection refuses the pod", hint)


def _problems(pod: Object, is_offered: bool) -> Iterator[tuple[Code, FieldPath, str, str]]:
    metadata, spec = mapping(pod, "metadata"), mapping(pod, "spec")
    annotations, labels = mapping(metadata, "annotations"), mapping(metadata, "labels")
    names = {text(container, "name") for key in ("initContainers", "containers") for container in objects(spec, key)}
    has_istios_proxy = PROXY_CONTAINER in names and INIT_CONTAINER not in names
    # Istio too ignores the annotations of a pod that has no proxy.
    if not has_istios_proxy and (labels.get(INJECT, annotations.get(INJECT)) == "false" or obstacle_in(spec, set())):
        return
    usable = {}
    for name, value in annotations.items():
        path = (*_ANNOTATIONS, name)
        if has_no_effect(name):
            if name != _STATUS and not re.fullmatch(_AS_IT_IS.get(name, "(?!)"), str(value)):
                yield Code.UNSUPPORTED_FIELD, path, "this annotation has no effect on meshctl's proxy", _instead(name)
        elif name in ACTED_ON and (reason := _why_refused(name, value)):
            yield Code.INVALID_FIELD, path, f"{reason}; injection refuses the pod", "correct the value, or remove it"
        else:
            usable[name] = value
    if not objects(spec, "containers"):
        return
    is_by_hand = _STATUS not in annotations and not pod.get("status")
    if is_offered and has_istios_proxy and is_by_hand and len(objects(spec, "containers")) > 1:
        message = f"meshctl adds no sidecar to a pod that has a container named {PROXY_CONTAINER}"
        yield Code.UNSUPPORTED_FIELD, ("spec", "containers"), message, "remove it, and set resources with annotations"
    usable_labels = {name: value for name, value in labels.items() if isinstance(value, str)}  # The parser tells.
    # Knative and others name the containers themselves.
    spec = spec | {"containers": [{"name": "app"} | container for container in objects(spec, "containers")]}
    rest = {"metadata": metadata | {"annotations": usable, "labels": usable_labels}, "spec": spec}
    if inject(rest, Template("", "", "")).pod is not rest:
        yield from ((Code.CONFLICT, *clash) for clash in clashes(spec))


def _why_refused(name: str, value: object) -> str | None:
    try:
        alone = texts({"annotations": {name: value}}, "annotations")
        opts_out({}, alone)
        read_settings(alone)
    except InjectionError as error:
        return str(error).removeprefix(f"annotation {name}: ")
    return None


def _instead(name: str) -> str:
    if name in _INSTEAD:
        return _INSTEAD[name]
    likely = likely_field(name, sorted(ACTED_ON), (1 + SLIP) / 2)  # The names have much in common.
    return f"did you mean {likely}?" if likely else "remove it, once you are sure that the pod works without it"
