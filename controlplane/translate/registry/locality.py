"""Groups a cluster's endpoints by how much a proxy in a given place should prefer them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from controlplane.config.istio.service_entry import WorkloadEntry
from controlplane.config.kubernetes.pod import Pod
from controlplane.model.cluster import LOCALITY_LABELS, Cluster, Endpoint, EndpointGroup, Locality, LocalityPolicy
from controlplane.model.value import Labels

_Place = Mapping[str, str]
_Ranked = list[tuple[tuple[int, ...], EndpointGroup]]

_LAST_PRIORITY = 127  # Envoy's limit.
_MAX_TOTAL_WEIGHT = 10**6  # A hash ring grows with the ratio of its weights.


def place_of(workload: Pod | WorkloadEntry | None, locality: Locality) -> dict[str, str]:
    """The labels that failoverPriority can compare."""
    node = workload.node if isinstance(workload, Pod) else ""
    known = zip((*LOCALITY_LABELS, "kubernetes.io/hostname"), (*locality.parts, node), strict=True)
    return dict(workload.labels if workload else ()) | {name: value for name, value in known if value}


def depends_on_place(cluster: Cluster) -> bool:
    """As in Istio, there is no failover without outlier detection, which is what finds a locality unhealthy."""
    policy = cluster.balancer.locality
    return policy.weighs_localities or (policy.is_enabled and cluster.outliers is not None)


def _labels_rank(policy: LocalityPolicy, own: _Place, theirs: _Place) -> int:
    for position, entry in enumerate(policy.priority):
        name, has_value, value = entry.partition("=")
        if theirs.get(name, "") != (value if has_value else own.get(name, "")):
            return len(policy.priority) - position
    return 0


def _distance(policy: LocalityPolicy, own: Locality, theirs: Locality) -> int:
    if own.region != theirs.region:
        fallback = next((to for origin, to in policy.failover if origin == own.region), theirs.region)
        return 3 if fallback == theirs.region else 4
    if policy.zone_aware_size is not None:
        return 0
    return 2 if own.zone != theirs.zone else int(own != theirs)


def _rank(policy: LocalityPolicy, own: _Place, here: Locality, theirs: _Place, there: Locality) -> tuple[int, ...]:
    if policy.shares:
        return ()
    by_labels_alone = policy.priority and not policy.failover and policy.zone_aware_size is None
    return _labels_rank(policy, own, theirs), 0 if by_labels_alone else _distance(policy, here, there)


def _sharing(groups: list[EndpointGroup], percent: float) -> list[EndpointGroup]:
    total = sum(group.weight for group in groups)
    return [replace(group, weight=math.ceil(percent * 1000 * group.weight / total)) for group in groups]


def _distributed(policy: LocalityPolicy, here: Locality, ranked: _Ranked) -> _Ranked:
    """A locality that is given no share gets no traffic. One that several patterns cover goes by the most exact."""
    shares = next((shares for origin, shares in policy.shares if origin.covers(here)), None)
    if shares is None:
        return ranked
    left, result = [group for _, group in ranked], []
    for pattern, percent in sorted(shares, key=lambda share: sum(part in ("", "*") for part in share[0].parts)):
        result += _sharing([group for group in left if pattern.covers(group.locality)], percent)
        left = [group for group in left if not pattern.covers(group.locality)]
    return [((), group) for group in result if group.weight]


def _zone_aware(size: int, here: Locality, ranked: _Ranked) -> _Ranked:
    """Envoy's method, taking callers to be spread evenly: a zone keeps what it can serve, and the rest spills over."""
    best = min((rank for rank, _ in ranked), default=())
    nearest = [group for rank, group in ranked if rank == best]
    zones: dict[tuple[str, str], list[EndpointGroup]] = defaultdict(list)
    for group in nearest:
        zones[group.locality.region, group.locality.zone].append(group)
    own, total = (here.region, here.zone), sum(group.weight for group in nearest)
    if own not in zones or sum(len(group.endpoints) for group in nearest) < size:
        return ranked
    spare = {zone: sum(group.weight for group in groups) * len(zones) - total for zone, groups in zones.items()}
    spilt, room = max(0, -spare[own]) / total, sum(surplus for surplus in spare.values() if surplus > 0)
    result = [(rank, group) for rank, group in ranked if rank != best]
    for zone, groups in zones.items():
        share = 1 - spilt if zone == own else spilt * max(0, spare[zone]) / (room or 1)
        # A zone with no share is the first to fail over to.
        result += [(best if share else (*best, 1), group) for group in _sharing(groups, 100 * share or 100)]
    return result


def endpoint_groups(
    cluster: Cluster, place: Labels, members: Sequence[tuple[Endpoint, Pod | WorkloadEntry | None]]
) -> tuple[EndpointGroup, ...]:
    policy, own, is_placed = cluster.balancer.locality, dict(place), depends_on_place(cluster)
    here = Locality(*(own.get(name, "") for name in LOCALITY_LABELS))
    total = sum(endpoint.weight for endpoint, _ in members)
    filed: dict[tuple[tuple[int, ...], Locality], list[Endpoint]] = defaultdict(list)
    for endpoint, workload in members:
        there = endpoint.locality
        rank = _rank(policy, own, here, place_of(workload, there), there) if is_placed else ()
        weight = endpoint.weight if total <= _MAX_TOTAL_WEIGHT else endpoint.weight * _MAX_TOTAL_WEIGHT // total or 1
        filed[rank, there].append(replace(endpoint, weight=weight))
    ranked: _Ranked = [
        (rank, EndpointGroup(locality, tuple(endpoints), sum(endpoint.weight for endpoint in endpoints)))
        for (rank, locality), endpoints in filed.items()
    ]
    if is_placed and policy.shares:
        ranked = _distributed(policy, here, ranked)
    elif is_placed and policy.zone_aware_size is not None:
        ranked = _zone_aware(policy.zone_aware_size, here, ranked)
    ranks = sorted({rank for rank, _ in ranked})[: _LAST_PRIORITY + 1]  # Envoy wants priorities without gaps.
    groups = (replace(group, priority=ranks.index(rank)) for rank, group in ranked if rank in ranks)
    return tuple(sorted(groups, key=lambda group: (group.priority, group.locality)))
