"""The `filters` of an HTTPRoute's or a GRPCRoute's rule, and of its backends."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.gatewayapi.references import ReferenceSpec
from controlplane.config.routing.route_set import REQUEST_PORT
from controlplane.config.schema import scalars
from controlplane.config.schema.scalars import between, matching
from controlplane.config.schema.spec import CORRECT_THE_FIELD, REQUIRED, Invalid, Scalar, Spec
from controlplane.model import route
from controlplane.model.value import Nanoseconds

# A filter that cannot be applied must not be skipped: it may be what protects the backend.
ANSWERS_500 = "its requests are answered 500"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SECTIONS = {
    "RequestHeaderModifier": "requestHeaderModifier",
    "ResponseHeaderModifier": "responseHeaderModifier",
    "RequestMirror": "requestMirror",
    "RequestRedirect": "requestRedirect",
    "URLRewrite": "urlRewrite",
    "CORS": "cors",
    "ExternalAuth": "externalAuth",
    "ExtensionRef": "extensionRef",
}
OF_BACKENDS = ("RequestHeaderModifier", "ResponseHeaderModifier")
OF_GRPC_RULES = (*OF_BACKENDS, "RequestMirror")
OF_HTTP_RULES = (*OF_GRPC_RULES, "RequestRedirect", "URLRewrite", "CORS")
_MAX_HEADER_EDITS = 500  # Envoy takes 1000, for `set` and `add` together.
_ORIGIN = r"\*|https?://(?:\*|(?:\*\.)?[-A-Za-z0-9]+(?:\.[-A-Za-z0-9]+)*)(?::[0-9]{1,5})?"


def _redirect_status(status: int) -> int:
    if status not in (301, 302, 303, 307, 308):
        raise Invalid(f"{status} is not a redirect", "use 301, 302, 303, 307 or 308")
    return status


def _origin(text: str) -> route.TextMatch:
    origin = matching(_ORIGIN, "an origin such as https://shop.example.com", lower=True).convert(text[:254])
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)  # Browsers leave a default port out.
    if "*" not in origin:
        return route.TextMatch("exact", origin)
    return route.TextMatch("regex", ".*" if origin == "*" else re.escape(origin).replace(r"\*", "[^/:]+"))


_HeaderName = Annotated[str, matching(r"[-!#$%&'*+.^_`|~0-9A-Za-z]{1,256}", "a header name", lower=True)]
_UrlPath = Annotated[str, matching(r"(?:/[^\0-\x20\x7f]{0,1023})?", "a path that starts with a slash and has no space")]


class BackendReferenceSpec(ReferenceSpec, frozen=True):
    port: scalars.Port = 0


class _HeaderSpec(Spec, frozen=True):
    name: Annotated[_HeaderName, REQUIRED] = ""
    value: Annotated[scalars.HeaderValue, REQUIRED] = ""


class _HeaderModifierSpec(Spec, frozen=True):
    set: tuple[_HeaderSpec, ...] = ()
    add: tuple[_HeaderSpec, ...] = ()
    remove: tuple[_HeaderName, ...] = ()


class _FractionSpec(Spec, frozen=True):
    numerator: Annotated[scalars.Count, REQUIRED] = 0
    denominator: Annotated[int, between(1, scalars.MAX_INT32)] = 100


class MirrorSpec(Spec, frozen=True):
    backend_ref: Annotated[BackendReferenceSpec, REQUIRED] = BackendReferenceSpec()
    percent: scalars.WholePercent = 100
    fraction: _FractionSpec | None = None

    @property
    def share(self) -> float:
        return min(100 * self.fraction.numerator / self.fraction.denominator, 100) if self.fraction else self.percent


class _PathModifierSpec(Spec, frozen=True):
    type: Annotated[Literal["ReplaceFullPath", "ReplacePrefixMatch"], REQUIRED] = "ReplaceFullPath"
    replace_full_path: _UrlPath | None = None
    replace_prefix_match: _UrlPath | None = None


class _RewriteSpec(Spec, frozen=True):
    hostname: scalars.HostName = ""
    path: _PathModifierSpec | None = None


class _RedirectSpec(_RewriteSpec, frozen=True):
    scheme: Literal["http", "https"] | None = None
    port: scalars.Port = 0
    status_code: Annotated[int, Scalar("integer", _redirect_status)] = 302


class _CorsSpec(Spec, frozen=True):
    allow_origins: tuple[Annotated[route.TextMatch, Scalar("string", _origin)], ...] = ()
    allow_credentials: bool = False
    allow_methods: tuple[scalars.Token, ...] = ()
    allow_headers: tuple[scalars.Token, ...] = ()
    expose_headers: tuple[scalars.Token, ...] = ()
    max_age: scalars.Count = 5


class FilterSpec(Spec, frozen=True):
    type: Annotated[str, REQUIRED] = ""
    request_header_modifier: _HeaderModifierSpec | None = None
    response_header_modifier: _HeaderModifierSpec | None = None
    request_mirror: MirrorSpec | None = None
    request_redirect: _RedirectSpec | None = None
    url_rewrite: _RewriteSpec | None = None
    cors: _CorsSpec | None = None
    external_auth: Annotated[object, Scalar("object")] = None
    extension_ref: ReferenceSpec | None = None

    def sections(self) -> list[str]:
        """The names of those that are written."""
        names = zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True)
        return [
            name for attribute, name in names if name in _SECTIONS.values() and getattr(self, attribute) is not None
        ]


class Filters(NamedTuple):
    headers: route.Headers
    rewrite: route.Rewrite | None
    redirect: route.Redirect | None
    cors: route.Cors | None
    mirrors: list[MirrorSpec]


class _Unusable(Invalid):
    def __init__(self, spec: Spec, message: str, hint: str, code: Code = Code.INVALID_FIELD) -> None:
        super().__init__(message, hint, code)
        self.path = spec.where


def _check(spec: FilterSpec, supported: Sequence[str], earlier: Sequence[FilterSpec]) -> None:
    if spec.ignored:
        raise _Unusable(spec, "this filter has a field that is not known", CORRECT_THE_FIELD)
    if spec.type not in supported:
        hint = f"the filters here are {', '.join(supported)}"
        if spec.type == "ExternalAuth":
            hint = "use an AuthorizationPolicy with the action CUSTOM"
        code = Code.UNSUPPORTED_FIELD if spec.type in _SECTIONS else Code.INVALID_FIELD
        raise _Unusable(spec, f"meshctl does not support the filter {spec.type!r:.80} here", hint, code)
    if spec.sections() != [section := _SECTIONS[spec.type]]:
        raise _Unusable(spec, f"this type of filter has the field {section}, and no other", "write one filter for each")
    types = {other.type for other in earlier}
    if spec.type in types - {"RequestMirror"}:
        raise _Unusable(spec, "this type of filter cannot be repeated", "merge the two")
    if {"RequestRedirect", "URLRewrite"} <= {spec.type, *types}:
        raise _Unusable(spec, "a request cannot be both redirected and rewritten", "keep one of the two filters")


def _values(specs: Sequence[_HeaderSpec], report: Report) -> dict[str, str]:
    found: dict[str, str] = {}
    for spec in specs:
        if spec.name in found:
            report.add(Code.NO_EFFECT, spec.where, "only the first entry for a name counts", "remove this one")
        elif re.search(r"%[A-Z_]{3,}(?:\(.*\))?%", spec.value):
            message = "the Gateway API has no variables in header values; it is sent as text"
            report.add(Code.UNKNOWN_VARIABLE, spec.at("value"), message, "a VirtualService's headers can have them")
        found.setdefault(spec.name, spec.value)
    return found


def _edits(spec: _HeaderModifierSpec | None, is_request: bool, report: Report) -> tuple[route.HeaderEdits, str]:
    """The edits, and the Host that a request is given."""
    if spec is None:
        return route.HeaderEdits(), ""
    replaced, added = _values(spec.set, report), _values(spec.add, report)
    authority = replaced.pop("host", "") if is_request else ""
    if "host" in (*replaced, *added, *spec.remove):
        raise _Unusable(spec, "the Host header can only be set, and only on a request", "use the filter URLRewrite")
    if len(replaced) + len(added) > _MAX_HEADER_EDITS:
        raise _Unusable(spec, f"this edits more than {_MAX_HEADER_EDITS} headers", "edit fewer")

    def as_text(values: dict[str, str]) -> tuple[tuple[str, str], ...]:
        return tuple((name, value.replace("%", "%%")) for name, value in values.items())

    return route.HeaderEdits(as_text(replaced), as_text(added), spec.remove), authority


def _new_path(spec: _PathModifierSpec, prefix: str | None) -> tuple[str, str]:
    """A text, and the pattern that it replaces or none for the matched prefix. Neither may leave a double slash."""
    is_full = spec.type == "ReplaceFullPath"
    text, other = (spec.replace_full_path, spec.replace_prefix_match)[:: 1 if is_full else -1]
    if text is None or other is not None:
        field = "replaceFullPath" if is_full else "replacePrefixMatch"
        raise _Unusable(spec, f"this type has the field {field}, and no other", f"set {field}")
    if is_full:
        return text or "/", "^.*$"
    if prefix is None:
        raise _Unusable(spec, "only a rule with one match, of the type PathPrefix, has a prefix", "split the rule")
    if not (text := text.rstrip("/")):
        return "/", f"^{re.escape(prefix)}/*"
    return text if prefix else f"{text}/", ""


def _rewrite(spec: _RewriteSpec, prefix: str | None) -> route.Rewrite:
    text, pattern = _new_path(spec.path, prefix) if spec.path else ("", "")
    return route.Rewrite(text.replace("\\", "\\\\") if pattern else text, pattern, spec.hostname)


def _redirect(spec: _RedirectSpec, prefix: str | None) -> route.Redirect:
    text, pattern = _new_path(spec.path, prefix) if spec.path else ("", "")
    path = (
        {"path": text} if spec.path and spec.path.replace_prefix_match is None else {"prefix": text, "pattern": pattern}
    )
    port = spec.port or _DEFAULT_PORTS.get(spec.scheme or "", REQUEST_PORT)
    return route.Redirect(spec.status_code, spec.scheme or "", spec.hostname, port, drops_port=True, **path)


def _cors(spec: _CorsSpec, report: Report) -> route.Cors:
    exposed = tuple(name for name in spec.expose_headers if name != "*" or not spec.allow_credentials)
    if exposed != spec.expose_headers:
        message = "with allowCredentials, a star exposes no header; it is left out"
        report.add(Code.NO_EFFECT, spec.at("exposeHeaders"), message, "name each header")
    # Envoy answers a lone star with what was asked for, which is what a request with credentials needs.
    methods, headers = (("*",) if "*" in names else names for names in (spec.allow_methods, spec.allow_headers))
    max_age = Nanoseconds(spec.max_age * 10**9)
    return route.Cors(spec.allow_origins, methods, headers, exposed, max_age, spec.allow_credentials or None, False)


def filters(
    specs: Sequence[FilterSpec], supported: Sequence[str], prefix: str | None, report: Report
) -> Filters | None:
    """None if one cannot be applied. `prefix` is the rule's only match, if that is a prefix, with no final slash."""
    if any(spec.broken for spec in specs):
        return None
    try:
        for position, spec in enumerate(specs):
            _check(spec, supported, specs[:position])
        by_type, absent = {spec.type: spec for spec in specs}, FilterSpec()
        request, authority = _edits(by_type.get("RequestHeaderModifier", absent).request_header_modifier, True, report)
        response, _ = _edits(by_type.get("ResponseHeaderModifier", absent).response_header_modifier, False, report)
        rewrite, redirect = by_type.get("URLRewrite", absent).url_rewrite, by_type.get("RequestRedirect", absent)
        cors = by_type.get("CORS", absent).cors
        return Filters(
            headers=route.Headers(request, response, authority),
            rewrite=_rewrite(rewrite, prefix) if rewrite else None,
            redirect=_redirect(redirect.request_redirect, prefix) if redirect.request_redirect else None,
            cors=_cors(cors, report) if cors else None,
            mirrors=[spec.request_mirror for spec in specs if spec.request_mirror],
        )
    except _Unusable as error:
        report.add(error.code, error.path, f"{error}; {ANSWERS_500}", error.hint)
        return None
