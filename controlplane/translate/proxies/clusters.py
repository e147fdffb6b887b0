"""A Service and its backend policies to outbound clusters.

Routes need only a cluster's settings. Its endpoints and its TLS are added later, so pod churn recompiles no route.
"""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from controlplane.config.kubernetes.service import Protocol, Resolution, Service, ServicePort
from controlplane.config.routing.backend_policy import ClientTls, PortPolicy, Subset
from controlplane.incremental import Database, query
from controlplane.model import cluster as model
from controlplane.model.names import ANY_ENDPOINT, OVER_HTTP2, outbound_cluster
from controlplane.model.proxy import Scope
from controlplane.model.tls import SecretContent
from controlplane.model.value import Labels, Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.proxies.backend_tls import originating_subsets
from controlplane.translate.proxies.cluster_endpoints import Form, Selection, as_model, cluster_endpoints
from controlplane.translate.registry.endpoints import backend_parts, backend_parts_on
from controlplane.translate.registry.locality import compared_labels, distribution_of
from controlplane.translate.registry.services import clients_pick_endpoint, resolve, service_at, service_spelt
from controlplane.translate.routing.backend_policies import backend_policies, port_policy, shared_policy, subsets_of
from controlplane.translate.routing.inputs import is_grpc_backend, is_routed_to
from controlplane.translate.security import policies as security
from controlplane.translate.security.certificates import Origination, for_host, origination
from controlplane.translate.tables import mesh_config, settings

E = TypeVar("E")

_CLIENT_AFFINITY = model.LoadBalancer(model.Algorithm.RING_HASH, model.HashKey("peer"))
_DEFAULT_BALANCER, _DEFAULT_POOL = model.LoadBalancer(), model.ConnectionPool()
_NO_LABELS: Labels = frozenset()
_HTTP_VERSIONS = {
    Protocol.HTTP2: model.HttpVersion.HTTP2,
    Protocol.GRPC_WEB: model.HttpVersion.HTTP2,
    Protocol.DETECTED: model.HttpVersion.SAME_AS_CLIENT,
}
_DISCOVERIES = {
    Resolution.NONE: model.DiscoveryType.ORIGINAL_DST,
    Resolution.STATIC: model.DiscoveryType.EDS,
    Resolution.DNS: model.DiscoveryType.STRICT_DNS,
    Resolution.DNS_ROUND_ROBIN: model.DiscoveryType.LOGICAL_DNS,
    Resolution.DYNAMIC_DNS: model.DiscoveryType.DYNAMIC_FORWARD_PROXY,
}
_NEEDS_A_CLIENT = (model.DiscoveryType.ORIGINAL_DST, model.DiscoveryType.DYNAMIC_FORWARD_PROXY)
_BY_DNS = (model.DiscoveryType.STRICT_DNS, model.DiscoveryType.LOGICAL_DNS)
_NOBODY = "spiffe://-"  # An empty list would accept any server.


class OutboundCluster(Value, frozen=True):
    """A cluster that lacks only what depends on endpoints and Secrets, and which endpoints belong in it.

    As in Istio, a sidecar `may_read_secrets` only for a rule that selects it.
    """

    cluster: model.Cluster
    port: int
    subset: str
    labels: Labels
    tls: ClientTls | None
    may_read_secrets: bool


def http_version(protocol: Protocol) -> model.HttpVersion:
    return _HTTP_VERSIONS.get(protocol, model.HttpVersion.HTTP1)


def _version_towards(scope: Scope, service: Service, protocol: Protocol) -> model.HttpVersion:
    if protocol is Protocol.DETECTED or (protocol is Protocol.TCP and service.subnets):
        # A gateway offers HTTP/2 to every browser, so there the client's choice says nothing about the server.
        return model.HttpVersion.HTTP1 if scope.is_gateway else model.HttpVersion.SAME_AS_CLIENT
    return http_version(protocol)


def _discovery(service: Service, subset: str, balancer: model.LoadBalancer) -> model.DiscoveryType:
    discovery = model.DiscoveryType.STRICT_DNS if service.external_name else _DISCOVERIES[service.resolution]
    is_passed_on = balancer.algorithm is model.Algorithm.PASSTHROUGH or (clients_pick_endpoint(service) and not subset)
    if is_passed_on and discovery is not model.DiscoveryType.DYNAMIC_FORWARD_PROXY:
        return model.DiscoveryType.ORIGINAL_DST
    return discovery


def _balancer(db: Database, service: Service, policy: PortPolicy) -> model.LoadBalancer:
    balancer = policy.balancer or (_CLIENT_AFFINITY if service.has_client_affinity else _DEFAULT_BALANCER)
    if balancer.locality.origin == "default" and (distribution := distribution_of(db, service)):
        return replace(balancer, locality=model.LocalityPolicy(priority=distribution.labels, origin="service"))
    return balancer


