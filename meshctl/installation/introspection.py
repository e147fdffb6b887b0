"""Asking a control plane about its proxies."""

import os

from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import ListProxiesRequest, ListProxiesResponse, Proxy
from meshctl.errors import CommandError

_TIMEOUT_SECONDS = 10


class NoAnswerError(CommandError):
    """Its text is gRPC's status, such as "unavailable"."""


def list_proxies(target: str, namespace: str) -> list[Proxy]:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(target, options) as channel:
        method = f"/{INTROSPECTION}/ListProxies"
        call = channel.unary_unary(method, ListProxiesRequest.SerializeToString, ListProxiesResponse.FromString)
        try:
            return list(call(ListProxiesRequest(namespace=namespace), timeout=_TIMEOUT_SECONDS).proxies)
        except grpc.RpcError as error:
            raise NoAnswerError(error.code().name.lower().replace("_", " ")) from None
