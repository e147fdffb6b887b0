"""What happens between proxies: DNS, kube-proxy, and the application at the end."""

from collections.abc import Callable, Iterable

from controlplane import ports
from controlplane.config.keys import SERVICE
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.explain import services
from controlplane.model.balancer import PoolMember
from controlplane.model.names import is_address, is_ipv6, is_socket_path
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.raw import at, list_at, text_at
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Ending, Mark, Step, Tail, failed, outcome, spread

Arrive = Callable[[Pod, Flow], Tail]  # Follows a connection that reaches a pod.
_MOST_ALIASES = 8


def endpoint_name(mesh: CompiledMesh, flow: Flow) -> str:
    if (pod := mesh.pods_by_address.get(flow.address)) is None:
        return flow.destination
    return pod_name(pod) + (f" port {flow.port}" if is_synthetic(flow.address) else f" at {flow.destination}")


def service_named(mesh: CompiledMesh, name: str, namespace: str) -> Service | None:
    return services.resolve_name(mesh.db, name, namespace)[0]


def looked_up(
    mesh: CompiledMesh, flow: Flow, namespace: str, connect: Callable[[Flow], Tail], aliases: int = 0
) -> Tail:
    """Gives `connect` each address that the name in the flow may have. One that only outside DNS knows stays a name."""
    name = flow.address
    if name == "localhost":
        return connect(flow._replace(address="127.0.0.1"))
    if is_socket_path(name):
        return connect(flow)
    service, hostname = services.resolve_name(mesh.db, name, namespace)
    if is_address(name):
        return connect(flow._replace(called=flow.called or (service.host if service else "")))
    if service is None:
        return _outside_name(mesh, flow, namespace, connect)
    flow, sources = flow._replace(called=flow.called or service.host), (mesh.source(service.meta.key),)
    if service.external_name and aliases < _MOST_ALIASES:
        tail = looked_up(mesh, flow._replace(address=service.external_name), namespace, connect, aliases + 1)
        return tail.after(Step("name", f"{name} is an alias of {service.external_name}", sources=sources))
    if service.addresses:
        address = service.addresses[0]
        shown = "a Service's cluster IP" if is_synthetic(address) else address
        return connect(flow._replace(address=address)).after(Step("name", f"{name} is {shown}", sources=sources))
    addresses = services.headless_addresses(mesh.db, service)
    addresses = [address for address in addresses if not hostname or hostname in _host_names(mesh, address)]
    if not (targets := [flow._replace(address=address) for address in addresses]):
        return failed(flow, "name", f"{name} has no address", "it needs a ready pod", sources)
    tail = spread((endpoint_name(mesh, target), 1, connect(target)) for target in targets)
    return tail.after(Step("name", f"{name} is headless, so the client picks a pod", sources=sources))


def _host_names(mesh: CompiledMesh, address: str) -> list[str]:
    pod = mesh.pods_by_address.get(address)
    own = [text_at(mesh.raw(pod.key), "spec", "hostname") or pod.key.name] if pod else []
    return [address.replace(":" if is_ipv6(address) else ".", "-"), *own]


def _outside_name(mesh: CompiledMesh, flow: Flow, namespace: str, connect: Callable[[Flow], Tail]) -> Tail:
    name = flow.address.removesuffix(".")
    if entry := services.entry_covering(mesh.db, name):
        address = entry.addresses[0] if entry.addresses else name
        text = f"{name} is taken to be {address}" if entry.addresses else f"{name} is looked up outside the cluster"
        step = Step("name", text, sources=(mesh.source(entry.meta.key),))
        return connect(flow._replace(address=address, called=flow.called or entry.host)).after(step)
    if not services.is_cluster_name(mesh.db, name):
        return connect(flow).after(Step("name", f"{name} is no Service, and is taken to be outside the cluster"))
    short, place, *_ = *name.split("."), namespace
    elsewhere = [f"{key.name}.{key.namespace}" for key in mesh.keys(SERVICE) if key.name == short]
    unknown = mesh.inputs.coverage.why_unknown(SERVICE.key(place, short))
    hint = (
        f"call it {' or '.join(elsewhere[:3])}" if elsewhere else f"{unknown}; add it, or use --live" if unknown else ""
    )
    text = f"there is no Service {short} in {place}"
    return failed(flow, "name", text, hint or "correct the name, or create the Service")


