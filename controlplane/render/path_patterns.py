"""Regular expressions for the paths of a policy.

Envoy normalises a path as RFC 3986 says. Many applications go further: they merge slashes, decode `%2F`, or drop
`;parameters`. A rule that stops requests must hold for those readings too.
"""

import re

from controlplane.model.access_rule import Pattern, is_path_template

_ANYTHING = r"\C*"
_SLASH = "(?:/|%2[Ff]|%5[Cc])"
_PARAMETERS = "(?:;[^/]*)?"
_OPERATORS = {"{*}": "[^/]+", "{**}": _ANYTHING}

# A `.` or `..` that is still there after normalisation. Such a path could lead anywhere.
HIDDEN_DOT_SEGMENT = rf"{_ANYTHING}{_SLASH}(?:\.|%2[Ee]){{1,2}}(?:(?:{_SLASH}|;){_ANYTHING})?"


def _segments(path: str, separator: str) -> str:
    return separator.join(_OPERATORS.get(segment) or re.escape(segment) for segment in path.split("/"))


def template_regex(path: str) -> str:
    return _segments(path, "/")


def any_reading_regex(path: str) -> str:
    """Matches whatever an application might take for this path."""
    kind, text = ("exact", path) if is_path_template(path) else Pattern.of(path)
    before = _ANYTHING if kind in ("any", "suffix") else ""
    after = _ANYTHING if kind == "prefix" else _PARAMETERS
    return before + _segments(text, f"(?:{_PARAMETERS}{_SLASH})+") + after
