"""What the queries that raise have read, and which watches depend on them."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from controlplane.incremental.database import Database, Query, Watch, _Node
from controlplane.incremental.tables import Index, Table

Row = tuple[Table[Any, Any], Any]
Call = tuple[Query[..., Any], tuple[Any, ...]]


def failing_calls(db: Database) -> dict[Call, set[Call]]:
    """Each call that raised when it last ran, with the watched calls that depend on it."""
    above: dict[_Node, set[Call]] = {}

    def watched(node: _Node) -> set[Call]:
        if node not in above:
            call = node.source, node.key
            parts = ({call} if isinstance(reader, Watch) else watched(reader) for reader in node.readers)
            above[node] = set[Call]().union(*parts)
        return above[node]

    return {(node.source, node.key): watched(node) for node in db.failing}


def rows_near(db: Database, calls: Collection[Call]) -> Iterator[tuple[int, Row]]:
    """The rows behind these calls by their distance. Their callers' come too: arguments are made from those."""
    level = [node for node in db.failing if (node.source, node.key) in calls]
    callers = {node for node in level if db.failing.isdisjoint(node.reads)} or set(level)
    level, seen, distance = list(callers), set(callers), 0
    while callers:
        while level:
            yield from ((distance, row) for node in level for row in _rows(db, node))
            level = list({read for node in level for read in node.reads} - seen)
            seen.update(level)
            distance += 1
        callers = {reader for node in callers for reader in node.readers if isinstance(reader, _Node)}
        level = list(callers - seen)
        seen |= callers


def _rows(db: Database, node: _Node) -> Iterable[Row]:
    if isinstance(node.source, Index):
        buckets = (db._buckets[node.source].get(key, ()) for key in db._keys_behind(node.source, node.key))
        tables = node.source.tables
        return [(table, key) for bucket in buckets for key in bucket for table in tables if key in db._rows[table]]
    return [(node.source, node.key)] if isinstance(node.source, Table) else []
