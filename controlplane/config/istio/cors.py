"""The `corsPolicy` of an HTTP rule."""

from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.http_match import PRESENT, StringMatchSpec, TextMatcher
from controlplane.config.schema.scalars import DurationOrZero, Token
from controlplane.config.schema.spec import IfBroken, Spec
from controlplane.model.route import Cors, TextMatch

_ORIGIN_LEFT_OUT = "the origin is not allowed"
_Names = Annotated[tuple[Token, ...], IfBroken("the entry is left out")]


class CorsSpec(Spec, frozen=True):
    allow_origins: Annotated[tuple[StringMatchSpec, ...], IfBroken(_ORIGIN_LEFT_OUT)] = ()
    allow_origin: Annotated[tuple[str, ...], IfBroken(_ORIGIN_LEFT_OUT)] = ()
    allow_methods: _Names = ()
    allow_headers: _Names = ()
    expose_headers: _Names = ()
    max_age: DurationOrZero | None = None
    allow_credentials: bool | None = None
    unmatched_preflights: Literal["UNSPECIFIED", "FORWARD", "IGNORE"] = "UNSPECIFIED"


def _origin(spec: StringMatchSpec, report: Report) -> TextMatch | None:
    matcher = TextMatcher(report, _ORIGIN_LEFT_OUT)
    origin = matcher.text(spec, star_is_presence=False)
    if spec.broken or matcher.failed:
        return None
    if origin == PRESENT:
        message = f"this names no origin; {_ORIGIN_LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.where, message, "write exact: '*' to allow them all")
        return None
    return origin


def cors(spec: CorsSpec, report: Report) -> Cors:
    if spec.allow_origins and spec.allow_origin:
        report.add(Code.NO_EFFECT, spec.at("allowOrigin"), "allowOrigins is set too, and is used instead")
    origins = [_origin(each, report) for each in spec.allow_origins]
    return Cors(
        origins=tuple(filter(None, origins or [TextMatch("exact", each) for each in spec.allow_origin])),
        methods=spec.allow_methods,
        headers=spec.allow_headers,
        exposed_headers=spec.expose_headers,
        max_age=spec.max_age,
        allows_credentials=spec.allow_credentials,
        forwards_unmatched_preflights=spec.unmatched_preflights != "IGNORE",
    )
