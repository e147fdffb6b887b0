"""The endpoints that the Envoy on a node may send to."""

import functools
import ipaddress

from controlplane.incremental import Database
from controlplane.model.cluster import Endpoint
from controlplane.translate.balancers import is_claimed, node_addresses
from controlplane.translate.registry.network_policies import policy_on_endpoint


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


def node_may_call(db: Database, endpoint: Endpoint) -> bool:
    return is_allowed(db, endpoint) and not policy_on_endpoint(db, endpoint.address, endpoint.port)
