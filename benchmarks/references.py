"""The other resources that a cluster, a listener or a route table makes Envoy ask for."""

import functools

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.extensions.transport_sockets.tls.v3.tls_pb2 import DownstreamTlsContext, UpstreamTlsContext

from controlplane.xds.resources import ResourceType
from meshctl.inputs.rendered import holds, unpacked

CDS, EDS, LDS, RDS, SDS, ECDS = (ResourceType[name].value for name in ("CDS", "EDS", "LDS", "RDS", "SDS", "ECDS"))
VHDS = "type.googleapis.com/envoy.config.route.v3.VirtualHost"


def _secrets(sockets, kind):
    names = set()
    for socket in sockets:
        if holds(socket.typed_config, kind):
            tls = unpacked(socket.typed_config, kind).common_tls_context
            roots = (each.validation_context_sds_secret_config for each in (tls, tls.combined_validation_context))
            secrets = (*tls.tls_certificate_sds_secret_configs, *roots)
            names.update(secret.name for secret in secrets if secret.sds_config.HasField("ads"))
    return frozenset(names)


@functools.lru_cache(maxsize=256)
def of_listener(content):
    """Names by type."""
    listener = Listener.FromString(content)
    chains = [*listener.filter_chains, listener.default_filter_chain]
    filters = [network_filter for chain in chains for network_filter in chain.filters]
    configs = (network_filter.typed_config for network_filter in filters)
    managers = [unpacked(config, HttpConnectionManager) for config in configs if holds(config, HttpConnectionManager)]
    filters += [http_filter for manager in managers for http_filter in manager.http_filters]
    return {
        RDS: {manager.rds.route_config_name for manager in managers} - {""},
        ECDS: {each.name for each in filters if each.HasField("config_discovery")},
        SDS: _secrets((chain.transport_socket for chain in chains), DownstreamTlsContext),
    }


class References:
    """A fleet's clusters and route tables by name, so that only one of its proxies has to decode each."""

    def __init__(self):
        self.eds_clusters, self.secrets_of, self._has_vhds = set(), {}, {}

    def read_clusters(self, resources, names):
        if unknown := set(names).difference(self.secrets_of):
            for resource in resources:
                if resource.name in unknown:
                    cluster = unpacked(resource.resource, Cluster)
                    sockets = (each.transport_socket for each in (cluster, *cluster.transport_socket_matches))
                    self.secrets_of[resource.name] = _secrets(sockets, UpstreamTlsContext)
                    if cluster.type == Cluster.EDS:
                        self.eds_clusters.add(resource.name)

    def has_vhds(self, table):
        if table.name not in self._has_vhds:
            self._has_vhds[table.name] = unpacked(table.resource, RouteConfiguration).HasField("vhds")
        return self._has_vhds[table.name]
