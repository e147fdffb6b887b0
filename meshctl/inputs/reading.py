"""Reads one file, and tells manifests from what else a repository holds."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from controlplane.config.failsafe import is_manifest
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import KINDS, Origin, Parsed
from controlplane.config.parsing import is_routing_test
from controlplane.config.schema.documents import Document, SyntaxProblem, lines_within, read_documents
from controlplane.config.schema.spec import SLIP, likely_field
from controlplane.sources.file_set import SYNTAX_HINT, document_key, invalid_file, read_limited
from meshctl.errors import CommandError
from meshctl.inputs.raw import at, text_at
from meshctl.inputs.source_text import SourceText
from meshctl.inputs.templates import is_template

STANDARD_INPUT = "<stdin>"
# Why a file is passed over, in the words of the note that counts them.
TEMPLATES = "templates, which must be rendered first"
OTHER_FILES = "files that hold no Kubernetes object"
NOT_YAML = "files that are not YAML and look like no manifest"
UNLISTED = "files that no kustomization lists"

_KIND_NAMES = [*(kind.name for kind in KINDS), *"Deployment StatefulSet DaemonSet Job CronJob Endpoints".split()]
_API_VERSION = re.compile(r"(?i)((apps|batch|[-a-z.]+\.k8s\.io)/)?v1|[-a-z.]*(istio|meshctl)\.io.*")
# At the start of a line or of a flow map. Indented, it is an object inside another tool's file.
_TOP_FIELD = re.compile(
    r"""(?m)(?:^ ?|^\{|^[ \t]*(?=")|[{,] ?(?="))["']?(apiVersion|kind)["']?\s*:\s*["']?([-./\w]*)"""
)


def is_istios(config_map: str) -> bool:
    """Whether a ConfigMap of this name may have Istio's mesh config. A revision's name follows the hyphen."""
    return config_map.partition("-")[0] == "istio"


def origin_of(file: str, document: Document) -> Origin:
    origin, text = Origin.of(file, document), text_at(document.content, "data", "mesh")
    if text and is_istios(text_at(document.content, "metadata", "name")):
        return Origin(file, document.lines | lines_within(document, ("data", "mesh"), text))
    return origin


class Manifest(NamedTuple):
    """An object as written, or as built by the kustomization in the folder `build`.

    `gap` says what its kustomization was read without, so that objects beside it may be missing. `patches` are the
    documents that may have set its fields.
    """

    content: object
    unnamed: ObjectKey
    origin: Origin
    build: str = ""
    gap: str = ""
    patches: tuple[tuple[str, Document], ...] = ()


class File(NamedTuple):
    """A file as read. One that is not YAML has a `problem`."""

    name: str
    documents: list[Document]
    problem: Parsed | None = None
    is_template: bool = False
    holds_objects: bool = False

    def manifests(self) -> list[Manifest]:
        return [
            Manifest(document.content, document_key(self.name, number), origin_of(self.name, document))
            for number, document in enumerate(self.documents, 1)
        ]


@dataclass
class Reader:
    """Reads each file once. `documents` are keyed by content, and `passed_over` has files by the reason."""

    documents: dict[bytes, list[Document]]
    texts: dict[str, SourceText] = field(default_factory=dict)
    passed_over: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _files: dict[str, File] = field(default_factory=dict)

    def read(self, path: str) -> File:
        if path not in self._files:
            self._files[path] = self._read(path)
        return self._files[path]

    def parse(self, content: bytes) -> list[Document]:
        if content not in self.documents:
            self.documents[content] = read_documents(content)
        return self.documents[content]

    def _read(self, path: str) -> File:
        name, content = STANDARD_INPUT if path == "-" else path, b""
        try:
            if path == "-":
                content = read_limited(sys.stdin.buffer)
            else:
                with open(path, "rb") as stream:  # noqa: PTH123
                    content = read_limited(stream)
            documents = self.parse(content)
        except OSError as error:
            raise CommandError(f"cannot read {name or repr(name)}: {error.strerror}") from None
        except SyntaxProblem as problem:
            source = self.texts[name] = SourceText(content, None)
            templated = is_template(source.text, problem)
            hint = "render the template first, and read the result" if templated else SYNTAX_HINT
            if (source.line(problem.line) or "").lstrip(" ")[:1] == "\t":
                hint = "indent with spaces, not tabs"
            message = f"{source.without_secrets(str(problem), problem.line)}; nothing in it is used"
            broken = invalid_file(name, message, problem.line, hint)
            return File(name, [], broken, templated, not content or _may_hold_objects(source.text))
        self.texts[name] = SourceText(content, documents)
        return File(name, documents, holds_objects=any(_is_object(document.content) for document in documents))


def _is_object(content: object) -> bool:
    """One that has lost its kind or its apiVersion counts, unless what is left shows that it is another tool's."""
    if isinstance(content, list):  # Kubernetes takes no bare list, so this is a manifest with a mistake.
        return any(_is_known(text_at(item, "kind")) and at(item, "metadata", "name") for item in content)
    if not is_manifest(content):
        return False
    api_version, kind = text_at(content, "apiVersion"), text_at(content, "kind")
    if not (api_version or kind):
        return bool(at(content, "metadata", "name"))
    return bool((api_version and kind) or _API_VERSION.fullmatch(api_version)) or _is_known(kind)


def _is_known(kind: str) -> bool:
    return bool(likely_field(kind, _KIND_NAMES, SLIP)) or is_routing_test({"kind": kind})


def _may_hold_objects(text: str) -> bool:
    """For a text that is not YAML. Its NULs are those of an encoding that libyaml does not read."""
    text = text.replace("\0", "").replace("\ufffd", "").replace("\r", "\n")
    if first := re.search(r"(?m)^( *)(?!---)[^\s#]", text):  # A whole file may be indented.
        text = re.sub(f"(?m)^{first[1]}", "", text)
    found = _TOP_FIELD.findall(text)
    return len({name for name, _ in found}) > 1 or any(
        _is_known(value) if name == "kind" else _API_VERSION.fullmatch(value) for name, value in found
    )
