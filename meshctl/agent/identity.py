"""Who a proxy says it is in its bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

ENVOY_DRAIN_SECONDS = 600  # Without --drain-time-s.


@dataclass(frozen=True)
class ProxyIdentity:
    """What goes into Envoy's `node` message."""

    name: str
    namespace: str
    addresses: tuple[IPv4Address | IPv6Address, ...]
    labels: Mapping[str, str]
    gateway: bool = False
    owner: str = ""  # The name of its Deployment or other controller.
    node: str = ""  # The node whose Services it serves.
    drain_seconds: int = ENVOY_DRAIN_SECONDS  # How long a connection outlives its listener or filter chain.

    @property
    def node_id(self) -> str:
        role = "router" if self.gateway else "node" if self.node else "sidecar"
        return f"{role}~{self.addresses[0]}~{self.name}.{self.namespace}~{self.namespace}.svc.cluster.local"

    def has_family(self, version: int) -> bool:
        return any(address.version == version for address in self.addresses)
