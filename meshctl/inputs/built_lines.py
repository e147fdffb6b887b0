"""Where the fields of an object that kustomize has built are written: in its own file, or in a patch."""

from collections.abc import Iterator

from controlplane.config.diagnostics import FieldPath
from controlplane.config.kinds import Origin
from controlplane.config.schema.documents import Document
from meshctl.inputs.raw import at, list_at, map_at, text_at
from meshctl.inputs.reading import Manifest, origin_of


def built_origin(file: str, documents: list[Document], built: object) -> Origin:
    """The lines of the document that an object was built from, without those of the fields that have changed."""
    kind, name = at(built, "kind"), text_at(built, "metadata", "name")

    def likeness(document: Document) -> tuple[bool, int, bool]:
        written = text_at(document.content, "metadata", "name")
        is_same_namespace = at(document.content, "metadata", "namespace") == at(built, "metadata", "namespace")
        return written in name, len(written), is_same_namespace

    source = max(
        (document for document in documents if at(document.content, "kind") == kind), key=likeness, default=None
    )
    if source is None:
        return Origin(file, {})
    lines = origin_of(file, source).lines
    if changed := set(_changed(source.content, built, ())):
        lines = {
            path: line for path, line in lines.items() if not any(path[:n] in changed for n in range(len(path) + 1))
        }
    return Origin(file, lines)


def _changed(written: object, built: object, path: FieldPath) -> Iterator[FieldPath]:
    if written == built:
        return
    if isinstance(written, dict) and isinstance(built, dict):
        for name, value in written.items():
            yield from _changed(value, built.get(name), (*path, name))
    elif isinstance(written, list) and isinstance(built, list):
        for position, value in enumerate(written):
            yield from _changed(value, at(built, position), (*path, position))
    else:
        yield path


def patched_at(manifest: Manifest, field: FieldPath) -> tuple[str, int] | None:
    """The file and line of the patch that gives a field its value, if the object's own file does not."""
    built = manifest.content
    path = next(field[:n] for n in range(len(field), -1, -1) if not n or at(built, *field[:n]) is not None)
    if at(built, "kind") == "Secret":  # Nothing tells that a patch is a Secret's.
        return None
    value, name = at(built, *path), text_at(built, "metadata", "name")
    if path in manifest.origin.lines:
        # A reference, such as a route's parent or backend, is reported whole, whichever of its fields is at fault.
        is_reference = any(str(step).endswith(("Ref", "Refs")) for step in path[-2:])
        within = (patched_at(manifest, (*path, inner)) for inner in map_at(value) if is_reference)
        return next(filter(None, within), None)
    for file, document in manifest.patches:
        patch = document.content
        is_for_it = at(patch, "kind") == at(built, "kind") and text_at(patch, "metadata", "name") in name
        places = [field] if is_for_it and at(patch, *path) == value else []
        for position, operation in enumerate(list_at(patch)):
            steps = [step.replace("~1", "/").replace("~0", "~") for step in text_at(operation, "path").split("/")[1:]]
            is_above = 0 < len(steps) <= len(path) and all(step in ("-", str(path[n])) for n, step in enumerate(steps))
            if is_above and at(operation, "value", *path[len(steps) :]) == value:
                places.append((position, "value", *path[len(steps) :]))
        if places and (line := origin_of(file, document).line(places[0])):
            return file, line
    return None
