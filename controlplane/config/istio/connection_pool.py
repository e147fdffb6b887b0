"""The `connectionPool` of a traffic policy or of a Sidecar."""

import math
from typing import Annotated, Literal

from controlplane.config.schema.scalars import Count, Duration, DurationOrZero, between
from controlplane.config.schema.spec import REQUIRED, IfBroken, Spec
from controlplane.model.cluster import ConnectionPool, HttpVersion, Keepalive
from controlplane.model.value import Nanoseconds


class _Pings(Spec, frozen=True):
    interval: Annotated[Duration | None, REQUIRED] = None
    timeout: Annotated[Duration | None, REQUIRED] = None


class _Keepalive(Spec, frozen=True):
    probes: Annotated[int, between(0, 127)] = 0
    time: Duration | None = None
    interval: Duration | None = None


class _TcpPool(Spec, frozen=True):
    max_connections: Count = 0
    connect_timeout: Duration | None = None
    idle_timeout: DurationOrZero | None = None
    max_connection_duration: Duration | None = None
    tcp_keepalive: _Keepalive | None = None


class _HttpPool(Spec, frozen=True):
    http1_max_pending_requests: Count = 0
    http2_max_requests: Count = 0
    max_requests_per_connection: Count = 0
    max_retries: Count = 0
    max_concurrent_streams: Count = 0
    idle_timeout: DurationOrZero | None = None
    h2_upgrade_policy: Literal["DEFAULT", "DO_NOT_UPGRADE", "UPGRADE"] = "DEFAULT"
    use_client_protocol: bool = False
    http2_keep_alive: Annotated[_Pings | None, IfBroken("no pings are sent")] = None


class ConnectionPoolSpec(Spec, frozen=True):
    tcp: _TcpPool = _TcpPool()
    http: _HttpPool = _HttpPool()


def _keepalive_time(duration: Nanoseconds | None) -> Nanoseconds | None:
    """Linux counts in whole seconds, and refuses the socket for a value outside its range."""
    return duration and Nanoseconds(min(math.ceil(duration / 10**9), 32767) * 10**9)


def _keepalive(spec: _Keepalive) -> Keepalive:
    return Keepalive(spec.probes or None, _keepalive_time(spec.time), _keepalive_time(spec.interval))


def connection_pool(spec: ConnectionPoolSpec) -> ConnectionPool:
    tcp, http = spec.tcp, spec.http
    upgrade = HttpVersion.HTTP2 if http.h2_upgrade_policy == "UPGRADE" else None
    pings = http.http2_keep_alive if http.http2_keep_alive and not http.http2_keep_alive.broken else _Pings()
    return ConnectionPool(
        max_connections=tcp.max_connections or None,
        max_pending_requests=http.http1_max_pending_requests or None,
        max_requests=http.http2_max_requests or None,
        max_retries=http.max_retries or None,
        max_requests_per_connection=http.max_requests_per_connection or None,
        max_concurrent_streams=http.max_concurrent_streams or None,
        connect_timeout=tcp.connect_timeout,
        http_idle_timeout=tcp.idle_timeout if http.idle_timeout is None else http.idle_timeout,
        tcp_idle_timeout=tcp.idle_timeout,
        max_connection_duration=tcp.max_connection_duration,
        keepalive=_keepalive(tcp.tcp_keepalive) if tcp.tcp_keepalive else None,
        http_version=HttpVersion.SAME_AS_CLIENT if http.use_client_protocol else upgrade,
        ping_interval=pings.interval,
        ping_timeout=pings.timeout,
    )
