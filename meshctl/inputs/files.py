"""Reads manifests from files, folders and standard input, and counts what else a repository holds."""

import contextlib
import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from controlplane.config.kinds import Parsed
from controlplane.config.parsing import is_routing_test
from controlplane.config.schema.documents import Document, SyntaxProblem
from controlplane.sources.file_set import read_limited, walk
from meshctl.errors import CommandError
from meshctl.inputs.kustomizations import NAMES, Kustomization, Kustomizations, is_other_object, kustomization_in
from meshctl.inputs.kustomize import Builder
from meshctl.inputs.raw import map_at
from meshctl.inputs.reading import NOT_YAML, OTHER_FILES, STANDARD_INPUT, TEMPLATES, UNLISTED, File, Reader
from meshctl.inputs.reading import Manifest as Manifest
from meshctl.inputs.source_text import SourceText
from meshctl.output.terminal import some

_TEMPLATE_SUFFIXES = (
    ".j2",
    ".jinja",
    ".jinja2",
    ".tpl",
    ".tmpl",
    ".gotmpl",
    ".tftpl",
    ".template",
    ".erb",
    ".envsubst",
)


@dataclass
class Files:
    """What files hold. `broken` has an entry for each that cannot be used, and `documents` are keyed by content."""

    manifests: list[Manifest] = field(default_factory=list)
    broken: list[Parsed] = field(default_factory=list)
    texts: dict[str, SourceText] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    documents: dict[bytes, list[Document]] = field(default_factory=dict)
    tests: list[Manifest] = field(default_factory=list)  # RoutingTests, which are no part of a mesh.
    named: set[str] = field(default_factory=set)  # The files that were not found in a folder.
    passed_over: dict[str, list[str]] = field(default_factory=dict)  # By the reason.
    chart_values: list[Manifest] = field(default_factory=list)  # Those that have Istio's mesh config.

    @functools.cached_property
    def templates(self) -> dict[str, SourceText]:
        """The texts of those that were passed over."""
        texts = {}
        for name in self.passed_over.get(TEMPLATES, ()):
            with contextlib.suppress(OSError, SyntaxProblem), Path(name).open("rb") as stream:
                texts[name] = SourceText(read_limited(stream), None)
        return texts

    def add(self, manifests: Iterable[Manifest]) -> None:
        for manifest in manifests:
            (self.tests if is_routing_test(manifest.content) else self.manifests).append(manifest)

    def counts(self, *reasons: str) -> list[str]:
        """A note on the files that were passed over for each of these reasons."""
        found = ((reason, self.passed_over.get(reason)) for reason in reasons)
        return [f"passed over {reason} ({len(names):,}): {some(names, most=2)}" for reason, names in found if names]


def read_files(paths: Sequence[str], earlier: Files | None = None, fetches_remote: bool = False) -> Files:
    """Reads files and folders. One that is the same as in `earlier`, as most in two checkouts are, is parsed once."""
    reader = Reader(dict(earlier.documents) if earlier else {})
    files = Files(texts=reader.texts, documents=reader.documents, passed_over=reader.passed_over)
    seen: set[tuple[int, int]] = set()
    for argument in dict.fromkeys(paths):
        path = Path(argument)
        if argument != "-" and os.path.isdir(argument):  # noqa: PTH112 - to Path, an empty argument is this folder.
            # These are walked apart, since one that is passed over in its folder may yet be named.
            others = [name for name, _ in walk(path, set(seen), {}, suffixes=(*_TEMPLATE_SUFFIXES, ""))]
            found = {name for name, _ in walk(path, seen, {})} | {
                name for name in others if name.suffix or name.name in NAMES
            }
            _read_folder(sorted(found), files, reader, fetches_remote)
        elif argument == "-" or not os.path.isfile(argument) or _take_back(path, files) | any(walk(path, seen, {})):  # noqa: PTH113
            _read_named(reader.read(argument), files)
    files.broken = list({broken.key: broken for broken in reversed(files.broken)}.values())[::-1]
    files.notes += files.counts(TEMPLATES, NOT_YAML, UNLISTED)
    if not (files.manifests or files.tests or files.broken):
        names = ", ".join(STANDARD_INPUT if path == "-" else path for path in paths)
        raise CommandError("; ".join([f"there are no Kubernetes objects in {names}", *files.notes]))
    return files


