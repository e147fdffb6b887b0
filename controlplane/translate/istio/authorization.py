"""The AuthorizationPolicies and RequestAuthentications that select a workload, to its guard."""

from controlplane.incremental import Database, query
from controlplane.model.guard import Guard
from controlplane.model.value import Labels


@query
def guard(db: Database, namespace: str, labels: Labels) -> Guard:
    return Guard()


def guard_clusters(db: Database, scope: str, guard: Guard) -> tuple[str, ...]:
    return ()
