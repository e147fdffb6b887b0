import pytest

from controlplane.incremental import Database, Index, Table, query

NUMBERS = Table()
BY_PARITY = Index(NUMBERS, lambda number: [(number % 2, number)])
BY_TENS = Index(NUMBERS, lambda number: [(number // 10, True)])


@query
def sign(db, key):
    number = db.get(NUMBERS, key)
    return None if number is None else number >= 0


@query
def description(db, key):
    return {None: "missing", True: "positive", False: "negative"}[sign(db, key)]


@query
def evens(db):
    return db.find(BY_PARITY, 0)


@query
def with_tens(db, tens):
    return db.find(BY_TENS, tens)


@query
def consistent(db, key):
    assert sign(db, key) == (db.get(NUMBERS, key) >= 0), "saw a stale value"
    return db.get(NUMBERS, key)


@query
def pointed_at(db):
    return db.get(NUMBERS, "b" if db.get(NUMBERS, "a") else "c")


@query
def inverse(db, key):
    return 1 / db.get(NUMBERS, key)


@query
def doubled_inverse(db, key):
    return 2 * inverse(db, key)


@query
def calls_ahead(db):
    return defined_later(db)


@query
def defined_later(db):
    return 1


def write(db, **rows):
    for key, row in rows.items():
        db.stage(NUMBERS, key, row)
    before = db.runs
    db.commit()
    return db.runs - before


def test_a_read_that_found_nothing_is_recorded():
    db, changes = Database(), []
    watch = db.watch(lambda: changes.append(watch.value), description, "a")
    assert watch.value == "missing"
    write(db, a=1)
    write(db, a=None)
    assert changes == ["positive", "missing"]


def test_a_commit_stops_where_a_value_comes_out_equal():
    db, changes = Database(), []
    write(db, a=1)
    db.watch(lambda: changes.append(1), description, "a")
    assert [write(db, a=1), write(db, b=5), write(db, a=2), write(db, a=-2)] == [0, 0, 1, 2]
    assert changes == [1]


def test_staged_rows_are_invisible_until_the_commit():
    db = Database()
    db.stage(NUMBERS, "a", 1)
    assert description(db, "a") == "missing"
    db.commit()
    assert description(db, "a") == "positive"


def test_an_index_is_ordered_by_key_and_wakes_only_its_own_readers():
    db = Database()
    watch = db.watch(lambda: None, evens)
    write(db, z=2, a=4, m=3)
    assert watch.value == [4, 2]
    assert write(db, m=5) == 0
    write(db, m=6, z=1)
    assert watch.value == [4, 6]


def test_a_query_never_sees_a_stale_value():
    db = Database()
    write(db, a=1)
    watch = db.watch(lambda: None, consistent, "a")
    write(db, a=-1)
    assert watch.value == -1


def test_a_query_follows_only_what_it_read_last():
    db = Database()
    write(db, a=1, b=2, c=3)
    watch = db.watch(lambda: None, pointed_at)
    assert [write(db, c=4), write(db, a=0), write(db, b=5), watch.value] == [0, 1, 0, 4]
    assert [write(db, a=1), watch.value] == [1, 5]


def test_values_are_kept_only_while_something_watches_them():
    db = Database()
    first, second = (db.watch(lambda: None, description, "a") for _ in range(2))
    first.close()
    write(db, a=1)
    assert second.value == "positive"
    second.close()
    assert len(db) == 0


def test_a_query_that_raises_keeps_its_last_value_and_recovers():
    errors = []
    db = Database(lambda name, _: errors.append(name))
    write(db, a=2, b=0)
    had_value, never_had = (db.watch(lambda: None, doubled_inverse, key) for key in "ab")
    assert never_had.has_failed
    write(db, a=0, b=4)
    assert (had_value.value, never_had.value) == (1, 0.5)
    assert errors[-1] == "inverse('a',)"
    write(db, a=1)
    assert had_value.value == 2


def test_a_query_cannot_call_one_defined_after_it():
    with pytest.raises(RuntimeError, match="defined_later must be defined before"):
        calls_ahead(Database())


def test_a_watch_is_told_the_causes_of_its_change_and_no_others():
    db = Database()
    watch = db.watch(lambda: None, evens)
    for rows, causes in (({"a": 2, "b": 3}, {"a"}), ({"a": 5, "b": 4, "c": 7}, {"a", "b"})):
        for key, number in rows.items():
            db.stage(NUMBERS, key, number, key)
        db.commit()
        assert (watch.causes, watch.serial) == (causes, db.serial)
    assert db.dependents([(NUMBERS, "a"), (NUMBERS, "b")], [watch]) == [(), (0,)]


def test_arguments_are_passed_by_position():
    with pytest.raises(TypeError, match="arguments of sign by position"):
        sign(Database(), key="a")


def test_each_of_many_watches_is_told_until_it_is_closed():
    db, told = Database(), []
    watches = [db.watch(lambda number=number: told.append(number), sign, "a") for number in range(20)]
    for watch in watches[5:]:
        watch.close()
    write(db, a=1)
    assert sorted(told) == [0, 1, 2, 3, 4]
    for watch in watches[:5]:
        watch.close()
    assert len(db) == 0


def test_a_watch_that_is_closed_during_a_commit_is_not_told():
    def close_both():
        told.append(True)
        for watch in watches:
            watch.close()

    db, told = Database(), []
    watches = [db.watch(close_both, sign, "a") for _ in range(2)]
    write(db, a=1)
    assert told == [True]


def test_peeking_records_no_read():
    db = Database()
    write(db, a=1)
    assert [db.peek(NUMBERS, "a"), db.peek(NUMBERS, "b"), len(db)] == [1, None, 0]


def test_an_index_that_is_first_read_late_has_the_earlier_rows():
    db = Database()
    write(db, b=2, a=4, c=3)
    assert evens(db) == [4, 2]


def test_an_index_can_be_emptied_and_filled_again():
    db = Database()
    watch = db.watch(lambda: None, evens)
    write(db, a=2)
    write(db, a=None)
    assert watch.value == []
    write(db, b=4)
    assert watch.value == [4]


def test_an_edit_that_leaves_its_index_entry_the_same_wakes_no_reader():
    db = Database()
    write(db, a=11)
    watch = db.watch(lambda: None, with_tens, 1)
    assert write(db, a=12) == 0 and watch.value == [True]
    assert write(db, a=22) == 1 and watch.value == []


def test_a_change_has_no_causes_if_only_unrelated_writes_name_one():
    db = Database()
    watch = db.watch(lambda: None, description, "a")
    db.stage(NUMBERS, "b", 1, "unrelated")
    write(db, a=1)
    assert (watch.value, watch.causes) == ("positive", set())


def test_a_watch_that_never_had_a_value_raises_what_its_query_did():
    db = Database(lambda *_: None)
    write(db, a=0)
    watch = db.watch(lambda: None, doubled_inverse, "a")
    with pytest.raises(ZeroDivisionError):
        _ = watch.value


def test_a_row_that_an_index_raises_for_is_left_unwritten():
    errors = []
    db = Database(lambda name, error: errors.append((name, type(error))))
    write(db, a=2)
    watch = db.watch(lambda: None, evens)
    write(db, a="text", b=4)
    assert errors == [("an index of a", TypeError)]
    assert (watch.value, db.peek(NUMBERS, "a"), db.unwritten) == ([2, 4], 2, {(NUMBERS, "a"): "text"})
    write(db, a=6)
    assert (watch.value, db.unwritten) == ([6, 4], {})


def test_without_a_handler_an_index_that_raises_fails_the_commit():
    with pytest.raises(TypeError):
        write(Database(), a="text")


def test_without_a_handler_a_query_that_raises_fails_the_commit():
    db = Database()
    write(db, a=1)
    db.watch(lambda: None, inverse, "a")
    with pytest.raises(ZeroDivisionError):
        write(db, a=0)
