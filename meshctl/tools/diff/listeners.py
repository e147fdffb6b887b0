"""Changes to listeners and their filter chains, and the connections that Envoy drains for them."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from envoy.config.core.v3.base_pb2 import INBOUND
from envoy.config.listener.v3.listener_components_pb2 import FilterChain
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.extensions.filters.http.router.v3.router_pb2 import Router
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.extensions.filters.network.tcp_proxy.v3.tcp_proxy_pb2 import TcpProxy
from envoy.extensions.transport_sockets.tls.v3.tls_pb2 import DownstreamTlsContext

from controlplane.model.names import BLACK_HOLE_CLUSTER, POD_ADDRESSES
from controlplane.model.tls import ALPN_MESH_HTTP, ALPN_MESH_TCP, WORKLOAD_CERTIFICATE
from controlplane.model.words import percentages
from controlplane.ports import INBOUND_CAPTURE
from controlplane.render.connection_manager import path_normalization_of
from controlplane.render.filters.rbac import TCP_AUTHORIZATION
from controlplane.render.protobuf import encode
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded, tcp_weights, unpacked
from meshctl.tools.diff.clusters import HEADER_CASE, header_case
from meshctl.tools.diff.fields import NONE, SettingChange, Term, setting_changes, shown
from meshctl.tools.diff.result import ConfigChange, Drain, Implied, Topic, reach
from meshctl.tools.diff.snapshots import Names
from meshctl.tools.diff.telemetry import chain_terms, listener_terms

# These come from the mesh's settings or a Telemetry, so they change in every chain at once.
OF_THE_MESH = (
    "access log",
    "metrics",
    "tracing",
    "path normalization",
    "Server header",
    "X-Request-Id",
    "X-Forwarded-",
    "client's address",
    "Envoy's debug headers",
    HEADER_CASE,
    "limit on request headers",
)
_PROXY_PROTOCOL = "PROXY protocol"
_Term = Term[FilterChain]
_Chains = dict[str, FilterChain]


def is_http(chain: FilterChain) -> bool:
    return chain.filters[-1].name.endswith(".http_connection_manager")


def is_from_mesh(chain: FilterChain) -> bool:
    return not {ALPN_MESH_TCP, ALPN_MESH_HTTP}.isdisjoint(chain.filter_chain_match.application_protocols)


def _is_for_undetected(chain: FilterChain) -> bool:
    """Whether it takes what was not seen to be HTTP, on an inbound port whose protocol is detected."""
    return chain.name.endswith(("|plain", "|mesh_tcp"))


def refuses(chain: FilterChain) -> bool:
    """Whether it closes every connection. A chain with RBAC names the black hole too, but then picks a cluster."""
    return len(chain.filters) == 1 and not is_http(chain) and _tcp(chain).cluster == BLACK_HOLE_CLUSTER


def _tcp(chain: FilterChain) -> TcpProxy:
    return unpacked(chain.filters[-1].typed_config, TcpProxy)


def _http(chain: FilterChain) -> HttpConnectionManager:
    return unpacked(chain.filters[-1].typed_config, HttpConnectionManager)


def without_authorization(chain: FilterChain) -> FilterChain:
    """The chain without its TCP RBAC filters, and without what is there only so that it is drained."""
    bare = FilterChain()
    bare.CopyFrom(chain)
    bare.ClearField("metadata")
    if served := [at for at, step in enumerate(chain.filters) if step.name in TCP_AUTHORIZATION.values()]:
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
    ranges = "".join(f" to {block.address_prefix}/{block.prefix_len.value}" for block in match.prefix_ranges)
    return (names or ("TLS" if chain.HasField("transport_socket") else "HTTP" if is_http(chain) else "TCP")) + ranges


def _destination(names: Names, within: str, chain: FilterChain) -> str:
    if is_http(chain):
        return "by HTTP routes"
    return percentages([(names.cluster(name, within), weight) for name, weight in tcp_weights(_tcp(chain))])


def _termination(chain: FilterChain) -> str:
    if not chain.HasField("transport_socket"):
        return "none"
    context = unpacked(chain.transport_socket.typed_config, DownstreamTlsContext)
    common = context.common_tls_context
    own = ", ".join(secret.name.partition("#")[0] for secret in common.tls_certificate_sds_secret_configs)
    if own == WORKLOAD_CERTIFICATE:
        return "ISTIO_MUTUAL"
    mode = "MUTUAL" if context.require_client_certificate.value else "OPTIONAL_MUTUAL"
    return f"{mode if common.HasField('combined_validation_context') else 'SIMPLE'} with {own}"


def _debug_headers(chain: FilterChain) -> str:
    return shown(not unpacked(_http(chain).http_filters[-1].typed_config, Router).suppress_envoy_headers)


def held_connections(lost: list[FilterChain], held: Iterable[FilterChain], is_inbound: bool) -> tuple[str, ...]:
    """Those of the chains that are `lost`, among all that a listener `held`."""
    if not is_inbound:
        return tuple(dict.fromkeys(map(takes, lost)))
    kept = {(port_of(other), is_from_mesh(other)) for other in held if other not in lost and not refuses(other)}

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
    termination = f"TLS ends here ({_termination(chain)}), then " if chain.HasField("transport_socket") else ""
    looks_up_pods = not is_http(chain) and any(step.name.startswith(POD_ADDRESSES) for step in chain.filters)
    return termination + _destination(names, within, chain) + ", by mutual TLS to meshed pods" * looks_up_pods


def chain_changes(names: Names, within: str, before: FilterChain, after: FilterChain) -> list[SettingChange]:
    destination = functools.partial(_destination, names, within)
    if is_http(before) != is_http(after) or refuses(before) != refuses(after):
        return [SettingChange("", does(names, within, before), does(names, within, after))]
    return setting_changes(
        before, after, (_Term("", r"tcp_proxy\]\.typed_config\.(.*cluster|stat_prefix)", destination), *_TERMS)
    )


_TERMS: Sequence[_Term] = (
    _Term("TLS", r"_sds_secret_config|require_client_certificate|^transport_socket_connect|_resumption", _termination),
    _Term("lowest TLS version", r"\.tls_minimum_protocol_version$"),
    _Term("highest TLS version", r"\.tls_maximum_protocol_version$"),
    _Term("cipher suites", r"\.cipher_suites$", unset="default"),
    _Term("check of clients", r"\.default_validation_context"),
    *chain_terms(lambda chain: (_http if is_http(chain) else _tcp)(chain).access_log),
    _Term("tracing", r"\.tracing", lambda chain: shown(_http(chain).HasField("tracing"))),
    _Term(
        "tracing rate",
        r"\.tracing\.random_sampling",
        lambda chain: f"{_http(chain).tracing.random_sampling.value:g}%",
    ),
    _Term("tracing", r"\.(tracing|request_id_extension)"),
    _Term("idle timeout", r"\.idle_timeout$", unset="default"),
    _Term("max connection duration", r"\.max_downstream_connection_duration$"),
    _Term("tunnel", r"\.tunneling_config"),
    _Term("trusted proxies", r"\.xff_num_trusted_hops$"),
    _Term(
        "client's address",
        r"\.original_ip_detection_extensions",
        lambda chain: (
            "as the gateway finds it" if _http(chain).original_ip_detection_extensions else "by X-Forwarded-For"
        ),
    ),
    _Term("external authorizer", r"ext_authz\]"),
    _Term("route table", r"\.route_config_name$"),
    _Term(
        "path normalization",
        r"\.(normalize_path|merge_slashes|path_with_escaped_slashes_action)$",
        lambda chain: path_normalization_of(_http(chain)),
    ),
    _Term(
        "Server header",
        r"\.server_(name|header_transformation)$",
        lambda chain: _http(chain).server_name or "the application's",
    ),
    _Term("X-Request-Id", r"\.generate_request_id$", unset="on"),
    _Term("X-Forwarded-Port", r"\.append_x_forwarded_port$"),
    _Term("X-Forwarded-Client-Cert", r"\.forward_client_cert_details$"),
    _Term("X-Forwarded-Client-Cert details", r"\.set_current_client_cert_details"),
    _Term("Envoy's debug headers", r"\.suppress_envoy_headers$", _debug_headers),
    _Term(HEADER_CASE, r"\.header_key_format", lambda chain: header_case(_http(chain).http_protocol_options)),
    _Term("limit on request headers, in KiB,", r"\.max_request_headers_kb$"),
    _Term("limit on request headers", r"\.max_headers_count$"),
)


_OWN_TERMS = (
    Term[Listener](
        "detection of TLS", r"^listener_filters\[[^]]*tls_inspector\]", lambda listener: _inspects(listener, "tls")
    ),
    Term[Listener](
        "detection of HTTP", r"^listener_filters\[[^]]*http_inspector\]", lambda listener: _inspects(listener, "http")
    ),
    Term[Listener](
        _PROXY_PROTOCOL,
        r"^listener_filters\[[^]]*proxy_protocol\]",
        lambda listener: shown(any(own.name.endswith("proxy_protocol") for own in listener.listener_filters)),
    ),
    Term[Listener]("wait for the first bytes", r"listener_filters_timeout$", lambda listener: _wait(listener)),
    *listener_terms(),
)


class ListenerChanges:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._of_encoded_chain = functools.cache(self._of_encoded_chain_afresh)

    def __call__(self, before: Resource | None, after: Resource | None) -> Iterator[ConfigChange | Implied | Drain]:
        old, new = (decoded(resource, Listener) if resource else Listener() for resource in (before, after))
        either = new if after else old
        earlier, later = _taken_out(old), _taken_out(new)
        is_inbound, title = either.traffic_direction == INBOUND, f"listener {either.name}"
        own = setting_changes(old, new, _OWN_TERMS) if before and after else [SettingChange("it is removed")]
        lost = [chain for name, chain in earlier.items() if (own or chain != later.get(name)) and not refuses(chain)]
        if lost:
            connections = () if own else held_connections(lost, earlier.values(), is_inbound)
            subject, is_own = self._subject(either)
            yield Drain(either.name, "" if is_own else subject, connections, "; ".join(change.text for change in own))
        if own and old.HasField("udp_listener_config"):
            yield Drain(either.name, "", (), "; ".join(change.text for change in own))
        if not (before and after):
            yield from self._of_whole(either, later or earlier, is_added=bool(after))
            return
        changed = [name for name in earlier.keys() & later.keys() if earlier[name] != later[name]]
        for chains in (earlier, later):  # Changes to policies are told from the filters that ECDS serves.
            chains.update({name: without_authorization(chains[name]) for name in changed})
        if not own and earlier == later:
            return
        changes = list(self._of_ports(earlier, later) if is_inbound else self._of_chains(either, earlier, later))
        # What a listener has to detect follows from its chains.
        changes += [
            ConfigChange(Topic.LISTENER, title, *change, is_own=True)
            for change in own
            if not changes or change.before is None or change.setting == _PROXY_PROTOCOL
        ]
        yield from changes or [ConfigChange(Topic.LISTENER, title, "its filter chains change", is_own=True)]

    def _subject(self, listener: Listener) -> tuple[str, bool]:
        """What to call a listener, and whether that is its own name. One at a Service's address goes by the Service."""
        socket = listener.address.socket_address
        if listener.HasField("bind_to_port") and (host := self._names.host_at(socket.address)):
            return self._names.host(host, socket.port_value), False
        return f"listener {listener.name}", True

    def _of_whole(self, listener: Listener, held: _Chains, is_added: bool) -> Iterator[ConfigChange | Implied]:
        subject, is_own = self._subject(listener)
        for chain in held.values():
            words = self._of_lone_chain(subject, chain, is_added)
            change = ConfigChange(Topic.LISTENER if is_own else Topic.ROUTE, subject, *words, is_own=is_own)
            yield change if is_own else Implied(change, reach(subject, is_added))

    def _of_lone_chain(self, subject: str, chain: FilterChain, is_added: bool) -> SettingChange:
        kind, action = takes(chain), does(self._names, subject, chain)
        return SettingChange(f"now takes {kind}: {action}" if is_added else f"no longer takes {kind}; it was {action}")

    def _of_chains(self, listener: Listener, before: _Chains, after: _Chains) -> Iterator[ConfigChange]:
        subject, is_own = self._subject(listener)
        topic = Topic.LISTENER if is_own else Topic.ROUTE
        old, new = (
            {chain.filter_chain_match.SerializeToString(): chain for chain in chains.values()}
            for chains in (before, after)
        )
        for match, chain in (old | new).items():
            if match not in old or match not in new:
                yield ConfigChange(topic, subject, *self._of_lone_chain(subject, chain, match in new), is_own=is_own)
                continue
            for change in self._of_chain(subject, old[match], chain):
                yield _placed(ConfigChange(topic, subject, *change, rule=takes(old[match]), is_own=is_own))

    def _of_chain(self, subject: str, before: FilterChain, after: FilterChain) -> Iterable[SettingChange]:
        """A chain's changes. Most sidecars' inbound chains are like their neighbours', and are compared once."""
        return () if before == after else self._of_encoded_chain(subject, encode(before), encode(after))

    def _of_encoded_chain_afresh(self, subject: str, one: bytes, other: bytes) -> list[SettingChange]:
        old, new = (without_authorization(FilterChain.FromString(encoded)) for encoded in (one, other))
        found = chain_changes(self._names, subject, _unnamed(old), _unnamed(new))
        return found or (
            [SettingChange("name of the filter chain", old.name, new.name)] if old.name != new.name else []
        )

    def _of_ports(self, before: _Chains, after: _Chains) -> Iterator[ConfigChange]:
        """Changes to inbound ports, whose chains follow from their mutual TLS mode and their protocol."""
        old, new = _by_port(before), _by_port(after)
        modes = {port: (_mode(old, port), _mode(new, port)) for port in old | new}
        for port, (was, now) in modes.items():
            subject = port_words(port)
            if was != now:
                is_uniform = len(set(modes.values())) == 1
                yield ConfigChange(Topic.SECURITY, "" if is_uniform else subject, "mutual TLS", was, now, is_own=True)
            protocols = _protocol(old, port), _protocol(new, port)
            if protocols[0] != protocols[1] and all(protocols):
                yield ConfigChange(Topic.LISTENER, subject, "protocol", *protocols, is_own=True)
            for name in sorted(old.get(port, {}).keys() & new.get(port, {}).keys()):
                one, other = old[port][name], new[port][name]
                if (is_http(one), refuses(one)) == (is_http(other), refuses(other)):
                    found = self._of_chain(subject, one, other)
                    yield from (
                        _placed(ConfigChange(Topic.LISTENER, subject, *change, is_own=True)) for change in found
                    )
                elif _is_for_undetected(one) and is_http(one) != is_http(other):
                    kinds = ("HTTP", "TCP") if is_http(one) else ("TCP", "HTTP")
                    yield ConfigChange(Topic.LISTENER, subject, "a silent client is taken for", *kinds, is_own=True)


