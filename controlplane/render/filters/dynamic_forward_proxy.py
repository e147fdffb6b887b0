"""The dynamic forward proxy, which connects to whatever name a client asks for, by its Host header or its SNI."""

from envoy.config.cluster.v3 import cluster_pb2
from envoy.extensions.clusters.dynamic_forward_proxy.v3 import cluster_pb2 as forward_proxy_pb2
from envoy.extensions.common.dynamic_forward_proxy.v3 import dns_cache_pb2
from envoy.extensions.filters.network.sni_dynamic_forward_proxy.v3 import sni_dynamic_forward_proxy_pb2

from controlplane.model.route import WeightedCluster
from controlplane.render.filters import FilterModule, PerFilterConfig
from controlplane.render.filters.filter_state import STATE_FILTER, request_state, state_value
from controlplane.render.protobuf import NetworkFilter, network_filter, pack


def _dns_cache(cluster: str) -> dns_cache_pb2.DnsCacheConfig:
    """The cluster's DNS cache. Envoy refuses a second one of this name with other settings, so they are in the name.

    A name is one endpoint, whose addresses are tried in turn. So both families suit a proxy that has only one.
    """
    return dns_cache_pb2.DnsCacheConfig(name=f"{cluster}|all-families", dns_lookup_family="ALL")


def set_dynamic_forward_proxy(message: cluster_pb2.Cluster) -> None:
    # Envoy would insist on checking each server's name, even where the DestinationRule says otherwise.
    config = forward_proxy_pb2.ClusterConfig(
        dns_cache_config=_dns_cache(message.name), allow_insecure_cluster_options=True
    )
    message.cluster_type.name = "envoy.clusters.dynamic_forward_proxy"
    message.cluster_type.typed_config.CopyFrom(pack(config))
    message.lb_policy = cluster_pb2.Cluster.CLUSTER_PROVIDED


def sni_filter(cluster: str, port: int) -> NetworkFilter:
    config = sni_dynamic_forward_proxy_pb2.FilterConfig(dns_cache_config=_dns_cache(cluster), port_value=port)
    return network_filter("envoy.filters.network.sni_dynamic_forward_proxy", config)


def _for_weighted_cluster(cluster: WeightedCluster) -> PerFilterConfig | None:
    """Sets the host and port to connect to. A client's own choice of port could be the proxy's admin port."""
    if not cluster.lookup_port:
        return None
    host = state_value("envoy.upstream.dynamic_host", r"%CEL(re.extract(request.host, '^[^:]*', '\\0'))%")
    return STATE_FILTER, request_state(host, state_value("envoy.upstream.dynamic_port", str(cluster.lookup_port)))


FILTER = FilterModule(for_weighted_cluster=_for_weighted_cluster)
