"""Namespace, whose labels decide whether the mesh looks into it and whether its pods are injected.

The selectors in manifests/webhook.yaml say the same as `asks_for_sidecar`.
"""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import field

from controlplane.config.diagnostics import Report
from controlplane.config.kubernetes.traffic_distribution import TrafficDistribution, annotated_distribution
from controlplane.config.label_selector import NAME_LABEL, LabelSelector, SelectorSpec, label_selector
from controlplane.config.meta import Meta, annotations_of, labels_of
from controlplane.config.schema.spec import PartialSpec, decode
from controlplane.model.demand import OutboundDiscovery
from controlplane.model.value import Labels, Value

# Stands for the labels of a namespace that `analyze` cannot see. No real label has an empty name.
UNKNOWN_LABELS = ("", "unknown")
OWN = "meshctl.io/injection"
ISTIO_INJECTION = "istio-injection"
REVISION = "istio.io/rev"
INJECT = "sidecar.istio.io/inject"
OUTBOUND_DISCOVERY = "meshctl.io/outbound-discovery"


class Namespace(Value, frozen=True):
    labels: Labels
    outbound_discovery: OutboundDiscovery | None = None
    distribution: TrafficDistribution | None = None
    user_ids: range | None = None  # Those that OpenShift lets its pods run as.


class DiscoveryAnnotation(PartialSpec, frozen=True):
    """The annotation of a namespace or a pod that takes the place of the mesh's `outboundDiscovery`."""

    outbound_discovery: OutboundDiscovery | None = field(name=OUTBOUND_DISCOVERY, default=None)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Namespace:
    annotation = decode(DiscoveryAnnotation, annotations_of(raw), ("metadata", "annotations"), report)
    labels = frozenset((labels_of(raw, report) | {NAME_LABEL: meta.name}).items())
    return Namespace(labels, annotation.outbound_discovery, annotated_distribution(raw, report), _user_ids(raw))


def _user_ids(raw: dict[str, Any]) -> range | None:
    """OpenShift writes FIRST/COUNT or FIRST-LAST. It reports a mistake in the annotation itself."""
    written = str(annotations_of(raw).get("openshift.io/sa.scc.uid-range"))
    if not (match := re.fullmatch("([1-9][0-9]{0,9})([-/])([0-9]{1,10})", written)):
        return None
    first, number = int(match[1]), int(match[3])
    return range(first, min(first + number if match[2] == "/" else number + 1, 2**31)) or None


def asks_for_sidecar(namespace: str, namespace_labels: Mapping[str, str], pod_labels: Mapping[str, str]) -> bool:
    """Whether the labels ask for a sidecar. Beside Istio, it is Istio's unless the namespace has our own label."""
    if namespace == "kube-system" or pod_labels.get(INJECT) == "false":
        return False
    if (choice := namespace_labels.get(OWN, namespace_labels.get(ISTIO_INJECTION))) is not None:
        return choice == "enabled"
    return REVISION in namespace_labels or REVISION in pod_labels or pod_labels.get(INJECT) == "true"


class DiscoverySelectors(Value, frozen=True):
    """The mesh's `discoverySelectors`. With none, every namespace is selected."""

    selectors: tuple[LabelSelector, ...] = ()

    def selects(self, labels: Labels) -> bool:
        return not self.selectors or any(selector.selects(labels) for selector in self.selectors)


def discovery(specs: tuple[SelectorSpec, ...], report: Report, consequence: str) -> DiscoverySelectors | None:
    selectors = []
    for spec in specs:
        if (selector := label_selector(spec, report, consequence)) is None:
            return None
        selectors.append(selector)
    return DiscoverySelectors(tuple(selectors))
