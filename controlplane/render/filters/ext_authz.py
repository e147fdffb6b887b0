"""Asking an external authorizer. An RBAC filter that enforces nothing goes first, and notes whether a rule matched."""

from envoy.config.core.v3 import base_pb2, config_source_pb2, grpc_service_pb2
from envoy.extensions.filters.http.ext_authz.v3 import ext_authz_pb2 as http_authz_pb2
from envoy.extensions.filters.network.ext_authz.v3 import ext_authz_pb2 as tcp_authz_pb2
from envoy.type.matcher.v3 import metadata_pb2, string_pb2, value_pb2

from controlplane.model.access_rule import Pattern
from controlplane.model.auth_policy import ExternalCheck
from controlplane.render.access_rules import metadata_matcher, string_matcher
from controlplane.render.protobuf import duration

HTTP_RBAC = "envoy.filters.http.rbac"
TCP_RBAC = "envoy.filters.network.rbac"


def match_prefix(check: ExternalCheck) -> str:
    """What the RBAC filter puts before the names of its notes and counters."""
    return f"istio_ext_authz_{check.authorizer.name}_"


def http_check(check: ExternalCheck) -> http_authz_pb2.ExtAuthz:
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


def tcp_check(check: ExternalCheck) -> tcp_authz_pb2.ExtAuthz:
    return tcp_authz_pb2.ExtAuthz(
        stat_prefix="tcp",
        transport_api_version=config_source_pb2.V3,
        failure_mode_allow=check.authorizer.fails_open,
        grpc_service=_grpc_service(check),
        filter_enabled_metadata=_if_matched(TCP_RBAC, check),
    )


def _if_matched(rbac_filter: str, check: ExternalCheck) -> metadata_pb2.MetadataMatcher:
    key = f"{match_prefix(check)}shadow_effective_policy_id"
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
        authorization_request=http_authz_pb2.AuthorizationRequest(
            headers_to_add=[base_pb2.HeaderValue(key=name, value=value) for name, value in authorizer.added_headers]
        ),
        authorization_response=http_authz_pb2.AuthorizationResponse(
            allowed_upstream_headers=_headers(authorizer.to_upstream_on_allow),
            allowed_client_headers_on_success=_headers(authorizer.to_client_on_allow),
            allowed_client_headers=_headers(authorizer.to_client_on_deny),
        ),
    )
    service.server_uri.uri = f"http://{authorizer.host}"
    service.server_uri.cluster = check.cluster
    service.server_uri.timeout.FromNanoseconds(authorizer.timeout)
    return service
