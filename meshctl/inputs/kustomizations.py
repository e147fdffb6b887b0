"""What a kustomization refers to, and the kustomization without whatever would be downloaded or run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from controlplane.config.diagnostics import FieldPath
from controlplane.config.kinds import Origin, Parsed
from controlplane.config.schema.documents import Document, SyntaxProblem, lines_within
from controlplane.sources.file_set import invalid_file
from meshctl.inputs.raw import Object, at, list_at, text_at
from meshctl.inputs.reading import TEMPLATES, File, Reader
from meshctl.inputs.templates import PLACEHOLDER

NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# What a kustomization is built without, in the words of the note that lists them.
REMOTE = "remote bases and files, which --fetch-remote downloads"
CHARTS = "Helm charts and plugins, which meshctl never runs"
_UNKNOWN_PATHS = "paths that have placeholders"

# Fields are compared in lower case, as kustomize does.
_RESOURCES = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")
_PATCHES = ("patches", "patchesstrategicmerge", "patchesjson6902")
_CHARTS = ("helmcharts", "helmchartinflationgenerator")
_LISTS_OF_PATHS = (*_RESOURCES, *_PLUGINS, "patchesstrategicmerge", "crds", "configurations")
_PLAIN = {"apiversion", "kind", "metadata", "resources", "bases"}
_PATH_FIELDS = ("path", "paths", "files", "envs", "env", "targetfilepath")
# All that kustomize takes for a URL or a git repository.
_REMOTE = re.compile(r"(?i)git::|https?:|[a-z][-+.a-z0-9]*://|[a-z][-a-z0-9]*@[^/]*[:/]|github\.com[:/]")


def kustomization_in(folder: Path) -> Path | None:
    return next((folder / name for name in NAMES if os.path.isfile(folder / name)), None)  # noqa: PTH113


def is_other_object(file: File) -> bool:
    """Whether a file with the name of a kustomization holds something else, as a rule Flux's kind of that name."""
    return any(at(document.content, "spec") for document in file.documents[:1])


@dataclass(eq=False)
class Kustomization:
    """A kustomization. `content` lacks the entries that are `omitted`, and those that `problems` are about.

    `folder` has no links in it. `files` are all that it reads, with `resources` among them. `plugins` are the folders
    that hold the settings of its transformers.
    """

    folder: Path
    file: File
    content: Object = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)  # Of the fields, which are in lower case in `content`.
    bases: list["Kustomization"] = field(default_factory=list)
    plugins: list["Kustomization"] = field(default_factory=list)
    resources: list[File] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    patches: list[tuple[str, Document]] = field(default_factory=list)
    omitted: set[str] = field(default_factory=set)
    problems: list[Parsed] = field(default_factory=list)

    @property
    def name(self) -> str:
        return os.fspath(Path(self.file.name).parent)

    @property
    def is_component(self) -> bool:
        return self.content.get("kind") == "Component"

    def tree(self) -> list["Kustomization"]:
        """It and all that it builds on, each once, the nearest first."""
        found = [self]
        for kustomization in found:
            found += (base for base in dict.fromkeys(kustomization.bases) if base not in found)
        return found


