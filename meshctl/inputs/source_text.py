"""A file's lines, for quoting. Those of a Secret are never given out, because the output ends up in CI logs."""

import functools
import re

from controlplane.config.schema.documents import Document, SyntaxProblem, decode_text
from meshctl.inputs.raw import at, text_at

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # As YAML counts lines.
_SIGN_OF_SECRET = re.compile(r"""\bkind["']?\s*:\s*["']?Secret|\b(stringData|data)["']?\s*:""", re.IGNORECASE)


class SourceText:
    def __init__(self, content: bytes, documents: list[Document] | None) -> None:
        """`documents` is None if the file is not YAML."""
        self._content = content
        self._documents = documents

    @functools.cached_property
    def _text(self) -> str:
        try:
            return decode_text(self._content)
        except SyntaxProblem:
            return self._content.decode(errors="replace")

    @functools.cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self._text)

    @functools.cached_property
    def _secret_lines(self) -> set[int]:
        if self._documents is not None:
            return {line for each in self._documents if _is_secret(each.content) for line in each.lines.values()}
        starts = [number for number, line in enumerate(self._lines) if line.startswith("---")]
        return {
            number + 1
            for start, end in zip([0, *starts], [*starts, len(self._lines)], strict=True)
            if any(map(_SIGN_OF_SECRET.search, self._lines[start:end]))
            for number in range(start, end)
        }

    def mentions(self, word: str) -> bool:
        return word in self._text

    def line(self, number: int) -> str | None:
        is_quotable = 0 < number <= len(self._lines) and number not in self._secret_lines
        return self._lines[number - 1] if is_quotable else None

    def without_secrets(self, syntax_error: str, line: int) -> str:
        """A password that starts with ! or * is read as a tag or an alias, which the error quotes."""
        return re.sub(r"(tag|anchor) \S+", r"\1", syntax_error) if line in self._secret_lines else syntax_error


def _is_secret(content: object) -> bool:
    """Its kind may be the very thing that is wrong with it."""
    kind = text_at(content, "kind")
    return kind == "Secret" or (kind != "ConfigMap" and any(at(content, name) for name in ("data", "stringData")))
