"""Which listener and which filter chain take a connection."""

from collections.abc import Callable, Iterable, Sequence

from envoy.config.listener.v3 import listener_components_pb2, listener_pb2

from controlplane.model.names import is_ipv6
from meshctl.tools.trace.flow import Flow
from meshctl.tools.trace.matchers import is_in_block

Listener = listener_pb2.Listener
Chain = listener_components_pb2.FilterChain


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
        each.name.rpartition(".")[2]
        for each in listener.listener_filters
        if all(rule.destination_port_range.start != port for rule in each.filter_disabled.or_match.rules)
    }


def server_name(listener: Listener, flow: Flow) -> str:
    is_read = flow.layers and "tls_inspector" in listener_filters(listener, flow.port)
    return flow.layers[0].server_name if is_read else ""


def choose_chain(listener: Listener, flow: Flow) -> Chain | None:
    """Envoy narrows by one property after another, to the most specific, and never goes back."""
    inspectors = listener_filters(listener, flow.port)
    transport, protocols = "raw_buffer", tuple[str, ...]()
    if flow.layers and "tls_inspector" in inspectors:
        transport, protocols = "tls", flow.layers[0].protocols
    elif flow.http and not flow.layers and "http_inspector" in inspectors:
        protocols = ("http/1.1",)
    name = server_name(listener, flow)
    names = [name, *(f"*{name[at:]}" for at in range(1, len(name) - 1) if name[at] == ".")]

    def prefix_lengths(match: listener_components_pb2.FilterChainMatch) -> list[object]:
        return [each.prefix_len.value if is_in_block(each, flow.address) else None for each in match.prefix_ranges]

    chains = list(listener.filter_chains)
    chains = _narrowed(chains, [flow.port], lambda match: list(filter(None, [match.destination_port.value])))
    chains = _narrowed(chains, range(128, -1, -1), prefix_lengths)
    chains = _narrowed(chains, names, lambda match: match.server_names)
    chains = _narrowed(chains, [transport], lambda match: list(filter(None, [match.transport_protocol])))
    chains = _narrowed(chains, protocols, lambda match: match.application_protocols)
    return next(iter(chains), None)


def _narrowed(
    chains: list[Chain],
    preferred: Iterable[object],
    asked_for: Callable[[listener_components_pb2.FilterChainMatch], Sequence[object]],
) -> list[Chain]:
    asking = [(chain, asked_for(chain.filter_chain_match)) for chain in chains]
    for value in preferred:
        if found := [chain for chain, values in asking if value in values]:
            return found
    return [chain for chain, values in asking if not values]
