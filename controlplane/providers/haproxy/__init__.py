"""`meshctl.io/haproxy`. The leader writes a plan for each Ingress, and the agents on two nodes carry it out."""

from controlplane.errors import UserError
from controlplane.providers.haproxy.leader import Leader
from controlplane.providers.site import Site


async def run(site: Site) -> None:
    if site.installation.client is None:
        raise UserError("meshctl.io/haproxy needs a cluster, and this control plane reads files")
    await Leader(site, site.installation.client).run()
