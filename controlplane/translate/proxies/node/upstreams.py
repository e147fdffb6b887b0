"""Where a node's Envoy may connect.

It is on the node's network, and whoever writes a Service's rules steers it. So it goes only to addresses that are known
here, and not to the node's loopback, to a link-local address, back to a frontend, or past a NetworkPolicy.
"""

import functools
import ipaddress

from msgspec.structs import replace

from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, DiscoveryType, OriginatedTls
from controlplane.model.endpoint import Endpoint, EndpointGroup
from controlplane.model.names import local_cluster, outbound_cluster_host, outbound_of
from controlplane.model.scope import NODE, Scope
from controlplane.model.secret import SecretContent, is_in_files
from controlplane.translate.balancers import node_addresses
from controlplane.translate.balancers.services import is_claimed
from controlplane.translate.proxies.upstreams import host_clusters, host_endpoints, host_secrets
from controlplane.translate.registry.endpoints import Backend
from controlplane.translate.registry.network_policies import policy_on_endpoint

NEEDS = "it needs endpoints with addresses, no PASSTHROUGH load balancer, and no certificate in a file or Secret"


def is_local(cluster: str) -> bool:
    return cluster != outbound_of(cluster)


@functools.lru_cache(maxsize=4096)
def _is_ordinary(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    is_mapped = address.version == 6 and address.ipv4_mapped
    return not (is_mapped or address.is_loopback or address.is_link_local or address.is_unspecified)


def is_allowed(db: Database, endpoint: Endpoint) -> bool:
    is_node_port = is_claimed(db, "", endpoint.port) and endpoint.address in node_addresses(db)
    return _is_ordinary(endpoint.address) and not (is_node_port or is_claimed(db, endpoint.address, endpoint.port))


def node_secrets(db: Database, host: str) -> dict[str, SecretContent]:
    """The files that a rule names are in sidecars, and not here."""
    return {name: content for name, content in host_secrets(db, NODE, host).items() if not is_in_files(content)}


@query
def node_clusters(db: Database, host: str) -> dict[str, Cluster]:
    """Each of them under both of its names. One that cannot be used has no endpoints."""
    found, secrets = {}, {"", *node_secrets(db, host)}
    for cluster in host_clusters(db, NODE, host):
        lacks_secret = isinstance(tls := cluster.tls, OriginatedTls) and not {tls.certificate, tls.ca_bundle} <= secrets
        is_usable = cluster.discovery is DiscoveryType.EDS and not lacks_secret
        for name in (cluster.name, local_cluster(cluster.name)):
            found[name] = replace(cluster, name=name) if is_usable else Cluster(name, DiscoveryType.NONE)
    return found


@query
def node_endpoints(db: Database, scope: Scope, host: str, node: str | None) -> dict[str, tuple[EndpointGroup, ...]]:
    """Of the host's local clusters on that node, or with None of its others."""

    def is_chosen(backend: Backend) -> bool:
        endpoint = backend.endpoint
        is_placed = not node or backend.node == node
        return is_placed and is_allowed(db, endpoint) and not policy_on_endpoint(db, endpoint.address, endpoint.port)

    found, clusters = host_endpoints(db, scope, host, is_chosen), node_clusters(db, host)
    usable = (name for name in found if clusters[name].discovery is DiscoveryType.EDS)
    return {name if node is None else local_cluster(name): found[name] for name in usable}


@query
def has_endpoints(db: Database, cluster: str, node: str | None) -> bool:
    groups = node_endpoints(db, NODE, outbound_cluster_host(cluster), node).get(cluster, ())
    return any(group.endpoints for group in groups)
