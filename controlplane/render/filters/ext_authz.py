"""The ext_authz filters, which ask an external authorizer for a CUSTOM policy.

Before each stands an RBAC filter with only shadow rules, which records in metadata whether a rule matched.
"""

from collections.abc import Iterator

from envoy.config.core.v3 import config_source_pb2, grpc_service_pb2
from envoy.extensions.filters.http.ext_authz.v3 import ext_authz_pb2 as http_authz_pb2
from envoy.extensions.filters.network.ext_authz.v3 import ext_authz_pb2 as tcp_authz_pb2
from envoy.type.matcher.v3 import metadata_pb2, string_pb2, value_pb2

from controlplane.incremental import Database
from controlplane.model.access_rule import Pattern
from controlplane.model.auth_policy import AuthPolicy, ExternalCheck
from controlplane.render.access_rules import metadata_matcher, rbac_rules, string_matcher
from controlplane.render.filters import FilterModule
from controlplane.render.filters.rbac import HTTP_RBAC, TCP_RBAC, http_shadow_config, tcp_rbac_config
from controlplane.render.parts import Parts, packed_message, typed_filter
from controlplane.render.protobuf import duration


def _for_policy(db: Database, policy: AuthPolicy) -> Iterator[tuple[str, Parts]]:
    for check in policy.checks:
        rules = rbac_rules(db, "CUSTOM", check.rules, policy.trusted_proxies)
        yield HTTP_RBAC, http_shadow_config(rules, _shadow_prefix(check))
        yield "envoy.filters.http.ext_authz", packed_message(_http_config(check))


def tcp_filters(db: Database, policy: AuthPolicy) -> Iterator[Parts]:
    for check in policy.checks:
        rules = rbac_rules(db, "CUSTOM", check.rules)
        yield typed_filter(TCP_RBAC, tcp_rbac_config(None, rules, _shadow_prefix(check)))
        yield typed_filter("envoy.filters.network.ext_authz", packed_message(_tcp_config(check)))


def _shadow_prefix(check: ExternalCheck) -> str:
    """What the RBAC filter puts before the names of its metadata keys and counters."""
    return f"istio_ext_authz_{check.authorizer.name}_"


def _http_config(check: ExternalCheck) -> http_authz_pb2.ExtAuthz:
    authorizer = check.authorizer
    message = http_authz_pb2.ExtAuthz(
        transport_api_version=config_source_pb2.V3,
        failure_mode_allow=authorizer.fails_open,
        clear_route_cache=authorizer.clears_route_cache,
        allowed_headers=_headers(authorizer.request_headers),
        filter_enabled_metadata=_if_matched(HTTP_RBAC, check),
        grpc_service=_grpc_service(check) if authorizer.is_grpc else None,
        http_service=None if authorizer.is_grpc else _http_service(check),
    )
    message.status_on_error.code = authorizer.status_on_error  # type: ignore[assignment]  # The enum's numbers.
    if body := authorizer.body:
        message.with_request_body.max_request_bytes = body.max_bytes
        message.with_request_body.allow_partial_message = body.allows_partial
        message.with_request_body.pack_as_bytes = body.as_bytes
    return message


def _tcp_config(check: ExternalCheck) -> tcp_authz_pb2.ExtAuthz:
    return tcp_authz_pb2.ExtAuthz(
        stat_prefix="tcp",
        transport_api_version=config_source_pb2.V3,
        failure_mode_allow=check.authorizer.fails_open,
        grpc_service=_grpc_service(check),
        filter_enabled_metadata=_if_matched(TCP_RBAC, check),
    )


def _if_matched(rbac_filter: str, check: ExternalCheck) -> metadata_pb2.MetadataMatcher:
    key = f"{_shadow_prefix(check)}shadow_effective_policy_id"
    return metadata_matcher(rbac_filter, [key], value_pb2.ValueMatcher(present_match=True))


def _headers(patterns: tuple[str, ...]) -> string_pb2.ListStringMatcher | None:
    matchers = [string_matcher(Pattern.of(pattern), ignore_case=True) for pattern in patterns]
    return string_pb2.ListStringMatcher(patterns=matchers) if matchers else None


def _grpc_service(check: ExternalCheck) -> grpc_service_pb2.GrpcService:
    target = grpc_service_pb2.GrpcService.EnvoyGrpc(cluster_name=check.cluster, authority=check.authorizer.host)
    return grpc_service_pb2.GrpcService(envoy_grpc=target, timeout=duration(check.authorizer.timeout))


def _http_service(check: ExternalCheck) -> http_authz_pb2.HttpService:
    authorizer = check.authorizer
    service = http_authz_pb2.HttpService(
        path_prefix=authorizer.path_prefix,
        authorization_response=http_authz_pb2.AuthorizationResponse(
            allowed_upstream_headers=_headers(authorizer.to_upstream_on_allow),
            allowed_client_headers_on_success=_headers(authorizer.to_client_on_allow),
            allowed_client_headers=_headers(authorizer.to_client_on_deny),
        ),
    )
    service.authorization_request.SetInParent()
    for name, value in authorizer.added_headers:
        service.authorization_request.headers_to_add.add(key=name, value=value)
    service.server_uri.uri = f"http://{authorizer.host}"
    service.server_uri.cluster = check.cluster
    service.server_uri.timeout.FromNanoseconds(authorizer.timeout)
    return service


FILTER = FilterModule(for_policy=_for_policy)
