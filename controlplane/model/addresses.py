"""The addresses that the control plane never calls on an object's say."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# Clouds' metadata and host services that are not link-local: Alibaba, Azure, Oracle (twice), AWS and Google.
_METADATA = tuple(
    map(
        ip_network,
        ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:c1::/32", "fd00:ec2::/32", "fd20:ce::/32"),
    )
)
_THIS_NETWORK = ip_network("0.0.0.0/8")
_NAT64 = ip_network("64:ff9b::/96")


def is_forbidden(text: str) -> bool:
    """Whether an address is loopback, link-local, a metadata service or no host's. Private ones hold issuers."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    # Kubernetes clusters do give pods addresses in IPv4's reserved range.
    is_special = address.is_reserved if address.version == 6 else address in _THIS_NETWORK
    is_local = address.is_loopback or address.is_link_local or address.is_multicast
    return is_special or is_local or any(address in network for network in _METADATA)
