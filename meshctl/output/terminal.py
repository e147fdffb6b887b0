"""Printing text that came from users or proxies, and counts and lists in a sentence."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Literal, TextIO, TypeVar

T = TypeVar("T")


class Style(StrEnum):
    BOLD = "1"
    DIM = "2"
    RED = "1;31"
    GREEN = "1;32"
    YELLOW = "1;33"
    CYAN = "1;36"


class Styler:
    """Makes text printable, and colours it if the stream is a terminal and NO_COLOR is not set."""

    def __init__(self, stream: TextIO) -> None:
        self._has_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def __call__(self, text: str, style: Style | None) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m" if style and self._has_colour else printable(text)


def tell(label: Literal["error", "warning", "note"], message: str) -> None:
    """Prints one line on standard error."""
    style = {"error": Style.RED, "warning": Style.YELLOW, "note": Style.CYAN}[label]
    print(Styler(sys.stderr)(f"{label}:", style), printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Escape control characters, so that the text stays on one line and cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], styles: Mapping[str, Style] = {}) -> str:
    """A table for standard output. `styles` are for the cells that have these texts."""
    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    styled = Styler(sys.stdout)

    def padded(cell: str, width: int) -> str:
        return styled(cell, styles.get(cell)) + " " * (width - len(cell))

    return "\n".join("   ".join(map(padded, line, widths)).rstrip() for line in lines)


def structured(document: object, output: str) -> str:
    """The text for `-o json` or `-o yaml`."""
    if output == "json":
        return json.dumps(document, indent=4)
    from meshctl.output.yamltext import to_yaml

    return to_yaml(document)


def print_result(
    result: T, output: str, text_lines: Callable[[T, Styler], Iterable[str]], as_document: Callable[[T], object]
) -> None:
    """Prints a tool's result as -o asks."""
    if output == "text":
        print(*text_lines(result, Styler(sys.stdout)), sep="\n")
    else:
        print(structured(as_document(result), output))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[str], separator: str = ", ", most: int = 4) -> str:
    distinct = list(dict.fromkeys(items))
    if len(distinct) <= most + 1:
        return separator.join(distinct)
    return f"{separator.join(distinct[:most])} and {len(distinct) - most:,} more"
