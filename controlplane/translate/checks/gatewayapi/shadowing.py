"""Matches and hosts of routes that take no request, since an equal match or another listener comes first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from controlplane.config.diagnostics import Code, Diagnostic, field_name
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.listener import GatewayListener, Traffic
from controlplane.config.routing.route_set import MESH, ParentRef, RouteSet
from controlplane.incremental import Database, query
from controlplane.model.names import host_covers, most_specific_host
from controlplane.model.proxy import Scope
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind
from controlplane.translate.frontends.gatewayapi.listeners import gateway_listeners
from controlplane.translate.routing.attachment import attaches
from controlplane.translate.routing.isolated_hosts import IsolatedListeners, host_tiers, ordered_matches
from controlplane.translate.routing.mesh import select_http
from controlplane.translate.routing.precedence import PathRank, path_rank, repeated
from controlplane.translate.routing.selection import RouteContext, RuleMatch
from controlplane.translate.tables import SERVICES

_ByRoute = dict[ObjectKey, list[Diagnostic]]


def _shadowed(ordered: Iterable[RuleMatch], where: str) -> _ByRoute:
    found = defaultdict(list)
    for (rule, match, _), winner in repeated(ordered):
        first, is_whole = winner.rule.source, len(rule.matches) == 1
        rival = field_name(first.path) if first.key == rule.source.key else str(first.key)
        message = f"this is never used{where}: {rival} has the same match, and comes first"
        path = rule.source.path if is_whole else (*rule.source.path, "matches", match.position)
        hint = "narrow one of the two matches, or remove one"
        found[rule.source.key].append(Diagnostic(Code.SHADOWED_RULE, rule.source.key, path, message, hint))
    return dict(found)


@query
def _on_listener(db: Database, on: IsolatedListeners, hosts: tuple[str, ...], rank: PathRank) -> _ByRoute:
    return _shadowed(ordered_matches(db, on, hosts, rank), "" if hosts[0] == "*" else f" for {hosts[0]}")


def on_listeners(db: Database, routes: RouteSet, listeners: Iterable[GatewayListener]) -> Iterator[Diagnostic]:
    ranks = {path_rank(match.request) for rule in routes.http for match in rule.matches}
    for listener in listeners:
        if ranks and attaches(db, listener, routes):
            on = IsolatedListeners(Scope(), (listener,))
            for host in listener.admitted(routes.meta.namespace, routes.hosts):
                for rank in ranks:
                    yield from _on_listener(db, on, host_tiers(on, host)[0], rank).get(routes.meta.key, ())


@query
def _by_hostname(db: Database, gateway: ObjectKey, port: int) -> dict[str, GatewayListener]:
    on_port = (own for own in gateway_listeners(db, gateway) if own.port == port and own.traffic is not Traffic.UDP)
    return {listener.hosts[0].pattern: listener for listener in on_port}


@query
def _listener_for(db: Database, gateway: ObjectKey, port: int, host: str) -> GatewayListener | None:
    """Keeps one more listener from having every route checked again."""
    listeners = _by_hostname(db, gateway, port)
    return listeners.get(most_specific_host(host, listeners) or "")


def on_narrower_listeners(db: Database, routes: RouteSet, listeners: Iterable[GatewayListener]) -> Iterator[Diagnostic]:
    """The hosts that a route names on a wildcard listener, and that belong to a listener which it is not on."""
    for listener in listeners:
        pattern, gateway = listener.hosts[0].pattern, gateway_behind(db, listener.parent)
        if not (gateway and pattern.startswith("*") and attaches(db, listener, routes)):
            continue
        for host, path in zip(routes.hosts, routes.host_fields, strict=True):
            is_within = host != pattern and host_covers(pattern, host)
            owner = _listener_for(db, gateway, listener.port, host) if is_within else None
            # One that lacks a certificate allows nothing for now, and says so itself.
            if owner and owner.allowed and owner.allowed.kinds and not attaches(db, owner, routes):
                message = f"on port {listener.port}, {host} belongs to the listener {owner.name} of {owner.parent}"
                hint = "attach the route to that listener"
                yield Diagnostic(Code.SHADOWED_RULE, routes.meta.key, path, f"{message}; here it is never used", hint)


@query
def _on_port(db: Database, namespace: str, host: str, port: int) -> _ByRoute:
    winners = select_http(db, host, RouteContext(Scope(namespace), MESH, port), ()).winners
    return _shadowed(winners, f" for {host}")


def in_mesh(db: Database, routes: RouteSet, ref: ParentRef) -> Iterator[Diagnostic]:
    service, namespace = db.get(SERVICES, ref.parent), routes.meta.namespace
    callers = "" if ref.parent.namespace == namespace else namespace
    for port in service.ports if service and routes.http else ():
        if ref.names(port.name, port.number) and not port.protocol.is_opaque:
            yield from _on_port(db, callers, ref.host, port.number).get(routes.meta.key, ())
