"""Tables, indexes and memoised queries. Knows nothing of meshes."""

from controlplane.incremental.database import Database, Index, Query, Table, Watch, query

__all__ = ["Database", "Index", "Query", "Table", "Watch", "query"]
