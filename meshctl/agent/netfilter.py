"""The iptables rules that send a pod's TCP through its proxy, and putting them in a network namespace.

Only numbers, parsed networks and checked interface names reach a rule, so no text of a user's can become a directive.
"""

import json
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from controlplane import ports
from meshctl.agent.iptables import AUTO, IPV4, IPV6, Family, ShellCommand, ranked, restore, saved_by_backend
from meshctl.errors import CommandError

DEFAULT_PROXY_ID = 1337
INBOUND_CHAIN = "MESHCTL_INBOUND"
OUTBOUND_CHAIN = "MESHCTL_OUTBOUND"
_CHAINS = (INBOUND_CHAIN, OUTBOUND_CHAIN)
# Spelled as iptables-save prints them, which is how a later run recognises them.
_JUMPS = (f"PREROUTING -p tcp -j {INBOUND_CHAIN}", f"OUTPUT -p tcp -j {OUTBOUND_CHAIN}")
_ADD_INBOUND_SOURCE = ShellCommand(("ip", "-6", "address", "replace", IPV6.inbound_source, "dev", "lo"))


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
    is_testable: bool = False  # Adds a rule by which a process with no privilege can tell that these work.

    @property
    def families(self) -> tuple[Family, ...]:
        return (IPV4, IPV6) if self.ipv6 else (IPV4,)


def installation(capture: Capture, family: Family, saved: str = "") -> str:
    """The transaction that takes the nat table from `saved`, the output of iptables-save, to this capture."""
    present = saved.splitlines()
    return _transaction(
        # Creating a chain that exists fails, so rules that could not be read are not replaced.
        *(f"{'-F' if _has(chain, saved) else '-N'} {chain}" for chain in _CHAINS),
        *(f"-A {INBOUND_CHAIN} {rule}" for rule in _inbound_rules(capture)),
        *(f"-A {OUTBOUND_CHAIN} {rule}" for rule in _outbound_rules(capture, family)),
        *(f"-A {jump}" for jump in _JUMPS if f"-A {jump}" not in present),
    )


def removal(saved: str) -> str | None:
    """The transaction that takes our rules out of `saved`, or None if it has none."""
    present = saved.splitlines()
    if not (chains := [chain for chain in reversed(_CHAINS) if _has(chain, saved)]):
        return None
    return _transaction(
        *(f"-D {jump}" for jump in _JUMPS for _ in range(present.count(f"-A {jump}"))),
        *(f"-F {chain}" for chain in chains),
        *(f"-X {chain}" for chain in chains),
    )


def _has(chain: str, saved: str) -> bool:
    return f"\n:{chain} " in saved


def _transaction(*lines: str) -> str:
    return "\n".join(("*nat", *lines, "COMMIT", ""))


def _inbound_rules(capture: Capture) -> list[str]:
    interfaces = [f"-i {name} -j RETURN" for name in sorted(capture.excluded_interfaces)]
    excluded = capture.excluded_inbound_ports | ports.PROXY_PAGES
    if capture.included_inbound_ports is not None:
        return [*interfaces, *_redirect_ports(capture.included_inbound_ports - excluded, ports.INBOUND_CAPTURE)]
    return [*interfaces, *_skip_ports(excluded), f"-p tcp -j REDIRECT --to-ports {ports.INBOUND_CAPTURE}"]


def _outbound_rules(capture: Capture, family: Family) -> list[str]:
    from_proxy = _proxy_matches(capture)
    included = capture.included_outbound_networks
    destinations = [""] if included is None else [f"-d {network} " for network in _of_family(included, family)]
    test = f"-s {family.inbound_source} -d {family.inbound_source} -p tcp -j REDIRECT"
    return [
        # First, so that no exclusion hides it. It leads from the pod to the pod.
        *([test] if capture.is_testable else []),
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


def first_installation_commands(capture: Capture, backend: str = AUTO) -> list[ShellCommand]:
    """What `install` does in a namespace with no capture rules. Working it out takes no privilege."""
    commands = [restore(family, backend, installation(capture, family)) for family in capture.families]
    return [_ADD_INBOUND_SOURCE, *commands] if capture.ipv6 else commands


def install(capture: Capture, backend: str = AUTO) -> None:
    """Replaces whatever capture rules the calling thread's namespace has."""
    # Read every table first, so that a missing program or privilege stops us before anything has changed.
    before = {family: saved_by_backend(family) for family in capture.families}
    stale = [] if capture.ipv6 else _ipv6_removal_commands()
    for family, saved in before.items():
        used = _install_family(capture, family, backend, saved)
        stale += _removal_commands(family, {other: rules for other, rules in saved.items() if other != used})
    for command in stale:
        command.run()


def install_once(capture: Capture, backend: str, wrapper: tuple[str, ...]) -> dict[Family, str]:
    """Captures each family that has no capture rules, and changes none. Returns the backends that it wrote to."""
    before = {family: saved_by_backend(family, wrapper) for family in capture.families}
    return {
        family: _install_family(capture, family, backend, saved, wrapper)
        for family, saved in before.items()
        if not any(_has(OUTBOUND_CHAIN, rules) for rules in saved.values())
    }


def _install_family(
    capture: Capture, family: Family, backend: str, saved: dict[str, str], wrapper: tuple[str, ...] = ()
) -> str:
    """Returns the backend that took the rules.

    Only trying shows whether the kernel has every match and target for a backend. A failed transaction leaves nothing.
    """
    if family is IPV6:  # All of 127.0.0.0/8 is local, but IPv6 has ::1 alone.
        _ADD_INBOUND_SOURCE.run(wrapper)
    errors = []
    for candidate in ranked(saved, f":{OUTBOUND_CHAIN} ", "-A ") if backend == AUTO else [backend]:
        try:
            restore(family, candidate, installation(capture, family, saved.get(candidate, ""))).run(wrapper)
        except CommandError as error:
            errors.append(str(error))
        else:
            return candidate
    raise CommandError("; ".join(errors))


def removal_commands() -> list[ShellCommand]:
    return _removal_commands(IPV4, saved_by_backend(IPV4)) + _ipv6_removal_commands()


def own_addresses() -> list[IPv4Address | IPv6Address]:
    """The first global address of each family, IPv4 first."""
    links = json.loads(ShellCommand(("ip", "-json", "address", "show", "up", "scope", "global")).run())
    found = [
        ip_address(address["local"])
        for link in links
        if "LOOPBACK" not in link.get("flags", ())
        for address in link.get("addr_info", ())
        if "local" in address
    ]
    first_of_family = {address.version: address for address in reversed(found)}
    return [address for _, address in sorted(first_of_family.items())]


def _removal_commands(family: Family, saved: dict[str, str]) -> list[ShellCommand]:
    return [restore(family, backend, change) for backend, rules in saved.items() if (change := removal(rules))]


def _ipv6_removal_commands() -> list[ShellCommand]:
    try:
        commands = _removal_commands(IPV6, saved_by_backend(IPV6))
    except CommandError:
        return []  # Where ip6tables does not work, we cannot have installed anything with it.
    flush = ShellCommand(("ip", "-6", "address", "flush", "dev", "lo", "to", IPV6.inbound_source))
    return [*commands, flush] if commands else []
