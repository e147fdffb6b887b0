"""A connection in Envoy's listeners: which filter chain takes it, its TLS, and what the chain does."""

from collections.abc import Callable, Iterable, Sequence

from envoy.config.listener.v3.listener_components_pb2 import FilterChain, FilterChainMatch
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.extensions.filters.network.sni_dynamic_forward_proxy.v3 import sni_dynamic_forward_proxy_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from envoy.extensions.transport_sockets.tls.v3 import tls_pb2

from controlplane.explain.candidates import for_connection
from controlplane.explain.gateways import listener_for
from controlplane.explain.services import port_source
from controlplane.explain.workloads import inbound_source, peer_mode, protecting_policies
from controlplane.model.names import BLACK_HOLE_CLUSTER, is_ipv6
from controlplane.model.tls import ALPN_MESH_TCP, MESH_CA_BUNDLE, WORKLOAD_CERTIFICATE
from controlplane.render.filters.filter_state import not_http_filter
from controlplane.render.filters.pod_addresses import tcp_filter
from meshctl.inputs.rendered import tcp_weights, unpacked
from meshctl.output.terminal import some
from meshctl.tools.trace import reasons
from meshctl.tools.trace.authorization import RbacInput, through_auth_filters
from meshctl.tools.trace.clusters import cluster_step, identity_of, through_cluster
from meshctl.tools.trace.edits import Manager
from meshctl.tools.trace.matchers import is_in_block, without_port
from meshctl.tools.trace.precedence import exclusion_steps
from meshctl.tools.trace.rate_limits import connection_limit_steps
from meshctl.tools.trace.reasons import connection_rule_steps, rule_fault
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step, Tail, TraceBranch, ended, failed, forked
from meshctl.tools.trace.routing import through_manager


def listener_at(listeners: Iterable[Listener], flow: Flow) -> Listener | None:
    """The one for that very address, or else the one for every address."""
    by_address = {
        address.socket_address.address: listener
        for listener in listeners
        if listener.address.socket_address.port_value == flow.port
        for address in (listener.address, *(more.address for more in listener.additional_addresses))
    }
    return by_address.get(flow.address) or by_address.get("::" if is_ipv6(flow.address) else "0.0.0.0")


def has_socket(listener: Listener) -> bool:
    return listener.bind_to_port.value or not listener.HasField("bind_to_port")


def listener_filters(listener: Listener, port: int) -> set[str]:
    """The last word of each that runs for this port."""
    return {
        inspector.name.rpartition(".")[2]
        for inspector in listener.listener_filters
        if all(rule.destination_port_range.start != port for rule in inspector.filter_disabled.or_match.rules)
    }


def server_name(listener: Listener, flow: Flow) -> str:
    is_read = flow.layers and "tls_inspector" in listener_filters(listener, flow.port)
    return flow.layers[0].server_name if is_read else ""


def choose_chain(listener: Listener, flow: Flow) -> FilterChain | None:
    """The most specific filter chain. Envoy narrows by one property after another, and never goes back."""
    inspectors = listener_filters(listener, flow.port)
    transport, protocols = "raw_buffer", tuple[str, ...]()
    if flow.layers and "tls_inspector" in inspectors:
        transport, protocols = "tls", flow.layers[0].protocols
    elif flow.http and not flow.layers and "http_inspector" in inspectors:
        protocols = ("http/1.1",)
    name = server_name(listener, flow)
    names = [name, *(f"*{name[at:]}" for at in range(1, len(name) - 1) if name[at] == ".")]

    def prefix_lengths(match: FilterChainMatch) -> list[object]:
        return [block.prefix_len.value if is_in_block(block, flow.address) else None for block in match.prefix_ranges]

    chains = list(listener.filter_chains)
    chains = _narrowed(chains, [flow.port], lambda match: list(filter(None, [match.destination_port.value])))
    chains = _narrowed(chains, range(128, -1, -1), prefix_lengths)
    chains = _narrowed(chains, names, lambda match: match.server_names)
    chains = _narrowed(chains, [transport], lambda match: list(filter(None, [match.transport_protocol])))
    chains = _narrowed(chains, protocols, lambda match: match.application_protocols)
    return next(iter(chains), None)


def _narrowed(
    chains: list[FilterChain],
    preferred: Iterable[object],
    asked_for: Callable[[FilterChainMatch], Sequence[object]],
) -> list[FilterChain]:
    asking = [(chain, asked_for(chain.filter_chain_match)) for chain in chains]
    for value in preferred:
        if found := [chain for chain, values in asking if value in values]:
            return found
    return [chain for chain, values in asking if not values]


