import pytest

from controlplane.incremental import Database, Index, Table, query
from controlplane.incremental.failures import failing_calls, rows_near

NUMBERS, NAMES = Table(), Table()
BY_PARITY = Index(NUMBERS, lambda number: [(number % 2, number)])


@query
def sum_of_odd(db):
    return sum(db.find(BY_PARITY, 1))


@query
def share(db, key):
    return sum_of_odd(db) / db.get(NUMBERS, key)


@query
def named_share(db, name):
    return share(db, db.get(NAMES, name))


@pytest.fixture
def db():
    db = Database(lambda *_: None)
    for key, number in {"zero": 0, "one": 1, "two": 2, "three": 3}.items():
        db.stage(NUMBERS, key, number)
    for name, key in {"first": "zero", "second": "zero", "sound": "two"}.items():
        db.stage(NAMES, name, key)
    db.commit()
    return db


def test_a_failing_call_comes_with_the_watches_that_depend_on_it(db):
    for name in ("first", "second", "sound"):
        db.watch(lambda: None, named_share, name)
    first, second = (named_share, ("first",)), (named_share, ("second",))
    assert failing_calls(db) == {(share, ("zero",)): {first, second}, first: {first}, second: {second}}


def test_a_call_is_no_longer_failing_once_it_runs_well_or_is_not_watched(db):
    first, _ = (db.watch(lambda: None, named_share, name) for name in ("first", "second"))
    first.close()
    assert failing_calls(db).keys() == {(share, ("zero",)), (named_share, ("second",))}
    db.stage(NUMBERS, "zero", 4)
    db.commit()
    assert failing_calls(db) == {}


def test_the_rows_that_a_failing_call_read_come_nearest_first_and_then_its_callers(db):
    for name in ("first", "sound"):
        db.watch(lambda: None, named_share, name)
    near = list(rows_near(db, failing_calls(db)))
    assert [row for _, row in near] == [(NUMBERS, "zero"), (NUMBERS, "one"), (NUMBERS, "three"), (NAMES, "first")]
    zero, one, three, first = (distance for distance, _ in near)
    assert zero < one == three < first
    assert list(rows_near(db, [])) == []
