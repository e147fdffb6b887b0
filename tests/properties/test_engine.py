"""After any history, the query engine agrees with plain functions of the rows, and keeps only what is watched."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from controlplane.incremental import Database, Index, Table, query

NUMBERS = Table()
BY_DIVISOR = Index(NUMBERS, lambda number: [(divisor, number // 4) for divisor in (2, 3) if number % divisor == 0])
KEYS = range(4)


@query
def linked(db, key):
    """Which row it reads second depends on the first."""
    number = db.get(NUMBERS, key)
    return None if number is None else db.get(NUMBERS, number % len(KEYS))


@query
def multiples(db, key):
    return db.find(BY_DIVISOR, 2 + key % 2)


@query
def chosen(db, key):
    """Which query it calls depends on a row."""
    return multiples(db, key) if (db.get(NUMBERS, key) or 0) % 2 else linked(db, key)


@query
def summary(db, key):
    """It reads a row both directly and through other queries, so it can tell if they are behind."""
    return bool(db.get(NUMBERS, key)), chosen(db, key), chosen(db, (key + 1) % len(KEYS))


def expected(rows, name, key):
    """The queries once more, with no engine."""
    number = rows.get(key)
    match name:
        case "linked":
            return None if number is None else rows.get(number % len(KEYS))
        case "multiples":
            return [rows[row] // 4 for row in sorted(rows) if rows[row] % (2 + key % 2) == 0]
        case "chosen":
            return expected(rows, "multiples" if (number or 0) % 2 else "linked", key)
    return bool(number), expected(rows, "chosen", key), expected(rows, "chosen", (key + 1) % len(KEYS))


QUERIES = {memoised.name: memoised for memoised in (linked, multiples, chosen, summary)}
keys = st.sampled_from(KEYS)
calls = st.tuples(st.sampled_from(list(QUERIES)), keys)
writes = st.lists(st.tuples(keys, st.sampled_from([None, None, *range(10)])), min_size=1, max_size=4)


class Engine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.db, self.rows = Database(), {}
        self.watches, self.notified = {}, []

    @initialize(writes=writes, call=calls)
    def start(self, writes, call):
        self.commit(writes)
        self.watch(call)

    @rule(call=calls)
    def watch(self, call):
        name, key = call
        watch = self.db.watch(lambda: self.notified.append(watch), QUERIES[name], key)
        self.watches[watch] = call

    @precondition(lambda self: self.watches)
    @rule(position=st.integers(0, 9))
    def close(self, position):
        watch = list(self.watches)[position % len(self.watches)]
        del self.watches[watch]
        watch.close()

    @rule(call=calls)
    def call_without_watching(self, call):
        name, key = call
        assert QUERIES[name](self.db, key) == expected(self.rows, name, key)

    @rule(writes=writes)
    def commit(self, writes):
        before, runs = self.rows, self.db.runs
        self.rows = {key: row for key, row in (before | dict(writes)).items() if row is not None}
        edited = {key for key in KEYS if before.get(key) != self.rows.get(key)}
        for key, row in writes:
            self.db.stage(NUMBERS, key, row, cause=key)
        self.notified.clear()
        self.db.commit()

        for watch, call in self.watches.items():
            has_changed = expected(before, *call) != expected(self.rows, *call)
            assert self.notified.count(watch) == has_changed
            if has_changed:
                assert watch.causes and watch.causes <= edited
        assert self.watches.keys() >= set(self.notified)
        assert edited or self.db.runs == runs
        assert len(self.db) == len(self.fresh_database())

    @invariant()
    def every_watch_is_current(self):
        for watch, call in self.watches.items():
            assert watch.value == expected(self.rows, *call)

    def fresh_database(self):
        db = Database()
        for key, row in self.rows.items():
            db.stage(NUMBERS, key, row)
        db.commit()
        for name, key in self.watches.values():
            db.watch(lambda: None, QUERIES[name], key)
        return db


TestEngine = Engine.TestCase
TestEngine.settings = settings(stateful_step_count=30)
