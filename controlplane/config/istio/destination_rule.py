"""DestinationRule, and the `trafficPolicy` that it, a subset or a port may have."""

import math
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.load_balancer import LoadBalancerSpec, load_balancer
from controlplane.config.istio.server_tls import SECRET_REFERENCE
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.backend_policy import BackendPolicy, ClientTls, PortPolicy, Subset, TrafficPolicy
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import (
    CORRECT_THE_FIELD,
    NARROWS,
    REQUIRED,
    IfBroken,
    Inert,
    Invalid,
    Scalar,
    Spec,
    decode,
    lenient,
)
from controlplane.model.cluster import ConnectionPool, HttpVersion, Keepalive, OutlierDetection, RetryBudget, Tunnel
from controlplane.model.names import url_host
from controlplane.model.tls import KeyFiles, Roots
from controlplane.model.value import Nanoseconds

REFUSED = "this traffic is refused"
_LEFT_OUT = IfBroken("the DestinationRule is left out")
_SYSTEM_ROOTS = "system"  # As `caCertificates`, it is what Istio puts there when that is not set.


def _secret(text: str) -> str:
    """NAME or NAMESPACE/NAME."""
    if text.startswith(("builtin://", "configmap://")):
        hint = "name a Secret, or use ISTIO_MUTUAL for the mesh's own certificates"
        raise Invalid("meshctl reads a client's certificates from Secrets and files only", hint, Code.UNUSABLE_VALUE)
    return str(SECRET_REFERENCE.convert(text)).rpartition("://")[2]


class ClientTlsSpec(Spec, frozen=True):
    mode: Literal["DISABLE", "SIMPLE", "MUTUAL", "ISTIO_MUTUAL"] = "DISABLE"
    sni: Annotated[str, scalars.matching(r"[!-~]{0,255}", "a server's name")] = ""
    subject_alt_names: tuple[scalars.PeerName, ...] = ()
    credential_name: Annotated[str, Scalar("string", _secret)] = ""
    client_certificate: scalars.FilePath = ""
    private_key: scalars.FilePath = ""
    ca_certificates: scalars.FilePath = ""
    ca_crl: scalars.FilePath = ""
    insecure_skip_verify: bool = False


def _report_unused(spec: ClientTlsSpec, report: Report) -> None:
    keys = {"clientCertificate": spec.client_certificate, "privateKey": spec.private_key}
    roots = {"caCertificates": spec.ca_certificates, "caCrl": spec.ca_crl}
    others = {"credentialName": spec.credential_name, "insecureSkipVerify": spec.insecure_skip_verify}
    own: dict[str, object] = {**keys, **roots, **others}
    names = {"subjectAltNames": spec.subject_alt_names}
    reasons = (
        (spec.mode == "DISABLE", {**own, **names, "sni": spec.sni}, "the mode is DISABLE", "set mode"),
        (spec.mode == "ISTIO_MUTUAL", own, "ISTIO_MUTUAL uses the mesh's certificates", "use MUTUAL"),
        (spec.credential_name, keys | roots, "credentialName is set too, and is used instead", "remove that"),
        (spec.mode == "SIMPLE", keys, "only the mode MUTUAL shows a certificate", "change the mode"),
        (spec.insecure_skip_verify, {**roots, **names}, "insecureSkipVerify accepts any server", "remove that"),
    )
    unused = {name: why for applies, fields, *why in reversed(reasons) if applies for name in fields if fields[name]}
    for name, (message, remedy) in sorted(unused.items()):
        report.add(Code.NO_EFFECT, spec.at(name), message, f"{remedy}, or remove {name}")


def _problem(spec: ClientTlsSpec) -> tuple[str, str] | None:
    """A message and its hint."""
    if spec.ignored:
        return "there is a field that is not known", CORRECT_THE_FIELD
    if spec.mode == "MUTUAL" and not (spec.credential_name or (spec.client_certificate and spec.private_key)):
        return "MUTUAL needs a credentialName, or a clientCertificate and a privateKey", "add them, or use SIMPLE"
    verifies_by_files = spec.mode in ("SIMPLE", "MUTUAL") and not (spec.credential_name or spec.insecure_skip_verify)
    if spec.ca_crl and verifies_by_files and spec.ca_certificates in ("", _SYSTEM_ROOTS):
        return "caCrl needs caCertificates", "name the file of the CA that signs the CRL"
    return None


