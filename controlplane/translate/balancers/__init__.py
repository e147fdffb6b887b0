"""Services that are handed to a provider, and Ingresses, to the one model of a load balancer."""

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.mesh.provider_settings import AddressPool
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, ProviderName
from controlplane.translate.balancers.services import service_balancer, services_of
from controlplane.translate.frontends.ingress.paths import ingress_balancer, ingresses_of
from controlplane.translate.mesh_settings import mesh_config
from controlplane.translate.tables import NODES

_NODES = Index(NODES, lambda node: [(None, node)])


def balancer_of(db: Database, key: ObjectKey) -> Balancer | None:
    return service_balancer(db, key) if key.is_a(SERVICE) else ingress_balancer(db, key)


@query
def balancers(db: Database, provider: ProviderName) -> dict[ObjectKey, Balancer]:
    """The oldest first."""
    keys = (*services_of(db, provider), *ingresses_of(db, provider))
    return {key: balancer for key in keys if (balancer := balancer_of(db, key))}


@query
def nodes(db: Database) -> tuple[Node, ...]:
    return tuple(db.find(_NODES, None))


@query
def address_pool(db: Database) -> AddressPool:
    return mesh_config(db).haproxy or AddressPool()


@query
def node_addresses(db: Database) -> frozenset[str]:
    return frozenset(each for node in nodes(db) for each in node.addresses)


@query
def is_needed(db: Database, provider: ProviderName) -> bool:
    """A provider that has settings runs even with nothing to serve, to remove what an earlier run has left."""
    config = mesh_config(db)
    settings: dict[ProviderName, object] = {ProviderName.HAPROXY: config.haproxy, ProviderName.OVN: config.ovn}
    return settings.get(provider) is not None or bool(services_of(db, provider) or ingresses_of(db, provider))
