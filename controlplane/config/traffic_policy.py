"""The `trafficPolicy` of a DestinationRule, a subset or a port."""

import math
from typing import Annotated, Literal

from controlplane.config.destination import PortSelector
from controlplane.config.diagnostics import Code, Report
from controlplane.config.scalars import (
    Count,
    Duration,
    DurationOrZero,
    HeaderName,
    HeaderValue,
    QueryName,
    Token,
    WholePercent,
    between,
)
from controlplane.config.schema import REQUIRED, IfBroken, Invalid, NotSupported, Scalar, Spec, Unsupported
from controlplane.model.cluster import (
    Algorithm,
    ConnectionPool,
    HashKey,
    HttpVersion,
    Keepalive,
    LoadBalancer,
    OutlierDetection,
)
from controlplane.model.value import Nanoseconds, Value

TlsMode = Literal["DISABLE", "ISTIO_MUTUAL", "UNAVAILABLE"]


class Policy(Value, frozen=True):
    """None is a section that is not written."""

    balancer: LoadBalancer | None = None
    pool: ConnectionPool | None = None
    outliers: OutlierDetection | None = None
    tls_mode: TlsMode | None = None


class TrafficPolicy(Value, frozen=True):
    default: Policy = Policy()
    by_port: tuple[tuple[int, Policy], ...] = ()

    def for_port(self, port: int, inherited: Policy) -> Policy:
        """A port's own settings replace everything. Otherwise each section that is written replaces its parent's."""
        for number, policy in self.by_port:
            if number == port:
                return policy
        own = self.default
        return Policy(
            own.balancer or inherited.balancer,
            own.pool or inherited.pool,
            own.outliers or inherited.outliers,
            own.tls_mode or inherited.tls_mode,
        )


def _maglev_size(size: int) -> int:
    if size and not (2 <= size <= 5_000_011 and all(size % n for n in range(2, math.isqrt(size) + 1))):
        raise Invalid(f"{size} is not a prime number up to 5000011", "65537 is the default")
    return size


def _keepalive_time(duration: Nanoseconds | None) -> Nanoseconds | None:
    """Linux counts in whole seconds, and refuses the socket for a value outside its range."""
    return duration and Nanoseconds(min(math.ceil(duration / 10**9), 32767) * 10**9)


_RingSize = Annotated[int, between(0, 8_388_608)]


class _Cookie(Spec, frozen=True):
    name: Annotated[Token, REQUIRED] = ""
    path: HeaderValue = ""
    ttl: DurationOrZero | None = None
    attributes: Unsupported = None


class _RingHash(Spec, frozen=True):
    minimum_ring_size: _RingSize = 0


class _Maglev(Spec, frozen=True):
    table_size: Annotated[int, Scalar("integer", _maglev_size)] = 0


class _ConsistentHash(Spec, frozen=True):
    http_header_name: HeaderName = ""
    http_query_parameter_name: QueryName = ""
    http_cookie: _Cookie | None = None
    use_source_ip: bool = False
    ring_hash: _RingHash = _RingHash()
    minimum_ring_size: _RingSize = 0
    maglev: _Maglev | None = None


class _LocalitySetting(Spec, frozen=True):
    enabled: bool = True
    distribute: Unsupported = None
    failover: Unsupported = None
    failover_priority: Unsupported = None


class _LoadBalancer(Spec, frozen=True):
    simple: Literal["UNSPECIFIED", "LEAST_REQUEST", "LEAST_CONN", "ROUND_ROBIN", "RANDOM", "PASSTHROUGH"] = (
        "UNSPECIFIED"
    )
    consistent_hash: _ConsistentHash | None = None
    locality_lb_setting: _LocalitySetting | None = None
    zone_aware_lb_setting: Unsupported = None
    backend_utilization: Unsupported = None
    warmup: Unsupported = None
    warmup_duration_secs: Unsupported = None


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
    http2_keep_alive: Unsupported = None


class _ConnectionPool(Spec, frozen=True):
    tcp: _TcpPool = _TcpPool()
    http: _HttpPool = _HttpPool()


class _OutlierDetection(Spec, frozen=True):
    consecutive5xx_errors: Count | None = None
    consecutive_gateway_errors: Count | None = None
    consecutive_local_origin_failures: Count = 0
    split_external_local_origin_errors: bool = False
    interval: Duration | None = None
    base_ejection_time: Duration | None = None
    max_ejection_percent: WholePercent = 0
    min_health_percent: WholePercent = 0
    consecutive_errors: Annotated[object, NotSupported("it is ignored in favour of consecutive5xxErrors")] = None
    outlier_detection_http_error_codes: Unsupported = None


class _ClientTls(Spec, frozen=True):
    mode: Annotated[Literal["DISABLE", "ISTIO_MUTUAL", "SIMPLE", "MUTUAL"], IfBroken("this traffic is refused")] = (
        "DISABLE"
    )
    credential_name: Unsupported = None
    client_certificate: Unsupported = None
    private_key: Unsupported = None
    ca_certificates: Unsupported = None
    ca_crl: Unsupported = None
    insecure_skip_verify: Unsupported = None
    sni: Unsupported = None
    subject_alt_names: Unsupported = None


