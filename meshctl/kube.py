"""What commands need from a Kubernetes cluster: its objects, a running pod, and a connection into it.

The client library takes over half a second to import, so it is imported on first use. Its generated API classes
take far longer, so objects are read as plain JSON.
"""

import contextlib
import json
import re
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from controlplane.kube.access import load_context, request_headers, tls_context
from meshctl.defaults import PROXY_LABEL
from meshctl.errors import CommandError

T = TypeVar("T")
Object = dict[str, Any]

TIMEOUT_SECONDS = 20.0
PAGE_SIZE = 500
LONGEST_NAME = 253
JSON = "application/json"


class RefusedError(CommandError):
    """The API server answered, and said no."""


class ForbiddenError(RefusedError):
    """The user lacks the right."""


class PortClosedError(CommandError):
    """The pod is there, but nothing in it listens on the port."""


class Pod(NamedTuple):
    name: str
    namespace: str
    admin_token: str = ""

    @classmethod
    def of(cls, pod: Object) -> "Pod":
        """The init container of a node's Envoy ends with the token for its admin API as its message."""
        ends = (each.get("state", {}).get("terminated", {}) for each in pod["status"].get("initContainerStatuses", ()))
        is_nodes = pod["metadata"].get("labels", {}).get(PROXY_LABEL) == "node"
        tokens = (each["message"] for each in ends if is_nodes and re.fullmatch("[0-9a-f]+", each.get("message", "")))
        return cls(pod["metadata"]["name"], pod["metadata"]["namespace"], next(tokens, ""))

    def __str__(self) -> str:
        return f"{self.name}.{self.namespace}"


class Cluster:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        import urllib3
        from kubernetes.client.rest import RESTClientObject

        self._configuration, self.default_namespace = load_context(kubeconfig, context)
        self._http = RESTClientObject(self._configuration).pool_manager
        # A kubeconfig that turns verification off has said so on purpose.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    @property
    def server(self) -> str:
        return str(self._configuration.host)

    def get(self, path: str, what: str) -> Object:
        """Read an object or a list. `what` names it in errors."""
        if (found := self.find(path, what)) is None:
            raise CommandError(f"there is no {what}")
        return found

    def find(self, path: str, what: str) -> Object | None:
        status, body = self._request("GET", path)
        if status == 200 and ("kind" in body or "gitVersion" in body):
            return body
        if status == 404 and body.get("reason") == "NotFound":
            return None
        raise self._refusal(f"read {what}", status, body)

    def items(self, path: str, what: str, **query: str) -> list[Object]:
        listed: list[Object] = self.get(f"{path}?{urlencode(query)}", what)["items"]
        return listed

    def all_items(self, path: str, what: str, field_selector: str = "") -> list[Object] | None:
        """A list of any length, page by page. None if the server has no such kind."""
        query = {"limit": str(PAGE_SIZE), "fieldSelector": field_selector}
        items: list[Object] = []
        while True:
            status, page = self._request("GET", f"{path}?{urlencode(query)}")
            if status == 404:
                return None
            if status != 200 or "kind" not in page:
                raise self._refusal(f"list {what}", status, page)
            items += page.get("items") or ()
            if not page["metadata"].get("continue"):
                return items
            query["continue"] = page["metadata"]["continue"]

    def write(self, method: str, path: str, content: Object, action: str, media_type: str = JSON) -> Object:
        """Send an object or a patch. `action` completes "cannot ..." in errors."""
        status, body = self._request(method, path, content, media_type)
        if status in (200, 201) and "kind" in body:
            return body
        raise self._refusal(action, status, body)

    def delete(self, path: str, what: str) -> bool:
        """Returns whether there was anything to delete."""
        status, body = self._request("DELETE", path)
        if status not in (200, 202, 404):
            raise self._refusal(f"delete {what}", status, body)
        return status != 404

    def _request(self, method: str, path: str, content: Object | None = None, media: str = JSON) -> tuple[int, Object]:
        from urllib3 import HTTPHeaderDict
        from urllib3.exceptions import HTTPError

        # The library writes headers in Latin-1, and the API server reads UTF-8.
        own = [(name, value.encode().decode("latin-1")) for name, value in request_headers(self._configuration)]
        url, headers = self._configuration.host + path, HTTPHeaderDict([*own, ("content-type", media)])
        data = None if content is None else json.dumps(content).encode()
        try:
            response = self._http.request(
                method, url, body=data, headers=headers, timeout=TIMEOUT_SECONDS, retries=False
            )
        except (HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        return response.status, _json_object(response.data)

    def running_pod(self, name: str, namespace: str) -> Pod:
        pod = self.get(f"/api/v1/namespaces/{namespace}/pods/{name}", f"pod {name} in namespace {namespace}")
        if not is_running(pod):
            raise CommandError(f"pod {Pod(name, namespace)} is not running: it is {pod_state(pod)}")
        return Pod.of(pod)

    def running_pod_of_deployment(self, name: str, namespace: str) -> Pod:
        what = f"deployment {name} in namespace {namespace}"
        selector = self.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}", what)["spec"]["selector"]
        # The labels only narrow the list. Selectors may overlap, so ownership decides.
        labels = ",".join(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items())
        listed = self.items(f"/api/v1/namespaces/{namespace}/pods", f"pods of {what}", labelSelector=labels)
        pods = sorted((pod for pod in listed if belongs_to_deployment(pod, name)), key=_preference)
        if not pods:
            raise CommandError(f"{what} has no pods")
        best = pods[0]["metadata"]["name"]
        if not is_running(pods[0]):
            raise CommandError(f"{what} has no running pod: {best} is {pod_state(pods[0])}")
        return Pod.of(pods[0])

    @contextlib.contextmanager
    def port_forward(self, pod: Pod, port: int) -> Iterator[socket.socket]:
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

    def _open_websocket(self, pod: Pod, port: int) -> Any:
        from kubernetes.stream import ws_client
        from websocket import WebSocketBadStatusException, WebSocketException, create_connection

        library: Any = ws_client
        configuration = self._configuration
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/portforward?ports={port}"
        url = library.get_websocket_url(configuration.host + path)
        # The library's own way to connect drops the headers that impersonate a user.
        headers = [*request_headers(configuration), ("sec-websocket-protocol", library.V4_CHANNEL_PROTOCOL)]
        options = library.websocket_proxycare({"header": [": ".join(each) for each in headers]}, configuration, url, {})
        try:
            tls = {"context": tls_context(configuration), "server_hostname": configuration.tls_server_name}
            return _within_timeout(lambda: create_connection(url, sslopt=tls, **options))
        except WebSocketBadStatusException as error:
            raise self._refusal(f"forward to pod {pod}", error.status_code, _json_object(error.resp_body)) from None
        except (WebSocketException, OSError) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: BaseException) -> CommandError:
        server = f"the Kubernetes API server at {self._configuration.host}"
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, TimeoutError):
            return CommandError(f"{server} did not answer within {TIMEOUT_SECONDS:g} s")
        return CommandError(f"cannot reach {server}: {getattr(error, 'strerror', None) or error}")

    def _refusal(self, action: str, status: int, body: Object) -> CommandError:
        if status == 401:
            return CommandError(f"{self._configuration.host} does not accept the kubeconfig's credentials")
        unexplained = {200: "is not a Kubernetes API server", 403: "says that it is forbidden"}
        reason = body.get("message") or f"{self._configuration.host} {unexplained.get(status, f'answered {status}')}"
        return (ForbiddenError if status == 403 else RefusedError)(f"cannot {action}: {reason}")


