import itertools

from controlplane.incremental import Database, Table, query
from controlplane.incremental.parts import for_each, sharded, split, union

LISTS = Table()
NAMES = [f"pod-{number}" for number in range(1000)]


@query
def size_of(_, part):
    return len(part.items)


@query
def total(db):
    return sum(for_each(db, size_of, split(db.get(LISTS, "names") or (), str)))


@query
def length_plus(db, number):
    return len(db.get(LISTS, "names") or ()) + number


def write(db, names):
    db.stage(LISTS, "names", tuple(names))
    db.commit()


def test_the_parts_make_up_the_list():
    for names in ([], NAMES[:3], NAMES):
        assert list(itertools.chain(*(part.items for part in split(names, str)))) == names


def test_an_item_that_goes_reruns_the_work_for_one_part():
    db = Database()
    write(db, NAMES)
    watch, runs = db.watch(list, total), db.runs
    assert runs > 5
    write(db, NAMES[:500] + NAMES[501:])
    assert (watch.value, db.runs - runs) == (999, 2)


def test_the_value_for_a_lone_part_is_not_kept():
    db = Database()
    write(db, NAMES[:3])
    assert (db.watch(list, total).value, db.runs) == (3, 1)


def test_a_row_with_many_readers_reaches_those_that_remain():
    db = Database()
    watches = [db.watch(list, length_plus, number) for number in range(100)]
    for watch in watches[::2]:
        watch.close()
    write(db, NAMES[:3])
    assert [watch.value for watch in watches[1::2]] == [3 + number for number in range(1, 100, 2)]
    assert db.runs == 150


def test_a_name_changes_only_its_own_shard_and_sets_join_shard_by_shard():
    whole = sharded(NAMES)
    assert sorted(itertools.chain(*whole)) == sorted(NAMES)
    assert sum(before != after for before, after in zip(sharded(NAMES[1:]), whole, strict=True)) == 1
    assert union([sharded(NAMES[:600]), sharded(NAMES[400:])]) == union([whole]) == whole
