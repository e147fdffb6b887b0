"""What each replica knows about how far objects have got. Each keeps that in one annotation of a shared Lease."""

import asyncio
import contextlib
import hashlib
import logging
import secrets
import time
from typing import Any, NamedTuple

import msgspec

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.kube.api import MERGE, OWNER_LABELS, ApiError, api_path, status_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.value import Value

log = logging.getLogger(__name__)

MAX_NAMED_PROXIES = 10
# All replicas' records are annotations of one object, and those may hold 256 KiB together.
MAX_RECORD_BYTES = 40_000
_MAX_ENFORCED = 2_000
_MAX_UNDEPLOYED, _MAX_REASON_LENGTH = 20, 500
NAME = "meshctl-status"
BEAT_SECONDS = 2.0
DEAD_SECONDS = 10.0

_PREFIX = "replicas.meshctl.io/"
_REFUSALS = (400, 403, 404, 405, 422)


class Lag(Value, frozen=True, omit_defaults=True):
    """Why an object is not live."""

    count: int = 0
    proxies: tuple[str, ...] = ()  # The first few, each with what it owes.
    rejections: tuple[str, ...] = ()


UNREPORTED = Lag()  # The replica holds the edit back, or has no room to say more.


class ReplicaRecord(Value, frozen=True):
    """What one replica tells the others.

    Every write to a kind up to the resourceVersion in `seen` is live on this replica's proxies, but for `lags`.
    """

    replica: str
    seen: dict[str, int] = {}
    lags: dict[str, Lag] = {}  # By `tag`.
    obstacles: int = 0  # A checksum of the diagnostics that keep parts of objects from proxies.
    enforced: frozenset[str] = frozenset()  # Policies that only proxies without the label enforce, by `tag`.
    undeployed: dict[str, str] = {}  # The leader's reasons why Gateways lack their own proxies, by NAMESPACE/NAME.


class _Encoded(Value, frozen=True):
    replica: str
    beat: str
    seen: dict[str, int]
    lags: list[tuple[str, Lag]] = []
    obstacles: int = 0
    enforced: str = ""
    undeployed: dict[str, str] = {}


def kind_name(key: ObjectKey) -> str:
    """What a record calls an object's kind. Istio's kinds have no group there, as older replicas expect."""
    return key.kind if kind_of(key).is_istio else f"{key.kind}.{key.group}"


def tag(name: ObjectKey | str) -> str:
    """A hash that names an object or a replica. It is short, so that a record can list thousands of objects."""
    if isinstance(name, ObjectKey):
        name = name._replace(kind=kind_name(name))
    return hashlib.blake2b(str(name).encode(), digest_size=5).hexdigest()


def encode(record: ReplicaRecord, beat: str) -> str:
    """A record that is too long vouches for nothing. `beat` makes it differ from the last, as a sign of life."""
    sharing: dict[Lag, list[str]] = {}
    for name, lag in record.lags.items():
        sharing.setdefault(lag, []).append(name)
    lags = [(" ".join(names), lag) for lag, names in sharing.items()]
    enforced = " ".join(sorted(record.enforced)[:_MAX_ENFORCED])
    without_detail = [(" ".join(names for names, _ in lags), UNREPORTED)]
    undeployed = {name: why[:_MAX_REASON_LENGTH] for name, why in sorted(record.undeployed.items())[:_MAX_UNDEPLOYED]}
    for listed, reasons in ((lags, undeployed), (without_detail, undeployed), (without_detail, {})):
        encoded = _Encoded(record.replica, beat, record.seen, listed, record.obstacles, enforced, reasons)
        text = msgspec.json.encode(encoded)
        if len(text) <= MAX_RECORD_BYTES:
            return text.decode()
    return msgspec.json.encode(_Encoded(record.replica, beat, {})).decode()


def decode(text: str) -> ReplicaRecord:
    """A record that cannot be read vouches for nothing."""
    try:
        encoded = msgspec.json.decode(text, type=_Encoded)
    except msgspec.DecodeError:
        return ReplicaRecord("unknown")
    lags = {name: lag for names, lag in encoded.lags for name in names.split()}
    enforced = frozenset(encoded.enforced.split())
    return ReplicaRecord(encoded.replica, encoded.seen, lags, encoded.obstacles, enforced, encoded.undeployed)


