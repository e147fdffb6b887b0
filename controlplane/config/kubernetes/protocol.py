"""What a port speaks."""

from enum import Enum, auto
from typing import Annotated

from controlplane.config.schema.spec import Invalid, Scalar


class Protocol(Enum):
    HTTP1 = auto()
    HTTP2 = auto()
    GRPC_WEB = auto()
    TLS = auto()
    TCP = auto()
    DETECTED = auto()

    @property
    def is_http(self) -> bool:
        return self in (Protocol.HTTP1, Protocol.HTTP2, Protocol.GRPC_WEB)

    @property
    def is_opaque(self) -> bool:
        return self in (Protocol.TLS, Protocol.TCP)


PROTOCOLS = {
    **dict.fromkeys(["http", "http_proxy", "kubernetes.io/ws"], Protocol.HTTP1),
    **dict.fromkeys(["http2", "grpc", "kubernetes.io/h2c"], Protocol.HTTP2),
    "grpc-web": Protocol.GRPC_WEB,
    **dict.fromkeys(["tls", "https", "kubernetes.io/wss"], Protocol.TLS),
    **dict.fromkeys(["tcp", "mongo", "mysql", "redis"], Protocol.TCP),
}


def _name(text: str) -> str:
    if text.lower() not in (*PROTOCOLS, "udp", ""):
        raise Invalid(f"{text!r:.80} is not a protocol", "use one of HTTP, HTTP2, GRPC, HTTPS, TLS and TCP")
    return text.lower()


ProtocolName = Annotated[str, Scalar("string", _name)]