class Kustomizations:
    """The kustomizations that have been read, by folder. `names` are what the user calls files, by their real paths."""

    def __init__(self, reader: Reader, names: dict[Path, str], fetches_remote: bool) -> None:
        self.by_folder: dict[Path, Kustomization] = {}
        self._reader, self._names, self._fetches_remote = reader, names, fetches_remote
        self._open: list[Kustomization] = []

    def name_of(self, path: Path) -> str:
        real = Path(os.path.realpath(path))
        if real not in self._names:
            is_absolute = Path(next(iter(self._names.values()))).is_absolute()
            self._names[real] = os.fspath(real) if is_absolute else os.path.relpath(real)
        return self._names[real]

    def load(self, path: Path) -> Kustomization:
        folder = path.parent.resolve()
        if known := self.by_folder.get(folder):
            return known
        file = self._reader.read(self.name_of(path))
        loaded = self.by_folder[folder] = Kustomization(folder, file)
        content = file.documents[0].content if file.documents else {}
        if not self._is_usable(loaded, file):
            return loaded
        if not isinstance(content, dict):
            self._report(loaded, (), "a kustomization must be a map", "list the files under resources")
            return loaded
        self._open.append(loaded)
        for name, value in content.items():
            loaded.spellings[section := name.casefold()] = name
            if section in _CHARTS:
                loaded.omitted |= {CHARTS} if value else set()
            elif isinstance(value, list):
                kept = (self._entry(loaded, (name, position), entry) for position, entry in enumerate(value))
                loaded.content[section] = [entry for entry in kept if entry is not None]
            elif section != "openapi" or self._has_files(loaded, (name,), _paths_in(value)):
                loaded.content[section] = value
        if namespace := text_at(content, "namespace"):
            as_patch = [{"path": "/metadata/namespace", "value": namespace}]
            loaded.patches.append((file.name, Document(as_patch, {(): file.documents[0].lines.get(("namespace",), 1)})))
        return self._open.pop()

    def _entry(self, owner: Kustomization, where: tuple[str, int], entry: object) -> object:
        """An entry of one of its lists as kustomize is to see it, or None."""
        section = where[0].casefold()
        if section in _PATCHES:
            owner.patches += self._inline_patches(owner, where, entry)
        if not (isinstance(entry, str) and section in _LISTS_OF_PATHS):
            paths = list(_paths_in(entry))
        elif section not in _RESOURCES and (inline := self.inline(entry)):
            return entry if section not in _PLUGINS or self._are_built_in(owner, where, inline) else None
        elif section in (*_RESOURCES, *_PLUGINS) and not _REMOTE.match(entry) and _is_folder(owner.folder / entry):
            return self._folder(owner, where, owner.folder / entry)
        else:
            paths = [entry]
        if not self._has_files(owner, where, iter(paths)):
            return None
        if section not in (*_RESOURCES, *_PLUGINS, *_PATCHES):
            return entry
        for file in (self._reader.read(self.name_of(owner.folder / path)) for path in paths if not _REMOTE.match(path)):
            if not self._is_usable(owner, file):
                return None
            if section in _RESOURCES:
                owner.resources.append(file)
            elif section in _PATCHES:
                owner.patches += ((file.name, document) for document in file.documents)
            elif not self._are_built_in(owner, where, file.documents):
                return None
        return entry

    def inline(self, text: object) -> list[Document]:
        """The documents of an entry that is YAML, and not a path."""
        try:
            documents = self._reader.parse(text.encode()) if isinstance(text, str) and not _REMOTE.match(text) else []
        except SyntaxProblem:
            return []
        return documents if all(isinstance(document.content, dict | list) for document in documents) else []

    def _inline_patches(self, owner: Kustomization, where: FieldPath, entry: object) -> Iterator[tuple[str, Document]]:
        path, text = (where, entry) if isinstance(entry, str) else ((*where, "patch"), text_at(entry, "patch"))
        written = owner.file.documents[0]
        for number, document in enumerate(self.inline(text)):
            inner = {} if number else lines_within(written, path, text)
            lines = {field[len(path) :]: line for field, line in inner.items()}
            yield owner.file.name, Document(document.content, {(): written.lines.get(where, 1)} | lines)

    def _folder(self, owner: Kustomization, where: tuple[str, int], folder: Path) -> str | None:
        if not (path := kustomization_in(folder)):
            hint = "add a kustomization.yaml to it, or list its files one by one"
            self._report(owner, where, "this folder has no kustomization", hint)
            return None
        other = self.load(path)
        if other in self._open:
            self._report(owner, where, "this folder builds on this kustomization", "take one of the two entries out")
            return None
        if where[0].casefold() in _RESOURCES:
            owner.bases.append(other)
        else:
            owner.plugins.append(other)
            # Settings that are themselves built could come to name anything.
            if not self._fetches_remote and any(part.content.keys() - _PLAIN for part in other.tree()):
                owner.omitted.add(REMOTE)
                return None
            files = [file for part in other.tree() for file in part.resources]
            if not self._are_built_in(owner, where, [document for file in files for document in file.documents]):
                return None
        return f"./{os.path.relpath(other.folder, owner.folder)}"

    def _are_built_in(self, owner: Kustomization, where: FieldPath, settings: list[Document]) -> bool:
        """Whether these are the settings of kustomize's own generators and transformers, with files that exist."""
        for content, _ in settings:
            if at(content, "apiVersion") != "builtin" or at(content, "kind") == "HelmChartInflationGenerator":
                owner.omitted.add(CHARTS)
                return False
            paths = (path for path in _paths_in(content) if not self.inline(path))
            if not self._has_files(owner, where, paths):
                return False
        return True

    def _has_files(self, owner: Kustomization, where: FieldPath, paths: Iterator[str]) -> bool:
        """Whether kustomize can be left to read these."""
        for path in paths:
            local = Path(os.path.normpath(owner.folder / path))
            if _REMOTE.match(path):
                if self._fetches_remote:
                    continue
                owner.omitted.add(REMOTE)
            elif os.path.isfile(local):  # noqa: PTH113 - it never raises.
                owner.files.add(local)
                continue
            elif PLACEHOLDER.search(path):
                owner.omitted.add(_UNKNOWN_PATHS)
            else:
                hint = "correct the path, or create the file before the folder is read"
                self._report(owner, where, f"there is no file {path!r:.120}", hint)
            return False
        return True

    def _is_usable(self, owner: Kustomization, file: File) -> bool:
        if file.is_template:
            owner.omitted.add(TEMPLATES)
        elif file.problem:
            owner.problems.append(file.problem)
        return not file.problem

    def _report(self, owner: Kustomization, where: FieldPath, message: str, hint: str) -> None:
        line = Origin.of(owner.file.name, owner.file.documents[0]).line(where)
        owner.problems.append(invalid_file(owner.file.name, f"{message}; kustomize cannot build this", line, hint))


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - it never raises.


def _paths_in(entry: object) -> Iterator[str]:
    """The files that a patch, a generator or a replacement reads. Deeper down, `path` is that of a field."""
    for name, value in entry.items() if isinstance(entry, dict) else ():
        if name.casefold() == "replacements":
            yield from (path for inner in list_at(value) for path in _paths_in(inner))
        elif name.casefold() in _PATH_FIELDS:
            for path in filter(None, map(text_at, value if isinstance(value, list) else [value])):
                yield path.split("=", 1)[-1] if name.casefold() == "files" else path
