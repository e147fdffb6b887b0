"""Holds a YAML or JSON file to its limits before anything of it is built, which would take 25 times its size."""

import codecs
import contextlib
import io
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, DocumentStartEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from controlplane.config.schema import limits

_DOCUMENT_START = re.compile(rb"\n(?=---\s)")
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_COLON_WITHOUT_SCALAR = re.compile(rb""":(?! *[\w"'/.*|>])""")
_MOST_OPEN_BRACKETS = 1000


class SyntaxProblem(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def problem_at(event: Any, message: str) -> SyntaxProblem:
    return SyntaxProblem(message, event.start_mark.line + 1)


def _most_values(text: bytes) -> int:
    """Every value but the first has an indicator of its own."""
    return 1 + len(text) - len(text.translate(None, b":-,[{?"))


def may_exceed_limits(content: bytes) -> bool:
    """False if its punctuation shows that the file is small enough, as it does for most. Its depth is not known."""
    return (
        b"&" in content  # An alias can stand for any amount.
        or content.startswith(_UTF_16)
        or len(content) > limits.MAX_FILE_CHARACTERS
        or content.count(b"---") >= limits.MAX_FILE_DOCUMENTS
        or _most_values(content) > limits.MAX_FILE_VALUES
        or any(limits.size_excess(_most_values(text), len(text)) for text in _DOCUMENT_START.split(content))
    )


class _Chunks(io.BytesIO):
    """A file for libyaml. Other threads get to run between its reads."""

    _open_brackets = 0

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        self._open_brackets += chunk.count(b"[") + chunk.count(b"{") - chunk.count(b"]") - chunk.count(b"}")
        if self._open_brackets > _MOST_OPEN_BRACKETS:  # Older versions of libyaml would take quadratic time.
            raise yaml.YAMLError
        return chunk


def _fewest_values(content: bytes) -> int:
    """libyaml counts events ten times as fast as Python is handed them. Most files have a few more values than this.

    A value accounts for at most two events: its key and itself, or its start and end. The exception is a map or a list
    with a key, which accounts for three. The stream and each document have two.
    """
    loader: Any = yaml.CSafeLoader(_Chunks(content))
    events: int = loader.raw_parse() - 2 * (content.count(b"---") + 2)
    return (events - sum(1 for _ in _COLON_WITHOUT_SCALAR.finditer(content)) - content.count(b"?")) // 2


def check_totals(content: bytes) -> None:
    """Raises `SyntaxProblem` for most files that hold too much, in a fraction of the time that a `Meter` takes."""
    if content.startswith(_UTF_16):
        return
    if start := next(itertools.islice(_DOCUMENT_START.finditer(content), limits.MAX_FILE_DOCUMENTS, None), None):
        raise SyntaxProblem(_too_many(limits.MAX_FILE_DOCUMENTS, "documents"), content.count(b"\n", 0, start.end()) + 1)
    with contextlib.suppress(yaml.YAMLError):
        if _most_values(content) > limits.MAX_FILE_VALUES and _fewest_values(content) > limits.MAX_FILE_VALUES:
            raise SyntaxProblem(_too_many(limits.MAX_FILE_VALUES, "values"), 1)


def _too_many(limit: int, what: str) -> str:
    return f"the file holds more than {limit:,} {what}"


class _Size(NamedTuple):
    values: int = 0
    characters: int = 0
    height: int = 0


class Meter:
    """Counts a file's events, and keeps none. An alias is counted as all that it stands for."""

    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next = next_event
        self._anchors: dict[str, _Size] = {}
        self._values = self._characters = self._aliased = self._deepest = 0
        self._start_object()

    def check(self) -> None:
        """Raises `SyntaxProblem` at the first limit that the file exceeds."""
        starts = (event for event in iter(self._next, None) if type(event) is DocumentStartEvent)
        for number, start in enumerate(starts, 1):
            if number > limits.MAX_FILE_DOCUMENTS:
                raise problem_at(start, _too_many(limits.MAX_FILE_DOCUMENTS, "documents"))
            self._anchors = {}
            self._start_object()
            self._value(self._next(), 0)

    def _value(self, event: Any, depth: int, holds_objects: bool = False) -> None:
        if type(event) is AliasEvent:
            self._alias(event, depth)
        elif event.anchor:
            values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
            self._written(event, depth, holds_objects)
            size = _Size(self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor], self._deepest = size, max(deepest, self._deepest)
        else:
            self._written(event, depth, holds_objects)

    def _alias(self, event: Any, depth: int) -> None:
        size = self._anchors.get(event.anchor, _Size())  # One with no anchor is reported when the file is built.
        self._grow(event, size.values, size.characters, depth + size.height)
        self._aliased += size.values
        if self._aliased > limits.MAX_ALIASED_VALUES:
            raise problem_at(event, f"the file's aliases stand for more than {limits.MAX_ALIASED_VALUES:,} values")

    def _written(self, event: Any, depth: int, holds_objects: bool) -> None:
        if type(event) is ScalarEvent:
            self._grow(event, 1, len(event.value), depth)
            return
        self._grow(event, 1, 0, depth)
        if type(event) is MappingStartEvent:
            self._mapping(depth + 1, holds_objects)
            return
        while type(item := self._next()) is not SequenceEndEvent:
            if holds_objects:
                self._start_object()
            self._value(item, depth + 1)

    def _mapping(self, depth: int, holds_objects: bool) -> None:
        next_event = self._next
        while type(key := next_event()) is not MappingEndEvent:
            if type(key) is ScalarEvent and not key.anchor:
                self._characters += len(key.value)
            else:
                self._value(key, depth)
            if holds_objects:
                self._start_object()
            if type(event := next_event()) is ScalarEvent and not event.anchor:  # As most are.
                self._grow(event, 1, len(event.value), depth)
            else:  # Each item of a List is an object.
                self._value(event, depth, depth == 1 and getattr(key, "value", "") == "items")

    def _grow(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
            check_depth(event, depth)
        if self._values > self._most_values or self._characters > self._most_characters:
            raise problem_at(event, self._excess())

    def _start_object(self) -> None:
        self._before_object = self._values, self._characters
        self._most_values = min(self._values + limits.MAX_VALUES, limits.MAX_FILE_VALUES)
        self._most_characters = min(self._characters + limits.MAX_CHARACTERS, limits.MAX_FILE_CHARACTERS)

    def _excess(self) -> str:
        values_before, characters_before = self._before_object
        if reason := limits.size_excess(self._values - values_before, self._characters - characters_before):
            return f"the object holds {reason}, with any aliases expanded"
        if self._values > limits.MAX_FILE_VALUES:
            return _too_many(limits.MAX_FILE_VALUES, "values")
        return _too_many(limits.MAX_FILE_CHARACTERS, "characters, with any aliases expanded")


def check_depth(event: Any, depth: int) -> None:
    if depth > limits.MAX_DEPTH:
        raise problem_at(event, f"the document is {limits.TOO_DEEP}")
