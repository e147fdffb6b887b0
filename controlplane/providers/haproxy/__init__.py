"""`meshctl.io/haproxy`. The leader writes a plan for each Ingress, and the agents on two nodes carry it out."""

from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.providers.haproxy.leader import Leader

_NO_CLUSTER = BalancerState(False, "NoAgents", "meshctl.io/haproxy needs a cluster, and this control plane reads files")


async def run(site: ProviderContext) -> None:
    if client := site.installation.client:
        await Leader(site, client).run()
    while True:
        site.report(dict.fromkeys(site.balancers, _NO_CLUSTER))
        await site.changed()