def client_tls(spec: ClientTlsSpec, report: Report) -> ClientTls:
    """The `tls` of a traffic policy. A mistake must not be what turns encryption or verification off."""
    if spec.broken:
        return ClientTls("BROKEN")
    if problem := _problem(spec):
        report.add(Code.INVALID_FIELD, spec.where, f"{problem[0]}; {REFUSED}", problem[1])
        return ClientTls("BROKEN")
    _report_unused(spec, report)
    if spec.mode in ("DISABLE", "ISTIO_MUTUAL"):
        return ClientTls(spec.mode, spec.sni, spec.subject_alt_names)
    has_own_roots = spec.ca_certificates not in ("", _SYSTEM_ROOTS)
    return ClientTls(
        mode=spec.mode,
        server_name=spec.sni,
        servers=spec.subject_alt_names,
        secret=spec.credential_name,
        key_files=KeyFiles(spec.client_certificate, spec.private_key) if spec.mode == "MUTUAL" else None,
        root_files=Roots(spec.ca_certificates, spec.ca_crl) if has_own_roots else None,
        verifies=not spec.insecure_skip_verify,
    )


class _Pings(Spec, frozen=True):
    interval: Annotated[scalars.Duration | None, REQUIRED] = None
    timeout: Annotated[scalars.Duration | None, REQUIRED] = None


class _Keepalive(Spec, frozen=True):
    probes: Annotated[int, lenient(scalars.between(0, 127))] = 0
    time: scalars.LenientDuration | None = None
    interval: scalars.LenientDuration | None = None


class _TcpPool(Spec, frozen=True):
    max_connections: scalars.Count = 0
    connect_timeout: scalars.Duration | None = None
    idle_timeout: scalars.DurationOrZero | None = None
    max_connection_duration: scalars.Duration | None = None
    tcp_keepalive: _Keepalive | None = None


class _HttpPool(Spec, frozen=True):
    http1_max_pending_requests: scalars.Count = 0
    http2_max_requests: scalars.Count = 0
    max_requests_per_connection: scalars.Count = 0
    max_retries: scalars.Count = 0
    max_concurrent_streams: scalars.Count = 0
    idle_timeout: scalars.DurationOrZero | None = None
    h2_upgrade_policy: Literal["DEFAULT", "DO_NOT_UPGRADE", "UPGRADE"] = "DEFAULT"
    use_client_protocol: bool = False
    http2_keep_alive: Annotated[_Pings | None, IfBroken("no pings are sent")] = None


class ConnectionPoolSpec(Spec, frozen=True):
    tcp: _TcpPool = _TcpPool()
    http: _HttpPool = _HttpPool()


def _keepalive_time(duration: Nanoseconds | None) -> Nanoseconds | None:
    """A keepalive duration. Linux counts in whole seconds, and refuses the socket for a value outside its range."""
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


class _OutlierDetection(Spec, frozen=True):
    consecutive5xx_errors: scalars.UnsignedCount | None = None
    consecutive_gateway_errors: scalars.UnsignedCount | None = None
    consecutive_local_origin_failures: scalars.UnsignedCount = 0
    split_external_local_origin_errors: bool = False
    interval: scalars.Duration | None = None
    base_ejection_time: scalars.Duration | None = None
    max_ejection_percent: scalars.WholePercent = 0
    min_health_percent: scalars.WholePercent = 0
    consecutive_errors: Inert = None
    outlier_detection_http_error_codes: tuple[Annotated[int, scalars.between(100, 599)], ...] = ()


class _RetryBudget(Spec, frozen=True):
    percent: scalars.Percent = 20.0
    min_retry_concurrency: scalars.UnsignedCount = 0
    budget_interval: scalars.LenientDurationOrZero | None = None


class _ProxyProtocol(Spec, frozen=True):
    version: Literal["V1", "V2"] = "V1"


class _Tunnel(Spec, frozen=True):
    protocol: Literal["", "CONNECT", "POST"] = ""
    target_host: Annotated[str, Scalar("string", scalars.address_or_name), REQUIRED] = ""
    target_port: Annotated[scalars.Port, REQUIRED] = 0


