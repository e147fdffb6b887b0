"""The Gateway API's routes that could take some traffic, and why each does not.

Their matches are not tried in the order in which they are written, so the order alone explains nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import ParentRef, RouteSet
from controlplane.explain.gateway_api import served_gateways
from controlplane.incremental import Database
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy
from controlplane.model.route import RequestMatch
from controlplane.translate.checks.gatewayapi.routes import refusal
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, is_our_parent
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.routing.attachment import allows, attaches
from controlplane.translate.routing.inputs import listeners_for, route_index, route_set_at
from controlplane.translate.routing.listeners import SniClaim
from controlplane.translate.routing.mesh import specificity
from controlplane.translate.routing.precedence import path_rank
from controlplane.translate.routing.selection import RuleMatch
from controlplane.translate.tables import ROUTES

_WITH_PARENTS = route_index(lambda routes: [(None, routes)] if routes.parent_refs else [])
_PATH_KINDS = {
    "exact": "has an exact path",
    "segments": "has a longer prefix",
    "regex": "has a regular expression, which comes before the prefix /",
}


class Exclusion(NamedTuple):
    """Why a route has no say at all. `source` is the field to look at, which may have a diagnostic."""

    why: str
    source: FieldRef


class Candidate(NamedTuple):
    """A match of a route. With no `request`, it stands for a rule none of whose matches is valid.

    `host` is the most specific of the route's host names that covers the one asked for.
    """

    meta: Meta
    rule: FieldRef
    position: int
    request: RequestMatch | None
    host: str = "*"
    exclusion: Exclusion | None = None

    def is_for(self, found: RuleMatch) -> bool:
        return (self.rule, self.position) == (found.rule.source, found.match.position)


def _candidates(routes: RouteSet, host: str = "*", exclusion: Exclusion | None = None) -> Iterator[Candidate]:
    for rule in routes.http:
        for match in rule.matches:
            yield Candidate(routes.meta, rule.source, match.position, match.request, host, exclusion)
        if not (rule.matches or exclusion):
            yield Candidate(routes.meta, rule.source, 0, None, host)


def in_mesh(db: Database, winners: Iterable[RuleMatch]) -> list[Candidate]:
    """Those of the routes that a sidecar obeys for a host."""
    route_sets = (route_set_at(db, key) for key in dict.fromkeys(found.owner for found in winners))
    return [found for routes in route_sets if routes and routes.parent_refs for found in _candidates(routes)]


def _covering(routes: RouteSet, name: str) -> str | None:
    return max((host for host in routes.hosts if host_covers(host, name)), key=specificity, default=None)


def _refusals(db: Database, routes: RouteSet, refs: Iterable[ParentRef]) -> Iterator[Exclusion]:
    key = routes.meta.key
    for ref in refs:
        if (route := db.get(ROUTES[key.group_kind], key)) and (fault := refusal(db, route, ref)):
            yield Exclusion(fault.diagnostic.message, FieldRef(key, ref.path))


def _exclusion(db: Database, proxy: Proxy, routes: RouteSet, chosen: GatewayListener, name: str) -> Exclusion | None:
    """For a route that is not attached to the `chosen` listener. None if it is plainly meant for somewhere else."""
    key, gateways = routes.meta.key, served_gateways(db, proxy)
    refs = [ref for ref in routes.parent_refs if gateway_behind(db, ref.parent) in gateways]
    if not refs:
        unknown = [ref for ref in routes.parent_refs if not ref.host and is_our_parent(db, ref.parent) is None]
        if unknown:
            return Exclusion(f"there is no {unknown[0].parent}", FieldRef(key, unknown[0].path))
        if _covering(routes, name) == "*":
            return None
        return Exclusion("none of its parents is this gateway", FieldRef(key, ("spec", "parentRefs")))
    source = FieldRef(key, refs[0].path)
    if refused := next(_refusals(db, routes, refs), None):
        return refused
    if not chosen.is_isolated:
        return Exclusion(f"{chosen.meta.key} has the host on this port", source)
    every = listeners_for(db, proxy.namespace, pod_of(db, proxy).labels)
    beside = (own for own in every if own.port == chosen.port and host_covers(own.hosts[0].pattern, name))
    if wider := next((own for own in beside if own.is_isolated and attaches(db, own, routes)), None):
        return Exclusion(f"it is attached to the listener {wider.name}, and {chosen.name} has this host", source)
    is_asked_for = any(ref.parent == chosen.parent and ref.names(chosen.name, chosen.port) for ref in refs)
    if is_asked_for and not allows(db, chosen, key):
        return Exclusion(f"the listener {chosen.name} allows no {key.kind} from {key.namespace}", source)
    return Exclusion(f"it is attached to other listeners than {chosen.name}", source)


def _for_name(
    db: Database, proxy: Proxy, chosen: Sequence[GatewayListener], name: str
) -> Iterator[tuple[RouteSet, str, Exclusion | None]]:
    """The routes for a name, each with its host, and why it is on none of the `chosen` listeners."""
    for routes in sorted(_WITH_PARENTS.find(db, None), key=lambda routes: routes.meta):
        if (host := _covering(routes, name)) is None:
            continue
        if on := next((own for own in chosen if own.is_isolated and attaches(db, own, routes)), None):
            yield routes, max(host, on.hosts[0].pattern, key=specificity), None
        elif exclusion := _exclusion(db, proxy, routes, chosen[0], name):
            yield routes, host, exclusion


def on_gateway(
    db: Database, proxy: Proxy, chosen: Sequence[GatewayListener], name: str, host_owner: ObjectKey | None
) -> list[Candidate]:
    """For a request for `name` on the `chosen` listeners. Another API's `host_owner` may have taken that from them."""
    found: list[Candidate] = []
    for routes, host, exclusion in _for_name(db, proxy, chosen, name):
        taken = Exclusion(f"{host_owner} has the host", FieldRef(routes.meta.key))
        found += _candidates(routes, host, exclusion or (taken if host_owner else None))
    return found


