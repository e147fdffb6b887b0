"""Rules that never apply, because an earlier rule or another route set surely takes all their traffic."""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import re2
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, FieldRef, Report, field_name
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MESH, HttpRule, Match, MatchContext, RouteSet
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.model.route import RequestMatch, TextMatch
from controlplane.translate.checks.references import home_scope
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.routing.inputs import gateways_of, http_rules, parts_of
from controlplane.translate.routing.listeners import RouteTablePlan, merged_listeners, port_tables
from controlplane.translate.routing.mesh import ranked_route_sets
from controlplane.translate.routing.selection import MatchGroup
from controlplane.translate.routing.virtual_hosts import HostPlan, merged_matches, table_hosts
from controlplane.translate.security.certificates import Termination

T = TypeVar("T")
_Condition = tuple[str, TextMatch]
# Comparing every pair would let one long list of rules hold up the whole mesh's updates.
MOST_COMPARISONS = 50
_LONGEST_LEAD, _MOST_CONDITIONS = 100, 8
_LITERAL = re.compile(r"\^?((?:[-\w/,:;=@~ ](?![*?{]))*)", re.ASCII)


def _lead(match: TextMatch) -> str:
    """What every text that it matches starts with."""
    if match.kind != "regex":
        return match.text
    return "" if "|" in match.text or not (found := _LITERAL.match(match.text)) else found[1]


def _text_covers(outer: TextMatch, inner: TextMatch) -> bool:
    if outer == inner or outer.kind == "present":
        return True
    if outer.kind == "regex" and inner.kind == "exact":
        return inner.text.isascii() and outer.text.isascii() and re2.fullmatch(outer.text, inner.text) is not None
    is_prefix_as_regex = outer.kind == "regex" and outer.text.removeprefix("^").removesuffix("$") == f"{_lead(outer)}.*"
    return (outer.kind == "prefix" or is_prefix_as_regex) and _lead(inner).startswith(_lead(outer))


def _path_covers(outer: RequestMatch, inner: RequestMatch) -> bool:
    wide, narrow = outer.path, inner.path
    if wide == TextMatch("prefix", "/"):
        return True
    if outer.ignore_path_case and wide.kind != "regex":
        kind = "prefix" if narrow.kind == "regex" else narrow.kind
        return _text_covers(TextMatch(wide.kind, wide.text.lower()), TextMatch(kind, _lead(narrow).lower()))
    if inner.ignore_path_case and narrow.kind != "regex":
        return wide.text in (".*", "/.*")
    return _text_covers(wide, narrow)


def _conditions_cover(outer: Iterable[_Condition], inner: Iterable[_Condition]) -> bool:
    narrow = dict(inner)
    return all(name in narrow and _text_covers(wide, narrow[name]) for name, wide in outer)


def request_covers(outer: RequestMatch, inner: RequestMatch) -> bool:
    return (
        _path_covers(outer, inner)
        and set(outer.without_headers) <= set(inner.without_headers)
        and _conditions_cover(outer.headers, inner.headers)
        and _conditions_cover(outer.query, inner.query)
    )


def _context_covers(outer: MatchContext, inner: MatchContext) -> bool:
    return (
        outer.port in (0, inner.port)
        and (not outer.gateways or (bool(inner.gateways) and inner.gateways <= outer.gateways))
        and outer.source_labels <= inner.source_labels
        and outer.source_namespace in ("", inner.source_namespace)
    )


def _exact_conditions(request: RequestMatch) -> list[_Condition | None]:
    exact = [condition for condition in (*request.headers, *request.query) if condition[1].kind == "exact"]
    return [*exact[:_MOST_CONDITIONS], None]


class EarlierMatches(Generic[T]):
    """Files matches by how their path starts and by an exact condition, so that a long list is not searched whole."""

    def __init__(self) -> None:
        self._filed: dict[object, list[tuple[int, RequestMatch, MatchContext, T]]] = defaultdict(list)
        self._lengths: set[int] = set()
        self._count = 0

    def add(self, request: RequestMatch, context: MatchContext, owner: T) -> None:
        lead = _lead(request.path).lower().removesuffix("/")[:_LONGEST_LEAD]
        self._filed[lead, _exact_conditions(request)[0]].append((self._count, request, context, owner))
        self._lengths.add(len(lead))
        self._count += 1

    def first_covering(self, request: RequestMatch, context: MatchContext) -> T | None:
        """The owner of the first that takes all such requests."""
        lead, conditions = _lead(request.path).lower(), _exact_conditions(request)
        keys = {(lead[:length], condition) for length in self._lengths for condition in conditions}
        candidates = heapq.merge(*(self._filed[key] for key in keys if key in self._filed))
        for _, outer, where, owner in itertools.islice(candidates, MOST_COMPARISONS):
            if _context_covers(where, context) and request_covers(outer, request):
                return owner
        return None


