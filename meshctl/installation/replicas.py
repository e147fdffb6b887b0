"""Each replica knows only its own proxies, and tells only its own loopback, so each is asked by port-forward."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from controlplane import ports
from controlplane.api.introspection_pb2 import Proxy
from meshctl.errors import CommandError
from meshctl.installation import defaults
from meshctl.installation.introspection import NoAnswerError, list_proxies
from meshctl.installation.objects import list_all
from meshctl.installation.relay import grpc_target
from meshctl.kube import Cluster, Object, Pod, RefusedError, is_running, pod_state


class Answer(NamedTuple):
    replica: str
    proxies: list[Proxy]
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


def ask(cluster: Cluster, replicas: list[Object], namespace: str = "") -> list[Answer]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda replica: _ask_one(cluster, replica, namespace), replicas))


def _ask_one(cluster: Cluster, replica: Object, namespace: str) -> Answer:
    pod = Pod(replica["metadata"]["name"], replica["metadata"]["namespace"])
    if not is_running(replica):
        return Answer(str(pod), [], f"it is {pod_state(replica)}")
    try:
        with cluster.port_forward(pod, ports.XDS_PLAINTEXT) as connection, grpc_target(connection) as target:
            return Answer(str(pod), list_proxies(target, namespace))
    except (CommandError, OSError) as error:
        problem = f"its API gave no answer ({error})" if isinstance(error, NoAnswerError) else str(error)
        return Answer(str(pod), [], "it is shutting down" if "deletionTimestamp" in replica["metadata"] else problem)
