"""Follows a request from its caller through each pod that it passes."""

import functools
import ipaddress

from envoy.config.core.v3 import base_pb2
from envoy.config.listener.v3.listener_pb2 import Listener

from controlplane import ports
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.workloads import peer_mode, pod_ports, protecting_policies, why_no_proxy
from controlplane.injection import InjectionError
from controlplane.injection.settings import read_settings
from controlplane.model.names import is_address, is_loopback
from controlplane.model.proxy import Proxy
from meshctl.arguments import node_argument
from meshctl.errors import CommandError
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.raw import map_at
from meshctl.inputs.source import Source
from meshctl.tools.trace import datagrams, external, listeners, network
from meshctl.tools.trace.listeners import through_listener
from meshctl.tools.trace.providers import frontend_of, through_provider
from meshctl.tools.trace.request import ClientHello, Flow, TraceRequest
from meshctl.tools.trace.result import Hop, Mark, Step, Tail, Trace, ended, failed

OUTSIDE = "outside"
_OUTSIDE_ADDRESS = "203.0.113.1"  # Reserved for documentation.
_MOST_HOPS = 8


def find_caller(mesh: CompiledMesh, text: str | None, namespace: str | None = None) -> Pod | Node | None:
    """The pod or node that `--from` names. None is a client outside the mesh."""
    if text and (node := node_argument(text)) is not None:
        return mesh.find_node(node)
    is_outside = text == OUTSIDE and all(pod.key.name != OUTSIDE for pod in mesh.pods)
    return None if text is None or is_outside else mesh.find_pod(text, namespace)


def trace(mesh: CompiledMesh, caller: Pod | Node | None, request: TraceRequest, source: str = "") -> Trace:
    """Traces a request. One from a gateway is one that arrives there. `source` is its address, if from outside."""
    name = "" if is_address(request.host) else request.host.removesuffix(".")
    layers = (ClientHello(name, ("h2", "http/1.1")),) if request.has_tls else ()
    flow = Flow(source or _OUTSIDE_ADDRESS, request.via, request.port, request.http, layers)
    proxy = mesh.proxy_of(caller) if isinstance(caller, Pod) else None
    if request.is_udp and caller is None:
        tail, start = external.datagram_from_outside(mesh, flow), f"from {OUTSIDE}"
    elif request.is_udp:
        if not (isinstance(caller, Pod) and proxy and proxy.is_gateway):
            raise CommandError("sidecars do not capture UDP, so it is traced only from outside or from a gateway")
        tail, start = datagrams.at_gateway(mesh, proxy, flow), f"at {pod_name(caller)}"
    elif caller is None:
        tail, start = _from_outside(mesh, flow, request.host), f"from {OUTSIDE}"
    elif isinstance(caller, Node):
        if source:
            raise CommandError(f"a request from node/{caller.name} has that node's address, and takes no other")
        flow, start = flow._replace(source=caller.addresses[0]), f"from node/{caller.name}"
        tail = network.looked_up(mesh, flow, mesh.inputs.namespace, functools.partial(_across, mesh))
    elif proxy and proxy.is_gateway:
        targets = (exposed.target for exposed in pod_ports(mesh.db, caller) if exposed.port.number == flow.port)
        flow = flow._replace(address=caller.addresses[0], port=next(targets, flow.port))
        tail, start = _arrive(mesh, caller, flow), f"at {pod_name(caller)}"
    elif source:
        raise CommandError(f"a request from {pod_name(caller)} has that pod's address, and takes no other")
    else:
        flow, start = flow._replace(source=caller.addresses[0]), f"from {pod_name(caller)}"
        tail = network.looked_up(mesh, flow, caller.key.namespace, functools.partial(_leave, mesh, caller))
    title = " ".join(filter(None, (request.http and request.http.method, request.url, start)))
    return Trace(
        title, tail.steps, tuple(sorted(tail.outcomes, key=lambda outcome: (-round(outcome.share, 9), outcome.pod)))
    )


def _from_outside(mesh: CompiledMesh, flow: Flow, host: str) -> Tail:
    """A load balancer, a pod or a Service is called as by a pod with no sidecar."""
    has_balancer = frontend_of(mesh, flow) or external.haproxy_at(mesh, flow.address)
    is_pod = flow.address in mesh.pods_by_address
    if has_balancer or is_pod or network.service_named(mesh, flow.address, mesh.inputs.namespace):
        return network.looked_up(mesh, flow, mesh.inputs.namespace, functools.partial(_across, mesh))
    return external.from_outside(mesh, flow, host, functools.partial(_arrive, mesh))


def _across(mesh: CompiledMesh, flow: Flow) -> Tail:
    arrive, entry = functools.partial(_arrive, mesh), frontend_of(mesh, flow)
    if key := external.haproxy_at(mesh, flow.address):
        return external.through_haproxy(mesh, key, flow, arrive)
    return through_provider(mesh, entry, flow, arrive) if entry else network.across(mesh, flow, arrive)


