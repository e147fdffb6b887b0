"""Reads a YAML or JSON file as kubectl does, into plain values with the line of every field."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from controlplane.config.diagnostics import FieldPath
from controlplane.config.schema import limits
from controlplane.config.schema.file_limits import Meter, check_depth, check_totals, may_exceed_limits
from controlplane.config.schema.file_limits import SyntaxProblem as SyntaxProblem

_BOOLEANS = {
    spelling: value
    for value, words in ((True, "true yes y on"), (False, "false no n off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_WORDS = _BOOLEANS | dict.fromkeys(("", "~", "null", "Null", "NULL"))
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|0|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_HIDDEN_COLON = "\ufdd0"  # A code point that Unicode keeps for programs' own use.
_BLOCK = -1  # After the path of a `|` block, it gives the line on which the text starts.
_NOT_TEXT = "the file is not UTF-8 or UTF-16 text"


class Document(NamedTuple):
    content: Any
    lines: dict[FieldPath, int]


def read_documents(content: bytes) -> list[Document]:
    """Every object in a file. Empty documents are dropped and lists are opened."""
    if must_be_counted := may_exceed_limits(content):
        check_totals(content)

    def read(events: Callable[[], Callable[[], Any]]) -> list[Document]:
        if must_be_counted:
            Meter(events()).check()
        return list(_Builder(events()).documents())

    try:
        try:
            documents = read(lambda: yaml.CSafeLoader(content).get_event)
        except yaml.MarkedYAMLError:
            documents = read(lambda: _lenient_events(content.decode(encoding_of(content))))
    except UnicodeDecodeError as error:
        raise SyntaxProblem(_NOT_TEXT, content.count(b"\n", 0, error.start) + 1) from None
    except yaml.reader.ReaderError as error:
        message = error.reason if error.reason.startswith("control characters") else _NOT_TEXT
        if error.character == 0 and error.position < 4:
            message += "; is the file UTF-32, or UTF-16 with no byte order mark?"
        raise SyntaxProblem(message, content.count(b"\n", 0, error.position) + 1) from None
    except yaml.MarkedYAMLError as error:
        message, line = error.problem or "", error.problem_mark.line + 1 if error.problem_mark else 1
        if error.context and error.context_mark:
            message += f" ({error.context} on line {error.context_mark.line + 1})"
        raise SyntaxProblem(message, line) from None
    return [item for document in documents if document.content is not None for item in _open_lists(document)]


def lines_within(document: Document, path: FieldPath, text: str) -> dict[FieldPath, int]:
    """The lines of the fields in the text at this path, if that is YAML too and is written line for line."""
    if (first := document.lines.get((*path, _BLOCK))) is None:
        return {}
    try:
        inner = read_documents(text.encode())
    except SyntaxProblem as problem:
        return {path: first + min(problem.line, max(len(text.splitlines()), 1)) - 1}
    return {(*path, *field): first + line - 1 for parsed in inner[:1] for field, line in parsed.lines.items() if field}


def encoding_of(content: bytes) -> str:
    """The encoding that libyaml reads a file in, for those who need the file's text too."""
    try:
        stream_start: Any = yaml.CSafeLoader(content[:2]).get_event()
    except yaml.reader.ReaderError:  # The two bytes are no byte order mark of UTF-16, nor whole characters.
        return "utf-8"
    return str(stream_start.encoding)


def _lenient_events(text: str) -> Callable[[], Any]:
    """The events of a text that libyaml refuses, with what kubectl accepts amended.

    That is the byte order mark that `cat` leaves between two files, the last colon of `[fd00::]`, and the two escapes
    with which JSON spells an emoji.
    """
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    if text.lstrip().startswith("{"):
        text = re.sub(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}", _join_surrogates, text)
    hidden = re.sub(r":(?=[],}])", _HIDDEN_COLON, text)
    is_disguised = hidden != text and not re.search(rf"(?i){_HIDDEN_COLON}|\\u0*fdd0", text)
    next_event: Callable[[], Any] = yaml.CSafeLoader(hidden if is_disguised else text).get_event

    def undisguised() -> Any:
        if isinstance(event := next_event(), yaml.ScalarEvent):
            event.value = event.value.replace(_HIDDEN_COLON, ":")
        return event

    return undisguised if is_disguised else next_event


