"""The proxy that a kubeconfig or the environment puts in front of the API server."""

import base64
import contextlib
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from controlplane.errors import UserError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class ProxyUrl(NamedTuple):
    """As for kubectl, the proxy looks up the API server's name, under both spellings of SOCKS."""

    scheme: str
    host: str
    port: int
    username: str = ""
    password: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        with contextlib.suppress(ValueError):
            url = urlsplit(text if "://" in text else f"http://{text}")
            if url.scheme in _DEFAULT_PORTS and url.hostname:
                port = url.port or _DEFAULT_PORTS[url.scheme]
                return cls(url.scheme, url.hostname, port, unquote(url.username or ""), unquote(url.password or ""))
        # The text may hold a password.
        raise UserError("the kubeconfig's proxy-url, or else $HTTPS_PROXY, must be an http, https or socks5 URL")

    def __str__(self) -> str:
        """Without the credentials."""
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    def headers(self) -> dict[str, str]:
        """The credentials for an HTTP proxy. In its URL, they would show in errors."""
        login = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {login}"} if self.username else {}

    def connect(self, host: str, port: int, timeout: float) -> socket.socket:
        """A connection through the proxy. Raises `OSError`."""
        from python_socks.sync import Proxy

        if self.scheme == "https":
            raise OSError("this works only through an http or socks5 proxy")
        with _refusal_as_os_error():
            return Proxy(*self._arguments(), rdns=True).connect(host, port, timeout)

    async def connect_async(self, host: str, port: int) -> socket.socket:
        from python_socks.async_.asyncio import Proxy

        with _refusal_as_os_error():
            return await Proxy(*self._arguments(), rdns=True).connect(host, port)

    def _arguments(self) -> tuple[Any, str, int, str, str]:
        from python_socks import ProxyType

        return ProxyType.SOCKS5 if self.is_socks else ProxyType.HTTP, self.host, self.port, self.username, self.password


@contextlib.contextmanager
def _refusal_as_os_error() -> Iterator[None]:
    from python_socks import ProxyError

    try:
        yield
    except ProxyError as error:
        raise OSError(f"the proxy refused: {error}") from None
