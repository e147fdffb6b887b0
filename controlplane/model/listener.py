"""What happens to a connection."""

from enum import Enum, auto

from controlplane.model.route import VirtualHost
from controlplane.model.value import Nanoseconds, Value


class Role(Enum):
    OUTBOUND_CAPTURE = auto()
    OUTBOUND = auto()
    INBOUND_CAPTURE = auto()
    GATEWAY = auto()


class TcpProxy(Value, frozen=True):
    cluster: str
    hash_source_ip: bool = False
    idle_timeout: Nanoseconds | None = None
    max_duration: Nanoseconds | None = None


class HttpProxy(Value, frozen=True):
    """Routes by the named table, which is served separately unless `inline` holds its only host."""

    table: str
    inline: VirtualHost | None = None


class Chain(Value, frozen=True):
    name: str
    handler: TcpProxy | HttpProxy
    port: int | None = None
    if_looks_like_http: bool = False


class Listener(Value, frozen=True):
    """With no `detection_timeout`, a listener that looks for HTTP waits for the client's first bytes for ever."""

    name: str
    role: Role
    addresses: tuple[str, ...]
    port: int
    chains: tuple[Chain, ...]
    detection_timeout: Nanoseconds | None = None


def any_address(ipv6: bool) -> tuple[str, ...]:
    return ("0.0.0.0", "::") if ipv6 else ("0.0.0.0",)
