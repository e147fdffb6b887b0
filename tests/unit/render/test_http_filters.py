"""The order of the HTTP filters, which is part of their meaning."""

import pytest
from google.protobuf.any_pb2 import Any

from controlplane.api.filter_chain_pb2 import FilterChainConfig
from controlplane.incremental import Database
from controlplane.model.access_rule import AccessRule
from controlplane.model.auth_policy import Authorizer, AuthPolicy, ExternalCheck, Issuer, TokenLocation
from controlplane.model.listener import FilterChain, HttpProxy, Listener, ListenerRole
from controlplane.model.proxy import ProxySettings
from controlplane.model.route import VirtualHost
from controlplane.render.filters import ChainContext
from controlplane.render.http_filters import authorization_config, http_filters
from tests.support.policies import decoded

BY_RDS = HttpProxy("80")
INLINE = HttpProxy("80", VirtualHost("app", ("*",), ()), translates_grpc_web=True)


def short_names(filters):
    return " ".join(http_filter.name.removeprefix("envoy.filters.http.") for http_filter in filters)


@pytest.mark.parametrize(
    ("role", "chain", "expected"),
    [
        (
            ListenerRole.OUTBOUND,
            FilterChain("", BY_RDS, looks_up_pods=True),
            "set_filter_state cors fault pod-addresses|80|http router",
        ),
        (
            ListenerRole.INBOUND_CAPTURE,
            FilterChain("", INLINE, auth_policy=AuthPolicy()),
            "http-authorization grpc_web router",
        ),
        (
            ListenerRole.GATEWAY,
            FilterChain("", BY_RDS, auth_policy=AuthPolicy()),
            "http-authorization set_filter_state cors fault router",
        ),
    ],
    ids=["outbound", "inbound", "gateway"],
)
def test_authorization_is_first_and_the_router_last(role, chain, expected):
    listener = Listener("", role, ("0.0.0.0",), 80, (chain,))
    assert short_names(http_filters(ChainContext(chain, chain.handler, listener, ProxySettings()))) == expected


def test_forged_headers_go_before_an_authorizer_and_tokens_before_the_rules():
    rules = (AccessRule("any"),)
    policy = AuthPolicy(
        checks=(ExternalCheck(Authorizer("opa", "opa.test", 9191, True, 10**9), "opa", rules),),
        issuers=(Issuer("issuer.test", (TokenLocation("header", "authorization"),)),),
        allow=rules,
    )
    packed = decoded(Any, authorization_config(Database(), policy))
    filters = FilterChainConfig.FromString(packed.value).default_filter_chain.filters
    assert short_names(filters) == "header_mutation rbac ext_authz jwt_authn rbac"