def through_listener(hop: Hop, listener: Listener, flow: Flow) -> Tail:
    name = server_name(listener, flow)
    sources = _listener_sources(hop, flow, name)
    if (chain := choose_chain(listener, flow)) is None:
        names = some(sorted(sni for chain in listener.filter_chains for sni in chain.filter_chain_match.server_names))
        asked = f"the TLS name {name}" if name else "TLS without a name" if flow.layers else "plain text"
        hint = rule_fault(hop, sources) or f"it takes TLS for {names}"
        return failed(flow, "listener", f"{listener.name} has no filter chain for {asked}", hint, sources)
    steps = [Step("listener", f"{listener.name}, filter chain {chain.name}", sources=sources)]
    if "proxy_protocol" in listener_filters(listener, flow.port):
        steps.append(Step("listener", "the client is taken to send a PROXY header first", Mark.NOTE))
    steps += connection_limit_steps(hop, chain.filters)
    flow = flow._replace(session=None)
    if chain.HasField("transport_socket"):
        if failure := _failed_handshake(hop, chain, flow):
            return failed(flow, "tls", failure[0], failure[1], sources).after(*steps)
        flow = flow._replace(layers=flow.layers[1:], session=flow.layers[0])
    last = chain.filters[-1]
    if last.name.endswith("tcp_proxy"):
        proxy = unpacked(last.typed_config, tcp_proxy_pb2.TcpProxy)
        if hop.is_inbound and proxy.stat_prefix == BLACK_HOLE_CLUSTER and chain.name != "loop-guard":
            return ended(flow, _refused_plaintext(hop, flow), is_denied=True).after(*steps)
        caller = RbacInput(flow, name, flow.source, None, {})
        tail = through_auth_filters(hop, chain.filters, caller, lambda _: _proxied(hop, chain, proxy, flow, name))
    elif flow.http and not flow.layers:
        tail = through_manager(hop, unpacked(last.typed_config, Manager), flow, flow.http, name)
    elif hop.is_inbound and chain.name.endswith(("|plain", "|mesh_tcp")):
        policies = tuple(map(hop.mesh.source, protecting_policies(hop.mesh.db, hop.pod, flow.port)))
        text, hint = "denied: the policies let nothing but HTTP in", "give this port a rule with no HTTP condition"
        tail = ended(flow, Step("authorization", text, Mark.FAILED, policies, hint), is_denied=True)
    else:
        text = f"the port is for HTTP, and is sent {'TLS' if flow.layers else 'something else'}"
        hint = "let the caller and the port agree on TLS" if flow.layers else "name the port tcp, or trace http://"
        tail = failed(flow, "protocol", text, hint, sources)
    return tail.after(*steps, *([_peer_step(hop, flow)] if hop.is_inbound else []))


def _host_of(flow: Flow) -> str:
    return without_port(flow.http.authority).lower() if flow.http else ""


def _listener_sources(hop: Hop, flow: Flow, name: str) -> reasons.Sources:
    mesh = hop.mesh
    if hop.proxy.is_gateway:
        return reasons.server_source(hop, flow.port, name or _host_of(flow))
    if not hop.is_inbound:
        service = reasons.service_of(hop, flow.called)
        return mesh.sources(port_source(mesh.db, service, flow.port)) if service and service.port(flow.port) else ()
    return mesh.sources(inbound_source(mesh.db, hop.pod, hop.proxy, flow.port))


def _failed_handshake(hop: Hop, chain: FilterChain, flow: Flow) -> tuple[str, str] | None:
    """What goes wrong, and what to change. Certificates of the user's own are taken to be trusted."""
    if not flow.layers:
        return "the port takes only TLS, and is sent plain text", "use https://, or a DestinationRule with tls"
    context, client = unpacked(chain.transport_socket.typed_config, tls_pb2.DownstreamTlsContext), flow.layers[0]
    validation = context.common_tls_context.combined_validation_context
    is_of_mesh = context.common_tls_context.tls_certificate_sds_secret_configs[0].name == WORKLOAD_CERTIFICATE
    trusts_mesh = validation.validation_context_sds_secret_config.name == MESH_CA_BUNDLE
    if context.require_client_certificate.value and not (client.identity if trusts_mesh else client.has_certificate):
        wanted = "ISTIO_MUTUAL" if trusts_mesh else "MUTUAL"
        return "the server asks for a certificate that the caller does not show", f"the caller needs the mode {wanted}"
    if client.identity and not is_of_mesh:
        return "the caller expects a certificate of the mesh", "give the server the mode ISTIO_MUTUAL too"
    if client.servers and identity_of(hop) not in client.servers:
        text = f"the server is {identity_of(hop)}, and the caller accepts {some(client.servers)}"
        return text, "correct subjectAltNames"
    return None


