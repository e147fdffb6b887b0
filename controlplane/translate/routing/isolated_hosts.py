"""The hosts of isolated listeners, and the matches that each has.

A host has the matches of the route sets that name it, and after those the matches of each wildcard that covers it.
Hosts and paths are both found shard by shard, so that one more route set costs the same however many there are.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from controlplane.config.keys import ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import RouteSet
from controlplane.incremental import Database, Part, query, shard_of
from controlplane.model.names import host_covers, most_specific_host, wildcard_keys
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.translate.routing.attachment import attaches
from controlplane.translate.routing.inputs import gateway_route_set, precedence_index
from controlplane.translate.routing.listeners import RouteTablePlan
from controlplane.translate.routing.precedence import PathRank, by_precedence, path_rank
from controlplane.translate.routing.selection import MatchGroup, RouteContext, RuleMatch, match_groups

_HOST_SHARDS = 64


class IsolatedListeners(Value, frozen=True, cache_hash=True):
    """Those of a port that have the same host pattern. There are several only where parents share their proxies."""

    scope: Scope
    listeners: tuple[GatewayListener, ...]

    @property
    def pattern(self) -> str:
        return self.listeners[0].hosts[0].pattern

    @property
    def port(self) -> int:
        return self.listeners[0].port


class HostShard(Value, frozen=True, cache_hash=True):
    """Some of the hosts within a listener's wildcard, but for those within the `narrower` patterns of other listeners.

    With no `number`, it is the listener's own pattern, and the names that are `misdirected` to it.
    """

    listeners: IsolatedListeners
    number: int | None = None
    narrower: frozenset[str] = frozenset()
    misdirected: tuple[str, ...] = ()


def _places(routes: RouteSet) -> list[tuple[ObjectKey, str]]:
    return [(ref.parent, host) for ref in routes.parent_refs if routes.http and not ref.host for host in routes.hosts]


def _by_path_rank(routes: RouteSet) -> list[tuple[tuple[tuple[ObjectKey, str], PathRank], ObjectKey]]:
    ranks = {path_rank(match.request) for rule in routes.http for match in rule.matches}
    return [((place, rank), routes.meta.key) for place in _places(routes) for rank in ranks]


_SHARDS = precedence_index(
    lambda routes: [((parent, shard_of(host, _HOST_SHARDS)), None) for parent, host in _places(routes)]
)
_HOSTS = precedence_index(
    lambda routes: [(((parent, shard_of(host, _HOST_SHARDS)), host), None) for parent, host in _places(routes)]
)
_BY_PATH_RANK = precedence_index(_by_path_rank)


def ordered_matches(db: Database, on: IsolatedListeners, hosts: tuple[str, ...], rank: PathRank) -> list[RuleMatch]:
    """Those with one rank, of the route sets that name one of the hosts."""
    matches, metas = list[RuleMatch](), {}
    for listener in on.listeners:
        context = RouteContext(on.scope, listener.parent, listener.port, is_tls=listener.has_tls)
        for key in (key for host in hosts for key in db.find(_BY_PATH_RANK, ((listener.parent, host), rank))):
            if key not in metas and (routes := gateway_route_set(db, key)) and attaches(db, listener, routes):
                metas[key] = routes.meta
                own = (RuleMatch(rule, match, context) for rule in routes.http for match in rule.matches)
                matches += (found for found in own if path_rank(found.match.request) == rank)
    return by_precedence(matches, metas)


@query
def _ranked(db: Database, on: IsolatedListeners, hosts: tuple[str, ...], rank: PathRank) -> tuple[MatchGroup, ...]:
    return match_groups(ordered_matches(db, on, hosts, rank))


@query
def _blocks(db: Database, on: IsolatedListeners, hosts: tuple[str, ...]) -> list[Part[PathRank]]:
    places = [(listener.parent, host) for listener in on.listeners for host in hosts]
    ranks = sorted({rank for place in places for rank in db.members(_BY_PATH_RANK, place)})
    return [Part(tuple(block)) for _, block in itertools.groupby(ranks, lambda rank: rank.block)]


@query
def _in_block(
    db: Database, on: IsolatedListeners, hosts: tuple[str, ...], block: Part[PathRank]
) -> tuple[MatchGroup, ...]:
    """Only exact paths and prefixes are in shards, so none of these takes every request."""
    inner = tuple(group for rank in block.items for group in _ranked(db, on, hosts, rank))
    return (MatchGroup((), inner=inner),) if len(inner) > 1 else inner


@query
def _matches_of(db: Database, on: IsolatedListeners, hosts: tuple[str, ...]) -> list[MatchGroup]:
    """Those of the route sets that name one of the hosts."""
    groups = list[MatchGroup]()
    for block in _blocks(db, on, hosts):
        groups += _in_block(db, on, hosts, block) if block.items[1:] else _ranked(db, on, hosts, block.items[0])
    return groups


def _covering(host: str) -> list[str]:
    """The host and the wildcards that cover it, the most specific first."""
    widest, *wildcards = wildcard_keys(host)
    return list(dict.fromkeys((host, *wildcards, widest)))


def host_tiers(on: IsolatedListeners, host: str) -> list[tuple[str, ...]]:
    """The names whose matches a host has, in order. The listener narrows all that cover its pattern to one."""
    wider = tuple(_covering(on.pattern))
    return [*((name,) for name in _covering(host) if name not in wider), wider]


def isolated_matches(db: Database, on: IsolatedListeners, host: str) -> list[MatchGroup]:
    return [group for hosts in host_tiers(on, host) for group in _matches_of(db, on, hosts)]


def own_matches(db: Database, on: IsolatedListeners, host: str) -> list[MatchGroup]:
    """Without those that the host has from wider names."""
    return _matches_of(db, on, host_tiers(on, host)[0])


@query
def _has_matches(db: Database, on: IsolatedListeners, host: str) -> bool:
    return bool(_matches_of(db, on, (host,)))


def routed_hosts(db: Database, shard: HostShard) -> Iterator[str]:
    on = shard.listeners
    named = {host for listener in on.listeners for host in db.members(_HOSTS, (listener.parent, shard.number or 0))}
    for host in sorted(named - {on.pattern}):
        is_own = host_covers(on.pattern, host) and not (shard.narrower and most_specific_host(host, shard.narrower))
        if is_own and _has_matches(db, on, host):
            yield host


@query
def host_shards(db: Database, table: RouteTablePlan) -> tuple[HostShard, ...]:
    by_pattern = defaultdict[str, list[GatewayListener]](list)
    for listener in (claim.listener for claim in table.claims if claim.listener.is_isolated):
        by_pattern[listener.hosts[0].pattern].append(listener)
    narrower = defaultdict[str, set[str]](set)
    for name in (*by_pattern, *table.misdirected):
        for wildcard in _covering(name)[1:]:
            narrower[wildcard].add(name)
    shards = []
    for pattern, listeners in sorted(by_pattern.items()):
        on, within = IsolatedListeners(table.scope, tuple(listeners)), frozenset(narrower[pattern])
        shards.append(HostShard(on, misdirected=table.misdirected))
        if pattern.startswith("*"):
            numbers = {number for listener in listeners for number in db.members(_SHARDS, listener.parent)}
            shards += (HostShard(on, number, within) for number in sorted(numbers))
    return tuple(shards)