def _cluster(
    db: Database, scope: Scope, service: Service, port: ServicePort, subset: str, policy: PortPolicy
) -> model.Cluster:
    balancer = _balancer(db, service, policy)
    pool, discovery = policy.pool or _DEFAULT_POOL, _discovery(service, subset, balancer)
    is_redirected = service.resolution is Resolution.NONE and port.has_target
    target_port = int(port.target) if is_redirected or discovery is model.DiscoveryType.DYNAMIC_FORWARD_PROXY else 0
    has_own_tls = policy.tls is not None and policy.tls.mode in ("SIMPLE", "MUTUAL")
    protocol = Protocol.HTTP2 if subset.startswith(OVER_HTTP2) else port.protocol
    return model.Cluster(
        name=outbound_cluster(service.host, port.number, subset),
        # Any name can resolve to loopback, where a proxy would reach its own admin API.
        discovery=model.DiscoveryType.NONE if target_port in PROXY_OWN else discovery,
        http_version=pool.http_version or _version_towards(scope, service, protocol),
        balancer=balancer,
        pool=pool,
        outliers=policy.outliers,
        target_port=target_port,
        may_be_http=not (port.protocol.is_opaque or has_own_tls),
        tunnel=policy.tunnel,
        proxy_protocol=policy.proxy_protocol,
        retry_budget=policy.retry_budget,
        namespace=service.meta.namespace if service.is_entry else "",
    )


@query
def _service_clusters(db: Database, scope: Scope, host: str) -> dict[str, OutboundCluster]:
    service = resolve(db, scope, host)
    # An ExternalName for a host that the proxy knows uses that host's clusters, except where it asks for TLS itself.
    if is_alias := service is not None and service.host != host:
        service = service_at(db, scope, host) if scope.is_gateway else None
    if service is None:
        return {}
    policies = backend_policies(db, scope, service)
    may_read_secrets = scope.has_keys and (scope.is_gateway or any(policy.selector is not None for policy in policies))
    subsets: dict[str, Subset | None] = {"": None}
    # Every proxy that holds a DNS cluster keeps resolving it, so there is none until a rule needs it.
    if service.is_headless or (service.external_name and is_routed_to(db, service, scope.is_gateway)):
        subsets[ANY_ENDPOINT] = None
    if scope.is_gateway and is_grpc_backend(db, host):
        subsets[OVER_HTTP2] = None
    subsets |= subsets_of(policies)
    found, shared = {}, shared_policy(policies)
    for port in service.ports:
        variants = [
            (name, own.labels if own else _NO_LABELS, port_policy(port.number, shared, own.policy if own else None))
            for name, own in subsets.items()
            if not is_alias
        ]
        for name, tls in originating_subsets(db, scope, host, port.number):
            policy = replace(port_policy(port.number, shared), tls=tls)
            variants += ((start + name, _NO_LABELS, policy) for start in ("", OVER_HTTP2) if start in subsets)
        for name, labels, policy in variants:
            cluster = _cluster(db, scope, service.on_port(port.number), port, name, policy)
            found[cluster.name] = OutboundCluster(cluster, port.number, name, labels, policy.tls, may_read_secrets)
    return found


def service_clusters(db: Database, scope: Scope, host: str) -> dict[str, OutboundCluster]:
    return _service_clusters(db, scope.anywhere, host)


def cluster_for(db: Database, scope: Scope, host: str, port: int, subset: str = "") -> model.Cluster | None:
    outbound = service_clusters(db, scope, host).get(outbound_cluster(host, port, subset))
    return outbound.cluster if outbound else None


def service_called(db: Database, scope: Scope, host: str, namespace: str) -> Service | None:
    """The Service that a program in the namespace means by a host name."""
    return service_spelt(db, host, namespace) or service_at(db, scope, host)


def callable_cluster(db: Database, scope: Scope, service: Service | None, port: int) -> model.Cluster | None:
    """A cluster that the proxy itself can call. It has no original destination to go on to."""
    service = service and resolve(db, scope, service.host)
    if service is None or service.external_name:
        return None
    cluster = cluster_for(db, scope, service.host, port, ANY_ENDPOINT if service.is_headless else "")
    return cluster if cluster and cluster.discovery not in _NEEDS_A_CLIENT else None


def provider_cluster(db: Database, scope: Scope, host: str, port: int, is_grpc: bool) -> model.Cluster | None:
    cluster = callable_cluster(db, scope, service_called(db, scope, host, settings(db).namespace), port)
    return None if cluster and is_grpc and cluster.http_version is not model.HttpVersion.HTTP2 else cluster


def _outbound_clusters(db: Database, scope: Scope, host: str) -> Iterator[tuple[Service, OutboundCluster]]:
    if service := service_at(db, scope, host):
        yield from ((service.on_port(own.port), own) for own in service_clusters(db, scope, host).values())


