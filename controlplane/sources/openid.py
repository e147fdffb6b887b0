"""Keeps the keys of the JWT issuers that rules leave to OpenID discovery."""

import asyncio
import logging
import random
from collections.abc import Callable
from weakref import WeakValueDictionary

from controlplane.incremental import Database, query
from controlplane.model.auth_policy import DiscoveredKeys
from controlplane.sources.following import follow_each
from controlplane.sources.openid_client import DiscoveryFailed, discover_keys
from controlplane.translate.security.issuers import Discovery, wanted_discoveries
from controlplane.translate.tables import jwks_roots

log = logging.getLogger(__name__)

# Some issuers sign with a new key as soon as they publish it, and its tokens are refused until the next fetch.
REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
LONGEST_FETCH_SECONDS = 30.0
FETCHES_AT_ONCE = 8  # For each namespace, and as many again of those that failed last time.

_Settings = tuple[bytes, Discovery]  # With a CA bundle.


@query
def _wanted(db: Database) -> dict[str, _Settings]:
    return {url: (jwks_roots(db), discovery) for url, discovery in wanted_discoveries(db).items()}


class OpenIdSource:
    """Publishes each issuer's keys to the compiler, by the URL of its discovery document. The last good ones stand."""

    def __init__(self, db: Database, publish: Callable[[str, DiscoveredKeys | None], None]) -> None:
        self._db, self._publish = db, publish
        self._published: dict[str, DiscoveredKeys] = {}
        # By namespace and by whether the last fetch failed, so that issuers which never answer delay no other.
        self._fetches = WeakValueDictionary[tuple[str, bool], asyncio.Semaphore]()
        self._lookups = WeakValueDictionary[tuple[str, bool], asyncio.Semaphore]()

    async def run(self) -> None:
        await follow_each(self._db, _wanted, self._follow, self._forget)

    def _forget(self, url: str) -> None:
        if url in self._published:
            del self._published[url]
            self._publish(url, None)

    async def _follow(self, url: str, settings: _Settings) -> None:
        (ca_bundle, discovery), retry = settings, FIRST_RETRY_SECONDS
        seconds = min(discovery.timeout / 10**9, LONGEST_FETCH_SECONDS)
        while True:
            last = self._published.get(url, DiscoveredKeys())
            fetches, lookups = (
                limits.setdefault((discovery.namespace, bool(last.failure)), asyncio.Semaphore(FETCHES_AT_ONCE))
                for limits in (self._fetches, self._lookups)
            )
            async with fetches:
                found = await _fetch(url, ca_bundle, seconds, lookups, last.jwks)
            if found.jwks != last.jwks:
                log.info("an issuer has new keys", extra={"url": url})
            if found != last:
                self._published[url] = found
                self._publish(url, found)
            await asyncio.sleep((retry if found.failure else REFRESH_SECONDS) * random.uniform(0.7, 1))
            retry = min(2 * retry, LONGEST_RETRY_SECONDS) if found.failure else FIRST_RETRY_SECONDS


async def _fetch(
    url: str, ca_bundle: bytes, seconds: float, lookups: asyncio.Semaphore, last_jwks: str
) -> DiscoveredKeys:
    try:
        return DiscoveredKeys(await discover_keys(url, ca_bundle, seconds, lookups))
    except DiscoveryFailed as failure:
        return DiscoveredKeys(last_jwks, str(failure), failure.hint)
    except Exception:  # Whatever a stranger's server sends must not end the control plane.
        log.exception("a bug raised while fetching an issuer's keys", extra={"url": url})
        return DiscoveredKeys(last_jwks, "a bug raised while fetching the keys", "report it, and set jwksUri meanwhile")
