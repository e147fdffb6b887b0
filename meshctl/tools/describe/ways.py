"""The routes that the compiler gives to a host's callers, each with the rule that it comes from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import INGRESS, VIRTUAL_SERVICE
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.routing.route_set import MESH
from controlplane.model.listener import TcpProxy
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward, Redirect, Route
from controlplane.model.scope import Scope
from controlplane.translate.frontends.istio.delegation import roots_of
from controlplane.translate.proxies.gateway.listeners import GatewayKey, gateway_key_of, table_plans
from controlplane.translate.proxies.gateway.listeners import gateway_listeners as listeners
from controlplane.translate.proxies.routes import ConnectionRoute, connection_routes
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.claims import PortClaim, service_claims
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope, hosts_of, namespace_imports
from controlplane.translate.proxies.sidecar.outbound_hosts import other_hosts_by_port, routes_for, virtual_host
from controlplane.translate.registry.services import hosts_in, resolve, service_at, service_namespaces
from controlplane.translate.registry.sidecars import egress_of
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.selection import RouteContext
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.source import Source
from meshctl.inspect.proxy_config.routes import RULE_PATH

_TO_HTTPS = Route("", Redirect(scheme="https"))


class Way(NamedTuple):
    """What becomes of some of the traffic for a host and port. A way that no rule asked for has no `source`."""

    host: str
    port: int
    action: Route | ConnectionRoute
    source: Source | None

    def clusters(self) -> tuple[str, ...]:
        if isinstance(self.action, ConnectionRoute):
            return self.action.proxy.clusters()
        if not isinstance(forward := self.action.action, Forward):
            return ()
        return (*(each.cluster for each in forward.targets), *(each.cluster for each in forward.mirrors))


class Caller(NamedTuple):
    """All that a proxy's routes depend on. Only a gateway has an `edge`."""

    scope: Scope
    listeners: tuple[EgressListener, ...] = ()
    edge: GatewayKey | None = None


def caller_of(mesh: CompiledMesh, proxy: Proxy) -> Caller:
    scope = scope_of(mesh.db, proxy).anywhere
    return (
        Caller(scope, (), gateway_key_of(mesh.db, proxy))
        if proxy.is_gateway
        else Caller(scope, egress_of(mesh.db, proxy)[0])
    )


def callers(mesh: CompiledMesh) -> dict[Caller, list[str]]:
    """Each with the names of its pods."""
    found = defaultdict(list)
    for pod in mesh.pods:
        if proxy := mesh.proxy_of(pod):
            found[caller_of(mesh, proxy)].append(pod_name(pod))
    return found


def hosts_leading_to(mesh: CompiledMesh, targets: set[str]) -> list[str]:
    """Every host for which some sidecar may send traffic to one of these."""
    db = mesh.db
    known = [host for namespace in service_namespaces(db) for host in hosts_in(db, namespace)]
    aliases = {
        host
        for host in known
        if (service := resolve(db, Scope(), host)) and service.host != host and service.host in targets
    }
    routers = [rules for host in targets | aliases for rules in routers_to(db, host)]
    named = {host for rules in routers for root in (rules, *roots_of(db, rules)) for host in root.hosts} - {"*"}
    covered = {host for pattern in named if pattern.startswith("*") for host in known if host_covers(pattern, host)}
    return [*sorted(targets), *sorted((aliases | named | covered) - targets)]


def ways_of(mesh: CompiledMesh, caller: Caller, hosts: Iterable[str]) -> list[Way]:
    """A sidecar's for these hosts, or all of a gateway's, in the order in which they are tried."""
    if caller.edge:
        return list(dict.fromkeys(_of_gateway(mesh, caller.edge)))
    return list(dict.fromkeys(way for host in hosts for way in _of_sidecar(mesh, caller, host)))


