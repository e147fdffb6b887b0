"""Where clusters and pods are in the graph."""

from typing import NamedTuple

from controlplane.config.kubernetes.pod import Pod
from controlplane.injection.pod import workload_name
from controlplane.model.proxy import Proxy
from controlplane.translate.proxies.clusters import ANY_ENDPOINT, service_clusters
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.registry.workloads import services_selecting
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import map_at


class Place(NamedTuple):
    """A node, or one subset in it. A host is its own node's id; no host has the slash that a workload's id has."""

    node: str
    subset: str = ""


class Resident(NamedTuple):
    pod: Pod
    workload: str
    proxy: Proxy | None
    place: Place


def place_of_cluster(cluster: str) -> Place:
    match cluster.split("|"):
        case ["outbound", _, subset, host]:
            return Place(host, "" if subset == ANY_ENDPOINT else subset)
    return Place(cluster)


def residents(mesh: CompiledMesh) -> list[Resident]:
    found = []
    for pod in mesh.pods:
        owner = mesh.world.written.owners.get(pod.key)
        workload = owner.name if owner else workload_name(map_at(mesh.raw(pod.key), "metadata"))
        found.append(Resident(pod, workload, mesh.proxy_of(pod), _place_of_pod(mesh, pod, workload)))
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
