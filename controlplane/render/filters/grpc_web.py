"""The gRPC-Web filter, which turns a browser's gRPC-Web requests into gRPC."""

from envoy.extensions.filters.http.grpc_web.v3 import grpc_web_pb2

from controlplane.render.filters import FilterModule, HttpFilter
from controlplane.render.protobuf import pack

_GRPC_WEB = HttpFilter(name="envoy.filters.http.grpc_web", typed_config=pack(grpc_web_pb2.GrpcWeb()))

FILTER = FilterModule(for_listener=lambda context: _GRPC_WEB if context.proxy.translates_grpc_web else None)
