"""Keeps a plan for each Ingress, changing its address, VRRP id and nodes as little as it can, and reports on it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_interface

import msgspec
from msgspec.structs import replace

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.reported import PENDING, PROGRAMMED
from controlplane.config.mesh.provider_settings import AddressPool, AddressRange
from controlplane.idle import wait_at_most
from controlplane.kube.api import reason_of, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.balancer import Balancer
from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.providers.haproxy import store
from controlplane.providers.haproxy.plan import NodeReport, Placement, PlanProgress, VrrpMember, routing_of
from controlplane.providers.haproxy.store import HaproxyPlan
from controlplane.translate.balancers import address_pool, nodes

log = logging.getLogger(__name__)

MEMBERS = 2
_ROUTER_IDS = range(1, 256)
_TOP_PRIORITY = 254  # VRRP keeps 255 for an address's owner.
_FORMER_KEPT = 4
RETRY_SECONDS = 2.0
PAUSE_SECONDS = 0.05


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


class Leader:
    def __init__(self, context: ProviderContext, client: KubeClient) -> None:
        self._context, self._client = context, client
        self._pool, self._nodes = context.watch(address_pool), context.watch(nodes)
        self._plans, self._reports = store.plans(client, context.wake), store.reports(client, context.wake)
        self._heard: dict[tuple[str, str], float] = {}
        self._encoded: dict[str, tuple[Balancer, bytes]] = {}
        self._unseen: dict[str, str | None] = {}
        self._pending_since: dict[ObjectKey, float] = {}
        self._complaint = ""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in (self._plans, self._reports):
                tasks.create_task(informer.run())
            await self._plans.listed.wait()
            # Without the add-on, we have no right to list them.
            await wait_at_most(RETRY_SECONDS, self._reports.listed.wait())
            while True:
                await self._forget_silent_agents()
                self._context.report(await self._reconcile())
                await self._see_own_writes()
                await wait_at_most(RETRY_SECONDS, self._context.changed())

    async def _forget_silent_agents(self) -> None:
        """By our own clock. The version makes the API server refuse if it is only we who have not heard."""
        now = time.monotonic()
        latest = ((node, cached.version) for node, cached in self._reports.objects.items())
        self._heard = {heartbeat: self._heard.get(heartbeat, now) for heartbeat in latest}
        for (node, version), since in self._heard.items():
            if now - since > store.LOST_SECONDS and self._reports.is_current:
                await self._delete(f"{store.LEASES}/{node}", version)

    async def _reconcile(self) -> dict[ObjectKey, BalancerState]:
        balancers, pool = self._context.balancers, self._pool.value
        reports = self._reports.objects if self._reports.is_current else {}
        agents = {node: cached.value for node, cached in reports.items() if cached.value}
        stored = sorted(self._plans.objects.items(), key=lambda item: (item[1].created, item[0]))
        kept: dict[ObjectKey, HaproxyPlan] = {}
        for name, (_, version, plan) in stored:
            if plan and (key := plan.placement.owner) in balancers and key not in kept:
                kept[key] = plan
            elif not await self._delete(f"{store.SECRETS}/{name}", version):
                self._unseen[name] = version
                self._encoded.pop(plan.placement.address if plan else "", None)

        of_nodes = [
            address for node in self._nodes.value for address in node.internal_addresses + node.external_addresses
        ]
        placer = Placer(pool, agents, [cached.value.placement for _, cached in stored if cached.value], of_nodes)
        versions, states = {name: cached.version for name, cached in stored}, {}
        for key, balancer in balancers.items():
            old = kept.get(key)
            placement = placer.staff(old.placement) if old else placer.place(key)
            if isinstance(placement, BalancerState):
                states[key] = placement
                continue
            plan = self._plan(placement, balancer)
            if plan != old and (refusal := await self._write(plan, versions[plan.name] if old else None)):
                message = f"cannot store the plan: {refusal}"
                states[key] = BalancerState(False, "Failed", message, (placement.address,) if old else ())
            else:
                states[key] = _state_of(plan, agents, is_in(pool.ranges, placement.address))
        return self._without_flicker(states)

    def _without_flicker(self, states: dict[ObjectKey, BalancerState]) -> dict[ObjectKey, BalancerState]:
        """Each change of endpoints is pending for a moment, which is not worth two writes to the Ingress."""
        now, told = time.monotonic(), self._context.states
        pending = (key for key, state in states.items() if state.reason == PENDING)
        self._pending_since = {key: self._pending_since.get(key, now) for key in pending}
        recent = (key for key, since in self._pending_since.items() if now - since < RETRY_SECONDS)
        return states | {
            key: told[key] for key in recent if key in told and told[key].addresses == states[key].addresses
        }

    def _plan(self, placement: Placement, balancer: Balancer) -> HaproxyPlan:
        """Every heartbeat wakes us, and few change a balancer."""
        address = placement.address
        if address not in self._encoded or self._encoded[address][0] is not balancer:
            self._encoded[address] = balancer, msgspec.json.encode(routing_of(balancer, ":" in address))
        return HaproxyPlan(placement, self._encoded[address][1])

    async def _write(self, plan: HaproxyPlan, version: str | None) -> str:
        method, path = ("PUT", f"{store.SECRETS}/{plan.name}") if version else ("POST", store.SECRETS)
        if not (refusal := await self._send(method, path, plan.as_secret(version))):
            self._unseen[plan.name] = version
        return refusal

    async def _delete(self, path: str, version: str) -> str:
        return await self._send("DELETE", path, {"preconditions": {"resourceVersion": version}})

    async def _send(self, method: str, path: str, body: object) -> str:
        """Returns why it failed, if it did. The next round tries again."""
        try:
            await self._client.send(method, path, body)
        except API_FAILURES as error:
            reason = reason_of(error)
            if reason != self._complaint and status_of(error) not in (404, 409):
                self._complaint = reason
                log.warning("cannot write for meshctl.io/haproxy; retrying", extra={"path": path, "error": reason})
            return reason
        return ""

    async def _see_own_writes(self) -> None:
        """Or the next round would give a second address to an Ingress that has just got one."""
        for _ in range(int(RETRY_SECONDS / PAUSE_SECONDS)):
            await asyncio.sleep(PAUSE_SECONDS)
            if all(self._plans.version(name) != version for name, version in self._unseen.items()):
                break
        self._unseen.clear()


def _state_of(plan: HaproxyPlan, agents: Mapping[str, NodeReport], is_in_pool: bool) -> BalancerState:
    address = plan.placement.address
    nodes = (member.node for member in plan.placement.members if member.node in agents)
    reason, message = _verdict(plan.digest, {node: agents[node].plans.get(address, PlanProgress()) for node in nodes})
    note = "" if is_in_pool else f"; {address} is no longer in the pool, and is kept until the Ingress is deleted"
    return BalancerState(reason == PROGRAMMED, reason, message + note, (address,))


def _verdict(digest: str, progress: dict[str, PlanProgress]) -> tuple[str, str]:
    if not progress:
        return "NoAgents", "no agent on the address's network reports; see `meshctl check`"
    if problems := [f"{node}: {report.problem}" for node, report in progress.items() if report.problem]:
        return "Failed", "; ".join(problems)
    if behind := [node for node, report in progress.items() if report.digest != digest]:
        return PENDING, f"waiting for {' and '.join(behind)}"
    active = [node for node, report in progress.items() if report.is_active]
    if not active:
        return PENDING, "no node holds the address yet"
    if len(active) > 1:
        causes = "either one has just been lost, or VRRP (IP protocol 112) does not pass between them"
        return "BothActive", f"{' and '.join(active)} both report the address: {causes}"
    if len(progress) < MEMBERS:
        return "NoStandby", f"active on {active[0]}; no other node with an agent is on the address's network"
    [standby] = progress.keys() - active
    return PROGRAMMED, f"active on {active[0]}, standby on {standby}"
