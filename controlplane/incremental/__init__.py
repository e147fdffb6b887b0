"""Tables, indexes and memoised queries. Knows nothing of meshes."""

from controlplane.incremental.database import Database, Query, Watch, query
from controlplane.incremental.parts import Part, Sharded, for_each, shard_of, sharded, split, union
from controlplane.incremental.tables import Index, LabelIndex, NestedIndex, SelectorIndex, Table

__all__ = [
    "Database",
    "Index",
    "LabelIndex",
    "NestedIndex",
    "Part",
    "Query",
    "SelectorIndex",
    "Sharded",
    "Table",
    "Watch",
    "for_each",
    "query",
    "shard_of",
    "sharded",
    "split",
    "union",
]
