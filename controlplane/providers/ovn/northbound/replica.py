"""The database's rows as plain values. The library converts a column at every read, which would be most of a pass."""

from typing import TYPE_CHECKING, Any

from ovs.db import idl


class CachedRow:
    """A row as plain values.

    An attribute for each column, with a reference as the `key` of its row. Changes are made to `row`.
    """

    def __init__(self, row: Any, columns: list[str]) -> None:
        self.row, self.key = row, row.uuid.int
        for name in columns:
            value = getattr(row, name)
            is_references = isinstance(value, list) and value and isinstance(value[0], idl.Row)
            setattr(self, name, [reference.uuid.int for reference in value] if is_references else value)

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> Any: ...


class NorthboundIdl(idl.Idl):  # type: ignore[misc]
    def __init__(self, remotes: list[str], schema: Any) -> None:
        super().__init__(",".join(remotes), schema)
        self._stored: dict[int, CachedRow] = {}

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        self._stored.pop(row.uuid.int, None)

    def rows(self, name: str) -> list[CachedRow]:
        """In an order that a restart does not change. Call it before a transaction has changed any."""
        table = self.tables[name]
        rows = {uuid.int: row for uuid, row in table.rows.items()}
        for key in rows.keys() - self._stored.keys():
            self._stored[key] = CachedRow(rows[key], list(table.columns))
        return [self._stored[key] for key in sorted(rows)]
