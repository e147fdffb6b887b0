"""Node, which says where its pods are."""

from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.meta import Meta, labels_of
from controlplane.model.endpoint import LOCALITY_LABELS, Locality


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Locality:
    labels = labels_of(raw, report)
    return Locality(*(labels.get(key, "") for key in LOCALITY_LABELS))