def _of_sidecar(mesh: CompiledMesh, caller: Caller, host: str) -> Iterator[Way]:
    db, service = mesh.db, service_at(mesh.db, caller.scope, host)
    for egress in caller.listeners:
        own = (
            part
            for part in namespace_imports(db, caller.scope, egress)
            if service and part.namespace == service.meta.namespace
        )
        if reach := next((part.reach for part in own if host in hosts_of(db, part)), None):
            found = list(_of_service(mesh, reach, host))
        else:
            others = other_hosts_by_port(db, caller.scope, egress).items()
            places = ((other.reach, port) for port, listed in others for other in listed if other.host == host)
            found = [
                way for reach, port in places for way in _requests(mesh, host, port, routes_for(db, reach, host, port))
            ]
        taken = {each.port for each in caller.listeners} if egress.is_for_every_port else set()
        yield from (way for way in found if way.port not in taken)


def _of_service(mesh: CompiledMesh, reach: EgressScope, host: str) -> Iterator[Way]:
    service = resolve(mesh.db, reach.scope, host)
    for port, protocol in reach.ports(service) if service else ():
        if not protocol.is_opaque:
            yield from _requests(mesh, host, port.number, routes_for(mesh.db, reach, host, port.number))
        # A headless Service claims the port of each of its pods, and not its own.
        claims = (each for each in service_claims(mesh.db, reach, host) if each.port in (port.number, port.target))
        if claim := next(claims, None):
            yield from _connections(mesh, reach, host, port.number, claim)


def _requests(mesh: CompiledMesh, host: str, port: int, routes: Iterable[Route]) -> Iterator[Way]:
    for route in routes:
        origin = RULE_PATH.fullmatch(route.origin)
        kind, field = (INGRESS, route.field) if route.field else (VIRTUAL_SERVICE, ("spec", "http", route.position))
        key = origin and kind.key(origin["namespace"], origin["name"])
        yield Way(host, port, route, mesh.source(key, *field) if key else None)
        if route.match.matches_everything:
            return


def _connections(mesh: CompiledMesh, reach: EgressScope, host: str, port: int, claim: PortClaim) -> Iterator[Way]:
    is_tls = claim.protocol is Protocol.TLS
    arrival = RouteContext(reach.scope, MESH, port, "" if reach.is_bound else host)

    def written(rules: VirtualService) -> Iterator[tuple[ConnectionRoute, Source]]:
        for rule in rules.tls if is_tls else rules.tcp:
            source = mesh.source(rules.meta.key, "spec", "tls" if is_tls else "tcp", rule.position)
            yield from ((branch, source) for branch in connection_routes(mesh.db, [rule], arrival))

    asked = [each for rules in reach.rules(mesh.db, host, is_tls) for each in written(rules)]
    for branch in claim.branches:
        sources = (
            source
            for (subnet, name, proxy), source in asked
            if (name, proxy) == branch[1:] and (subnet in ("", branch.subnet) or subnet.endswith("/0"))
        )
        # Where the protocol is detected, the routes say it all, unless a rule turns connections aside.
        if (source := next(sources, None)) or claim.protocol.is_opaque:
            yield Way(host, port, branch, source)


def _of_gateway(mesh: CompiledMesh, edge: GatewayKey) -> Iterator[Way]:
    for entrance in table_plans(mesh.db, edge):
        for plan in table_of(mesh.db, entrance).plans:
            if not plan.is_off_limits and (host := virtual_host(mesh.db, plan)):
                if host.redirect_to_https:
                    gateway, server = next(
                        each.member for each in entrance.claims if each.member.server.redirects_to_https
                    )
                    source = mesh.source(gateway, "spec", "servers", server.position, "tls", "httpsRedirect")
                    yield Way(plan.host, plan.port, _TO_HTTPS, source)
                else:
                    yield from _requests(mesh, plan.host, plan.port, host.routes)
    claims = {
        (socket.port, each.name): each
        for socket in merged_listeners(mesh.db, edge.site).sockets
        for each in socket.claims[::-1]
    }
    for listener in listeners(mesh.db, edge):
        for chain in listener.chains:
            claim = claims[listener.port, chain.server_name]
            if isinstance(chain.handler, TcpProxy) and claim.rule:
                source = mesh.source(claim.rule.source, *claim.rule.path)
                yield Way(claim.name, claim.member.server.port, ConnectionRoute("", "*", chain.handler), source)
