"""What runs in a mesh: the versions that replicas and proxies report, and the images that their pods name."""

from collections import Counter
from typing import NamedTuple

from controlplane.api.introspection_pb2 import ListProxiesResponse
from controlplane.injection.containers import INIT_CONTAINER, PROXY_CONTAINER
from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.client.control_plane import ReplicaAnswer, ask_replicas, proxies_and_version
from meshctl.install.objects import find_replicas, list_all
from meshctl.kube import ForbiddenError, KubeCluster


class Images(NamedTuple):
    """One is empty if there is no such container."""

    meshctl: str
    envoy: str


def proxy_images(pod: Object) -> Images:
    """Those of the proxy in a pod, or in a pod template."""
    return _images(pod, INIT_CONTAINER, PROXY_CONTAINER)


def replica_images(pod: Object) -> Images:
    """Those of a pod of the control plane, or of its template."""
    return _images(pod, defaults.NAME, "envoy")


def _images(pod: Object, *names: str) -> Images:
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    images = {container["name"]: container.get("image", "") for container in containers}
    return Images(*(images.get(name, "") for name in names))


class Replica(NamedTuple):
    """`version` is empty if the replica is too old to report it, or if there is a `problem` in asking it."""

    name: str
    version: str
    image: str
    problem: str


class ProxyGroup(NamedTuple):
    """`image` is meshctl's, which set the proxies up. It is empty if their pods cannot be seen."""

    envoy_version: str
    image: str
    role: str


class Versions(NamedTuple):
    replicas: list[Replica]
    proxies: dict[ProxyGroup, int]


def ask_version(target: str) -> list[ListProxiesResponse]:
    return [proxies_and_version(target)]


def cluster_versions(cluster: KubeCluster) -> Versions:
    replicas = find_replicas(cluster)
    answers = ask_replicas(cluster, replicas, ask_version)
    try:
        pods = list_all(cluster, "Pod", labelSelector=defaults.PROXY_LABEL) if replicas else []
    except ForbiddenError:
        pods = []
    images = {_name(pod): replica_images(pod).meshctl for pod in replicas}
    return versions_in(answers, images | {_name(pod): proxy_images(pod).meshctl for pod in pods})


def _name(pod: Object) -> str:
    return f"{pod['metadata']['name']}.{pod['metadata']['namespace']}"


def versions_in(answers: list[ReplicaAnswer[ListProxiesResponse]], images: dict[str, str]) -> Versions:
    """`images` has meshctl's image for each POD.NAMESPACE."""
    replicas = [
        Replica(name, responses[0].version if responses else "", images.get(name, ""), problem)
        for name, responses, problem in answers
    ]
    streams = (proxy for answer in answers for response in answer.proxies for proxy in response.proxies)
    # A replica that a proxy has left may not have noticed yet.
    newest = {proxy.node_id: proxy for proxy in sorted(streams, key=lambda proxy: proxy.connected_at)}
    groups = Counter(
        ProxyGroup(proxy.envoy_version, images.get(f"{proxy.name}.{proxy.namespace}", ""), proxy.role)
        for proxy in newest.values()
    )
    return Versions(replicas, dict(sorted(groups.items())))
