"""The VirtualServices that are bound to a gateway's servers, merged into virtual hosts."""

from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database, query
from controlplane.model.names import most_specific_host
from controlplane.model.route import Respond, Route, VirtualHost
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.translate.proxies.routes import rule_routes
from controlplane.translate.routing.listeners import AttachedListener, admitted_hosts
from controlplane.translate.routing.route_tables import RouteTablePlan
from controlplane.translate.routing.selection import RouteContext
from controlplane.translate.tables import VIRTUAL_SERVICES

_MISDIRECTED = Route("misdirected", Respond(421, "this host needs a connection of its own\n"))


class HostPlan(Value, frozen=True):
    """Which VirtualServices make up a host, without their rules, so that editing one recompiles its hosts alone."""

    host: str
    port: int
    sources: tuple[tuple[ObjectKey, RouteContext], ...] = ()
    redirects_to_https: bool = False
    is_off_limits: bool = False
    # A server's own TLS name, which no wildcard server's rules may answer for.
    is_reserved: bool = False
    # In place of `sources`: a host as Ingresses name it, and for a wildcard what serves names of several labels.
    of_ingresses: tuple[Scope, str] | None = None
    beyond: "HostPlan | None" = None


@query
def rule_plans(db: Database, entrance: RouteTablePlan) -> tuple[HostPlan, ...]:
    names: dict[AttachedListener, set[str]] = {}
    for claim in entrance.claims:
        names.setdefault(claim.member, set()).add(claim.name)
    every_name = set(entrance.off_limits).union(*names.values())
    sources: dict[str, dict[tuple[ObjectKey, RouteContext], None]] = {}
    ports: dict[str, int] = {}
    redirected: set[str] = set()
    for member, own in names.items():
        gateway, server = member
        arrival = RouteContext(entrance.scope, gateway, server.port, is_tls=server.has_tls)
        hosts = [host.pattern for host in server.hosts] if server.redirects_to_https else []
        for host, key in admitted_hosts(db, entrance.scope.namespace, member):
            # A host belongs to the server that a connection for it would reach.
            if most_specific_host(host, every_name) in own:
                hosts.append(host)
                sources.setdefault(host, {})[key, arrival] = None
        for host in (*hosts, *(own if server.has_tls else ())):
            ports.setdefault(host, server.port)
        redirected.update(hosts if server.redirects_to_https else ())
    reserved = every_name - {"*"}
    served = (
        HostPlan(host, port, tuple(sources.get(host, ())), host in redirected, is_reserved=host in reserved)
        for host, port in sorted(ports.items())
    )
    port = entrance.claims[0].member.server.port
    return (*served, *(HostPlan(host, port, is_off_limits=True) for host in entrance.off_limits))


def rule_host(db: Database, plan: HostPlan) -> VirtualHost | None:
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
    if not (routes or plan.redirects_to_https or plan.is_reserved):
        return None
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), routes, plan.redirects_to_https)
