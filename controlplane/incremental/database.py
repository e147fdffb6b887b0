"""The query engine: tables of inputs, and memoised queries that are kept up to date as those change.

A query is a pure function of tables and of other queries. Its reads are recorded, even those that find nothing.
A commit re-runs the readers of what changed and stops where a value comes out equal. A query may call only
queries defined before it, so re-running in order of definition means that none ever sees a stale value.

A write may name its cause. A value that then changes has the causes of what it read, or used to read, that changed.
"""

import functools
import heapq
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from controlplane.incremental.matching import Keys, LabelSets, Members, Selectors
from controlplane.incremental.tables import Index, LabelIndex, NestedIndex, SelectorIndex, Table

K = TypeVar("K", bound=Hashable)
M = TypeVar("M", bound=Hashable)
V = TypeVar("V")
R = TypeVar("R")
P = ParamSpec("P")

_definition_order = itertools.count()

Causes = frozenset[Any]
_NO_CAUSES: Causes = frozenset()
_FEW_READERS = 40


class Query(Generic[P, R]):
    """A memoised function, as `query` makes it. Its rank is its place in the order of definition."""

    def __init__(self, function: Callable[Concatenate["Database", P], R]) -> None:
        self.function = function
        self.name: str = function.__name__
        self.rank = next(_definition_order)

    def __call__(self, db: "Database", /, *args: P.args, **kwargs: P.kwargs) -> R:
        if kwargs:
            raise TypeError(f"pass the arguments of {self.name} by position: they are its key")
        if self.rank >= db._rank:
            raise RuntimeError(f"{self.name} must be defined before the query that calls it")
        value: R = db._read(self, args).value
        if isinstance(value, Exception):
            raise value.with_traceback(None)  # Or it would grow with every reader.
        return value


def query(function: Callable[Concatenate["Database", P], R]) -> Query[P, R]:
    """Memoise a pure function. Its arguments are hashable, and nobody changes a value that it has returned."""
    return Query(function)


class _Node:
    """One row, one index key, or one query with its arguments."""

    __slots__ = ("causes", "key", "readers", "reads", "source", "value")

    def __init__(self, source: Any, key: Any) -> None:
        self.source = source
        self.key = key
        self.value: Any = None
        self.causes = _NO_CAUSES  # Empty outside a commit.
        self.reads: tuple[_Node, ...] = ()
        self.readers: tuple[_Reader, ...] | set[_Reader] = ()  # Most have one, and a set takes four times the memory.

    def add_reader(self, reader: "_Reader") -> None:
        if isinstance(self.readers, set):
            self.readers.add(reader)
        else:
            self.readers = (*self.readers, reader) if len(self.readers) < _FEW_READERS else {*self.readers, reader}

    def drop_reader(self, reader: "_Reader") -> None:
        if isinstance(self.readers, set):
            self.readers.discard(reader)
        else:
            self.readers = tuple([other for other in self.readers if other is not reader])


def _ignore() -> None:
    pass


class Watch(Generic[R]):
    """A query's value, kept up to date until `close`. `serial` and `causes` are those of its last change."""

    __slots__ = ("_db", "_node", "causes", "on_change", "serial")

    def __init__(self, db: "Database", node: _Node, on_change: Callable[[], None]) -> None:
        self._db = db
        self._node = node
        self.on_change = on_change
        self.serial = db.serial
        self.causes = _NO_CAUSES

    @property
    def value(self) -> R:
        value: R = self._node.value
        if isinstance(value, Exception):
            raise value.with_traceback(None)
        return value

    @property
    def has_failed(self) -> bool:
        """Whether the query has raised every time that it ran, so that there is no last value to keep."""
        return isinstance(self._node.value, Exception)

    def close(self) -> None:
        self.on_change = _ignore  # Its owner then goes without waiting for the garbage collector.
        self._node.drop_reader(self)
        self._db._unread.append(self._node)
        self._db._sweep()


_Reader = _Node | Watch[Any]


