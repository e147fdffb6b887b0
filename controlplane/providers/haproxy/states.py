"""What the agents' reports say of a plan."""

from collections.abc import Mapping

from controlplane.config.kubernetes.reported import PENDING, PROGRAMMED
from controlplane.providers.context import BalancerState
from controlplane.providers.haproxy.placement import MEMBERS
from controlplane.providers.haproxy.plan import NodeReport, PlanProgress
from controlplane.providers.haproxy.store import HaproxyPlan


def state_of(plan: HaproxyPlan, agents: Mapping[str, NodeReport], is_in_pool: bool) -> BalancerState:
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
