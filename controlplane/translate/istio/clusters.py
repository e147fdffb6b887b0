"""A Service and its DestinationRules to outbound clusters, and the endpoints of each."""

from msgspec.structs import replace

from controlplane.config.destination_rule import Subset
from controlplane.config.service import Protocol, Service, ServicePort
from controlplane.config.traffic_policy import Policy, TlsMode, TrafficPolicy
from controlplane.incremental import Database, Index, query
from controlplane.model.cluster import (
    Algorithm,
    ClientTls,
    Cluster,
    ConnectionPool,
    Discovery,
    Endpoint,
    HashKey,
    HttpVersion,
    LoadBalancer,
)
from controlplane.model.names import outbound_cluster
from controlplane.model.scope import Scope
from controlplane.model.tls import spiffe_id
from controlplane.model.value import Labels, Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.istio.mutual_tls import accepts_mutual_tls, is_wholly_meshed, server_identities
from controlplane.translate.istio.scope import destination_rules
from controlplane.translate.kubernetes.endpoints import backends, usable_backends
from controlplane.translate.kubernetes.services import clients_pick_endpoint, resolve
from controlplane.translate.tables import VIRTUAL_SERVICES

# A headless or ExternalName Service's own cluster goes on to the address that the client chose. A request that
# a rule brings there from another host has no such address, and goes to this subset, which no user can name.
ANY_ENDPOINT = "*"

_CLIENT_AFFINITY = LoadBalancer(Algorithm.RING_HASH, HashKey("peer"))
_HTTP_VERSIONS = {Protocol.HTTP2: HttpVersion.HTTP2, Protocol.DETECTED: HttpVersion.SAME_AS_CLIENT}
_ROUTED_TO = Index(VIRTUAL_SERVICES, lambda vs: [(to.host, True) for to in vs.destinations()])


class Outbound(Value, frozen=True):
    """A cluster, and which of its Service's endpoints belong in it."""

    cluster: Cluster
    port_name: str
    labels: Labels
    tls_mode: TlsMode | None


def http_version(port: ServicePort) -> HttpVersion:
    return _HTTP_VERSIONS.get(port.protocol, HttpVersion.HTTP1)


def _discovery(service: Service, subset: str, balancer: LoadBalancer) -> Discovery:
    if balancer.algorithm is Algorithm.PASSTHROUGH or (clients_pick_endpoint(service) and not subset):
        return Discovery.ORIGINAL_DESTINATION
    return Discovery.DNS if service.external_name else Discovery.ENDPOINTS


def _cluster(service: Service, port: ServicePort, subset: str, policy: Policy) -> Cluster:
    balancer = policy.balancer or (_CLIENT_AFFINITY if service.has_client_affinity else LoadBalancer())
    pool = policy.pool or ConnectionPool()
    discovery = Discovery.NONE if policy.tls_mode == "UNAVAILABLE" else _discovery(service, subset, balancer)
    return Cluster(
        name=outbound_cluster(service.host, port.number, subset),
        discovery=discovery,
        http_version=pool.http_version or http_version(port),
        balancer=balancer,
        pool=pool,
        outliers=policy.outliers,
        targets=(service.external_name,) if discovery is Discovery.DNS else (),
        target_port=port.number if discovery is Discovery.DNS else 0,
    )


@query
def service_clusters(db: Database, scope: Scope, host: str) -> dict[str, Outbound]:
    service = resolve(db, scope, host)
    if service is None or service.host != host:
        return {}
    rules = destination_rules(db, scope, service)
    shared = next((rule.policy for rule in rules if rule.policy), TrafficPolicy())
    subsets = {"": Subset(0, "", frozenset(), None)}
    # Every proxy that holds a DNS cluster keeps resolving it, so there is none until a rule needs it.
    if service.is_headless or (service.external_name and db.find(_ROUTED_TO, host)):
        subsets[ANY_ENDPOINT] = Subset(0, ANY_ENDPOINT, frozenset(), None)
    for rule in rules:
        for subset in rule.subsets:
            subsets.setdefault(subset.name, subset)
    found = {}
    for port in service.ports:
        inherited = shared.for_port(port.number, Policy())
        for subset in subsets.values():
            policy = subset.policy.for_port(port.number, inherited) if subset.policy else inherited
            cluster = _cluster(service, port, subset.name, policy)
            # Any name can resolve to loopback, where a proxy would reach its own admin API.
            if cluster.target_port not in PROXY_OWN:
                found[cluster.name] = Outbound(cluster, port.name, subset.labels, policy.tls_mode)
    return found


def cluster_for(db: Database, scope: Scope, host: str, port: int, subset: str = "") -> Cluster | None:
    outbound = service_clusters(db, scope, host).get(outbound_cluster(host, port, subset))
    return outbound.cluster if outbound else None


def with_mutual_tls(db: Database, host: str, outbound: Outbound) -> Cluster:
    """The cluster as it is for a proxy that has a certificate."""
    servers = server_identities(db, host)
    if outbound.tls_mode == "ISTIO_MUTUAL":
        # An empty list would accept any server, so with no pod to expect, expect one that cannot exist.
        tls = ClientTls(servers or (spiffe_id("-", "-"),), is_per_endpoint=False)
    elif outbound.tls_mode == "DISABLE" or not servers:
        tls = None
    elif outbound.cluster.discovery is Discovery.ENDPOINTS:
        tls = ClientTls(servers, is_per_endpoint=True)
    else:  # An address that the client chose carries no mark, so it is all of them or none.
        tls = ClientTls(servers, is_per_endpoint=False) if is_wholly_meshed(db, host, outbound.port_name) else None
    return replace(outbound.cluster, tls=tls)


def service_endpoints(db: Database, scope: Scope, host: str) -> dict[str, list[Endpoint]]:
    return {
        name: [
            replace(backend.endpoint, has_mutual_tls=accepts_mutual_tls(db, backend.pod, backend.endpoint.port))
            for backend in usable_backends(backends(db, host), outbound.port_name, outbound.labels)
        ]
        for name, outbound in service_clusters(db, scope, host).items()
        if outbound.cluster.discovery is Discovery.ENDPOINTS
    }
