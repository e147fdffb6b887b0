"""A private bridge that joins namespaces. Nothing on it can reach, or be reached from, the host's network."""

from meshctl.demo.sandbox.namespace import Namespace

HUB_V4 = "10.244.0.1"
HUB_V6 = "fd00:244::1"


def _add_address(namespace: Namespace, address: str, device: str) -> None:
    # Duplicate address detection would hold an IPv6 address back for a second or two.
    spec = (f"{address}/64", "nodad") if ":" in address else (f"{address}/16",)
    namespace.run("ip", "address", "add", *spec, "dev", device)


class Network:
    """`hub` holds the bridge and the address that everyone routes through; a control plane runs there."""

    def __init__(self, ipv6: bool = False) -> None:
        self.hub = Namespace()
        self._members: list[Namespace] = []
        self.hub.run("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        for address in (HUB_V4, HUB_V6) if ipv6 else (HUB_V4,):
            _add_address(self.hub, address, "bridge0")

    def join(self, *addresses: str) -> Namespace:
        """A new namespace with these addresses, from 10.244.0.0/16 and fd00:244::/64, on eth0."""
        member = Namespace()
        self._members.append(member)
        link = f"veth{len(self._members)}"
        self.hub.run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", str(member.thread_id))
        self.hub.run("ip", "link", "set", link, "master", "bridge0", "up")
        member.run("ip", "link", "set", "eth0", "up")
        for address in addresses:
            _add_address(member, address, "eth0")
            member.run("ip", "route", "replace", "default", "via", HUB_V6 if ":" in address else HUB_V4)
        return member

    def close(self) -> None:
        for namespace in (*self._members, self.hub):
            namespace.close()
