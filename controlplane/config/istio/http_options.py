"""The optional parts of an HTTP rule: CORS, rewrites, redirects, direct responses, retries, faults and header edits."""

import base64
import re
from typing import Annotated, Literal, NamedTuple

from msgspec import field

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.http_match import PRESENT, StringMatchSpec, TextMatcher
from controlplane.config.routing.route_set import REQUEST_PORT, Fault
from controlplane.config.schema import scalars
from controlplane.config.schema.scalars import between, matching
from controlplane.config.schema.spec import (
    REQUIRED,
    IfBroken,
    Inert,
    Invalid,
    Scalar,
    Spec,
    lenient,
    likely_field,
    report_overridden,
)
from controlplane.model import formats, route

_ORIGIN_LEFT_OUT = "the origin is not allowed"
ANSWERS_500 = "the rule answers 500"
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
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

# Istio joins the entries with commas, so one entry may hold several names.
_NAMES = matching(r"[-!#$%&'*+,.^_`|~0-9A-Za-z]{1,1024}", "a name without spaces or separators")
_Names = Annotated[tuple[Annotated[str, _NAMES], ...], IfBroken("the entry is left out")]


class CorsSpec(Spec, frozen=True):
    allow_origins: Annotated[tuple[StringMatchSpec, ...], IfBroken(_ORIGIN_LEFT_OUT)] = ()
    allow_origin: Annotated[tuple[str, ...], IfBroken(_ORIGIN_LEFT_OUT)] = ()
    allow_methods: _Names = ()
    allow_headers: _Names = ()
    expose_headers: _Names = ()
    max_age: scalars.DurationOrZero | None = None
    allow_credentials: bool | None = None
    unmatched_preflights: Literal["UNSPECIFIED", "FORWARD", "IGNORE"] = "UNSPECIFIED"


def _origin(spec: StringMatchSpec, report: Report) -> route.TextMatch | None:
    matcher = TextMatcher(report, _ORIGIN_LEFT_OUT)
    origin = matcher.text(spec, star_is_presence=False)
    if spec.broken or matcher.failed:
        return None
    if origin == PRESENT:
        message = f"this names no origin; {_ORIGIN_LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.where, message, "write exact: '*' to allow them all")
        return None
    return origin


def cors(spec: CorsSpec, report: Report) -> route.Cors:
    report_overridden(spec, report, allowOrigins=spec.allow_origins, allowOrigin=spec.allow_origin)
    origins = [_origin(origin, report) for origin in spec.allow_origins]
    return route.Cors(
        origins=tuple(filter(None, origins or [route.TextMatch("exact", origin) for origin in spec.allow_origin])),
        methods=spec.allow_methods,
        headers=spec.allow_headers,
        exposed_headers=spec.expose_headers,
        max_age=spec.max_age,
        allows_credentials=spec.allow_credentials,
        forwards_unmatched_preflights=spec.unmatched_preflights != "IGNORE",
    )


_UrlPart = Annotated[str, matching(r"[^\0-\x20\x7f]{0,8000}", "part of a URL, with no space or control character")]


def _redirect_status(status: int) -> int:
    if status and status not in _REDIRECT_STATUSES:
        raise Invalid(f"{status} is not a redirect", f"use one of {', '.join(map(str, _REDIRECT_STATUSES))}")
    return status or 301


def _body(content: bytes) -> bytes:
    if len(content) > route.MAX_BODY_BYTES:
        raise Invalid(f"the body is larger than {route.MAX_BODY_BYTES // 2**20} MiB", "serve it from a Service")
    return content


def _base64_body(text: str) -> bytes:
    try:  # Protobuf's JSON takes either alphabet, with or without padding.
        content = base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), b"-_", validate=True)
    except ValueError:
        raise Invalid("this is not base64", "write text under string") from None
    return _body(content)


class _RegexRewriteSpec(Spec, frozen=True):
    match: Annotated[str, Scalar("string", scalars.regex), REQUIRED] = ""
    rewrite: _UrlPart = ""


class RewriteSpec(Spec, frozen=True):
    uri: _UrlPart = ""
    uri_regex_rewrite: _RegexRewriteSpec | None = None
    authority: _UrlPart = ""


