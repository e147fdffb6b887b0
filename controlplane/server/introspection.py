"""Serves proto/introspection.proto, on the plaintext port alone. No answer holds a key or a certificate."""

import hashlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import grpc
from envoy.extensions.transport_sockets.tls.v3 import secret_pb2

from controlplane import __version__
from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import (
    GetSentConfigRequest,
    GetSentConfigResponse,
    ListProxiesRequest,
    ListProxiesResponse,
    Proxy,
    SentResource,
    TypeStatus,
)
from controlplane.server.ads import AdsConnection, AdsService
from controlplane.xds.resources import CDS, SDS, Resource, ResourceType

# The event loop is free between parts, and each is far below the 4 MiB that gRPC's clients take by default.
_PART_BYTES = 2**17


def _describe(connection: AdsConnection) -> Proxy:
    statuses = {kind.name: connection.status(kind) for kind in ResourceType}
    return Proxy(
        name=connection.proxy.name,
        namespace=connection.proxy.namespace,
        node_id=connection.node_id,
        role=connection.proxy.role,
        protocol="delta" if connection.delta else "sotw",
        envoy_version=connection.envoy_version,
        connected_at=connection.connected_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        outbound_discovery="ON_DEMAND" if connection.is_on_demand else "ALL",
        clusters=connection.config.value[CDS].count(),
        types=[
            TypeStatus(type=name, state=status.sync.name, reason=status.reason, rejected_resources=status.rejected)
            for name, status in statuses.items()
        ],
    )


def _pieces(kind: ResourceType, resource: Resource) -> Iterator[SentResource]:
    content = resource.content(kind)
    if kind is SDS:
        secret = secret_pb2.Secret.FromString(content)
        chain = secret.tls_certificate.certificate_chain.inline_bytes
        public = chain or secret.validation_context.trusted_ca.inline_bytes
        digest = hashlib.sha256(public).hexdigest() if public else ""
        yield SentResource(type=kind.name, name=resource.name, certificates_sha256=digest)
        return
    for start in range(0, len(content) or 1, _PART_BYTES):
        yield SentResource(type=kind.name, name=resource.name, content=content[start : start + _PART_BYTES])


def _parts(connection: AdsConnection) -> Iterator[GetSentConfigResponse]:
    """Resources are immutable, so all parts are of the moment at which the first is asked for."""
    part, size = GetSentConfigResponse(proxy=_describe(connection)), 0
    for kind, resources in connection.sent().items():
        for piece in (piece for resource in resources for piece in _pieces(kind, resource)):
            part.resources.append(piece)
            if (size := size + piece.ByteSize()) >= _PART_BYTES:
                yield part
                part, size = GetSentConfigResponse(), 0
    yield part


def introspection_handler(ads: AdsService) -> grpc.GenericRpcHandler:
    async def list_proxies(request: ListProxiesRequest, _: object) -> ListProxiesResponse:
        chosen = [stream for stream in ads.connections() if request.namespace in ("", stream.proxy.namespace)]
        chosen.sort(key=lambda stream: (stream.proxy.namespace, stream.proxy.name, stream.connected_at))
        return ListProxiesResponse(proxies=map(_describe, chosen), version=__version__)

    async def get_sent_config(request: GetSentConfigRequest, _: object) -> AsyncIterator[GetSentConfigResponse]:
        # Anyone on the plaintext port can claim a node id, and must not be taken for the pod that has proved it.
        chosen = [connection for connection in ads.connections() if connection.node_id == request.node_id]
        chosen.sort(key=lambda connection: (connection.proxy.is_authenticated, connection.connected_at))
        if chosen:
            for part in _parts(chosen[-1]):
                yield part

    methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "ListProxies": grpc.unary_unary_rpc_method_handler(
            list_proxies, ListProxiesRequest.FromString, ListProxiesResponse.SerializeToString
        ),
        "GetSentConfig": grpc.unary_stream_rpc_method_handler(
            get_sent_config, GetSentConfigRequest.FromString, GetSentConfigResponse.SerializeToString
        ),
    }
    return grpc.method_handlers_generic_handler(INTROSPECTION, methods)
