"""The difference between two JSON values, as a JSON Patch (RFC 6902)."""

from collections.abc import Iterator
from typing import Any

from controlplane.injection.fields import Object


def json_patch(before: Object, after: Object) -> list[Object]:
    return list(_operations(before, after, ""))


def _operations(before: Any, after: Any, path: str) -> Iterator[Object]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": child}
            elif key not in before:
                yield {"op": "add", "path": child, "value": after[key]}
            else:
                yield from _operations(before[key], after[key], child)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for position, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _operations(old, new, f"{path}/{position}")
    else:
        yield {"op": "replace", "path": path, "value": after}
