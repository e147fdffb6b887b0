import itertools
import random

import pytest

from controlplane.incremental import Database, LabelIndex, NestedIndex, SelectorIndex, Table, query

SETS = Table()
AS_SELECTORS = SelectorIndex(SETS, lambda row: [(row[1:], row[0])])
AS_LABELS = LabelIndex(SETS, lambda row: [(row[1:], row[0])])
KEYS = [(place, frozenset(chosen)) for place in "xy" for n in range(4) for chosen in itertools.combinations("abc", n)]


@query
def found(db, index, key):
    return db.find(index, key)


@pytest.mark.parametrize(("index", "matches"), [(AS_SELECTORS, frozenset.issubset), (AS_LABELS, frozenset.issuperset)])
def test_a_write_reruns_just_the_readers_whose_matches_change(index, matches):
    db, chance, rows, watches = Database(), random.Random(0), {}, {}
    for _ in range(500):
        key, name = chance.choice(KEYS), chance.randrange(8)
        if key in watches:
            watches.pop(key).close()
        else:
            watches[key] = db.watch(lambda: None, found, index, key)
        in_use = {row[1] for row in rows.values() if row}
        rows[name] = chance.choice([None, (name, *chance.choice(KEYS))])
        before, runs = {key: watch.value for key, watch in watches.items()}, db.runs
        db.stage(SETS, name, rows[name])
        db.commit()

        for (place, labels), watch in watches.items():
            expected = [row[0] for row in rows.values() if row and row[1] == place and matches(row[2], labels)]
            assert watch.value == sorted(expected)
        new_place = {row[1] for row in rows.values() if row} - in_use  # Its first row re-runs all that read there.
        reruns = (key[0] in new_place or name in before[key] + watch.value for key, watch in watches.items())
        assert db.runs - runs <= sum(reruns)


@query
def selecting(db, name):
    return db.find(AS_SELECTORS, db.get(SETS, name)[1:])


def test_a_row_is_a_cause_of_what_first_matches_it_in_the_same_commit():
    db = Database()
    db.stage(SETS, "pod", ("pod", "x", frozenset("c")))
    db.commit()
    watch = db.watch(lambda: None, selecting, "pod")

    db.stage(SETS, "pod", ("pod", "x", frozenset("ab")), "relabelled")
    db.stage(SETS, "policy", ("policy", "x", frozenset("a")), "created")
    db.stage(SETS, "other", ("other", "x", frozenset("ad")), "unrelated")
    db.commit()

    assert watch.causes == {"relabelled", "created"}
    assert db.dependents([(SETS, "policy"), (SETS, "other")], [watch]) == [(0,), ()]


OTHERS = Table()
NESTED = NestedIndex([SETS, OTHERS], lambda row: [((row[1], member), row[0]) for member in row[2]])


@query
def members(db, place):
    return db.members(NESTED, place)


def test_the_members_of_a_place_are_read_again_only_when_one_comes_or_goes():
    db, chance, rows = Database(), random.Random(0), {0: (0, "x", frozenset("a"))}
    db.stage(SETS, 0, rows[0])
    db.commit()
    watches = {place: db.watch(lambda: None, members, place) for place in "xy"}
    for _ in range(300):
        name = chance.randrange(6)
        rows[name] = chance.choice([None, (name, *chance.choice(KEYS))])
        before, runs = {place: watch.value for place, watch in watches.items()}, db.runs
        db.stage(OTHERS if name % 2 else SETS, name, rows[name])
        db.commit()

        for place, watch in watches.items():
            assert watch.value == sorted(
                {member for row in rows.values() if row and row[1] == place for member in row[2]}
            )
        assert db.runs - runs == sum(before[place] != watch.value for place, watch in watches.items())