class _Settings(Spec, frozen=True):
    load_balancer: LoadBalancerSpec | None = None
    connection_pool: ConnectionPoolSpec | None = None
    outlier_detection: _OutlierDetection | None = None
    tls: Annotated[ClientTlsSpec | None, IfBroken(REFUSED)] = None


class _SettingsPort(Spec, frozen=True):
    number: Annotated[int | None, lenient(scalars.between(1, 65535))] = None


class _PortSettings(_Settings, frozen=True):
    port: Annotated[_SettingsPort, IfBroken("this port's settings are left out")] = _SettingsPort()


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
        message = "these count as 5xx errors, for which nothing is ejected"
        report.add(Code.NO_EFFECT, path, message, "set consecutive5xxErrors to 1 or more")
    return policy


def _for_every_port(spec: TrafficPolicySpec, report: Report) -> PortPolicy:
    budget = tunnel = None
    if written := spec.retry_budget:
        budget = RetryBudget(written.percent, written.min_retry_concurrency or 3, written.budget_interval)
    if spec.tunnel and "tunnel" not in spec.broken:
        target = f"{url_host(spec.tunnel.target_host)}:{spec.tunnel.target_port}"
        tunnel = Tunnel(target, spec.tunnel.protocol == "POST")
    version = spec.proxy_protocol.version if spec.proxy_protocol else None
    return replace(_policy(spec, report), retry_budget=budget, proxy_protocol=version, tunnel=tunnel)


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
            message = "these settings name no port, or one that already has settings"
            report.add(Code.NO_EFFECT, settings.where, message, "give each entry a port.number of its own")
    return TrafficPolicy(
        report.source(spec.where), _for_every_port(spec, report), tuple(by_port.items()), tuple(sources)
    )


class _WorkloadSelector(Spec, frozen=True):
    match_labels: Annotated[scalars.Selector, NARROWS] = {}


class _SubsetSpec(Spec, frozen=True):
    name: Annotated[scalars.AnyCaseLabel, REQUIRED] = ""
    labels: Annotated[dict[str, str], NARROWS] = {}
    traffic_policy: Annotated[TrafficPolicySpec | None, IfBroken("the default applies")] = None


class DestinationRuleSpec(Spec, frozen=True):
    host: Annotated[scalars.HostPattern, REQUIRED, _LEFT_OUT] = ""
    subsets: Annotated[tuple[_SubsetSpec, ...], IfBroken("the subset is left out")] = ()
    traffic_policy: TrafficPolicySpec | None = None
    export_to: Annotated[scalars.ExportTo, IfBroken("the entry is left out"), NARROWS] = ()
    workload_selector: Annotated[_WorkloadSelector | None, _LEFT_OUT, NARROWS] = None


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> BackendPolicy | None:
    spec = decode(DestinationRuleSpec, raw.get("spec") or {}, ("spec",), report)
    if spec.broken & {"host", "workload_selector"}:
        return None
    subsets: dict[str, Subset] = {}
    for subset in spec.subsets:
        if subset.name in subsets:
            message = f"{subset.name} is listed twice; the first is used"
            report.add(Code.INVALID_FIELD, subset.at("name"), message, "rename this subset, or remove it")
        elif not subset.broken & {"name", "labels"}:
            labels, policy = frozenset(subset.labels.items()), traffic_policy(subset.traffic_policy, report)
            subsets[subset.name] = Subset(report.source(subset.where), subset.name, labels, policy)
    visibility = Visibility.of(spec.export_to, "export_to" in spec.broken, meta)
    selector = frozenset(spec.workload_selector.match_labels.items()) if spec.workload_selector else None
    if selector is not None:
        own = Visibility(frozenset({meta.namespace}))
        if spec.export_to and visibility != own:
            message = "a rule with a workloadSelector stays in its own namespace"
            report.add(Code.NO_EFFECT, spec.at("exportTo"), message, "copy the rule to each namespace that needs it")
        visibility = own
    policy = traffic_policy(spec.traffic_policy, report)
    joins_selected = selector is None and "." in spec.export_to
    host = meta.qualify(spec.host)
    return BackendPolicy(meta, host, visibility, policy, tuple(subsets.values()), selector, joins_selected)
