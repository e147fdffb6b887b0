"""What a node's firewall is to do. The node's Envoy is sent it as the answer of a route, where `meshctl node` asks."""

from controlplane.model.value import Value

PLAN_TABLE = "node-plan"
Socket = tuple[str, int]


class NodePlan(Value, frozen=True):
    """A node's firewall rules.

    Connections to the `served` sockets go to Envoy, at the address of their family in `proxy`.
    """

    proxy: tuple[str, ...]
    served: tuple[Socket, ...]
    refused: tuple[Socket, ...]
