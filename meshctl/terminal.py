"""Printing text that came from users or proxies."""

import json
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape control characters, so that the text stays on one line and cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def structured(document: object, output: str) -> str:
    """The text for `-o json` or `-o yaml`."""
    if output == "json":
        return json.dumps(document, indent=4)
    from meshctl.yamltext import to_yaml

    return to_yaml(document)