class _Match(NamedTuple):
    """The match `number` of a rule. What a delegate's rule matches counts as the delegating rule's."""

    rule: FieldRef
    number: int
    request: RequestMatch
    context: MatchContext
    delegate_rule: FieldRef | None = None


# Each match, with the earlier one that takes all its traffic.
_Verdicts = Iterable[tuple[_Match, _Match | None]]


def _match_of(rule: HttpRule, match: Match, context: MatchContext) -> _Match:
    delegate_rule = rule.source if rule.delegated_by else None
    return _Match(rule.delegated_by or rule.source, match.position, match.request, context, delegate_rule)


def _own_context(route_set: RouteSet, context: MatchContext) -> MatchContext:
    return replace(context, gateways=context.gateways or frozenset(route_set.parents))


def _with_covering(matches: Iterable[_Match]) -> _Verdicts:
    earlier = EarlierMatches[_Match]()
    for match in matches:
        covering = earlier.first_covering(match.request, match.context)
        if covering is None:
            earlier.add(match.request, match.context, match)
        yield match, covering


def _named(rule: FieldRef, seen_from: ObjectKey) -> str:
    return field_name(rule.path[1:]) + ("" if rule.key == seen_from else f" of {rule.key}")


def _shadowed(verdicts: _Verdicts, where: str = "") -> Iterator[Diagnostic]:
    """A rule whose matches are all taken is reported once. A match that its own rule takes does no harm."""
    by_rule = defaultdict(list)
    for match, covering in verdicts:
        other = covering if covering and covering.rule != match.rule else None
        by_rule[match.rule, match.delegate_rule].append((match.number, other))
    for (rule, delegate_rule), coverings in by_rule.items():
        taken = [(number, covering.delegate_rule or covering.rule) for number, covering in coverings if covering]
        is_whole = len(taken) == len(coverings)
        if delegate_rule and not is_whole:
            continue
        for number, first in taken[:1] if is_whole else taken:
            what = _named(delegate_rule, rule.key) if delegate_rule else "this rule" if is_whole else "this match"
            message = f"{what} is never used{where}: {_named(first, rule.key)} comes first, and takes its traffic"
            hint = "put the narrower rule first" if first.key == rule.key else "narrow one of the two matches"
            field = rule.path if is_whole else (*rule.path, "match", number)
            yield Diagnostic(Code.SHADOWED_RULE, rule.key, field, message, hint)


@query
def _tables(db: Database, workload: GatewayWorkload) -> list[RouteTablePlan]:
    """A gateway's route tables, whether or not their listeners' Secrets exist yet."""
    found, scope = list[RouteTablePlan](), Scope(workload.namespace, workload.labels, is_gateway=True)
    for port in merged_listeners(db, workload).ports:
        usable = {listener.credential: Termination(None) for listener in port.listeners if listener.credential}
        found += port_tables(db, scope, port, usable)
    return found


@query
def _shared_hosts(db: Database, workload: GatewayWorkload) -> list[HostPlan]:
    """Those on which route sets are merged."""
    plans = (plan for table in _tables(db, workload) for plan in table_hosts(db, table).plans)
    return [plan for plan in plans if len(plan.route_sets) > 1]


@query
def _group_matches(_: Database, group: MatchGroup) -> list[_Match]:
    return [_match_of(rule, match, MatchContext()) for rule, match, _ in group.matches]


@query
def _host_matches(db: Database, plan: HostPlan) -> list[list[_Match]]:
    """An edit that leaves the matches alone stops here."""
    return [_group_matches(db, group) for group in merged_matches(db, plan).winners]


@query
def _lost_on_host(db: Database, plan: HostPlan) -> list[Diagnostic]:
    matches = itertools.chain(*_host_matches(db, plan))
    verdicts = (
        (match, covering if covering and covering.rule.key != match.rule.key else None)
        for match, covering in _with_covering(matches)
    )
    return list(_shadowed(verdicts, f" for {plan.host}"))


@query
def _lost_on_gateway(db: Database, workload: GatewayWorkload) -> dict[ObjectKey, list[Diagnostic]]:
    found = defaultdict(list)
    for plan in _shared_hosts(db, workload):
        for diagnostic in _lost_on_host(db, plan):
            found[diagnostic.subject].append(diagnostic)
    return dict(found)


