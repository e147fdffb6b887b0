"""The `trafficPolicy` of a DestinationRule, a subset or a port."""

from typing import Annotated, Literal

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.client_tls import REFUSED, ClientTlsSpec, client_tls
from controlplane.config.istio.connection_pool import ConnectionPoolSpec, connection_pool
from controlplane.config.istio.destination import PortSelector
from controlplane.config.istio.load_balancer import LoadBalancerSpec, load_balancer
from controlplane.config.routing.backend_policy import PortPolicy, TrafficPolicy
from controlplane.config.schema.scalars import (
    Count,
    Duration,
    DurationOrZero,
    Percent,
    Port,
    WholePercent,
    address_or_name,
    between,
)
from controlplane.config.schema.spec import REQUIRED, IfBroken, Inert, Scalar, Spec
from controlplane.model.cluster import OutlierDetection, RetryBudget, Tunnel
from controlplane.model.names import url_host


class _OutlierDetection(Spec, frozen=True):
    consecutive5xx_errors: Count | None = None
    consecutive_gateway_errors: Count | None = None
    consecutive_local_origin_failures: Count = 0
    split_external_local_origin_errors: bool = False
    interval: Duration | None = None
    base_ejection_time: Duration | None = None
    max_ejection_percent: WholePercent = 0
    min_health_percent: WholePercent = 0
    consecutive_errors: Inert = None
    outlier_detection_http_error_codes: tuple[Annotated[int, between(100, 599)], ...] = ()


class _RetryBudget(Spec, frozen=True):
    percent: Percent = 20.0
    min_retry_concurrency: Count = 0
    budget_interval: DurationOrZero | None = None


class _ProxyProtocol(Spec, frozen=True):
    version: Literal["V1", "V2"] = "V1"


class _Tunnel(Spec, frozen=True):
    protocol: Literal["", "CONNECT", "POST"] = ""
    target_host: Annotated[str, Scalar("string", address_or_name), REQUIRED] = ""
    target_port: Annotated[Port, REQUIRED] = 0


class _Settings(Spec, frozen=True):
    load_balancer: LoadBalancerSpec | None = None
    connection_pool: ConnectionPoolSpec | None = None
    outlier_detection: _OutlierDetection | None = None
    tls: Annotated[ClientTlsSpec | None, IfBroken(REFUSED)] = None


class _PortSettings(_Settings, frozen=True):
    port: Annotated[PortSelector, IfBroken("this port's settings are left out")] = PortSelector()


class TrafficPolicySpec(_Settings, frozen=True):
    port_level_settings: tuple[_PortSettings, ...] = ()
    retry_budget: _RetryBudget | None = None
    proxy_protocol: _ProxyProtocol | None = None
    tunnel: Annotated[_Tunnel | None, IfBroken("nothing is tunnelled")] = None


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
        error_statuses=spec.outlier_detection_http_error_codes,
    )


def _policy(spec: _Settings, report: Report) -> PortPolicy:
    policy = PortPolicy(
        load_balancer(spec.load_balancer, report) if spec.load_balancer else None,
        connection_pool(spec.connection_pool) if spec.connection_pool else None,
        _outliers(spec.outlier_detection, report) if spec.outlier_detection else None,
        client_tls(spec.tls, report) if spec.tls else None,
    )
    if policy.outliers and policy.outliers.consecutive_5xx == 0 and policy.outliers.error_statuses:
        path = spec.at("outlierDetection", "outlierDetectionHttpErrorCodes")
        report.add(Code.NO_EFFECT, path, "these count as 5xx errors, for which nothing is ejected")
    return policy


def _for_every_port(spec: TrafficPolicySpec, report: Report) -> PortPolicy:
    budget, tunnel = spec.retry_budget, None if "tunnel" in spec.broken else spec.tunnel
    return replace(
        _policy(spec, report),
        retry_budget=RetryBudget(budget.percent, budget.min_retry_concurrency or 3, budget.budget_interval)
        if budget
        else None,
        proxy_protocol=spec.proxy_protocol.version if spec.proxy_protocol else None,
        tunnel=Tunnel(f"{url_host(tunnel.target_host)}:{tunnel.target_port}", tunnel.protocol == "POST")
        if tunnel
        else None,
    )


def traffic_policy(spec: TrafficPolicySpec | None, report: Report) -> TrafficPolicy | None:
    if spec is None:
        return None
    by_port: dict[int, PortPolicy] = {}
    sources = []
    for settings in spec.port_level_settings:
        if settings.port.number and settings.port.number not in by_port:
            by_port[settings.port.number] = _policy(settings, report)
            sources.append(report.source(settings.where))
        elif "port" not in settings.broken:
            report.add(Code.NO_EFFECT, settings.where, "these settings name no port, or one that already has settings")
    return TrafficPolicy(
        report.source(spec.where), _for_every_port(spec, report), tuple(by_port.items()), tuple(sources)
    )
