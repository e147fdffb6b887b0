"""Where a client outside the mesh comes in."""

from collections.abc import Callable

from controlplane.config.gateway import Gateway
from controlplane.config.pod import Pod
from controlplane.model.names import host_covers
from controlplane.translate.istio.gateway_sockets import layout, site_of
from meshctl.tracing import network
from meshctl.tracing.flow import Flow
from meshctl.tracing.legs import Leg, ended, spread
from meshctl.tracing.result import Mark, Step
from meshctl.world.mesh import Mesh


def from_outside(mesh: Mesh, flow: Flow, host: str, arrive: Callable[[Pod, Flow], Leg]) -> Leg:
    """A Service or a pod is called as by a pod with no sidecar. Any other name is taken to lead to a gateway."""
    namespace = mesh.world.namespace
    if flow.address in mesh.pods_by_address or network.service_named(mesh, flow.address, namespace):
        return network.looked_up(mesh, flow, namespace, lambda each: network.across(mesh, each, arrive))
    gateways = [pod for pod in mesh.pods if pod.is_ready and (proxy := mesh.proxy_of(pod)) and proxy.is_gateway]
    found: dict[int, dict[Pod, int]] = {}
    for pod in gateways:
        for socket in layout(mesh.db, site_of(mesh.db, pod)).sockets:
            for server in (member.server for member in socket.members if member.server.port == flow.port):
                closeness = max(
                    (len(each.pattern) for each in server.hosts if host_covers(each.pattern, host)), default=0
                )
                found.setdefault(closeness, {})[pod] = socket.port
    if not found:
        hint = "add a server to a Gateway, or give its port in the URL" if gateways else "give --from a pod"
        if numbers := sorted({server.port for gateway in _gateways(mesh) for server in gateway.servers}):
            has_server = flow.port in numbers
            hint = (
                "add the gateway's pods to the input" if has_server else f"Gateways have {', '.join(map(str, numbers))}"
            )
        return ended(flow, Step("name", f"no gateway pod serves port {flow.port}", Mark.FAILED, hint=hint))
    targets = [(pod, flow._replace(address=pod.addresses[0], port=port)) for pod, port in found[max(found)].items()]
    leg = spread((network.endpoint_name(mesh, target), 1, arrive(pod, target)) for pod, target in targets)
    return leg.after(Step("name", f"{flow.address} is taken to lead to a gateway"))


def _gateways(mesh: Mesh) -> list[Gateway]:
    return [each for each in map(mesh.compiler.value_of, mesh.keys("Gateway")) if isinstance(each, Gateway)]


def closed_port(mesh: Mesh, pod: Pod, port: int) -> Step:
    sockets = layout(mesh.db, site_of(mesh.db, pod)).sockets
    servers = [
        mesh.source(gateway, "spec", "servers", server.position)
        for socket in sockets
        for gateway, server in socket.members
        if socket.port == port
    ]
    faults = [fault.message for source in servers for fault in mesh.diagnostics(source.key, source.path)]
    others = ", ".join(sorted({str(member.server.port) for socket in sockets for member in socket.members})) or "none"
    hint = "its server needs a certificate, or a rule" if servers else f"add a server to a Gateway; there are {others}"
    return Step(
        "listener", f"the gateway has none on port {port}", Mark.FAILED, tuple(servers), faults[0] if faults else hint
    )
