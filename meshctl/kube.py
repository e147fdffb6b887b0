"""What commands need from a Kubernetes cluster: a kubeconfig's context, a running pod, a connection into it.

The client library takes over half a second to import, so it is imported on first use. Its generated API classes
take far longer, so objects are read as plain JSON.
"""

import contextlib
import json
import logging
import logging.handlers
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

from meshctl.errors import CommandError

if TYPE_CHECKING:
    from kubernetes.client import Configuration

T = TypeVar("T")
Object = dict[str, Any]

TIMEOUT_SECONDS = 20.0
LONGEST_NAME = 253


class PortClosedError(CommandError):
    """The pod is there, but nothing in it listens on the port."""


class Pod(NamedTuple):
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.name}.{self.namespace}"


def kubeconfig_files(explicit: str | None) -> list[Path]:
    """The files that kubectl would read, without those that are missing or empty."""
    files = [Path(name).expanduser() for name in _kubeconfig_names(explicit)]
    return [file for file in files if file.exists() and not (file.is_file() and file.stat().st_size == 0)]


def _kubeconfig_names(explicit: str | None) -> list[str]:
    if explicit:
        return [explicit]
    return [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name] or ["~/.kube/config"]


class Cluster:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        import urllib3
        from kubernetes.client.rest import RESTClientObject

        self._configuration, self.default_namespace = _load_context(kubeconfig, context)
        self._http = RESTClientObject(self._configuration).pool_manager
        # A kubeconfig that turns verification off has said so on purpose.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def get(self, path: str, what: str) -> Object:
        """Read an object or a list. `what` names it in errors."""
        from urllib3.exceptions import HTTPError

        url, headers = self._configuration.host + path, self._credentials()
        try:
            response = self._http.request("GET", url, headers=headers, timeout=TIMEOUT_SECONDS, retries=False)
        except (HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        body = _json_object(response.data)
        if response.status == 200 and "kind" in body:
            return body
        if response.status == 404 and body.get("reason") == "NotFound":
            raise CommandError(f"there is no {what}")
        raise self._refusal(f"read {what}", response.status, body)

    def running_pod(self, name: str, namespace: str) -> Pod:
        pod = self.get(f"/api/v1/namespaces/{namespace}/pods/{name}", f"pod {name} in namespace {namespace}")
        if not _is_running(pod):
            raise CommandError(f"pod {Pod(name, namespace)} is not running: it is {_state(pod)}")
        return Pod(name, namespace)

    def running_pod_of_deployment(self, name: str, namespace: str) -> Pod:
        what = f"deployment {name} in namespace {namespace}"
        selector = self.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}", what)["spec"]["selector"]
        # The labels only narrow the list. Selectors may overlap, so ownership decides.
        labels = ",".join(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items())
        query = urlencode({"labelSelector": labels})
        listed = self.get(f"/api/v1/namespaces/{namespace}/pods?{query}", f"pods of {what}")
        pods = sorted((pod for pod in listed["items"] if _belongs_to_deployment(pod, name)), key=_preference)
        if not pods:
            raise CommandError(f"{what} has no pods")
        best = pods[0]["metadata"]["name"]
        if not _is_running(pods[0]):
            raise CommandError(f"{what} has no running pod: {best} is {_state(pods[0])}")
        return Pod(best, namespace)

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
        from websocket import WebSocketBadStatusException, WebSocketException

        library: Any = ws_client
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/portforward?ports={port}"
        url, headers = library.get_websocket_url(self._configuration.host + path), self._credentials()
        try:
            return _within_timeout(lambda: library.create_websocket(self._configuration, url, headers))
        except WebSocketBadStatusException as error:
            raise self._refusal(f"forward to pod {pod}", error.status_code, _json_object(error.resp_body)) from None
        except (WebSocketException, OSError) as error:
            raise self._unreachable(error) from None

    def _credentials(self) -> dict[str, str]:
        with _credential_errors():
            token = self._configuration.get_api_key_with_prefix("BearerToken")
        return {"authorization": token.strip()} if token else {}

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
        return CommandError(f"cannot {action}: {reason}")


