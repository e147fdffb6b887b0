"""The mesh's settings for every proxy: access logs, tracing, and a gateway's topology and limits."""

from typing import Literal

from controlplane.model.value import Nanoseconds, Value

_SECOND = 10**9
CertificateHeader = Literal["SANITIZE", "FORWARD_ONLY", "APPEND_FORWARD", "SANITIZE_SET", "ALWAYS_FORWARD_ONLY"]


class AccessLog(Value, frozen=True):
    """An access log. `format` is one line of text, or with `is_json` a JSON object whose strings are formats."""

    format: str
    is_json: bool = False
    to_stderr: bool = False


class Tracing(Value, frozen=True):
    """OpenTelemetry over gRPC, or with a `path` over HTTP. `cluster` is the one by which proxies reach the host."""

    host: str
    port: int
    path: str
    timeout: Nanoseconds
    headers: tuple[tuple[str, str], ...]
    max_tag_length: int | None
    percent: float = 1.0
    cluster: str = ""


class Topology(Value, frozen=True):
    """What a gateway believes of X-Forwarded-For and X-Forwarded-Client-Cert, and if a PROXY header comes first."""

    trusted_proxies: int = 0
    certificate_header: CertificateHeader = "SANITIZE_SET"
    expects_proxy_header: bool = False


class GatewayLimits(Value, frozen=True):
    """How much of a gateway one connection may hold, and for how long. A timeout of zero is none."""

    handshake_timeout: Nanoseconds = Nanoseconds(10 * _SECOND)
    request_headers_timeout: Nanoseconds = Nanoseconds(10 * _SECOND)
    # Longer than any load balancer's in front, which would send a request on a connection as it closes.
    idle_timeout: Nanoseconds = Nanoseconds(3600 * _SECOND)
    stream_idle_timeout: Nanoseconds = Nanoseconds(0)
    send_timeout: Nanoseconds = Nanoseconds(60 * _SECOND)
    buffer_bytes: int = 32 * 2**10
    http2_max_concurrent_streams: int = 100
    http2_stream_window_bytes: int = 64 * 2**10
    http2_connection_window_bytes: int = 2**20


class ProxySettings(Value, frozen=True, cache_hash=True):
    """The mesh's settings that are the same in every listener."""

    access_log: AccessLog | None = None
    tracing: Tracing | None = None
    topology: Topology = Topology()
    gateway_limits: GatewayLimits = GatewayLimits()
