"""The `gatewayLimits` of the mesh."""

from typing import Annotated

from controlplane.config.schema.scalars import MAX_INT32, Duration, DurationOrZero, between
from controlplane.config.schema.spec import Spec
from controlplane.model.proxy_settings import GatewayLimits

_DEFAULT = GatewayLimits()
_Window = Annotated[int, between(65535, MAX_INT32)]


class GatewayLimitsSpec(Spec, frozen=True):
    handshake_timeout: Duration = _DEFAULT.handshake_timeout
    request_headers_timeout: DurationOrZero = _DEFAULT.request_headers_timeout
    idle_timeout: Duration = _DEFAULT.idle_timeout
    stream_idle_timeout: DurationOrZero = _DEFAULT.stream_idle_timeout
    send_timeout: DurationOrZero = _DEFAULT.send_timeout
    buffer_bytes: Annotated[int, between(16 * 2**10, MAX_INT32)] = _DEFAULT.buffer_bytes
    http2_max_concurrent_streams: Annotated[int, between(1, MAX_INT32)] = _DEFAULT.http2_max_concurrent_streams
    http2_stream_window_bytes: _Window = _DEFAULT.http2_stream_window_bytes
    http2_connection_window_bytes: _Window = _DEFAULT.http2_connection_window_bytes


def gateway_limits(spec: GatewayLimitsSpec) -> GatewayLimits:
    return GatewayLimits(**{name: getattr(spec, name) for name in GatewayLimits.__struct_fields__})
