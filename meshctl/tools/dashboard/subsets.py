"""A host's subsets as its callers are sent them: how many endpoints each has, and how calls to it are encrypted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from controlplane.incremental import Database
from controlplane.model.cluster import Cluster, DiscoveryType, MeshTls, OriginatedTls
from controlplane.model.endpoint import Endpoint
from controlplane.model.scope import Scope
from controlplane.translate.proxies.upstreams import host_clusters, host_endpoints
from meshctl.tools.dashboard.places import place_of_cluster


class Tls(StrEnum):
    MUTUAL = "mutual"
    OWN = "own"  # With the user's certificates.
    PLAIN = "plain"
    MIXED = "mixed"  # Mutual for some callers, ports or endpoints.
    SOME_OWN = "some_own"
    UNKNOWN = "unknown"  # There is no endpoint to call.


class Subset(NamedTuple):
    """The one with no name is the whole host. `endpoints` is None where DNS or the client picks the address."""

    name: str
    endpoints: int | None
    tls: Tls


def subsets_of(db: Database, host: str, scopes: Iterable[Scope]) -> list[Subset]:
    modes, addresses = defaultdict[str, set[Tls]](set), defaultdict[str, set[str]](set)
    for scope in scopes:
        groups = host_endpoints(db, scope, host)
        for cluster in host_clusters(db, scope, host):
            name = place_of_cluster(cluster.name).subset
            endpoints = [each for group in groups.get(cluster.name, cluster.names) for each in group.endpoints]
            modes[name].update(_modes(cluster, endpoints))
            if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE):
                addresses[name].update(each.address for each in endpoints)
    return [
        Subset(name, len(addresses[name]) if name in addresses else None, _one(each)) for name, each in modes.items()
    ]


def _modes(cluster: Cluster, endpoints: list[Endpoint]) -> Iterator[Tls]:
    if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE) and not endpoints:
        return
    match cluster.tls:
        case MeshTls(is_per_endpoint=True):
            yield from (Tls.MUTUAL if each.has_mutual_tls else Tls.PLAIN for each in endpoints)
        case MeshTls(plaintext_to=plain):
            yield from (Tls.MUTUAL, *([Tls.PLAIN] if plain else []))
        case OriginatedTls():
            yield Tls.OWN
        case None:
            yield Tls.PLAIN


def _one(modes: set[Tls]) -> Tls:
    if len(modes) > 1:
        return Tls.MIXED if Tls.MUTUAL in modes else Tls.SOME_OWN
    return next(iter(modes), Tls.UNKNOWN)
