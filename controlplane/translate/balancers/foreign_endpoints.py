"""EndpointSlices that are written by hand can lead a Service to the pods of another namespace."""

from collections.abc import Iterator

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.endpoint_slice import SliceEndpoint
from controlplane.incremental import Database, query
from controlplane.translate.registry.addresses import pods_at
from controlplane.translate.registry.endpoints import slices_of
from controlplane.translate.registry.services import address_owner
from controlplane.translate.tables import PODS, SERVICES


def _owners(db: Database, endpoint: SliceEndpoint) -> Iterator[ObjectKey]:
    if endpoint.pod:
        yield endpoint.pod
        # Kubernetes' own slices end here, even while they list a pod whose address has passed to another.
        pod = db.get(PODS, endpoint.pod)
        if pod is None or pod.has_finished or not pod.addresses or endpoint.address in pod.addresses:
            return
    yield from (pod.key for pod in pods_at(db, endpoint.address))
    if service := address_owner(db, endpoint.address):
        yield service.meta.key


@query
def foreign_namespace(db: Database, key: ObjectKey) -> str:
    """Another namespace that has a pod or a Service among this Service's endpoints, if any does."""
    service = db.get(SERVICES, key)
    endpoints = (endpoint for each in (slices_of(db, service) if service else ()) for endpoint in each.endpoints)
    return min({owner.namespace for each in endpoints for owner in _owners(db, each)} - {key.namespace}, default="")
