"""Compares what every proxy is sent, and the Ingresses that no such proxy serves.

Proxies share layers of resources, and each pair of layers is compared once.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from controlplane.config.keys import ObjectKey
from controlplane.model import words
from controlplane.model.balancer import Balancer, BalancerRoute, ProviderName
from controlplane.render.buckets import REQUEST_LIMIT
from controlplane.xds.resources import (
    CDS,
    ECDS,
    EDS,
    LDS,
    RDS,
    RTDS,
    SDS,
    Layer,
    Resource,
    ResourceType,
    Snapshot,
    View,
)
from meshctl.tools.diff.auth_policies import auth_policy_changes
from meshctl.tools.diff.clusters import cluster_changes, endpoint_changes, pod_address_changes
from meshctl.tools.diff.listeners import ListenerChanges
from meshctl.tools.diff.rate_limits import rate_limit_changes
from meshctl.tools.diff.result import ConfigChange, Drain, Implied, Topic, WorkloadNames
from meshctl.tools.diff.routes import RouteChanges
from meshctl.tools.diff.snapshots import Names, ProxySnapshot
from meshctl.tools.diff.telemetry import runtime_changes

Proxies = int  # A bit for each.
_Pair = tuple[ResourceType, Resource | None, Resource | None]
_Comparer = Callable[[Resource | None, Resource | None], Iterable[ConfigChange | Implied | Drain]]
_OF_FILTERS = (auth_policy_changes, rate_limit_changes, pod_address_changes)


def compare_proxies(names: Names, pods: list[ObjectKey]) -> tuple[dict[ConfigChange, Proxies], dict[Drain, Proxies]]:
    """The bits stand for `pods`, in their order."""
    changes = defaultdict[ConfigChange, Proxies](int)
    drains = defaultdict[Drain, Proxies](int)
    implied = defaultdict[Implied, Proxies](int)
    layers, pairs = defaultdict[tuple[ResourceType, Layer, Layer], Proxies](int), defaultdict[_Pair, Proxies](int)
    for position, pod in enumerate(pods):
        old, new, bit = names.before.members.get(pod), names.after.members.get(pod), 1 << position
        if not (old and new and old.is_gateway == new.is_gateway):
            changes[ConfigChange(Topic.PROXY, "", "proxy", _role(old), _role(new), is_own=True)] |= bit
            if (old and new) or not ((either := old or new) and either.is_managed):
                continue
            old, new = old or either.emptied(), new or either.emptied()
        if old.is_gateway:
            for pair in _gateway_pairs(old.snapshot, new.snapshot):
                pairs[pair] |= bit
            for change in _udp_changes(names, old, new):
                changes[change] |= bit
        else:
            for kind, view in new.snapshot.items():
                for one, other in _changed_layers(old.snapshot[kind], view):
                    layers[kind, one, other] |= bit
    for (kind, one, other), proxies in layers.items():
        for pair in _changed_resources(kind, one, other):
            pairs[pair] |= proxies
    comparers: dict[ResourceType, _Comparer] = {
        CDS: functools.partial(cluster_changes, names),
        EDS: functools.partial(endpoint_changes, names),
        LDS: ListenerChanges(names),
        RDS: RouteChanges(names),
        SDS: _secret_changes,
        RTDS: runtime_changes,
        ECDS: lambda *pair: (change for changes_in in _OF_FILTERS for change in changes_in(names, *pair)),
    }
    for (kind, before, after), proxies in pairs.items():
        for found in comparers[kind](before, after):
            match found:
                case ConfigChange():
                    changes[found] |= proxies
                case Drain():
                    drains[found] |= proxies
                case Implied():
                    implied[found] |= proxies
    told = functools.reduce(operator.or_, changes.values(), 0)
    for (change, cause), proxies in implied.items():
        if unexplained := proxies & ~(changes.get(cause, 0) if cause else told):
            changes[change] |= unexplained
    return changes, drains


def _udp_changes(names: Names, before: ProxySnapshot, after: ProxySnapshot) -> Iterator[ConfigChange]:
    """Envoy is sent only weighted endpoints for UDP, which do not say whose they are."""

    def shares(member: ProxySnapshot, port: int) -> str:
        if port not in member.udp:
            return "no listener"
        return words.percentages([(names.cluster(name), weight) for name, weight in member.udp[port]]) or "no route"

    for port in sorted({*before.udp, *after.udp}):
        if (was := shares(before, port)) != (now := shares(after, port)):
            yield ConfigChange(Topic.ROUTE, f"UDP port {port}", "", was, now, is_own=True)


def _role(member: ProxySnapshot | None) -> str:
    return "none" if member is None else "gateway" if member.is_gateway else "sidecar"


def _changed_layers(before: View, after: View) -> list[tuple[Layer, Layer]]:
    if before == after:
        return []
    if len(before.layers) == len(after.layers) and not any(map(_has_hidden_resources, (before, after))):
        return [(one, other) for one, other in zip(before.layers, after.layers, strict=True) if one is not other]
    names = list(after.changes_since(before))
    return [(Layer(filter(None, before.get_all(names))), Layer(filter(None, after.get_all(names))))]


def _has_hidden_resources(view: View) -> bool:
    return any(_hides(one, other) for one, other in itertools.combinations(view.layers, 2))


def _hides(one: Layer, other: Layer) -> bool:
    return bool(one.hidden) or not one.resources.keys().isdisjoint(other.resources.keys())


def _changed_resources(kind: ResourceType, before: Layer, after: Layer) -> Iterator[_Pair]:
    for name in sorted(after.changes_since(before), key=lambda name: (name not in after.resources, name)):
        old, new = before.resources.get(name), after.resources.get(name)
        is_implied = kind is not ECDS and name.startswith(REQUEST_LIMIT)  # It comes and goes with its limit.
        if (old and old.version) != (new and new.version) and not is_implied:
            yield kind, old, new


def _gateway_pairs(before: Snapshot, after: Snapshot) -> Iterator[_Pair]:
    """A gateway's changed resources, without the clusters that only come or go with their routes."""

    @functools.cache
    def uses() -> list[bytes]:
        both = ((*snapshot[LDS].layers, *snapshot[RDS].layers) for snapshot in (before, after))
        return [
            b"".join(b"".join(one.parts) for layer in layers for one in layer.resources.values()) for layers in both
        ]

    for kind, view in after.items():
        for one, other in _changed_layers(before[kind], view):
            for pair in _changed_resources(kind, one, other):
                lone = pair[1] or pair[2] if kind in (CDS, EDS) and None in pair else None
                if not lone or len({lone.name.encode() in content for content in uses()}) == 1:
                    yield pair


