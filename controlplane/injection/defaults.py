"""What an installation chooses for all injected pods. As JSON, it is the value of `meshctl serve --injection`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from controlplane.config.diagnostics import Report, field_name
from controlplane.config.keys import GroupKind
from controlplane.config.kubernetes.namespace import OUTBOUND_DISCOVERY
from controlplane.config.schema.scalars import between, matching
from controlplane.config.schema.spec import REQUIRED, SLIP, Scalar, Spec, decode, likely_field
from controlplane.injection.fields import InjectionError, without_cost
from controlplane.injection.resources import Resources
from controlplane.injection.settings import (
    ACTED_ON,
    INJECT,
    LOG_LEVEL,
    LOG_LEVELS,
    RESOURCE_ANNOTATIONS,
    TEMPLATES,
    check_annotation,
)

PROXY_ID = 1337
# Annotations whose default is another value's to give.
_SET_ELSEWHERE = {
    INJECT: "label the namespaces or the pods that should have a sidecar",
    OUTBOUND_DISCOVERY: "set meshConfig.outboundDiscovery",
    TEMPLATES: "annotate the pods of each gateway",
    LOG_LEVEL: "set sidecar.logLevel",
    **dict.fromkeys(RESOURCE_ANNOTATIONS, "set sidecar.resources"),
}
ANNOTATIONS_WITH_DEFAULTS = tuple(sorted(ACTED_ON - _SET_ELSEWHERE.keys()))
_VALUES = GroupKind("", "Values").key("", "")
_BESIDE_SIDECAR = ("imagePullPolicy", "imagePullSecrets", "iptables", "nodeCapture")


@dataclass(frozen=True)
class Defaults:
    resources: Resources
    init_resources: Resources
    log_level: str
    user_id: int
    annotations: Mapping[str, str]
    image_pull_policy: str
    image_pull_secrets: tuple[str, ...]
    iptables: str
    node_capture: bool


_Amount = Annotated[object, Scalar("int-or-string")]


class _ResourcesSpec(Spec, frozen=True):
    requests: dict[str, _Amount] = {}
    limits: dict[str, _Amount] = {}


class _SecretReference(Spec, frozen=True):
    name: Annotated[str, matching(r"[a-z0-9][-a-z0-9.]{0,252}", "a Secret's name"), REQUIRED] = ""


class _DefaultsSpec(Spec, frozen=True):
    resources: _ResourcesSpec = _ResourcesSpec()
    init_resources: _ResourcesSpec = _ResourcesSpec()
    log_level: Annotated[str, matching("|".join(LOG_LEVELS), f"one of {', '.join(LOG_LEVELS)}")] = "warning"
    # Root's traffic would bypass the proxy, and most images run as root.
    user_id: Annotated[int, between(1, 2**31 - 1)] = PROXY_ID
    annotations: dict[str, str] = {}
    image_pull_policy: Literal["", "Always", "IfNotPresent", "Never"] = ""
    image_pull_secrets: tuple[_SecretReference, ...] = ()
    iptables: Literal["auto", "nft", "legacy"] = "auto"
    node_capture: bool = False


def read_defaults(written: object) -> Defaults:
    """Checks the values' section `sidecar`, with `_BESIDE_SIDECAR` added. An error names the value."""
    report = Report(_VALUES)
    spec = decode(_DefaultsSpec, _with_fractions_as_text(written), (), report)
    for problem in report.diagnostics:
        name = problem.field if problem.field.startswith(_BESIDE_SIDECAR) else f"sidecar.{problem.field}".rstrip(".")
        raise InjectionError(f"{name}: {without_cost(problem.message)} ({problem.hint})")
    _check_annotations(spec.annotations)
    return Defaults(
        resources=_resources("sidecar.resources", spec.resources),
        init_resources=_resources("sidecar.initResources", spec.init_resources),
        log_level=spec.log_level,
        user_id=spec.user_id,
        annotations=spec.annotations,
        image_pull_policy=spec.image_pull_policy,
        image_pull_secrets=tuple(secret.name for secret in spec.image_pull_secrets),
        iptables=spec.iptables,
        node_capture=spec.node_capture,
    )


def _with_fractions_as_text(written: object) -> object:
    """Kubernetes takes `cpu: 0.5` for a quantity."""
    if isinstance(written, dict):
        return {key: _with_fractions_as_text(value) for key, value in written.items() if value is not None}
    if isinstance(written, float):
        return int(written) if written.is_integer() else str(written)
    return written


def _resources(source: str, spec: _ResourcesSpec) -> Resources:
    return Resources.read(source, spec.requests, spec.limits).over(Resources())


def _check_annotations(annotations: Mapping[str, str]) -> None:
    for name in annotations:
        if name in _SET_ELSEWHERE:
            raise InjectionError(f"sidecar.annotations: {name} can have no default here ({_SET_ELSEWHERE[name]})")
        if name not in ANNOTATIONS_WITH_DEFAULTS:
            likely = likely_field(name, ANNOTATIONS_WITH_DEFAULTS, SLIP)
            hint = f"did you mean {likely}?" if likely else "write it on the pods that need it"
            raise InjectionError(f"sidecar.annotations: injection does not act on {name:.317} ({hint})")
        report = Report(_VALUES)
        check_annotation(name, annotations[name], report)
        for problem in report.diagnostics:
            field = field_name(problem.path[2:])
            raise InjectionError(f"sidecar.annotations: {field}: {without_cost(problem.message)} ({problem.hint})")


# Without `--injection`. The chart's values.yaml says the same.
BUILT_IN = read_defaults(
    {
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}},
        "initResources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
    }
)