def _peer_step(hop: Hop, flow: Flow) -> Step:
    mode, source, _ = peer_mode(hop.mesh.db, hop.pod, flow.port)
    caller = flow.peer.removeprefix("spiffe://") or "not authenticated"
    return Step("peer", f"{caller}; the mode is {mode}", sources=hop.mesh.sources(source))


def _refused_plaintext(hop: Hop, flow: Flow) -> Step:
    step = _peer_step(hop, flow)
    hint = "give the caller a sidecar and call the Service without tls DISABLE, or make this port PERMISSIVE"
    if not hop.proxy.is_authenticated:
        hint = "a Pod that is written with an address has no certificate, unless it has the label meshctl.io/proxy"
    return step._replace(text=f"refused: {step.text}", mark=Mark.FAILED, hint=hint)


def _closed_by_listener(hop: Hop, sources: reasons.Sources) -> Step:
    """An isolated listener closes what no route takes, and everything if it cannot terminate TLS."""
    if fault := rule_fault(hop, sources):
        return Step("listener", "it closes the connection", Mark.FAILED, sources, fault)
    return Step("rule", "no route takes the connection", Mark.FAILED, sources, "attach one to the listener")


def _proxied(hop: Hop, chain: FilterChain, proxy: tcp_proxy_pb2.TcpProxy, flow: Flow, name: str) -> Tail:
    shares = tcp_weights(proxy)
    clusters = tuple(cluster for cluster, _ in shares)
    if chain.name == "loop-guard":
        return failed(flow, "cluster", f"port {flow.port} is the proxy's own", "use another")
    if hop.is_inbound:
        return through_cluster(hop, clusters[0], flow, ())
    if chain.name.startswith(("passthrough", "blackhole")):
        steps = [reasons.unknown_destination(hop, flow, is_refused=clusters == (BLACK_HOLE_CLUSTER,))]
        if steps[0].mark is Mark.FAILED:
            return ended(flow, steps[0])
    elif not hop.proxy.is_gateway:
        steps = list(connection_rule_steps(hop, flow, name, clusters))
    else:
        rule = claim.rule if (claim := listener_for(hop.mesh.db, hop.proxy, flow.port, name)) else None
        steps = exclusion_steps(hop.mesh, for_connection(hop.mesh.db, hop.proxy, claim, name)) if claim else []
        if claim and rule and rule.source == claim.listener.source():
            return ended(flow, _closed_by_listener(hop, hop.mesh.sources(rule.source))).after(*steps)
        steps += [Step("rule", "matches", sources=hop.mesh.sources(rule.source))] if rule else []
    sources = steps[-1].sources if steps and steps[-1].mark is Mark.TAKEN else ()
    if clusters == (BLACK_HOLE_CLUSTER,):
        return failed(flow, "rule", "it has no destination", rule_fault(hop, sources), sources).after(*steps)
    if proxy.HasField("tunneling_config"):
        text = f"to {proxy.tunneling_config.hostname}, which the endpoint is taken to open"
        steps.append(Step("tunnel", text, Mark.NOTE, reasons.setting_source(hop, clusters[0], "tunnel")))
        flow = flow._replace(layers=tuple(layer._replace(is_tunnelled=True) for layer in flow.layers))
    for lookup in (step for step in chain.filters if step.name.endswith("sni_dynamic_forward_proxy")):
        flow = flow._replace(port=unpacked(lookup.typed_config, sni_dynamic_forward_proxy_pb2.FilterConfig).port_value)
    if tcp_filter(flow.port) in chain.filters:
        flow = flow._replace(is_to_meshed_pod=flow.address in hop.config.pod_addresses(flow.port, is_http=False))
    protocol = ALPN_MESH_TCP if not_http_filter() in chain.filters else ""
    branches = [
        TraceBranch(cluster_step(hop, cluster, ()), weight, through_cluster(hop, cluster, flow, sources, protocol))
        for cluster, weight in shares
    ]
    return forked(branches).after(*steps)
