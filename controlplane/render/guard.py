"""A guard to the filters that enforce it, in Istio's order: CUSTOM, tokens, AUDIT, DENY, ALLOW."""

from collections.abc import Iterator

from envoy.config.listener.v3 import listener_components_pb2
from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from google.protobuf.message import Message

from controlplane.model.access_rule import Rules
from controlplane.model.guard import Action, Guard
from controlplane.model.listener import TcpProxy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.render.ext_authz import HTTP_RBAC, TCP_RBAC, http_check, match_prefix, tcp_check
from controlplane.render.jwt import JWT_FILTER, jwt_config, key_clusters
from controlplane.render.protobuf import pack
from controlplane.render.rbac import rbac_rules
from controlplane.render.tcp_gate import gate_filter, needs_handshake
from controlplane.xds.resources import Resource

_EARLY_DATA_BYTES = 64 * 1024  # Beyond this, Envoy stops reading until the application has answered.
_Named = tuple[str, Message]


def http_filters(guard: Guard) -> list[http_connection_manager_pb2.HttpFilter]:
    """These go first in the chain."""
    filters = _filters(guard, is_http=True)
    return [http_connection_manager_pb2.HttpFilter(name=name, typed_config=pack(config)) for name, config in filters]


def network_filters(guard: Guard, proxy: TcpProxy) -> tuple[list[listener_components_pb2.Filter], str | None]:
    """The filters that go before tcp_proxy, and any other cluster for it to name. Call `hold_upstream` on it too."""
    guard = guard.for_tcp()
    named = _filters(guard, is_http=False)
    filters = [listener_components_pb2.Filter(name=name, typed_config=pack(config)) for name, config in named]
    if guard.allow is None and not guard.deny:
        return filters, None
    if proxy.weights:
        return [gate_filter(guard, ""), *filters], None
    return [gate_filter(guard, proxy.cluster), *filters], BLACK_HOLE_CLUSTER


def hold_upstream(guard: Guard, proxy: tcp_proxy_pb2.TcpProxy, port: int | None) -> None:
    """Keep tcp_proxy from dialling before the verdict. `port` is the chain's destination port, if it has one.

    The bootstrap must turn on the runtime flag envoy.reloadable_features.tcp_proxy_delay_route_selection.
    """
    guard = guard.for_tcp()
    # Envoy asks an authorizer only once the client has spoken.
    if any(port is None or rule.may_match_port(port) for check in guard.checks for rule in check.rules):
        proxy.upstream_connect_mode = tcp_proxy_pb2.ON_DOWNSTREAM_DATA
    elif needs_handshake(guard):
        proxy.upstream_connect_mode = tcp_proxy_pb2.ON_DOWNSTREAM_TLS_HANDSHAKE
    else:
        return
    proxy.max_early_data_bytes.value = _EARLY_DATA_BYTES


def guard_cluster_resources(guard: Guard) -> list[Resource]:
    return key_clusters(guard.issuers)


def _filters(guard: Guard, is_http: bool) -> Iterator[_Named]:
    for check in guard.checks:
        yield _rbac("CUSTOM", check.rules, is_http, only_noted_as=match_prefix(check))
        if is_http:
            yield "envoy.filters.http.ext_authz", http_check(check)
        else:
            yield "envoy.filters.network.ext_authz", tcp_check(check)
    if guard.issuers:
        yield JWT_FILTER, jwt_config(guard.issuers)
    for action, rules in guard.dry_runs:
        yield _rbac(action, rules, is_http, only_noted_as=f"istio_dry_run_{action.lower()}_")
    if guard.audit:
        yield _rbac("AUDIT", guard.audit, is_http)
    if guard.deny:
        yield _rbac("DENY", guard.deny, is_http)
    if guard.allow is not None:
        yield _rbac("ALLOW", guard.allow, is_http)


def _rbac(action: Action, rules: Rules, is_http: bool, only_noted_as: str = "") -> _Named:
    config = http_rbac_pb2.RBAC() if is_http else tcp_rbac_pb2.RBAC(stat_prefix="tcp")
    config.shadow_rules_stat_prefix = only_noted_as
    (config.shadow_rules if only_noted_as else config.rules).CopyFrom(rbac_rules(action, rules))
    return HTTP_RBAC if is_http else TCP_RBAC, config