class _Peer(NamedTuple):
    text: str
    record: ReplicaRecord
    silence: float = 0.0


class Replicas:
    """The live replicas, and their records.

    The replica whose annotation sorts first writes status. Two at once do no harm, as each waits for the other.
    """

    def __init__(self, client: KubeClient, namespace: str, replica: str) -> None:
        self.name = replica
        self._client = client
        self._leases = api_path("coordination.k8s.io", "leases", namespace)
        self._own = _PREFIX + tag(replica)
        self._peers: dict[str, _Peer] = {}
        self._published: ReplicaRecord | None = None
        self._beat_at = self._read_at = float("-inf")
        self._is_alone = False

    @property
    def is_writer(self) -> bool:
        return all(self._own < name for name in self._live())

    async def exchange(self, record: ReplicaRecord) -> list[ReplicaRecord] | None:
        """Publish this record and return the other live replicas', or None if nothing can be known for now."""
        is_due = time.monotonic() >= self._beat_at + BEAT_SECONDS
        if self._is_alone and not is_due:
            return []
        try:
            async with asyncio.timeout(DEAD_SECONDS / 2):
                if is_due or record != self._published:
                    lease = await self._publish(record)
                else:
                    lease = await self._client.send("GET", f"{self._leases}/{NAME}")
        except API_FAILURES as error:
            return self._without_lease(error)
        if self._is_alone:
            log.info("this replica now shares the status Lease")
        self._is_alone = False
        self._read(lease["metadata"].get("annotations") or {})
        return [peer.record for peer in self._live().values()]

    async def leave(self) -> None:
        """Spares the others the wait."""
        if self._published:
            with contextlib.suppress(*API_FAILURES):
                async with asyncio.timeout(2):
                    await self._annotate({self._own: None})

    def _live(self) -> dict[str, _Peer]:
        return {name: peer for name, peer in sorted(self._peers.items()) if peer.silence < DEAD_SECONDS}

    async def _publish(self, record: ReplicaRecord) -> dict[str, Any]:
        self._beat_at = time.monotonic()
        own = {self._own: encode(record, secrets.token_hex(4))}
        try:
            lease = await self._annotate({**dict.fromkeys(self._peers.keys() - self._live().keys()), **own})
        except ApiError as error:
            if error.status != 404:
                raise
            metadata = {"name": NAME, "labels": OWNER_LABELS, "annotations": own}
            lease = await self._client.send("POST", self._leases, {"metadata": metadata})
        self._published = record
        return lease

    async def _annotate(self, annotations: dict[str, str | None]) -> dict[str, Any]:
        patch = {"metadata": {"annotations": annotations}}
        return await self._client.send("PATCH", f"{self._leases}/{NAME}", patch, MERGE)

    def _read(self, annotations: dict[str, str]) -> None:
        # Clocks may differ, and while we could not reach the API server the others may not have either.
        now = time.monotonic()
        elapsed, self._read_at = min(now - self._read_at, BEAT_SECONDS), now
        before, self._peers = self._peers, {}
        for name, text in annotations.items():
            if name.startswith(_PREFIX) and name != self._own:
                if (peer := before.get(name)) and peer.text == text:
                    self._peers[name] = peer._replace(silence=peer.silence + elapsed)
                else:
                    self._peers[name] = _Peer(text, decode(text))

    def _without_lease(self, error: Exception) -> list[ReplicaRecord] | None:
        status = status_of(error)
        was_shared, self._published = self._published is not None, None
        # Unless it is refused for good, the Lease has just been made or deleted, or the API server is away for now.
        if not self._is_alone and (status not in _REFUSALS or (status == 404 and was_shared)):
            return None
        if not self._is_alone:
            message = "cannot share the status Lease; Programmed covers only the proxies of this replica"
            log.warning(message, extra={"error": str(error)})
        self._is_alone, self._peers = True, {}
        return []
