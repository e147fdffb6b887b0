"""Asking a control plane about its proxies.

Each replica knows only its own proxies, and answers only on its loopback, so each is asked by port-forward.
"""

import contextlib
import itertools
import os
import select
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from controlplane import ports
from controlplane.api import INTROSPECTION
from controlplane.api.introspection_pb2 import (
    GetSentConfigRequest,
    GetSentConfigResponse,
    ListProxiesRequest,
    ListProxiesResponse,
    Proxy,
    SentResource,
)
from controlplane.kube.access import kubeconfig_files
from controlplane.kube.api import Object
from meshctl.addresses import LOOPBACK, HostPort
from meshctl.client.demo import running_demo
from meshctl.errors import CommandError
from meshctl.install.objects import find_replicas
from meshctl.kube import KubeCluster, PodRef, is_running, pod_state

if TYPE_CHECKING:
    import grpc

_TIMEOUT_SECONDS = 10
_CONFIG_TIMEOUT_SECONDS = 60
T = TypeVar("T")


class NoAnswerError(CommandError):
    """A call failed. The text is gRPC's status, such as "unavailable"."""


class SentConfig(NamedTuple):
    proxy: Proxy
    resources: list[SentResource]


@contextlib.contextmanager
def _channel(target: str) -> "Iterator[grpc.Channel]":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(target, options) as channel:
        try:
            yield channel
        except grpc.RpcError as error:
            is_older = error.code() is grpc.StatusCode.UNIMPLEMENTED
            status = error.code().name.lower().replace("_", " ")
            raise NoAnswerError(f"{status}; it may be older than this command" if is_older else status) from None


def list_proxies(target: str, namespace: str = "") -> list[Proxy]:
    return list(proxies_and_version(target, namespace).proxies)


def proxies_and_version(target: str, namespace: str = "") -> ListProxiesResponse:
    with _channel(target) as channel:
        method = f"/{INTROSPECTION}/ListProxies"
        call = channel.unary_unary(method, ListProxiesRequest.SerializeToString, ListProxiesResponse.FromString)
        response: ListProxiesResponse = call(ListProxiesRequest(namespace=namespace), timeout=_TIMEOUT_SECONDS)
    return response


def sent_configs(target: str, node_id: str) -> list[SentConfig]:
    """What was sent to the proxy: one entry, or none if it is not connected there."""
    with _channel(target) as channel:
        method = f"/{INTROSPECTION}/GetSentConfig"
        call = channel.unary_stream(method, GetSentConfigRequest.SerializeToString, GetSentConfigResponse.FromString)
        responses = list(call(GetSentConfigRequest(node_id=node_id), timeout=_CONFIG_TIMEOUT_SECONDS))
    resources = []
    pieces = (piece for response in responses for piece in response.resources)
    for _, (first, *rest) in itertools.groupby(pieces, lambda piece: (piece.type, piece.name)):
        first.content += b"".join(piece.content for piece in rest)
        resources.append(first)
    return [SentConfig(responses[0].proxy, resources)] if responses else []


class ReplicaAnswer(NamedTuple, Generic[T]):
    replica: str
    proxies: list[T]
    problem: str = ""


def ask_control_plane(
    question: Callable[[str], list[T]],
    address: HostPort | None,
    kubeconfig: str | None,
    context: str | None,
    asks_demo: bool = True,
) -> list[ReplicaAnswer[T]]:
    """Asks the first of these that there is: the address, a running demo, the cluster's replicas, this machine."""
    names_cluster, tried = kubeconfig or context, ""
    if not (address or names_cluster) and asks_demo and (demo := running_demo()):
        address = demo.xds
    if not address and (names_cluster or kubeconfig_files(None)):
        cluster = KubeCluster(kubeconfig, context)
        if replicas := find_replicas(cluster):
            return ask_replicas(cluster, replicas, question)
        tried = "the cluster has no meshctl pods, and "
    address = address or HostPort(LOOPBACK, ports.XDS_PLAINTEXT)
    try:
        return [ReplicaAnswer("", question(str(address)))]
    except NoAnswerError as error:
        problem = f"{tried}no meshctl control plane answers at {address} ({error}); see --xds-address"
        raise CommandError(problem) from None


def ask_replicas(
    cluster: KubeCluster, replicas: list[Object], question: Callable[[str], list[T]]
) -> list[ReplicaAnswer[T]]:
    """Calls `question` with a gRPC target for each replica, all at once."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda replica: _ask_one(cluster, replica, question), replicas))


def _ask_one(cluster: KubeCluster, replica: Object, question: Callable[[str], list[T]]) -> ReplicaAnswer[T]:
    pod = PodRef(replica["metadata"]["name"], replica["metadata"]["namespace"])
    if not is_running(replica):
        return ReplicaAnswer(str(pod), [], f"it is {pod_state(replica)}")
    try:
        with cluster.port_forward(pod, ports.XDS_PLAINTEXT) as connection, _grpc_target(connection) as target:
            return ReplicaAnswer(str(pod), question(target))
    except (CommandError, OSError) as error:
        problem = f"its API gave no answer ({error})" if isinstance(error, NoAnswerError) else str(error)
        return ReplicaAnswer(
            str(pod), [], "it is shutting down" if "deletionTimestamp" in replica["metadata"] else problem
        )


@contextlib.contextmanager
def _grpc_target(remote: socket.socket) -> Iterator[str]:
    """A target whose first connection is joined to `remote`. Only this user can reach it.

    gRPC must open its own connection, so an open one is lent to it through a Unix socket.
    """
    stop, stopped = socket.socketpair()
    with stop, stopped, tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/relay")
        listener.listen()
        thread = threading.Thread(target=_relay, args=(listener, remote, stopped), daemon=True)
        thread.start()
        try:
            yield f"unix:{folder}/relay"
        finally:
            stop.close()
            thread.join()


def _relay(listener: socket.socket, remote: socket.socket, stopped: socket.socket) -> None:
    if stopped in select.select([listener, stopped], [], [])[0]:
        return
    with contextlib.suppress(OSError), listener.accept()[0] as local:
        listener.close()  # If gRPC tries again, it must fail at once.
        while stopped not in (readable := select.select([local, remote, stopped], [], [])[0]):
            for source in readable:
                if not (data := source.recv(1 << 16)):
                    return
                (remote if source is local else local).sendall(data)
