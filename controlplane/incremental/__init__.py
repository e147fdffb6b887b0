"""Tables, indexes and memoised queries. Knows nothing of meshes."""

from controlplane.incremental.database import Database, Query, Watch, query
from controlplane.incremental.tables import Index, LabelIndex, SelectorIndex, Table

__all__ = ["Database", "Index", "LabelIndex", "Query", "SelectorIndex", "Table", "Watch", "query"]
