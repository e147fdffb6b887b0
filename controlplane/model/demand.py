"""On-demand discovery: what a sidecar has called, and what it knows of the hosts that it has not."""

from typing import Literal

from controlplane.model.value import Labels, Value

OutboundDiscovery = Literal["ALL", "ON_DEMAND"]

_CLUSTER_PREFIX = "on-demand|"
# Every sidecar on demand holds this cluster, which tells the next replica that it is one.
ON_DEMAND_CLUSTER = _CLUSTER_PREFIX


class Demand(Value, frozen=True, cache_hash=True):
    """The hosts that a sidecar's workload has called.

    With None it holds them all, under listeners that can ask. It passes through that state on its way to or from
    on-demand discovery, because other listeners would take a host that is not in their table for an unknown one.
    """

    hosts: frozenset[str] | None


class Workload(Value, frozen=True):
    """Pods that are taken to call the same hosts. One that has not proved who it is has no say in what others get."""

    namespace: str
    service_account: str
    labels: Labels
    is_authenticated: bool


class KnownService(Value, frozen=True):
    """A Kubernetes Service, as NAME.NAMESPACE, and the addresses that are among its domains.

    If it may be called at its first address while the control plane is down, it has `identities`: those of its pods,
    or none for plain text.
    """

    name: str
    addresses: tuple[str, ...]
    is_headless: bool
    identities: tuple[str, ...] | None


def demand_cluster(host: str) -> str:
    """An empty cluster, by whose name Envoy asks for a host. It has the cluster for as long as it holds the host."""
    return _CLUSTER_PREFIX + host


def is_demand_cluster(name: str) -> bool:
    return name.startswith(_CLUSTER_PREFIX)


def known_hosts_name(port: int) -> str:
    return f"known-hosts|{port}"
