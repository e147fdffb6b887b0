"""The client for commands, which have no event loop and should not wait for aiohttp to be imported."""

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from controlplane.kube.access import Access
from controlplane.kube.api import JSON, PAGE_BYTES, ApiError, Object, Pager, json_object

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

PAGE_SIZE = 500
_POOL_SIZE = 16


class BlockingClient:
    """A client of the API server that waits for each answer.

    Several threads may share one. A request raises `ApiError` if it is refused, and `OSError` with no answer.
    """

    def __init__(self, access: Access, timeout: float) -> None:
        import urllib3

        self._access, self._timeout = access, timeout
        access.tls.hostname_checks_common_name = False  # As for kubectl, only a certificate's SANs count.
        options: Object = {"ssl_context": access.tls, "server_hostname": access.server_name, "maxsize": _POOL_SIZE}
        if not access.proxy:
            self._http = urllib3.PoolManager(**options)
        elif access.proxy.lower().startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            self._http = SOCKSProxyManager(access.proxy, **options)
        else:
            self._http = urllib3.ProxyManager(access.proxy, proxy_ssl_context=access.tls, **options)
        # A kubeconfig that turns verification off has said so on purpose.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def send(self, method: str, path: str, body: Object | None = None, media_type: str = JSON) -> Object:
        """One request. An answer that no API server would give is an `ApiError` too, with the status 200."""
        with self._request(method, path, body, media_type) as response:
            return _answer(response, response.read())

    def list(self, path: str, field_selector: str) -> Iterator[Object]:
        pager = Pager(PAGE_SIZE, field_selector)
        while pager.query:
            with self._request("GET", f"{path}?{urlencode(pager.query)}") as response:
                if pager.drops(len(content := response.read(PAGE_BYTES + 1))):
                    response.close()
                    continue
                content += response.read()
            yield from pager.take(_answer(response, content), len(content))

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


def _answer(response: "BaseHTTPResponse", content: bytes) -> Object:
    if response.status < 300 and (found := json_object(content)).keys() & {"kind", "gitVersion"}:
        return found
    raise ApiError.of(response.status, response.reason, content)
