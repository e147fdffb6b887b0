"""What we tell users about their config."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.model.value import Value

FieldPath = tuple[str | int, ...]


def field_name(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


class FieldRef(NamedTuple):
    """The source of a compiled value: an object, and the field of it where the value is written."""

    key: ObjectKey
    path: FieldPath = ()

    def at(self, *steps: str | int) -> "FieldRef":
        return FieldRef(self.key, (*self.path, *steps))


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Code(StrEnum):
    """A diagnostic's code. Programs match on these values, so they never change."""

    INVALID_FILE = "InvalidFile"
    INVALID_OBJECT = "InvalidObject"
    INVALID_FIELD = "InvalidField"
    UNKNOWN_FIELD = "UnknownField"
    UNKNOWN_VARIABLE = "UnknownVariable"
    UNKNOWN_NAMESPACE = "UnknownNamespace"
    UNKNOWN_SERVICE_ACCOUNT = "UnknownServiceAccount"
    UNSUPPORTED_FIELD = "UnsupportedField"
    UNUSABLE_VALUE = "UnusableValue"
    UNSUPPORTED_KIND = "UnsupportedKind"
    UNRELATED_KIND = "UnrelatedKind"
    NO_EFFECT = "NoEffect"
    CONFLICT = "Conflict"
    MISSING_HOST = "MissingHost"
    MISSING_PORT = "MissingPort"
    MISSING_SUBSET = "MissingSubset"
    MISSING_GATEWAY = "MissingGateway"
    MISSING_SECRET = "MissingSecret"
    MISSING_CONFIG_MAP = "MissingConfigMap"
    MISSING_KEYS = "MissingKeys"
    MISSING_PROVIDER = "MissingProvider"
    MISSING_DELEGATE = "MissingDelegate"
    RESERVED_PORT = "ReservedPort"
    UNDECLARED_PORT = "UndeclaredPort"
    UNEXPOSED_PORT = "UnexposedPort"
    NO_ADDRESS = "NoAddress"
    EXPIRED_CERTIFICATE = "ExpiredCertificate"
    REFUSED = "Refused"
    NO_PODS = "NoPods"
    NO_PROXY = "NoProxy"
    EMPTY_SUBSET = "EmptySubset"
    SHADOWED_RULE = "ShadowedRule"
    SERVICE_PORT_IN_POLICY = "ServicePortInPolicy"
    DENIES_TCP = "DeniesTcp"
    TLS_MISMATCH = "TlsMismatch"
    INTERNAL_ERROR = "InternalError"

    @property
    def severity(self) -> Severity:
        if self in (Code.UNRELATED_KIND, Code.EMPTY_SUBSET):
            return Severity.INFO
        return Severity.ERROR if self.startswith(("Invalid", "Internal")) else Severity.WARNING


class Diagnostic(Value, frozen=True):
    """A problem with one field of an object.

    It holds only if none of the objects in `absent` exists, which matters to whoever sees part of a mesh. A key with no
    name stands for any object of its kind, and one with no namespace for those of every namespace.
    """

    code: Code
    subject: ObjectKey
    path: FieldPath
    message: str
    hint: str = ""
    absent: tuple[ObjectKey, ...] = ()

    @property
    def field(self) -> str:
        return field_name(self.path)

    @property
    def text(self) -> str:
        """As a status shows it."""
        return (f"{self.field}: " if self.path else "") + self.message + (f" (hint: {self.hint})" if self.hint else "")

    @property
    def problem(self) -> tuple[Code, ObjectKey, FieldPath, str]:
        """What makes two diagnostics the same problem. A hint that lists what exists changes as other objects do."""
        return self.code, self.subject, self.path, self.message


class Report:
    """Collects the diagnostics of one object."""

    def __init__(self, subject: ObjectKey) -> None:
        self.subject = subject
        self.diagnostics: list[Diagnostic] = []

    def source(self, path: FieldPath) -> FieldRef:
        return FieldRef(self.subject, path)

    def add(self, code: Code, path: FieldPath, message: str, hint: str, absent: Iterable[ObjectKey] = ()) -> None:
        self.diagnostics.append(Diagnostic(code, self.subject, path, message, hint, tuple(absent)))
