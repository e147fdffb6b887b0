"""A file's text, for quoting the line at fault, but never one of a Secret."""

import functools
import re

from controlplane.config.schema.documents import Document, encoding_of
from meshctl.inputs.raw import at, text_at

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # As YAML counts lines.
_SIGN_OF_SECRET = re.compile(
    r"""\bkind["']?\s*:\s*["']?Secret|\b(stringData|data|secretGenerator)["']?\s*:""", re.IGNORECASE
)


class SourceText:
    def __init__(self, content: bytes, documents: list[Document] | None) -> None:
        """`documents` is None if the file is not YAML."""
        self._content = content
        self._documents = documents

    @functools.cached_property
    def text(self) -> str:
        return self._content.decode(encoding_of(self._content), errors="replace").replace("\ufeff", "")

    @functools.cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)

    @functools.cached_property
    def _secret_lines(self) -> set[int]:
        secrets = (document for document in self._documents or () if _is_secret(document.content))
        fields = (field for document in self._documents or () for field in document.lines.items())
        generated = {line for path, line in fields if path[:1] == ("secretGenerator",)}
        return generated | {line for document in secrets for line in document.lines.values()}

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
        return word in self.text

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
