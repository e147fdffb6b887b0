"""Where a setting is written."""

from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath, field_name
from controlplane.config.keys import ObjectKey


class Source(NamedTuple):
    """A field of an object, with its file and line. An object of a cluster has no file."""

    key: ObjectKey
    path: FieldPath = ()
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"({self.file}:{self.line})" if self.file else ""
        return " ".join(filter(None, (str(self.key), field_name(self.path), place)))

    def as_document(self) -> dict[str, object]:
        return {"object": self.key.as_json(), "field": field_name(self.path), "file": self.file, "line": self.line}