def _within_timeout(function: Callable[[], T]) -> T:
    """For a call that takes no timeout of its own. An executor's thread would keep the process from exiting."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome.result(TIMEOUT_SECONDS)


def _json_object(data: bytes | None) -> Object:
    from controlplane.config.schema.limits import decode_json

    with contextlib.suppress(ValueError):
        if isinstance(parsed := decode_json(data or b""), dict):
            return parsed
    return {}


def is_running(pod: Object) -> bool:
    # A native sidecar that waits for its configuration keeps the pod Pending, just when one wants to look at it.
    starting = any("running" in each.get("state", {}) for each in pod["status"].get("initContainerStatuses", ()))
    return pod["status"].get("phase") == "Running" or (pod["status"].get("phase") == "Pending" and starting)


def pod_state(pod: Object) -> str:
    status = pod["status"]
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    reasons = [status.get("reason"), *(each.get("state", {}).get("waiting", {}).get("reason") for each in containers)]
    reason = next(filter(None, reasons), None)
    return f"{status.get('phase', 'Unknown')}{f' ({reason})' if reason else ''}"


def belongs_to_deployment(pod: Object, deployment: str) -> bool:
    suffix = f"-{pod['metadata'].get('labels', {}).get('pod-template-hash')}"
    replica_set = deployment[: LONGEST_NAME - len(suffix)] + suffix
    owners = pod["metadata"].get("ownerReferences", ())
    return any((owner["kind"], owner["name"]) == ("ReplicaSet", replica_set) for owner in owners)


def has_condition(resource: Object, name: str) -> bool:
    conditions = resource.get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == (name, "True") for each in conditions)


def _preference(pod: Object) -> tuple[bool, bool, bool, str]:
    """Running, staying and ready pods first; then by name, so that one command after another sees the same pod."""
    ready = has_condition(pod, "Ready")
    return not is_running(pod), "deletionTimestamp" in pod["metadata"], not ready, pod["metadata"]["name"]
