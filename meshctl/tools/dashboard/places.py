"""Where clusters and pods are in the graph, and each host's subsets with their endpoints and TLS."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.services import hosts_of_pod, narrowest_subset, sent_endpoints
from controlplane.incremental import Database
from controlplane.injection.pod import workload_name
from controlplane.model.cluster import Cluster, DiscoveryType, Endpoint, MeshTls, OriginatedTls
from controlplane.model.names import ANY_ENDPOINT
from controlplane.model.proxy import Proxy, Scope
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import map_at


class Place(NamedTuple):
    """A node, or one subset in it. A host is its own node's id; no host has the slash that a workload's id has."""

    node: str
    subset: str = ""


class GraphPod(NamedTuple):
    pod: Pod
    workload: str
    proxy: Proxy | None
    place: Place


def place_of_cluster(cluster: str) -> Place:
    match cluster.split("|"):
        case ["outbound", _, subset, host]:
            return Place(host, "" if subset == ANY_ENDPOINT else subset)
    return Place(cluster)


def graph_pods(mesh: CompiledMesh) -> list[GraphPod]:
    found = []
    for pod in mesh.pods:
        owner = mesh.inputs.written.owners.get(pod.key)
        workload = owner.name if owner else workload_name(map_at(mesh.raw(pod.key), "metadata"))
        found.append(GraphPod(pod, workload, mesh.proxy_of(pod), _place_of_pod(mesh, pod, workload)))
    return found


def _place_of_pod(mesh: CompiledMesh, pod: Pod, workload: str) -> Place:
    """The oldest Service that selects the pod, and there the narrowest subset."""
    if hosts := hosts_of_pod(mesh.db, pod):
        return Place(hosts[0], narrowest_subset(mesh.db, pod, hosts[0]))
    return Place(f"{pod.key.namespace}/{workload}")


class SubsetTls(StrEnum):
    MUTUAL = "mutual"
    OWN = "own"  # With the user's certificates.
    PLAIN = "plain"
    MIXED = "mixed"  # Mutual for some callers, ports or endpoints.
    SOME_OWN = "some_own"
    UNKNOWN = "unknown"  # There is no endpoint to call.


class GraphSubset(NamedTuple):
    """The one with no name is the whole host. `endpoints` is None where DNS or the client picks the address."""

    name: str
    endpoints: int | None
    tls: SubsetTls


def subsets_of(db: Database, host: str, scopes: Iterable[Scope]) -> list[GraphSubset]:
    modes, addresses = defaultdict[str, set[SubsetTls]](set), defaultdict[str, set[str]](set)
    for scope in scopes:
        for cluster, endpoints in sent_endpoints(db, scope, host):
            name = place_of_cluster(cluster.name).subset
            modes[name].update(_modes(cluster, endpoints))
            if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE):
                addresses[name].update(endpoint.address for endpoint in endpoints)
    return [
        GraphSubset(name, len(addresses[name]) if name in addresses else None, _one(used))
        for name, used in modes.items()
    ]


def _modes(cluster: Cluster, endpoints: list[Endpoint]) -> Iterator[SubsetTls]:
    if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE) and not endpoints:
        return
    match cluster.tls:
        case MeshTls(is_per_endpoint=True):
            yield from (SubsetTls.MUTUAL if endpoint.has_mutual_tls else SubsetTls.PLAIN for endpoint in endpoints)
        case MeshTls(plaintext_to=plain):
            yield from (SubsetTls.MUTUAL, *([SubsetTls.PLAIN] if plain else []))
        case OriginatedTls():
            yield SubsetTls.OWN
        case None:
            yield SubsetTls.PLAIN


def _one(modes: set[SubsetTls]) -> SubsetTls:
    if len(modes) > 1:
        return SubsetTls.MIXED if SubsetTls.MUTUAL in modes else SubsetTls.SOME_OWN
    return next(iter(modes), SubsetTls.UNKNOWN)