class Database:
    """The rows of every table, and the value of every query that is being watched.

    Without `on_error`, a query that raises fails the commit. With it, the query keeps its last value, and is among
    `failing` until it runs well. A row that an index raises for is left in `unwritten`.
    """

    def __init__(self, on_error: Callable[[str, Exception], None] | None = None) -> None:
        self._on_error = on_error
        self._rows: dict[Table[Any, Any], dict[Any, Any]] = defaultdict(dict)
        self._buckets: dict[Index[Any, Any], dict[Any, dict[Any, Any]]] = {}  # Only of indexes that have been read.
        self._filed: dict[Index[Any, Any], Keys] = {}  # Of indexes that match: the keys of rows, and those being read.
        self._asked: dict[Index[Any, Any], Keys] = {}
        self._members: dict[Index[Any, Any], Members] = {}
        self._staged: dict[tuple[Table[Any, Any], Any], Any] = {}
        self._nodes: dict[Any, dict[Any, _Node]] = defaultdict(dict)
        self._reads: dict[_Node, None] | None = None  # Those of the query that is running, and its rank.
        self._rank = math.inf
        self._unread: list[_Node] = []
        self._staged_causes: dict[tuple[Table[Any, Any], Any], Hashable] = {}
        self._slot_causes: dict[tuple[Any, Any], Causes] = {}
        self._unions: dict[frozenset[Causes], Causes] = {}
        self._caused: list[_Node] = []
        self.failing: set[_Node] = set()
        self.unwritten: dict[tuple[Table[Any, Any], Any], Any] = {}
        self.runs = 0
        self.serial = 0  # Counts commits.

    def __len__(self) -> int:
        """How many values are being kept up to date."""
        return sum(map(len, self._nodes.values()))

    def get(self, table: Table[K, V], key: K) -> V | None:
        self._read(table, key)
        row: V | None = self._rows[table].get(key)
        return row

    def peek(self, table: Table[K, V], key: K) -> V | None:
        """A row, for use outside queries: the read is not recorded."""
        row: V | None = self._rows[table].get(key)
        return row

    def find(self, index: Index[K, R], key: K) -> list[R]:
        """What is filed under the key, in the order of the rows' keys and never of their arrival."""
        if (buckets := self._buckets.get(index)) is None:
            buckets = self._build(index)
        if index in self._asked:
            return self._find_matching(index, key)
        self._read(index, key)
        return [bucket[row] for row in sorted(bucket)] if (bucket := buckets.get(key)) else []

    def members(self, index: NestedIndex[K, M, Any], place: K) -> list[M]:
        """Those under which something is filed, in order."""
        if index not in self._buckets:
            self._build(index)
        self._read(self._members[index], place)
        return self._members[index].of(place)

    def _find_matching(self, index: Index[Any, R], key: Any) -> list[R]:
        if not self._filed[index].has_place(key[0]):  # Most namespaces have no such rule, and one read does for all.
            self._read(self._filed[index], key[0])
            return []
        if key not in self._nodes[index]:
            self._asked[index].add(key)
        self._read(index, key)
        found = [entry for filed in self._filed[index].matching(key) for entry in self._buckets[index][filed].items()]
        return [value for _, value in sorted(found, key=operator.itemgetter(0))]

    def _build(self, index: Index[Any, Any]) -> dict[Any, dict[Any, Any]]:
        buckets: dict[Any, dict[Any, Any]] = {}
        for row_key, row in itertools.chain(*(self._rows[table].items() for table in index.tables)):
            for key, value in index.entries(row):
                buckets.setdefault(key, {})[row_key] = value
        if isinstance(index, SelectorIndex | LabelIndex):
            sides: tuple[Keys, Keys] = Selectors(), LabelSets()
            self._filed[index], self._asked[index] = sides if isinstance(index, SelectorIndex) else sides[::-1]
        elif isinstance(index, NestedIndex):
            self._members[index] = Members()
        for key in buckets:
            self._note_key(index, key, is_filed=True)
        self._buckets[index] = buckets
        return buckets

    def _note_key(self, index: Index[Any, Any], key: Any, is_filed: bool) -> list[tuple[Any, Any]]:
        """Note that a key has its first row, or has lost its last. Returns the slots that this changes."""
        if keys := self._filed.get(index) or self._members.get(index):
            (keys.add if is_filed else keys.remove)(key)
        return [(keys, key[0])] if isinstance(keys, Members) else []

    def _slots_of(self, index: Index[Any, Any], key: Any) -> list[tuple[Any, Any]]:
        """Those in which a row that is filed under the key is seen."""
        if index not in self._asked:
            return [(index, key)]
        return [(self._filed[index], key[0]), *((index, at) for at in (key, *self._asked[index].matching(key)))]

    def _keys_behind(self, source: Any, key: Any) -> Sequence[Any]:
        """Those whose rows a read of the key finds."""
        return self._filed[source].matching(key) if source in self._filed else (key,)

    def watch(self, on_change: Callable[[], None], query: Query[P, R], *args: P.args, **_: P.kwargs) -> Watch[R]:
        node = self._read(query, args)
        watch: Watch[R] = Watch(self, node, on_change)
        node.add_reader(watch)
        return watch

    def stage(self, table: Table[K, V], key: K, row: V | None, cause: Hashable = None) -> None:
        """Write a row at the next commit, or delete it."""
        self._staged[table, key] = row
        if cause is not None:
            self._staged_causes[table, key] = cause

    def dependents(
        self, rows: Iterable[tuple[Table[Any, Any], Any]], among: Sequence[Watch[Any]]
    ) -> list[tuple[int, ...]]:
        """For each row, the positions of the watches whose queries have read it, whether or not it mattered."""
        reached: dict[_Reader, int] = {watch: 1 << position for position, watch in enumerate(among)}

        def reach(reader: _Reader) -> int:
            if reader not in reached:
                readers = reader.readers if isinstance(reader, _Node) else ()
                reached[reader] = functools.reduce(operator.or_, map(reach, readers), 0)
            return reached[reader]

        def of_row(table: Table[Any, Any], key: Any) -> int:
            row = self._rows[table].get(key)
            filed = [(index, entry[0]) for index in table.indexes if row is not None for entry in index.entries(row)]
            slots = [(table, key), *(slot for index, at in filed for slot in self._slots_of(index, at))]
            nodes = filter(None, (self._nodes[source].get(at) for source, at in slots))
            return functools.reduce(operator.or_, map(reach, nodes), 0)

        positions = functools.cache(lambda bits: tuple(n for n in range(bits.bit_length()) if bits >> n & 1))
        return [positions(of_row(*row)) for row in rows]

    def commit(self) -> None:
        ranks: list[int] = []
        queued: dict[int, dict[_Node, None]] = {}
        changed_watches: list[Watch[Any]] = []

        def changed(node: _Node) -> None:
            for reader in node.readers:
                if isinstance(reader, Watch):
                    reader.serial, reader.causes = self.serial, node.causes
                    changed_watches.append(reader)
                elif (rank := reader.source.rank) in queued:
                    queued[rank][reader] = None
                else:
                    queued[rank] = {reader: None}
                    heapq.heappush(ranks, rank)

        self._sweep()
        self.serial += 1
        for source, key in self._write_staged():
            if written := self._nodes[source].get(key):
                self._assign_causes(written, ())
                changed(written)
        while ranks:
            for node in queued.pop(heapq.heappop(ranks)):
                earlier_reads = node.reads
                value = self._run(node)
                keeps_last = isinstance(value, Exception) and not isinstance(node.value, Exception)
                if not keeps_last and value != node.value:
                    node.value = value
                    self._assign_causes(node, earlier_reads)
                    changed(node)
        for node in self._caused:
            node.causes = _NO_CAUSES
        self._caused, self._slot_causes, self._unions = [], {}, {}
        self._sweep()
        for watch in changed_watches:
            watch.on_change()

    def _write_staged(self) -> Iterable[tuple[Any, Any]]:
        """Store the staged rows, and return the slots that changed."""
        staged, causes, self._staged, self._staged_causes = self._staged, self._staged_causes, {}, {}
        slots: dict[tuple[Any, Any], list[Hashable]] = {}
        for (table, key), row in staged.items():
            cause = [causes[table, key]] if (table, key) in causes else []
            for slot in self._write(table, key, row):
                slots.setdefault(slot, []).extend(cause)
        self._slot_causes = {slot: frozenset(found) for slot, found in slots.items() if found}
        return slots

    def _assign_causes(self, node: _Node, earlier_reads: tuple[_Node, ...]) -> None:
        """Give a changed or new value its causes. Thousands of values may have the same ones, and share one set."""
        if not self._slot_causes:
            return
        reads = node.reads if node.reads is earlier_reads else node.reads + earlier_reads
        if node.source in self._filed:  # A key that is read for the first time had no slot when the rows were written.
            keys = (node.key, *self._keys_behind(node.source, node.key))
            node.causes = _NO_CAUSES.union(*(self._slot_causes.get((node.source, key), ()) for key in keys))
        elif not isinstance(node.source, Query):
            node.causes = self._slot_causes.get((node.source, node.key), _NO_CAUSES)
        elif parts := frozenset([read.causes for read in reads if read.causes]):
            node.causes = self._unions.get(parts) or self._unions.setdefault(parts, _NO_CAUSES.union(*parts))
        self._caused.append(node)

    def _write(self, table: Table[K, V], key: K, row: V | None) -> list[tuple[Any, Any]]:
        """Store a row and return the slots that it changed."""
        rows = self._rows[table]
        old = rows.get(key)
        self.unwritten.pop((table, key), None)
        if old == row:
            return []
        try:
            filed = [{} if row is None else dict(index.entries(row)) for index in table.indexes]
        except Exception as error:
            if self._on_error is None:
                raise
            self._on_error(f"an index of {key}", error)
            self.unwritten[table, key] = row
            return []
        if row is None:
            del rows[key]
        else:
            rows[key] = row
        slots: list[tuple[Any, Any]] = [(table, key)]
        for index, after in zip(table.indexes, filed, strict=True):
            if (buckets := self._buckets.get(index)) is None:
                continue
            before = {} if old is None else dict(index.entries(old))
            for index_key in before.keys() - after.keys():
                slots += self._slots_of(index, index_key)
                del buckets[index_key][key]
                if not buckets[index_key]:
                    del buckets[index_key]
                    slots += self._note_key(index, index_key, is_filed=False)
            for index_key, value in after.items():
                if index_key not in buckets:
                    slots += self._note_key(index, index_key, is_filed=True)
                buckets.setdefault(index_key, {})[key] = value
                if index_key not in before or before[index_key] != value:
                    slots += self._slots_of(index, index_key)
        return slots

    def _read(self, source: Any, key: Any) -> _Node:
        node = self._nodes[source].get(key)
        if node is None:
            node = _Node(source, key)
            if isinstance(source, Query):
                node.value = self._run(node)
            self._nodes[source][key] = node
            self._assign_causes(node, ())
        if self._reads is None:
            self._unread.append(node)
        else:
            self._reads[node] = None
        return node

    def _run(self, node: _Node) -> Any:
        """Run a query, and return its value or what it raised."""
        caller = self._reads, self._rank
        reads: dict[_Node, None] = {}
        self._reads, self._rank = reads, node.source.rank
        self.runs += 1
        if self.failing:
            self.failing.discard(node)
        try:
            return node.source.function(self, *node.key)
        except Exception as error:
            if self._on_error is None:
                raise
            if not any(read.value is error for read in reads):
                self._on_error(f"{node.source.name}{node.key}", error)
            self.failing.add(node)
            return error
        finally:
            self._reads, self._rank = caller
            if tuple(reads) != node.reads:
                self._relink(node, reads)

    def _relink(self, node: _Node, reads: dict[_Node, None]) -> None:
        earlier, node.reads = node.reads, tuple(reads)
        for read in earlier:
            if read in reads:
                del reads[read]
            else:
                read.drop_reader(node)
                self._unread.append(read)
        for read in reads:
            read.add_reader(node)

    def _sweep(self) -> None:
        """Forget what nothing reads any more."""
        while self._unread:
            node = self._unread.pop()
            if not node.readers and self._nodes[node.source].get(node.key) is node:
                del self._nodes[node.source][node.key]
                if node.source in self._asked:
                    self._asked[node.source].remove(node.key)
                self.failing.discard(node)
                self._relink(node, {})