def for_connection(db: Database, proxy: Proxy, claim: SniClaim, name: str) -> Iterator[Exclusion]:
    """The routes of the listener's kind that do not get a connection with the SNI `name`, or a datagram."""
    listener = claim.listener
    winner = route_set_at(db, claim.rule.source.key) if claim.rule else None
    for routes, host, exclusion in _for_name(db, proxy, [listener], name):
        key = routes.meta.key
        if routes == winner or not (listener.allowed and key.group_kind in listener.allowed.kinds):
            continue
        if exclusion:
            yield exclusion
        elif winner:
            is_wider = listener.routes_by_sni and host != claim.name
            why = "has a more specific host name" if is_wider else _by_age(winner.meta, routes.meta)
            yield Exclusion(f"{winner.meta.key} {why}", FieldRef(key))


def refused_routes(db: Database, proxy: Proxy) -> Iterator[Exclusion]:
    """Those that name one of a proxy's Gateways or their ListenerSets, and are not accepted there."""
    gateways = served_gateways(db, proxy)
    for routes in sorted(_WITH_PARENTS.find(db, None), key=lambda routes: routes.meta):
        yield from _refusals(
            db, routes, [ref for ref in routes.parent_refs if gateway_behind(db, ref.parent) in gateways]
        )


def _by_age(winner: Meta, loser: Meta) -> str:
    return "is older" if winner.created != loser.created else "is as old, and comes first by namespace and name"


def _has_method(request: RequestMatch) -> bool:
    return any(name == ":method" for name, _ in request.headers)


def why_outranked(winner: Candidate, loser: Candidate) -> str:
    """What the `winner` has that the other lacks, for two matches that both fit a request."""
    assert winner.request
    assert loser.request
    one, other = winner.request, loser.request
    if winner.host != loser.host:
        return f"has the more specific host name {winner.host}"
    if path_rank(one) != path_rank(other) or len(one.path.text) != len(other.path.text):
        if one.path.kind == other.path.kind == "regex":
            return "has a longer regular expression"
        if (one.path.kind, other.path.kind) == ("segments", "regex"):
            return "has a prefix, which comes before a regular expression"
        return _PATH_KINDS[one.path.kind]
    if _has_method(one) != _has_method(other):
        return "names a method"
    if len(one.headers) != len(other.headers):
        return "matches more headers"
    if len(one.query) != len(other.query):
        return "matches more query parameters"
    return "comes first in this route" if winner.meta == loser.meta else _by_age(winner.meta, loser.meta)
