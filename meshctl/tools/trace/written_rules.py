"""Leads from a route or a filter chain back to the VirtualService, and to the rules in it that were never rendered."""

from collections.abc import Iterable, Iterator, Sequence

from envoy.config.route.v3 import route_components_pb2

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import INGRESS, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.routing.route_set import MESH, MatchContext
from controlplane.model.names import hosts_overlap, outbound_of
from controlplane.render.matches import route_match
from controlplane.translate.proxies.routes import connection_routes
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.registry.sidecars import egress_of
from controlplane.translate.routing.mesh import mesh_rules
from controlplane.translate.routing.selection import RouteContext
from meshctl.inputs.raw import list_at
from meshctl.inputs.rendered import origin_of, rule_of
from meshctl.inputs.source import Source
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step

Route = route_components_pb2.Route


def _virtual_service(hop: Hop, key: ObjectKey) -> VirtualService | None:
    found = hop.mesh.compiler.value_of(key)
    return found if isinstance(found, VirtualService) else None


def rule_field(hop: Hop, route: Route, *path: str | int) -> tuple[Source, ...]:
    """Nothing, if the route comes from no rule or the field is not written."""
    return hop.mesh.written(origin[0], *origin[1], *path) if (origin := origin_of(route)) else ()


def match_field(hop: Hop, route: Route, *path: str | int) -> tuple[Source, ...]:
    """Or the nearest thing around it."""
    rule = rule_of(route)
    rules = _virtual_service(hop, rule[0]) if rule else None
    matches = next((each.matches for each in rules.rules if each.position == rule[1]), ()) if rule and rules else ()
    for position, match in enumerate(matches):
        if route_match(match.request) == route.match:
            found = rule_field(hop, route, "match", position, *path) or rule_field(hop, route, "match", position)
            return found or rule_field(hop, route)
    return rule_field(hop, route)


def rule_fault(hop: Hop, sources: Sequence[Source]) -> str:
    """What `analyze` says of the first of these fields."""
    found = hop.mesh.diagnostics(sources[0].key, sources[0].path) if sources else []
    return "; ".join(filter(None, (found[0].message, found[0].hint))) if found else ""


def _why_not_here(hop: Hop, contexts: Iterable[MatchContext], port: int) -> str:
    def reason(context: MatchContext) -> str:
        if missing := sorted(context.source_labels - hop.pod.labels):
            return f"it is for callers with the label {'='.join(missing[0])}"
        if context.source_namespace not in ("", hop.namespace):
            return f"it is for callers in {context.source_namespace}"
        if context.port not in (0, port):
            return f"it is for port {context.port}"
        names = sorted(f"{each.namespace}/{each.name}".lstrip("/") for each in context.gateways)
        return f"it is for the gateway {' or '.join(names)}" if names else "it does not fit the rule that delegates"

    return "; or ".join(dict.fromkeys(map(reason, contexts)))


class Unrendered:
    """The rules that a proxy was never sent, because they are for others or are invalid. Each is given once."""

    def __init__(self, hop: Hop, routes: Sequence[Route], port: int) -> None:
        self._hop, self._port = hop, port
        self._seen = set(filter(None, map(rule_of, routes)))
        self.keys = sorted({key for key, _ in self._seen})

    def before(self, route: Route) -> Iterator[Step]:
        if rule := rule_of(route):
            yield from self._steps(rule[0], rule[1])

    def remaining(self) -> Iterator[Step]:
        for key in self.keys:
            yield from self._steps(key, len(list_at(self._hop.mesh.raw(key), "spec", "http")))

    def _steps(self, key: ObjectKey, end: int) -> Iterator[Step]:
        rules = _virtual_service(self._hop, key)
        valid = {rule.position: rule for rule in rules.rules} if rules else {}
        for position in (each for each in range(end) if (key, each) not in self._seen):
            self._seen.add((key, position))
            sources = (self._hop.mesh.source(key, "spec", "http", position),)
            if (rule := valid.get(position)) is None:
                yield Step("rule", f"it is invalid: {rule_fault(self._hop, sources)}", Mark.MISSED, sources)
            elif not rule.delegate:
                reason = _why_not_here(self._hop, (match.context for match in rule.matches), self._port)
                yield Step("rule", reason, Mark.MISSED, sources)


def unused_rules(hop: Hop, host: str, port: int, used: Sequence[ObjectKey]) -> Iterator[Step]:
    """The VirtualServices for this host that have no say here."""
    proxy, listeners = hop.proxy, egress_of(hop.mesh.db, hop.proxy)[0]
    for key in hop.mesh.keys(VIRTUAL_SERVICE):
        rules = _virtual_service(hop, key)
        if not rules or key in used or not any(each != "*" and hosts_overlap(each, host) for each in rules.hosts):
            continue
        if not rules.rules or any(rule.delegate in used for rule in rules.rules):
            continue
        if not rules.visibility.includes(hop.namespace):
            field, reason = "exportTo", f"it is not exported to {hop.namespace or 'every namespace'}"
        elif proxy.is_gateway and used and used[0].is_a(INGRESS):
            field, reason = "hosts", f"{used[0]} has the host"
        elif proxy.is_gateway:
            field, reason = "gateways", "it is bound to no server here that admits its host"
        elif MESH not in rules.gateways:
            field, reason = "gateways", "it is for gateways only; add mesh to them"
        elif not any(each.imports.has_rules(key.namespace, rules.hosts) for each in listeners):
            field, reason = "hosts", "the caller's Sidecar does not import it"
        elif used:
            field, reason = "hosts", f"sidecars obey one for each host, and {used[0].name} comes first"
        else:
            field, reason = (
                "http",
                _why_not_here(hop, (each.context for rule in rules.rules for each in rule.matches), port),
            )
        sources = hop.mesh.written(key, "spec", field) or (hop.mesh.source(key),)
        yield Step("rule", f"this VirtualService does not apply: {reason}", Mark.MISSED, sources)


def connection_rule_steps(hop: Hop, flow: Flow, server_name: str, clusters: tuple[str, ...]) -> Iterator[Step]:
    """A sidecar's `tcp` or `tls` rules, up to the one that made this chain."""
    db = hop.mesh.db
    arrival = RouteContext(scope_of(db, hop.proxy), MESH, flow.port, flow.called)
    for rules in mesh_rules(db, arrival.scope, flow.called or server_name, or_within=bool(server_name)):
        for section, written in (("tls", rules.tls if server_name else ()), ("tcp", rules.tcp)):
            for rule in written:
                sources = (hop.mesh.source(rules.meta.key, "spec", section, rule.position),)
                found = list(connection_routes(db, [rule], arrival))
                named = [each for each in found if hosts_overlap(each.server_name, server_name)]
                if any(each.proxy.clusters() == tuple(map(outbound_of, clusters)) for each in named):
                    yield Step("rule", "matches", sources=sources)
                    return
                reason = "it is for other addresses" if named else "it is for other TLS names"
                contexts = (match.context for match in rule.matches)
                yield Step("rule", reason if found else _why_not_here(hop, contexts, flow.port), Mark.MISSED, sources)
