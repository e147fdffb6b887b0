"""The rules that send a pod's TCP traffic through its proxy, as input for iptables-restore.

Only numbers, parsed networks and checked interface names reach a rule, so no text of a user's can become a directive.
"""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from controlplane import ports

DEFAULT_PROXY_ID = 1337
INBOUND_CHAIN = "MESHCTL_INBOUND"
OUTBOUND_CHAIN = "MESHCTL_OUTBOUND"
# Spelled as iptables-save prints them, which is how a later run recognises them.
_JUMPS = (f"PREROUTING -p tcp -j {INBOUND_CHAIN}", f"OUTPUT -p tcp -j {OUTBOUND_CHAIN}")


class Family(NamedTuple):
    version: int
    iptables: str
    loopback: str
    inbound_source: str


IPV4 = Family(4, "iptables", "127.0.0.0/8", f"{ports.INBOUND_SOURCE_V4}/32")
IPV6 = Family(6, "ip6tables", "::1/128", f"{ports.INBOUND_SOURCE_V6}/128")


@dataclass(frozen=True)
class Capture:
    ipv6: bool = False
    proxy_uid: int = DEFAULT_PROXY_ID
    proxy_gid: int = DEFAULT_PROXY_ID
    proxy_mark: int | None = None  # If set, it tells the proxy's connections apart, and the uid and gid do not.
    excluded_inbound_ports: frozenset[int] = frozenset()
    excluded_outbound_ports: frozenset[int] = frozenset()
    excluded_outbound_networks: frozenset[IPv4Network | IPv6Network] = frozenset()
    excluded_interfaces: frozenset[str] = frozenset()
    included_inbound_ports: frozenset[int] | None = None  # If set, only these are captured.
    included_outbound_networks: frozenset[IPv4Network | IPv6Network] | None = None  # If set, only these, and:
    included_outbound_ports: frozenset[int] = frozenset()

    @property
    def families(self) -> tuple[Family, ...]:
        return (IPV4, IPV6) if self.ipv6 else (IPV4,)


def installation(capture: Capture, family: Family, saved: str = "") -> str:
    """The transaction that takes the nat table from `saved`, the output of iptables-save, to this capture."""
    present = saved.splitlines()
    return _transaction(
        # Declaring a chain creates it, or empties it if it exists.
        *(f":{chain} - [0:0]" for chain in (INBOUND_CHAIN, OUTBOUND_CHAIN)),
        *(f"-A {INBOUND_CHAIN} {rule}" for rule in _inbound_rules(capture)),
        *(f"-A {OUTBOUND_CHAIN} {rule}" for rule in _outbound_rules(capture, family)),
        *(f"-A {jump}" for jump in _JUMPS if f"-A {jump}" not in present),
    )


def removal(saved: str) -> str | None:
    """The transaction that takes our rules out of `saved`, or None if it has none."""
    present = saved.splitlines()
    chains = [
        chain for chain in (OUTBOUND_CHAIN, INBOUND_CHAIN) if any(line.startswith(f":{chain} ") for line in present)
    ]
    if not chains:
        return None
    return _transaction(
        *(f"-D {jump}" for jump in _JUMPS for _ in range(present.count(f"-A {jump}"))),
        *(f"-F {chain}" for chain in chains),
        *(f"-X {chain}" for chain in chains),
    )


def _transaction(*lines: str) -> str:
    return "\n".join(("*nat", *lines, "COMMIT", ""))


def _inbound_rules(capture: Capture) -> list[str]:
    interfaces = [f"-i {name} -j RETURN" for name in sorted(capture.excluded_interfaces)]
    excluded = capture.excluded_inbound_ports | {ports.PROXY_READINESS, ports.PROXY_METRICS}
    if capture.included_inbound_ports is not None:
        return [*interfaces, *_redirect_ports(capture.included_inbound_ports - excluded, ports.INBOUND_CAPTURE)]
    return [*interfaces, *_skip_ports(excluded), f"-p tcp -j REDIRECT --to-ports {ports.INBOUND_CAPTURE}"]


def _outbound_rules(capture: Capture, family: Family) -> list[str]:
    from_proxy = _proxy_matches(capture)
    included = capture.included_outbound_networks
    destinations = [""] if included is None else [f"-d {network} " for network in _of_family(included, family)]
    return [
        # The proxy, handing an inbound connection to the application.
        f"-s {family.inbound_source} -o lo -j RETURN",
        # The proxy picked its own pod as a Service's endpoint: that is inbound traffic like any other.
        *(f"! -d {family.loopback} -o lo {match} -j {INBOUND_CHAIN}" for match in from_proxy),
        *(f"{match} -j RETURN" for match in from_proxy),
        # The application, calling itself on localhost or on its pod's address.
        "-o lo -j RETURN",
        *_skip_ports(capture.excluded_outbound_ports),
        *(f"-d {network} -j RETURN" for network in _of_family(capture.excluded_outbound_networks, family)),
        *(f"-o {name} -j RETURN" for name in sorted(capture.excluded_interfaces)),
        *_redirect_ports(capture.included_outbound_ports, ports.OUTBOUND_CAPTURE),
        *(f"{match}-p tcp -j REDIRECT --to-ports {ports.OUTBOUND_CAPTURE}" for match in destinations),
    ]


def _of_family(networks: frozenset[IPv4Network | IPv6Network], family: Family) -> list[str]:
    return sorted(str(network) for network in networks if network.version == family.version)


def _redirect_ports(numbers: frozenset[int], to: int) -> list[str]:
    return [f"-p tcp --dport {port:d} -j REDIRECT --to-ports {to}" for port in sorted(numbers)]


def _proxy_matches(capture: Capture) -> list[str]:
    if capture.proxy_mark is not None:
        return [f"-m mark --mark {capture.proxy_mark:#x}"]
    return [f"-m owner --uid-owner {capture.proxy_uid:d}", f"-m owner --gid-owner {capture.proxy_gid:d}"]


def _skip_ports(numbers: frozenset[int]) -> list[str]:
    return [f"-p tcp --dport {port:d} -j RETURN" for port in sorted(numbers)]
