"""A gateway's snapshot. It holds only the clusters and the secrets that it uses."""

import functools
import itertools
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from controlplane.incremental import Database, Sharded, query, sharded, union
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.listener import Listener, TcpProxy
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.proxy_config import AS_THE_MESH, ListenerConfig
from controlplane.pipeline import shared
from controlplane.pipeline.shared import PerService
from controlplane.render.buckets import ports_of
from controlplane.render.clusters import cluster_resource
from controlplane.render.endpoints import load_assignment
from controlplane.render.gateway_limits import limited_cluster
from controlplane.render.routes import (
    EncodedRoutes,
    joined_virtual_host,
    route_table_resource,
    virtual_host_bytes,
)
from controlplane.render.udp import udp_listener_resource
from controlplane.translate.proxies import gateway, udp
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.chain_policy import admits_every_client, with_auth_policy
from controlplane.translate.proxies.gateway import GatewayKey
from controlplane.translate.proxies.narrowing import in_place_for
from controlplane.translate.proxies.proxy_settings import own_calls, own_config, proxy_settings
from controlplane.translate.proxies.routes import http_route
from controlplane.translate.routing.isolated_hosts import HostShard
from controlplane.translate.routing.listeners import RouteTablePlan
from controlplane.translate.routing.selection import MatchGroup
from controlplane.translate.routing.virtual_hosts import HostPlan, TablePart, part_hosts, table_parts
from controlplane.xds.resources import (
    CDS,
    ECDS,
    EDS,
    EMPTY_LAYER,
    LDS,
    RDS,
    RTDS,
    SDS,
    Fragment,
    Layer,
    Resource,
    Snapshot,
    View,
)

T = TypeVar("T")


class _Encoded(NamedTuple, Generic[T]):
    """Routes or a host, and the clusters that they use. Those of groups of groups are many, and are `in_shards`."""

    content: T
    clusters: frozenset[str]
    in_shards: tuple[Sharded, ...] = ()


def _clusters_in(parts: Sequence[_Encoded[T]]) -> tuple[frozenset[str], tuple[Sharded, ...]]:
    in_shards = tuple([clusters for part in parts for clusters in part.in_shards])
    return frozenset[str]().union(*[part.clusters for part in parts]), in_shards


@query
def _routes(db: Database, group: MatchGroup, inherits_retries: bool) -> _Encoded[EncodedRoutes]:
    routes = [http_route(db, found) for found in group.matches]
    clusters = frozenset(name for route in routes for name in route.clusters())
    return _Encoded(EncodedRoutes.of(routes, inherits_retries), clusters)


@query
def _inner_routes(db: Database, group: MatchGroup, inherits_retries: bool) -> _Encoded[EncodedRoutes]:
    parts = [_routes(db, inner, inherits_retries) for inner in group.inner]
    clusters, _ = _clusters_in(parts)
    return _Encoded(EncodedRoutes.joining([part.content for part in parts]), frozenset(), (sharded(clusters),))


@query
def _host(db: Database, plan: HostPlan) -> _Encoded[Fragment]:
    host, groups = gateway.gateway_virtual_host(db, plan)
    if not (host and groups):
        return _Encoded(Fragment.of(virtual_host_bytes(host)), frozenset(host.clusters() if host else ()))

    @functools.cache
    def parts(inherits_retries: bool) -> list[_Encoded[EncodedRoutes]]:
        return [(_inner_routes if group.inner else _routes)(db, group, inherits_retries) for group in groups]

    encoded = joined_virtual_host(host, lambda inherits: [part.content for part in parts(inherits)])
    return _Encoded(encoded, *_clusters_in(parts(True)))


@query
def _part(db: Database, part: TablePart) -> tuple[list[Fragment], Sharded]:
    """The virtual hosts, and the clusters that they use. A shard's hosts are few, and are joined ahead of the table."""
    hosts = [_host(db, plan) for plan in part_hosts(db, part)]
    encoded, (clusters, in_shards) = [host.content for host in hosts], _clusters_in(hosts)
    if isinstance(part, HostShard) and len(hosts) > 1:
        encoded = [Fragment.joining(encoded)]
    return encoded, union([sharded(clusters), *in_shards])


@query
def _table(db: Database, table: RouteTablePlan) -> tuple[Resource, list[Sharded]]:
    parts = [_part(db, part) for part in table_parts(db, table)]
    resource = route_table_resource(table.name, itertools.chain(*[encoded for encoded, _ in parts]))
    return resource, [clusters for _, clusters in parts]


@query
def _tables(db: Database, key: GatewayKey) -> Layer:
    return Layer([_table(db, table)[0] for table in gateway.table_plans(db, key)])


@query
def _table_clusters(db: Database, table: RouteTablePlan) -> list[Sharded]:
    return _table(db, table)[1]


