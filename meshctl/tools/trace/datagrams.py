"""A UDP datagram at a gateway. No other proxy handles UDP, so it goes from there straight to an application."""

from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.candidates import for_connection
from controlplane.explain.gateways import udp_ports
from controlplane.explain.services import hosts_of_pod
from controlplane.model.names import is_loopback
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.rendered import endpoint_address
from meshctl.tools.trace import network, reasons
from meshctl.tools.trace.precedence import exclusion_steps
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Ending, Step, Tail, failed, outcome, spread


def at_gateway(mesh: CompiledMesh, proxy: Proxy, flow: Flow) -> Tail:
    """`flow.port` is the listener's own number."""
    ports = udp_ports(mesh.db, proxy)
    if flow.port not in ports:
        hint = f"add a UDP listener to the Gateway; there are {', '.join(map(str, sorted(ports))) or 'none'}"
        return failed(flow, "listener", f"the gateway has none on UDP port {flow.port}", hint)
    listener, claim = ports[flow.port]
    steps = [Step("listener", listener.name, sources=mesh.sources(claim.listener.source()))]
    steps += exclusion_steps(mesh, for_connection(mesh.db, proxy, claim, "*"))
    if not (claim.rule and claim.rule.matches):
        hint = "attach a UDPRoute to it"
        return failed(flow, "rule", "no route is attached to the listener", hint, steps[0].sources).after(*steps)
    sources = mesh.sources(claim.rule.source)
    steps += [Step("rule", "matches", sources=sources), Step("cluster", listener.cluster.name)]
    hint = reasons.fault(mesh, sources[0]) or "give each backend a weight and a ready pod"
    dropped = failed(flow, "endpoint", "the datagram is dropped: its backend has none", hint, sources)
    assignment, tails = mesh.rendered(proxy).endpoints(listener.cluster.name), []
    for member in (member for group in (assignment.endpoints if assignment else ()) for member in group.lb_endpoints):
        address, port = endpoint_address(member)
        target, weight = flow._replace(address=address, port=port), member.load_balancing_weight.value or 1
        if is_loopback(address):
            tails.append(("none", weight, dropped))
            continue
        selecting = hosts_of_pod(mesh.db, pod) if (pod := mesh.pods_by_address.get(address)) else []
        target = target._replace(host=next((to.host for to in claim.rule.destinations if to.host in selecting), ""))
        tails.append((network.endpoint_name(mesh, target), weight, network.to_endpoint(mesh, target, _delivered)))
    if not tails and any(to.weight for to in claim.rule.destinations):
        text = "an AuthorizationPolicy restricts the port, and cannot be enforced for UDP"
        dropped = failed(flow, "authorization", text, "allow the port with no other condition", steps[0].sources)
    return (spread(tails) if tails else dropped).after(*steps)


def _delivered(pod: Pod, flow: Flow) -> Tail:
    result = outcome(flow, Ending.DELIVERED, None)._replace(pod=pod_name(pod), address=flow.address, port=flow.port)
    step = Step("application", f"gets the datagram on port {flow.port}, past any sidecar and its policies")
    return Tail((step,), (result,))
