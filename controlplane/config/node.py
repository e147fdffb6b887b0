"""Node, which says where its pods are."""

from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.meta import Meta
from controlplane.config.schema import PartialSpec, decode
from controlplane.model.cluster import Locality


class _Metadata(PartialSpec, frozen=True):
    labels: dict[str, str] = {}


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Locality:
    labels = decode(_Metadata, raw["metadata"], ("metadata",), report).labels
    keys = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone")
    return Locality(*(labels.get(key, "") for key in keys))
