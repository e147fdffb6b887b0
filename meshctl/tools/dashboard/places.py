"""Where clusters and pods are in the graph, and each host's subsets with their endpoints and TLS."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database
from controlplane.injection.pod import workload_name
from controlplane.model.cluster import Cluster, DiscoveryType, MeshTls, OriginatedTls
from controlplane.model.endpoint import Endpoint
from controlplane.model.names import ANY_ENDPOINT
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.proxies.upstreams import host_clusters, host_endpoints
from controlplane.translate.registry.workloads import services_selecting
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
    """A pod lives in the oldest Service that selects it, and there in the narrowest subset."""
    db, namespace = mesh.db, pod.key.namespace
    services = services_selecting(db, namespace, pod.labels)
    if not services:
        return Place(f"{namespace}/{workload}")
    host = min(services, key=lambda service: service.is_headless).host
    clusters = service_clusters(db, namespace_scope(db, namespace), host).values()
    holding = [each for each in clusters if each.labels and each.labels <= pod.labels]
    return place_of_cluster(max(holding, key=lambda each: len(each.labels)).cluster.name) if holding else Place(host)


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
        groups = host_endpoints(db, scope, host)
        for cluster in host_clusters(db, scope, host):
            name = place_of_cluster(cluster.name).subset
            endpoints = [each for group in groups.get(cluster.name, cluster.names) for each in group.endpoints]
            modes[name].update(_modes(cluster, endpoints))
            if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE):
                addresses[name].update(each.address for each in endpoints)
    return [
        GraphSubset(name, len(addresses[name]) if name in addresses else None, _one(each))
        for name, each in modes.items()
    ]


def _modes(cluster: Cluster, endpoints: list[Endpoint]) -> Iterator[SubsetTls]:
    if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE) and not endpoints:
        return
    match cluster.tls:
        case MeshTls(is_per_endpoint=True):
            yield from (SubsetTls.MUTUAL if each.has_mutual_tls else SubsetTls.PLAIN for each in endpoints)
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
