"""A Kubernetes cluster as commands use it: failures put in words, finding a running pod, and port-forward."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from controlplane.config.keys import GATEWAY_API
from controlplane.kube.access import load_kubeconfig
from controlplane.kube.api import JSON, ApiError, Object, api_path
from controlplane.kube.blocking import BlockingClient, retried
from meshctl import workloads
from meshctl.defaults import PROXY_LABEL
from meshctl.errors import CommandError

T = TypeVar("T")

TIMEOUT_SECONDS = 20.0
# A WebSocket is opened with GET. From Kubernetes 1.35, the API server asks for `create` as well.
PORT_FORWARD_RIGHTS = "the rights to get and create pods/portforward"


class RefusedError(CommandError):
    """The API server answered, and said no."""


class ForbiddenError(RefusedError):
    """The user lacks the right."""


class PortClosedError(CommandError):
    """The pod is there, but nothing in it listens on the port."""


class PodRef(NamedTuple):
    name: str
    namespace: str
    admin_token: str = ""

    @classmethod
    def of(cls, pod: Object) -> "PodRef":
        """The init container of a node's Envoy ends with the token for its admin API as its message."""
        statuses = pod["status"].get("initContainerStatuses", ())
        ends = (status.get("state", {}).get("terminated", {}) for status in statuses)
        is_nodes = pod["metadata"].get("labels", {}).get(PROXY_LABEL) == "node"
        tokens = (end["message"] for end in ends if is_nodes and re.fullmatch("[0-9a-f]+", end.get("message", "")))
        return cls(pod["metadata"]["name"], pod["metadata"]["namespace"], next(tokens, ""))

    def __str__(self) -> str:
        return f"{self.name}.{self.namespace}"


