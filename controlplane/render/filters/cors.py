"""Cross-origin requests. The filter is always in place and does nothing until a route says so."""

from envoy.extensions.filters.http.cors.v3 import cors_pb2
from google.protobuf.any_pb2 import Any

from controlplane.model.route import Cors
from controlplane.render.matches import string_matcher
from controlplane.render.protobuf import pack

CORS_FILTER = "envoy.filters.http.cors"
CORS_CONFIG = pack(cors_pb2.Cors())


def cors_policy(cors: Cors) -> Any:
    policy = cors_pb2.CorsPolicy(
        allow_origin_string_match=map(string_matcher, cors.origins),
        allow_methods=",".join(cors.methods),
        allow_headers=",".join(cors.headers),
        expose_headers=",".join(cors.exposed_headers),
        max_age="" if cors.max_age is None else str(cors.max_age // 10**9),
    )
    policy.forward_not_matching_preflights.value = cors.forwards_unmatched_preflights
    if cors.allows_credentials is not None:
        policy.allow_credentials.value = cors.allows_credentials
    return pack(policy)
