"""The optional settings of a VirtualService's HTTP rule: retries, faults and header edits."""

from typing import Annotated, NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema.scalars import Count, Duration, HeaderName, HeaderValue, Percent, WholePercent, between
from controlplane.config.schema.spec import IfBroken, Inert, Invalid, Scalar, Spec
from controlplane.model.route import Abort, Delay, HeaderEdits, Headers, Retries

_RETRY_CONDITIONS = frozenset(
    "5xx gateway-error reset reset-before-request connect-failure envoy-ratelimited retriable-4xx refused-stream "
    "retriable-status-codes retriable-headers http3-post-connect-failure "
    "cancelled deadline-exceeded internal resource-exhausted unavailable".split()
)
_GRPC_STATUSES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS "
    "UNAUTHENTICATED"
).split()
_AUTHORITY = ("host", ":authority")
_MAX_HEADER_EDITS = 500  # Envoy takes 1000, for `set` and `add` together.


class _RetryOn(NamedTuple):
    conditions: tuple[str, ...]
    statuses: tuple[int, ...]


def _retry_on(text: str) -> _RetryOn | None:
    words = [word for word in map(str.strip, text.split(",")) if word]
    statuses = [
        word for word in words if len(word) == 3 and word.isascii() and word.isdigit() and "100" <= word < "600"
    ]
    for word in words:
        if word not in _RETRY_CONDITIONS and word not in statuses:
            hint = f"use status codes, or {', '.join(sorted(_RETRY_CONDITIONS))}"
            raise Invalid(f"{word!r:.80} is not a retry condition", hint)
    conditions = tuple(word for word in words if word in _RETRY_CONDITIONS)
    return _RetryOn(conditions, tuple(map(int, statuses))) if words else None


def _grpc_status(name: str) -> int:
    if name not in _GRPC_STATUSES:
        raise Invalid(f"{name!r:.80} is not a gRPC status", "use its name in capitals, such as UNAVAILABLE")
    return _GRPC_STATUSES.index(name)


class RetriesSpec(Spec, frozen=True):
    attempts: Count = 0
    per_try_timeout: Duration | None = None
    retry_on: Annotated[_RetryOn | None, Scalar("string", _retry_on)] = None
    backoff: Duration | None = None
    retry_ignore_previous_hosts: bool | None = None
    retry_remote_localities: bool = False


def retries(spec: RetriesSpec, report: Report) -> Retries:
    attempts = Retries().attempts if "attempts" in spec.broken else spec.attempts
    if not attempts:
        if spec.per_try_timeout or spec.retry_on or spec.backoff:
            report.add(Code.NO_EFFECT, spec.where, "without attempts, nothing is retried", "set attempts to 1 or more")
        return Retries(attempts=0)
    conditions, statuses = spec.retry_on or (Retries().conditions, ())
    return Retries(
        attempts,
        conditions,
        statuses,
        spec.per_try_timeout,
        spec.backoff,
        spec.retry_ignore_previous_hosts,
        spec.retry_remote_localities,
    )


class Percentage(Spec, frozen=True):
    value: Percent = 0.0


class _DelaySpec(Spec, frozen=True):
    fixed_delay: Duration | None = None
    percentage: Percentage | None = None
    percent: WholePercent | None = None
    exponential_delay: Inert = None


class _AbortSpec(Spec, frozen=True):
    http_status: Annotated[int | None, between(200, 599)] = None
    grpc_status: Annotated[int | None, Scalar("string", _grpc_status)] = None
    percentage: Percentage | None = None
    http2_error: Inert = None


class FaultSpec(Spec, frozen=True):
    delay: Annotated[_DelaySpec | None, IfBroken("no request is delayed")] = None
    abort: Annotated[_AbortSpec | None, IfBroken("no request is aborted")] = None


def delay(spec: _DelaySpec | None, report: Report) -> Delay | None:
    if spec is None or spec.broken:
        return None
    percent = spec.percentage.value if spec.percentage else spec.percent
    if spec.fixed_delay is None or percent is None:
        report.add(Code.NO_EFFECT, spec.where, "no request is delayed", "set both fixedDelay and percentage.value")
        return None
    return Delay(percent, spec.fixed_delay)


def abort(spec: _AbortSpec | None, report: Report) -> Abort | None:
    if spec is None or spec.broken:
        return None
    statuses = [status for status in (spec.http_status, spec.grpc_status) if status is not None]
    if len(statuses) != 1 or spec.percentage is None:
        hint = "set percentage.value, and one of httpStatus and grpcStatus"
        report.add(Code.NO_EFFECT, spec.where, "no request is aborted", hint)
        return None
    return Abort(spec.percentage.value, statuses[0], is_grpc=spec.http_status is None)


class _EditsSpec(Spec, frozen=True):
    set: dict[HeaderName, HeaderValue] = {}
    add: dict[HeaderName, HeaderValue] = {}
    remove: tuple[HeaderName, ...] = ()


class HeadersSpec(Spec, frozen=True):
    request: Annotated[_EditsSpec, IfBroken("that header is left alone")] = _EditsSpec()
    response: Annotated[_EditsSpec, IfBroken("that header is left alone")] = _EditsSpec()


def _edits(spec: _EditsSpec, report: Report, handled: tuple[str, ...] = ()) -> HeaderEdits:
    def editable(operation: str, names: list[str]) -> list[str]:
        allowed = [name for name in names if name != "host" and not name.startswith(":")][:_MAX_HEADER_EDITS]
        for name in sorted({*names} - {*allowed, *(handled if operation != "remove" else ())}):
            message = f"{name} cannot be edited, or is past the first {_MAX_HEADER_EDITS}; that header is left alone"
            report.add(Code.INVALID_FIELD, spec.at(operation), message)
        return allowed

    return HeaderEdits(
        set=tuple((name, spec.set[name]) for name in editable("set", [*spec.set])),
        add=tuple((name, spec.add[name]) for name in editable("add", [*spec.add])),
        remove=tuple(editable("remove", [*spec.remove])),
    )


def headers(spec: HeadersSpec, report: Report) -> Headers:
    written = spec.request.add | spec.request.set
    authority = next((written[name] for name in _AUTHORITY if name in written), "")
    return Headers(_edits(spec.request, report, _AUTHORITY), _edits(spec.response, report), authority)
