"""Groups a cluster's endpoints by how much a proxy in a given place should prefer them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Generic, TypeVar

from msgspec.structs import replace

from controlplane.config.keys import NAMESPACE
from controlplane.config.kubernetes.namespace import Namespace
from controlplane.config.kubernetes.service import Service
from controlplane.config.kubernetes.traffic_distribution import TrafficDistribution
from controlplane.incremental import Database, Index, query
from controlplane.model.cluster import LOCALITY_LABELS, Cluster, Endpoint, EndpointGroup, Locality, LocalityPolicy
from controlplane.model.value import Labels, Value
from controlplane.translate.registry.endpoints import Backend, place_of
from controlplane.translate.tables import NAMESPACES, SERVICE_ENTRIES, SERVICES

E = TypeVar("E")
_Place = Mapping[str, str]
_Ranked = list[tuple[tuple[int, ...], EndpointGroup[E]]]

_LAST_PRIORITY = 127  # Envoy's limit.
_SOCKET, _FORM, _WEIGHT = attrgetter("socket"), attrgetter("form"), attrgetter("endpoint.weight")


def _distributed_by(written: Iterable[Service | Namespace]) -> list[tuple[None, tuple[str, ...]]]:
    return [(None, own.distribution.labels) for own in written if own.distribution]


_DISTRIBUTED = (
    Index(SERVICES, lambda service: _distributed_by([service])),
    Index(SERVICE_ENTRIES, lambda entry: _distributed_by(entry.services[:1])),
    Index(NAMESPACES, lambda namespace: _distributed_by([namespace])),
)


class Site(Value, frozen=True, order=True):
    """All that an endpoint's rank depends on: its locality, and the labels that failoverPriority compares."""

    locality: Locality
    labels: tuple[tuple[str, str], ...] = ()


class Member(Value, Generic[E], frozen=True):
    """An endpoint, and the `form` in which a group lists it. `socket` sorts by address and then by port."""

    socket: str
    endpoint: Endpoint
    form: E


class Members(Value, Generic[E], frozen=True):
    """Members in the order of their sockets, with what groups are made of."""

    each: list[Member[E]]
    forms: tuple[E, ...]
    weight: int

    @property
    def sockets(self) -> list[str]:
        return list(map(_SOCKET, self.each))


def gathered(members: Iterable[Member[E]]) -> Members[E]:
    each = sorted(members, key=_SOCKET)
    return Members(each, tuple(map(_FORM, each)), sum(map(_WEIGHT, each)))


@query
def _namespace_distribution(db: Database, namespace: str) -> TrafficDistribution | None:
    found = db.get(NAMESPACES, NAMESPACE.key("", namespace))
    return found.distribution if found else None


@query
def distributed_labels(db: Database) -> frozenset[str]:
    """All that some traffic distribution compares."""
    return frozenset[str]().union(*(labels for index in _DISTRIBUTED for labels in db.find(index, None)))


def distribution_of(db: Database, service: Service) -> TrafficDistribution | None:
    """The Service's own, or else its namespace's."""
    found = service.distribution or _namespace_distribution(db, service.meta.namespace)
    return found if found and found.labels else None


def site_of(backend: Backend, compared: tuple[str, ...]) -> Site:
    locality = backend.endpoint.locality
    if not compared:
        return Site(locality)
    place = place_of(backend.workload, locality, backend.node)
    return Site(locality, tuple([(name, place[name]) for name in compared if name in place]))


def compared_labels(cluster: Cluster) -> tuple[str, ...]:
    priority = cluster.balancer.locality.priority
    return tuple(entry.partition("=")[0] for entry in priority) if priority and depends_on_place(cluster) else ()


def depends_on_place(cluster: Cluster) -> bool:
    """As in Istio, a rule's failover needs outlier detection, which is what finds a locality unhealthy."""
    policy = cluster.balancer.locality
    return (
        policy.weighs_localities or policy.origin == "service" or (policy.is_enabled and cluster.outliers is not None)
    )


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


def _sharing(groups: list[EndpointGroup[E]], percent: float) -> list[EndpointGroup[E]]:
    total = sum(group.weight for group in groups)
    return [replace(group, weight=math.ceil(percent * 1000 * group.weight / total)) for group in groups]


def _distributed(policy: LocalityPolicy, here: Locality, ranked: _Ranked[E]) -> _Ranked[E]:
    """A locality that is given no share gets no traffic. One that several patterns cover goes by the most exact."""
    shares = next((shares for origin, shares in policy.shares if origin.covers(here)), None)
    if shares is None:
        return ranked
    left, result = [group for _, group in ranked], []
    for pattern, percent in sorted(shares, key=lambda share: sum(part in ("", "*") for part in share[0].parts)):
        result += _sharing([group for group in left if pattern.covers(group.locality)], percent)
        left = [group for group in left if not pattern.covers(group.locality)]
    return [((), group) for group in result if group.weight]


def _zone_aware(size: int, here: Locality, ranked: _Ranked[E]) -> _Ranked[E]:
    """Envoy's method, taking callers to be spread evenly: a zone keeps what it can serve, and the rest spills over."""
    best = min((rank for rank, _ in ranked), default=())
    nearest = [group for rank, group in ranked if rank == best]
    zones: dict[tuple[str, str], list[EndpointGroup[E]]] = defaultdict(list)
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


def _group(locality: Locality, of_sites: list[Members[E]]) -> EndpointGroup[E]:
    members = of_sites[0] if len(of_sites) == 1 else gathered(itertools.chain(*(site.each for site in of_sites)))
    return EndpointGroup(locality, members.forms, members.weight)


def endpoint_groups(cluster: Cluster, place: Labels, sites: Mapping[Site, Members[E]]) -> tuple[EndpointGroup[E], ...]:
    if not depends_on_place(cluster):
        return tuple([_group(site.locality, [sites[site]]) for site in sorted(sites)])
    policy, own = cluster.balancer.locality, dict(place)
    here = Locality(*(own.get(name, "") for name in LOCALITY_LABELS))
    filed = defaultdict(list)
    for site, members in sites.items():
        filed[_rank(policy, own, here, dict(site.labels), site.locality), site.locality].append(members)
    ranked = [(rank, _group(locality, of_sites)) for (rank, locality), of_sites in filed.items()]
    if policy.shares:
        ranked = _distributed(policy, here, ranked)
    elif policy.zone_aware_size is not None:
        ranked = _zone_aware(policy.zone_aware_size, here, ranked)
    ranks = sorted({rank for rank, _ in ranked})[: _LAST_PRIORITY + 1]  # Envoy wants priorities without gaps.
    groups = (replace(group, priority=ranks.index(rank)) for rank, group in ranked if rank in ranks)
    return tuple(sorted(groups, key=lambda group: (group.priority, group.locality)))
