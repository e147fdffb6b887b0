"""Finds the objects that make a bug in the compiler raise, and compiles fallbacks in their place.

A query that raises keeps its last value, but that freezes all else in it, and a proxy that connects later has none.
The faulty objects are found by experiment: suspects are replaced until nothing raises, and then as many as can be
are put back. All of it happens between two turns of the event loop, so no proxy sees a trial.
"""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config import failsafe
from controlplane.config.diagnostics import Diagnostic
from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import is_security_policy, kind_of
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database
from controlplane.incremental.failures import Call, failing_calls, rows_near
from controlplane.translate.checks import findings
from controlplane.translate.tables import BY_KIND

# A search gives up after this many runs of queries, of which a trial counts as at least `_TRIAL_RUNS`.
MAX_RUNS = 200_000
_TRIAL_RUNS = 100


class _Swap(NamedTuple):
    key: ObjectKey
    fallback: object


class _GivenUp(Exception):
    pass


class Quarantine:
    """Commits changes, with fallbacks in place of the objects that make a query raise.

    `stage` writes an object's row, as it is done for a change.
    """

    def __init__(self, db: Database, stage: Callable[[ObjectKey, object], None]) -> None:
        self._db, self._stage = db, stage
        self._withheld: dict[ObjectKey, object] = {}
        self._earlier: dict[ObjectKey, object] = {}  # For a bug that shows only once some proxy connects.
        self._unexplained: set[Call] = set()
        self._stuck: set[ObjectKey] = set()

    def commit(self, staged: Collection[ObjectKey]) -> None:
        before = {key: self._row(key) for key in staged if key.group_kind in BY_KIND}
        self._withheld = {key: row for key, row in self._withheld.items() if key not in before}
        if self._withheld and not all(kind_of(key).churns for key in before):
            # What is withheld may have raised only in the company of something that has now changed.
            before = {key: self._row(key) for key in self._withheld} | before
            for key, row in self._withheld.items():
                self._stage(key, row)
            self._withheld = {}
        self._db.commit()
        if self.has_work():
            self._contain(before)
        if self._unexplained:
            self._note_stuck(before)
        for key, row in before.items():
            if row is not None and kind_of(key).keeps_last_version:
                if (now := self._row(key)) is None:
                    self._earlier.pop(key, None)
                elif now is not row and key not in self._withheld:
                    self._earlier[key] = row

    def has_work(self) -> bool:
        return bool(self._db.unwritten or (self._db.failing and self._served_failures() - self._unexplained))

    def diagnostics(self) -> dict[ObjectKey, Diagnostic]:
        found = {}
        for watched in failing_calls(self._db).values():
            for key in (arguments[0] for query, arguments in watched if query is findings):
                found[key] = failsafe.bug_report(key, "checking", "it is in force, but may have problems not listed")
        for key in self._stuck:
            found[key] = failsafe.bug_report(key, "compiling around", "it may not have reached every proxy")
        for key in self._withheld:
            consequence = failsafe.FAILS_CLOSED if is_security_policy(key) else failsafe.KEEPS_LAST
            found[key] = failsafe.bug_report(key, "compiling", consequence)
        return found

    def _row(self, key: ObjectKey) -> object:
        return self._db.peek(BY_KIND[key.group_kind], key)

    def _wanted(self, key: ObjectKey) -> object:
        return self._db.unwritten.get((BY_KIND[key.group_kind], key)) or self._row(key)

    def _served_failures(self) -> set[Call]:
        """The failing calls that proxies depend on. A bug in a check is no reason to withhold anything."""
        calls = failing_calls(self._db)
        return {call for call, watched in calls.items() if any(query is not findings for query, _ in watched)}

    def _note_stuck(self, changed: Collection[ObjectKey]) -> None:
        self._unexplained &= self._served_failures()
        if not self._unexplained:
            self._stuck.clear()
        elif keys := {key for key in changed if kind_of(key).keeps_last_version}:
            near = {key for _, (_, key) in rows_near(self._db, self._unexplained)}
            # A query may raise before it gets to read a policy.
            self._stuck.update(key for key in keys if key in near or is_security_policy(key))
            self._stuck = {key for key in self._stuck if self._row(key) is not None}

    def _contain(self, before: Mapping[ObjectKey, object]) -> None:
        wanted: dict[ObjectKey, object] = {}
        applied: dict[ObjectKey, object] = {}
        limit = self._db.runs + MAX_RUNS

        def apply(swaps: list[_Swap]) -> None:
            nonlocal applied
            earlier, applied = applied, dict(swaps)
            for key in earlier.keys() | applied.keys():
                if (row := applied.get(key, wanted[key])) is not earlier.get(key, wanted[key]):
                    self._stage(key, row)
            self._db.commit()

        def cures(swaps: list[_Swap]) -> bool:
            nonlocal limit
            if self._db.runs > (limit := limit - _TRIAL_RUNS):
                raise _GivenUp
            apply(swaps)
            return not self.has_work()

        swaps: list[_Swap] = []
        try:
            tried: set[tuple[ObjectKey, int]] = set()
            while not swaps or not cures(swaps):
                more = self._suspects(before, wanted, tried, len(swaps) + 1)
                if not more:
                    raise _GivenUp
                swaps += more
            _put_back(swaps, 0, len(swaps), cures)
            apply(swaps)
        except _GivenUp:
            apply([])
            self._unexplained = self._served_failures()
            applied = {key: None for _, key in self._db.unwritten}
            wanted |= {key: self._wanted(key) for key in applied}
            self._db.unwritten.clear()
        self._withheld = {key: wanted[key] for key in applied} | self._withheld

    def _suspects(
        self,
        before: Mapping[ObjectKey, object],
        wanted: dict[ObjectKey, object],
        tried: set[tuple[ObjectKey, int]],
        count: int,
    ) -> list[_Swap]:
        """The likeliest swaps not yet tried: to undo what has just changed, then of rules, and last of the rest.

        Taking a Service away hides a bug in any rule for it, so no batch mixes those three.
        """
        near = [(0, key) for _, key in self._db.unwritten]
        rows = rows_near(self._db, self._served_failures() - self._unexplained)
        near += [(far, key) for far, (_, key) in rows if isinstance(key, ObjectKey)]
        ordered = dict.fromkeys(
            key for _, key in sorted(near, key=lambda pair: (pair[0], is_security_policy(pair[1]), pair[1]))
        )
        changed = [*(key for key in ordered if key in before), *(key for key in before if key not in ordered)]
        rules = [key for key in ordered if kind_of(key).is_first_suspect]
        for keys, depth in ((changed, 1), (rules, None), (ordered, None)):
            for key in keys:
                wanted.setdefault(key, self._wanted(key))
            options = (
                (step, _Swap(key, fallback))
                for key in keys
                for step, fallback in enumerate(self._fallbacks(key, wanted[key], before)[:depth])
                if (key, step) not in tried and fallback is not wanted[key]
            )
            if batch := list(itertools.islice(options, count)):
                tried.update((swap.key, step) for step, swap in batch)
                return [swap for _, swap in batch]
        return []

    def _fallbacks(self, key: ObjectKey, row: object, before: Mapping[ObjectKey, object]) -> list[object]:
        """What may be compiled in an object's place, the mildest first."""
        earlier = before.get(key, self._earlier.get(key))
        if isinstance(policy := row or earlier, failsafe.Policy):
            return [failsafe.closed(policy), failsafe.closed_widely(policy.meta)]
        if not kind_of(key).may_be_left_out:
            return [earlier] if key in before or earlier else []
        # A policy may find its pods by a Service's selector.
        nothing = replace(row, ports=()) if isinstance(row, Service) else None
        return [nothing] if earlier is None else [earlier, nothing]


def _put_back(swaps: list[_Swap], start: int, end: int, cures: Callable[[list[_Swap]], bool]) -> None:
    """Remove those of `swaps[start:end]` that the cure does not need, the last first."""
    if cures(swaps[:start] + swaps[end:]):
        del swaps[start:end]
    elif end - start > 1:
        _put_back(swaps, middle := (start + end) // 2, end, cures)
        _put_back(swaps, start, middle, cures)
