"""Gateways, and the VirtualServices bound to them, to a gateway proxy's listeners and virtual hosts."""

from collections.abc import Iterator

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.gateway import Gateway, Server
from controlplane.config.meta import oldest_first
from controlplane.config.virtual_service import VirtualService
from controlplane.incremental import Database, Index, query
from controlplane.model.listener import Chain, HttpProxy, Listener, Role, any_address
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy
from controlplane.model.route import Route, VirtualHost
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.istio.routes import Arrival, rule_routes
from controlplane.translate.istio.scope import scope_of, visible_in
from controlplane.translate.kubernetes.workloads import exposed_ports, pod_of
from controlplane.translate.tables import GATEWAYS, VIRTUAL_SERVICES

_BY_SELECTOR = Index(GATEWAYS, lambda gateway: [(min(gateway.selector, default=None), gateway)])
_BOUND_RULES = Index(VIRTUAL_SERVICES, lambda vs: [(gateway, vs) for gateway in vs.gateways if gateway.namespace])


class Entrance(Value, frozen=True):
    """One socket of a gateway, and the servers on it. Replicas have equal entrances, and so share their config."""

    scope: str
    bind: str
    port: int
    servers: tuple[tuple[ObjectKey, Server], ...]

    @property
    def table(self) -> str:
        return f"http.{self.port}.{self.bind}" if self.bind else f"http.{self.port}"


class HostPlan(Value, frozen=True):
    """Which VirtualServices make up a host, without their rules, so that editing one recompiles its hosts alone."""

    host: str
    port: int
    redirects_to_https: bool
    sources: tuple[tuple[ObjectKey, Arrival], ...]


@query
def entrances(db: Database, proxy: Proxy) -> tuple[Entrance, ...]:
    pod = pod_of(db, proxy)
    target_ports = {exposed.port.number: exposed.target for exposed in reversed(exposed_ports(db, pod))}
    sockets: dict[tuple[int, str], list[tuple[ObjectKey, Server]]] = {}
    candidates: list[Gateway] = [gateway for label in (None, *pod.labels) for gateway in db.find(_BY_SELECTOR, label)]
    for gateway in oldest_first(candidates):
        for server in gateway.servers if gateway.selector <= pod.labels else ():
            port = target_ports.get(server.port, server.port)
            if port not in PROXY_OWN and _can_bind(proxy, server.bind):
                sockets.setdefault((port, server.bind), []).append((gateway.meta.key, server))
    scope = scope_of(db, proxy.namespace)
    return tuple(Entrance(scope, bind, port, tuple(servers)) for (port, bind), servers in sorted(sockets.items()))


def _can_bind(proxy: Proxy, address: str) -> bool:
    is_loopback = address.startswith("127.") or (address == "::1" and proxy.has_ipv6)
    return not address or is_loopback or address in proxy.addresses


def listener(entrance: Entrance, ipv6: bool) -> Listener:
    addresses = (entrance.bind,) if entrance.bind else any_address(ipv6)
    chains = (Chain("http", HttpProxy(entrance.table)),)
    return Listener(f"{addresses[0]}_{entrance.port}", Role.GATEWAY, addresses, entrance.port, chains)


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
    return tuple(HostPlan(host, ports[host], host in redirected, (*sources.get(host, ()),)) for host in sorted(ports))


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
    routes = (*specific, *catch_all[:1])
    if not routes and not plan.redirects_to_https:
        return None
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), routes, plan.redirects_to_https)
