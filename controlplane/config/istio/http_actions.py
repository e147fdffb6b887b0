"""What an HTTP rule can do in place of forwarding a request as it came: rewrite it, redirect it, or answer it."""

import base64
import re
from typing import Annotated, Literal

from msgspec import field

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema.scalars import Port, between, check_regex, matching
from controlplane.config.schema.spec import REQUIRED, Invalid, Scalar, Spec
from controlplane.model.route import MAX_BODY_BYTES, Redirect, Respond, Rewrite

ANSWERS_500 = "the rule answers 500"
# Stands in a redirect for the port that the request came in on.
REQUEST_PORT = -1
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_UrlPart = Annotated[str, matching(r"[^\0-\x20\x7f]{0,8000}", "part of a URL, with no space or control character")]


def _regex(pattern: str) -> str:
    check_regex(pattern)
    return pattern


def _redirect_status(status: int) -> int:
    if status and status not in _REDIRECT_STATUSES:
        raise Invalid(f"{status} is not a redirect", f"use one of {', '.join(map(str, _REDIRECT_STATUSES))}")
    return status or 301


def _body(content: bytes) -> bytes:
    if len(content) > MAX_BODY_BYTES:
        raise Invalid(f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    return content


def _base64_body(text: str) -> bytes:
    try:  # Protobuf's JSON takes either alphabet, with or without padding.
        content = base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), b"-_", validate=True)
    except ValueError:
        raise Invalid("this is not base64", "write text under string") from None
    return _body(content)


class _RegexRewriteSpec(Spec, frozen=True):
    match: Annotated[str, Scalar("string", _regex), REQUIRED] = ""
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
    port: Port | None = None
    derive_port: Literal["FROM_PROTOCOL_DEFAULT", "FROM_REQUEST_PORT"] | None = None
    redirect_code: Annotated[int, Scalar("integer", _redirect_status)] = 301


class _BodySpec(Spec, frozen=True):
    string: Annotated[bytes, Scalar("string", lambda text: _body(text.encode()))] = b""
    binary: Annotated[bytes, Scalar("string", _base64_body)] = field(name="bytes", default=b"")


class DirectResponseSpec(Spec, frozen=True):
    status: Annotated[int, between(200, 599), REQUIRED] = 0
    body: _BodySpec = _BodySpec()


def rewrite(spec: RewriteSpec, report: Report) -> Rewrite:
    by_regex = spec.uri_regex_rewrite
    if by_regex is None:
        return Rewrite(spec.uri, "", spec.authority)
    if spec.uri:
        report.add(Code.NO_EFFECT, spec.at("uri"), "uriRegexRewrite is set too, and is used instead")
    return Rewrite(by_regex.rewrite, by_regex.match, spec.authority)


def redirect(spec: RedirectSpec, report: Report) -> Redirect | None:
    if spec.broken:
        return None
    if spec.uri and spec.prefix_rewrite:
        report.add(Code.NO_EFFECT, spec.at("uri"), "prefixRewrite is set too, and is used instead")
    if spec.port and spec.derive_port:
        report.add(Code.NO_EFFECT, spec.at("derivePort"), "port is set too, and is used instead")
    port = spec.port or (REQUEST_PORT if spec.derive_port == "FROM_REQUEST_PORT" else 0)
    if not (spec.uri or spec.prefix_rewrite or spec.authority or spec.scheme or port):
        message = f"the redirect leads back to the same URL; {ANSWERS_500}"
        report.add(Code.INVALID_FIELD, spec.where, message, "set uri, authority, scheme or port")
        return None
    path = "" if spec.prefix_rewrite else spec.uri
    authority = re.sub(r":[0-9]+$", "", spec.authority) if port else spec.authority  # Envoy would write both ports.
    return Redirect(spec.redirect_code, spec.scheme, authority, port, path, spec.prefix_rewrite)


def direct_response(spec: DirectResponseSpec, report: Report) -> Respond | None:
    if spec.body.string and spec.body.binary:
        report.add(Code.NO_EFFECT, spec.body.at("bytes"), "string is set too, and is used instead")
    return None if spec.broken else Respond(spec.status, spec.body.string or spec.body.binary)
