"""Checks that the resources of a snapshot refer to each other as Envoy needs them to."""

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)

from controlplane.xds.resources import CDS, EDS, LDS, RDS

_MESSAGES = {CDS: Cluster, EDS: ClusterLoadAssignment, LDS: Listener, RDS: RouteConfiguration}


def _decoded(snapshot, kind):
    return {name: _MESSAGES[kind].FromString(snapshot[kind].get(name).content(kind)) for name in snapshot[kind].names()}


def _tables_of(listener):
    for chain in (*listener.filter_chains, listener.default_filter_chain):
        for network_filter in chain.filters:
            manager = HttpConnectionManager()
            if network_filter.typed_config.Unpack(manager) and manager.HasField("rds"):
                yield manager.rds.route_config_name


def _clusters_of(table):
    for host in table.virtual_hosts:
        for route in host.routes:
            yield route.route.cluster
            yield from (weighted.name for weighted in route.route.weighted_clusters.clusters)


def assert_whole(snapshot):
    """Nothing that Envoy would wait for is missing, and no route table names a domain twice.

    That is true of an empty snapshot too. So it returns each listener, route table and cluster that lead from one to
    the next and on to an endpoint, and the caller says how many it expects.
    """
    listeners, tables, clusters, assignments = (_decoded(snapshot, kind) for kind in (LDS, RDS, CDS, EDS))
    assert {name for name, cluster in clusters.items() if cluster.HasField("eds_cluster_config")} == assignments.keys()
    named_tables = {(name, table) for name, listener in listeners.items() for table in _tables_of(listener)}
    assert {table for _, table in named_tables} <= tables.keys()
    for table in tables.values():
        domains = [domain for host in table.virtual_hosts for domain in host.domains]
        assert len(domains) == len(set(domains))
    with_endpoints = {
        name for name, assignment in assignments.items() if any(group.lb_endpoints for group in assignment.endpoints)
    }
    return {
        (listener, table, cluster)
        for listener, table in named_tables
        for cluster in with_endpoints.intersection(_clusters_of(tables[table]))
    }
