"""The objects in some files and folders, and what changed in them since the last look."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from controlplane.config.diagnostics import Code, Diagnostic, ObjectKey
from controlplane.config.documents import SyntaxProblem, read_documents
from controlplane.config.kinds import Changes, Origin, Parsed
from controlplane.sources.parsing import parse

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 64 * 2**20

Stamp = tuple[int, ...]  # Changes whenever a file does.


@dataclass
class _File:
    stamp: Stamp = ()
    objects: list[Parsed] = field(default_factory=list)
    problem: Parsed | None = None


class FileSet:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._files: dict[Path, _File] = {}
        self._missing: list[Path] = []
        self._published: dict[ObjectKey, Parsed] = {}
        self._in_force: dict[Path, list[Parsed]] = {}

    def refresh(self) -> bool:
        """Read the files that changed. Returns whether there were any."""
        before, self._files = self._files, {}
        changed = False
        seen: set[tuple[int, int]] = set()
        known = {name: file.stamp for name, file in before.items()}
        for path in self._paths:
            for name, stamp in walk(path, seen, known):
                file = self._files[name] = before.get(name) or _File()
                if file.stamp != stamp:
                    file.stamp, changed = stamp, True
                    _read(name, file, self._in_force.get(name, []))
        was_missing, self._missing = self._missing, [path for path in self._paths if not os.path.lexists(path)]
        return changed or before.keys() != self._files.keys() or was_missing != self._missing

    def would_remove(self) -> bool:
        return not self._published.keys() <= self._objects().keys()

    def take_changes(self) -> Changes:
        self._in_force = {name: file.objects for name, file in self._files.items()}
        before, self._published = self._published, self._objects()
        changes: dict[ObjectKey, Parsed | None] = dict.fromkeys(before.keys() - self._published.keys())
        return changes | {key: parsed for key, parsed in self._published.items() if before.get(key) is not parsed}

    def _objects(self) -> dict[ObjectKey, Parsed]:
        """Of two definitions, the later one wins, as it does with `kubectl apply`."""
        objects: dict[ObjectKey, Parsed] = {}
        for key in (ObjectKey("File", "", os.fspath(path)) for path in self._missing):
            objects[key] = Parsed(
                key, None, (Diagnostic(Code.INVALID_FILE, key, (), "it is gone, and its objects too"),)
            )
        for file in self._files.values():
            for parsed in (*file.objects, *filter(None, [file.problem])):
                earlier = objects.get(parsed.key)
                objects[parsed.key] = replacing(parsed, earlier.origin) if earlier and earlier.origin else parsed
        return objects


def walk(
    path: Path,
    seen: set[tuple[int, int]],
    known: Mapping[Path, Stamp],
    is_named: bool = True,
    suffixes: Sequence[str] = SUFFIXES,
) -> Iterator[tuple[Path, Stamp]]:
    """The manifests at or under a path. Those in `known` are taken to be still there if their folder cannot be read."""
    is_manifest = is_named or path.suffix.lower() in suffixes
    try:
        status = path.stat()
        # A file that is passed over in its folder may yet be named.
        if (status.st_dev, status.st_ino) in seen or not (is_manifest or path.is_dir()):
            return
        seen.add((status.st_dev, status.st_ino))
        if path.is_dir():
            # Hidden names are editors' scratch files, and the folders behind a ConfigMap's links.
            for child in sorted(path.iterdir()):
                if not child.name.startswith("."):
                    yield from walk(child, seen, known, is_named=False, suffixes=suffixes)
        elif path.is_file():
            yield path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        # Something that cannot be read has not been deleted. Reading it will say what is wrong.
        yield path, (error.errno or 0,)
        yield from ((name, stamp) for name, stamp in known.items() if path in name.parents)


def read_limited(stream: BinaryIO) -> bytes:
    content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise SyntaxProblem(f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB", 1)
    return content


def invalid_file(name: str, message: str, line: int | None, hint: str = "") -> Parsed:
    key = ObjectKey("File", "", name)
    origin = Origin(name, {(): line} if line else {})
    return Parsed(key, None, (Diagnostic(Code.INVALID_FILE, key, (), message, hint),), origin)


def document_key(file: str, number: int) -> ObjectKey:
    """What a document is called if it has no usable name."""
    return ObjectKey("Document", "", f"{file}#{number}")


def replacing(parsed: Parsed, earlier: Origin) -> Parsed:
    message = f"this replaces the definition at {earlier.file}:{earlier.line(())}"
    return parsed._replace(diagnostics=(*parsed.diagnostics, Diagnostic(Code.CONFLICT, parsed.key, (), message)))


def _read(path: Path, file: _File, in_force: list[Parsed]) -> None:
    """`in_force` is not what was last read: that may have been a file caught empty in the middle of a save."""
    name = os.fspath(path)
    try:
        with path.open("rb") as stream:
            documents = read_documents(read_limited(stream))
    except (SyntaxProblem, OSError) as error:
        reason, line = (error.strerror, None) if isinstance(error, OSError) else (error, error.line)
        consequence = "its previous content stays in force" if in_force else "nothing in it is used"
        file.objects, file.problem = in_force, invalid_file(name, f"{reason}; {consequence}", line)
        return
    file.problem = None
    file.objects = [
        parse(document.content, document_key(name, number))._replace(origin=Origin.of(name, document))
        for number, document in enumerate(documents, 1)
    ]
