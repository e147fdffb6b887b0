"""The load balancers of Services and Ingresses, and which of them takes a connection."""

from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database
from controlplane.model.balancer import Balancer, Frontend, ProviderName
from controlplane.model.names import is_ipv6
from controlplane.translate.balancers import balancers, nodes


class FrontendMatch(NamedTuple):
    """The frontend that takes a connection, and the node on which it does, if that can be told."""

    key: ObjectKey
    balancer: Balancer
    frontend: Frontend
    node: str


def load_balancers(db: Database, *providers: ProviderName) -> dict[ObjectKey, Balancer]:
    """Those of these providers, or of all: provider by provider, the oldest first."""
    return {key: balancer for name in providers or ProviderName for key, balancer in balancers(db, name).items()}


def _node_at(db: Database, address: str) -> Node | None:
    return next((node for node in nodes(db) if address in node.addresses), None)


def frontend_at(db: Database, address: str, port: int, source: str, pod: Pod | None) -> FrontendMatch | None:
    """For a TCP connection from `source`, which may be a `pod`'s. A Service's own address comes before a node port."""
    node, caller = _node_at(db, address), _node_at(db, source)
    own_node = pod.node if pod else caller.name if caller else ""
    matches = [
        FrontendMatch(key, balancer, frontend, node.name if node else own_node)
        for key, balancer in load_balancers(db).items()
        for frontend in balancer.frontends
        if (frontend.transport, frontend.port, frontend.is_ipv6) == ("TCP", port, is_ipv6(address))
        and (frontend.address == address if frontend.address else node)
    ]
    return min(matches, key=lambda match: match.frontend.kind == "node", default=None)
