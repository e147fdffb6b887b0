"""Rules that never apply, because an earlier rule or another VirtualService takes all their traffic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MESH, ConnectionRule, MatchContext
from controlplane.incremental import Database, query
from controlplane.model.route import RequestMatch
from controlplane.model.scope import Scope
from controlplane.translate.checks.coverage import MOST_COMPARISONS, EarlierMatches, context_covers
from controlplane.translate.checks.gateways import sites_or_likely
from controlplane.translate.checks.hosts import home_scope
from controlplane.translate.frontends.istio.delegation import delegate_of, merged
from controlplane.translate.proxies.gateway.hosts import HostPlan
from controlplane.translate.proxies.gateway.tables import table_of
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.mesh import mesh_rules
from controlplane.translate.routing.route_tables import port_tables
from controlplane.translate.security.certificates import Termination
from controlplane.translate.tables import GATEWAYS, VIRTUAL_SERVICES


class _Rule(NamedTuple):
    source: ObjectKey
    section: str
    position: int

    def seen_from(self, subject: ObjectKey) -> str:
        return f"{self.section}[{self.position}]" + ("" if self.source == subject else f" of {self.source}")


class _Match(NamedTuple):
    """What a delegate's rule matches counts as the root rule's, as `part` of it."""

    rule: _Rule
    number: int
    request: RequestMatch
    context: MatchContext
    part: _Rule | None = None


def _own_context(rules: VirtualService, context: MatchContext) -> MatchContext:
    return replace(context, gateways=context.gateways or frozenset(rules.gateways))


def _http_matches(db: Database, rules: VirtualService) -> Iterator[_Match]:
    for rule in rules.rules:
        place = _Rule(rules.meta.key, "http", rule.position)
        delegate = delegate_of(db, rules.meta, rule.delegate) if rule.delegate else ""
        if isinstance(delegate, str):
            for number, match in enumerate(rule.matches):
                yield _Match(place, number, match.request, _own_context(rules, match.context))
            continue
        for inner in filter(None, (merged(rule, each) for each in delegate.rules)):
            part = _Rule(delegate.meta.key, "http", inner.position)
            for match in inner.matches:
                yield _Match(place, 0, match.request, _own_context(rules, match.context), part)


def _takers(matches: Iterable[_Match]) -> Iterator[tuple[_Match, _Match | None]]:
    """Each match, with the earlier one that takes all its requests."""
    earlier = EarlierMatches[_Match]()
    for match in matches:
        taker = earlier.covering(match.request, match.context)
        if taker is None:
            earlier.add(match.request, match.context, match)
        yield match, taker


def _shadowed(verdicts: Iterable[tuple[_Match, _Match | None]], where: str = "") -> Iterator[Diagnostic]:
    """A rule whose matches are all taken is reported once. A match that its own rule takes does no harm."""
    by_rule = defaultdict(list)
    for match, taker in verdicts:
        by_rule[match.rule, match.part].append((match.number, taker if taker and taker.rule != match.rule else None))
    for (rule, part), takers in by_rule.items():
        taken = [(number, taker.part or taker.rule) for number, taker in takers if taker]
        path, is_whole = ("spec", rule.section, rule.position), len(taken) == len(takers)
        for number, first in taken[:1] if is_whole else () if part else taken:
            what = part.seen_from(rule.source) if part else "this rule" if is_whole else "this match"
            message = f"{what} is never used{where}: {first.seen_from(rule.source)} comes first, and takes its traffic"
            hint = "put the narrower rule first" if first.source == rule.source else "narrow one of the two matches"
            field = path if is_whole else (*path, "match", number)
            yield Diagnostic(Code.SHADOWED_RULE, rule.source, field, message, hint)


@query
def _shared_hosts(db: Database, site: GatewayWorkload) -> list[HostPlan]:
    """Those on which VirtualServices are merged, whether or not their servers' Secrets exist yet."""
    found, scope = list[HostPlan](), Scope(site.namespace, site.labels, is_gateway=True)
    for socket in merged_listeners(db, site).sockets:
        usable = {each.server.credential: Termination(None) for each in socket.members if each.server.credential}
        plans = (plan for entrance in port_tables(scope, socket, usable) for plan in table_of(db, entrance).plans)
        found += (plan for plan in plans if len(plan.sources) > 1)
    return found