def _take_back(path: Path, files: Files) -> bool:
    """Whether a file was passed over in its folder. It no longer counts as that."""
    for names in files.passed_over.values():
        for name in names:
            if Path(name).name == path.name and os.path.realpath(name) == os.path.realpath(path):
                names.remove(name)
                return True
    return False


def _read_named(file: File, files: Files) -> None:
    files.named.add(file.name)
    if file.problem:
        files.broken.append(file.problem)
    elif not file.documents:
        files.notes.append(f"{file.name} is empty")
    elif Path(file.name).name in NAMES and not is_other_object(file):
        files.notes.append(f"{file.name} is not built; name its folder for that")
    else:
        files.add(file.manifests())


def _read_folder(found: list[Path], files: Files, reader: Reader, fetches_remote: bool) -> None:
    charts = {path.parent / "templates" for path in found if path.name == "Chart.yaml"}
    real: dict[Path, Path] = {}
    for path in found:
        if path.suffix.lower() in _TEMPLATE_SUFFIXES or not charts.isdisjoint(path.parents):
            reader.passed_over[TEMPLATES].append(os.fspath(path))
        else:
            real[path] = Path(os.path.realpath(path))
    known = Kustomizations(reader, {target: os.fspath(path) for path, target in real.items()}, fetches_remote)
    named_so = [path for path in real if path.name in NAMES and not is_other_object(reader.read(os.fspath(path)))]
    written = [known.load(path) for path in named_so if path == kustomization_in(path.parent)]
    every = known.by_folder.values()
    used = {Path(os.path.realpath(path)) for kustomization in every for path in kustomization.files}
    # In a folder of patches, one that is no longer listed is no object either.
    folders = {*known.by_folder, *(Path(name).parent.resolve() for part in every for name, _ in part.patches)}
    for path, target in real.items():
        if target not in used and path not in named_so:
            _read_loose(reader.read(os.fspath(path)), files, reader, path.parent.resolve() in folders)
    parts = {part for kustomization in every for part in (*kustomization.bases, *kustomization.plugins)}
    if roots := [kustomization for kustomization in written if kustomization not in parts]:
        _build(roots, known, files, reader, fetches_remote)


def _read_loose(file: File, files: Files, reader: Reader, is_beside_kustomization: bool) -> None:
    tests = [manifest for manifest in file.manifests() if is_routing_test(manifest.content)]
    values = [manifest for manifest in file.manifests() if map_at(manifest.content, "meshConfig")]
    if values and not file.holds_objects:
        files.chart_values += values
    elif file.is_template or not file.holds_objects:
        reader.passed_over[TEMPLATES if file.is_template else NOT_YAML if file.problem else OTHER_FILES].append(
            file.name
        )
    elif file.problem:
        files.broken.append(file.problem)
    elif not is_beside_kustomization:
        files.add(file.manifests())
    else:
        files.add(tests)
        if len(tests) < len(file.documents):
            reader.passed_over[UNLISTED].append(file.name)


def _build(
    roots: list[Kustomization], known: Kustomizations, files: Files, reader: Reader, fetches_remote: bool
) -> None:
    with tempfile.TemporaryDirectory(prefix="meshctl-") as scratch:
        built = Builder(known, reader, Path(scratch), fetches_remote).build(roots)
    files.add(built.manifests)
    folders = defaultdict(list)
    for kustomization in known.by_folder.values():
        files.broken += kustomization.problems
        for what in sorted(kustomization.omitted):
            folders[f"built without {what}"].append(kustomization.name)
    for kustomization, reason in built.unbuilt.items():
        folders[f"not built, so read as written and without patches ({reason})"].append(kustomization.name)
    files.broken += built.problems
    files.notes += [f"{text}: {some(names)}" for text, names in folders.items()]
