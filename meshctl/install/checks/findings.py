import enum
from typing import NamedTuple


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
