"""Host names, and the resource names that users know from Istio."""

CLUSTER_DOMAIN = "cluster.local"
TRUST_DOMAIN = "cluster.local"
ROOT_NAMESPACE = "istio-system"

PASSTHROUGH_CLUSTER = "PassthroughCluster"
BLACK_HOLE_CLUSTER = "BlackHoleCluster"
INBOUND_PASSTHROUGH_CLUSTER = "InboundPassthroughCluster"


def service_host(name: str, namespace: str) -> str:
    return f"{name}.{namespace}.svc.{CLUSTER_DOMAIN}"


def host_covers(pattern: str, host: str) -> bool:
    """Whether every name that `host` stands for is one that `pattern` stands for. Either may start with `*`."""
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern


def outbound_cluster(host: str, port: int, subset: str = "") -> str:
    return f"outbound|{port}|{subset}|{host}"


def outbound_cluster_host(cluster: str) -> str:
    return cluster.rpartition("|")[2]


def inbound_cluster(host: str, port: int, port_name: str) -> str:
    return f"inbound|{port}|{port_name}|{host}"


def is_ipv6(address: str) -> bool:
    return ":" in address
