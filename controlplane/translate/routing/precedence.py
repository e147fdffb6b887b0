"""The order of the matches of route sets that are merged by precedence, as the Gateway API specifies it.

An exact path comes first, then the longest prefix, a method, the most headers, the most query parameters, the oldest
route set, and its first rule. The place of a regular expression is left open. Here it follows every prefix but `/`,
which would leave it nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta
from controlplane.incremental import shard_of
from controlplane.model.route import RequestMatch
from controlplane.translate.routing.selection import RuleMatch

_PATH_KINDS = ("exact", "segments", "regex", "prefix")
_PATH_SHARDS, _SHARDS_IN_A_BLOCK = 1024, 32


class PathRank(NamedTuple):
    """The first part of a match's place, which its path alone decides.

    Two exact paths, or two prefixes with as many segments, never match the same request. So their order is free, and a
    hash spreads them over shards that are compiled apart.
    """

    kind: int
    shallowness: int = 0
    shard: int = 0

    @property
    def block(self) -> tuple[int, int, int]:
        """Neighbouring shards have the same."""
        return self.kind, self.shallowness, self.shard // _SHARDS_IN_A_BLOCK


def path_rank(request: RequestMatch) -> PathRank:
    path, kind = request.path, _PATH_KINDS.index(request.path.kind)
    if path.kind not in ("exact", "segments"):
        return PathRank(kind)
    return PathRank(kind, -path.text.count("/") if path.kind == "segments" else 0, shard_of(path.text, _PATH_SHARDS))


def by_precedence(matches: Iterable[RuleMatch], metas: Mapping[ObjectKey, Meta]) -> list[RuleMatch]:
    """Each route set's `matches` come in the order in which they are written."""

    def place(found: RuleMatch) -> tuple[object, ...]:
        request, meta = found.match.request, metas[found.owner]
        has_method = any(name == ":method" for name, _ in request.headers)
        conditions = -len(request.path.text), not has_method, -len(request.headers), -len(request.query)
        return path_rank(request), conditions, meta.created, f"{meta.namespace}/{meta.name}", meta.key.kind

    return sorted(matches, key=place)


def repeated(ordered: Iterable[RuleMatch]) -> Iterator[tuple[RuleMatch, RuleMatch]]:
    """Each match that never takes a request, with the equal one before it. A wider match always comes later."""
    first: dict[object, RuleMatch] = {}
    for found in ordered:
        request = found.match.request
        winner = first.setdefault((request.path, frozenset(request.headers), frozenset(request.query)), found)
        if winner is not found:
            yield found, winner
