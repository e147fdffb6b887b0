"""The mesh's access log."""

from controlplane.incremental import Database, query
from controlplane.model.access_log import AccessLog


@query
def access_log(db: Database) -> AccessLog | None:
    return None
