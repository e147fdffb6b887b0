"""Gives each Ingress an address, a VRRP id and two nodes, and changes as little of that as it can."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_interface

from msgspec.structs import replace

from controlplane.config.keys import ObjectKey
from controlplane.config.mesh.provider_settings import AddressPool, AddressRange
from controlplane.providers.context import BalancerState
from controlplane.providers.haproxy.plan import NodeReport, Placement, VrrpMember

MEMBERS = 2
_ROUTER_IDS = range(1, 256)
_TOP_PRIORITY = 254  # VRRP keeps 255 for an address's owner.
_FORMER_KEPT = 4


def is_in(pool: Sequence[AddressRange], address: str) -> bool:
    own = ip_address(address)
    ranges = ((ip_address(first), ip_address(last)) for first, last in pool)
    return any(first.version == own.version and int(first) <= int(own) <= int(last) for first, last in ranges)


class Placer:
    """One round of placing. `agents` are the nodes that are alive, and `reserved` addresses are not given out."""

    def __init__(
        self,
        pool: AddressPool,
        agents: Mapping[str, NodeReport],
        existing: Collection[Placement],
        reserved: Collection[str],
    ) -> None:
        self._pool = pool
        self._interfaces = {node: [*map(ip_interface, agents[node].networks)] for node in sorted(agents)}
        own = (str(interface.ip) for interfaces in self._interfaces.values() for interface in interfaces)
        foreign = (address for report in agents.values() for address in report.foreign)
        self._taken = {*reserved, *own, *foreign, *(placement.address for placement in existing)}
        self._router_ids = {placement.router_id for placement in existing}
        self._load = Counter(member.node for placement in existing for member in placement.members)

    def place(self, key: ObjectKey) -> Placement | BalancerState:
        """For an Ingress that has no address. The state says why it cannot have one."""
        if self._pool.mistake and not self._free_address():
            return _refusal("PoolInvalid", f"the ConfigMap meshctl has a mistake at {self._pool.mistake}")
        if not self._pool.ranges:
            return _refusal("PoolEmpty", "there is no address in the entry haproxy of the ConfigMap meshctl")
        if not self._interfaces:
            return _refusal("NoAgents", "no node runs the agent; run `meshctl install --with haproxy`")
        if not any(self._reachable()):
            return _refusal("NoNodes", "no node with an agent is on the network of any address of the pool")
        if not (address := self._free_address()):
            return _refusal("PoolEmpty", "every address of the pool that is on a node's network is in use")
        if not (router_id := next((number for number in _ROUTER_IDS if number not in self._router_ids), None)):
            return _refusal("TooManyIngresses", f"all {len(_ROUTER_IDS)} VRRP ids are in use")
        self._taken.add(address)
        self._router_ids.add(router_id)
        return self.staff(Placement(key.namespace, key.name, address, router_id))

    def staff(self, placement: Placement) -> Placement:
        """A lost node keeps its place until there is another to take it."""
        able = self._able(placement.address)
        members = [able.pop(kept.node) for kept in placement.members if kept.node in able]
        lost = [earlier for earlier in placement.members if earlier.node not in {member.node for member in members}]
        for node in sorted(able, key=self._load.__getitem__)[: MEMBERS - len(members)]:
            members.append(able[node])
            self._load[node] += 1
        room = MEMBERS - len(members)
        members, replaced = sorted(members + lost[:room], key=lambda member: member.node), lost[room:]
        former = dict.fromkeys((*(member.address for member in replaced), *placement.former))
        gone = tuple(address for address in former if all(address != member.address for member in members))
        priority = min(placement.priority + bool(replaced), _TOP_PRIORITY)
        return replace(placement, members=tuple(members), former=gone[:_FORMER_KEPT], priority=priority)

    def _able(self, address: str) -> dict[str, VrrpMember]:
        virtual = ip_address(address)
        return {
            node: VrrpMember(node, str(own.ip))
            for node, interfaces in self._interfaces.items()
            if (own := next((interface for interface in interfaces if virtual in interface.network), None))
        }

    def _free_address(self) -> str | None:
        return next((address for address in self._reachable() if address not in self._taken), None)

    def _reachable(self) -> Iterator[str]:
        """In the pool's order. A network's first and last addresses are no host's."""
        networks = dict.fromkeys(
            interface.network for interfaces in self._interfaces.values() for interface in interfaces
        )
        for first, last in (map(ip_address, bounds) for bounds in self._pool.ranges):
            for network in (network for network in networks if network.version == first.version):
                numbers = range(max(int(first), int(network[0]) + 1), min(int(last) + 1, int(network[-1])))
                yield from (str(type(first)(number)) for number in numbers)


def _refusal(reason: str, message: str) -> BalancerState:
    return BalancerState(False, reason, message, ())
