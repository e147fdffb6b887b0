"""The objects in some files and folders, and what changed in them since the last look."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.failsafe import Unread, is_manifest, may_be_lost_policy
from controlplane.config.keys import DOCUMENT, FILE, ObjectKey
from controlplane.config.kinds import Changes, Origin, Parsed, kind_of
from controlplane.config.schema.documents import SyntaxProblem, encoding_of, read_documents
from controlplane.sources.parsing import parse

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 64 * 2**20

Stamp = tuple[int, ...]  # Changes whenever a file does.

_KEPT = "its previous content stays in force"
_IF_GONE = "put it back, or take it out of --config"
SYNTAX_HINT = "check the indentation, quotes and brackets on this line and those above it"
_TO_EMPTY = "to remove every object, leave a file that holds {apiVersion: v1, kind: List, items: []}"


class _File(NamedTuple):
    """The last reading of one file."""

    stamp: Stamp = ()
    objects: Sequence[Parsed] = ()
    problem: Parsed | None = None
    has_content: bool = False  # Some version was a manifest.
    is_unread: bool = False  # No version has been read whole.


class FileSet:
    """The objects in a set of files.

    An object goes only if its file is deleted from among others, or is rewritten as a manifest without it.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._files: dict[Path, _File] = {}
        self._path_problems: list[Parsed] = []
        self._published: dict[ObjectKey, Parsed] = {}
        # Not what was last read: that may have been caught in the middle of a save.
        self._in_force: dict[Path, _File] | None = None
        self._was_path_lost = False

    def refresh(self) -> bool:
        """Read the files that changed. Returns whether there were any."""
        before, self._files = self._files, {}
        problems_before, self._path_problems = self._path_problems, []
        seen: set[tuple[int, int]] = set()
        known = {name: file.stamp for name, file in before.items()}
        for path in self._paths:
            for name, stamp in walk(path, seen, known):
                is_unchanged = known.get(name) == stamp
                self._files[name] = before[name] if is_unchanged else _read(name, stamp, self._last(name, stamp))
            if not any(file.has_content for name, file in self._files.items() if name.is_relative_to(path)):
                self._keep_files_of(path)
            for folder in self._emptied_below(path):
                self._keep_files_of(folder)
        return self._files != before or self._path_problems != problems_before

    def _last(self, name: Path, stamp: Stamp) -> _File:
        if self._in_force is None:
            return _File(is_unread=True)
        if name not in self._in_force and len(stamp) == 1:  # It may be a folder that cannot be read.
            return _File(has_content=any(name in path.parents for path in self._in_force))
        return self._in_force.get(name, _File())

    def _emptied_below(self, path: Path) -> list[Path]:
        """The folders that have lost several files at once and are left empty, as a volume's mount point is."""
        gone = (name for name in self._in_force or () if name not in self._files and name.is_relative_to(path))
        counts = Counter(name.parent for name in gone)
        return [
            folder for folder, count in counts.items() if count > 1 and folder.is_dir() and not _holds_anything(folder)
        ]

    def _keep_files_of(self, path: Path) -> None:
        """A path with nothing left in it is more likely unmounted or being replaced than meant to be empty."""
        name, exists = os.fspath(path), os.path.lexists(path)
        gone = {
            other: file._replace(stamp=(), problem=None)
            for other, file in (self._in_force or {}).items()
            if ((file.has_content and file.objects) or file.is_unread)
            and other.is_relative_to(path)
            and other not in self._files
        }
        if gone and not (path in gone and _holds_anything(path.parent)):
            self._files |= gone
            is_unread = any(file.is_unread for file in gone.values())
            reason = "the folder holds no manifests" if exists else "it is gone"
            consequence = "what it held could not be read" if is_unread else _KEPT
            problem = invalid_file(name, f"{reason}; {consequence}", None, _TO_EMPTY)
            self._path_problems.append(problem._replace(value=Unread.UNREAD if is_unread else None))
        elif not exists:
            self._path_problems.append(invalid_file(name, "it is gone, and its objects too", None, _IF_GONE))

    def is_being_refilled(self) -> bool:
        """Whether a path that was empty or gone has some of its files back, and not yet all."""
        return self._was_path_lost and not (self._in_force or {}).keys() <= self._files.keys()

    def may_be_mid_save(self) -> bool:
        """Whether the changes remove something, or have a file that is newly broken or empty."""
        now = self._objects().keys()
        return bool(self._published.keys() - now) or any(key.is_a(FILE) for key in now - self._published.keys())

    def take_changes(self) -> Changes:
        self._in_force = self._files
        self._was_path_lost = any(problem.diagnostics[0].hint == _TO_EMPTY for problem in self._path_problems)
        before, self._published = self._published, self._objects()
        changes: dict[ObjectKey, Parsed | None] = dict.fromkeys(before.keys() - self._published.keys())
        return changes | {key: parsed for key, parsed in self._published.items() if before.get(key) is not parsed}

    def _objects(self) -> dict[ObjectKey, Parsed]:
        """Of two definitions, the later one wins, as it does with `kubectl apply`."""
        objects: dict[ObjectKey, Parsed] = {}
        for file in self._files.values():
            for parsed in (*file.objects, *filter(None, [file.problem])):
                earlier = objects.get(parsed.key)
                objects[parsed.key] = replacing(parsed, earlier.origin) if earlier and earlier.origin else parsed
        return {problem.key: problem for problem in self._path_problems} | objects


