"""The VirtualServices that are bound to a gateway's servers, merged into virtual hosts."""

from collections.abc import Iterator

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.gateway import Server
from controlplane.config.virtual_service import VirtualService
from controlplane.incremental import Database, Index, query
from controlplane.model.names import host_covers
from controlplane.model.route import Respond, Route, VirtualHost
from controlplane.model.value import Value
from controlplane.translate.istio.arrival import Arrival
from controlplane.translate.istio.gateway_listeners import Entrance
from controlplane.translate.istio.routes import rule_routes
from controlplane.translate.istio.scope import visible_in
from controlplane.translate.tables import VIRTUAL_SERVICES

_MISDIRECTED = Route("misdirected", Respond(421, "this host needs a connection of its own\n"))
_BOUND_RULES = Index(VIRTUAL_SERVICES, lambda vs: [(gateway, vs) for gateway in vs.gateways if gateway.namespace])


class HostPlan(Value, frozen=True):
    """Which VirtualServices make up a host, without their rules, so that editing one recompiles its hosts alone."""

    host: str
    port: int
    redirects_to_https: bool
    sources: tuple[tuple[ObjectKey, Arrival], ...]
    is_off_limits: bool = False


def admitted_hosts(server: Server, virtual_service: VirtualService) -> Iterator[str]:
    """The names that both the server and the VirtualService stand for."""
    for namespace, pattern in server.hosts:
        if namespace in ("*", virtual_service.meta.namespace):
            for host in virtual_service.hosts:
                if host_covers(pattern, host):
                    yield host
                elif host_covers(host, pattern):
                    yield pattern


@query
def host_plans(db: Database, entrance: Entrance) -> tuple[HostPlan, ...]:
    sources: dict[str, dict[tuple[ObjectKey, Arrival], None]] = {}
    ports: dict[str, int] = {}
    redirected = set()
    for gateway, server in entrance.servers:
        admitted = [pattern for _, pattern in server.hosts] if server.redirects_to_https else []
        for virtual_service in visible_in(entrance.scope, db.find(_BOUND_RULES, gateway)):
            for host in admitted_hosts(server, virtual_service):
                admitted.append(host)
                source = virtual_service.meta.key, Arrival(entrance.scope, gateway, server.port)
                sources.setdefault(host, {})[source] = None
        for host in admitted:
            ports.setdefault(host, server.port)
        if server.redirects_to_https:
            redirected.update(admitted)
    allowed = [host for host in sorted(ports) if not entrance.off_limits or entrance.may_serve(host)]
    return (
        *(HostPlan(host, ports[host], host in redirected, tuple(sources.get(host, ()))) for host in allowed),
        *(HostPlan(host, entrance.port, False, (), is_off_limits=True) for host in entrance.off_limits),
    )


def virtual_host(db: Database, plan: HostPlan) -> VirtualHost | None:
    """Merges the host's rules. Each catch-all goes last, or it would hide every younger VirtualService."""
    specific: list[Route] = []
    catch_all: list[Route] = []
    for key, arrival in plan.sources:
        virtual_service = db.get(VIRTUAL_SERVICES, key)
        for route in rule_routes(db, virtual_service, arrival) if virtual_service else ():
            if route.match.matches_everything:
                catch_all.append(route)
                break  # Its own later rules are unreachable, and must stay so.
            specific.append(route)
    routes = (_MISDIRECTED,) if plan.is_off_limits else (*specific, *catch_all[:1])
    if not routes and not plan.redirects_to_https:
        return None
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), routes, plan.redirects_to_https)
