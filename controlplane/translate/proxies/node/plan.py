"""Which connections a node sends to its Envoy, and which it refuses because no pod could take them."""

from controlplane.config.keys import NODE
from controlplane.incremental import Database, query
from controlplane.model.names import is_ipv6
from controlplane.model.node_plan import NodePlan
from controlplane.model.proxy import Proxy
from controlplane.translate.proxies.node.listeners import all_node_listeners
from controlplane.translate.proxies.node.upstreams import has_endpoints, is_local
from controlplane.translate.tables import NODES


@query
def _sockets(db: Database, node: str | None) -> list[tuple[str, int, bool, bool]]:
    """The address, port and family of each local frontend, or with None of each other one, and if it is served."""
    found = []
    for door in (each for each in all_node_listeners(db) if each.is_local == (node is not None)):
        has_pod = any(has_endpoints(db, name, node if is_local(name) else None) for name in sorted(door.clusters))
        is_served = has_pod or door.can_answer if door.healthy_on is None else node in door.healthy_on
        found.append((door.address, door.port, door.is_ipv6, is_served))
    return found


def plan_of(db: Database, proxy: Proxy) -> NodePlan:
    node = db.get(NODES, NODE.key("", proxy.node or ""))
    own = {*proxy.addresses, *(node.addresses if node else ())}
    families, sockets = set(map(is_ipv6, proxy.addresses)), {}
    # A node port comes first, and so gives way to an external address that is the node's own, as it does in Envoy.
    for address, port, family, is_served in sorted((*_sockets(db, None), *_sockets(db, proxy.node))):
        for each in [address] if address else own:
            if is_ipv6(each) == family and family in families:
                sockets[each, port] = is_served
    served, refused = (tuple(sorted(each for each in sockets if sockets[each] == state)) for state in (True, False))
    return NodePlan(proxy.addresses, served, refused)
