"""The `match` of a VirtualService's rule: which proxy, gateway and port it is for, and which requests."""

import re
from collections.abc import Mapping
from typing import Annotated

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import GATEWAY, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import MESH, Match, MatchContext
from controlplane.config.schema.scalars import HEADER_NAME, QueryName, between, matching, regex
from controlplane.config.schema.spec import CORRECT_THE_FIELD, Invalid, Scalar, Spec
from controlplane.model.route import ANY_PATH, CLAIM, RequestMatch, TextMatch

LEFT_OUT = "the rule is left out"
PRESENT = TextMatch("present")

GatewayName = Annotated[str, matching(r"(?ai)([-a-z0-9]+/|\./)?[a-z0-9][-a-z0-9.]*", "mesh, NAME or NAMESPACE/NAME")]


class ContextSpec(Spec, frozen=True):
    port: Annotated[int, between(0, 65535)] = 0
    gateways: tuple[GatewayName, ...] = ()
    source_labels: dict[str, str] = {}
    source_namespace: str = ""


def gateway_key(reference: str, meta: Meta) -> ObjectKey:
    if reference == "mesh":
        return MESH
    if "/" in reference:
        namespace, name = reference.split("/")
    else:
        name, namespace, *_ = *reference.split("."), "."  # The old form is NAME.NAMESPACE.svc.cluster.local.
    return GATEWAY.key(meta.namespace if namespace == "." else namespace, name)


def context(spec: ContextSpec, meta: Meta, report: Report) -> MatchContext | None:
    """Whom a match is for, or None if any part is in doubt: without that, the rule would catch more than was meant."""
    if spec.ignored and not spec.broken:
        message = f"this match has a field that is not known; {LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.where, message, CORRECT_THE_FIELD)
    if spec.broken or spec.ignored:
        return None
    if not re.fullmatch("[-a-z0-9]{0,63}", spec.source_namespace):
        message = f"no namespace can be named {spec.source_namespace!r:.80}, so this matches nobody"
        report.add(Code.NO_EFFECT, spec.at("sourceNamespace"), message, "name one namespace, or leave it out for all")
    gateways = frozenset(gateway_key(reference, meta) for reference in spec.gateways)
    return MatchContext(spec.port, gateways, frozenset(spec.source_labels.items()), spec.source_namespace)


def _header_or_claim(text: str) -> str:
    if not text.lower().startswith(CLAIM):
        return str(HEADER_NAME.convert(text))
    path = text[len(CLAIM) :]
    if path.startswith("."):
        path = f"[{path[1:].replace('.', '][')}]"
    if not re.fullmatch(r"(?:\[[^][\0-\x1f]+\])+", path):
        raise Invalid(f"{text!r:.80} is not a claim", f"write {CLAIM}.a.b or {CLAIM}[a][b]")
    return CLAIM + path


_HeaderOrClaim = Annotated[str, Scalar("string", _header_or_claim)]


class StringMatchSpec(Spec, frozen=True):
    exact: str | None = None
    prefix: str | None = None
    regex: str | None = None


class MatchSpec(ContextSpec, frozen=True):
    name: str = ""
    uri: StringMatchSpec | None = None
    ignore_uri_case: bool = False
    method: StringMatchSpec | None = None
    authority: StringMatchSpec | None = None
    scheme: StringMatchSpec | None = None
    headers: dict[_HeaderOrClaim, StringMatchSpec] = {}
    without_headers: dict[_HeaderOrClaim, StringMatchSpec] = {}
    query_params: dict[QueryName, StringMatchSpec] = {}
    stat_prefix: Annotated[str, Scalar("string", lambda text: re.sub("[^!-~]", "_", text[:255]))] = ""


class TextMatcher:
    def __init__(self, report: Report, consequence: str) -> None:
        self._report, self._consequence = report, consequence
        self.failed = False

    def text(self, spec: StringMatchSpec, star_is_presence: bool = True) -> TextMatch:
        try:
            if sum(text is not None for text in (spec.exact, spec.prefix, spec.regex)) > 1:
                raise Invalid("only one of exact, prefix and regex can be set", "keep one, or write a match for each")
            if spec.exact is not None:
                return TextMatch("exact", spec.exact)
            if spec.regex is not None and not (spec.regex == "*" and star_is_presence):
                return TextMatch("regex", regex(spec.regex))
        except Invalid as error:
            self.failed = True
            path = spec.where if spec.regex is None else spec.at("regex")
            self._report.add(Code.INVALID_FIELD, path, f"{error}; {self._consequence}", error.hint)
        return TextMatch("prefix", spec.prefix) if spec.prefix else PRESENT

    def by_name(self, specs: Mapping[str, StringMatchSpec | None]) -> tuple[tuple[str, TextMatch], ...]:
        return tuple((name, self.text(spec)) for name, spec in specs.items() if spec)


def match(position: int, spec: MatchSpec, meta: Meta, report: Report) -> Match | None:
    """A match, or None if any condition is in doubt."""
    where = context(spec, meta, report)
    if where is None:
        return None
    if where.gateways and (where.source_labels or where.source_namespace):
        message = "as in Istio, a match that names gateways does not look at sourceLabels or sourceNamespace"
        report.add(Code.NO_EFFECT, spec.at("gateways"), message, "leave out gateways")
        where = MatchContext(where.port, where.gateways)
    matcher = TextMatcher(report, LEFT_OUT)
    path = matcher.text(spec.uri, star_is_presence=False) if spec.uri else PRESENT
    if spec.ignore_uri_case and path.kind == "regex":
        message = "this applies to exact and prefix matches only"
        report.add(Code.NO_EFFECT, spec.at("ignoreUriCase"), message, "start the regex with (?i)")
    pseudo_headers = {":method": spec.method, ":authority": spec.authority, ":scheme": spec.scheme}
    request = RequestMatch(
        path=ANY_PATH if path == PRESENT else path,
        ignore_path_case=spec.ignore_uri_case,
        headers=matcher.by_name(spec.headers) + matcher.by_name(pseudo_headers),
        without_headers=matcher.by_name(spec.without_headers),
        query=matcher.by_name(spec.query_params),
    )
    return None if matcher.failed else Match(spec.name, request, where, spec.stat_prefix, position)