def _secret_changes(before: Resource | None, after: Resource | None) -> Iterator[ConfigChange]:
    """Changes to secrets, by name. Their content is never read."""
    name = (before or after or Resource("", "")).name
    if "#" in name:
        return  # It only names files, and is itself named after the chain or cluster that uses it, which has changed.
    words = "its content changes" if before and after else "is now used" if after else "is no longer used"
    yield ConfigChange(Topic.SECURITY, f"secret {name}", words, is_own=True)


def _target(names: Names, route: BalancerRoute) -> str:
    if route.refusal:
        return "is refused with 503"
    return names.host(route.pool.host, route.pool.port) if route.pool else "answers 503"


def _facts(names: Names, balancer: Balancer | None) -> dict[ConfigChange, str]:
    """Each setting, as a change that has no values yet."""
    if balancer is None:
        return {}
    facts = {ConfigChange(Topic.PROXY, "", "provider", is_own=True): balancer.provider.value}
    for route in balancer.routes:
        host, match = route.host or "other hosts", words.request_match(route.path.as_request_match)
        facts[ConfigChange(Topic.ROUTE, host, "", rule=match, is_own=True)] = _target(names, route)
    for host in sorted(set(balancer.hosts) - {"", *(own.host for own in balancer.routes)}):
        facts[ConfigChange(Topic.ROUTE, host, "host", is_own=True)] = "without paths"
    if balancer.fallback:
        facts[ConfigChange(Topic.ROUTE, "", "default backend", is_own=True)] = _target(names, balancer.fallback)
    for certificate in balancer.certificates:
        for host in certificate.hosts or ("other hosts",):
            facts.setdefault(ConfigChange(Topic.SECURITY, host, "certificate", is_own=True), certificate.secret)
    return facts


def _changes(names: Names, before: Balancer | None, after: Balancer | None) -> Iterator[ConfigChange]:
    old, new = _facts(names, before), _facts(names, after)
    for setting in old | new:
        if old.get(setting) != new.get(setting):
            yield setting._replace(before=old.get(setting, "none"), after=new.get(setting, "none"))
    if before and after:
        keys = {certificate.secret: certificate.key_pair for certificate in before.certificates}
        for certificate in after.certificates:
            if keys.get(certificate.secret, certificate.key_pair) != certificate.key_pair:
                yield ConfigChange(Topic.SECURITY, f"secret {certificate.secret}", "its content changes", is_own=True)


def ingress_changes(names: Names) -> dict[ConfigChange, WorkloadNames]:
    before, after = names.before, names.after
    shown = {ProviderName.GATEWAY} if before.has_ingress_gateway and after.has_ingress_gateway else set()
    found: dict[ConfigChange, dict[ObjectKey, None]] = {}
    for key in sorted(before.ingresses | after.ingresses):
        pair = before.ingresses.get(key), after.ingresses.get(key)
        if any(balancer and balancer.provider not in shown for balancer in pair):
            for change in _changes(names, *pair):
                found.setdefault(change, {})[key] = None
    return {change: tuple(f"{key.namespace}/ingress/{key.name}" for key in keys) for change, keys in found.items()}
