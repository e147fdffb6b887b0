"""Namespace, whose labels decide whether the mesh looks into it and whether its pods are injected.

The selectors in manifests/webhook.yaml say the same as `asks_for_sidecar`.
"""

from collections.abc import Mapping
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.meta import Meta, labels_of
from controlplane.model.value import Labels

NAME_LABEL = "kubernetes.io/metadata.name"
# Stands for the labels of a namespace that `analyze` cannot see. No real label has an empty name.
UNKNOWN_LABELS = ("", "unknown")
OWN = "meshctl.io/injection"
ISTIO_INJECTION = "istio-injection"
REVISION = "istio.io/rev"
INJECT = "sidecar.istio.io/inject"


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Labels:
    return frozenset((labels_of(raw, report) | {NAME_LABEL: meta.name}).items())


def asks_for_sidecar(namespace: str, namespace_labels: Mapping[str, str], pod_labels: Mapping[str, str]) -> bool:
    """Whether the labels ask for a sidecar. Beside Istio, it is Istio's unless the namespace has our own label."""
    if namespace == "kube-system" or pod_labels.get(INJECT) == "false":
        return False
    if (choice := namespace_labels.get(OWN, namespace_labels.get(ISTIO_INJECTION))) is not None:
        return choice == "enabled"
    return REVISION in namespace_labels or REVISION in pod_labels or pod_labels.get(INJECT) == "true"
