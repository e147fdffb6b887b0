"""The objects in some files and folders, and what changed in them since the last look."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from controlplane.config.diagnostics import Code, Diagnostic, ObjectKey
from controlplane.config.documents import SyntaxProblem, read_documents
from controlplane.config.kinds import Changes, Origin, Parsed, parse

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 64 * 2**20


@dataclass
class _File:
    stamp: tuple[int, ...] = ()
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
        for path in self._paths:
            for name, stamp in self._walk(path, seen, before):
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
                objects[parsed.key] = _replacing(parsed, earlier.origin) if earlier and earlier.origin else parsed
        return objects

    def _walk(
        self, path: Path, seen: set[tuple[int, int]], known: dict[Path, _File], is_named: bool = True
    ) -> Iterator[tuple[Path, tuple[int, ...]]]:
        is_manifest = is_named or path.suffix.lower() in SUFFIXES
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                return
            seen.add((status.st_dev, status.st_ino))
            if path.is_dir():
                # Hidden names are editors' scratch files, and the folders behind a ConfigMap's links.
                for child in sorted(path.iterdir()):
                    if not child.name.startswith("."):
                        yield from self._walk(child, seen, known, is_named=False)
            elif is_manifest and path.is_file():
                yield path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            # Something that cannot be read has not been deleted. Reading it will say what is wrong.
            yield path, (error.errno or 0,)
            yield from ((name, file.stamp) for name, file in known.items() if path in name.parents)


def _read(path: Path, file: _File, in_force: list[Parsed]) -> None:
    """`in_force` is not what was last read: that may have been a file caught empty in the middle of a save."""
    name = os.fspath(path)
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise SyntaxProblem(f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB", 1)
        documents = read_documents(content)
    except (SyntaxProblem, OSError) as error:
        key = ObjectKey("File", "", name)
        reason = error.strerror if isinstance(error, OSError) else error
        origin = Origin(name, {} if isinstance(error, OSError) else {(): error.line})
        consequence = "its previous content stays in force" if in_force else "nothing in it is used"
        diagnostic = Diagnostic(Code.INVALID_FILE, key, (), f"{reason}; {consequence}")
        file.objects, file.problem = in_force, Parsed(key, None, (diagnostic,), origin)
        return
    file.problem = None
    file.objects = [
        parse(document.content, ObjectKey("Document", "", f"{name}#{number}"))._replace(
            origin=Origin(name, document.lines)
        )
        for number, document in enumerate(documents, 1)
    ]


def _replacing(parsed: Parsed, earlier: Origin) -> Parsed:
    message = f"this replaces the definition at {earlier.file}:{earlier.line(())}"
    return parsed._replace(diagnostics=(*parsed.diagnostics, Diagnostic(Code.CONFLICT, parsed.key, (), message)))
