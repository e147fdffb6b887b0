"""Printing text that came from users or proxies."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape control characters, so that the text stays on one line and cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