@query
def _lost_on_host(db: Database, plan: HostPlan) -> list[Diagnostic]:
    """In the order of `gateway_hosts.rule_host`: every catch-all goes last."""
    specific, catch_all = list[_Match](), list[_Match]()
    for key, arrival in plan.sources:
        rules = db.get(VIRTUAL_SERVICES, key)
        for match in _http_matches(db, rules) if rules else ():
            if arrival.is_in(match.context):
                (catch_all if match.request.matches_everything else specific).append(
                    match._replace(context=MatchContext())
                )
                if match.request.matches_everything:
                    break
    verdicts = (
        (match, taker if taker and taker.rule.source != match.rule.source else None)
        for match, taker in _takers((*specific, *catch_all))
    )
    return list(_shadowed(verdicts, f" for {plan.host}"))


@query
def _lost_on_gateway(db: Database, site: GatewayWorkload) -> dict[ObjectKey, list[Diagnostic]]:
    found = defaultdict(list)
    for diagnostic in (each for plan in _shared_hosts(db, site) for each in _lost_on_host(db, plan)):
        found[diagnostic.subject].append(diagnostic)
    return dict(found)


@query
def _lost_by(db: Database, site: GatewayWorkload, key: ObjectKey) -> list[Diagnostic]:
    """Keeps one VirtualService's loss from re-running the findings of all on the gateway."""
    return _lost_on_gateway(db, site).get(key, [])


def _connection_verdicts(
    in_order: Iterable[VirtualService], section: str, subject: ObjectKey
) -> Iterator[tuple[_Match, _Match | None]]:
    """Envoy prefers the closest name and subnet, so only the same ones are taken, or any after a `tcp` catch-all."""
    earlier: dict[tuple[str, str], list[_Match]] = defaultdict(list)

    def taker(context: MatchContext, subnet: str, name: str) -> _Match | None:
        rivals = earlier[subnet, name] + (earlier["", name] if section == "tcp" else [])
        return next((each for each in rivals if context_covers(each.context, context)), None)

    for rules in in_order:
        written: tuple[ConnectionRule, ...] = getattr(rules, section)
        for position, number, each in ((rule.position, *one) for rule in written for one in enumerate(rule.matches)):
            place = _Rule(rules.meta.key, section, position)
            match = _Match(place, number, RequestMatch(), _own_context(rules, each.context))
            keys = [(subnet, name) for subnet in each.subnets or ("",) for name in each.server_names]
            takers = [taker(match.context, *key) for key in keys]
            if rules.meta.key == subject:
                yield match, takers[0] if takers and all(takers) else None
            for key in keys:
                if len(earlier[key]) < MOST_COMPARISONS:
                    earlier[key].append(match)


def _can_both_hold(one: MatchContext, other: MatchContext) -> bool:
    labels = one.source_labels | other.source_labels
    return (
        all(not each.gateways or MESH in each.gateways for each in (one, other))
        and len({one.port, other.port} - {0}) < 2
        and len({one.source_namespace, other.source_namespace} - {""}) < 2
        and len(dict(labels)) == len(labels)
    )


def _http_contexts(rules: VirtualService) -> list[MatchContext]:
    return list(dict.fromkeys(match.context for rule in rules.rules for match in rule.matches))[:MOST_COMPARISONS]


def _older_rivals(db: Database, rules: VirtualService, host: str) -> list[VirtualService]:
    """To override a wildcard's rules, or public ones with private ones, is no mistake."""
    in_order = mesh_rules(db, home_scope(rules.meta, rules.visibility), host)
    before = in_order[: in_order.index(rules)] if rules in in_order else []
    return [other for other in before if host in other.hosts and other.visibility == rules.visibility]


def check(db: Database, rules: VirtualService, report: Report) -> None:
    key = rules.meta.key
    report.diagnostics += _shadowed(_takers(_http_matches(db, rules)))
    rivals: dict[ObjectKey, VirtualService] = {}
    for host in rules.hosts if MESH in rules.gateways else ():
        older = _older_rivals(db, rules, host)
        rivals |= {other.meta.key: other for other in older}
        for other in older:
            if any(_can_both_hold(*pair) for pair in product(_http_contexts(other), _http_contexts(rules))):
                message = f"sidecars do not merge http rules, and use those of {other.meta.key} for {host}"
                report.add(Code.CONFLICT, ("spec", "hosts"), message, "put a host's rules in one VirtualService")
                break
    for section in ("tcp", "tls"):
        report.diagnostics += _shadowed(_connection_verdicts([*rivals.values(), rules], section, key))
    gateways = filter(None, [db.get(GATEWAYS, each) for each in rules.gateways if rules.rules and each != MESH])
    for site in {site for gateway in gateways for site in sites_or_likely(db, gateway)}:
        report.diagnostics += _lost_by(db, site, key)
