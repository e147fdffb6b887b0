"""The `matches` of an HTTPRoute's or a GRPCRoute's rule."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import CORRECT_THE_FIELD, REQUIRED, Invalid, Spec
from controlplane.model.route import ANY_PATH, RequestMatch, TextMatch

LEFT_OUT = "the match is left out"
METHODS = Literal["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]
_PATH = re.compile(r"(?:/(?:[-A-Za-z0-9._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*)+")
_NOT_NORMAL = re.compile(r"//|/\.\.?(?:/|$)|%2[fF]")
_GRPC_NAME = re.compile(r"[A-Za-z_][A-Za-z_0-9.]{0,1023}")
_IS_GRPC = ("content-type", TextMatch("prefix", "application/grpc"))


class _NamedSpec(Spec, frozen=True):
    type: Literal["Exact", "RegularExpression"] = "Exact"
    name: Annotated[scalars.Token, REQUIRED] = ""
    value: Annotated[str, REQUIRED] = ""


class _PathSpec(Spec, frozen=True):
    type: Literal["Exact", "PathPrefix", "RegularExpression"] = "PathPrefix"
    value: str = "/"


class _MethodSpec(Spec, frozen=True):
    type: Literal["Exact", "RegularExpression"] = "Exact"
    service: str = ""
    method: str = ""


class HttpMatchSpec(Spec, frozen=True):
    path: _PathSpec = _PathSpec()
    headers: tuple[_NamedSpec, ...] = ()
    query_params: tuple[_NamedSpec, ...] = ()
    method: METHODS | None = None


class GrpcMatchSpec(Spec, frozen=True):
    method: _MethodSpec = _MethodSpec()
    headers: tuple[_NamedSpec, ...] = ()


def _path(spec: _PathSpec) -> TextMatch:
    if spec.type == "RegularExpression":
        return TextMatch("regex", scalars.regex(spec.value))
    if len(spec.value) > 1024 or not _PATH.fullmatch(spec.value) or _NOT_NORMAL.search(spec.value):
        hint = "start it with a slash, leave out any query, //, /./ and /../, and escape other characters as in a URL"
        raise Invalid(f"{spec.value!r:.80} is not a path", hint)
    if spec.type == "Exact":
        return TextMatch("exact", spec.value)
    return ANY_PATH if spec.value == "/" else TextMatch("segments", spec.value.removesuffix("/"))


def _method_path(spec: _MethodSpec) -> TextMatch:
    service, method = spec.service, spec.method
    if spec.type == "RegularExpression":
        parts = (scalars.regex(part).removeprefix("^") if part else "[^/]+" for part in (service, method))
        return TextMatch("regex", scalars.regex("".join(f"/(?:{_unanchored(part)})" for part in parts)))
    service = service.removeprefix(".")
    for name in filter(None, (service, method)):
        if not _GRPC_NAME.fullmatch(name):
            raise Invalid(f"{name!r:.80} is not the name of a gRPC service or method", "leave out any slash")
    if service:
        return TextMatch("exact", f"/{service}/{method}") if method else TextMatch("segments", f"/{service}")
    return TextMatch("regex", f"/[^/]+/{re.escape(method)}") if method else ANY_PATH


def _unanchored(pattern: str) -> str:
    """It becomes part of a pattern for the whole path, where a final `$` could not match."""
    return pattern if pattern.endswith(r"\$") else pattern.removesuffix("$")


class _Matcher:
    def __init__(self, report: Report) -> None:
        self._report, self.failed = report, False

    def text(self, spec: _PathSpec | _MethodSpec | _NamedSpec) -> TextMatch:
        try:
            if isinstance(spec, _NamedSpec):
                is_exact = spec.type == "Exact"
                return TextMatch("exact", spec.value) if is_exact else TextMatch("regex", scalars.regex(spec.value))
            return _path(spec) if isinstance(spec, _PathSpec) else _method_path(spec)
        except Invalid as error:
            self.failed = True
            path = spec.where if isinstance(spec, _MethodSpec) else spec.at("value")
            self._report.add(Code.INVALID_FIELD, path, f"{error}; {LEFT_OUT}", error.hint)
            return ANY_PATH

    def by_name(self, specs: Sequence[_NamedSpec], are_headers: bool) -> tuple[tuple[str, TextMatch], ...]:
        found: dict[str, TextMatch] = {}
        for spec in specs:
            name = spec.name.lower() if are_headers else spec.name
            if (name := ":authority" if are_headers and name == "host" else name) in found:
                self._report.add(
                    Code.NO_EFFECT, spec.where, "only the first entry for a name counts", "remove this one"
                )
            else:
                found[name] = self.text(spec)
        return tuple(found.items())


def request_match(spec: HttpMatchSpec | GrpcMatchSpec, report: Report) -> RequestMatch | None:
    """None if any condition is in doubt: without that, the rule would catch more than was meant."""
    if spec.ignored and not spec.broken:
        message = f"this match has a field that is not known; {LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.where, message, CORRECT_THE_FIELD)
    if spec.broken or spec.ignored:
        return None
    matcher = _Matcher(report)
    headers = matcher.by_name(spec.headers, are_headers=True)
    if isinstance(spec, GrpcMatchSpec):  # So that an HTTPRoute can have the host's other requests.
        request = RequestMatch(matcher.text(spec.method), headers=(*headers, _IS_GRPC))
    else:
        method = ((":method", TextMatch("exact", spec.method)),) if spec.method else ()
        query = matcher.by_name(spec.query_params, are_headers=False)
        request = RequestMatch(matcher.text(spec.path), headers=headers + method, query=query)
    return None if matcher.failed else request
