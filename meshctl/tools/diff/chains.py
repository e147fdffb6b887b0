"""What a filter chain takes and does, and the words for a change to it."""

import functools
from collections.abc import Iterable, Sequence

from envoy.config.listener.v3.listener_components_pb2 import FilterChain
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.extensions.filters.network.tcp_proxy.v3.tcp_proxy_pb2 import TcpProxy
from envoy.extensions.transport_sockets.tls.v3.tls_pb2 import DownstreamTlsContext

from controlplane.model.names import BLACK_HOLE_CLUSTER, POD_ADDRESSES
from controlplane.model.tls import ALPN_MESH_HTTP, ALPN_MESH_TCP, WORKLOAD_CERTIFICATE
from controlplane.model.words import percentages
from controlplane.render.network_filters import TCP_AUTHORIZATION
from controlplane.render.protobuf import encode
from meshctl.inputs.rendered import unpacked
from meshctl.tools.diff.fields import shown
from meshctl.tools.diff.sides import Names
from meshctl.tools.diff.wording import Said, Term, said

# These come from the mesh's settings, so they change in every chain at once.
OF_THE_MESH = ("access log", "tracing")
_Term = Term[FilterChain]


def is_http(chain: FilterChain) -> bool:
    return chain.filters[-1].name.endswith(".http_connection_manager")


def is_from_mesh(chain: FilterChain) -> bool:
    return not {ALPN_MESH_TCP, ALPN_MESH_HTTP}.isdisjoint(chain.filter_chain_match.application_protocols)


def refuses(chain: FilterChain) -> bool:
    """A guarded chain names the black hole too, but has a filter that picks the real cluster."""
    return len(chain.filters) == 1 and not is_http(chain) and _tcp(chain).cluster == BLACK_HOLE_CLUSTER


def _tcp(chain: FilterChain) -> TcpProxy:
    return unpacked(chain.filters[-1].typed_config, TcpProxy)


def _http(chain: FilterChain) -> HttpConnectionManager:
    return unpacked(chain.filters[-1].typed_config, HttpConnectionManager)


def unguarded(chain: FilterChain) -> FilterChain:
    """Without what decides on TCP connections, or is there only so that the chain is drained."""
    bare = FilterChain()
    bare.CopyFrom(chain)
    bare.ClearField("metadata")
    if served := [at for at, each in enumerate(chain.filters) if each.name in TCP_AUTHORIZATION.values()]:
        proxy = _tcp(chain)
        proxy.ClearField("upstream_connect_mode")
        proxy.ClearField("max_early_data_bytes")
        if proxy.cluster:
            proxy.cluster = proxy.stat_prefix
        del bare.filters[: served[-1] + 1]
        bare.filters[-1].typed_config.value = encode(proxy)
    return bare


def takes(chain: FilterChain) -> str:
    """Which of an outbound listener's or a gateway's connections."""
    match = chain.filter_chain_match
    names = f"TLS for {', '.join(match.server_names)}" if match.server_names else ""
    ranges = "".join(f" to {each.address_prefix}/{each.prefix_len.value}" for each in match.prefix_ranges)
    return (names or ("TLS" if chain.HasField("transport_socket") else "HTTP" if is_http(chain) else "TCP")) + ranges


def _destination(names: Names, within: str, chain: FilterChain) -> str:
    if is_http(chain):
        return "by HTTP routes"
    proxy = _tcp(chain)
    # A guarded proxy's own cluster is the black hole.
    weights = [(each.name, each.weight) for each in proxy.weighted_clusters.clusters] or [(proxy.stat_prefix, 1)]
    return percentages([(names.cluster(name, within), weight) for name, weight in weights])


def _termination(chain: FilterChain) -> str:
    if not chain.HasField("transport_socket"):
        return "none"
    context = unpacked(chain.transport_socket.typed_config, DownstreamTlsContext)
    common = context.common_tls_context
    own = ", ".join(each.name.partition("#")[0] for each in common.tls_certificate_sds_secret_configs)
    if own == WORKLOAD_CERTIFICATE:
        return "ISTIO_MUTUAL"
    mode = "MUTUAL" if context.require_client_certificate.value else "OPTIONAL_MUTUAL"
    return f"{mode if common.HasField('combined_validation_context') else 'SIMPLE'} with {own}"


def held_connections(lost: list[FilterChain], held: Iterable[FilterChain], is_inbound: bool) -> tuple[str, ...]:
    """Those of the chains that are `lost`, among all that a listener `held`."""
    if not is_inbound:
        return tuple(dict.fromkeys(map(takes, lost)))
    kept = {(port_of(each), is_from_mesh(each)) for each in held if each not in lost and not refuses(each)}

    def words(chain: FilterChain) -> str:
        port, is_mesh = port_of(chain), is_from_mesh(chain)
        kind = "mutual TLS" if is_mesh else "plaintext"
        if (port, is_mesh) in kept:
            return f"{kind} {'HTTP' if is_http(chain) else 'TCP'} to {port_words(port)}"
        return f"{kind if (port, not is_mesh) in kept else 'all'} to {port_words(port)}"

    return tuple(dict.fromkeys(map(words, lost)))


def port_of(chain: FilterChain) -> int:
    return chain.filter_chain_match.destination_port.value


def port_words(port: int) -> str:
    return f"port {port}" if port else "other ports"


def does(names: Names, within: str, chain: FilterChain) -> str:
    ends_tls = f"TLS ends here ({_termination(chain)}), then " if chain.HasField("transport_socket") else ""
    looks_up_pods = not is_http(chain) and any(each.name.startswith(POD_ADDRESSES) for each in chain.filters)
    return ends_tls + _destination(names, within, chain) + (", by mutual TLS to meshed pods" if looks_up_pods else "")


def chain_changes(names: Names, within: str, before: FilterChain, after: FilterChain) -> list[Said]:
    destination = functools.partial(_destination, names, within)
    if is_http(before) != is_http(after) or refuses(before) != refuses(after):
        return [Said("", does(names, within, before), does(names, within, after))]
    return said(before, after, (_Term("", r"tcp_proxy\]\.typed_config\.(.*cluster|stat_prefix)", destination), *_TERMS))


_TERMS: Sequence[_Term] = (
    _Term("TLS", r"_sds_secret_config|require_client_certificate|^transport_socket_connect|_resumption", _termination),
    _Term("lowest TLS version", r"\.tls_minimum_protocol_version$"),
    _Term("highest TLS version", r"\.tls_maximum_protocol_version$"),
    _Term("cipher suites", r"\.cipher_suites$", unset="default"),
    _Term("check of clients", r"\.default_validation_context"),
    _Term(
        "access log", r"\.access_log", lambda chain: shown(bool((_http if is_http(chain) else _tcp)(chain).access_log))
    ),
    _Term("access log", r"\.access_log(\[[^]]*\])?"),
    _Term("tracing", r"\.tracing", lambda chain: shown(_http(chain).HasField("tracing"))),
    _Term("tracing", r"\.tracing"),
    _Term("idle timeout", r"\.idle_timeout$", unset="default"),
    _Term("max connection duration", r"\.max_downstream_connection_duration$"),
    _Term("tunnel", r"\.tunneling_config"),
    _Term("trusted proxies", r"\.xff_num_trusted_hops$"),
    _Term("external authorizer", r"ext_authz\]"),
    _Term("route table", r"\.route_config_name$"),
)
