"""The Services and route sets that are handed to a provider, as the one model of a load balancer.

Where several Services have the same address or node port, the oldest gets it.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.service import ExposedPort, Exposure, Service
from controlplane.config.mesh.provider_settings import AddressPool
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import ip_address
from controlplane.config.schema.spec import Invalid
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, BalancerRoute, Frontend, ProviderName
from controlplane.model.names import is_ipv6, is_loopback
from controlplane.translate.frontends import BalancedObject
from controlplane.translate.registry.network_policies import policy_on_service
from controlplane.translate.registry.pools import policy_against, pool_of, whole_pool
from controlplane.translate.registry.services import address_owner
from controlplane.translate.routing.inputs import BALANCED_KINDS
from controlplane.translate.tables import NODES, SERVICES, mesh_config

MAX_EXTERNAL_SOCKETS = 2000  # Addresses times ports, so that one Service cannot fill a node's whole plan.


class AddressClaim(NamedTuple):
    kind: Literal["cluster", "node", "external"]
    address: str
    number: int
    is_ipv6: bool
    port: ExposedPort

    @property
    def socket(self) -> tuple[str, str, int]:
        return self.port.transport, self.address, self.number


def external_addresses(service: Service, exposure: Exposure) -> tuple[list[str], list[str]]:
    """Those that are served, and those beyond the limit."""
    published = (address for address in service.reported.addresses if address not in service.reported.proxied)
    listed = dict.fromkeys((*exposure.external_addresses, *(published if exposure.takes_published else ())))
    found = [address for address in listed if can_take(service, address) and address not in service.addresses]
    most = MAX_EXTERNAL_SOCKETS // max(len(exposure.ports), 1)
    return found[:most], found[most:]


def claims(service: Service) -> Iterator[AddressClaim]:
    if (exposure := service.exposure) is None or not service.addresses:
        return
    families = sorted(set(map(is_ipv6, service.addresses)))
    external, _ = external_addresses(service, exposure)
    for port in exposure.ports:
        for address in service.addresses:
            yield AddressClaim("cluster", address, port.number, is_ipv6(address), port)
        yield from (AddressClaim("node", "", port.node_port, family, port) for family in families if port.node_port)
        yield from (AddressClaim("external", address, port.number, is_ipv6(address), port) for address in external)


def can_take(service: Service, address: str) -> bool:
    try:
        is_routable = ip_address(address) == address and not is_loopback(address)
    except Invalid:
        return False
    return is_routable and is_ipv6(address) in map(is_ipv6, service.addresses)


_BY_PROVIDER = Index[ProviderName, Meta](
    SERVICES, lambda service: [(service.exposure.provider, service.meta)] if service.exposure else []
)
_BY_SOCKET = Index[tuple[str, str, int], Meta](
    SERVICES, lambda service: [(claim.socket, service.meta) for claim in claims(service)]
)
_BY_HEALTH_PORT = Index[tuple[str, int], Meta](
    SERVICES,
    lambda service: (
        [(("TCP", port), service.meta)] if service.exposure and (port := service.exposure.health_port) else []
    ),
)
_BALANCED = Index[None, Service](
    SERVICES, lambda service: [(None, service)] if service.exposure or service.reported.conditions else []
)
_NODES = Index(NODES, lambda node: [(None, node)])
_NODES_AT = Index(NODES, lambda node: [(address, node.name) for address in set(node.addresses)])


def _is_on_a_node(db: Database, claim: AddressClaim) -> bool:
    return claim.kind == "external" and bool(db.find(_NODES_AT, claim.address))


def owner_of(db: Database, claim: AddressClaim) -> ObjectKey:
    """A cluster IP or a node port is its own Service's, whoever lists that address, or a node's, as external."""
    if claim.address and (service := address_owner(db, claim.address)):
        return service.meta.key
    if _is_on_a_node(db, claim):
        transport, _, port = claim.socket
        if holders := db.find(_BY_SOCKET, (transport, "", port)) or db.find(_BY_HEALTH_PORT, (transport, port)):
            return min(holders).key
    return min(db.find(_BY_SOCKET, claim.socket)).key


def is_claimed(db: Database, address: str, port: int) -> bool:
    """Whether a provider takes TCP there. With no address, it is a node port."""
    return bool(db.find(_BY_SOCKET, ("TCP", address, port)))


def services_of(db: Database, provider: ProviderName) -> list[ObjectKey]:
    return [meta.key for meta in sorted(db.find(_BY_PROVIDER, provider))]


def _refusal(db: Database, service: Service, exposure: Exposure) -> str:
    """OVN keeps the caller's address, so there the policy stays in force."""
    targets = (port.target for port in exposure.ports if port.transport == "TCP")
    if exposure.provider is ProviderName.NODE and (policy := policy_on_service(db, service, targets)):
        return f"{policy} selects its pods, and {exposure.provider} would get past it by calling from the node"
    return ""


