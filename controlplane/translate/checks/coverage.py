"""Whether one match takes every request that another does. In doubt, it does not."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Generic, TypeVar

import re2

from controlplane.config.routing.route_set import MatchContext
from controlplane.model.route import RequestMatch, TextMatch

T = TypeVar("T")
_Condition = tuple[str, TextMatch]
# Comparing every pair would let one long list of rules hold up the whole mesh's updates.
MOST_COMPARISONS = 50
_LONGEST_LEAD, _MOST_CONDITIONS = 100, 8
_LITERAL = re.compile(r"\^?((?:[-\w/,:;=@~ ](?![*?{]))*)", re.ASCII)


def _lead(match: TextMatch) -> str:
    """What every text that it matches starts with."""
    if match.kind != "regex":
        return match.text
    return "" if "|" in match.text or not (found := _LITERAL.match(match.text)) else found[1]


def _text_covers(outer: TextMatch, inner: TextMatch) -> bool:
    if outer == inner or outer.kind == "present":
        return True
    if outer.kind == "regex" and inner.kind == "exact":
        return inner.text.isascii() and outer.text.isascii() and re2.fullmatch(outer.text, inner.text) is not None
    is_prefix_as_regex = outer.kind == "regex" and outer.text.removeprefix("^").removesuffix("$") == f"{_lead(outer)}.*"
    return (outer.kind == "prefix" or is_prefix_as_regex) and _lead(inner).startswith(_lead(outer))


def _path_covers(outer: RequestMatch, inner: RequestMatch) -> bool:
    wide, narrow = outer.path, inner.path
    if wide == TextMatch("prefix", "/"):
        return True
    if outer.ignore_path_case and wide.kind != "regex":
        kind = "prefix" if narrow.kind == "regex" else narrow.kind
        return _text_covers(TextMatch(wide.kind, wide.text.lower()), TextMatch(kind, _lead(narrow).lower()))
    if inner.ignore_path_case and narrow.kind != "regex":
        return wide.text in (".*", "/.*")
    return _text_covers(wide, narrow)


def _conditions_cover(outer: Iterable[_Condition], inner: Iterable[_Condition]) -> bool:
    narrow = dict(inner)
    return all(name in narrow and _text_covers(wide, narrow[name]) for name, wide in outer)


def request_covers(outer: RequestMatch, inner: RequestMatch) -> bool:
    return (
        _path_covers(outer, inner)
        and set(outer.without_headers) <= set(inner.without_headers)
        and _conditions_cover(outer.headers, inner.headers)
        and _conditions_cover(outer.query, inner.query)
    )


def context_covers(outer: MatchContext, inner: MatchContext) -> bool:
    return (
        outer.port in (0, inner.port)
        and (not outer.gateways or (bool(inner.gateways) and inner.gateways <= outer.gateways))
        and outer.source_labels <= inner.source_labels
        and outer.source_namespace in ("", inner.source_namespace)
    )


def _exact_conditions(request: RequestMatch) -> list[_Condition | None]:
    exact = [each for each in (*request.headers, *request.query) if each[1].kind == "exact"]
    return [*exact[:_MOST_CONDITIONS], None]


class EarlierMatches(Generic[T]):
    """Files matches by how their path starts and by an exact condition, so that a long list is not searched whole."""

    def __init__(self) -> None:
        self._filed: dict[object, list[tuple[int, RequestMatch, MatchContext, T]]] = defaultdict(list)
        self._lengths: set[int] = set()
        self._count = 0

    def add(self, request: RequestMatch, context: MatchContext, owner: T) -> None:
        lead = _lead(request.path).lower().removesuffix("/")[:_LONGEST_LEAD]
        self._filed[lead, _exact_conditions(request)[0]].append((self._count, request, context, owner))
        self._lengths.add(len(lead))
        self._count += 1

    def covering(self, request: RequestMatch, context: MatchContext) -> T | None:
        """The owner of the first that takes all such requests."""
        lead, conditions = _lead(request.path).lower(), _exact_conditions(request)
        keys = {(lead[:length], each) for length in self._lengths for each in conditions}
        candidates = heapq.merge(*(self._filed[key] for key in keys if key in self._filed))
        for _, outer, where, owner in islice(candidates, MOST_COMPARISONS):
            if context_covers(where, context) and request_covers(outer, request):
                return owner
        return None
