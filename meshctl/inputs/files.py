"""Reads manifests from files, folders and standard input, and skips what else a repository holds."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Origin, Parsed
from controlplane.config.parsing import is_routing_test
from controlplane.config.schema.documents import Document, SyntaxProblem, encoding_of, read_documents
from controlplane.sources.file_set import document_key, invalid_file, read_limited, walk
from meshctl.errors import CommandError
from meshctl.inputs.raw import at, list_at, text_at

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # As YAML counts lines.
_SIGN_OF_SECRET = re.compile(r"""\bkind["']?\s*:\s*["']?Secret|\b(stringData|data)["']?\s*:""", re.IGNORECASE)
STANDARD_INPUT = "<stdin>"
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


class SourceText:
    def __init__(self, content: bytes, documents: list[Document] | None) -> None:
        """`documents` is None if the file is not YAML."""
        self._content = content
        self._documents = documents

    @functools.cached_property
    def _text(self) -> str:
        return self._content.decode(encoding_of(self._content), errors="replace").replace("\ufeff", "")

    @functools.cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self._text)

    @functools.cached_property
    def _secret_lines(self) -> set[int]:
        secrets = (document for document in self._documents or () if _is_secret(document.content))
        return {line for document in secrets for line in document.lines.values()}

    def _is_in_secret(self, number: int) -> bool:
        if self._documents is not None:
            return number in self._secret_lines
        lines = self._lines
        if not 0 < number <= len(lines):
            return False
        start = next((at for at in range(number - 1, 0, -1) if lines[at].startswith("---")), 0)
        end = next((at for at in range(number, len(lines)) if lines[at].startswith("---")), len(lines))
        return any(map(_SIGN_OF_SECRET.search, lines[start:end]))

    def mentions(self, word: str) -> bool:
        return word in self._text

    def line(self, number: int) -> str | None:
        is_quotable = 0 < number <= len(self._lines) and not self._is_in_secret(number)
        # With NULs between its letters, a Secret would not have been recognised.
        return self._lines[number - 1] if is_quotable and "\0" not in self._lines[number - 1] else None

    def without_secrets(self, syntax_error: str, line: int) -> str:
        """The error without the tag or alias that it quotes, which may be a password that starts with ! or *."""
        return re.sub(r"(tag|anchor) \S+", r"\1", syntax_error) if self._is_in_secret(line) else syntax_error


def _is_secret(content: object) -> bool:
    """Whether a document may be a Secret. Its kind may be the very thing that is wrong with it."""
    kind = text_at(content, "kind")
    return kind == "Secret" or (kind != "ConfigMap" and any(at(content, name) for name in ("data", "stringData")))


class Manifest(NamedTuple):
    content: object
    unnamed: ObjectKey
    origin: Origin


@dataclass
class Files:
    """What files hold. `broken` has an entry for each that is not YAML, and `documents` are keyed by content."""

    manifests: list[Manifest] = field(default_factory=list)
    broken: list[Parsed] = field(default_factory=list)
    texts: dict[str, SourceText] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    documents: dict[bytes, list[Document]] = field(default_factory=dict)
    tests: list[Manifest] = field(default_factory=list)  # RoutingTests, which are no part of a mesh.


def read_files(paths: Sequence[str], earlier: Files | None = None) -> Files:
    """Reads files and folders. One that is the same as in `earlier`, as most in two checkouts are, is parsed once."""
    files = Files(documents=dict(earlier.documents) if earlier else {})
    seen: set[tuple[int, int]] = set()
    for argument in dict.fromkeys(paths):
        path = Path(argument)
        if argument != "-" and os.path.isdir(argument):  # noqa: PTH112 - to Path, an empty argument is this folder.
            for found in _manifests_among([name for name, _ in walk(path, seen, {})], files.notes):
                _read(os.fspath(found), files, is_named=False)
        elif argument == "-" or not os.path.isfile(argument) or any(walk(path, seen, {})):  # noqa: PTH113
            _read(argument, files, is_named=True)
    if not (files.manifests or files.tests or files.broken):
        names = ", ".join(STANDARD_INPUT if path == "-" else path for path in paths)
        raise CommandError("; ".join([f"there are no Kubernetes objects in {names}", *files.notes]))
    return files


def _manifests_among(found: list[Path], notes: list[str]) -> Iterator[Path]:
    """The files without Helm's templates and Kustomize's patches, which are not objects until their tool has run."""
    charts = [path.parent for path in found if path.name == "Chart.yaml"]
    templates = {chart / "templates" for chart in charts}
    patches = {patch for path in found if path.name in _KUSTOMIZATIONS for patch in _patches(path)}
    if charts:
        notes.append(f"Helm's templates were left out; run: helm template {charts[0]} | meshctl analyze -")
    if patches:
        notes.append("Kustomize's patches were left out; run: kubectl kustomize FOLDER | meshctl analyze -")
    return (path for path in found if templates.isdisjoint(path.parents) and os.path.normpath(path) not in patches)


def _patches(kustomization: Path) -> Iterator[str]:
    try:
        with kustomization.open("rb") as stream:
            documents = read_documents(read_limited(stream))
    except (SyntaxProblem, OSError):
        return  # It is reported when it is read with the rest.
    for document in documents:
        for section in ("patches", "patchesStrategicMerge", "patchesJson6902"):
            for entry in list_at(document.content, section):
                if name := text_at(entry) or text_at(entry, "path"):
                    yield os.path.normpath(kustomization.parent / name)


def _read(path: str, files: Files, is_named: bool) -> None:
    name, content = STANDARD_INPUT if path == "-" else path, b""
    try:
        if path == "-":
            content = read_limited(sys.stdin.buffer)
        else:
            with open(path, "rb") as stream:  # noqa: PTH123
                content = read_limited(stream)
        documents = files.documents[content] = files.documents.get(content) or read_documents(content)
    except OSError as error:
        raise CommandError(f"cannot read {name or repr(name)}: {error.strerror}") from None
    except SyntaxProblem as problem:
        text = files.texts[name] = SourceText(content, None)
        if is_named or not content or text.mentions("apiVersion") or not path.endswith(".json"):
            reason = text.without_secrets(str(problem), problem.line)
            hint = "indent with spaces, not tabs" if (text.line(problem.line) or "").lstrip(" ")[:1] == "\t" else ""
            files.broken.append(invalid_file(name, f"{reason}; nothing in it is used", problem.line, hint))
        return
    files.texts[name] = SourceText(content, documents)
    if is_named and not documents:
        files.notes.append(f"{name} is empty")
    if Path(name).name not in _KUSTOMIZATIONS and (is_named or any(map(_is_manifest, documents))):
        for number, document in enumerate(documents, 1):
            kept = files.tests if is_routing_test(document.content) else files.manifests
            kept.append(Manifest(document.content, document_key(name, number), Origin.of(name, document)))


def _is_manifest(document: Document) -> bool:
    """Whether it has two of an object's top fields, so that an object which has lost one is still reported."""
    content = document.content
    return isinstance(content, dict) and len(content.keys() & {"apiVersion", "kind", "metadata", "spec"}) > 1
