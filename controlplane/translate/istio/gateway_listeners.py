"""The servers of the Gateways that select a proxy, arranged into sockets and filter chains."""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, ObjectKey, Report
from controlplane.config.gateway import Credential, Gateway, Server
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.guard import Guard
from controlplane.model.listener import Chain, HttpProxy, Listener, Role, any_address
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.istio.gateway_secrets import is_usable, server_tls
from controlplane.translate.istio.scope import scope_of
from controlplane.translate.kubernetes.workloads import exposed_ports, pod_of
from controlplane.translate.tables import GATEWAYS

_BY_SELECTOR = Index(GATEWAYS, lambda gateway: [(min(gateway.selector, default=None), gateway)])
_Servers = list[tuple[ObjectKey, Server]]


class Entrance(Value, frozen=True):
    """The servers that share a socket and a certificate, and so a route table. Replicas have equal entrances.

    `off_limits` are hosts that another entrance serves only to clients with a certificate.
    """

    scope: Scope
    bind: str
    port: int
    table: str
    servers: tuple[tuple[ObjectKey, Server], ...]
    credential: Credential | None = None
    off_limits: tuple[str, ...] = ()

    def may_serve(self, host: str) -> bool:
        """The closest pattern decides, as it does for the TLS name."""
        listed = [each.pattern for _, server in self.servers for each in server.hosts]
        closest = max((name for name in (*listed, *self.off_limits) if host_covers(name, host)), key=_closeness)
        return closest not in self.off_limits


def _closeness(pattern: str) -> tuple[bool, int]:
    return not pattern.startswith("*"), len(pattern)


def _can_bind(proxy: Proxy, address: str) -> bool:
    is_loopback = address.startswith("127.") or (address == "::1" and proxy.has_ipv6)
    return not address or is_loopback or address in proxy.addresses


def _sockets(db: Database, proxy: Proxy) -> tuple[dict[tuple[int, str], _Servers], set[tuple[int, str]]]:
    """The servers on each port and address, and the hosts that are withheld on each port."""
    pod = pod_of(db, proxy)
    target_ports = {exposed.port.number: exposed.target for exposed in reversed(exposed_ports(db, pod))}
    sockets: dict[tuple[int, str], _Servers] = {}
    candidates: list[Gateway] = [gateway for label in (None, *pod.labels) for gateway in db.find(_BY_SELECTOR, label)]
    withheld: set[tuple[int, str]] = set()
    for gateway in oldest_first(each for each in candidates if each.selector <= pod.labels):
        withheld.update((target_ports.get(port, port), host) for port, host in gateway.withheld)
        for server in gateway.servers:
            port = target_ports.get(server.port, server.port)
            if port not in PROXY_OWN and _can_bind(proxy, server.bind):
                sockets.setdefault((port, server.bind), []).append((gateway.meta.key, server))
    return sockets, withheld


def _by_credential(servers: _Servers, socket: Entrance, withheld: set[str]) -> Iterator[Entrance]:
    """A TLS name belongs to the certificate of the oldest server that lists it."""
    owners: dict[str, Credential] = {}
    groups: dict[Credential, _Servers] = {}
    for gateway, server in servers:
        if credential := server.credential:
            hosts = tuple(host for host in server.hosts if owners.setdefault(host.pattern, credential) == credential)
            if hosts:
                groups.setdefault(credential, []).append((gateway, replace(server, hosts=hosts)))
    for credential, members in groups.items():
        own = [name for name, owner in owners.items() if owner == credential]
        guarded = sorted(withheld.union(name for name, owner in owners.items() if owner.is_mutual).difference(own))
        off_limits = tuple(name for name in guarded if any(host_covers(pattern, name) for pattern in own))
        gateway, first = members[0]
        table = f"https.{socket.table.removeprefix('http.')}.{first.position}.{gateway.name}.{gateway.namespace}"
        yield replace(socket, table=table, servers=tuple(members), credential=credential, off_limits=off_limits)


@query
def entrances(db: Database, proxy: Proxy) -> tuple[Entrance, ...]:
    found = []
    sockets, withheld = _sockets(db, proxy)
    for (port, bind), servers in sorted(sockets.items()):
        table = f"http.{port}.{bind}" if bind else f"http.{port}"
        plain = tuple(entry for entry in servers if not entry[1].credential)
        socket = Entrance(scope_of(db, proxy), bind, port, table, plain)
        if not servers[0][1].credential:  # The oldest server decides whether the socket speaks TLS.
            found.append(socket)
        elif proxy.is_authenticated:  # Keys never travel on the plaintext port.
            for entrance in _by_credential(servers, socket, {host for where, host in withheld if where == port}):
                if entrance.credential and is_usable(db, proxy.namespace, entrance.credential):
                    found.append(entrance)
    return tuple(found)


def _chains(entrance: Entrance) -> Iterator[Chain]:
    handler = HttpProxy(entrance.table)
    if entrance.credential is None:
        yield Chain("http", handler)
        return
    # A chain for each name, so that adding a host drains no connection to another.
    for name in sorted({host.pattern for _, server in entrance.servers for host in server.hosts}):
        yield Chain(f"https.{name}", handler, tls=server_tls(entrance.credential), server_name=name)


def listeners(all_entrances: tuple[Entrance, ...], ipv6: bool, guard: Guard) -> Iterator[Listener]:
    for (port, bind), members in itertools.groupby(all_entrances, lambda entrance: (entrance.port, entrance.bind)):
        addresses = (bind,) if bind else any_address(ipv6)
        chains = tuple(chain for entrance in members for chain in _chains(entrance))
        yield Listener(f"{addresses[0]}_{port}", Role.GATEWAY, addresses, port, chains, guard=guard)


def check_rivals(db: Database, gateway: Gateway, report: Report) -> None:
    """Compares with the Gateways that have the same selector, which are sure to share its pods."""
    alike = (
        other
        for other in db.find(_BY_SELECTOR, min(gateway.selector, default=None))
        if other.selector == gateway.selector
    )
    everyones = [(other.meta.key, server) for other in oldest_first(alike) for server in other.servers]
    for server in gateway.servers:
        on_socket = [entry for entry in everyones if (entry[1].port, entry[1].bind) == (server.port, server.bind)]
        path, names = ("spec", "servers", server.position), {host.pattern for host in server.hosts}
        if bool(on_socket[0][1].credential) != bool(server.credential):
            message = f"{on_socket[0][0]} uses port {server.port} for another protocol; the server is left out"
            report.add(Code.CONFLICT, (*path, "port"), message)
            continue
        for key, older in on_socket[: on_socket.index((gateway.meta.key, server))]:
            taken = sorted(names.intersection(host.pattern for host in older.hosts))
            if taken and older.credential and server.credential and older.credential != server.credential:
                message = f"{key} serves {', '.join(taken)} with other TLS settings; here that is left out"
                report.add(Code.CONFLICT, (*path, "hosts"), message)
