"""A client outside the mesh: whether it comes in by a gateway or by an Ingress's HAProxy, and what HAProxy does.

HAProxy is traced by the neutral model that its config is made from.
"""

import math
from collections.abc import Iterable, Iterator

from controlplane.config.istio.gateway import Gateway, Server
from controlplane.config.keys import GATEWAY, SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.listener import GatewayListener
from controlplane.explain import gateway_api, gateways
from controlplane.model import words
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, Balancer, BalancerRoute, ProviderName, one_label_match
from controlplane.model.names import host_covers, is_address, is_ipv6
from controlplane.model.proxy import Proxy
from controlplane.model.route import resolved
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.source import Source
from meshctl.output.terminal import some
from meshctl.tools.trace import datagrams, network, reasons
from meshctl.tools.trace.matchers import matched, without_port
from meshctl.tools.trace.network import Arrive
from meshctl.tools.trace.request import Flow, Http
from meshctl.tools.trace.result import Mark, Step, Tail, answered, ended, failed, spread

_PROVIDER = ProviderName.HAPROXY


def from_outside(mesh: CompiledMesh, flow: Flow, host: str, arrive: Arrive) -> Tail:
    """Follows a call that is to no Service and no pod, to whoever has its host."""
    # An address that is nobody's says less than the host does.
    name = host if is_address(flow.address) else flow.address
    own = _haproxy_for(mesh, name) if flow.address not in _gateway_addresses(mesh) else None
    if own and _specificity(own[1] or "*") > max(map(_specificity, _gateway_hosts(mesh, name, flow.port)), default=0):
        return through_haproxy(mesh, own[0], flow, arrive)
    proxies = _gateways_at(mesh, flow.address)
    found: dict[tuple[bool, float], dict[Pod, int]] = {}
    for pod, proxy in proxies.items():
        for port, listener, _ in gateways.open_listeners(mesh.db, proxy):
            if listener.port == flow.port:
                found.setdefault(_fitness(mesh, proxy, listener, host), {})[pod] = port
    if not found:
        hint = "add a server to a Gateway, or give its port in the URL" if proxies else "give --from a pod"
        if numbers := sorted({listener.port for listener in _written_listeners(mesh)}):
            has_server = flow.port in numbers
            hint = (
                "add the gateway's pods to the input" if has_server else f"Gateways have {', '.join(map(str, numbers))}"
            )
        if gateways.implicit_hosts(mesh.db) and flow.port in (HTTP_PORT, HTTPS_PORT):
            hint = _why_no_ingress(mesh, proxies.values())
        return failed(flow, "name", f"no gateway pod serves port {flow.port}", hint)
    targets = [(pod, flow._replace(address=pod.addresses[0], port=port)) for pod, port in found[max(found)].items()]
    tail = spread((network.endpoint_name(mesh, target), 1, arrive(pod, target)) for pod, target in targets)
    tail = tail.after(*_choice_among(mesh, found[max(found)]))
    if own and own[1]:
        text = "HAProxy serves this host too; to go there, give --via its address"
        tail = tail.after(Step("name", text, Mark.NOTE, (mesh.source(own[0]),)))
    return tail.after(Step("name", f"{flow.address} is taken to lead to a gateway"))


def datagram_from_outside(mesh: CompiledMesh, flow: Flow) -> Tail:
    proxies = _gateways_at(mesh, flow.address)
    serving = {pod: proxy for pod, proxy in proxies.items() if flow.port in gateways.udp_ports(mesh.db, proxy)}
    if not serving:
        return failed(flow, "name", f"no gateway pod serves UDP port {flow.port}", "add a UDP listener to a Gateway")
    tail = spread((pod_name(pod), 1, datagrams.at_gateway(mesh, proxy, flow)) for pod, proxy in serving.items())
    return tail.after(Step("name", f"{flow.address} is taken to lead to a gateway"), *_choice_among(mesh, serving))


def _gateways_at(mesh: CompiledMesh, address: str) -> dict[Pod, Proxy]:
    """The ready gateway pods: those of the Gateways that have this address, or else all."""
    owners = gateway_api.gateways_at(mesh.db, address)
    pods = [pod for key in owners for pod in mesh.pods_of_gateway(key)] or mesh.pods
    return {pod: proxy for pod in pods if pod.is_ready and (proxy := mesh.proxy_of(pod)) and proxy.is_gateway}


