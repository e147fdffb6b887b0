"""What is kept of an object whose status meshctl writes."""

from collections.abc import Callable
from typing import Any

import msgspec

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Kind
from controlplane.config.schema.limits import excess
from controlplane.model.value import Value


class StoredObject(Value, frozen=True):
    """An object's version and status, as the watch last showed them."""

    path: str
    resource_version: str
    generation: int
    marks: int  # A hash of its uid, labels and annotations, which change without a new generation.
    status: bytes  # As JSON, in a fraction of the memory.

    def has_content_of(self, other: "StoredObject") -> bool:
        """Whether the two differ in nothing that is compiled."""
        return bool(self.generation) and (self.generation, self.marks) == (other.generation, other.marks)


Observe = Callable[[ObjectKey, StoredObject | None], None]
Writes = list[tuple[ObjectKey, StoredObject | None]]


def key_of(kind: Kind, raw: dict[str, Any]) -> ObjectKey:
    namespace = (raw["metadata"].get("namespace") or "default") if kind.is_namespaced else ""
    return kind.group_kind.key(namespace, raw["metadata"]["name"])


def stored(kind: Kind, api_root: str, raw: dict[str, Any]) -> StoredObject:
    metadata, key = raw["metadata"], key_of(kind, raw)
    marks = msgspec.json.encode([metadata.get(name) for name in ("uid", "labels", "annotations")], order="sorted")
    scope = f"namespaces/{key.namespace}/" if key.namespace else ""
    return StoredObject(
        path=f"{api_root}/{scope}{kind.plural}/{key.name}",
        resource_version=metadata.get("resourceVersion", ""),
        generation=metadata.get("generation", 0),
        marks=hash(marks),
        status=msgspec.json.encode(None if excess(raw.get("status")) else raw.get("status")),
    )
