"""The server's client: lists and watches as raw JSON. The `kubernetes` library's typed client is too large."""

import asyncio
import contextlib
import functools
import random
from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler

from controlplane import __version__
from controlplane.config.schema.limits import decode_json
from controlplane.errors import UserError
from controlplane.kube.access import load_access
from controlplane.kube.api import JSON, STRATEGIC_MERGE, ApiError, Object, Pager
from controlplane.kube.proxy import ProxyUrl

PAGE_SIZE = 250  # Every kind is listed at once, and a page takes several times its size as objects.
# A dead connection is silent. The server ends each watch after about this long, so we know when to give up on it.
WATCH_SECONDS = 15
WATCH_SLACK_SECONDS = 5
RESPONSE_SECONDS = 15
OPENED = "OPENED"

# All that a request can raise: refusals, the network, time-outs, credentials, and answers that are not JSON.
API_FAILURES = (ApiError, aiohttp.ClientError, OSError, UserError, msgspec.DecodeError)


async def _page_content(response: aiohttp.ClientResponse, pager: Pager) -> bytes | None:
    """None if the pager drops it."""
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if pager.drops(size := size + len(chunk)):
            return None
    return b"".join(chunks)


class _SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: ProxyUrl) -> None:
        super().__init__(limit=0)
        self._proxy = proxy

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any, **__: Any) -> ResponseHandler:
        host = req.url.raw_host or ""
        connection = await self._proxy.connect_async(host, req.url.port or 0)
        tls: Object = {"ssl": req.ssl, "server_hostname": req.server_hostname or host} if req.is_ssl() else {}
        return (await self._loop.create_connection(self._factory, sock=connection, **tls))[1]


class KubeClient:
    """An asyncio client of the API server, for `async with`. After a 401 it loads its credentials again."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._load = functools.partial(load_access, kubeconfig, context)
        self._access = self._load()

    @property
    def server(self) -> str:
        return self._access.server

    async def __aenter__(self) -> "KubeClient":
        self._credentials = asyncio.Lock()
        # A compressed answer costs both ends CPU, and a small piece of one can expand to more than a page may take.
        headers = {"User-Agent": f"meshctl/{__version__}", "Accept-Encoding": "identity"}
        proxy = self._access.proxy
        connector = _SocksConnector(proxy) if proxy and proxy.is_socks else aiohttp.TCPConnector(limit=0)
        self._http_proxy = proxy if proxy and not proxy.is_socks else None
        self._session = aiohttp.ClientSession(connector=connector, headers=headers)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(self, method: str, path: str, body: object = None, patch: str = STRATEGIC_MERGE) -> Object:
        """One request about one object."""
        media_type = patch if method == "PATCH" else JSON
        async with self._request(method, path, {}, RESPONSE_SECONDS, body, media_type) as response:
            return cast(Object, decode_json(await response.read(), Object))

    async def list(self, path: str, selector: str) -> AsyncIterator[tuple[list[Object], str]]:
        """Each page's items, with the version to watch from."""
        pager = Pager(PAGE_SIZE, selector)
        while pager.query:
            async with self._request("GET", path, pager.query, 4 * RESPONSE_SECONDS) as response:
                content = await _page_content(response, pager)
            if content is not None:
                page, size, content = decode_json(content), len(content), None
                yield pager.take(page, size), page["metadata"]["resourceVersion"]

    async def watch(self, path: str, selector: str, version: str) -> AsyncIterator[tuple[str, Object]]:
        """Each event's type and object, until the server ends the watch. The first is `OPENED`, which has none."""
        seconds = WATCH_SECONDS + random.randrange(WATCH_SECONDS // 2 + 1)
        query = {
            "watch": "1",
            "fieldSelector": selector,
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with (
            asyncio.timeout(2 * WATCH_SLACK_SECONDS) as opening,
            self._request("GET", path, query, seconds + WATCH_SLACK_SECONDS) as response,
        ):
            opening.reschedule(None)
            yield OPENED, {}
            partial = b""
            async for chunk in response.content.iter_any():
                *lines, partial = (partial + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = decode_json(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event["type"], event["object"]

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, query: dict[str, str], seconds: float, body: object = None, media_type: str = JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self._credentials:
            headers = await asyncio.to_thread(self._access.headers)
        async with self._session.request(
            method,
            self.server + path,
            params=query,
            data=None if body is None else msgspec.json.encode(body),
            headers=[*headers, ("Content-Type", media_type)],
            ssl=self._access.tls,
            server_hostname=self._access.server_name,
            proxy=str(self._http_proxy) if self._http_proxy else None,
            proxy_headers=self._http_proxy.headers() if self._http_proxy else None,
            timeout=aiohttp.ClientTimeout(total=seconds, connect=RESPONSE_SECONDS),
        ) as response:
            if response.status == 401:
                async with self._credentials:
                    self._access = await asyncio.to_thread(self._load)
            if response.status >= 300:
                delay = response.headers.get("Retry-After", "")
                raise ApiError.of(response.status, response.reason, await response.read(), delay)
            yield response
