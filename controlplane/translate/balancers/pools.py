"""The servers behind one port of a Service, as Kubernetes has them."""

from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database
from controlplane.model.balancer import Pool, PoolMember, Transport
from controlplane.translate.registry.endpoints import slices_of


def pool_of(db: Database, service: Service, number: int, name: str, transport: Transport = "TCP") -> Pool:
    """`number` and `name` are those of the Service's port."""
    servers = {
        # While an endpoint moves between slices, both list it.
        (entry.address, target): PoolMember(
            entry.address, target, entry.node, entry.pod.name if entry.pod else "", entry.is_draining
        )
        for each in slices_of(db, service)
        for port_name, target in (each.ports if transport == "TCP" else each.udp_ports)
        if port_name == name
        for entry in each.endpoints
    }
    port = service.port(number) if transport == "TCP" else None
    is_http2 = port is not None and port.protocol is Protocol.HTTP2
    return Pool(
        service.meta.name, service.host, number, tuple(sorted(servers.values())), is_http2, service.external_name
    )