@query
def _lost_by(db: Database, workload: GatewayWorkload, key: ObjectKey) -> list[Diagnostic]:
    """Keeps one route set's loss from re-running the checks of all on the gateway."""
    return _lost_on_gateway(db, workload).get(key, [])


def _connection_verdicts(in_order: Iterable[RouteSet], is_tls: bool, subject: ObjectKey) -> _Verdicts:
    """Envoy prefers the most specific SNI and subnet, so only the same are taken, or any after a `tcp` catch-all."""
    earlier: dict[tuple[str, str], list[_Match]] = defaultdict(list)

    def covering(context: MatchContext, subnet: str, sni: str) -> _Match | None:
        rivals = earlier[subnet, sni] + ([] if is_tls else earlier["", sni])
        return next((rival for rival in rivals if _context_covers(rival.context, context)), None)

    for route_set in in_order:
        for rule in route_set.tls if is_tls else route_set.tcp:
            for number, written in enumerate(rule.matches):
                match = _Match(rule.source, number, RequestMatch(), _own_context(route_set, written.context))
                keys = [(subnet, sni) for subnet in written.subnets or ("",) for sni in written.server_names]
                coverings = [covering(match.context, *key) for key in keys]
                if route_set.meta.key == subject:
                    yield match, coverings[0] if coverings and all(coverings) else None
                for key in keys:
                    if len(earlier[key]) < MOST_COMPARISONS:
                        earlier[key].append(match)


def _can_both_hold(one: MatchContext, other: MatchContext) -> bool:
    labels = one.source_labels | other.source_labels
    return (
        all(not context.gateways or MESH in context.gateways for context in (one, other))
        and len({one.port, other.port} - {0}) < 2
        and len({one.source_namespace, other.source_namespace} - {""}) < 2
        and len(dict(labels)) == len(labels)
    )


def _http_contexts(route_set: RouteSet) -> list[MatchContext]:
    return list(dict.fromkeys(match.context for rule in route_set.http for match in rule.matches))[:MOST_COMPARISONS]


def _older_rivals(db: Database, route_set: RouteSet, host: str) -> list[RouteSet]:
    """To override a wildcard's rules, or public ones with private ones, is no mistake."""
    in_order = ranked_route_sets(db, home_scope(route_set.meta, route_set.visibility).namespace, host).winners
    before = in_order[: in_order.index(route_set)] if route_set in in_order else []
    return [other for other in before if host in other.hosts and other.visibility == route_set.visibility]


def _check_in_mesh(db: Database, route_set: RouteSet, report: Report) -> Iterable[RouteSet]:
    """Returns the rivals that come before it."""
    rivals: dict[ObjectKey, RouteSet] = {}
    for host in route_set.hosts:
        older = _older_rivals(db, route_set, host)
        rivals |= {other.meta.key: other for other in older}
        for other in older:
            pairs = itertools.product(_http_contexts(other), _http_contexts(route_set))
            if any(_can_both_hold(*pair) for pair in pairs):
                message = f"sidecars do not merge http rules, and use those of {other.meta.key} for {host}"
                hint = f"put a host's rules in one {report.subject.kind}"
                report.add(Code.CONFLICT, route_set.host_fields[route_set.hosts.index(host)], message, hint)
                break
    return rivals.values()


def _own_matches(db: Database, route_set: RouteSet) -> list[_Match]:
    rules = http_rules(db, route_set)
    return [_match_of(rule, match, _own_context(route_set, match.context)) for rule in rules for match in rule.matches]


# An edit to another object that leaves a part's matches alone stops here.
_part_matches = query(_own_matches)


def check(db: Database, route_set: RouteSet, report: Report) -> None:
    key, parts = route_set.meta.key, parts_of(route_set)
    matches = [_part_matches(db, part) for part in parts] if len(parts) > 1 else [_own_matches(db, route_set)]
    report.diagnostics += _shadowed(_with_covering(itertools.chain(*matches)))
    rivals = _check_in_mesh(db, route_set, report) if MESH in route_set.parents else ()
    for is_tls in (False, True):
        report.diagnostics += _shadowed(_connection_verdicts([*rivals, route_set], is_tls, key))
    parents = [parent for parent in route_set.parents if route_set.http and parent != MESH]
    for workload in {workload for parent in parents for workload in gateways_of(db, parent)}:
        report.diagnostics += _lost_by(db, workload, key)
