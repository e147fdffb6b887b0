"""A gateway's UDP ports. Envoy has no weighted clusters for UDP, so each port has one, with weighted endpoints."""

from collections import Counter

from controlplane.config.meta import oldest_first
from controlplane.config.routing.route_set import ConnectionRule, Destination
from controlplane.incremental import Database, query
from controlplane.model.cluster import (
    Algorithm,
    Cluster,
    ConnectionPool,
    DiscoveryType,
    Endpoint,
    EndpointGroup,
    LoadBalancer,
    Locality,
)
from controlplane.model.listener import UdpListener, any_address
from controlplane.model.proxy import Scope
from controlplane.ports import OUTBOUND_CAPTURE, PROXY_OWN
from controlplane.translate.proxies.gateway import GatewayKey
from controlplane.translate.registry.pools import pool_of
from controlplane.translate.registry.services import service_at
from controlplane.translate.registry.workloads import GatewayWorkload, services_selecting
from controlplane.translate.routing.listeners import SniClaim, merged_listeners

_NOWHERE = "127.0.0.1", OUTBOUND_CAPTURE  # Nothing listens there for UDP, so a backend's share of packets is dropped.
_TOTAL_WEIGHT = 1_000_000
# Each client's address and port holds a socket for a minute, and anyone can forge those.
_POOL = ConnectionPool(max_connections=10_000)
_BALANCER = LoadBalancer(Algorithm.ROUND_ROBIN)


def target_port(db: Database, workload: GatewayWorkload, number: int) -> int:
    services = oldest_first(services_selecting(db, workload.namespace, workload.labels))
    ports = (service.udp_port(number) for service in services if service.translates_gateway_ports)
    return next((port.target for port in ports if port and isinstance(port.target, int)), number)


def udp_claims(db: Database, gateway: GatewayKey) -> list[tuple[UdpListener, SniClaim]]:
    found: dict[int, tuple[UdpListener, SniClaim]] = {}
    for claim in merged_listeners(db, gateway.workload).udp:
        if (port := target_port(db, gateway.workload, claim.listener.port)) not in PROXY_OWN:
            cluster = Cluster(f"udp|{port}", DiscoveryType.EDS, balancer=_BALANCER, pool=_POOL)
            addresses = any_address(gateway.has_ipv6)
            found.setdefault(port, (UdpListener(f"udp_{addresses[0]}_{port}", addresses, port, cluster), claim))
    return list(found.values())


@query
def udp_listeners(db: Database, gateway: GatewayKey) -> list[tuple[UdpListener, ConnectionRule]]:
    return [(listener, claim.rule) for listener, claim in udp_claims(db, gateway) if claim.rule]


def _servers(db: Database, scope: Scope, to: Destination) -> list[tuple[str, int]]:
    service = service_at(db, scope, to.host)
    if service is None or (port := service.udp_port(to.port or 0)) is None:
        return []
    pool = pool_of(db, service, port.number, port.name, "UDP")
    return [(server.address, server.port) for server in pool.usable(service.prefers_ipv6)]


def endpoints(db: Database, scope: Scope, rule: ConnectionRule) -> list[EndpointGroup[Endpoint]]:
    weights, total = Counter[tuple[str, int]](), sum(to.weight for to in rule.destinations)
    for to in rule.destinations:
        if to.weight:
            servers = _servers(db, scope, to) or [_NOWHERE]
            weights.update(dict.fromkeys(servers, max(round(_TOTAL_WEIGHT * to.weight / total / len(servers)), 1)))
    found = tuple(Endpoint(Locality(), *server, weight=weight) for server, weight in sorted(weights.items()))
    return [EndpointGroup(Locality(), found, 1)] if found else []
