"""Access log formats. Envoy refuses a whole listener for one operator that it does not know."""

import json

from controlplane.config.schema.spec import Invalid
from controlplane.model.formats import unreadable

_MAX_DEPTH = 8
_EXAMPLE = 'write one such as {"status": "%RESPONSE_CODE%"}'


def check_text(text: str) -> None:
    if len(text) > 16384 or not text.replace("\n", "").replace("\t", "").isprintable():
        raise Invalid("a format holds at most 16384 printable characters", "shorten it, or retype it")
    if rest := unreadable(text, is_header=False):
        hint = "write a percent sign as %%; the manual lists the operators"
        raise Invalid(f"meshctl does not know the operator at {rest!r:.40}", hint)


def _check_entries(entries: object, depth: int) -> None:
    if not isinstance(entries, dict) or not entries or depth > _MAX_DEPTH:
        raise Invalid(f"a JSON format is an object of texts and of such objects, at most {_MAX_DEPTH} deep", _EXAMPLE)
    for name, entry in entries.items():
        if not name.isprintable():
            raise Invalid(f"{name!r:.80} is not printable", "take out its control characters")
        if isinstance(entry, str):
            check_text(entry)
        else:
            _check_entries(entry, depth + 1)


def check_json(text: str) -> None:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        raise Invalid("the format is not JSON", _EXAMPLE) from None
    _check_entries(entries, 1)
