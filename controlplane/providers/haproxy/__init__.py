"""`meshctl.io/haproxy`. The leader writes a plan for each Ingress, and the agents on two nodes carry it out."""

from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.providers.haproxy.leader import Leader

_NO_CLUSTER = BalancerState(False, "NoAgents", "meshctl.io/haproxy needs a cluster, and this control plane reads files")


async def run(context: ProviderContext) -> None:
    if client := context.installation.client:
        await Leader(context, client).run()
    while True:
        context.report(dict.fromkeys(context.balancers, _NO_CLUSTER))
        await context.changed()
