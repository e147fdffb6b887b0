"""ServiceAccount. All that matters is that it exists, and only `meshctl analyze` reads it."""

from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta

# Every namespace has this one, so where it is missing the namespace's accounts have not been read.
DEFAULT_ACCOUNT = "default"


def parse(meta: Meta, _raw: dict[str, Any], _report: Report) -> ObjectKey:
    return meta.key
