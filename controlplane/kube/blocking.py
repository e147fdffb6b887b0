"""The client for commands, which have no event loop and should not wait for aiohttp to be imported."""

import contextlib
import json
import socket
from collections.abc import Callable, Iterable, Iterator
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

from controlplane.kube.access import Access
from controlplane.kube.api import JSON, MOST_RETRY_SECONDS, PAGE_BYTES, ApiError, Object, Pager, json_object
from controlplane.kube.proxy import ProxyUrl

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

T = TypeVar("T")

PAGE_SIZE = 500
MOST_RETRIES = 10  # As in client-go.
_POOL_SIZE = 16


def retried(request: Callable[[], T]) -> T:
    """Repeats a request for as long as the answer has a `Retry-After`, within limits."""
    seconds_left = MOST_RETRY_SECONDS
    for _ in range(MOST_RETRIES):
        try:
            return request()
        except ApiError as error:
            if error.retry_after is None or (seconds_left := seconds_left - error.retry_after) < 0:
                raise
            sleep(error.retry_after)
    return request()


class BlockingClient:
    """A client of the API server that waits for each answer.

    Several threads may share one. A request raises `ApiError` if it is refused, and `OSError` with no answer.
    """

    def __init__(self, access: Access, timeout: float) -> None:
        import urllib3

        self._access, self._timeout = access, timeout
        options: Object = {"ssl_context": access.tls, "server_hostname": access.server_name, "maxsize": _POOL_SIZE}
        if (proxy := access.proxy) and not proxy.is_socks:
            options |= {"proxy_headers": proxy.headers(), "proxy_ssl_context": access.tls}
            self._http: urllib3.PoolManager = urllib3.ProxyManager(str(proxy), **options)
        else:
            self._http = urllib3.PoolManager(**options)
            if proxy:
                pools = self._http.pool_classes_by_scheme.items()
                self._http.pool_classes_by_scheme = {scheme: _through(proxy, pool) for scheme, pool in pools}
        # A kubeconfig that turns verification off has said so on purpose.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def send(self, method: str, path: str, body: Object | None = None, media_type: str = JSON) -> Object:
        """One request. An answer that no API server would give is an `ApiError` too, with the status 200."""

        def request() -> Object:
            with self._request(method, path, body, media_type) as response:
                return _answer(response, response.read())

        return retried(request)

    def list(self, path: str, field_selector: str) -> Iterator[Object]:
        pager = Pager(PAGE_SIZE, field_selector)

        def next_page() -> Iterable[Object]:
            with self._request("GET", f"{path}?{urlencode(pager.query)}") as response:
                if pager.drops(len(content := response.read(PAGE_BYTES + 1))):
                    response.close()
                    return ()
                content += response.read()
            return pager.take(_answer(response, content), len(content))

        while pager.query:
            yield from retried(next_page)

    def connect(self) -> socket.socket:
        """A connection to the API server, after its TLS handshake, for a protocol other than HTTP."""
        access, url = self._access, urlsplit(self._access.server)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        if access.proxy:
            connection = access.proxy.connect(host, port, self._timeout)
        else:
            connection = socket.create_connection((host, port), self._timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if url.scheme == "https":
            connection = access.tls.wrap_socket(connection, server_hostname=access.server_name or host)
        connection.settimeout(None)
        return connection

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: Object | None = None, media_type: str = JSON
    ) -> Iterator["BaseHTTPResponse"]:
        import urllib3

        # urllib3 writes headers in Latin-1, and the API server reads UTF-8.
        credentials = [(name, value.encode().decode("latin-1")) for name, value in self._access.headers()]
        headers = urllib3.HTTPHeaderDict([*credentials, ("content-type", media_type)])
        url, data = self._access.server + path, None if body is None else json.dumps(body).encode()
        try:
            yield self._http.request(
                method, url, body=data, headers=headers, timeout=self._timeout, retries=False, preload_content=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise OSError(error) from error


def _through(proxy: ProxyUrl, pool: Any) -> type:
    """The class of pool with its connections made through a SOCKS proxy."""

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        def _new_conn(self) -> socket.socket:
            return proxy.connect(self.host, self.port, self.timeout)

    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


def _answer(response: "BaseHTTPResponse", content: bytes) -> Object:
    if response.status < 300 and (found := json_object(content)).keys() & {"kind", "gitVersion"}:
        return found
    raise ApiError.of(response.status, response.reason, content, response.headers.get("Retry-After", ""))