def _fitness(mesh: CompiledMesh, proxy: Proxy, listener: GatewayListener, host: str) -> tuple[bool, float]:
    """How likely it is that a host is meant for a listener. An isolated one often leaves its hosts to its routes."""
    patterns = [own.pattern for own in listener.hosts]
    if listener.is_isolated:
        patterns += (name for names in gateways.attached_hosts(mesh.db, proxy, listener).values() for name in names)
    lengths = [len(pattern) for pattern in patterns if host_covers(pattern, host)]
    return len(lengths) > listener.is_isolated, max(lengths, default=0)


def _choice_among(mesh: CompiledMesh, pods: Iterable[Pod]) -> list[Step]:
    """Gateways that each have proxies of their own have different addresses, so a client reaches only one."""
    keys = sorted({key for pod in pods if (key := gateway_api.managing_gateway(mesh.db, pod))})
    if len(keys) < 2:
        return []
    hint = f"name one, as in --from gateway/{keys[0].name}.{keys[0].namespace}"
    return [
        Step("name", "several Gateways fit, and each is given a share", Mark.NOTE, tuple(map(mesh.source, keys)), hint)
    ]


def _specificity(pattern: str) -> float:
    return len(pattern) if pattern.startswith("*") else math.inf


def _gateway_addresses(mesh: CompiledMesh) -> set[str]:
    keys = gateways.load_balancers(mesh.db, ProviderName.GATEWAY)
    return {address for key in keys for address in gateways.published_addresses(mesh.db, key)}


def _gateway_hosts(mesh: CompiledMesh, name: str, port: int) -> Iterator[str]:
    """Those of Gateways and of the gateway's Ingresses that cover the name."""
    servers = (listener for listener in _written_listeners(mesh) if listener.port == port)
    yield from (own.pattern for server in servers for own in server.hosts if host_covers(own.pattern, name))
    if (host := one_label_match(name, gateways.implicit_hosts(mesh.db))) in gateways.implicit_hosts(mesh.db):
        yield host or "*"


def _why_no_ingress(mesh: CompiledMesh, proxies: Iterable[Proxy]) -> str:
    if any(gateways.is_ingress_gateway(mesh.db, proxy) for proxy in proxies):
        return "give an Ingress a certificate that can be used; meshctl analyze says what is wrong with one"
    home = gateways.ingress_gateway(mesh.db).namespace
    return f"Ingresses need the gateway's pods in {home}; add them to the input, or use --live"


def _written_listeners(mesh: CompiledMesh) -> list[Server | GatewayListener]:
    """Those of both APIs, whether or not a pod opens them."""
    istios = (gateway for gateway in map(mesh.compiler.value_of, mesh.keys(GATEWAY)) if isinstance(gateway, Gateway))
    return [*(server for gateway in istios for server in gateway.servers), *gateway_api.tcp_listeners(mesh.db)]


def closed_port(mesh: CompiledMesh, proxy: Proxy, port: int) -> Step:
    listeners = gateways.open_listeners(mesh.db, proxy)
    refused = gateway_api.refused_listeners(mesh.db, proxy)
    servers = mesh.sources(*(found.listener.source() for found in listeners if found.port == port))
    servers += mesh.sources(*(listener.source() for listener, _ in refused if listener.port == port))
    faults = [fault.message for source in servers for fault in mesh.diagnostics(source.key, source.path)]
    others = ", ".join(sorted({str(found.listener.port) for found in listeners})) or "none"
    what = "a listener" if refused or any(found.listener.is_isolated for found in listeners) else "a server"
    hint = "its server needs a certificate, or a rule" if servers else f"add {what} to a Gateway; there are {others}"
    return Step("listener", f"the gateway has none on port {port}", Mark.FAILED, servers, faults[0] if faults else hint)


def haproxy_at(mesh: CompiledMesh, address: str) -> ObjectKey | None:
    keys = gateways.load_balancers(mesh.db, _PROVIDER)
    return next((key for key in keys if address in gateways.published_addresses(mesh.db, key)), None)


def _haproxy_for(mesh: CompiledMesh, name: str) -> tuple[ObjectKey, str] | None:
    """The oldest with the most specific host, and that host."""
    owners: dict[str, ObjectKey] = {}
    for key, balancer in reversed(gateways.load_balancers(mesh.db, _PROVIDER).items()):
        owners |= dict.fromkeys((*balancer.hosts, "") if balancer.fallback else balancer.hosts, key)
    host = one_label_match(name, owners)
    return (owners[host], host) if host in owners else None


