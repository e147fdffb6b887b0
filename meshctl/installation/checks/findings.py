import enum
from collections.abc import Sequence
from typing import NamedTuple

_MOST_NAMES = 5


class Verdict(enum.StrEnum):
    OK = "ok"
    WARNING = "warn"
    FAILURE = "FAIL"


class Finding(NamedTuple):
    verdict: Verdict
    message: str
    hint: str = ""


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def warning(message: str, hint: str) -> Finding:
    return Finding(Verdict.WARNING, message, hint)


def failure(message: str, hint: str) -> Finding:
    return Finding(Verdict.FAILURE, message, hint)


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
