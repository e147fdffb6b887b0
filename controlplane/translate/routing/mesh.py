"""Which route sets a sidecar obeys for a host."""

import itertools
from collections.abc import Callable, Container, Iterable
from typing import TypeVar

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Visibility
from controlplane.config.routing.route_set import ConnectionRule, RouteSet
from controlplane.incremental import Database, query
from controlplane.model.names import host_covers, hosts_overlap, wildcard_key, wildcard_keys
from controlplane.translate.routing.inputs import exported_to, http_rules, is_for_namespace, route_index, route_set_for
from controlplane.translate.routing.precedence import by_precedence
from controlplane.translate.routing.selection import Loser, LossReason, RouteContext, RuleMatch, Selection, matches_for

WILDCARDS = "*"
_FOR_TLS = "/tls"  # A wildcard Service can be asked for any name within it.

T = TypeVar("T")


def filed_by_host(hosts: Iterable[str], value: T) -> list[tuple[str, T]]:
    return [(WILDCARDS if host.startswith("*") else host, value) for host in hosts]


def _filed(route_set: RouteSet, value: T) -> list[tuple[str, T]]:
    return filed_by_host((*route_set.mesh_hosts, *([_FOR_TLS] if route_set.tls else [])), value)


def _keys(host: str) -> tuple[str, ...]:
    return (WILDCARDS, _FOR_TLS) if host.startswith("*") else (host, WILDCARDS)


_BY_HOST = route_index(lambda routes: _filed(routes, routes), for_mesh=True)
_HOSTS_BY_HOST = route_index(lambda routes: _filed(routes, (routes.meta.key, routes.mesh_hosts)), for_mesh=True)


_Summary = tuple[ObjectKey, tuple[str, ...], Visibility]


def _summary(routes: RouteSet) -> _Summary:
    return routes.meta.key, routes.mesh_hosts, routes.visibility


def _filed_by_suffix(routes: RouteSet) -> list[tuple[str, _Summary]]:
    keys = {key for host in routes.mesh_hosts for key in (host, *wildcard_keys(host))}
    return [(key, _summary(routes)) for key in keys]


_IN_NAMESPACE = route_index(lambda routes: [(routes.meta.namespace, _summary(routes))], for_mesh=True)
_NAMESPACES = route_index(lambda routes: [(None, routes.meta.namespace)], for_mesh=True)
_BY_SUFFIX = route_index(_filed_by_suffix, for_mesh=True)
_WITH_WILDCARDS = route_index(
    lambda routes: [(None, _summary(routes))] if any("*" in host for host in routes.mesh_hosts) else [], for_mesh=True
)


def route_sets_in(db: Database, namespace: str) -> list[_Summary]:
    """The key, the hosts and the visibility of each."""
    return _IN_NAMESPACE.find(db, namespace)


@query
def route_set_namespaces(db: Database) -> list[str]:
    return sorted(set(_NAMESPACES.find(db, None)))


def route_sets_for(db: Database, pattern: str) -> list[_Summary]:
    """Those that are for any name that the pattern stands for."""
    filed = _BY_SUFFIX.find(db, wildcard_key(pattern)) + _WITH_WILDCARDS.find(db, None)
    return [found for found in filed if any(hosts_overlap(pattern, host) for host in found[1])]


def specificity(pattern: str) -> int:
    return len(pattern) if pattern.startswith("*") else 1000


def _best_specificity(patterns: tuple[str, ...], host: str, or_within: bool) -> int:
    # A bare `*` is for gateways. Forgetting `gateways` must not take over every Service in the mesh.
    meets = hosts_overlap if or_within else host_covers
    return max((specificity(pattern) for pattern in patterns if pattern != "*" and meets(pattern, host)), default=0)


def route_set_hosts(db: Database, host: str) -> list[tuple[ObjectKey, tuple[str, ...]]]:
    """The route sets that may compete for a host, each with its hosts. Editing their rules changes nothing here."""
    filed = (entry for key in _keys(host) for entry in _HOSTS_BY_HOST.find(db, key))
    return [(key, hosts) for key, hosts in filed if _best_specificity(hosts, host, or_within=True)]


def ranked_route_sets(db: Database, namespace: str, host: str, or_within: bool = False) -> Selection[RouteSet]:
    """Those that cover a host, `or_within` that are for part of it, for sidecars in a namespace. The best is first."""

    def rank(route_set: RouteSet) -> int:
        return _best_specificity(route_set.mesh_hosts, host, or_within)

    filed = {routes.meta: routes for key in _keys(host) for routes in _BY_HOST.find(db, key) if rank(routes)}
    visible = (
        route_set_for(db, routes, host) for routes in filed.values() if is_for_namespace(routes, host, namespace)
    )
    hidden = (meta.key for meta, routes in filed.items() if not is_for_namespace(routes, host, namespace))
    return Selection(
        sorted(exported_to(namespace, visible), key=rank, reverse=True),
        (Loser(FieldRef(key), LossReason.NOT_EXPORTED) for key in hidden),
    )


def select(
    ranked: Selection[RouteSet],
    not_imported: Container[ObjectKey],
    rules_of: Callable[[RouteSet], list[T]],
    merges: Callable[[RouteSet, RouteSet], bool],
) -> Selection[T]:
    """The rules of the first route set that has any for the traffic, and of those that it `merges` with."""
    winners: list[T] = []
    losers, first = [], None
    for route_set in ranked.winners:
        key = route_set.meta.key
        if key in not_imported:
            losers.append(Loser(FieldRef(key), LossReason.NOT_IMPORTED))
        elif (first is None or merges(first, route_set)) and (rules := rules_of(route_set)):
            winners += rules
            first = first or route_set
        else:
            reason = LossReason.OUTRANKED if first else LossReason.NO_RULE_APPLIES
            losers.append(Loser(FieldRef(key), reason, first.meta.key if first else None))
    return Selection(winners, itertools.chain(losers, ranked.losers))


def merge_by_precedence(one: RouteSet, other: RouteSet) -> bool:
    """A consumer's routes replace the producer's, and are not merged with them."""
    return bool(one.parent_refs and other.parent_refs) and one.visibility == other.visibility


def select_http(
    db: Database, host: str, context: RouteContext, not_imported: Container[ObjectKey]
) -> Selection[RuleMatch]:
    """The first route set with anything to say about the traffic decides, with those that merge with it."""
    ranked = ranked_route_sets(db, context.scope.namespace, host)
    selection = select(
        ranked, not_imported, lambda routes: matches_for(http_rules(db, routes), context), merge_by_precedence
    )
    metas = {routes.meta.key: routes.meta for routes in ranked.winners if routes.parent_refs}
    if selection.winners and selection.winners[0].owner in metas:
        return selection._replace(winners=by_precedence(selection.winners, metas))
    return selection


def select_connection_rules(
    db: Database, namespace: str, host: str, is_tls: bool, not_imported: Container[ObjectKey]
) -> Selection[ConnectionRule]:
    """The `tls` rules, or else the `tcp` rules, of all route sets for the host."""
    ranked = ranked_route_sets(db, namespace, host, or_within=is_tls)
    return select(ranked, not_imported, lambda routes: list(routes.tls if is_tls else routes.tcp), lambda *_: True)
