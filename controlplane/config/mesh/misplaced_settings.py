"""Finds a setting that is misspelt or wrongly indented, where ignoring it would leave the mesh more open."""

from collections.abc import Collection, Iterator
from typing import Any

from controlplane.config.diagnostics import FieldPath
from controlplane.config.schema.spec import SLIP, likely_field


def misplaced(raw: dict[str, Any], mesh: dict[str, Any], vital: Collection[str]) -> Iterator[tuple[FieldPath, str]]:
    """The path and a hint for each. `raw` is the ConfigMap, and `mesh` its entry of that name."""
    path: FieldPath
    for name in raw.keys() - {"data", "metadata"}:
        if likely_field(name, ["data"], 0.7):
            yield (name,), "did you mean data?"
        elif isinstance(raw[name], dict) and "mesh" in raw[name]:
            yield (name, "mesh"), "it belongs under data"
    for path, outer in (((), raw), (("metadata",), raw.get("metadata"))):
        if isinstance(outer, dict):
            yield from (((*path, name), "it belongs under data") for name in outer.keys() & {"mesh"})
    if isinstance(metadata := raw.get("metadata"), dict) and "data" in metadata:
        yield ("metadata", "data"), "it belongs beside metadata"
    nested = ((("data", "mesh", name), entry) for name, entry in mesh.items())
    for path, outer in (((), raw), (("data",), raw.get("data")), *nested):
        if isinstance(outer, dict):
            yield from (((*path, name), "it belongs at the top of data.mesh") for name in outer.keys() & vital)
    for name in mesh.keys() - vital:
        if name == "mode":
            yield ("data", "mesh", name), "it belongs under outboundTrafficPolicy"
        elif likely := likely_field(name, vital, SLIP):
            yield ("data", "mesh", name), f"did you mean {likely}?"
