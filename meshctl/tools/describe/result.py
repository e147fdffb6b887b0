"""What a description holds."""

from collections.abc import Iterable, Iterator
from typing import Final, Literal, NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.explain.diagnostics import Overruled
from controlplane.pipeline.compiler import Located
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.source import Source
from meshctl.tools.analyze import Finding, findings_among

DEFAULT: Final = "default"
Cause = Source | Literal["default"] | None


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
