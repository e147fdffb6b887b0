"""Which route tables a sidecar's outbound listeners name, and what becomes of a request for no host in them."""

from collections.abc import Iterator

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.routing.route_set import MESH
from controlplane.incremental import Database, query
from controlplane.model.listener import TcpProxy
from controlplane.model.names import ALLOW_ANY, PASSTHROUGH_CLUSTER
from controlplane.model.proxy import Scope
from controlplane.model.route import Forward, Respond, Route, VirtualHost, WeightedCluster
from controlplane.model.value import Value
from controlplane.translate.proxies.routes import plain_route
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.outbound_hosts import routes_for, shared_ports
from controlplane.translate.proxies.sidecar.outbound_listeners import (
    own_table,
    range_owners,
    range_table_name,
    table_name,
)
from controlplane.translate.proxies.sidecar.pod_addresses import listed_ports
from controlplane.translate.registry.services import service_at
from controlplane.translate.routing.selection import RouteContext

_UNKNOWN_HOST = Respond(502, "the mesh does not know this host, and its outbound policy is REGISTRY_ONLY\n")


class SharedTable(Value, frozen=True, cache_hash=True):
    """A table of all hosts on its `ports`. One with an `owner` is for a subnet whose other connections go there."""

    name: str
    egress: EgressListener
    ports: tuple[int, ...]
    pod_port: int = 0
    owner: TcpProxy | None = None


def _tables_of(db: Database, scope: Scope, egress: EgressListener) -> Iterator[SharedTable]:
    ports = shared_ports(db, scope, egress)
    if egress.is_proxy:
        yield SharedTable(table_name(egress, egress.port), egress, ports)
        return
    listed = listed_ports(db, scope, egress)
    yield from (SharedTable(table_name(egress, port), egress, (port,), port if port in listed else 0) for port in ports)
    for (port, subnet), owner in range_owners(db, scope, egress).items():
        if port in ports:
            yield SharedTable(range_table_name(table_name(egress, port), subnet), egress, (port,), owner=owner)


@query
def shared_tables(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> list[SharedTable]:
    """A port's own egress listener comes after the catch-all, and wins."""
    return list({table.name: table for egress in listeners for table in _tables_of(db, scope, egress)}.values())


@query
def tables_by_port(
    db: Database, scope: Scope, listeners: tuple[EgressListener, ...]
) -> dict[tuple[EgressListener, int], list[SharedTable]]:
    found: dict[tuple[EgressListener, int], list[SharedTable]] = {}
    for table in shared_tables(db, scope, listeners):
        for port in table.ports:
            found.setdefault((table.egress, port), []).append(table)
    return found


def own_table_names(db: Database, egress: EgressScope, host: str) -> dict[int, str]:
    """By port, the tables that only the host's own listeners use."""
    if not (service := service_at(db, egress.scope, host)):
        return {}
    names = {port.number: own_table(db, egress, service, port, protocol) for port, protocol in egress.ports(service)}
    return {port: name for port, name in names.items() if name}


def _for_any_host(name: str, routes: tuple[Route, ...]) -> VirtualHost:
    """The address decides, and not the Host header, so it is here that a request to an HTTP proxy arrives."""
    return VirtualHost(name, ("*",), routes, passes_connect=True)


def own_table_hosts(db: Database, egress: EgressScope, host: str) -> list[VirtualHost]:
    """The only virtual host of each of those, which has its table's name."""
    names = own_table_names(db, egress, host)
    return [_for_any_host(name, routes_for(db, egress, host, port)) for port, name in names.items()]


def unknown_hosts(db: Database, scope: Scope, policy: OutboundPolicy, table: SharedTable) -> VirtualHost:
    if owner := table.owner:
        targets = tuple(WeightedCluster(*share) for share in owner.weights) or (WeightedCluster(owner.cluster),)
        return _for_any_host("range", (Route("range", Forward(targets)),))
    if not policy.allows_any:
        return VirtualHost("block_all", ("*",), (Route("block_all", _UNKNOWN_HOST),))
    if policy.via:
        route = plain_route(db, ALLOW_ANY, policy.via, RouteContext(scope, MESH, 0))
    else:
        route = Route(ALLOW_ANY, Forward((WeightedCluster(PASSTHROUGH_CLUSTER),)), pod_port=table.pod_port)
    return _for_any_host(ALLOW_ANY, (route,))