class _Settings(Spec, frozen=True):
    load_balancer: _LoadBalancer | None = None
    connection_pool: _ConnectionPool | None = None
    outlier_detection: _OutlierDetection | None = None
    tls: _ClientTls | None = None


class _PortSettings(_Settings, frozen=True):
    port: Annotated[PortSelector, IfBroken("this port's settings are left out")] = PortSelector()


class TrafficPolicySpec(_Settings, frozen=True):
    port_level_settings: tuple[_PortSettings, ...] = ()
    retry_budget: Unsupported = None
    proxy_protocol: Unsupported = None
    tunnel: Unsupported = None


def _consistent_hash(spec: _ConsistentHash, report: Report) -> LoadBalancer | None:
    cookie = spec.http_cookie
    keys = [
        *([HashKey("header", spec.http_header_name)] if spec.http_header_name else []),
        *([HashKey("query", spec.http_query_parameter_name)] if spec.http_query_parameter_name else []),
        *([HashKey("cookie", cookie.name, cookie.path, cookie.ttl)] if cookie and cookie.name else []),
        *([HashKey("source-ip")] if spec.use_source_ip else []),
    ]
    if len(keys) != 1:
        hint = "set one of httpHeaderName, httpCookie, httpQueryParameterName and useSourceIp"
        report.add(
            Code.INVALID_FIELD, spec.where, f"expected one hash key, found {len(keys)}; the default applies", hint
        )
        return None
    if spec.maglev:
        return LoadBalancer(Algorithm.MAGLEV, keys[0], spec.maglev.table_size or None)
    return LoadBalancer(
        Algorithm.RING_HASH, keys[0], spec.ring_hash.minimum_ring_size or spec.minimum_ring_size or None
    )


def _balancer(spec: _LoadBalancer, report: Report) -> LoadBalancer | None:
    if spec.locality_lb_setting and spec.locality_lb_setting.enabled:
        message = "meshctl does not support locality load balancing; proxies use endpoints in every zone"
        report.add(Code.UNSUPPORTED_FIELD, spec.locality_lb_setting.where, message)
    if spec.consistent_hash:
        if spec.simple != "UNSPECIFIED":
            report.add(Code.NO_EFFECT, spec.at("simple"), "consistentHash is set too, and is used instead")
        return _consistent_hash(spec.consistent_hash, report)
    return LoadBalancer(Algorithm.__members__.get(spec.simple, Algorithm.LEAST_REQUEST))


def _keepalive(spec: _Keepalive) -> Keepalive:
    return Keepalive(spec.probes or None, _keepalive_time(spec.time), _keepalive_time(spec.interval))


def _pool(spec: _ConnectionPool) -> ConnectionPool:
    tcp, http = spec.tcp, spec.http
    upgrade = HttpVersion.HTTP2 if http.h2_upgrade_policy == "UPGRADE" else None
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
    )


def _outliers(spec: _OutlierDetection, report: Report) -> OutlierDetection:
    if spec.consecutive_local_origin_failures and not spec.split_external_local_origin_errors:
        path = spec.at("consecutiveLocalOriginFailures")
        report.add(Code.NO_EFFECT, path, "local failures are not counted apart", "set splitExternalLocalOriginErrors")
    return OutlierDetection(
        consecutive_5xx=spec.consecutive5xx_errors,
        consecutive_gateway_errors=spec.consecutive_gateway_errors,
        consecutive_local_failures=spec.consecutive_local_origin_failures or None,
        split_local_failures=spec.split_external_local_origin_errors,
        interval=spec.interval,
        base_ejection_time=spec.base_ejection_time,
        max_ejection_percent=spec.max_ejection_percent or None,
        min_health_percent=spec.min_health_percent,
    )


def _tls_mode(spec: _ClientTls, report: Report) -> TlsMode | None:
    if spec.mode == "SIMPLE" or spec.mode == "MUTUAL":
        message = f"meshctl does not support {spec.mode}; rather than go in plain text, this traffic is refused"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("mode"), message)
        return "UNAVAILABLE"
    if "mode" in spec.broken:
        return "UNAVAILABLE"
    # A mistake must not be what turns encryption off.
    return None if spec.mode == "DISABLE" and (spec.broken or spec.ignored) else spec.mode


def _policy(spec: _Settings, report: Report) -> Policy:
    return Policy(
        _balancer(spec.load_balancer, report) if spec.load_balancer else None,
        _pool(spec.connection_pool) if spec.connection_pool else None,
        _outliers(spec.outlier_detection, report) if spec.outlier_detection else None,
        _tls_mode(spec.tls, report) if spec.tls else None,
    )


def traffic_policy(spec: TrafficPolicySpec | None, report: Report) -> TrafficPolicy | None:
    if spec is None:
        return None
    by_port: dict[int, Policy] = {}
    for settings in spec.port_level_settings:
        if settings.port.number and settings.port.number not in by_port:
            by_port[settings.port.number] = _policy(settings, report)
        elif "port" not in settings.broken:
            report.add(Code.NO_EFFECT, settings.where, "these settings name no port, or one that already has settings")
    return TrafficPolicy(_policy(spec, report), tuple(by_port.items()))
