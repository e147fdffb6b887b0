"""Keeps the keys of the JWT issuers that rules leave to OpenID discovery."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable

from controlplane.incremental import Database, query
from controlplane.model.auth_policy import DiscoveredKeys
from controlplane.model.value import Nanoseconds
from controlplane.sources.openid_client import DiscoveryFailed, discover_keys
from controlplane.translate.security.issuers import wanted_discoveries
from controlplane.translate.tables import jwks_roots

log = logging.getLogger(__name__)

# Some issuers sign with a new key as soon as they publish it, and its tokens are refused until the next fetch.
REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
LONGEST_FETCH_SECONDS = 30.0
FETCHES_AT_ONCE = 32

_Settings = tuple[bytes, Nanoseconds]  # A CA bundle and a timeout.


@query
def _wanted(db: Database) -> dict[str, _Settings]:
    return {url: (jwks_roots(db), timeout) for url, timeout in wanted_discoveries(db).items()}


class OpenIdSource:
    """Publishes each issuer's keys to the compiler, by the URL of its discovery document. The last good ones stand."""

    def __init__(self, db: Database, publish: Callable[[str, DiscoveredKeys | None], None]) -> None:
        self._db, self._publish = db, publish
        self._published: dict[str, DiscoveredKeys] = {}
        # By whether the last fetch failed, so that issuers which never answer delay no other.
        self._fetches = {has_failed: asyncio.Semaphore(FETCHES_AT_ONCE) for has_failed in (False, True)}

    async def run(self) -> None:
        changed = asyncio.Event()
        following: dict[str, tuple[_Settings, asyncio.Task[None]]] = {}
        with contextlib.closing(self._db.watch(changed.set, _wanted)) as watch:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    wanted = {} if watch.has_failed else watch.value
                    for url in [url for url, (settings, _) in following.items() if wanted.get(url) != settings]:
                        following.pop(url)[1].cancel()
                        if url not in wanted and url in self._published:
                            del self._published[url]
                            self._publish(url, None)
                    for url in wanted.keys() - following.keys():
                        following[url] = wanted[url], tasks.create_task(self._follow(url, *wanted[url]))
                    await changed.wait()
                    changed.clear()

    async def _follow(self, url: str, ca_bundle: bytes, timeout: Nanoseconds) -> None:
        retry = FIRST_RETRY_SECONDS
        while True:
            last = self._published.get(url, DiscoveredKeys())
            async with self._fetches[bool(last.failure)]:
                found = await _fetch(url, ca_bundle, min(timeout / 10**9, LONGEST_FETCH_SECONDS), last.jwks)
            if found.jwks != last.jwks:
                log.info("an issuer has new keys", extra={"url": url})
            if found != last:
                self._published[url] = found
                self._publish(url, found)
            await asyncio.sleep((retry if found.failure else REFRESH_SECONDS) * random.uniform(0.7, 1))
            retry = min(2 * retry, LONGEST_RETRY_SECONDS) if found.failure else FIRST_RETRY_SECONDS


async def _fetch(url: str, ca_bundle: bytes, seconds: float, last_jwks: str) -> DiscoveredKeys:
    try:
        return DiscoveredKeys(await discover_keys(url, ca_bundle, seconds))
    except DiscoveryFailed as failure:
        return DiscoveredKeys(last_jwks, str(failure), failure.hint)
    except Exception:  # Whatever a stranger's server sends must not end the control plane.
        log.exception("a bug raised while fetching an issuer's keys", extra={"url": url})
        return DiscoveredKeys(last_jwks, "a bug raised while fetching the keys", "report it, and set jwksUri meanwhile")
