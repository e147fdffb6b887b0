"""The Services and route sets that are handed to a provider, as the one model of a load balancer."""

from msgspec.structs import replace

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.mesh.provider_settings import AddressPool
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, BalancerRoute, ProviderName
from controlplane.translate.balancers.services import service_balancer, services_of
from controlplane.translate.mesh_settings import mesh_config
from controlplane.translate.registry.pools import policy_against, whole_pool
from controlplane.translate.routing.inputs import FRONT_ENDS
from controlplane.translate.tables import NODES

_NODES = Index(NODES, lambda node: [(None, node)])


def _with_servers(db: Database, provider: ProviderName, route: BalancerRoute) -> BalancerRoute:
    if (pool := whole_pool(db, route)) is None:
        return route
    servers = tuple(server for server in pool.servers if not policy_against(db, provider, server))
    return replace(route, pool=replace(pool, servers=servers))


@query
def _route_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    balancer = next(filter(None, (front_end.balancer(db, key) for front_end in FRONT_ENDS)), None)
    if balancer is None:
        return None
    routes = tuple(_with_servers(db, balancer.provider, route) for route in balancer.routes)
    fallback = balancer.fallback and _with_servers(db, balancer.provider, balancer.fallback)
    return replace(balancer, routes=routes, fallback=fallback)


def balancer_of(db: Database, key: ObjectKey) -> Balancer | None:
    return service_balancer(db, key) if key.is_a(SERVICE) else _route_balancer(db, key)


def balanced_by(db: Database, provider: ProviderName) -> list[ObjectKey]:
    """The oldest Service comes first, and the oldest of address front end's objects."""
    return [
        *services_of(db, provider),
        *(key for front_end in FRONT_ENDS for key in front_end.balanced_by(db, provider)),
    ]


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
