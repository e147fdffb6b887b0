"""The result of one check."""

import enum
from typing import NamedTuple


class CheckStatus(enum.StrEnum):
    OK = "ok"
    WARNING = "warn"
    FAILURE = "FAIL"


class CheckResult(NamedTuple):
    status: CheckStatus
    message: str
    hint: str = ""


def ok(message: str) -> CheckResult:
    return CheckResult(CheckStatus.OK, message)


def warning(message: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.WARNING, message, hint)


def failure(message: str, hint: str) -> CheckResult:
    return CheckResult(CheckStatus.FAILURE, message, hint)