class KubeCluster:
    """The cluster of a kubeconfig's context. Its methods raise `CommandError`."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._access = load_kubeconfig(kubeconfig, context)
        self._client = BlockingClient(self._access, TIMEOUT_SECONDS)
        self.server, self.default_namespace = self._access.server, self._access.namespace

    def get(self, path: str, what: str) -> Object:
        """Read an object or a list. `what` names it in errors."""
        if (found := self.find(path, what)) is None:
            raise CommandError(f"there is no {what}")
        return found

    def find(self, path: str, what: str) -> Object | None:
        with self._explained(f"read {what}"):
            try:
                return self._client.send("GET", path)
            except ApiError as error:
                if (error.status, error.body.get("reason")) != (404, "NotFound"):
                    raise
        return None

    def has_path(self, path: str, what: str) -> bool:
        with self._explained(f"read {what}"), _unless_missing():
            self._client.send("GET", path)
            return True
        return False

    def items(self, path: str, what: str, **query: str) -> list[Object]:
        listed: list[Object] = self.get(f"{path}?{urlencode(query)}", what)["items"]
        return listed

    def all_items(
        self, path: str, what: str, field_selector: str = "", trim: Callable[[Object], Object] = dict
    ) -> list[Object] | None:
        """A list of any length, page by page, with what `trim` keeps of each item. None if there is no such kind."""
        with self._explained(f"list {what}"), _unless_missing():
            return [trim(item) for item in self._client.list(path, field_selector)]
        return None

    def write(self, method: str, path: str, content: Object, action: str, media_type: str = JSON) -> Object:
        """Send an object or a patch. `action` completes "cannot ..." in errors."""
        with self._explained(action):
            return self._client.send(method, path, content, media_type)

    def delete(self, path: str, what: str) -> bool:
        """Returns whether there was anything to delete."""
        with self._explained(f"delete {what}"), _unless_missing():
            self._client.send("DELETE", path)
            return True
        return False

    def running_pod(self, name: str, namespace: str) -> PodRef:
        pod = self.get(api_path("", "pods", namespace, name), f"pod {name} in namespace {namespace}")
        if not is_running(pod):
            raise CommandError(f"pod {PodRef(name, namespace)} is not running: it is {pod_state(pod)}")
        return PodRef.of(pod)

    def running_pod_of(self, kind: str, name: str, namespace: str) -> PodRef:
        """One pod of a workload or a Service. `kind` is as `workloads.kind_named` gives it."""
        if kind in workloads.GATEWAY_KINDS:
            return self._running_pod_of_gateway(kind, name, namespace)
        what, known = f"{kind} {name} in namespace {namespace}", workloads.KINDS[kind]
        selector = self.get(api_path(known.group, known.plural, namespace, name), what)["spec"].get("selector") or {}
        if kind == "service" and not selector:
            raise CommandError(f"{what} has no selector; name one of its pods")
        wanted = selector.get("matchLabels", {}) if known.group else selector
        labels = ",".join(f"{key}={value}" for key, value in wanted.items())
        listed = self.items(api_path("", "pods", namespace), f"pods of {what}", labelSelector=labels)
        # Workloads' selectors may overlap, so ownership decides.
        own = (pod for pod in listed if kind == "service" or workloads.is_owned_by(pod, kind, name))
        return _best_pod(own, what)

    def _running_pod_of_gateway(self, kind: str, name: str, namespace: str) -> PodRef:
        what = f"gateway {name} in namespace {namespace}"
        for group, _ in workloads.GATEWAY_KINDS[kind]:
            path = api_path(group, "gateways", namespace, version="v1beta1")  # Old and new CRDs of both serve it.
            for gateway in self.all_items(path, "gateways", f"metadata.name={name}") or ():
                spec, is_istios = gateway.get("spec", {}), group != GATEWAY_API
                named = (own.get("value") for own in spec.get("addresses", ()) if own.get("type") == "Hostname")
                if service := next(filter(None, named), None):
                    return self.running_pod_of("service", service.partition(".")[0], namespace)
                wanted = spec.get("selector", {}) if is_istios else {f"{GATEWAY_API}/gateway-name": name}
                labels = ",".join(map("=".join, (*wanted.items(), (PROXY_LABEL, "gateway"))))
                pods = api_path("", "pods", "" if is_istios else namespace)
                return _best_pod(self.items(pods, f"pods of {what}", labelSelector=labels), what)
        raise CommandError(f"there is no {what}")

    @contextlib.contextmanager
    def port_forward(self, pod: PodRef, port: int) -> Iterator[socket.socket]:
        """One connection to a port on the pod's loopback. If using it fails, the kubelet's reason is raised."""
        from kubernetes.stream.ws_client import PortForward

        class QuietPortForward(PortForward):
            # The library's thread would print a traceback if the connection broke, and leave the reader waiting.
            def _proxy(self) -> None:
                with contextlib.closing(self.local_ports[port].python), contextlib.suppress(Exception):
                    super()._proxy()  # type: ignore[no-untyped-call]

        forward: Any = QuietPortForward(self._open_websocket(pod, port), [port])  # type: ignore[no-untyped-call]
        try:
            yield forward.socket(port)
        except (CommandError, OSError):
            if not (reason := forward.error(port)):
                raise
            if "connection refused" in reason.lower():
                raise PortClosedError(f"nothing listens on port {port} of pod {pod}") from None
            raise CommandError(f"cannot forward to port {port} of pod {pod}: {reason.strip()}") from None
        finally:
            forward.close()

    def _open_websocket(self, pod: PodRef, port: int) -> Any:
        from kubernetes.stream.ws_client import V4_CHANNEL_PROTOCOL
        from websocket import WebSocketBadStatusException, WebSocketException, create_connection

        # The library's own way to connect drops the headers that impersonate a user.
        path = api_path("", "pods", pod.namespace, pod.name)
        url = f"ws{self.server.removeprefix('http')}{path}/portforward?ports={port}"
        headers = [*self._access.headers(), ("sec-websocket-protocol", V4_CHANNEL_PROTOCOL)]
        lines = [f"{name}: {value}" for name, value in headers]

        def request() -> Any:
            try:
                opening = in_daemon_thread(lambda: create_connection(url, header=lines, socket=self._client.connect()))
                return opening.result(TIMEOUT_SECONDS)
            except WebSocketBadStatusException as error:
                delay = (error.resp_headers or {}).get("retry-after", "")
                raise ApiError.of(error.status_code, "", error.resp_body, delay) from None
            except WebSocketException as error:
                raise OSError(error) from error

        try:
            with self._explained(f"forward to pod {pod}"):
                return retried(request)
        except ForbiddenError as error:
            raise ForbiddenError(f"{error}; that takes {PORT_FORWARD_RIGHTS}") from None

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """Turns a failed request into a `CommandError`. `action` completes "cannot ..."."""
        try:
            yield
        except ApiError as error:
            raise self._refusal(action, error) from None
        except OSError as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: BaseException) -> CommandError:
        proxy = self._access.proxy
        server = f"the Kubernetes API server at {self.server}{f' through the proxy {proxy}' if proxy else ''}"
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, TimeoutError):
            return CommandError(f"{server} did not answer within {TIMEOUT_SECONDS:g} s")
        return CommandError(f"cannot reach {server}: {getattr(error, 'strerror', None) or error}")

    def _refusal(self, action: str, error: ApiError) -> CommandError:
        if (status := error.status) == 401:
            return CommandError(f"{self.server} does not accept the kubeconfig's credentials")
        unexplained = {200: "is not a Kubernetes API server", 403: "says that it is forbidden"}
        reason = error.body.get("message") or f"{self.server} {unexplained.get(status, f'answered {status}')}"
        return (ForbiddenError if status == 403 else RefusedError)(f"cannot {action}: {reason}")


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def in_daemon_thread(function: Callable[[], T]) -> Future[T]:
    """For a call that may hang, and that in an executor's thread would keep the process from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome


def is_running(pod: Object) -> bool:
    # A native sidecar that waits for its configuration keeps the pod Pending, just when one wants to look at it.
    starting = any("running" in status.get("state", {}) for status in pod["status"].get("initContainerStatuses", ()))
    return pod["status"].get("phase") == "Running" or (pod["status"].get("phase") == "Pending" and starting)


def is_active(pod: Object) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed") and "deletionTimestamp" not in pod["metadata"]


def pod_state(pod: Object) -> str:
    status = pod["status"]
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    waiting = (container.get("state", {}).get("waiting", {}).get("reason") for container in containers)
    reason = status.get("reason") or next(filter(None, waiting), None)
    return f"{status.get('phase', 'Unknown')}{f' ({reason})' if reason else ''}"


def has_condition(resource: Object, name: str) -> bool:
    conditions = resource.get("status", {}).get("conditions") or ()
    return any((condition["type"], condition["status"]) == (name, "True") for condition in conditions)


def _best_pod(pods: Iterable[Object], what: str) -> PodRef:
    if (best := min(pods, key=_preference, default=None)) is None:
        raise CommandError(f"{what} has no pods")
    if not is_running(best):
        raise CommandError(f"{what} has no running pod: {best['metadata']['name']} is {pod_state(best)}")
    return PodRef.of(best)


def _preference(pod: Object) -> tuple[bool, bool, bool, str]:
    """Running, staying and ready pods first; then by name, so that one command after another sees the same pod."""
    ready = has_condition(pod, "Ready")
    return not is_running(pod), "deletionTimestamp" in pod["metadata"], not ready, pod["metadata"]["name"]
