"""Each replica knows only its own proxies, and tells only its own loopback, so each is asked by port-forward."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from controlplane import ports
from meshctl.errors import CommandError
from meshctl.install import defaults
from meshctl.install.introspection import NoAnswerError
from meshctl.install.objects import list_all
from meshctl.install.relay import grpc_target
from meshctl.kube import Cluster, Object, Pod, RefusedError, is_running, pod_state

T = TypeVar("T")


class Answer(NamedTuple, Generic[T]):
    replica: str
    proxies: list[T]
    problem: str = ""


def find_replicas(cluster: Cluster, namespace: str = "") -> list[Object]:
    """The control plane's pods that have not ended, in one namespace or in all."""
    try:
        pods = list_all(cluster, "Pod", namespace, labelSelector=f"app.kubernetes.io/name={defaults.NAME}")
    except RefusedError:
        if namespace:
            raise
        return find_replicas(cluster, defaults.NAMESPACE)  # For a user whose rights end at that namespace.
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def ask(cluster: Cluster, replicas: list[Object], question: Callable[[str], list[T]]) -> list[Answer[T]]:
    """The question is given a gRPC target."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda replica: _ask_one(cluster, replica, question), replicas))


def _ask_one(cluster: Cluster, replica: Object, question: Callable[[str], list[T]]) -> Answer[T]:
    pod = Pod(replica["metadata"]["name"], replica["metadata"]["namespace"])
    if not is_running(replica):
        return Answer(str(pod), [], f"it is {pod_state(replica)}")
    try:
        with cluster.port_forward(pod, ports.XDS_PLAINTEXT) as connection, grpc_target(connection) as target:
            return Answer(str(pod), question(target))
    except (CommandError, OSError) as error:
        problem = f"its API gave no answer ({error})" if isinstance(error, NoAnswerError) else str(error)
        return Answer(str(pod), [], "it is shutting down" if "deletionTimestamp" in replica["metadata"] else problem)
