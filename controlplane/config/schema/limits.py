"""How large config may be. One process compiles everyone's, so no object or file may keep it busy for long."""

import marshal
import re
from typing import Any

import msgspec

MAX_DEPTH = 100
# Of one object. Maps and lists count as values, and keys as text. An API server takes at most 3 MiB.
MAX_VALUES = 250_000
MAX_CHARACTERS = 4 * 2**20
# Of one file, with its aliases expanded.
MAX_FILE_DOCUMENTS = 100_000
MAX_FILE_VALUES = 2_000_000
MAX_FILE_CHARACTERS = 64 * 2**20
MAX_ALIASED_VALUES = 500_000

TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)


def size_excess(values: int, characters: int) -> str:
    """Which limit on one object these counts pass, if any."""
    if values > MAX_VALUES:
        return f"more than {MAX_VALUES:,} values"
    return f"more than {MAX_CHARACTERS:,} characters" if characters > MAX_CHARACTERS else ""


def excess(raw: object) -> str:
    """Why this is too much for one object, if it is."""
    values, characters, level = 1, 0, [raw]
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            if type(value) is str:
                characters += len(value)
            elif type(value) is dict:
                characters += sum(map(len, value))
                below += value.values()
            elif type(value) is list:
                below += value
            if len(below) > MAX_VALUES:
                break
        values += len(below)
        if reason := size_excess(values, characters):
            return f"this holds {reason}"
        if not (level := below):
            return ""
    return f"this is {TOO_DEEP}"


def decode_json(content: bytes, shape: Any = Any) -> Any:
    """Decodes an API server's JSON. An object nested deeper than Python can read must not spoil a whole list."""
    try:
        decoded = msgspec.json.decode(content)
        _require_shallow(decoded)
    except RecursionError:
        # What is left is still over the limit, so it is still reported.
        decoded = msgspec.json.decode(_cut_below(2 * MAX_DEPTH, content))
    return msgspec.convert(decoded, shape)


def _require_shallow(decoded: Any) -> None:
    """From Python 3.12, the decoder goes deeper than `marshal`, which parsed objects are kept in."""
    try:
        marshal.dumps(decoded, 2)
    except ValueError as error:
        raise RecursionError from error


def _cut_below(deepest: int, content: bytes) -> bytes:
    kept: list[bytes] = []
    start = depth = 0
    for token in _JSON_TOKEN.finditer(content):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == deepest:
                kept += content[start : token.start()], b"null"
        elif token[0] in (b"]", b"}"):
            if depth == deepest:
                start = token.end()
            depth -= 1
    return b"".join(kept) + (content[start:] if depth < deepest else b"")
