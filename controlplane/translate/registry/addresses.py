"""The pods that have an address."""

from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database, Index
from controlplane.translate.tables import NODES, PODS

_PODS = Index(PODS, lambda pod: [] if pod.has_finished else [(address, pod) for address in pod.addresses])
_NODES = Index(NODES, lambda node: [(address, True) for address in node.addresses])


def pods_at(db: Database, address: str) -> list[Pod]:
    """A pod on its node's network has no address of its own. Two have the same while the end of one is not yet seen."""
    return [] if db.find(_NODES, address) else db.find(_PODS, address)
