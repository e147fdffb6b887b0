"""What one replica knows about how far objects have got, in the form in which replicas tell each other."""

import hashlib

import msgspec

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.model.value import Value

MAX_NAMED_PROXIES = 10
# All replicas' records are annotations of one object, and those may hold 256 KiB together.
MAX_RECORD_BYTES = 40_000
_MAX_ENFORCED = 2_000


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


class _Encoded(Value, frozen=True):
    replica: str
    beat: str
    seen: dict[str, int]
    lags: list[tuple[str, Lag]] = []
    obstacles: int = 0
    enforced: str = ""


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
    for listed in (lags, without_detail):
        text = msgspec.json.encode(_Encoded(record.replica, beat, record.seen, listed, record.obstacles, enforced))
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
    return ReplicaRecord(encoded.replica, encoded.seen, lags, encoded.obstacles, frozenset(encoded.enforced.split()))