def through_haproxy(mesh: CompiledMesh, key: ObjectKey, flow: Flow, arrive: Arrive) -> Tail:
    addresses = gateways.published_addresses(mesh.db, key)
    if flow.address in addresses:
        text, source = f"{_PROVIDER} has this virtual IP", mesh.source(key, "status", "loadBalancer")
    else:
        where = f", at {some(addresses)}" if addresses else ""
        text, source = f"{flow.address} is taken to lead to {_PROVIDER}{where}", mesh.source(key)
    flow = flow._replace(address=addresses[0] if addresses and flow.address not in addresses else flow.address)
    tail = _connected(mesh, key, gateways.load_balancers(mesh.db, _PROVIDER)[key], flow._replace(session=None), arrive)
    return tail.after(Step("provider", text, sources=(source,)))


def _connected(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer, flow: Flow, arrive: Arrive) -> Tail:
    def refused(text: str, hint: str) -> Tail:
        sources = mesh.written(key, "spec", "tls") if flow.port == HTTPS_PORT else ()
        faults = reasons.fault(mesh, sources[0]) if sources else ""
        return failed(flow, "listener", text, faults or hint, sources or (mesh.source(key),))

    if flow.port != HTTP_PORT and not (flow.port == HTTPS_PORT and balancer.certificates):
        hint = "give the Ingress a certificate" if flow.port == HTTPS_PORT else f"use {HTTP_PORT} or {HTTPS_PORT}"
        return refused(f"nothing listens on port {flow.port}", hint)
    if flow.http is None or len(flow.layers) != (flow.port == HTTPS_PORT):
        scheme = "https" if flow.port == HTTPS_PORT else "http"
        return refused(f"port {flow.port} is for {scheme.upper()}, and is sent something else", f"use {scheme}://")
    if not flow.layers:
        return _routed(mesh, key, balancer, flow, flow.http, arrive)
    certificates = {
        host: certificate for certificate in reversed(balancer.certificates) for host in certificate.hosts or ("",)
    }
    name = flow.layers[0].server_name
    if (chosen := certificates.get(one_label_match(name, certificates))) is None:
        return refused(f"no certificate is for the TLS name {name or '(none)'}", "add the name to the hosts of one")
    step = Step("tls", f"with {chosen.secret}", sources=(mesh.source(key, "spec", "tls", chosen.position),))
    return _routed(mesh, key, balancer, flow._replace(layers=()), flow.http, arrive).after(step)


def _routed(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer, flow: Flow, sent: Http, arrive: Arrive) -> Tail:
    kind, http = gateways.balanced_kind(key), sent._replace(path=resolved(sent.path))
    flow = flow._replace(http=http)
    host = one_label_match(without_port(http.authority).lower().removesuffix("."), balancer.hosts)
    steps = [] if http == sent else [Step("path", f"is normalised to {http.path}", Mark.NOTE)]
    keys = kind.joined_with(mesh.db, key, _PROVIDER, host) or [key]
    steps.append(Step("host", host or "any other", sources=reasons.host_sources(mesh, keys, host)))
    steps += reasons.lost_paths(mesh, keys, host, http.bare_path)
    for route in (*(own for own in balancer.routes if own.host == host), *filter(None, [balancer.fallback])):
        sources, match = mesh.sources(kind.rule_of(route).source), route.path.as_request_match
        if any(spelling.matches(http.bare_path) for spelling in route.path.spellings):
            taken = Step("rule", matched(match), sources=sources)
            return _to_pool(mesh, route, sources[0], flow, arrive).after(*steps, taken)
        reason = f'the path is "{http.bare_path:.200}", and {words.requirement(match.path)}'
        steps.append(Step("rule", reason, Mark.MISSED, sources))
    return ended(flow, reasons.no_path(mesh, keys, host), 404).after(*steps)


def _to_pool(mesh: CompiledMesh, route: BalancerRoute, written: Source, flow: Flow, arrive: Arrive) -> Tail:
    source = reasons.backend_source(mesh, written)
    if route.refusal:
        return failed(flow, "backend", f"refused: {route.refusal}", "", (source,), 503)
    if (pool := route.pool) is None:
        return failed(flow, "backend", "it does not exist", reasons.fault(mesh, source), (source,), 503)
    step = Step("backend", f"{pool.host}:{pool.port}, in plain text", sources=(source,))
    flow = flow._replace(source="its node's", host=pool.host, subset="", is_http2=pool.is_http2)
    servers = pool.usable(is_ipv6(flow.address)) or pool.usable(not is_ipv6(flow.address))
    if not servers:
        sources = (mesh.source(SERVICE.key(route.namespace, pool.service)),)
        hint = reasons.fault(mesh, written) or "check its selector and its pods"
        return failed(flow, "endpoint", f"{pool.host} has no ready pod", hint, sources, 503).after(step)
    return answered(network.to_members(mesh, flow, servers, arrive), 502).after(step)
