"""Where a client outside the mesh comes in."""

import math
from collections.abc import Callable, Iterable, Iterator

from controlplane.config.istio.gateway import Gateway
from controlplane.config.keys import GATEWAY
from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.balancers import load_balancers
from controlplane.explain.gateways import ingress_gateway, ingress_hosts, open_listeners, serves_ingresses
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, ProviderName, one_label_match
from controlplane.model.names import host_covers
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.trace import haproxy, network
from meshctl.tools.trace.ingresses import ingress_at
from meshctl.tools.trace.matchers import is_address
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Mark, Step, Tail, ended, spread


def from_outside(mesh: CompiledMesh, flow: Flow, host: str, arrive: Callable[[Pod, Flow], Tail]) -> Tail:
    """A Service or a pod is called as by a pod with no sidecar. Any other name leads to whoever has that host."""
    namespace = mesh.inputs.namespace
    if flow.address in mesh.pods_by_address or network.service_named(mesh, flow.address, namespace):
        return network.looked_up(mesh, flow, namespace, lambda resolved: network.across(mesh, resolved, arrive))
    # An address that is nobody's says less than the host does.
    name = host if is_address(flow.address) else flow.address
    own = haproxy.with_host(mesh, name) if flow.address not in _gateway_addresses(mesh) else None
    if own and _specificity(own[1] or "*") > max(map(_specificity, _gateway_hosts(mesh, name, flow.port)), default=0):
        return haproxy.through_haproxy(mesh, own[0], flow, arrive)
    gateways = {pod: proxy for pod in mesh.pods if pod.is_ready and (proxy := mesh.proxy_of(pod)) and proxy.is_gateway}
    found: dict[int, dict[Pod, int]] = {}
    for pod, proxy in gateways.items():
        for port, listener, _ in open_listeners(mesh.db, proxy):
            if listener.port == flow.port:
                lengths = (len(own.pattern) for own in listener.hosts if host_covers(own.pattern, host))
                found.setdefault(max(lengths, default=0), {})[pod] = port
    if not found:
        hint = "add a server to a Gateway, or give its port in the URL" if gateways else "give --from a pod"
        if numbers := sorted({server.port for gateway in _gateways(mesh) for server in gateway.servers}):
            has_server = flow.port in numbers
            hint = (
                "add the gateway's pods to the input" if has_server else f"Gateways have {', '.join(map(str, numbers))}"
            )
        if ingress_hosts(mesh.db) and flow.port in (HTTP_PORT, HTTPS_PORT):
            hint = _why_no_ingress(mesh, gateways.values())
        return ended(flow, Step("name", f"no gateway pod serves port {flow.port}", Mark.FAILED, hint=hint))
    targets = [(pod, flow._replace(address=pod.addresses[0], port=port)) for pod, port in found[max(found)].items()]
    tail = spread((network.endpoint_name(mesh, target), 1, arrive(pod, target)) for pod, target in targets)
    if own and own[1]:
        text = "HAProxy serves this host too; to go there, give --via its address"
        tail = tail.after(Step("name", text, Mark.NOTE, (mesh.source(own[0].meta.key),)))
    return tail.after(Step("name", f"{flow.address} is taken to lead to a gateway"))


def _specificity(pattern: str) -> float:
    return len(pattern) if pattern.startswith("*") else math.inf


def _gateway_addresses(mesh: CompiledMesh) -> set[str]:
    keys = load_balancers(mesh.db, ProviderName.GATEWAY)
    return {address for key in keys for address in ingress_at(mesh, key).reported.addresses}


def _gateway_hosts(mesh: CompiledMesh, name: str, port: int) -> Iterator[str]:
    """Those of Gateways and of the gateway's Ingresses that cover the name."""
    servers = (server for gateway in _gateways(mesh) for server in gateway.servers if server.port == port)
    yield from (own.pattern for server in servers for own in server.hosts if host_covers(own.pattern, name))
    if (host := one_label_match(name, ingress_hosts(mesh.db))) in ingress_hosts(mesh.db):
        yield host or "*"


def _why_no_ingress(mesh: CompiledMesh, gateways: Iterable[Proxy]) -> str:
    if any(serves_ingresses(mesh.db, proxy) for proxy in gateways):
        return "give an Ingress a certificate that can be used; meshctl analyze says what is wrong with one"
    home = ingress_gateway(mesh.db).namespace
    return f"Ingresses need the gateway's pods in {home}; add them to the input, or use --live"


def _gateways(mesh: CompiledMesh) -> list[Gateway]:
    return [gateway for gateway in map(mesh.compiler.value_of, mesh.keys(GATEWAY)) if isinstance(gateway, Gateway)]


def closed_port(mesh: CompiledMesh, proxy: Proxy, port: int) -> Step:
    listeners = open_listeners(mesh.db, proxy)
    servers = mesh.sources(*(found.listener.source() for found in listeners if found.port == port))
    faults = [fault.message for source in servers for fault in mesh.diagnostics(source.key, source.path)]
    others = ", ".join(sorted({str(found.listener.port) for found in listeners})) or "none"
    hint = "its server needs a certificate, or a rule" if servers else f"add a server to a Gateway; there are {others}"
    return Step("listener", f"the gateway has none on port {port}", Mark.FAILED, servers, faults[0] if faults else hint)
