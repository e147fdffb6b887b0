"""A gateway's snapshot. It holds only the clusters and the secrets that it uses."""

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.listener import Listener, TcpProxy
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.pipeline.shared import (
    PerService,
    clusters_of,
    endpoints_of,
    extensions_of,
    listeners_and_secrets,
    secrets_of,
)
from controlplane.render.filters.jwt import jwks_clusters
from controlplane.render.gateway_limits import limited_cluster
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.gateway.hosts import gateway_virtual_host
from controlplane.translate.proxies.gateway.listeners import (
    GatewayKey,
    gateway_key_of,
    gateway_listeners,
    table_plans,
    terminations,
)
from controlplane.translate.proxies.proxy_settings import own_calls, proxy_settings
from controlplane.translate.routing.route_tables import RouteTablePlan
from controlplane.translate.routing.virtual_hosts import HostPlan, table_hosts
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, Fragment, Layer, Resource, Snapshot, View


@query
def _host(db: Database, plan: HostPlan) -> tuple[Fragment, frozenset[str]]:
    """A virtual host, and the clusters that it uses."""
    host = gateway_virtual_host(db, plan)
    return Fragment.of(virtual_host_bytes(host)), frozenset(host.clusters() if host else ())


@query
def _table(db: Database, entrance: RouteTablePlan) -> Resource:
    return route_table_resource(entrance.name, [_host(db, plan)[0] for plan in table_hosts(db, entrance).plans])


@query
def _tables(db: Database, edge: GatewayKey) -> Layer:
    return Layer([_table(db, entrance) for entrance in table_plans(db, edge)])


@query
def _used_clusters(db: Database, edge: GatewayKey, policy: AuthPolicy) -> frozenset[str]:
    plans = (plan for entrance in table_plans(db, edge) for plan in table_hosts(db, entrance).plans)
    handlers = [chain.handler for listener in gateway_listeners(db, edge) for chain in listener.chains]
    return frozenset[str]().union(
        *(_host(db, plan)[1] for plan in plans),
        *(handler.clusters() for handler in handlers if isinstance(handler, TcpProxy)),
        own_calls(db, policy) if handlers else (),
    )


def _used_hosts(db: Database, edge: GatewayKey, policy: AuthPolicy) -> list[str]:
    return sorted(set(map(outbound_cluster_host, _used_clusters(db, edge, policy))))


@query
def _limited_clusters_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    limits = proxy_settings(db).gateway_limits
    return tuple(limited_cluster(each, limits) for each in clusters_of(db, scope, host))


@query
def _of_used_clusters(db: Database, per_service: PerService, edge: GatewayKey, policy: AuthPolicy) -> Layer:
    used, hosts = _used_clusters(db, edge, policy), _used_hosts(db, edge, policy)
    return Layer([each for host in hosts for each in per_service(db, edge.scope, host) if each.name in used])


def _guarded(db: Database, listener: Listener, policy: AuthPolicy) -> Listener:
    # A PROXY header gives the connection the port that the client called.
    port = None if proxy_settings(db).topology.expects_proxy_header else listener.port
    return replace(listener, chains=tuple(chain.with_auth_policy(policy, port) for chain in listener.chains))


@query
def _listeners_and_secrets(db: Database, edge: GatewayKey, policy: AuthPolicy) -> tuple[Layer, Layer]:
    secrets = {name: content for each in terminations(db, edge).values() for name, content in each.secrets}
    return listeners_and_secrets(db, (_guarded(db, each, policy) for each in gateway_listeners(db, edge)), secrets)


@query
def _policy_clusters(_: Database, policy: AuthPolicy) -> Layer:
    return Layer(jwks_clusters(policy))


@query
def _client_secrets(db: Database, edge: GatewayKey, policy: AuthPolicy) -> Layer:
    return Layer(secret for host in _used_hosts(db, edge, policy) for secret in secrets_of(db, edge.scope, host))


@query
def gateway_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    edge, policy = gateway_key_of(db, proxy), auth_policy_of(db, proxy)
    own_listeners, server_secrets = _listeners_and_secrets(db, edge, policy)
    return {
        CDS: View((_of_used_clusters(db, _limited_clusters_of, edge, policy), _policy_clusters(db, policy))),
        EDS: View((_of_used_clusters(db, endpoints_of, edge, policy),)),
        LDS: View((own_listeners,)),
        RDS: View((_tables(db, edge),)),
        SDS: View((server_secrets, _client_secrets(db, edge, policy))),
        ECDS: extensions_of(db, policy),
    }
