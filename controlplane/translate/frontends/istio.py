"""The front end for Istio's Gateway, VirtualService and DestinationRule.

Their parsers already give the routing input. What is left depends on other objects: which pods a Gateway selects, and
putting a delegate's rules in the place of the rule that delegates to it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.virtual_service import DelegatingRule, VirtualService
from controlplane.config.keys import DESTINATION_RULE, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import HttpRule, Match, MatchContext, RouteSet
from controlplane.incremental import Database, Index, SelectorIndex, query
from controlplane.model.route import ANY_PATH, RequestMatch, Respond, TextMatch
from controlplane.model.value import Labels
from controlplane.translate.frontends import FrontEnd, RouteKind
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways
from controlplane.translate.tables import GATEWAYS, VIRTUAL_SERVICES

_NO_DELEGATE = Respond(503, "the routing rule for this request delegates to rules that do not exist\n")
_BY_SELECTOR = SelectorIndex(GATEWAYS, lambda gateway: [((None, gateway.selector), gateway)])

_Conditions = tuple[tuple[str, TextMatch], ...]


def _delegate_of(db: Database, namespace: str, key: ObjectKey) -> VirtualService | str:
    """The delegate, or why a VirtualService in the namespace cannot use it."""
    delegate = db.get(VIRTUAL_SERVICES, key)
    if delegate is None:
        return f"there is no {key}"
    if not delegate.is_delegate:
        return f"{key} has hosts, and a delegate has none"
    return delegate if delegate.visibility.includes(namespace) else f"{key} is not exported to {namespace}"


@query
def delegate_problem(db: Database, namespace: str, key: ObjectKey) -> str:
    """Empty if there is none. Keeps an edit to a delegate's rules from re-running the checks of its root."""
    return problem if isinstance(problem := _delegate_of(db, namespace, key), str) else ""


def _is_within(inner: TextMatch, outer: TextMatch) -> bool:
    is_longer = outer.kind == "prefix" and inner.kind in ("exact", "prefix") and inner.text.startswith(outer.text)
    return is_longer or inner == outer or outer.kind == "present"


def _narrowed(root: _Conditions, own: _Conditions) -> _Conditions | None:
    outer = dict(root)
    if any(name in outer and not _is_within(text, outer[name]) for name, text in own):
        return None
    return tuple((outer | dict(own)).items())


def _request(root: RequestMatch, own: RequestMatch) -> RequestMatch | None:
    has_both_paths = ANY_PATH not in (root.path, own.path)
    if has_both_paths and not (_is_within(own.path, root.path) and own.ignore_path_case == root.ignore_path_case):
        return None
    headers, query = _narrowed(root.headers, own.headers), _narrowed(root.query, own.query)
    if headers is None or query is None:
        return None
    path = root if own.path == ANY_PATH else own
    without_headers = tuple(dict.fromkeys(root.without_headers + own.without_headers))
    return RequestMatch(path.path, path.ignore_path_case, headers, without_headers, query)


def _context(root: MatchContext, own: MatchContext) -> MatchContext | None:
    merged = MatchContext(
        own.port or root.port,
        own.gateways or root.gateways,
        own.source_labels | root.source_labels,
        own.source_namespace or root.source_namespace,
    )
    is_within = (
        root.port in (0, merged.port)
        and (not root.gateways or merged.gateways <= root.gateways)
        and len(dict(merged.source_labels)) == len(merged.source_labels)
        and root.source_namespace in ("", merged.source_namespace)
    )
    return merged if is_within else None


def _joined(root: str, own: str) -> str:
    return "-".join(filter(None, (root, own)))


def _match(root: Match, own: Match) -> Match | None:
    request, context = _request(root.request, own.request), _context(root.context, own.context)
    if request is None or context is None:
        return None
    return Match(_joined(root.name, own.name), request, context, own.stat_prefix or root.stat_prefix, own.position)


def _merged(root: HttpRule, own: HttpRule) -> HttpRule | None:
    """None if one of the delegate's matches lies within none of the root's.

    Delegation is one level deep, so a rule that delegates again is left with no action.
    """
    matches = [[found for outer in root.matches if (found := _match(outer, inner))] for inner in own.matches]
    if not all(matches):
        return None
    inherited = {name: option for name, option in asdict(root.options).items() if getattr(own.options, name) is None}
    return HttpRule(
        source=own.source,
        name=_joined(root.name, own.name),
        matches=tuple(match for group in matches for match in group),
        options=replace(own.options, **inherited),
        destinations=own.destinations,
        answer=own.answer,
        delegated_by=root.source,
        inherited=frozenset(inherited),
    )


