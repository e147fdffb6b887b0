"""The endpoints of a host: pods, WorkloadEntries, and what a ServiceEntry lists."""

from collections.abc import Iterable, Iterator

from controlplane.config.istio.workload_entry import WorkloadEntry
from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service, ServicePort
from controlplane.incremental import Database, Index, query
from controlplane.model.endpoint import Endpoint, Locality
from controlplane.model.names import is_dns_name, is_loopback, is_socket_path
from controlplane.model.value import Labels
from controlplane.ports import PROXY_OWN
from controlplane.translate.registry.endpoints import (
    Backend,
    selected_pods,
    slice_backends,
    slices_from_selector,
    slices_of,
)
from controlplane.translate.tables import SERVICE_ENTRIES, SERVICES, WORKLOAD_ENTRIES

_WORKLOADS_BY_LABEL = Index(
    WORKLOAD_ENTRIES, lambda entry: [((entry.key.namespace, label), entry) for label in (None, *entry.labels)]
)
_BY_DNS = (Resolution.DNS, Resolution.DNS_ROUND_ROBIN)


def selected_entries(db: Database, namespace: str, selector: Labels) -> list[WorkloadEntry]:
    filed = db.find(_WORKLOADS_BY_LABEL, (namespace, min(selector, default=None)))
    return [entry for entry in filed if selector <= entry.labels]


def can_reach(service: Service, entry: WorkloadEntry) -> bool:
    return not (is_socket_path if service.resolution in _BY_DNS else is_dns_name)(entry.address)


def _target(port: ServicePort, entry: WorkloadEntry) -> int:
    own = dict(entry.ports)
    usual = port.target if isinstance(port.target, int) else own.get(port.target, port.number)
    return 0 if is_socket_path(entry.address) else own.get(port.name, usual)


def _entry_backends(service: Service, entries: Iterable[WorkloadEntry]) -> Iterator[Backend]:
    for entry in entries:
        for port in service.ports if can_reach(service, entry) else ():
            endpoint = Endpoint(entry.locality, entry.address, _target(port, entry), weight=entry.weight)
            yield Backend(port.number, endpoint, entry)


def _of_kubernetes_service(db: Database, service: Service) -> Iterator[Backend]:
    yield from slice_backends(db, service, slices_of(db, service))
    if service.selector:
        yield from _entry_backends(service, selected_entries(db, service.meta.namespace, service.selector))
    for port in service.ports if service.external_name else ():
        yield Backend(port.number, Endpoint(Locality(), service.external_name, port.number))


def _of_service_entry(db: Database, key: ObjectKey, host: str) -> Iterator[Backend]:
    entry = db.get(SERVICE_ENTRIES, key)
    service = entry and next((each for each in entry.services if each.host == host), None)
    if not (entry and service):
        return
    if entry.selector is not None:
        yield from slice_backends(db, service, list(slices_from_selector(db, service, entry.selector)))
        yield from _entry_backends(service, selected_entries(db, key.namespace, entry.selector))
    elif entry.workloads is not None:
        yield from _entry_backends(service, entry.workloads)
    elif service.resolution in _BY_DNS:
        yield from _entry_backends(service, [WorkloadEntry(key, host)])


def _is_own_port(endpoint: Endpoint) -> bool:
    """Whether the calling proxy could reach itself there. Any name can resolve to loopback."""
    return endpoint.port in PROXY_OWN and (is_loopback(endpoint.address) or is_dns_name(endpoint.address))


@query
def _backends(db: Database, key: ObjectKey, host: str) -> tuple[Backend, ...]:
    service = db.get(SERVICES, key) if key.is_a(SERVICE) else None
    found = _of_kubernetes_service(db, service) if service else _of_service_entry(db, key, host)
    return tuple(backend for backend in found if not _is_own_port(backend.endpoint))


def backends(db: Database, service: Service) -> list[Backend]:
    return [backend for key in (service.meta.key, *service.merged) for backend in _backends(db, key, service.host)]


def workloads_behind(db: Database, service: Service) -> Iterator[Pod | WorkloadEntry]:
    """Pods that are not ready too."""
    yield from (backend.workload for backend in backends(db, service) if backend.workload)
    entries = [db.get(SERVICE_ENTRIES, key) for key in (service.meta.key, *service.merged) if service.is_entry]
    for selector in (service.selector or None, *(entry.selector for entry in entries if entry)):
        if selector is not None:
            yield from selected_pods(db, service.meta.namespace, selector)


def usable_backends(candidates: Iterable[Backend], port: int, labels: Labels) -> list[Backend]:
    """The ready ones. If there are none, those that are shutting down but still serve, as with kube-proxy."""
    on_port = (each for each in candidates if each.port == port and not each.is_spare)
    chosen = [each for each in on_port if not labels or (each.workload and labels <= each.workload.labels)]
    chosen = [backend for backend in chosen if not backend.is_draining] or chosen
    # While an endpoint moves between slices, both list it.
    distinct = {(each.endpoint.address, each.endpoint.port): each for each in chosen}
    return sorted(distinct.values(), key=lambda backend: backend.endpoint)