class RedirectSpec(Spec, frozen=True):
    uri: _UrlPart = ""
    prefix_rewrite: _UrlPart = ""
    authority: _UrlPart = ""
    scheme: Annotated[str, matching(r"(?:[A-Za-z][-+.A-Za-z0-9]{0,63})?", "a scheme such as https", lower=True)] = ""
    port: Annotated[int, between(0, 65535)] = 0
    derive_port: Literal["FROM_PROTOCOL_DEFAULT", "FROM_REQUEST_PORT"] | None = None
    redirect_code: Annotated[int, Scalar("integer", _redirect_status)] = 301


class _BodySpec(Spec, frozen=True):
    string: Annotated[bytes, Scalar("string", lambda text: _body(text.encode()))] = b""
    binary: Annotated[bytes, Scalar("string", _base64_body)] = field(name="bytes", default=b"")


class DirectResponseSpec(Spec, frozen=True):
    status: Annotated[int, between(200, 599), REQUIRED] = 0
    body: _BodySpec = _BodySpec()


def rewrite(spec: RewriteSpec, report: Report) -> route.Rewrite:
    by_regex = spec.uri_regex_rewrite
    if by_regex is None:
        return route.Rewrite(spec.uri, "", spec.authority)
    report_overridden(spec, report, uriRegexRewrite=by_regex, uri=spec.uri)
    return route.Rewrite(by_regex.rewrite, by_regex.match, spec.authority)


def redirect(spec: RedirectSpec, report: Report) -> route.Redirect | None:
    if spec.broken:
        return None
    report_overridden(spec, report, prefixRewrite=spec.prefix_rewrite, uri=spec.uri)
    report_overridden(spec, report, port=spec.port, derivePort=spec.derive_port)
    port = spec.port or (REQUEST_PORT if spec.derive_port == "FROM_REQUEST_PORT" else 0)
    if not (spec.uri or spec.prefix_rewrite or spec.authority or spec.scheme or port):
        message = f"the redirect leads back to the same URL; {ANSWERS_500}"
        report.add(Code.INVALID_FIELD, spec.where, message, "set uri, authority, scheme or port")
        return None
    path = "" if spec.prefix_rewrite else spec.uri
    authority = re.sub(r":[0-9]+$", "", spec.authority) if port else spec.authority  # Envoy would write both ports.
    return route.Redirect(spec.redirect_code, spec.scheme, authority, port, path, spec.prefix_rewrite)


def direct_response(spec: DirectResponseSpec, report: Report) -> route.Respond | None:
    report_overridden(spec.body, report, string=spec.body.string, bytes=spec.body.binary)
    return None if spec.broken else route.Respond(spec.status, spec.body.string or spec.body.binary)


class _RetryOn(NamedTuple):
    conditions: tuple[str, ...]
    statuses: tuple[int, ...]


def _retry_on(text: str) -> _RetryOn | None:
    words = [word for word in map(str.strip, text.split(",")) if word]
    statuses = [word for word in words if re.fullmatch("[1-5][0-9]{2}", word)]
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
    attempts: scalars.Count = 0
    per_try_timeout: scalars.Duration | None = None
    retry_on: Annotated[_RetryOn | None, Scalar("string", _retry_on)] = None
    backoff: scalars.Duration | None = None
    retry_ignore_previous_hosts: bool | None = None
    retry_remote_localities: bool = False


def retries(spec: RetriesSpec, report: Report) -> route.Retries:
    attempts = route.Retries().attempts if "attempts" in spec.broken else spec.attempts
    if not attempts:
        if spec.per_try_timeout or spec.retry_on or spec.backoff:
            report.add(Code.NO_EFFECT, spec.where, "without attempts, nothing is retried", "set attempts to 1 or more")
        return route.Retries(attempts=0)
    conditions, statuses = spec.retry_on or (route.Retries().conditions, ())
    return route.Retries(
        attempts,
        conditions,
        statuses,
        spec.per_try_timeout,
        spec.backoff,
        spec.retry_ignore_previous_hosts,
        spec.retry_remote_localities,
    )


class Percentage(Spec, frozen=True):
    value: scalars.Percent = 0.0


class _DelaySpec(Spec, frozen=True):
    fixed_delay: scalars.Duration | None = None
    percentage: Percentage | None = None
    percent: Annotated[int | None, lenient(between(0, 100))] = None
    exponential_delay: Inert = None


