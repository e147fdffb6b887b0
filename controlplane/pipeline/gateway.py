"""A gateway's snapshot. It holds only the clusters that its routes use."""

from controlplane.incremental import Database, Query, query
from controlplane.model.names import outbound_cluster_host
from controlplane.model.proxy import Proxy
from controlplane.model.route import Forward
from controlplane.pipeline.shared import clusters_of, encoded_listener, endpoints_of
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.translate.istio import gateways
from controlplane.translate.istio.gateways import Entrance, HostPlan
from controlplane.xds.resources import CDS, EDS, LDS, RDS, Fragment, Layer, Resource, Snapshot, View

_Entrances = tuple[Entrance, ...]


@query
def _host(db: Database, plan: HostPlan) -> tuple[Fragment, frozenset[str]]:
    """A virtual host, and the clusters that it uses."""
    host = gateways.virtual_host(db, plan)
    actions = [route.action for route in host.routes] if host else []
    used = frozenset(target.cluster for action in actions if isinstance(action, Forward) for target in action.targets)
    return Fragment.of(virtual_host_bytes(host)), used


@query
def _table(db: Database, entrance: Entrance) -> Resource:
    return route_table_resource(entrance.table, [_host(db, plan)[0] for plan in gateways.host_plans(db, entrance)])


@query
def _tables(db: Database, entrances: _Entrances) -> Layer:
    return Layer([_table(db, entrance) for entrance in entrances])


@query
def _used_clusters(db: Database, entrances: _Entrances) -> frozenset[str]:
    plans = (plan for entrance in entrances for plan in gateways.host_plans(db, entrance))
    return frozenset(cluster for plan in plans for cluster in _host(db, plan)[1])


@query
def _of_used_clusters(
    db: Database, per_service: Query[[str, str], tuple[Resource, ...]], entrances: _Entrances
) -> Layer:
    used = _used_clusters(db, entrances)
    hosts = sorted(set(map(outbound_cluster_host, used)))
    return Layer([each for host in hosts for each in per_service(db, entrances[0].scope, host) if each.name in used])


@query
def _listeners(db: Database, entrances: _Entrances, ipv6: bool) -> Layer:
    return Layer([encoded_listener(db, gateways.listener(entrance, ipv6)) for entrance in entrances])


@query
def gateway_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    entrances = gateways.entrances(db, proxy)
    return {
        CDS: View((_of_used_clusters(db, clusters_of, entrances),)),
        EDS: View((_of_used_clusters(db, endpoints_of, entrances),)),
        LDS: View((_listeners(db, entrances, proxy.has_ipv6),)),
        RDS: View((_tables(db, entrances),)),
    }