def across(mesh: CompiledMesh, flow: Flow, arrive: Arrive) -> Tail:
    """A connection that has left its pod, and that no provider takes."""
    if pod := mesh.pods_by_address.get(flow.address):
        return arrive(pod, flow)
    if not (is_address(flow.address) and (service := service_named(mesh, flow.address, ""))):
        return _left(mesh, flow, f"{flow.destination} is no pod's, so the trace ends here")
    sources = mesh.sources(services.port_source(mesh.db, service, flow.port))
    members = services.kube_proxy_endpoints(mesh.db, service, flow.port, mesh.pods_by_address.get(flow.source))
    if not members:
        text = f"{service.host} has no " + ("ready pod" if service.port(flow.port) else f"port {flow.port}")
        text += " on the caller's node" if service.is_node_local and service.port(flow.port) else ""
        hint = (
            "check its selector and its pods"
            if service.port(flow.port)
            else f"its ports are {services.port_list(service)}"
        )
        return failed(flow, "network", text, hint, sources)
    tails = []
    for member in members:
        # A pod that is picked for its own call would not answer through the node, so its address is hidden.
        source = "its node's" if member.address == flow.source else flow.source
        target = flow._replace(source=source, address=member.address, port=member.port)
        tails.append((endpoint_name(mesh, target), 1, to_endpoint(mesh, target, arrive)))
    return spread(tails).after(Step("network", f"kube-proxy picks a pod of {service.host}", sources=sources))


def to_members(mesh: CompiledMesh, flow: Flow, members: Iterable[PoolMember], arrive: Arrive) -> Tail:
    """Spreads a connection evenly over a load balancer's pool."""
    targets = (flow._replace(address=member.address, port=member.port) for member in members)
    return spread((endpoint_name(mesh, target), 1, to_endpoint(mesh, target, arrive)) for target in targets)


def to_endpoint(mesh: CompiledMesh, flow: Flow, arrive: Arrive) -> Tail:
    pod = mesh.pods_by_address.get(flow.address)
    return arrive(pod, flow) if pod else _left(mesh, flow, "this is no pod, so the trace ends here")


def _encrypted_twice(flow: Flow, stage: str) -> Tail | None:
    """The failure of a server that terminates TLS, and then finds another handshake where it expects a request."""
    if sum(not layer.is_tunnelled for layer in flow.layers) < 2:
        return None
    hint = "remove the DestinationRule's tls for this port, or call it in plaintext"
    return failed(flow, stage, "the server is sent TLS within TLS", hint)


def _left(mesh: CompiledMesh, flow: Flow, text: str) -> Tail:
    is_mutual = any(layer.identity for layer in flow.layers)
    may_have_proxy = not services.is_outside_mesh(mesh.db, flow.host)
    if not (is_mutual and may_have_proxy) and (failure := _encrypted_twice(flow, "network")):
        return failure
    result = outcome(flow, Ending.LEFT, flow.http and 200)._replace(address=flow.address, port=flow.port)
    hint = "the mesh's mutual TLS fails there, unless that server has a certificate from its CA" if is_mutual else ""
    return Tail((Step("network", text, Mark.NOTE, hint=hint),), (result._replace(is_mutual_tls=is_mutual),))


def application(mesh: CompiledMesh, pod: Pod, flow: Flow) -> Tail:
    if any(layer.identity for layer in flow.layers):
        hint = "remove the caller's ISTIO_MUTUAL, or let this port take mutual TLS"
        return failed(flow, "application", "it is sent the mesh's TLS, which it does not speak", hint)
    if failure := _encrypted_twice(flow, "application"):
        return failure
    if flow.port in (ports.PROXY_ADMIN, ports.OUTBOUND_CAPTURE, ports.INBOUND_CAPTURE) and mesh.proxy_of(pod):
        return failed(flow, "application", f"port {flow.port} is the proxy's own", "use another")
    what = "TLS" if flow.layers else f"{flow.http.method} {flow.http.path}" if flow.http else "the connection"
    steps = [Step("application", f"gets {what} on " + (f"port {flow.port}" if flow.port else "its Unix socket"))]
    containers = list_at(mesh.raw(pod.key), "spec", "containers")
    declared = [at(port, "containerPort") for container in containers for port in list_at(container, "ports")]
    if declared and flow.port and flow.port not in declared:
        text = f"the pod declares only {', '.join(map(str, declared))}; if nothing listens here, the request fails"
        steps.append(Step("application", text, Mark.NOTE))
    result = outcome(flow, Ending.DELIVERED, flow.http and 200)
    result = result._replace(pod=pod_name(pod), address=flow.address, port=flow.port, is_mutual_tls=bool(flow.peer))
    return Tail(tuple(steps), (result,))
