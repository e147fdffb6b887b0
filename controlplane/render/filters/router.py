"""The router, which sends a request upstream. Envoy requires it to be the last HTTP filter."""

from envoy.extensions.filters.http.router.v3 import router_pb2

from controlplane.render.filters import FilterModule, HttpFilter
from controlplane.render.protobuf import pack

_ROUTER = HttpFilter(name="envoy.filters.http.router", typed_config=pack(router_pb2.Router()))

FILTER = FilterModule(for_listener=lambda _: _ROUTER)
