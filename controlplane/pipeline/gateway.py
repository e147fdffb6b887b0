"""A gateway's snapshot. It holds only the clusters and the secrets that it uses."""

from controlplane.incremental import Database, query
from controlplane.model.guard import Guard
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.pipeline.shared import PerService, clusters_of, encoded_listener, endpoints_of, secrets_of
from controlplane.render.guard import guard_cluster_resources
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.render.secrets import secret_resource
from controlplane.translate.istio import gateway_hosts, gateway_listeners
from controlplane.translate.istio.authorization import guard_clusters, guard_of
from controlplane.translate.istio.gateway_hosts import HostPlan
from controlplane.translate.istio.gateway_listeners import Entrance
from controlplane.translate.istio.gateway_secrets import secrets_for
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS, Fragment, Layer, Resource, Snapshot, View

_Entrances = tuple[Entrance, ...]


@query
def _host(db: Database, plan: HostPlan) -> tuple[Fragment, frozenset[str]]:
    """A virtual host, and the clusters that it uses."""
    host = gateway_hosts.virtual_host(db, plan)
    return Fragment.of(virtual_host_bytes(host)), frozenset(host.clusters() if host else ())


@query
def _table(db: Database, entrance: Entrance) -> Resource:
    return route_table_resource(entrance.table, [_host(db, plan)[0] for plan in gateway_hosts.host_plans(db, entrance)])


@query
def _tables(db: Database, entrances: _Entrances) -> Layer:
    return Layer([_table(db, entrance) for entrance in entrances])


@query
def _used_clusters(db: Database, entrances: _Entrances, policy: Guard) -> frozenset[str]:
    plans = (plan for entrance in entrances for plan in gateway_hosts.host_plans(db, entrance))
    for_policy = guard_clusters(db, entrances[0].scope, policy) if entrances else ()
    return frozenset(cluster for plan in plans for cluster in _host(db, plan)[1]).union(for_policy)


@query
def _of_used_clusters(db: Database, per_service: PerService, entrances: _Entrances, policy: Guard) -> Layer:
    used = _used_clusters(db, entrances, policy)
    hosts = sorted(set(map(outbound_cluster_host, used)))
    return Layer([each for host in hosts for each in per_service(db, entrances[0].scope, host) if each.name in used])


@query
def _listeners(db: Database, entrances: _Entrances, ipv6: bool, policy: Guard) -> Layer:
    return Layer([encoded_listener(db, listener) for listener in gateway_listeners.listeners(entrances, ipv6, policy)])


@query
def _policy_clusters(_: Database, policy: Guard) -> Layer:
    return Layer(guard_cluster_resources(policy))


@query
def _secrets(db: Database, namespace: str, entrances: _Entrances) -> Layer:
    found = [secrets_for(db, namespace, entrance.credential) for entrance in entrances if entrance.credential]
    return Layer(secret_resource(*secret) for each in found if not isinstance(each, str) for secret in each.items())


@query
def _client_secrets(db: Database, entrances: _Entrances, policy: Guard) -> Layer:
    hosts = sorted(set(map(outbound_cluster_host, _used_clusters(db, entrances, policy))))
    return Layer(secret for host in hosts for secret in secrets_of(db, entrances[0].scope, host))


@query
def gateway_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    entrances = gateway_listeners.entrances(db, proxy)
    policy = guard_of(db, proxy)
    return {
        CDS: View((_of_used_clusters(db, clusters_of, entrances, policy), _policy_clusters(db, policy))),
        EDS: View((_of_used_clusters(db, endpoints_of, entrances, policy),)),
        LDS: View((_listeners(db, entrances, proxy.has_ipv6, policy),)),
        RDS: View((_tables(db, entrances),)),
        SDS: View((_secrets(db, proxy.namespace, entrances), _client_secrets(db, entrances, policy))),
    }
