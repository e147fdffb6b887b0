"""Host names, and the resource names that users know from Istio."""

import ipaddress
from collections.abc import Container, Iterator

from controlplane.model.value import Value

CLUSTER_DOMAIN = "cluster.local"
TRUST_DOMAIN = "cluster.local"
CLIENT_ADDRESS_HEADER = "x-envoy-external-address"  # A gateway overwrites it with the address that it takes.
ROOT_NAMESPACE = "istio-system"

PASSTHROUGH_CLUSTER = "PassthroughCluster"
BLACK_HOLE_CLUSTER = "BlackHoleCluster"
INVALID_BACKEND = "InvalidBackend"  # No such cluster exists, so its share of a route's traffic fails.
INBOUND_PASSTHROUGH_CLUSTER = "InboundPassthroughCluster"
ALLOW_ANY = "allow_any"  # The virtual host and the route for hosts that the mesh does not know.
# Ends the routes of a wildcard that stands for one label, so that its requests do not go on to those beyond it.
NO_PATH_ROUTE = "no-path"
RUNTIME_LAYER = "meshctl"  # The one resource of RTDS.
POD_ADDRESSES = "pod-addresses|"
# A headless or ExternalName Service's own cluster goes on to the address that the client chose. A request that
# a rule brings there from another host has no such address, and goes to this subset, which no user can name.
ANY_ENDPOINT = "*"
# The same endpoints, as a gateway calls them for a gRPC rule on a port that declares no protocol.
OVER_HTTP2 = "*http2"


class Naming(Value, frozen=True, order=True):
    """The mesh's settings that change what an object's own text means."""

    cluster_domain: str = CLUSTER_DOMAIN
    root_namespace: str = ROOT_NAMESPACE
    # The exportTo of an object that has none.
    service_export_to: tuple[str, ...] = ()
    virtual_service_export_to: tuple[str, ...] = ()
    destination_rule_export_to: tuple[str, ...] = ()


def service_host(name: str, namespace: str, cluster_domain: str = CLUSTER_DOMAIN) -> str:
    return f"{name}.{namespace}.svc.{cluster_domain}"


def service_suffix(cluster_domain: str) -> str:
    """What follows the namespace in every Service's host."""
    return f".svc.{cluster_domain}"


def host_covers(pattern: str, host: str) -> bool:
    """Whether every name that `host` stands for is one that `pattern` stands for. Either may start with `*`."""
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern


def hosts_overlap(one: str, other: str) -> bool:
    return host_covers(one, other) or host_covers(other, one)


def _parent_domains(host: str) -> Iterator[str]:
    """The nearest first. The last is empty."""
    while host:
        yield (host := host.partition(".")[2])


def host_index_keys(host: str) -> list[str]:
    """Where to file a host, so that `overlap_keys` finds it."""
    domains = [f".{domain}" for domain in _parent_domains(host)]
    return [f"*{domains[0]}" if host.startswith("*") else host, *domains]


def overlap_keys(host: str) -> list[str]:
    """Where to look for the hosts that overlap this one. A partial wildcard counts as its whole label."""
    wildcards = [f"*.{domain}" for domain in _parent_domains(host)]
    return [wildcards[0][1:] if host.startswith("*") else host, *wildcards]


def most_specific_host(host: str, patterns: Container[str]) -> str | None:
    """The pattern that Envoy would pick for an SNI or a virtual host."""
    if host in patterns:
        return host
    candidates = (f"*{host[start:]}" for start in range(len(host) + 1))
    return next((candidate for candidate in candidates if candidate in patterns), None)


def wildcard_key(pattern: str) -> str:
    """The key under which to file a host. A star is widened to whole labels, so that `wildcard_keys` has it."""
    return "*" + "".join(pattern.partition(".")[1:]) if pattern.startswith("*") else pattern


def wildcard_keys(host: str) -> list[str]:
    """The keys of all the wildcards that may cover a host."""
    return ["*", *(f"*{host[start:]}" for start, char in enumerate(host) if char == ".")]


def is_valid_sni(pattern: str) -> bool:
    """Whether an SNI can be matched against the pattern. There, a star stands only for whole labels."""
    return not pattern.startswith("*") or pattern[:2] in ("*", "*.")


def outbound_cluster(host: str, port: int, subset: str = "") -> str:
    return f"outbound|{port}|{subset}|{host}"


def tls_subset(*certificate: str) -> str:
    """The same endpoints, called with the TLS that their Service asks for, and with the certificate of this name."""
    return "/".join(("*tls", *certificate))


def local_cluster(outbound: str) -> str:
    """A node's copy of an outbound cluster, with only the endpoints on that node."""
    return "local" + outbound.removeprefix("outbound")


def outbound_of(cluster: str) -> str:
    """The cluster that a local one is a copy of. Any other is its own."""
    return "outbound" + cluster.removeprefix("local") if cluster.startswith("local|") else cluster


def is_outbound_cluster(name: str) -> bool:
    return name.startswith("outbound|")


def outbound_cluster_host(cluster: str) -> str:
    return cluster.rpartition("|")[2]


def inbound_cluster(host: str, port: int, port_name: str) -> str:
    return f"inbound|{port}|{port_name}|{host}"


def pod_addresses_name(port: int, is_http: bool) -> str:
    return f"{POD_ADDRESSES}{port}|{'http' if is_http else 'tcp'}"


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_ipv6(address: str) -> bool:
    return ":" in address


def is_socket_path(address: str) -> bool:
    """Whether it is a Unix socket's. An abstract one starts with an at sign."""
    return address.startswith(("/", "@"))


def url_host(address: str) -> str:
    return f"[{address}]" if is_ipv6(address) else address


def is_dns_name(address: str) -> bool:
    return not (is_socket_path(address) or is_ipv6(address) or address.replace(".", "").isdigit())


def is_loopback(address: str) -> bool:
    return address == "::1" or (address.startswith("127.") and not is_dns_name(address))
