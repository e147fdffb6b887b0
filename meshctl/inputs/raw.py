"""Looking into objects that nothing has validated."""

from collections.abc import Iterator
from typing import Any

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import GroupKind

Object = dict[str, Any]


def at(value: object, *path: str | int) -> object:
    for step in path:
        if isinstance(value, list) and isinstance(step, int):
            value = value[step] if step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def map_at(value: object, *path: str) -> Object:
    found = at(value, *path)
    return found if isinstance(found, dict) else {}


def list_at(value: object, *path: str | int) -> list[object]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def text_at(value: object, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def fields_in(value: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, object]]:
    """A value and all that is in it, at any depth."""
    yield path, value
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from fields_in(inner, (*path, step))


def group_and_kind(value: object) -> GroupKind:
    return GroupKind(text_at(value, "apiVersion").rpartition("/")[0], text_at(value, "kind"))


def with_fields(raw: Object, section: str, **fields: object) -> Object:
    """A copy with these in its `metadata`, `spec` or `status`. A section that is no map is left for the parser."""
    written = raw.get(section)
    return raw | {section: (written or {}) | fields} if isinstance(written, dict | None) else raw
