"""A connection to a Service that a load balancer provider serves in place of kube-proxy."""

from controlplane.config.keys import NODE, POD
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import LABEL
from controlplane.explain.gateways import FrontendMatch, frontend_at
from controlplane.explain.workloads import node_proxy
from controlplane.model.balancer import ProviderName
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import list_at
from meshctl.inputs.source import Source
from meshctl.tools.trace import listeners, network
from meshctl.tools.trace.network import Arrive
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step, Tail, ended, failed

_KINDS = {"cluster": "the cluster IP", "node": "a node port", "external": "an external address"}


def frontend_of(mesh: CompiledMesh, flow: Flow) -> FrontendMatch | None:
    return frontend_at(mesh.db, flow.address, flow.port, flow.source, mesh.pods_by_address.get(flow.source))


def address_sources(mesh: CompiledMesh, match: FrontendMatch, address: str) -> tuple[Source, ...]:
    """The fields that make this address and port the Service's."""
    key, port = match.key, ("spec", "ports", match.frontend.position)
    if match.frontend.kind == "node":
        node = next(known for known in mesh.keys(NODE) if known.name == match.node)
        return mesh.source(key, *port, "nodePort"), mesh.source(node, "status", "addresses")
    if match.frontend.kind == "cluster":
        return (mesh.source(key, *port),)
    listed = list_at(mesh.raw(key), "spec", "externalIPs")
    field = ("spec", "externalIPs", listed.index(address)) if address in listed else ("status", "loadBalancer")
    return mesh.source(key, *field), mesh.source(key, *port)


def through_provider(mesh: CompiledMesh, match: FrontendMatch, flow: Flow, arrive: Arrive) -> Tail:
    provider, frontend = match.balancer.provider, match.frontend
    carry = _through_ovn if provider is ProviderName.OVN else _through_node_proxy
    text = f"{provider} takes {_KINDS[frontend.kind]} of {frontend.pool.host}"
    sources = (mesh.source(match.key, "metadata", "labels", LABEL), *address_sources(mesh, match, flow.address))
    return carry(mesh, match, flow, arrive).after(Step("provider", text, sources=sources))


def _through_node_proxy(mesh: CompiledMesh, match: FrontendMatch, flow: Flow, arrive: Arrive) -> Tail:
    """The Envoy on `match.node` opens a connection of its own."""
    if match.balancer.refusal:
        sources = (mesh.source(match.key, "metadata", "labels", LABEL),)
        return failed(flow, "policy", f"refused: {match.balancer.refusal}", "", sources)
    steps, proxy = [], node_proxy(mesh.db, match.node, mesh.pods)
    if match.frontend.is_local and match.node:
        steps.append(_policy(mesh, match, f"only pods on {match.node}", Mark.TAKEN))
    elif match.frontend.is_local:
        steps.append(_policy(mesh, match, "only pods on the node that takes the connection, which is not known"))
    config, where = mesh.rendered(proxy), match.node or "the node"
    plan, listener = config.node_plan, listeners.listener_at(config.listeners, flow)
    if (flow.address, flow.port) not in (*plan.served, *plan.refused) or listener is None:
        text = f"the proxy on {where} does not serve {flow.destination}"
        hint = "the port must not be one of the proxy's own, and the node needs an address of this family"
        return failed(flow, "capture", text, hint).after(*steps)
    pod = Pod(POD.key(proxy.namespace, proxy.name), frozenset(), addresses=proxy.addresses, node=match.node)
    hop = Hop(mesh, pod, proxy, False, lambda onward: network.to_endpoint(mesh, onward._replace(called=""), arrive))
    tail = listeners.through_listener(hop, listener, flow._replace(called=match.frontend.pool.host))
    if (flow.address, flow.port) in plan.served:
        steps += [Step("capture", f"to the Envoy on {where}"), *_affinity(mesh, match)]
        return tail.after(*steps)
    # Envoy would have failed it, and for the same reason.
    cause = next(
        (outcome.cause for outcome in tail.outcomes if outcome.cause), Step("endpoint", "there is none", Mark.FAILED)
    )
    return ended(flow, cause._replace(text=f"refused: {cause.text}")).after(*steps)


def _through_ovn(mesh: CompiledMesh, match: FrontendMatch, flow: Flow, arrive: Arrive) -> Tail:
    def arrive_or_return(pod: Pod, target: Flow) -> Tail:
        if pod != mesh.pods_by_address.get(flow.source):
            return arrive(pod, target)
        step = Step("network", "hairpin: the caller reaches itself, with the address that it called as the source")
        return arrive(pod, target._replace(source=flow.address)).after(step)

    how = "the client's address" if match.balancer.affinity_seconds else "both addresses and ports"
    steps = [Step("balancer", f"by a hash of {how}; conntrack keeps the connection on its pod")]
    if match.frontend.is_local:
        steps.insert(0, _policy(mesh, match, f"{ProviderName.OVN} does not honour Local, and uses every node's pods"))
    if not (servers := match.frontend.pool.usable(match.frontend.is_ipv6)):
        text, hint = f"refused: {match.frontend.pool.host} has no ready pod", "check its selector and its pods"
        sources = mesh.written(match.key, "spec", "selector") or (mesh.source(match.key),)
        return failed(flow, "endpoint", text, hint, sources).after(*steps)
    steps += _affinity(mesh, match)
    if servers[0].is_draining:
        steps.append(Step("endpoint", "no pod is ready, so those that are shutting down serve", Mark.NOTE))
    return network.to_members(mesh, flow, servers, arrive_or_return).after(*steps)


def _policy(mesh: CompiledMesh, match: FrontendMatch, text: str, mark: Mark = Mark.NOTE) -> Step:
    field = "internalTrafficPolicy" if match.frontend.kind == "cluster" else "externalTrafficPolicy"
    return Step("policy", text, mark, (mesh.source(match.key, "spec", field),))


def _affinity(mesh: CompiledMesh, match: FrontendMatch) -> list[Step]:
    sources = (mesh.source(match.key, "spec", "sessionAffinity"),)
    step = Step("affinity", "each client keeps to one of the pods", sources=sources)
    return [step] if match.balancer.affinity_seconds else []