class _AbortSpec(Spec, frozen=True):
    http_status: Annotated[int | None, between(200, 599)] = None
    grpc_status: Annotated[int | None, Scalar("string", _grpc_status)] = None
    percentage: Percentage | None = None
    http2_error: Inert = None


class FaultSpec(Spec, frozen=True):
    delay: Annotated[_DelaySpec | None, IfBroken("no request is delayed")] = None
    abort: Annotated[_AbortSpec | None, IfBroken("no request is aborted")] = None


def _delay(spec: _DelaySpec | None, report: Report) -> route.Delay | None:
    if spec is None or spec.broken:
        return None
    percent = spec.percentage.value if spec.percentage else spec.percent
    if spec.fixed_delay is None or percent is None:
        report.add(Code.NO_EFFECT, spec.where, "no request is delayed", "set both fixedDelay and percentage.value")
        return None
    return route.Delay(percent, spec.fixed_delay)


def _abort(spec: _AbortSpec | None, report: Report) -> route.Abort | None:
    if spec is None or spec.broken:
        return None
    statuses = [status for status in (spec.http_status, spec.grpc_status) if status is not None]
    if len(statuses) != 1 or spec.percentage is None:
        hint = "set percentage.value, and one of httpStatus and grpcStatus"
        report.add(Code.NO_EFFECT, spec.where, "no request is aborted", hint)
        return None
    return route.Abort(spec.percentage.value, statuses[0], is_grpc=spec.http_status is None)


def fault(spec: FaultSpec, report: Report) -> Fault:
    return Fault(_delay(spec.delay, report), _abort(spec.abort, report))


class _EditsSpec(Spec, frozen=True):
    set: dict[scalars.HeaderName, scalars.HeaderValue] = {}
    add: dict[scalars.HeaderName, scalars.HeaderValue] = {}
    remove: tuple[scalars.HeaderName, ...] = ()


class HeadersSpec(Spec, frozen=True):
    request: Annotated[_EditsSpec, IfBroken("that header is left alone")] = _EditsSpec()
    response: Annotated[_EditsSpec, IfBroken("that header is left alone")] = _EditsSpec()


def _check_variables(is_authority: bool, value: str, path: FieldPath, report: Report) -> None:
    if is_authority and "%" in value:
        message = "as in Istio, the Host header takes no variables; it is sent as text"
        report.add(Code.UNKNOWN_VARIABLE, path, message, "write the host's name")
    elif rest := formats.unreadable(value, is_header=True):
        name = re.split(r"\W", rest[1:])[0]
        likely = likely_field(name, formats.PLAIN_OPERATORS, 0.8)
        hint = f"did you mean %{likely}%?" if likely and likely != name else "the manual lists the variables"
        message = f"there is no variable for header values at {rest!r:.60}; it is sent as text"
        report.add(Code.UNKNOWN_VARIABLE, path, message, f"write a percent sign as %%; {hint}")


def _edits(spec: _EditsSpec, report: Report, handled: tuple[str, ...] = ()) -> route.HeaderEdits:
    def editable(operation: str, names: list[str]) -> list[str]:
        allowed = [name for name in names if name != "host" and not name.startswith(":")][:_MAX_HEADER_EDITS]
        for name in sorted({*names} - {*allowed, *(handled if operation != "remove" else ())}):
            message = f"{name} cannot be edited, or is past the first {_MAX_HEADER_EDITS}; that header is left alone"
            report.add(Code.INVALID_FIELD, spec.at(operation), message, "remove it, or use rewrite")
        return allowed

    for operation, values in (("set", spec.set), ("add", spec.add)):
        for name, value in values.items():
            _check_variables(name in handled, value, spec.at(operation, name), report)
    return route.HeaderEdits(
        set=tuple((name, spec.set[name]) for name in editable("set", [*spec.set])),
        add=tuple((name, spec.add[name]) for name in editable("add", [*spec.add])),
        remove=tuple(editable("remove", [*spec.remove])),
    )


def headers(spec: HeadersSpec, report: Report) -> route.Headers:
    written = spec.request.add | spec.request.set
    authority = next((written[name] for name in _AUTHORITY if name in written), "")
    return route.Headers(_edits(spec.request, report, _AUTHORITY), _edits(spec.response, report), authority)
