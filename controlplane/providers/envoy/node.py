"""The provider `meshctl-envoy`. Its Envoys are served over ADS like any other, so this only reports their state."""

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import ProviderName
from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.translate.balancers import nodes, services_of
from controlplane.translate.proxies.node import node_listeners
from controlplane.translate.registry.workloads import serves_node
from controlplane.translate.tables import PODS

_PROXIES = Index[None, Pod](PODS, lambda pod: [(None, pod)] if pod.is_node_proxy else [])
_NOTHING_TO_SERVE = BalancerState(
    False, "NothingToServe", "the Service has no TCP port on an address that can be served"
)


def _of_nodes(db: Database) -> BalancerState:
    pods = [pod for pod in db.find(_PROXIES, None) if serves_node(db, pod)]
    ready = {
        pod.node for pod in pods if pod.is_ready and pod.addresses and not (pod.is_terminating or pod.has_finished)
    }
    if not ready:
        hint = "see `meshctl check`" if pods else "run `meshctl install --with node`"
        return BalancerState(False, "NoProxy", f"no node has a ready proxy; {hint}")
    if lacking := sorted({node.name for node in nodes(db)} - ready):
        others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
        return BalancerState(True, "Degraded", f"there is no ready proxy on {lacking[0]}{others}")
    return BalancerState(True, message="every node has a ready proxy")


@query
def states(db: Database, has_cluster: bool) -> dict[ObjectKey, BalancerState]:
    """Files need not list the pods that run the proxies."""
    usual = _of_nodes(db) if has_cluster else BalancerState(True)
    return {key: usual if node_listeners(db, key) else _NOTHING_TO_SERVE for key in services_of(db, ProviderName.NODE)}


async def run(context: ProviderContext) -> None:
    found = context.watch(states, context.installation.client is not None)
    while True:
        context.report(found.value)
        await context.changed()
