"""The answer to `kubectl apply` of a rule, a policy or the settings: what the compiler's own parser says of it.

Only the object is looked at. What it refers to may well be the next thing in the same file.
"""

from collections.abc import Sequence
from typing import Any

from controlplane.config.diagnostics import Diagnostic, Severity
from controlplane.config.keys import GroupKind
from controlplane.config.kinds import parse

_MOST_LINES = 100
_LONGEST_LINE = 1000
_CONTENT = ("spec", "data")


def validate(written: dict[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    """An AdmissionReview's response. `stored` is the object that an update replaces."""
    found = _diagnose(written)
    errors = [each for each in found if each.code.severity is Severity.ERROR]
    if errors and stored and all(written.get(part) == stored.get(part) for part in _CONTENT):
        # An object that is already broken can still be labelled, and lose the finalizer that holds up its deletion.
        known = set(_diagnose(stored))
        errors = [each for each in errors if each not in known]
    refused = set(errors)
    warnings = [each for each in found if each not in refused and each.code.severity is not Severity.INFO]
    # kubectl prints the warnings of a whole file together, and does not say which object each is about.
    verdict = {"allowed": not errors, "warnings": _lines(warnings, f"{found[0].subject}: ") if warnings else []}
    if errors:
        heading = f"{errors[0].subject} has {len(errors)} error{'s' * (len(errors) > 1)}. If it were applied:"
        verdict["status"] = {"code": 400, "message": "\n".join([_one_line(heading), *_lines(errors, "  ")])}
    return verdict


def _diagnose(raw: dict[str, Any]) -> tuple[Diagnostic, ...]:
    return parse(raw, GroupKind("", "Object").key("", "under review")).diagnostics


def _lines(diagnostics: Sequence[Diagnostic], prefix: str) -> list[str]:
    lines = [
        ": ".join(filter(None, (each.field[:_LONGEST_LINE], each.message))) + (f" ({each.hint})" if each.hint else "")
        for each in diagnostics[:_MOST_LINES]
    ]
    if len(diagnostics) > _MOST_LINES:
        lines.append(f"and {len(diagnostics) - _MOST_LINES} more, which `meshctl analyze` lists")
    return [_one_line(prefix + line) for line in lines]


def _one_line(text: str) -> str:
    """A user's text must not drive a terminal, and the API server drops a warning that has a control character."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
