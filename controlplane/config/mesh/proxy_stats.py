"""`proxyStatsMatcher` and the annotations like it: the statistics that a proxy serves besides the usual ones."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import asdict, replace

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import IfBroken, Invalid, PartialSpec, Scalar, Spec, decode, fields
from controlplane.model.proxy_config import StatsMatcher

_ANY_ADDRESS = "[0-9a-f.:_]+"
_LONGEST = 8000  # Quoted in a URL, the patterns must fit the 60 KiB of headers that Envoy's admin API takes.
_TEXT = scalars.matching(r"[ -~]{1,1024}", "1 to 1024 printable ASCII characters")


def _literal(text: str) -> str:
    return _ANY_ADDRESS.join(map(re.escape, _TEXT.convert(text).split("{pod_ip}")))


def _prefix(text: str) -> str:
    return f"{_literal(text)}.*"


def _suffix(text: str) -> str:
    return f".*{_literal(text)}"


def _regex(text: str) -> str:
    pattern = scalars.regex(_TEXT.convert(text).replace("{pod_ip}", _ANY_ADDRESS))
    scalars.regex(f"({pattern})")  # An open \Q would swallow the patterns that it is joined with.
    return pattern


def _by_commas(convert: Callable[[str], str]) -> Scalar:
    return Scalar("string", lambda text: tuple(map(convert, filter(None, map(str.strip, text.split(","))))) or None)


_LEFT_OUT = IfBroken("it selects no statistics")


class StatsMatcherSpec(Spec, frozen=True):
    inclusion_prefixes: Annotated[tuple[Annotated[str, Scalar("string", _prefix)], ...], _LEFT_OUT] = ()
    inclusion_suffixes: Annotated[tuple[Annotated[str, Scalar("string", _suffix)], ...], _LEFT_OUT] = ()
    inclusion_regexps: Annotated[tuple[Annotated[str, Scalar("string", _regex)], ...], _LEFT_OUT] = ()


class _StatsAnnotations(PartialSpec, frozen=True):
    prefixes: Annotated[tuple[str, ...] | None, _by_commas(_prefix)] = field(
        name="sidecar.istio.io/statsInclusionPrefixes", default=None
    )
    suffixes: Annotated[tuple[str, ...] | None, _by_commas(_suffix)] = field(
        name="sidecar.istio.io/statsInclusionSuffixes", default=None
    )
    regexes: Annotated[tuple[str, ...] | None, _by_commas(_regex)] = field(
        name="sidecar.istio.io/statsInclusionRegexps", default=None
    )


STATS_ANNOTATIONS = tuple(fields(_StatsAnnotations))


def _within_limit(matcher: StatsMatcher, path: FieldPath, report: Report) -> StatsMatcher | None:
    joined = "|".join(f"({pattern})" for pattern in matcher.patterns)
    try:
        if len(joined) > _LONGEST:
            raise Invalid(f"the patterns have more than {_LONGEST} characters", "use fewer and wider patterns")
        scalars.regex(joined or ".")
    except Invalid as error:
        report.add(Code.INVALID_FIELD, path, f"{error}; they select no statistics", error.hint)
        return None
    return matcher


def stats_matcher(spec: StatsMatcherSpec, report: Report) -> StatsMatcher | None:
    matcher = StatsMatcher(spec.inclusion_prefixes, spec.inclusion_suffixes, spec.inclusion_regexps)
    return _within_limit(matcher, spec.where, report)


def annotated_stats(annotations: Mapping[str, Any], wider: StatsMatcher | None, report: Report) -> StatsMatcher | None:
    """As in Istio, each annotation replaces one list of `proxyStatsMatcher`."""
    spec = decode(_StatsAnnotations, dict(annotations), ("metadata", "annotations"), report, _LEFT_OUT.consequence)
    if not (own := {name: found for name in asdict(StatsMatcher()) if (found := getattr(spec, name))}):
        return wider
    first = next(name for name in STATS_ANNOTATIONS if name in annotations)
    return _within_limit(replace(wider or StatsMatcher(), **own), spec.at(first), report)