@query
def service_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    service = db.get(SERVICES, key)
    if service is None or (exposure := service.exposure) is None:
        return None
    pools = {port: pool_of(db, service, port.number, port.name, port.transport) for port in exposure.ports}
    frontends = tuple(
        Frontend(
            kind=claim.kind,
            transport=claim.port.transport,
            address=claim.address,
            port=claim.number,
            is_ipv6=claim.is_ipv6,
            pool=pools[claim.port],
            is_local=exposure.is_local_inside if claim.kind == "cluster" else exposure.is_local_outside,
            position=claim.port.position,
        )
        for claim in claims(service)
        if owner_of(db, claim) == key and not (claim.number == claim.port.node_port and _is_on_a_node(db, claim))
    )
    provider, refusal = exposure.provider, _refusal(db, service, exposure)
    return Balancer("Service", key.namespace, key.name, provider, frontends, exposure.affinity_seconds, refusal=refusal)


def _with_servers(db: Database, provider: ProviderName, route: BalancerRoute) -> BalancerRoute:
    if (pool := whole_pool(db, route)) is None:
        return route
    servers = tuple(server for server in pool.servers if not policy_against(db, provider, server))
    return replace(route, pool=replace(pool, servers=servers))


@query
def _route_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    if (kind := BALANCED_KINDS.get(key.group_kind)) is None or (balancer := kind.balancer(db, key)) is None:
        return None
    routes = tuple(_with_servers(db, balancer.provider, route) for route in balancer.routes)
    fallback = balancer.fallback and _with_servers(db, balancer.provider, balancer.fallback)
    return replace(balancer, routes=routes, fallback=fallback)


def balancer_of(db: Database, key: ObjectKey) -> Balancer | None:
    return service_balancer(db, key) if key.is_a(SERVICE) else _route_balancer(db, key)


def balanced_by(db: Database, provider: ProviderName) -> list[ObjectKey]:
    """The Services, and then the route sets of each kind. Of each, the oldest comes first."""
    route_sets = (key for kind in BALANCED_KINDS.values() for key in kind.balanced_by(db, provider))
    return [*services_of(db, provider), *route_sets]


@query
def balanced_objects(db: Database) -> dict[ObjectKey, BalancedObject]:
    """All that have a provider of ours, or still have a status that we wrote."""
    found = {
        service.meta.key: BalancedObject(service.exposure.provider if service.exposure else None, service.reported)
        for service in db.find(_BALANCED, None)
    }
    for kind in BALANCED_KINDS.values():
        found |= kind.objects(db)
    return found


@query
def balancers(db: Database, provider: ProviderName) -> dict[ObjectKey, Balancer]:
    """The oldest first."""
    return {key: balancer for key in balanced_by(db, provider) if (balancer := balancer_of(db, key))}


@query
def nodes(db: Database) -> tuple[Node, ...]:
    return tuple(db.find(_NODES, None))


@query
def address_pool(db: Database) -> AddressPool:
    return mesh_config(db).haproxy or AddressPool()


@query
def node_addresses(db: Database) -> frozenset[str]:
    return frozenset(address for node in nodes(db) for address in node.addresses)


@query
def is_needed(db: Database, provider: ProviderName) -> bool:
    """A provider that has settings runs even with nothing to serve, to remove what an earlier run has left."""
    config = mesh_config(db)
    settings: dict[ProviderName, object] = {ProviderName.HAPROXY: config.haproxy, ProviderName.OVN: config.ovn}
    return settings.get(provider) is not None or bool(balanced_by(db, provider))
