"""The servers behind one port of a Service as Kubernetes has them, for a load balancer."""

from collections.abc import Iterator

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.endpoint_slice import SliceEndpoint
from controlplane.config.kubernetes.service import Protocol, Service
from controlplane.incremental import Database, query
from controlplane.model.balancer import BalancerRoute, Pool, PoolMember, ProviderName, Transport
from controlplane.translate.registry.endpoints import pods_at, slices_of
from controlplane.translate.registry.network_policies import policy_on_endpoint
from controlplane.translate.registry.services import address_owner
from controlplane.translate.tables import PODS, SERVICES


def pool_of(db: Database, service: Service, number: int, name: str, transport: Transport = "TCP") -> Pool:
    """`number` and `name` are those of the Service's port."""
    servers = {
        # While an endpoint moves between slices, both list it.
        (entry.address, target): PoolMember(
            entry.address, target, entry.node, entry.pod.name if entry.pod else "", entry.is_draining
        )
        for endpoint_slice in slices_of(db, service)
        for port_name, target in (endpoint_slice.ports if transport == "TCP" else endpoint_slice.udp_ports)
        if port_name == name
        for entry in endpoint_slice.endpoints
    }
    port = service.port(number) if transport == "TCP" else None
    is_http2 = port is not None and port.protocol is Protocol.HTTP2
    members = tuple(sorted(servers.values()))
    return Pool(service.meta.name, service.host, number, members, is_http2, service.external_name)


def _owners(db: Database, endpoint: SliceEndpoint) -> Iterator[ObjectKey]:
    if endpoint.pod:
        yield endpoint.pod
        # Kubernetes' own slices end here, even while they list a pod whose address has passed to another.
        pod = db.get(PODS, endpoint.pod)
        if pod is None or pod.has_finished or not pod.addresses or endpoint.address in pod.addresses:
            return
    yield from (pod.key for pod in pods_at(db, endpoint.address))
    if service := address_owner(db, endpoint.address):
        yield service.meta.key


@query
def foreign_namespace(db: Database, key: ObjectKey) -> str:
    """Another namespace that has a pod or a Service among this Service's endpoints, if any does."""
    service = db.get(SERVICES, key)
    slices = slices_of(db, service) if service else ()
    endpoints = (endpoint for endpoint_slice in slices for endpoint in endpoint_slice.endpoints)
    namespaces = {owner.namespace for endpoint in endpoints for owner in _owners(db, endpoint)}
    return min(namespaces - {key.namespace}, default="")


def policy_against(db: Database, provider: ProviderName, server: PoolMember) -> ObjectKey | None:
    """The NetworkPolicy that HAProxy would get past, were it on the server's node. The gateway is a pod like any."""
    is_on_node = provider is ProviderName.HAPROXY
    return policy_on_endpoint(db, server.address, server.port, as_node=True) if is_on_node else None


def whole_pool(db: Database, route: BalancerRoute) -> Pool | None:
    service = route.pool and db.get(SERVICES, SERVICE.key(route.namespace, route.pool.service))
    port = service.port(route.pool.port) if service and route.pool else None
    return pool_of(db, service, port.number, port.name) if service and port else None
