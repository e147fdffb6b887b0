"""Finds out whose a token is: from Kubernetes, and by its signature only while Kubernetes cannot answer."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from controlplane.ca import tokens
from controlplane.ca.tokens import DISCOVERY_PATH, KEYS_PATH, TokenKeys
from controlplane.kube.api import ApiError, reason_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.proxy import PodIdentity

log = logging.getLogger(__name__)

REVIEWS_AT_ONCE = 32
REVIEW_SECONDS = 5.0
# After a review has gone unanswered, none is asked for this long.
PAUSE_SECONDS = 2.0
KEYS_SECONDS, KEYS_RETRY_SECONDS = 300.0, 10.0


class Unreviewable(Exception):
    """Nothing can say for now whether a token is valid."""


class TokenReviewer:
    def __init__(self, client: KubeClient, on_unreviewed: Callable[[], None]) -> None:
        self._client, self._on_unreviewed = client, on_unreviewed
        self._reviews = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._keys = TokenKeys()
        self._paused_until = 0.0
        # When each expires, by the part that is signed: a signature can be spelt in more than one way.
        self._revoked: dict[str, float] = {}

    async def run(self) -> None:
        has_complained = False
        while True:
            try:
                discovery = await self._client.send("GET", DISCOVERY_PATH)
                self._keys = TokenKeys.of(discovery, await self._client.send("GET", KEYS_PATH))
            except API_FAILURES as error:
                if not (has_complained or self._keys.keys):
                    has_complained = True
                    message = "cannot read the keys for tokens; no proxy can connect while the API server is down"
                    log.warning(message, extra={"error": reason_of(error)})
                await asyncio.sleep(KEYS_RETRY_SECONDS)
            else:
                await asyncio.sleep(KEYS_SECONDS)
            self._revoked = {signed: until for signed, until in self._revoked.items() if until > time.time()}

    async def identify(self, token: str) -> PodIdentity:
        """Raises `Unauthenticated` or `Unreviewable`. The caller must check that the pod exists."""
        async with self._reviews:
            if time.monotonic() >= self._paused_until:
                try:
                    return await self._review(token)
                except API_FAILURES as error:
                    if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                        raise Unreviewable(f"Kubernetes refuses to review the token ({error.status})") from None
                    self._paused_until = time.monotonic() + PAUSE_SECONDS
            await asyncio.sleep(0)  # A whole queue gets here at once.
            return self._verify(token)

    async def _review(self, token: str) -> PodIdentity:
        async with asyncio.timeout(REVIEW_SECONDS):
            review = await self._client.send("POST", tokens.REVIEW_PATH, tokens.review_request(token))
        signed = token.rpartition(".")[0]
        try:
            identity = tokens.identity_in(review)
        except tokens.Unauthenticated:
            with contextlib.suppress(tokens.Unauthenticated):
                self._revoked[signed] = self._keys.verify(token).expires_at
            raise
        self._revoked.pop(signed, None)
        return identity

    def _verify(self, token: str) -> PodIdentity:
        try:
            identity = self._keys.verify(token).identity
        except tokens.Unauthenticated as error:
            raise Unreviewable(f"Kubernetes cannot review the token, and {error}") from None
        if token.rpartition(".")[0] in self._revoked:
            raise Unreviewable("Kubernetes cannot review the token, and refused it when it last did")
        self._on_unreviewed()
        return identity
