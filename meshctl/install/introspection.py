"""Asking a control plane about its proxies."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import (
    GetSentConfigRequest,
    GetSentConfigResponse,
    ListProxiesRequest,
    ListProxiesResponse,
    Proxy,
    SentResource,
)
from meshctl.errors import CommandError

if TYPE_CHECKING:
    import grpc

_TIMEOUT_SECONDS = 10
_CONFIG_TIMEOUT_SECONDS = 60


class NoAnswerError(CommandError):
    """Its text is gRPC's status, such as "unavailable"."""


class SentConfig(NamedTuple):
    proxy: Proxy
    resources: list[SentResource]


@contextlib.contextmanager
def _channel(target: str) -> "Iterator[grpc.Channel]":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(target, options) as channel:
        try:
            yield channel
        except grpc.RpcError as error:
            is_older = error.code() is grpc.StatusCode.UNIMPLEMENTED
            status = error.code().name.lower().replace("_", " ")
            raise NoAnswerError(f"{status}; it may be older than this command" if is_older else status) from None


def list_proxies(target: str, namespace: str = "") -> list[Proxy]:
    with _channel(target) as channel:
        method = f"/{INTROSPECTION}/ListProxies"
        call = channel.unary_unary(method, ListProxiesRequest.SerializeToString, ListProxiesResponse.FromString)
        return list(call(ListProxiesRequest(namespace=namespace), timeout=_TIMEOUT_SECONDS).proxies)


def sent_configs(target: str, node_id: str) -> list[SentConfig]:
    """One, or none if the proxy is not connected there."""
    with _channel(target) as channel:
        method = f"/{INTROSPECTION}/GetSentConfig"
        call = channel.unary_stream(method, GetSentConfigRequest.SerializeToString, GetSentConfigResponse.FromString)
        parts = list(call(GetSentConfigRequest(node_id=node_id), timeout=_CONFIG_TIMEOUT_SECONDS))
    resources = []
    pieces = (piece for part in parts for piece in part.resources)
    for _, (first, *rest) in itertools.groupby(pieces, lambda piece: (piece.type, piece.name)):
        first.content += b"".join(piece.content for piece in rest)
        resources.append(first)
    return [SentConfig(parts[0].proxy, resources)] if parts else []
