"""Serves proto/introspection.proto."""

import grpc

from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import ListProxiesRequest, ListProxiesResponse, Proxy, TypeStatus
from controlplane.server.ads import AdsService, Connection
from controlplane.xds.resources import ResourceType


def _describe(connection: Connection) -> Proxy:
    statuses = {kind.name: connection.status(kind) for kind in ResourceType}
    return Proxy(
        name=connection.proxy.name,
        namespace=connection.proxy.namespace,
        node_id=connection.node_id,
        role="gateway" if connection.proxy.is_gateway else "sidecar",
        protocol="delta" if connection.delta else "sotw",
        envoy_version=connection.envoy_version,
        connected_at=connection.connected_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        types=[
            TypeStatus(type=name, state=status.sync.name, reason=status.reason, rejected_resources=status.rejected)
            for name, status in statuses.items()
        ],
    )


def introspection_handler(ads: AdsService) -> grpc.GenericRpcHandler:
    async def list_proxies(request: ListProxiesRequest, _: object) -> ListProxiesResponse:
        chosen = (each for each in ads.connections() if request.namespace in ("", each.proxy.namespace))
        ordered = sorted(chosen, key=lambda each: (each.proxy.namespace, each.proxy.name, each.connected_at))
        return ListProxiesResponse(proxies=map(_describe, ordered))

    method: grpc.RpcMethodHandler[ListProxiesRequest, ListProxiesResponse] = grpc.unary_unary_rpc_method_handler(
        list_proxies, ListProxiesRequest.FromString, ListProxiesResponse.SerializeToString
    )
    return grpc.method_handlers_generic_handler(INTROSPECTION, {"ListProxies": method})
