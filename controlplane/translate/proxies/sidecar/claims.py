"""The connections that each Service asks a sidecar for."""

from collections.abc import Iterator

from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.names import is_dns_name, is_socket_path, is_valid_sni
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.proxies.routes import ConnectionRoute, connection_routes, tcp_proxy
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.pod_addresses import pod_targets
from controlplane.translate.registry.endpoints import backends
from controlplane.translate.registry.services import address_owner, own_addresses, resolve, service_at
from controlplane.translate.routing.mesh import select_connection_rules
from controlplane.translate.routing.selection import RouteContext


class PortClaim(Value, frozen=True):
    """Connections to one port of one address, or of any. Where several are for the same, the lowest `rank` wins.

    `table` is the route table for those that speak HTTP, if the Service has one of its own.
    `yields_to` is the namespace and host of a Kubernetes Service that has the address, should the proxy import it.
    """

    address: str
    port: int
    rank: tuple[bool, bool, Meta]
    protocol: Protocol
    routes: tuple[ConnectionRoute, ...]
    table: str = ""
    yields_to: tuple[str, str] | None = None

    @property
    def is_headless(self) -> bool:
        return self.rank[1]


def own_table(egress: EgressScope, service: Service, port: ServicePort, protocol: Protocol) -> str:
    """The name of the route table that only this port's own listeners use, if they need one."""
    has_none = protocol.is_opaque or service.external_name or egress.is_routed_by_host(service, port, protocol)
    return "" if has_none else f"{service.host}:{port.number}"


def _places(db: Database, egress: EgressScope, service: Service, port: ServicePort) -> list[tuple[str, int]]:
    if egress.is_bound:
        return [] if port.number in PROXY_OWN else [(egress.listener.bind, port.number)]
    if service.is_headless:
        endpoints = {backend.endpoint for backend in backends(db, service) if backend.port == port.number}
        places = {(endpoint.address, endpoint.port) for endpoint in endpoints}
        places |= {(address, target) for pod, target in pod_targets(db, service, port) for address in pod.addresses}
        return sorted(place for place in places if not (is_dns_name(place[0]) or is_socket_path(place[0])))
    if not service.is_entry:
        return [(address, port.number) for address in own_addresses(db, service)]
    takes_any = (service.subnets or not service.addresses) and port.number not in PROXY_OWN
    return [(address, port.number) for address in (*service.addresses, *([""] if takes_any else []))]


def port_routes(
    db: Database, egress: EgressScope, service: Service, port: int, is_tls: bool, is_shared: bool
) -> Iterator[ConnectionRoute]:
    """On an address that `is_shared` with other hosts, a Service takes only its own subnets and its own name."""
    context = RouteContext(egress.scope, MESH, port, "" if egress.is_bound else service.host)
    rules = select_connection_rules(db, egress.scope.namespace, service.host, is_tls, egress.not_imported).winners
    found = list(connection_routes(db, rules, context))
    if not (is_tls and found):
        found.append(ConnectionRoute("", "*", tcp_proxy(db, [Destination((), service.host, port=port)], context)))
    if is_tls and is_shared:
        found = [route._replace(sni=service.host) if route.sni == "*" else route for route in found]
    for route in found:
        if is_valid_sni(route.sni):
            subnets = (route.subnet,) if route.subnet or not (is_shared and service.subnets) else service.subnets
            yield from (route._replace(subnet="" if subnet.endswith("/0") else subnet) for subnet in subnets)
            if not (is_tls or route.subnet):
                return


@query
def service_claims(db: Database, egress: EgressScope, host: str) -> tuple[PortClaim, ...]:
    service = service_at(db, egress.scope, host)
    if service and egress.is_bound:
        service = resolve(db, egress.scope, host)
    if service is None or egress.listener.is_proxy:
        return ()
    claims, rank = [], (service.is_entry, service.is_headless, service.meta)
    for port, protocol in egress.ports(service):
        if protocol.is_http and egress.is_routed_by_host(service, port, protocol):
            continue
        table = own_table(egress, service, port, protocol)
        by_sharing: dict[bool, tuple[ConnectionRoute, ...]] = {}
        for address, number in _places(db, egress, service, port):
            is_shared = not (address or egress.is_bound)
            if is_shared not in by_sharing:
                found = port_routes(db, egress, service, port.number, protocol is Protocol.TLS, is_shared)
                by_sharing[is_shared] = () if protocol.is_http else tuple(found)
            may_be_taken = (service.is_entry or service.is_headless) and not egress.is_bound
            owner = address_owner(db, address) if may_be_taken else None
            yields_to = (owner.meta.namespace, owner.host) if owner and owner.port(number) else None
            claims.append(PortClaim(address, number, rank, protocol, by_sharing[is_shared], table, yields_to))
    return tuple(claims)
