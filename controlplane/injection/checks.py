"""All that injection would refuse or ignore in a pod, field by field. The webhook itself stops at the first refusal."""

from controlplane.config.diagnostics import Code, FieldPath, Report, Severity
from controlplane.config.kubernetes.namespace import OWN
from controlplane.config.kubernetes.pod import PROXY_LABEL
from controlplane.config.mesh import proxy_config
from controlplane.injection.containers import INIT_CONTAINER, PROXY_CONTAINER, Template
from controlplane.injection.fields import InjectionError, Object, mapping, objects, without_cost
from controlplane.injection.overrides import find_override
from controlplane.injection.pod import (
    NamespaceDefaults,
    container_names,
    has_istios_proxy,
    inject_reporting,
    obstacle_in,
    report_auto_images,
    text_labels,
)
from controlplane.injection.settings import (
    ACTED_ON,
    DRAIN_SECONDS,
    INJECT,
    ISTIOS_STATUS,
    LOG_LEVEL,
    RESOURCE_ANNOTATIONS,
    TEMPLATES,
    check_annotation,
    report_without_effect,
)
from controlplane.injection.user_volumes import USER_VOLUME, USER_VOLUME_MOUNT
from controlplane.model.proxy_config import ProxyConfig


def check_pod(pod: Object, within: FieldPath, is_offered: bool, namespace: NamespaceDefaults, report: Report) -> None:
    """Reports on a pod or a template that is written at `within`. `is_offered` says that the webhook would see it."""
    own = Report(report.subject)
    try:
        _check(pod, is_offered, namespace, own)
    except InjectionError as error:
        if is_offered:
            own.add(Code.INVALID_FIELD, (), str(error), f'correct it, or label the pod {INJECT}: "false"')
    for found in dict.fromkeys(own.diagnostics):
        message = found.message
        if found.code.severity is Severity.ERROR:
            message = f"{without_cost(message) if found.path else message}; injection refuses the pod"
        report.add(found.code, (*within, *found.path), message, found.hint)


def _check(pod: Object, is_offered: bool, namespace: NamespaceDefaults, report: Report) -> None:
    metadata, spec = mapping(pod, "metadata"), mapping(pod, "spec")
    annotations, labels = mapping(metadata, "annotations"), dict(text_labels(pod))  # The parser tells of the others.
    is_injected, override = INIT_CONTAINER in container_names(spec), find_override(spec)
    is_istios = not is_injected and has_istios_proxy(annotations, override)
    is_gateway = "gateway" in str(annotations.get(TEMPLATES)) or labels.get(PROXY_LABEL) == "gateway"
    is_off = labels.get(INJECT, annotations.get(INJECT)) == "false"
    if is_off:
        report_auto_images(spec, "the pod turns injection off", f"remove {INJECT}", report)
    elif not is_offered:
        hint = f'label the namespace {OWN}=enabled, or the pod {INJECT}: "true"'
        report_auto_images(spec, "no label asks for injection", hint, report)
    # Istio too ignores the annotations of a pod that has no proxy.
    if not is_istios and (is_off or (not override.fields and obstacle_in(spec, {}, is_gateway))):
        return
    usable = {}
    for name, value in annotations.items():
        before = len(report.diagnostics)
        if name in ACTED_ON:
            check_annotation(name, value, report)
        if all(found.code.severity is not Severity.ERROR for found in report.diagnostics[before:]):
            usable[name] = value
    report_without_effect(usable, is_gateway, report)
    if is_injected and is_gateway and TEMPLATES not in annotations:
        _check_uninjected_gateway(usable, report)
    if not objects(spec, "containers") or (TEMPLATES in annotations and TEMPLATES not in usable):
        return
    is_by_hand = ISTIOS_STATUS not in annotations and not pod.get("status")
    if is_offered and is_istios and is_by_hand and len(objects(spec, "containers")) > 1:
        message = f"meshctl adds no sidecar to a pod whose container {PROXY_CONTAINER} has an image and arguments"
        report.add(
            Code.UNSUPPORTED_FIELD, ("spec", "containers"), message, "remove its arguments, and write image: auto"
        )
    if override.image and not is_offered:
        return
    # Knative and others name the containers themselves.
    spec = spec | {"containers": [{"name": "app"} | container for container in objects(spec, "containers")]}
    rest = {"metadata": metadata | {"annotations": usable, "labels": labels}, "spec": spec}
    inject_reporting(rest, Template("", "", ""), namespace, "", False, report)


def _check_uninjected_gateway(annotations: Object, report: Report) -> None:
    """A gateway that is written out whole, as the chart's are, gets nothing that only injection could give it."""
    for name, value in annotations.items():
        config, _ = proxy_config.annotated({name: value}, ProxyConfig(), Report(report.subject))
        is_of_container = name in (LOG_LEVEL, DRAIN_SECONDS, USER_VOLUME, USER_VOLUME_MOUNT, *RESOURCE_ANNOTATIONS)
        if is_of_container or config != ProxyConfig():
            message = "this gateway is not injected, so its containers do not follow the annotation"
            hint = "set the gateway's values in the chart, or change its containers"
            report.add(Code.NO_EFFECT, ("metadata", "annotations", name), message, hint)
