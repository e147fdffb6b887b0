"""The CORS filter. It is in every listener whose routes come by RDS, and does nothing until a route has a policy."""

from envoy.extensions.filters.http.cors.v3 import cors_pb2

from controlplane.model.route import Route
from controlplane.render.filters import FilterModule, HttpFilter, PerFilterConfig
from controlplane.render.matches import string_matcher
from controlplane.render.protobuf import pack

CORS_FILTER = "envoy.filters.http.cors"
_CORS = HttpFilter(name=CORS_FILTER, typed_config=pack(cors_pb2.Cors()))


def _for_route(route: Route) -> PerFilterConfig | None:
    if not (cors := route.cors):
        return None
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
    return CORS_FILTER, pack(policy)


FILTER = FilterModule(for_listener=lambda context: None if context.proxy.inline else _CORS, for_route=_for_route)
