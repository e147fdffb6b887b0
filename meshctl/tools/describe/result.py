"""A description, and its forms as aligned text and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, Literal, NamedTuple

from controlplane.config.diagnostics import field_name
from controlplane.config.keys import ObjectKey
from controlplane.explain.diagnostics import Overruled
from controlplane.pipeline.compiler import Located
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.source import Source
from meshctl.output.terminal import Style, Styler, printable, some
from meshctl.tools.analyze import Finding, finding_document, finding_lines, findings_among

DEFAULT: Final = "default"
Cause = Source | Literal["default"] | None
# One long name or value pushes only its own line's source to the right.
_WIDEST_NAME, _WIDEST_VALUE = 36, 48
_MOST_LISTED = 10


class Setting(NamedTuple):
    """One line. `value` is for programs too, `note` for people alone. What follows from others has no `source`."""

    name: str
    value: str
    source: Cause = None
    note: str = ""
    settings: tuple["Setting", ...] = ()


Sections = dict[str, list[Setting]]


class Description(NamedTuple):
    kind: str
    name: str
    sections: Sections
    seen_from: str = ""

    def findings(self, mesh: CompiledMesh) -> list[Finding]:
        """What `analyze` says of the objects that any setting comes from."""
        keys = sorted({source.key for settings in self.sections.values() for source in sources_in(settings)})
        located = (
            Located(found, *mesh.source(key, *found.path)[2:]) for key in keys for found in mesh.diagnostics(key)
        )
        return findings_among(located, mesh.inputs, mesh.inputs.coverage.why_unknown)[0]


def written_or_default(mesh: CompiledMesh, key: ObjectKey, *path: str | int) -> Cause:
    return next(iter(mesh.written(key, *path)), DEFAULT)


def overruled_settings(mesh: CompiledMesh, overruled: Iterable[Overruled]) -> list[Setting]:
    return [Setting(name, why, mesh.locate(source)) for name, why, source in overruled]


def sources_in(settings: Iterable[Setting]) -> Iterator[Source]:
    for setting in settings:
        if isinstance(setting.source, Source):
            yield setting.source
        yield from sources_in(setting.settings)


def text_lines(description: Description, findings: Sequence[Finding], styled: Styler) -> Iterator[str]:
    seen_from = f", as seen from {description.seen_from}" if description.seen_from else ""
    yield styled(f"{description.kind} {description.name}", Style.BOLD) + printable(seen_from)
    for title, settings in description.sections.items():
        if rows := list(_rows(settings, "  ")):
            yield f"\n{styled(title[0].upper() + title[1:], Style.BOLD)}"
            names = max((len(name) for name, value, _ in rows if value and len(name) <= _WIDEST_NAME), default=0)
            values = max((len(value) for _, value, source in rows if source and len(value) <= _WIDEST_VALUE), default=0)
            for name, value, source in rows:
                start = f"{name:{names}}   {value:{values}}"
                yield f"{start}   {styled(source, Style.DIM)}" if source else start.rstrip()
    if findings:
        yield f"\n{styled('Diagnostics', Style.BOLD)}"
        yield from (f"  {line}" for finding in findings for line in finding_lines(finding, styled))


def _rows(settings: Iterable[Setting], indent: str, around: Cause = None) -> Iterator[tuple[str, str, str]]:
    for setting in settings:
        items = setting.value.split(", ")
        value = some(items) if len(items) > _MOST_LISTED else setting.value
        value = f"{value} ({setting.note})" if value and setting.note else value or setting.note
        yield printable(indent + setting.name), printable(value), _place(setting.source, around)
        yield from _rows(setting.settings, indent + "  ", setting.source)


def _place(source: Cause, around: Cause) -> str:
    """A source as text. A field within the one that is named above is given from there on."""
    if isinstance(source, Source) and isinstance(around, Source):
        outer = f"{around.key} {field_name(around.path)}"
        if around.path and str(source).startswith(f"{outer}."):
            return str(source).removeprefix(outer)
    return str(source or "")


def as_document(description: Description, findings: Sequence[Finding], notes: Sequence[str]) -> dict[str, object]:
    """The JSON output. Programs read this, so fields are only ever added."""
    return {
        "kind": description.kind,
        "name": description.name,
        "seenFrom": description.seen_from,
        "sections": {title: list(map(_entry, settings)) for title, settings in description.sections.items()},
        "diagnostics": list(map(finding_document, findings)),
        "notes": list(notes),
    }


def _entry(setting: Setting) -> dict[str, object]:
    return {
        "name": setting.name,
        "value": setting.value,
        "note": setting.note,
        "source": setting.source.as_document() if isinstance(setting.source, Source) else None,
        "isDefault": setting.source == DEFAULT,
        "settings": list(map(_entry, setting.settings)),
    }