def _join_surrogates(found: re.Match[str]) -> str:
    return found[0] if len(found[0]) == 2 else str(json.loads(f'"{found[0]}"'))


def _open_lists(document: Document) -> Iterator[Document]:
    content = document.content
    kind = content.get("kind") if isinstance(content, dict) else None
    if not (isinstance(kind, str) and kind.endswith("List") and isinstance(content.get("items", ""), list | None)):
        yield document
        return
    lines: dict[str | int, dict[FieldPath, int]] = {}
    for path, line in document.lines.items():
        if len(path) > 1 and path[0] == "items":
            lines.setdefault(path[1], {})[path[2:]] = line
    # The API server leaves the kind off the items of, say, a ServiceList.
    implied = {"apiVersion": content.get("apiVersion"), "kind": kind.removesuffix("List")} if kind != "List" else {}
    for position, item in enumerate(content.get("items") or []):
        whole = implied | item if isinstance(item, dict) else item
        yield from _open_lists(Document(whole, lines.get(position, {(): document.lines[()]})))


def _plain_scalar(text: str) -> object:
    """The value of an unquoted scalar. Unlike PyYAML, and like kubectl, this leaves dates and `12:30` as text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if _OCTAL.fullmatch(digits) else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


class _Builder:
    """Builds documents from events, since PyYAML's own composer crashes on deep nesting. No alias is expanded."""

    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next = next_event
        self._anchors: dict[str, Any] = {}
        self._lines: dict[FieldPath, int] = {}

    def documents(self) -> Iterator[Document]:
        for event in iter(self._next, None):
            if type(event) is yaml.DocumentStartEvent:
                self._anchors, self._lines = {}, {}
                yield Document(self._value(self._next(), ()), self._lines)

    def _value(self, event: Any, path: FieldPath) -> Any:
        line = event.start_mark.line + 1
        self._lines.setdefault(path, line)
        check_depth(event, len(path))
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise SyntaxProblem(f"no anchor &{event.anchor:.80} comes before this alias in the document", line)
            return self._anchors[event.anchor]
        value = self._written(event, path, line)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _written(self, event: Any, path: FieldPath, line: int) -> Any:
        if event.tag and event.tag != "!" and not event.tag.startswith("tag:yaml.org,2002:"):
            message = f"the tag {event.tag:.80} has no meaning here; put text that starts with ! in quotes"
            raise SyntaxProblem(message, line)
        if type(event) is yaml.ScalarEvent:
            if event.style == "|":
                self._lines[(*path, _BLOCK)] = line + 1
            is_text = event.tag.endswith((":str", "!")) if event.tag else event.style
            return event.value if is_text else _plain_scalar(event.value)
        return self._sequence(path) if type(event) is yaml.SequenceStartEvent else self._mapping(path)

    def _sequence(self, path: FieldPath) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        sources: list[dict[str, Any]] = []
        next_event, lines, has_room = self._next, self._lines, len(path) < limits.MAX_DEPTH
        while type(event := next_event()) is not yaml.MappingEndEvent:
            line = event.start_mark.line + 1
            key = event.value if type(event) is yaml.ScalarEvent and not event.anchor else self._odd_key(event, path)
            if key in own:
                raise SyntaxProblem(f"the key {key!r:.80} appears twice; is a `---` or a `-` missing?", line)
            lines[place := (*path, key)] = line
            event = next_event()
            # Most values are one bare word, and reading is mostly spent on them.
            if has_room and type(event) is yaml.ScalarEvent and not (event.style or event.anchor or event.tag):
                value = _plain_scalar(event.value)
            else:
                value = self._value(event, place)
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise SyntaxProblem("only maps can be merged with <<", line)
                sources.append(source)
        return {key: value for source in (*reversed(sources), own) for key, value in source.items()} if sources else own

    def _odd_key(self, event: Any, path: FieldPath) -> str:
        if isinstance(event, yaml.ScalarEvent):
            self._anchors[str(event.anchor)] = event.value
            return event.value
        if isinstance(key := self._value(event, (*path, "?")), str):
            return key
        line = event.start_mark.line + 1
        raise SyntaxProblem("a key must be text; is this a template that has not been rendered?", line)
