"""How the inputs are declared: tables, and the indexes that find their rows."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from controlplane.incremental.matching import Key

K = TypeVar("K", bound=Hashable)
M = TypeVar("M", bound=Hashable)
V = TypeVar("V")
R = TypeVar("R")


class Table(Generic[K, V]):
    """A table of inputs. Its rows live in a `Database`, under keys that can be sorted."""

    def __init__(self) -> None:
        self.indexes: list[Index[Any, Any]] = []


class Index(Generic[K, R]):
    """An index of a table, with each row under any number of keys. A reader re-runs only if its key's values change.

    It may span several tables, if no two of them have the same key.
    """

    def __init__(
        self, tables: Table[Any, V] | Sequence[Table[Any, V]], entries: Callable[[V], Iterable[tuple[K, R]]]
    ) -> None:
        self.entries: Callable[[Any], Iterable[tuple[K, R]]] = entries
        self.tables = (tables,) if isinstance(tables, Table) else tables
        for table in self.tables:
            table.indexes.append(self)


class NestedIndex(Index[tuple[K, M], R]):
    """Files rows under a place and a member of it. It also lists a place's members, which most writes leave alone."""


class SelectorIndex(Index[Key, R]):
    """Files rows under a place and a selector. Given a place and labels, it finds those that select the labels."""


class LabelIndex(Index[Key, R]):
    """Files each row once, under a place and its labels. Given a place and a selector, it finds those selected."""
