"""Reading a proxy's admin API: at an address, in a pod of the demo or of a cluster, or from a saved dump."""

import http.client
import socket
from collections.abc import Callable
from dataclasses import dataclass

from controlplane.kube.access import kubeconfig_files
from controlplane.ports import PROXY_ADMIN
from meshctl import defaults, kube
from meshctl.addresses import HostPort
from meshctl.arguments import PodArgument, read_file_argument
from meshctl.client.demo import DemoPod, running_demo
from meshctl.errors import CommandError
from meshctl.inspect.dump import ConfigDump
from meshctl.install.objects import installed_namespace, list_all
from meshctl.output.terminal import tell

TIMEOUT_SECONDS = 30.0
# Takes a path of the admin API. A saved dump answers every path with all that it has.
DumpSource = Callable[[str], ConfigDump]


def admin_request(connected: socket.socket, method: str, path: str, where: str, token: str = "") -> bytes:
    """One request to the admin API, on the caller's connection, so no HTTP_PROXY or redirect can send it elsewhere."""
    connected.settimeout(TIMEOUT_SECONDS)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = connected
    try:
        connection.request(method, path, headers={"authorization": f"Bearer {token}"} if token else {})
        with connection.getresponse() as response:
            if response.status == http.HTTPStatus.UNAUTHORIZED:
                raise CommandError(f"{where} wants a token, as a node's Envoy does: name it as node/NAME")
            if response.status != http.HTTPStatus.OK:
                answer = f"{response.status} {response.reason}"
                raise CommandError(f"{where} answered {answer} to {method} {path}: is that Envoy's admin port?")
            return response.read()
    except TimeoutError:
        raise CommandError(f"{where} did not answer within {TIMEOUT_SECONDS:g} s") from None
    except (OSError, http.client.IncompleteRead):
        raise CommandError(f"{where} closed the connection without a full answer") from None
    except http.client.HTTPException:
        raise CommandError(f"{where} does not speak HTTP: is that Envoy's admin port?") from None


@dataclass(frozen=True)
class EnvoyAdmin:
    """A running proxy's admin API."""

    where: str
    request: Callable[[str, str], bytes]  # Takes a method and a path.
    is_in_cluster: bool = False

    def __call__(self, path: str) -> ConfigDump:
        return ConfigDump(self.request("GET", path), f"the answer of {self.where}")

    def post(self, path: str) -> str:
        return self.request("POST", path).decode(errors="replace")


def from_file(name: str) -> DumpSource:
    dump = ConfigDump(*read_file_argument(name))
    return lambda path: dump


def from_address(address: HostPort) -> EnvoyAdmin:
    def request(method: str, path: str) -> bytes:
        try:
            connected = socket.create_connection(address, TIMEOUT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise CommandError(f"cannot reach {address}: {getattr(error, 'strerror', None) or error}") from None
        with connected:
            return admin_request(connected, method, path, str(address))

    return EnvoyAdmin(str(address), request)


def from_pod(target: PodArgument, kubeconfig: str | None, context: str | None, port: int) -> EnvoyAdmin:
    demo = running_demo() if kubeconfig is None and context is None else None
    if demo is None:
        return _from_cluster(target, kubeconfig, context, port)
    has_cluster = bool(kubeconfig_files(None))
    if pod := next((pod for pod in demo.pods if _is_target(pod, target)), None):
        if port != PROXY_ADMIN:
            raise CommandError(f"--proxy-admin-port does not apply to the demo, whose proxies use {PROXY_ADMIN}")
        if has_cluster:
            tell("note", f"this is the demo's {pod.name}; give --context to ask a cluster")
        return from_address(pod.admin)
    if has_cluster:
        return _from_cluster(target, kubeconfig, context, port)
    place = f" in namespace {target.namespace}" if target.namespace else ""
    pods = ", ".join(f"{pod.name}.{pod.namespace}" for pod in demo.pods)
    raise CommandError(f"the demo has no {target.kind} {target.name}{place}; its pods are {pods}")


def _is_target(pod: DemoPod, target: PodArgument) -> bool:
    return f"{target.kind}/{target.name}" in pod.spellings() and target.namespace in (None, pod.namespace)


def _from_cluster(target: PodArgument, kubeconfig: str | None, context: str | None, port: int) -> EnvoyAdmin:
    cluster = kube.KubeCluster(kubeconfig, context)
    if target.kind == "node":
        return from_running_pod(cluster, _proxy_of_node(cluster, target.name), port)
    place = target.name, target.namespace or cluster.default_namespace
    pod = cluster.running_pod(*place) if target.kind == "pod" else cluster.running_pod_of(target.kind, *place)
    return from_running_pod(cluster, pod, port)


def _proxy_of_node(cluster: kube.KubeCluster, name: str) -> kube.PodRef:
    namespace = installed_namespace(cluster) or defaults.NAMESPACE
    selectors = {"labelSelector": f"{defaults.PROXY_LABEL}=node", "fieldSelector": f"spec.nodeName={name}"}
    if pod := next(filter(kube.is_running, list_all(cluster, "Pod", namespace, **selectors)), None):
        return kube.PodRef.of(pod)
    raise CommandError(f"no node {name} has a running proxy; `meshctl install --with node` gives each node one")


def from_running_pod(cluster: kube.KubeCluster, pod: kube.PodRef, port: int) -> EnvoyAdmin:
    where, token = f"port {port} of pod {pod}", pod.admin_token

    def request(method: str, path: str) -> bytes:
        try:
            with cluster.port_forward(pod, port) as connected:
                return admin_request(connected, method, path, where, token)
        except kube.PortClosedError as error:
            raise CommandError(f"{error}: it runs no Envoy, or --proxy-admin-port must name another port") from None

    return EnvoyAdmin(where, request, is_in_cluster=True)
