"""Which endpoints a Service prefers: its `trafficDistribution`, or Istio's annotation on it or on its namespace."""

from typing import Any

from controlplane.config.diagnostics import Code, FieldPath, FieldRef, Report
from controlplane.config.meta import annotations_of
from controlplane.model.cluster import LOCALITY_LABELS, TOPOLOGY_LABELS
from controlplane.model.value import Value

_ANNOTATION = "networking.istio.io/traffic-distribution"
_FOR_KUBE_PROXY = ("service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints")
_LABELS: dict[str, tuple[str, ...]] = {
    "PreferClose": LOCALITY_LABELS[:2],
    "PreferSameZone": LOCALITY_LABELS[:2],
    "PreferSameNode": TOPOLOGY_LABELS,
}
_HINT = "use PreferSameZone or PreferSameNode"


class TrafficDistribution(Value, frozen=True):
    """`labels` are those that an endpoint should share with its caller, the widest first. With none, any will do."""

    name: str
    labels: tuple[str, ...]
    source: FieldRef


def annotated_distribution(raw: dict[str, Any], report: Report) -> TrafficDistribution | None:
    """As in Istio, a value that is not known still takes the place of the namespace's."""
    if not (written := annotations_of(raw).get(_ANNOTATION)):
        return None
    path: FieldPath = ("metadata", "annotations", _ANNOTATION)
    name = next((name for name in _LABELS if name.lower() == str(written).lower()), "")
    if not name:
        report.add(Code.NO_EFFECT, path, f"{written!r:.80} is not known; proxies prefer no endpoint", _HINT)
    return TrafficDistribution(name, _LABELS.get(name, ()), report.source(path))


def service_distribution(written: str, raw: dict[str, Any], report: Report) -> TrafficDistribution | None:
    """`written` is the field of the Service's spec, which comes before the annotation."""
    path = ("spec", "trafficDistribution")
    if written in _LABELS:
        return TrafficDistribution(written, _LABELS[written], report.source(path))
    if written:
        report.add(Code.NO_EFFECT, path, f"{written!r:.80} is not known to proxies; it is ignored", _HINT)
    found = annotated_distribution(raw, report)
    for name in _FOR_KUBE_PROXY:
        if not found and str(annotations_of(raw).get(name)).lower() == "auto":
            message = "as in Istio, proxies do not read this annotation"
            hint = "set spec.trafficDistribution: PreferSameZone"
            report.add(Code.NO_EFFECT, ("metadata", "annotations", name), message, hint)
    return found
