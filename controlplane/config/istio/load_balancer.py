"""The `loadBalancer` of a traffic policy, with its settings for locality."""

import math
from typing import Annotated, Literal

from msgspec import field
from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import REQUIRED, IfBroken, Invalid, Scalar, Spec, lenient, report_overridden
from controlplane.model.cluster import Algorithm, HashKey, LoadBalancer, Locality, LocalityPolicy, Utilization, Warmup

_ENTRY_LEFT_OUT = IfBroken("the entry is left out")


def _locality(text: str) -> Locality:
    if len(text) > 255 or text.count("/") > 2 or not text.isprintable():
        raise Invalid(f"{text!r:.80} is not REGION/ZONE/SUBZONE", "write up to three parts, as in us-east1/us-east1-b")
    return Locality(*text.split("/"))


LocalityText = Annotated[Locality, lenient(Scalar("string", _locality))]
_Region = Annotated[str, scalars.matching(r"[^/*]+", "a region")]


class _Distribution(Spec, frozen=True):
    origin: Annotated[LocalityText, REQUIRED] = field(name="from", default=Locality())
    to: Annotated[dict[LocalityText, scalars.WholePercent], REQUIRED] = {}


class _Failover(Spec, frozen=True):
    origin: _Region = field(name="from", default="")
    to: _Region = ""


class _Preferences(Spec, frozen=True):
    enabled: bool = True
    failover: Annotated[tuple[_Failover, ...], _ENTRY_LEFT_OUT] = ()
    failover_priority: tuple[str, ...] = ()


class LocalitySpec(_Preferences, frozen=True):
    distribute: Annotated[tuple[_Distribution, ...], _ENTRY_LEFT_OUT] = ()


class ZoneAwareSpec(_Preferences, frozen=True):
    min_cluster_size: scalars.UnsignedCount = 6


def locality_policy(spec: LocalitySpec | ZoneAwareSpec, report: Report) -> LocalityPolicy:
    failover = tuple((entry.origin, entry.to) for entry in spec.failover if entry.origin and entry.to)
    for pair in spec.failover:
        if not (pair.broken or (pair.origin and pair.to)):
            report.add(Code.NO_EFFECT, pair.where, "no traffic fails over by this entry", "set both from and to")
    if isinstance(spec, ZoneAwareSpec):
        return LocalityPolicy(spec.enabled, (), failover, spec.failover_priority, spec.min_cluster_size, "rule")
    shares = []
    for entry in spec.distribute:
        if not entry.broken and sum(entry.to.values()) != 100:
            message = f"the shares add up to {sum(entry.to.values())}, not 100; {_ENTRY_LEFT_OUT.consequence}"
            report.add(Code.INVALID_FIELD, entry.at("to"), message, "give each locality its percentage of all traffic")
        elif not entry.broken:
            shares.append((entry.origin, tuple(entry.to.items())))
    if shares and (failover or spec.failover_priority):
        path = spec.at("failover" if failover else "failoverPriority")
        report.add(Code.NO_EFFECT, path, "distribute is used instead", "remove one of the two")
    return LocalityPolicy(spec.enabled, tuple(shares), failover, spec.failover_priority, origin="rule")


def _maglev_size(size: int) -> int:
    if size and not (2 <= size <= 5_000_011 and all(size % n for n in range(2, math.isqrt(size) + 1))):
        raise Invalid(f"{size} is not a prime number up to 5000011", "65537 is the default")
    return size


_RingSize = Annotated[int, lenient(scalars.between(0, 8_388_608))]
_CookieName = Annotated[str, lenient(scalars.TOKEN), REQUIRED]
_CookieText = Annotated[str, lenient(scalars.HEADER_VALUE)]


class _CookieAttribute(Spec, frozen=True):
    name: _CookieName = ""
    value: _CookieText = ""


class _Cookie(Spec, frozen=True):
    name: _CookieName = ""
    path: _CookieText = ""
    ttl: scalars.LenientDurationOrZero | None = None
    attributes: Annotated[tuple[_CookieAttribute, ...], IfBroken("the attribute is left out")] = ()


class _RingHash(Spec, frozen=True):
    minimum_ring_size: _RingSize = 0


class _Maglev(Spec, frozen=True):
    table_size: Annotated[int, lenient(Scalar("integer", _maglev_size))] = 0


class _ConsistentHash(Spec, frozen=True):
    http_header_name: Annotated[str, lenient(scalars.HEADER_NAME)] = ""
    http_query_parameter_name: Annotated[str, lenient(scalars.QUERY_NAME)] = ""
    http_cookie: _Cookie | None = None
    use_source_ip: bool = False
    ring_hash: _RingHash = _RingHash()
    minimum_ring_size: _RingSize = 0
    maglev: _Maglev | None = None


class _Warmup(Spec, frozen=True):
    duration: Annotated[scalars.Duration | None, REQUIRED, IfBroken("endpoints do not warm up")] = None
    aggression: Annotated[float, lenient(scalars.between(0.001, 1e6))] = 1.0
    minimum_percent: scalars.Percent = 10.0


