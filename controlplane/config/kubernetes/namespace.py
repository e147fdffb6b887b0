"""Namespace, whose labels decide whether the mesh looks into it."""

from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.meta import Meta, labels_of
from controlplane.model.value import Labels

NAME_LABEL = "kubernetes.io/metadata.name"
# Stands for the labels of a namespace that `analyze` cannot see. No real label has an empty name.
UNKNOWN_LABELS = ("", "unknown")


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Labels:
    return frozenset((labels_of(raw, report) | {NAME_LABEL: meta.name}).items())
