"""Puts a delegate's rules in the place of the rule that delegates to it."""

from collections.abc import Iterator

from msgspec.structs import astuple, replace

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import HttpRule, Match, MatchContext, RuleOptions
from controlplane.incremental import Database
from controlplane.model.route import ANY_PATH, RequestMatch, Respond, TextMatch
from controlplane.translate.tables import VIRTUAL_SERVICES

_NO_DELEGATE = Respond(503, "the routing rule for this request delegates to rules that do not exist\n")
_Conditions = tuple[tuple[str, TextMatch], ...]


def delegate_of(db: Database, root: Meta, key: ObjectKey) -> VirtualService | str:
    """The delegate, or why it cannot be used."""
    delegate = db.get(VIRTUAL_SERVICES, key)
    if delegate is None:
        return f"there is no {key}"
    if not delegate.is_delegate:
        return f"{key} has hosts, and a delegate has none"
    return delegate if delegate.visibility.includes(root.namespace) else f"{key} is not exported to {root.namespace}"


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
    return Match(_joined(root.name, own.name), request, context, own.stat_prefix or root.stat_prefix)


def merged(root: HttpRule, own: HttpRule) -> HttpRule | None:
    """None if one of the delegate's matches lies within none of the root's."""
    matches = [[found for outer in root.matches if (found := _match(outer, inner))] for inner in own.matches]
    if not all(matches):
        return None
    settings = zip(astuple(own.options), astuple(root.options), strict=True)
    return replace(
        own,
        name=_joined(root.name, own.name),
        matches=tuple(match for group in matches for match in group),
        options=RuleOptions(*(inherited if written is None else written for written, inherited in settings)),
        delegate=None,  # Delegation is one level deep, so a rule that tries again has no action.
    )


def http_rules(db: Database, virtual_service: VirtualService) -> Iterator[tuple[Meta, HttpRule]]:
    """Its rules in order with none that delegates, each with the object that it is written in."""
    meta = virtual_service.meta
    for rule in virtual_service.rules:
        if rule.delegate is None:
            yield meta, rule
        elif isinstance(delegate := delegate_of(db, meta, rule.delegate), str):
            yield meta, replace(rule, delegate=None, answer=_NO_DELEGATE)
        else:
            yield from ((delegate.meta, found) for own in delegate.rules if (found := merged(rule, own)))