class _VirtualServices(RouteKind):
    def http_rules(self, db: Database, route_set: RouteSet) -> list[HttpRule]:
        """A VirtualService's rules in order, with none that delegates."""
        rules: list[HttpRule] = []
        for rule in route_set.http:
            if not isinstance(rule, DelegatingRule):
                rules.append(rule)
            elif isinstance(delegate := _delegate_of(db, route_set.meta.namespace, rule.delegate), str):
                rules.append(replace(rule, answer=_NO_DELEGATE))
            else:
                rules += filter(None, (_merged(rule, own) for own in delegate.http))
        return rules

    def parts(self, route_set: RouteSet) -> list[RouteSet]:
        runs = itertools.groupby(route_set.http, lambda rule: isinstance(rule, DelegatingRule) and rule.delegate)
        rules = [tuple(run) for _, run in runs]
        return [replace(route_set, http=own, tcp=(), tls=()) for own in rules] if len(rules) > 1 else [route_set]


def _by_delegate(root: VirtualService) -> list[tuple[ObjectKey, VirtualService]]:
    rules = defaultdict(list)
    for rule in root.delegating_rules:
        rules[rule.delegate].append(rule)
    return [(delegate, replace(root, http=tuple(own), tcp=(), tls=())) for delegate, own in rules.items()]


_ROOTS = Index(VIRTUAL_SERVICES, _by_delegate)


def roots_of(db: Database, delegate: ObjectKey) -> list[VirtualService]:
    """The VirtualServices that delegate to one, each with only the rules that do."""
    return db.find(_ROOTS, delegate)


def _check_delegate(db: Database, delegate: VirtualService, report: Report) -> None:
    roots = roots_of(db, delegate.meta.key)
    if delegate.http and not roots:
        message = "with no hosts this is a delegate, and no VirtualService delegates to it"
        hint = "add hosts, or name this under delegate in a rule of another VirtualService"
        report.add(Code.NO_EFFECT, ("spec", "hosts"), message, hint, [VIRTUAL_SERVICE.key("", "")])
    for root in roots:
        for rule in delegate.http:
            if not any(_merged(outer, rule) for outer in root.http):
                message = f"this is not within the match by which {root.meta.key} delegates; the rule is left out"
                hint = "narrow this match, or widen the one that delegates"
                report.add(Code.CONFLICT, rule.source.at("match").path, message, hint)


def _check(db: Database, virtual_service: VirtualService, report: Report) -> None:
    if virtual_service.is_delegate:
        _check_delegate(db, virtual_service, report)
    for rule in virtual_service.delegating_rules:
        path = rule.source.at("delegate").path
        if virtual_service.is_delegate:
            hint = "give this rule a route, or delegate from the VirtualService that has the hosts"
            report.add(Code.MISSING_DELEGATE, path, "a delegate cannot delegate; the rule answers 500", hint)
        elif problem := delegate_problem(db, virtual_service.meta.namespace, rule.delegate):
            absent = [] if db.get(VIRTUAL_SERVICES, rule.delegate) else [rule.delegate]
            unusable = f"give the delegate no hosts, and an exportTo that includes {virtual_service.meta.namespace}"
            hint = "create it, or correct the delegate's name and namespace" if absent else unusable
            report.add(Code.MISSING_DELEGATE, path, f"{problem}; its requests are answered 503", hint, absent)


class IstioFrontEnd(FrontEnd):
    route_kinds = (_VirtualServices(VIRTUAL_SERVICE),)
    policy_kinds = (DESTINATION_RULE,)
    checks = {VIRTUAL_SERVICE: (_check,)}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterator[GatewayListener]:
        for gateway in db.find(_BY_SELECTOR, (None, labels)):
            yield from (*gateway.servers, *gateway.withheld)

    def gateways(self, db: Database, parent: ObjectKey) -> list[GatewayWorkload]:
        if (gateway := db.get(GATEWAYS, parent)) is None:
            return []
        return selected_gateways(db, gateway.selector) or [GatewayWorkload(parent.namespace, gateway.selector)]
