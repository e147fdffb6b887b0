"""A guard to the filters that enforce it, in Istio's order: CUSTOM, tokens, AUDIT, DENY, ALLOW.

A filter chain only names these filters, and ECDS serves them, so that a change holds from the next request and drains
nothing. What decides on a TCP connection is the exception: it is in the chain, because only a drain closes one.
"""

from collections.abc import Iterator

from envoy.config.core.v3 import extension_pb2
from envoy.config.listener.v3 import listener_components_pb2
from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from google.protobuf.message import Message

from controlplane.api.filter_chain_pb2 import FilterChainConfig
from controlplane.model.access_rule import AccessRules
from controlplane.model.auth_policy import Action, AuthPolicy
from controlplane.model.listener import TcpProxy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.render.access_rules import rbac_rules
from controlplane.render.filters.ext_authz import HTTP_RBAC, TCP_RBAC, http_check, match_prefix, tcp_check
from controlplane.render.filters.forged_headers import forgery_removal
from controlplane.render.filters.jwt import jwt_filters, key_clusters
from controlplane.render.filters.tcp_verdict import gate_filter, needs_handshake
from controlplane.render.protobuf import discovery_of, encode, pack
from controlplane.xds.resources import ECDS, Resource

# All HTTP filters are one resource, so that no request meets half of a change.
HTTP_AUTHORIZATION = "http-authorization"
TCP_AUTHORIZATION: dict[Action, str] = {
    "CUSTOM": "tcp-custom",
    "AUDIT": "tcp-audit",
    "DENY": "tcp-deny",
    "ALLOW": "tcp-allow",
}
_EARLY_DATA_BYTES = 64 * 1024  # Beyond this, Envoy stops reading until the application has answered.
_Filter = listener_components_pb2.Filter


# It goes first among the HTTP filters.
HTTP_FILTER = http_connection_manager_pb2.HttpFilter(
    name=HTTP_AUTHORIZATION, config_discovery=discovery_of(FilterChainConfig())
)
_TCP_FILTERS = [
    _Filter(name=name, config_discovery=discovery_of(tcp_rbac_pb2.RBAC())) for name in TCP_AUTHORIZATION.values()
]


def extension_resources(guard: AuthPolicy) -> list[Resource]:
    """There are always the same ones: Envoy fails every request to a filter whose resource has been removed."""
    for_tcp = guard.for_tcp()
    configs = {name: _tcp_rbac(for_tcp, action) for action, name in TCP_AUTHORIZATION.items()}
    return [
        Resource.of(ECDS, name, encode(extension_pb2.TypedExtensionConfig(name=name, typed_config=pack(config))))
        for name, config in {HTTP_AUTHORIZATION: _http_config(guard), **configs}.items()
    ]


def guard_cluster_resources(guard: AuthPolicy) -> list[Resource]:
    return key_clusters(guard.issuers)


def guard_connections(guard: AuthPolicy, handler: TcpProxy, proxy: tcp_proxy_pb2.TcpProxy) -> list[_Filter]:
    """The filters that go before `proxy`, which is kept from dialling before the verdict. `guard` is the chain's.

    The bootstrap must turn on the runtime flag envoy.reloadable_features.tcp_proxy_delay_route_selection.
    """
    filters = []
    if guard.allow is not None or guard.deny:
        filters.append(gate_filter(guard, "" if handler.weights else handler.cluster))
        if not handler.weights:
            proxy.cluster = BLACK_HOLE_CLUSTER
    for check in guard.checks:
        matched = tcp_rbac_pb2.RBAC(
            stat_prefix="tcp",
            shadow_rules=rbac_rules("CUSTOM", check.rules),
            shadow_rules_stat_prefix=match_prefix(check),
        )
        filters.append(_Filter(name=TCP_RBAC, typed_config=pack(matched)))
        filters.append(_Filter(name="envoy.filters.network.ext_authz", typed_config=pack(tcp_check(check))))
    if guard.checks or needs_handshake(guard):
        # Envoy asks an authorizer only once the client has spoken.
        modes = tcp_proxy_pb2.ON_DOWNSTREAM_DATA, tcp_proxy_pb2.ON_DOWNSTREAM_TLS_HANDSHAKE
        proxy.upstream_connect_mode = modes[0] if guard.checks else modes[1]
        proxy.max_early_data_bytes.value = _EARLY_DATA_BYTES
    return filters + _TCP_FILTERS


def _dry_run_prefix(action: Action) -> str:
    return f"istio_dry_run_{action.lower()}_"


def _tcp_rbac(guard: AuthPolicy, action: Action) -> tcp_rbac_pb2.RBAC:
    """It repeats the chain's verdict with the rules' names, for logs and counters, and runs audits and dry runs."""
    config = tcp_rbac_pb2.RBAC(stat_prefix="tcp")
    if (enforced := guard.enforced.get(action)) is not None:
        config.rules.CopyFrom(rbac_rules(action, enforced))
    if (dry_run := dict(guard.dry_runs).get(action)) is not None:
        config.shadow_rules.CopyFrom(rbac_rules(action, dry_run))
        config.shadow_rules_stat_prefix = _dry_run_prefix(action)
    return config


def _http_config(guard: AuthPolicy) -> FilterChainConfig:
    config = FilterChainConfig()
    for name, message in _http_filters(guard):
        config.default_filter_chain.filters.add(name=name, typed_config=pack(message))
    return config


def _http_filters(guard: AuthPolicy) -> Iterator[tuple[str, Message]]:
    def only_noted(action: Action, rules: AccessRules, prefix: str) -> tuple[str, Message]:
        shadow_rules = rbac_rules(action, rules, guard.trusted_proxies)
        return HTTP_RBAC, http_rbac_pb2.RBAC(shadow_rules=shadow_rules, shadow_rules_stat_prefix=prefix)

    yield from forgery_removal(guard)
    for check in guard.checks:
        yield only_noted("CUSTOM", check.rules, match_prefix(check))
        yield "envoy.filters.http.ext_authz", http_check(check)
    yield from jwt_filters(guard.issuers)
    for action, rules in guard.dry_runs:
        yield only_noted(action, rules, _dry_run_prefix(action))
    for action, rules in guard.enforced.items():
        yield HTTP_RBAC, http_rbac_pb2.RBAC(rules=rbac_rules(action, rules, guard.trusted_proxies))
