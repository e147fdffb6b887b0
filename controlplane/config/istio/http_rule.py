"""One of a VirtualService's HTTP rules."""

from typing import Annotated

from msgspec import field
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio import http_options
from controlplane.config.istio.destination import DestinationSpec, WeightedSpec, destination, weighted
from controlplane.config.istio.http_match import MatchSpec, match
from controlplane.config.istio.http_options import (
    ANSWERS_500,
    CorsSpec,
    DirectResponseSpec,
    FaultSpec,
    HeadersSpec,
    Percentage,
    RedirectSpec,
    RetriesSpec,
    RewriteSpec,
    cors,
)
from controlplane.config.istio.rule_context import LEFT_OUT
from controlplane.config.keys import VIRTUAL_SERVICE, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import Destination, Fault, HttpRule, Match, RuleOptions
from controlplane.config.schema.scalars import DurationOrZero, OptionalDnsLabel, WholePercent
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Spec


class DelegatingRule(HttpRule, frozen=True, kw_only=True):
    """A rule in whose place the front end puts the rules of another VirtualService."""

    delegate: ObjectKey


_Headers = Annotated[HeadersSpec | None, IfBroken("headers are left alone")]
_ACTION = IfBroken(ANSWERS_500)
_NOT_MIRRORED = IfBroken("nothing is mirrored there")


class _WeightedSpec(WeightedSpec, frozen=True):
    headers: _Headers = None


class _MirrorSpec(Spec, frozen=True):
    destination: Annotated[DestinationSpec, REQUIRED] = DestinationSpec()
    percentage: Percentage | None = None


class _DelegateSpec(Spec, frozen=True):
    name: Annotated[str, REQUIRED] = ""
    namespace: OptionalDnsLabel = ""


class HttpRuleSpec(Spec, frozen=True):
    name: str = ""
    match: Annotated[tuple[MatchSpec, ...], IfBroken(LEFT_OUT), NARROWS] = ()
    route: Annotated[tuple[_WeightedSpec, ...], _ACTION] = ()
    redirect: Annotated[RedirectSpec | None, _ACTION] = None
    direct_response: Annotated[DirectResponseSpec | None, _ACTION] = None
    delegate: Annotated[_DelegateSpec | None, _ACTION] = None
    rewrite: Annotated[RewriteSpec | None, _ACTION] = None  # Without it, requests would go to the wrong path.
    timeout: DurationOrZero | None = None
    retries: RetriesSpec | None = None
    fault: FaultSpec | None = None
    headers: _Headers = None
    cors_policy: CorsSpec | None = None
    mirror: Annotated[DestinationSpec | None, _NOT_MIRRORED] = None
    mirror_percentage: Annotated[Percentage | None, _NOT_MIRRORED] = None
    mirror_percent: Annotated[WholePercent | None, _NOT_MIRRORED] = None
    old_mirror_percent: Annotated[WholePercent | None, _NOT_MIRRORED] = field(name="mirror_percent", default=None)
    mirrors: Annotated[tuple[_MirrorSpec, ...], _NOT_MIRRORED] = ()


def _mirrors(spec: HttpRuleSpec, meta: Meta, report: Report) -> tuple[Destination, ...]:
    exact = spec.mirror_percentage.value if spec.mirror_percentage else None
    written = [share for share in (exact, spec.mirror_percent, spec.old_mirror_percent) if share is not None]
    found = []
    if spec.mirror and not spec.broken & {"mirror", "mirror_percentage", "mirror_percent", "old_mirror_percent"}:
        found.append(destination(spec.mirror, meta, written[0] if written else 100))
    elif written and not spec.mirror:
        report.add(Code.NO_EFFECT, spec.where, "this rule has a share to mirror, but no mirror")
    for entry in spec.mirrors:
        if not entry.broken:
            found.append(destination(entry.destination, meta, entry.percentage.value if entry.percentage else 100))
    return tuple(found)


def _options(spec: HttpRuleSpec, meta: Meta, report: Report) -> RuleOptions:
    fault = spec.fault
    return RuleOptions(
        timeout=spec.timeout,
        retries=http_options.retries(spec.retries, report) if spec.retries else None,
        fault=Fault(http_options.delay(fault.delay, report), http_options.abort(fault.abort, report))
        if fault
        else None,
        headers=http_options.headers(spec.headers, report) if spec.headers else None,
        rewrite=http_options.rewrite(spec.rewrite, report) if spec.rewrite else None,
        cors=cors(spec.cors_policy, report) if spec.cors_policy else None,
        mirrors=_mirrors(spec, meta, report) or None,
    )


def _destinations(spec: HttpRuleSpec, meta: Meta, report: Report) -> tuple[Destination, ...]:
    found = weighted(spec.route, spec.at("route"), meta, report, ANSWERS_500)
    return tuple(
        replace(to, headers=http_options.headers(entry.headers, report)) if entry.headers else to
        for to, entry in zip(found, spec.route, strict=False)
    )


def _with_action(rule: HttpRule, spec: HttpRuleSpec, meta: Meta, report: Report) -> HttpRule:
    actions = {
        "delegate": spec.delegate,
        "redirect": spec.redirect,
        "directResponse": spec.direct_response,
        "route": spec.route,
    }
    written = [name for name, action in actions.items() if action]
    if not written and "route" not in spec.broken:
        report.add(Code.INVALID_FIELD, spec.where, f"the rule has no action; {ANSWERS_500}", "add a route")
    for name in written[1:]:
        report.add(Code.INVALID_FIELD, spec.at(name), f"a rule has one action, and {written[0]} is used instead")
    if spec.broken & {"delegate", "rewrite"}:
        return rule
    if spec.delegate:
        delegate = VIRTUAL_SERVICE.key(spec.delegate.namespace or meta.namespace, spec.delegate.name)
        return DelegatingRule(rule.source, rule.name, rule.matches, rule.options, delegate=delegate)
    if spec.redirect or spec.direct_response:
        for name in ("timeout", "retries", "rewrite", "mirror", "mirrors"):
            if getattr(spec, name):
                report.add(Code.NO_EFFECT, spec.at(name), "this rule forwards no request")
    if spec.redirect:
        return replace(rule, answer=http_options.redirect(spec.redirect, report))
    if spec.direct_response:
        return replace(rule, answer=http_options.direct_response(spec.direct_response, report))
    return replace(rule, destinations=_destinations(spec, meta, report))


def http_rule(spec: HttpRuleSpec, meta: Meta, report: Report) -> HttpRule | None:
    matches = [match(position, entry, meta, report) for position, entry in enumerate(spec.match)]
    if "match" in spec.broken or None in matches:
        return None
    source, options = report.source(spec.where), _options(spec, meta, report)
    rule = HttpRule(source, spec.name, tuple(filter(None, matches)) or (Match(),), options)
    return _with_action(rule, spec, meta, report)