def _groups(
    db: Database,
    scope: Scope,
    service: Service,
    outbound: OutboundCluster,
    form: Form[E],
    from_node: bool = False,
    node: str | None = None,
) -> tuple[model.EndpointGroup[E], ...]:
    # Only its Pod tells whether an endpoint takes mutual TLS, and as whom.
    needs_pods = scope.has_keys and (outbound.tls is None or outbound.tls.mode == "ISTIO_MUTUAL")
    selection = Selection(outbound.labels, needs_pods, from_node, compared_labels(outbound.cluster), form)
    # On a node, it is the frontend that is local or not.
    node = dict(scope.place).get(model.HOSTNAME_LABEL) if service.is_node_local and not scope.is_node else node or None
    port = outbound.port
    parts = backend_parts(db, service, port) if node is None else backend_parts_on(db, service, port, node)
    return cluster_endpoints(db, outbound.cluster, scope.place, parts, selection)


def _origination(db: Database, scope: Scope, service: Service, outbound: OutboundCluster) -> Origination | str | None:
    tls = outbound.tls
    if tls is None or tls.mode in ("DISABLE", "ISTIO_MUTUAL"):
        return None
    if tls.mode == "BROKEN":
        return tls.mode
    secrets_in = scope.namespace if outbound.may_read_secrets else ""
    return origination(db, tls, secrets_in, service.servers, scope.account)


@query
def _authorizer_hosts(db: Database, scope: Scope) -> frozenset[str]:
    """An HTTP authorizer is sent the Host of the request that it checks, which must not choose who is trusted."""
    named = (authorizer.host for authorizer in mesh_config(db).authorizers if not authorizer.is_grpc)
    services = filter(None, (service_called(db, scope, host, settings(db).namespace) for host in named))
    return frozenset(target.host for service in services if (target := resolve(db, scope, service.host)))


def _mesh_tls(db: Database, service: Service, outbound: OutboundCluster) -> model.MeshTls | None:
    tls, servers = outbound.tls, security.server_identities(db, service)
    sni = security.mesh_sni(
        service.host, outbound.port, "" if outbound.subset.startswith(ANY_ENDPOINT) else outbound.subset
    )
    if tls and tls.mode == "ISTIO_MUTUAL":
        # Bare addresses have no known identity, and there, as in Istio, any in the mesh will do.
        unknown = (_NOBODY,) if service.selector else ()
        return model.MeshTls(tls.servers or servers or unknown, is_per_endpoint=False, sni=tls.server_name or sni)
    if tls or service.is_outside_mesh or not servers:
        return None
    if outbound.cluster.discovery in (model.DiscoveryType.EDS, *_BY_DNS):
        return model.MeshTls(servers, is_per_endpoint=True, sni=sni)
    if service.is_headless:
        plain = security.plaintext_destinations(db, service, outbound.port)
        return None if plain is None else model.MeshTls(servers, is_per_endpoint=False, sni=sni, plaintext_to=plain)
    # The client's address does not tell which endpoint it will reach, so it is all of them or none.
    is_mutual = security.is_wholly_meshed(db, service, outbound.port)
    return model.MeshTls(servers, is_per_endpoint=False, sni=sni) if is_mutual else None


def _completed(db: Database, scope: Scope, service: Service, outbound: OutboundCluster) -> model.Cluster:
    cluster, own = outbound.cluster, _origination(db, scope, service, outbound)
    if isinstance(own, str):
        return model.Cluster(
            cluster.name, model.DiscoveryType.NONE
        )  # What was meant to be encrypted never leaves in plain text.
    tls: model.MeshTls | model.OriginatedTls | None = None
    if own:
        follows_request = service.host not in _authorizer_hosts(db, scope.anywhere)
        tls = for_host(own.tls, service.external_name or service.host, follows_request)
    elif scope.has_keys:
        tls = _mesh_tls(db, service, outbound)
    if cluster.discovery not in _BY_DNS:
        return replace(cluster, tls=tls)
    names = _groups(db, scope, service, outbound, as_model)
    count = sum(len(group.endpoints) for group in names)
    discovery = (
        model.DiscoveryType.NONE if count == 0 else cluster.discovery if count == 1 else model.DiscoveryType.STRICT_DNS
    )
    return replace(cluster, discovery=discovery, names=names, prefers_ipv6=scope.is_ipv6_only, tls=tls)


def host_clusters(db: Database, scope: Scope, host: str) -> list[model.Cluster]:
    return [_completed(db, scope, *pair) for pair in _outbound_clusters(db, scope, host)]


def host_endpoints(
    db: Database, scope: Scope, host: str, form: Form[E], from_node: bool = False, node: str | None = None
) -> dict[str, tuple[model.EndpointGroup[E], ...]]:
    """The endpoints of each EDS cluster, or those on one `node`. `form` is part of a key, so it must be no closure."""
    return {
        outbound.cluster.name: _groups(db, scope, service, outbound, form, from_node, node)
        for service, outbound in _outbound_clusters(db, scope, host)
        if outbound.cluster.discovery is model.DiscoveryType.EDS
        and not isinstance(_origination(db, scope, service, outbound), str)
    }


def host_secrets(db: Database, scope: Scope, host: str) -> dict[str, SecretContent]:
    found = (_origination(db, scope, *pair) for pair in _outbound_clusters(db, scope, host))
    return {name: secret for own in found if isinstance(own, Origination) for name, secret in own.secrets.items()}