def _load_context(kubeconfig: str | None, context: str | None) -> tuple["Configuration", str]:
    """The client's settings and the context's namespace."""
    import yaml
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, kube_config

    files = os.pathsep.join(map(str, kubeconfig_files(kubeconfig)))
    if not files:
        looked_at = " or ".join(_kubeconfig_names(kubeconfig))
        raise CommandError(f"no kubeconfig at {looked_at}: name one with --kubeconfig or $KUBECONFIG")
    library: Any = kube_config
    configuration = Configuration()
    try:
        merged = library.KubeConfigMerger(files)
        # The library would take the last file's current context. kubectl takes the first.
        current = (content.get("current-context") for content in merged.config_files.values())
        context = context or next(filter(None, current), None)
        names = [each["name"] for each in merged.config.value["contexts"]]
        if context not in names:
            problem = f"no context {context!r}" if context else "no current context"
            raise CommandError(f"kubeconfig {files} has {problem}; its contexts are: {', '.join(names) or 'none'}")
        loader = library.KubeConfigLoader(
            merged.config, context, config_base_path=None, config_persister=merged.save_changes
        )
        with _credential_errors():
            loader.load_and_set(configuration)
    except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
        # The library quotes the whole entry at fault, which may hold a token or a key.
        reason = re.sub(r"/\{.*\}", "", " ".join(str(error).split()))
        raise CommandError(f"cannot use kubeconfig {files}: {reason}") from None
    except (AttributeError, LookupError, TypeError):
        raise CommandError(f"{files} is not a kubeconfig") from None
    if not hasattr(loader, "host"):
        raise CommandError(f"context {context!r} of kubeconfig {files} names no server")
    # As for kubectl, HTTPS_PROXY does not apply to a cluster on this machine.
    host = urlsplit(configuration.host).hostname or ""
    if not hasattr(loader, "proxy") and (host in ("localhost", "::1") or host.startswith("127.")):
        configuration.no_proxy = host
    return configuration, loader.current_context["context"].get("namespace") or "default"


@contextlib.contextmanager
def _credential_errors() -> Iterator[None]:
    """When a credential plugin fails, the library logs that and carries on without credentials."""
    handler = logging.handlers.BufferingHandler(capacity=100)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
    if handler.buffer:
        raise CommandError(f"the kubeconfig's credential plugin failed: {handler.buffer[0].getMessage()}")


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
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(data or b""), dict):
            return parsed
    return {}


def _is_running(pod: Object) -> bool:
    # A native sidecar that waits for its configuration keeps the pod Pending, just when one wants to look at it.
    starting = any("running" in each.get("state", {}) for each in pod["status"].get("initContainerStatuses", ()))
    return pod["status"].get("phase") == "Running" or (pod["status"].get("phase") == "Pending" and starting)


def _state(pod: Object) -> str:
    status = pod["status"]
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    reasons = [status.get("reason"), *(each.get("state", {}).get("waiting", {}).get("reason") for each in containers)]
    reason = next(filter(None, reasons), None)
    return f"{status.get('phase', 'Unknown')}{f' ({reason})' if reason else ''}"


def _belongs_to_deployment(pod: Object, deployment: str) -> bool:
    suffix = f"-{pod['metadata'].get('labels', {}).get('pod-template-hash')}"
    replica_set = deployment[: LONGEST_NAME - len(suffix)] + suffix
    owners = pod["metadata"].get("ownerReferences", ())
    return any((owner["kind"], owner["name"]) == ("ReplicaSet", replica_set) for owner in owners)


def _preference(pod: Object) -> tuple[bool, bool, bool, str]:
    """Running, staying and ready pods first; then by name, so that one command after another sees the same pod."""
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
    return not _is_running(pod), "deletionTimestamp" in pod["metadata"], not ready, pod["metadata"]["name"]