@query
def _used_clusters(db: Database, key: GatewayKey, policy: AuthPolicy) -> Sharded:
    handlers = [chain.handler for listener in gateway.gateway_listeners(db, key) for chain in listener.chains]
    of_connections = (name for handler in handlers if isinstance(handler, TcpProxy) for name in handler.clusters())
    of_routes = (clusters for table in gateway.table_plans(db, key) for clusters in _table_clusters(db, table))
    return union([sharded((*of_connections, *(own_calls(db, policy) if handlers else ()))), *of_routes])


@query
def _limited_clusters_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    limits = proxy_settings(db, AS_THE_MESH).gateway_limits
    return tuple(limited_cluster(cluster, limits) for cluster in shared.clusters_of(db, scope, host))


@query
def _of_clusters(db: Database, per_service: PerService, scope: Scope, names: frozenset[str]) -> Layer:
    hosts = sorted(set(map(outbound_cluster_host, names)))
    resources = (resource for host in hosts for resource in per_service(db, in_place_for(db, scope, host), host))
    return Layer([resource for resource in resources if resource.name in names])


@query
def _of_used_clusters(
    db: Database, per_service: PerService, key: GatewayKey, policy: AuthPolicy, scope: Scope
) -> tuple[Layer, ...]:
    """A layer for each shard, so that one cluster or its endpoints cost only those beside it, here and in sessions."""
    shards = _used_clusters(db, key, policy)
    return tuple([_of_clusters(db, per_service, scope, names) if names else EMPTY_LAYER for names in shards])


def _with_auth_policy(db: Database, listener: Listener, policy: AuthPolicy, own: ListenerConfig) -> Listener:
    # A PROXY header gives the connection the port that the client called.
    port = None if proxy_settings(db, own).topology.expects_proxy_header else listener.port
    return replace(listener, chains=tuple(with_auth_policy(db, chain, policy, port) for chain in listener.chains))


@query
def _listeners_and_secrets(
    db: Database, key: GatewayKey, policy: AuthPolicy, own: ListenerConfig
) -> tuple[Layer, Layer]:
    secrets = {name: content for tls in gateway.terminations(db, key).values() for name, content in tls.secrets}
    listeners = (_with_auth_policy(db, listener, policy, own) for listener in gateway.gateway_listeners(db, key))
    return shared.listeners_and_secrets(db, listeners, policy, own, secrets)


@query
def _server_secrets(db: Database, key: GatewayKey) -> Layer:
    return Layer(shared.encoded_secret(db, *secret) for secret in gateway.sent_secrets(db, key).items())


@query
def _policy_clusters(db: Database, policy: AuthPolicy) -> Layer:
    return Layer(shared.policy_clusters(db, policy))


@query
def _ports(db: Database, key: GatewayKey) -> frozenset[int]:
    return ports_of(gateway.gateway_listeners(db, key))


@query
def _secrets_of(db: Database, scope: Scope, clusters: frozenset[str]) -> list[Resource]:
    hosts = sorted(set(map(outbound_cluster_host, clusters)))
    return [secret for host in hosts for secret in shared.secrets_of(db, scope, host)]


@query
def _client_secrets(db: Database, key: GatewayKey, policy: AuthPolicy) -> Layer:
    shards = filter(None, _used_clusters(db, key, policy))
    return Layer(secret for clusters in shards for secret in _secrets_of(db, key.scope, clusters))


@query
def _udp(db: Database, key: GatewayKey) -> tuple[Layer, Layer]:
    """The listeners for UDP, and their clusters."""
    listeners = [listener for listener, _ in udp.udp_listeners(db, key)]
    return Layer(map(udp_listener_resource, listeners)), Layer(cluster_resource(own.cluster) for own in listeners)


@query
def _udp_endpoints(db: Database, key: GatewayKey, policy: AuthPolicy) -> Layer:
    """Envoy cannot put a datagram to a policy, so a port on which one would refuse any client has no endpoints."""
    resources = []
    for listener, rule in udp.udp_listeners(db, key):
        groups = udp.endpoints(db, key.scope, rule) if admits_every_client(db, policy, listener.port) else ()
        resources.append(Resource.of(EDS, listener.cluster.name, load_assignment(listener.cluster.name, groups)))
    return Layer(resources)


@query
def gateway_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    key, policy = gateway.gateway_key_of(db, proxy), auth_policy_of(db, proxy)
    scope, key = key.scope, replace(key, scope=key.scope.anywhere)
    own_listeners, secrets_in_files = _listeners_and_secrets(db, key, policy, own_config(db, proxy))
    udp_listeners, udp_clusters = _udp(db, key)
    clusters = _of_used_clusters(db, _limited_clusters_of, key, policy, scope)
    return {
        CDS: View((*clusters, _policy_clusters(db, policy), udp_clusters)),
        EDS: View((*_of_used_clusters(db, shared.endpoints_of, key, policy, scope), _udp_endpoints(db, key, policy))),
        LDS: View((own_listeners, udp_listeners)),
        RDS: View((_tables(db, key),)),
        RTDS: shared.runtime_of(db, proxy),
        SDS: View((_server_secrets(db, key), secrets_in_files, _client_secrets(db, key, policy))),
        ECDS: shared.extensions_of(db, policy, _ports(db, key)),
    }
