"""The `match` of a VirtualService's HTTP rule."""

from typing import Annotated

from controlplane.config.diagnostics import Code, ObjectKey, Report
from controlplane.config.meta import Meta
from controlplane.config.scalars import HeaderName, QueryName, between, check_regex, matching
from controlplane.config.schema import Invalid, NotSupported, Spec
from controlplane.model.route import ANY_PATH, RequestMatch, TextMatch
from controlplane.model.value import Value

MESH = ObjectKey("Gateway", "", "mesh")
LEFT_OUT = "the rule is left out"
GatewayName = Annotated[str, matching(r"([-a-z0-9]+/|\./)?[a-z0-9][-a-z0-9.]*", "mesh, NAME or NAMESPACE/NAME")]
_PRESENT = TextMatch("present")


class Match(Value, frozen=True):
    """`port` and `gateways` decide which route tables the match goes into."""

    name: str = ""
    request: RequestMatch = RequestMatch()
    port: int = 0
    gateways: frozenset[ObjectKey] = frozenset()


class _StringMatch(Spec, frozen=True):
    exact: str | None = None
    prefix: str | None = None
    regex: str | None = None


class MatchSpec(Spec, frozen=True):
    name: str = ""
    uri: _StringMatch | None = None
    ignore_uri_case: bool = False
    method: _StringMatch | None = None
    authority: _StringMatch | None = None
    scheme: _StringMatch | None = None
    headers: dict[HeaderName, _StringMatch] = {}
    without_headers: dict[HeaderName, _StringMatch] = {}
    query_params: dict[QueryName, _StringMatch] = {}
    port: Annotated[int, between(0, 65535)] = 0
    gateways: tuple[GatewayName, ...] = ()
    source_labels: Annotated[object, NotSupported(LEFT_OUT)] = None
    source_namespace: Annotated[object, NotSupported(LEFT_OUT)] = None
    stat_prefix: str = ""


def gateway_key(reference: str, meta: Meta) -> ObjectKey:
    if reference == "mesh":
        return MESH
    if "/" in reference:
        namespace, name = reference.split("/")
    else:
        name, namespace, *_ = *reference.split("."), "."  # The old form is NAME.NAMESPACE.svc.cluster.local.
    return ObjectKey("Gateway", meta.namespace if namespace == "." else namespace, name)


class _Matcher:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.failed = False

    def text(self, spec: _StringMatch, star_is_presence: bool = True) -> TextMatch:
        try:
            if sum(text is not None for text in (spec.exact, spec.prefix, spec.regex)) > 1:
                raise Invalid("only one of exact, prefix and regex can be set")
            if spec.exact is not None:
                return TextMatch("exact", spec.exact)
            if spec.regex is not None and not (spec.regex == "*" and star_is_presence):
                check_regex(spec.regex)
                return TextMatch("regex", spec.regex)
        except Invalid as error:
            self.failed = True
            path = spec.where if spec.regex is None else spec.at("regex")
            self._report.add(Code.INVALID_FIELD, path, f"{error}; {LEFT_OUT}", error.hint)
        return TextMatch("prefix", spec.prefix) if spec.prefix else _PRESENT

    def each(self, specs: dict[str, _StringMatch]) -> tuple[tuple[str, TextMatch], ...]:
        return tuple((name, self.text(spec)) for name, spec in specs.items())


def match(spec: MatchSpec, meta: Meta, report: Report) -> Match | None:
    """None if any condition is in doubt: without that condition, the rule would catch more than was meant."""
    if spec.broken:
        return None
    if spec.ignored:
        if spec.source_labels is None and spec.source_namespace is None:
            report.add(Code.INVALID_FIELD, spec.where, f"this match has a field that is not known; {LEFT_OUT}")
        return None
    if spec.stat_prefix:
        report.add(Code.UNSUPPORTED_FIELD, spec.at("statPrefix"), "meshctl does not support this; it is ignored")
    matcher = _Matcher(report)
    path = matcher.text(spec.uri, star_is_presence=False) if spec.uri else _PRESENT
    if spec.ignore_uri_case and path.kind == "regex":
        message = "this applies to exact and prefix matches only"
        report.add(Code.NO_EFFECT, spec.at("ignoreUriCase"), message, "start the regex with (?i)")
    pseudo_headers = {":method": spec.method, ":authority": spec.authority, ":scheme": spec.scheme}
    request = RequestMatch(
        path=ANY_PATH if path == _PRESENT else path,
        ignore_path_case=spec.ignore_uri_case,
        headers=matcher.each(spec.headers) + matcher.each({name: m for name, m in pseudo_headers.items() if m}),
        without_headers=matcher.each(spec.without_headers),
        query=matcher.each(spec.query_params),
    )
    gateways = frozenset(gateway_key(reference, meta) for reference in spec.gateways)
    return None if matcher.failed else Match(spec.name, request, spec.port, gateways)
