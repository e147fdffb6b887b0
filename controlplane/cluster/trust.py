"""Keeps the CA in step with its Secrets, and certificates in step with the CA."""

import asyncio
import collections
import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.kinds import Changes, Kind
from controlplane.config.meta import Meta
from controlplane.config.schema import Invalid
from controlplane.config.secret import OPERATOR_CA_SECRET, OWN_CA_SECRET
from controlplane.identity.authority import Authority, CaSecret, new_ca_secret, read_ca_secret
from controlplane.model.tls import KeyPair
from controlplane.sources.kube_client import API_FAILURES, ApiError, KubeClient
from controlplane.sources.kubernetes import KubernetesSource

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
OWNER_LABELS = {"app.kubernetes.io/part-of": "meshctl"}


def _read(meta: Meta, raw: dict[str, Any], _: Report) -> CaSecret | str:
    try:
        return read_ca_secret(raw)
    except Invalid as error:
        return str(error)


class Trust:
    """The operator's `cacerts` signs if it can, and otherwise our own Secret. The roots of both are trusted."""

    def __init__(self, client: KubeClient, namespace: str) -> None:
        self.ready = asyncio.Event()
        self.listeners: set[Callable[[], None]] = set()
        self._client, self._namespace = client, namespace
        self._secrets: dict[str, CaSecret | str] = {}
        self._changed = asyncio.Event()
        self._listed = asyncio.Event()
        self._due = collections.OrderedDict[Callable[[], None], None]()
        self._is_due = asyncio.Event()
        self.authority: Authority  # There is one from when `ready` is set.

    async def run(self) -> None:
        kinds = [
            Kind("Secret", "", "secrets", _read, field_selector=f"metadata.name={name}", only_own_namespace=True)
            for name in (OPERATOR_CA_SECRET, OWN_CA_SECRET)
        ]
        async with asyncio.TaskGroup() as tasks:
            source = KubernetesSource(self._client, kinds, self._namespace)
            tasks.create_task(source.run(self._publish, self._listed.set))
            tasks.create_task(self._take_turns())
            await self._listed.wait()
            while True:
                self._changed.clear()
                if self._adopt_secrets() or await self._create_own_secret():
                    await self._changed.wait()
                else:
                    await asyncio.sleep(RETRY_SECONDS)

    def call_in_turn(self, listener: Callable[[], None]) -> None:
        """Thousands of certificates may be due at once, and pushes go on between any two."""
        self._due[listener] = None
        self._is_due.set()

    async def _take_turns(self) -> None:
        while await self._is_due.wait():
            while self._due:
                if (listener := self._due.popitem(last=False)[0]) in self.listeners:
                    try:
                        listener()
                    except Exception:
                        log.exception("a bug raised while renewing a certificate")
                    await asyncio.sleep(0)
            self._is_due.clear()

    def _publish(self, changes: Changes) -> None:
        for key, parsed in changes.items():
            self._secrets.pop(key.name, None)
            if parsed:
                self._secrets[key.name] = (
                    parsed.value if isinstance(parsed.value, CaSecret | str) else "it cannot be read"
                )
        self._changed.set()

    def _adopt_secrets(self) -> bool:
        """Returns False if there is no CA at all, and one must be made."""
        usable = []
        for name in (OPERATOR_CA_SECRET, OWN_CA_SECRET):
            if isinstance(secret := self._secrets.get(name), str):
                # Falling back to another root would cut off every proxy that trusts only this one.
                log.error("the CA's Secret cannot be used; nothing changes", extra={"secret": name, "error": secret})
                return True
            usable += [secret] if secret else []
        signer = next((secret.signer for secret in usable if secret.signer), None)
        if signer is None:
            if self.ready.is_set():
                log.error("the CA's Secret is gone; it keeps signing until meshctl restarts, and then is made anew")
            return self.ready.is_set()
        authority = Authority(signer, [secret.roots for secret in usable])
        if authority.expires_at <= datetime.now(UTC):
            log.error("the CA's certificate has expired; nothing changes")
        elif (wait := (authority.starts_at - datetime.now(UTC)).total_seconds()) > 0:
            log.error("the CA's certificate is not valid yet; nothing changes", extra={"until": authority.starts_at})
            asyncio.get_running_loop().call_later(wait + 1, self._changed.set)
        elif not self.ready.is_set() or (signer, authority.roots) != (self.authority.signer, self.authority.roots):
            self.authority = authority
            self.ready.set()
            log.info("using a CA", extra={"expires": authority.expires_at, "roots": authority.roots.count(b"BEGIN")})
            for listener in self.listeners:
                self.call_in_turn(listener)
        return True

    async def _create_own_secret(self) -> bool:
        """Replicas race to do this. The API server lets one win, and all of them then read that one's."""
        secret = {
            "metadata": {"name": OWN_CA_SECRET, "labels": OWNER_LABELS},
            "stringData": new_ca_secret(datetime.now(UTC)),
        }
        try:
            await self._client.send("POST", f"/api/v1/namespaces/{self._namespace}/secrets", secret)
        except API_FAILURES as error:
            if not (isinstance(error, ApiError) and error.status == 409):
                log.error("cannot create the CA's Secret; retrying", extra={"error": str(error)})
            return False
        return True


class Certificate:
    """Renewed when half of its life is over, and at once when the CA changes. `on_change` also follows the roots."""

    def __init__(self, trust: Trust, names: Sequence[str], lifetime: timedelta, on_change: Callable[[], None]) -> None:
        self._trust, self._names, self._lifetime, self._on_change = trust, names, lifetime, on_change
        self._is_old = False
        self.key_pair, self._signer, self._timer = self._issue()
        trust.listeners.add(self._follow_authority)

    def close(self) -> None:
        self._timer.cancel()
        self._trust.listeners.discard(self._follow_authority)

    def _issue(self) -> tuple[KeyPair, KeyPair, asyncio.TimerHandle]:
        now, authority = datetime.now(UTC), self._trust.authority
        key_pair, expires_at = authority.issue(self._names, now, self._lifetime)
        # Near the CA's own end lifetimes shrink to nothing, and renewing ever faster would not help.
        delay = max((expires_at - now).total_seconds() / 2, min(self._lifetime.total_seconds() / 2, 60))
        return key_pair, authority.signer, asyncio.get_running_loop().call_later(delay, self._grow_old)

    def _grow_old(self) -> None:
        self._is_old = True
        self._trust.call_in_turn(self._follow_authority)

    def _follow_authority(self) -> None:
        if self._is_old or self._trust.authority.signer != self._signer:
            self._timer.cancel()
            self._is_old = False
            self.key_pair, self._signer, self._timer = self._issue()
        self._on_change()
