"""Long lists that are cut into parts, so that a change to one item re-runs the work for one part and not for all."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Concatenate, Generic, ParamSpec, TypeVar

import msgspec

from controlplane.incremental.database import Database, Query

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_USUAL_LENGTH = 64
_SHARDS = 64
_NO_NAMES = frozenset[str]()

# A large set of names, as a fixed number of small ones. Each name is always in the same one.
Sharded = tuple[frozenset[str], ...]


class Part(msgspec.Struct, Generic[T], frozen=True, gc=False, cache_hash=True):
    """Some items of a list. It is hashed only once, so it is cheap as the key of a query."""

    items: tuple[T, ...]


def split(items: Sequence[T], name: Callable[[T], str]) -> list[Part[T]]:
    """An item's name decides whether a part ends with it, so an item that comes or goes leaves other parts alone."""
    if len(items) <= _USUAL_LENGTH:
        return [Part(tuple(items))] if items else []
    hashes = map(zlib.crc32, map(str.encode, map(name, items[:-1])))
    ends = [at for at, hashed in enumerate(hashes, 1) if hashed % _USUAL_LENGTH == 0]
    return [Part(tuple(items[start:end])) for start, end in zip([0, *ends], [*ends, len(items)], strict=True)]


def for_each(
    db: Database, query: Query[Concatenate[T, P], R], parts: Sequence[T], *args: P.args, **kwargs: P.kwargs
) -> list[R]:
    """The query's value for each part. That of a lone part is not kept, since any change would make it out of date."""
    run = query.function if len(parts) == 1 else query
    return [run(db, part, *args, **kwargs) for part in parts]


def shard_of(name: str, shards: int) -> int:
    return zlib.crc32(name.encode()) % shards


def sharded(names: Iterable[str]) -> Sharded:
    found, shards = defaultdict[int, list[str]](list), [_NO_NAMES] * _SHARDS
    for name in names:
        found[shard_of(name, _SHARDS)].append(name)
    for number, own in found.items():
        shards[number] = frozenset(own)
    return tuple(shards)


def union(sets: Sequence[Sharded]) -> Sharded:
    """Of at least one set. No name is looked at in Python."""
    return sets[0] if len(sets) == 1 else tuple(map(_NO_NAMES.union, *sets))
