"""Which Service's provider takes a connection, and on which node."""

from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.model.balancer import Balancer, Frontend, ProviderName
from controlplane.model.names import is_ipv6
from controlplane.translate.balancers import balancers, nodes
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import list_at
from meshctl.inputs.source import Source
from meshctl.tools.trace.flow import Flow


class Entry(NamedTuple):
    """`node` takes the connection; it is empty if that cannot be told. No `caller` is a client outside the cluster."""

    key: ObjectKey
    balancer: Balancer
    frontend: Frontend
    node: str
    caller: Pod | Node | None


def _node_at(mesh: CompiledMesh, address: str) -> Node | None:
    return next((node for node in nodes(mesh.db) if address in node.addresses), None)


def entry_at(mesh: CompiledMesh, flow: Flow) -> Entry | None:
    """An address that a Service names comes before a node port."""
    target = _node_at(mesh, flow.address)
    matches = [
        (key, balancer, each)
        for provider in ProviderName
        for key, balancer in balancers(mesh.db, provider).items()
        for each in balancer.frontends
        if (each.transport, each.port, each.is_ipv6) == ("TCP", flow.port, is_ipv6(flow.address))
        and (each.address == flow.address if each.address else target)
    ]
    if not matches:
        return None
    key, balancer, frontend = min(matches, key=lambda match: match[2].kind == "node")
    caller = mesh.pods_by_address.get(flow.source) or _node_at(mesh, flow.source)
    own_node = caller.node if isinstance(caller, Pod) else caller.name if caller else ""
    return Entry(key, balancer, frontend, target.name if target else own_node, caller)


def address_sources(mesh: CompiledMesh, entry: Entry, address: str) -> tuple[Source, ...]:
    """The fields that make this address and port the Service's."""
    key, port = entry.key, ("spec", "ports", entry.frontend.position)
    if entry.frontend.kind == "node":
        node = next(each for each in mesh.keys("Node") if each.name == entry.node)
        return mesh.source(key, *port, "nodePort"), mesh.source(node, "status", "addresses")
    if entry.frontend.kind == "cluster":
        return (mesh.source(key, *port),)
    listed = list_at(mesh.raw(key), "spec", "externalIPs")
    field = ("spec", "externalIPs", listed.index(address)) if address in listed else ("status", "loadBalancer")
    return mesh.source(key, *field), mesh.source(key, *port)