def _taken_out(listener: Listener) -> _Chains:
    """Removes a listener's filter chains, and returns them by name."""
    held = Listener(filter_chains=listener.filter_chains)
    listener.ClearField("filter_chains")
    return {chain.name: chain for chain in held.filter_chains}


def _unnamed(chain: FilterChain) -> FilterChain:
    copy = FilterChain()
    copy.CopyFrom(chain)
    copy.name = ""
    return copy


def _placed(change: ConfigChange) -> ConfigChange:
    is_everywhere = change.setting.startswith(OF_THE_MESH)
    return change._replace(topic=Topic.LISTENER, subject="", rule="", is_own=True) if is_everywhere else change


def _by_port(held: _Chains) -> dict[int, _Chains]:
    ports = defaultdict[int, _Chains](dict)
    for name, chain in held.items():
        if (port := port_of(chain)) != INBOUND_CAPTURE:
            ports[port][name] = chain
    return dict(ports)


def _serving(ports: dict[int, _Chains], port: int) -> list[FilterChain]:
    return [chain for chain in ports.get(port, ports.get(0, {})).values() if not refuses(chain)]


def _mode(ports: dict[int, _Chains], port: int) -> str:
    from_mesh = set(map(is_from_mesh, _serving(ports, port)))
    if not from_mesh:
        return "STRICT, and no caller gets in: this proxy has no certificate"
    return "PERMISSIVE" if len(from_mesh) == 2 else "STRICT" if True in from_mesh else "off"


def _protocol(ports: dict[int, _Chains], port: int) -> str:
    are_http = {is_http(chain) and not _is_for_undetected(chain) for chain in _serving(ports, port)}
    return "detected" if len(are_http) == 2 else "HTTP" if True in are_http else "TCP" if are_http else ""


def _inspects(listener: Listener, protocol: str) -> str:
    for inspector in listener.listener_filters:
        if inspector.name.endswith(f".{protocol}_inspector"):
            ports = sorted({rule.destination_port_range.start for rule in inspector.filter_disabled.or_match.rules})
            return f"on except on {', '.join(map(str, ports))}" if ports else "on"
    return "off"


def _wait(listener: Listener) -> str:
    return shown(listener.listener_filters_timeout).replace(NONE, "unlimited")
