"""The router, which sends a request upstream. Envoy requires it to be the last HTTP filter."""

from envoy.extensions.filters.http.router.v3 import router_pb2

from controlplane.render.filters import FilterModule, HttpFilter
from controlplane.render.protobuf import pack

_BY_DEBUG_HEADERS = {
    has_them: HttpFilter(
        name="envoy.filters.http.router", typed_config=pack(router_pb2.Router(suppress_envoy_headers=not has_them))
    )
    for has_them in (False, True)
}

FILTER = FilterModule(for_listener=lambda context: _BY_DEBUG_HEADERS[context.settings.headers.debug])