def _hop(mesh: CompiledMesh, pod: Pod, proxy: Proxy, is_inbound: bool) -> Hop:
    def connect(flow: Flow) -> Tail:
        if is_loopback(flow.address):
            return network.application(mesh, pod, flow)
        return _across(mesh, flow)

    def onward(flow: Flow) -> Tail:
        is_known = is_address(flow.address) or network.service_named(mesh, flow.address, "")
        if flow.address == flow.called or not is_known:
            return connect(flow)
        return network.looked_up(mesh, flow._replace(called=""), pod.key.namespace, connect)

    return Hop(mesh, pod, proxy, is_inbound, onward)


def _captures_outbound(mesh: CompiledMesh, pod: Pod, flow: Flow) -> bool:
    annotations = map_at(mesh.raw(pod.key), "metadata", "annotations")
    try:
        capture = read_settings({name: str(value) for name, value in annotations.items()}).capture
    except InjectionError as error:
        raise CommandError(f"{pod_name(pod)} cannot be given a sidecar: {error}") from None

    def is_among(blocks: tuple[str, ...]) -> bool:
        address = ipaddress.ip_address(flow.address if is_address(flow.address) else _OUTSIDE_ADDRESS)
        return any(address in ipaddress.ip_network(block) for block in blocks)

    is_port_excluded = str(flow.port) in capture.get("--exclude-outbound-ports", ())
    if is_port_excluded or is_among(capture.get("--exclude-outbound-cidrs", ())):
        return False
    included = capture.get("--include-outbound-cidrs")
    return included is None or is_among(included) or str(flow.port) in capture.get("--include-outbound-ports", ())


def _leave(mesh: CompiledMesh, pod: Pod, flow: Flow) -> Tail:
    """A connection that the pod's application opens."""
    proxy = mesh.proxy_of(pod)
    if is_loopback(flow.address) or flow.address in pod.addresses:
        return _uncaptured(mesh, pod, flow).after(Step("capture", "none: the pod calls itself"))
    if proxy is None:
        return _across(mesh, flow).after(Step("capture", "none: the caller has no sidecar"))
    if not _captures_outbound(mesh, pod, flow):
        step = Step("capture", "none: the pod's annotations leave this out", sources=_annotations(mesh, pod))
        return _across(mesh, flow).after(step)
    config = mesh.rendered(proxy)
    listener = listeners.listener_at(config.listeners, flow) or config.listener("virtualOutbound")
    tail = through_listener(_hop(mesh, pod, proxy, False), listener or Listener(), flow)
    return tail.after(Step("capture", f"to the caller's sidecar on {ports.OUTBOUND_CAPTURE}"))


def _annotations(mesh: CompiledMesh, pod: Pod) -> tuple[Source, ...]:
    owner = mesh.inputs.written.owners.get(pod.key)
    return (Source(owner),) if owner else mesh.written(pod.key, "metadata", "annotations")


def _uncaptured(mesh: CompiledMesh, pod: Pod, flow: Flow) -> Tail:
    """A connection that no sidecar captures, which reaches whoever listens on the port."""
    proxy = mesh.proxy_of(pod)
    sockets = filter(listeners.has_socket, mesh.rendered(proxy).listeners) if proxy else ()
    if proxy and (listener := listeners.listener_at(sockets, flow)):
        return through_listener(_hop(mesh, pod, proxy, listener.traffic_direction == base_pb2.INBOUND), listener, flow)
    if proxy and proxy.is_gateway:
        return ended(flow, external.closed_port(mesh, proxy, flow.port))
    return network.application(mesh, pod, flow)


def _unenforced(mesh: CompiledMesh, pod: Pod, port: int) -> list[Step]:
    """The policies that would apply if the connection passed through a sidecar."""
    if not (sources := tuple(map(mesh.source, protecting_policies(mesh.db, pod, port)))):
        return []
    why, hint = why_no_proxy(mesh.db, pod)[:2] if pod.no_proxy else ("the port is not captured", "")
    return [Step("authorization", f"meshctl enforces no policy on such pods, because {why}", Mark.NOTE, sources, hint)]


def _arrive(mesh: CompiledMesh, pod: Pod, flow: Flow) -> Tail:
    flow, proxy = flow._replace(hops=flow.hops + 1, called=""), mesh.proxy_of(pod)
    if flow.hops > _MOST_HOPS:
        hint = "give each rule that leads to a gateway a match on gateways"
        return failed(flow, "network", "the request goes round in a loop", hint)
    if proxy is None:
        return network.application(mesh, pod, flow).after(
            Step("capture", "none: the pod has no sidecar"), *_unenforced(mesh, pod, flow.port)
        )
    if proxy.is_gateway:
        return _uncaptured(mesh, pod, flow)
    is_listed = pod.only_ports is None or flow.port in pod.only_ports
    if not is_listed or flow.port in pod.excluded_ports:
        step = Step("capture", f"none: port {flow.port} is left out", sources=_annotations(mesh, pod))
        has_socket = pod.has_sidecar and peer_mode(mesh.db, pod, flow.port).is_enforced
        return _uncaptured(mesh, pod, flow).after(step, *([] if has_socket else _unenforced(mesh, pod, flow.port)))
    listener = mesh.rendered(proxy).listener("virtualInbound") or Listener()
    tail = through_listener(_hop(mesh, pod, proxy, True), listener, flow)
    return tail.after(Step("capture", f"to the pod's sidecar on {ports.INBOUND_CAPTURE}"))