class _Utilization(Spec, frozen=True):
    metric_names_for_computing_utilization: tuple[str, ...] = ()
    error_utilization_penalty_percent: scalars.Count | None = None
    weight_stabilization_period: scalars.LenientDurationOrZero | None = None
    weight_expiration_period: scalars.LenientDuration | None = None
    weight_update_period: scalars.LenientDuration | None = None


class LoadBalancerSpec(Spec, frozen=True):
    simple: Literal["UNSPECIFIED", "LEAST_REQUEST", "LEAST_CONN", "ROUND_ROBIN", "RANDOM", "PASSTHROUGH"] = (
        "UNSPECIFIED"
    )
    consistent_hash: _ConsistentHash | None = None
    backend_utilization: _Utilization | None = None
    locality_lb_setting: LocalitySpec | None = None
    zone_aware_lb_setting: ZoneAwareSpec | None = None
    warmup: _Warmup | None = None
    warmup_duration_secs: scalars.Duration | None = None


def _consistent_hash(spec: _ConsistentHash, report: Report) -> LoadBalancer:
    keys = []
    if spec.http_header_name:
        keys.append(HashKey("header", spec.http_header_name))
    if spec.http_query_parameter_name:
        keys.append(HashKey("query", spec.http_query_parameter_name))
    if (cookie := spec.http_cookie) and cookie.name:
        attributes = tuple((attribute.name, attribute.value) for attribute in cookie.attributes if not attribute.broken)
        keys.append(HashKey("cookie", cookie.name, cookie.path, cookie.ttl, attributes))
    if spec.use_source_ip:
        keys.append(HashKey("source-ip"))
    if len(keys) != 1:
        hint = "set one of httpHeaderName, httpCookie, httpQueryParameterName and useSourceIp"
        message = f"expected one hash key, found {len(keys)}; the default applies"
        report.add(Code.INVALID_FIELD if keys else Code.UNUSABLE_VALUE, spec.where, message, hint)
        return LoadBalancer()
    if spec.maglev:
        return LoadBalancer(Algorithm.MAGLEV, keys[0], spec.maglev.table_size or None)
    ring_size = spec.ring_hash.minimum_ring_size or spec.minimum_ring_size
    return LoadBalancer(Algorithm.RING_HASH, keys[0], ring_size or None)


def _utilization(spec: _Utilization) -> Utilization:
    return Utilization(
        metrics=spec.metric_names_for_computing_utilization,
        error_penalty_percent=spec.error_utilization_penalty_percent,
        trusted_after=spec.weight_stabilization_period,
        expires_after=spec.weight_expiration_period,
        update_period=spec.weight_update_period,
    )


def _algorithm(spec: LoadBalancerSpec, report: Report) -> LoadBalancer:
    is_simple = spec.simple != "UNSPECIFIED"
    report_overridden(
        spec, report, consistentHash=spec.consistent_hash, backendUtilization=spec.backend_utilization, simple=is_simple
    )
    if spec.consistent_hash:
        return _consistent_hash(spec.consistent_hash, report)
    if spec.backend_utilization:
        return LoadBalancer(Algorithm.ROUND_ROBIN, utilization=_utilization(spec.backend_utilization))
    return LoadBalancer(Algorithm.__members__.get(spec.simple, Algorithm.LEAST_REQUEST))


def _warmup(spec: LoadBalancerSpec, algorithm: Algorithm, report: Report) -> Warmup | None:
    report_overridden(spec, report, warmup=spec.warmup, warmupDurationSecs=spec.warmup_duration_secs)
    written = spec.warmup or _Warmup(duration=spec.warmup_duration_secs)
    if written.duration is None:
        return None
    if algorithm not in (Algorithm.LEAST_REQUEST, Algorithm.ROUND_ROBIN):
        path = spec.at("warmup" if spec.warmup else "warmupDurationSecs")
        hint = "remove this, or set simple to one of those"
        report.add(Code.NO_EFFECT, path, "endpoints warm up only under LEAST_REQUEST and ROUND_ROBIN", hint)
        return None
    return Warmup(written.duration, written.aggression, written.minimum_percent)


def load_balancer(spec: LoadBalancerSpec, report: Report) -> LoadBalancer:
    balancer = _algorithm(spec, report)
    report_overridden(
        spec, report, zoneAwareLbSetting=spec.zone_aware_lb_setting, localityLbSetting=spec.locality_lb_setting
    )
    written = spec.zone_aware_lb_setting or spec.locality_lb_setting
    locality = locality_policy(written, report) if written else LocalityPolicy()
    if written and balancer.utilization and locality.weighs_localities:
        message = "under backendUtilization, load decides the share of each locality that is in use"
        report.add(
            Code.NO_EFFECT, written.where, message, "remove the shares, or use simple in place of backendUtilization"
        )
    return replace(balancer, warmup=_warmup(spec, balancer.algorithm, report), locality=locality)