def _holds_anything(folder: Path) -> bool:
    try:
        return any(not child.name.startswith(".") for child in folder.iterdir())
    except OSError:
        return False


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
    except OSError as error:
        inside = [(name, stamp) for name, stamp in known.items() if path in name.parents]
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        # What cannot be read has not been deleted, and nor has a link to nothing. Reading it will say what is wrong.
        if not is_missing or ((is_manifest or inside) and os.path.islink(path)):  # noqa: PTH114 - it never raises.
            yield path, (error.errno or 0,)
            yield from inside


def read_limited(stream: BinaryIO) -> bytes:
    size = 0  # That of a pipe shows only as it is read.
    with contextlib.suppress(OSError):
        size = os.fstat(stream.fileno()).st_size
    if size > MAX_FILE_BYTES or len(content := stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise SyntaxProblem(f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB", 1)
    return content


def invalid_file(name: str, message: str, line: int | None, hint: str) -> Parsed:
    key = FILE.key("", name)
    origin = Origin(name, {(): line} if line else {})
    return Parsed(key, None, (Diagnostic(Code.INVALID_FILE, key, (), message, hint),), origin)


def document_key(file: str, number: int) -> ObjectKey:
    """What a document is called if it has no usable name."""
    return DOCUMENT.key("", f"{file}#{number}")


def replacing(parsed: Parsed, earlier: Origin) -> Parsed:
    message = f"this replaces the definition at {earlier.file}:{earlier.line(())}"
    conflict = Diagnostic(Code.CONFLICT, parsed.key, (), message, "delete or rename one of the two")
    return parsed._replace(diagnostics=(*parsed.diagnostics, conflict))


def _read(path: Path, stamp: Stamp, last: _File) -> _File:
    name = os.fspath(path)

    def with_problem(file: _File, message: str, line: int | None = None, *, hint: str) -> _File:
        is_unread = last.is_unread or not last.has_content
        problem = invalid_file(name, message, line, hint)._replace(value=Unread.UNREAD if is_unread else None)
        return file._replace(problem=problem, is_unread=is_unread)

    kept = last._replace(stamp=stamp)
    consequence = _KEPT if last.has_content else "nothing in it is used"
    try:
        with path.open("rb") as stream:
            documents = read_documents(content := read_limited(stream))
    except SyntaxProblem as problem:
        return with_problem(kept, f"{problem}; {consequence}", problem.line, hint=SYNTAX_HINT)
    except OSError as error:
        # The cause may pass with no change to the file, so with no stamp it is read again.
        hint = "check the file's permissions, and where it leads if it is a link"
        return with_problem(kept._replace(stamp=()), f"{error.strerror}; {consequence}", hint=hint)

    has_content = any(is_manifest(document.content) for document in documents) if documents else _is_empty_list(content)
    is_blank = not content.strip()
    if not has_content and ((last.has_content and last.objects) or (is_blank and last.is_unread)):
        reason = "the file is empty" if is_blank else "the file holds no Kubernetes object"
        hint = "if that is meant, delete the file"
        file = with_problem(kept, f"{reason}; {consequence}", hint=hint)
        # One that is empty from the start may be waiting to be filled, and does not keep the server unready.
        return file if last.stamp or last.has_content else _File(stamp, problem=invalid_file(name, reason, None, hint))

    objects = [
        parse(document.content, document_key(name, number))._replace(origin=Origin.of(name, document))
        for number, document in enumerate(documents, 1)
    ]
    for document, parsed in zip(documents, objects, strict=True):
        if may_be_lost_policy(document.content, parsed):
            written = {parsed.key for parsed in objects}
            earlier = [
                parsed
                for parsed in last.objects
                if not parsed.key.is_a(DOCUMENT) and kind_of(parsed.key).may_restrict and parsed.key not in written
            ]
            message = "this may be a security policy or the settings, but its apiVersion, kind or metadata is wrong"
            message += "; the file's previous ones stay in force" if earlier else ""
            file = _File(stamp, [*objects, *earlier], has_content=True)
            return with_problem(
                file, message, document.lines.get(()), hint="correct the error that is reported for this object"
            )
    return _File(stamp, objects, has_content=has_content)


def _is_empty_list(content: bytes) -> bool:
    """For a file that yields no objects."""
    return bool(re.search(r"(?m)^[^#\n]*\bitems\b", content.decode(encoding_of(content))))
