"""Fetches an issuer's keys by OpenID discovery.

Whoever writes a RequestAuthentication chooses the URLs. So each address is checked as it is connected to, and nothing
of a response but its status and its valid public keys leaves this module.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import socket
import ssl
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from controlplane.config.istio.request_authentication import FROM_PROXIES, key_set, keys_uri
from controlplane.config.mesh.mesh_config import JWKS_ROOTS
from controlplane.config.schema.spec import Invalid
from controlplane.model.addresses import is_forbidden

MAX_BODY_BYTES = 256 * 2**10
MAX_KEYS = 100
MAX_REDIRECTS = 3
_CHECK_ISSUER = "check that the issuer is an OpenID provider's URL, or set jwksUri or jwks"
_REACH_ISSUER = f"let the control plane reach the issuer, without mutual TLS; or {FROM_PROXIES}"


class DiscoveryFailed(Exception):
    def __init__(self, reason: str, hint: str = _CHECK_ISSUER) -> None:
        super().__init__(reason)
        self.hint = hint


class _Resolver(AbstractResolver):
    """A thread for each lookup. Names with no answer would fill the loop's pool, which the API client needs.

    A lookup cannot be cancelled, so it counts against `lookups` until it ends, even if its fetch has given up.
    """

    def __init__(self, lookups: asyncio.Semaphore) -> None:
        self._lookups = lookups

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        loop, lookup = asyncio.get_running_loop(), concurrent.futures.Future[list[Any]]()
        lookup.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                lookup.set_result(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM))
            except (OSError, UnicodeError) as error:
                lookup.set_exception(OSError(str(error)))
            finally:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(self._lookups.release)

        await self._lookups.acquire()
        threading.Thread(target=look_up, daemon=True).start()
        return [
            ResolveResult(
                hostname=host, host=_checked(found, address[0]), port=port, family=found, proto=proto, flags=0
            )
            for found, _, proto, _, address in await asyncio.wrap_future(lookup)
        ]

    async def close(self) -> None:
        """It holds nothing."""


def _is_own(family: int, address: str) -> bool:
    """Whether this machine has the address. Connecting a UDP socket sends nothing."""
    with socket.socket(family, socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
        probe.bind((address, 0))
        probe.connect(probe.getsockname())  # Where any address can be bound, this fails for another machine's.
        return True
    return False


def _checked(family: int, address: str) -> str:
    if is_forbidden(address) or _is_own(family, address):
        raise DiscoveryFailed("is at an address that the control plane does not call", FROM_PROXIES)
    return address


def _checked_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """An address in a URL never reaches the resolver."""
    family, kind, proto, _, address = target
    _checked(family, str(address[0]))
    return socket.socket(family, kind, proto)


@functools.lru_cache(maxsize=1)
def _trusting(ca_bundle: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Envoy, an intermediate may stand for a root.
    if ca_bundle:
        context.load_verify_locations(cadata=ca_bundle.decode())
    return context


def _next_url(current: str, named: object) -> str:
    """The URL that a response names."""
    try:
        uri = keys_uri(urljoin(current, named) if named and isinstance(named, str) else "")
    except ValueError:
        raise DiscoveryFailed("has no http or https URL") from None
    if current.startswith("https:") and not uri.is_https:
        raise DiscoveryFailed("leads from https to http", "have the issuer give https URLs, or set jwksUri")
    return uri.text


async def _get(session: aiohttp.ClientSession, url: str) -> bytes:
    for _ in range(MAX_REDIRECTS + 1):
        async with session.get(url, allow_redirects=False) as response:
            if response.status in (301, 302, 303, 307, 308):
                url = _next_url(url, response.headers.get("location"))
                continue
            if response.status != 200:
                raise DiscoveryFailed(f"is answered with {response.status}")
            try:
                await response.content.readexactly(MAX_BODY_BYTES + 1)
            except asyncio.IncompleteReadError as end:
                return end.partial
            raise DiscoveryFailed(f"is larger than {MAX_BODY_BYTES // 2**10} KiB")
    raise DiscoveryFailed(f"is redirected more than {MAX_REDIRECTS} times")


@contextlib.contextmanager
def _reading(subject: str) -> Iterator[None]:
    """Puts failures in our own words. A library's may quote the response."""
    try:
        yield
    except DiscoveryFailed as failure:
        raise DiscoveryFailed(f"{subject} {failure}", failure.hint) from None
    except Invalid as error:
        raise DiscoveryFailed(f"{subject} cannot be used: {error}") from None
    except TimeoutError:
        raise DiscoveryFailed(f"{subject} does not arrive in time", _REACH_ISSUER) from None
    except aiohttp.ClientConnectorCertificateError:
        hint = f"put its CA under {JWKS_ROOTS} in the mesh's settings, and check its names and dates"
        raise DiscoveryFailed(f"{subject} is on a server whose certificate is not trusted", hint) from None
    except aiohttp.ClientConnectorDNSError:
        raise DiscoveryFailed(f"{subject} is on a host whose name does not resolve", _REACH_ISSUER) from None
    except (aiohttp.ClientError, OSError):
        raise DiscoveryFailed(f"{subject} cannot be fetched", _REACH_ISSUER) from None
    except (ValueError, RecursionError):
        raise DiscoveryFailed(f"{subject} is not JSON") from None


async def discover_keys(url: str, ca_bundle: bytes, seconds: float, lookups: asyncio.Semaphore) -> str:
    """The public keys that the discovery document at this URL leads to, as a JWKS. Raises `DiscoveryFailed`."""
    resolver = _Resolver(lookups)
    connector = aiohttp.TCPConnector(ssl=_trusting(ca_bundle), resolver=resolver, socket_factory=_checked_socket)
    headers = {"accept": "application/json", "accept-encoding": "identity"}
    deadline = asyncio.get_running_loop().time() + seconds
    async with aiohttp.ClientSession(connector=connector, headers=headers, auto_decompress=False) as session:
        with _reading("the issuer's discovery document"):
            async with asyncio.timeout_at(deadline):
                document = json.loads(await _get(session, url))
        with _reading("the issuer's key set"):
            async with asyncio.timeout_at(deadline):
                named = document.get("jwks_uri") if isinstance(document, dict) else None
                return key_set((await _get(session, _next_url(url, named))).decode(), MAX_KEYS).text
