"""The endpoints of a host: pods, WorkloadEntries, and what a ServiceEntry lists."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from controlplane.config.istio.service_entry import WorkloadEntry
from controlplane.config.keys import NODE, SERVICE, ObjectKey
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice, SliceEndpoint
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service, ServicePort
from controlplane.incremental import Database, Index, LabelIndex, query
from controlplane.model.cluster import Endpoint, Locality
from controlplane.model.names import is_dns_name, is_ipv6, is_loopback, is_socket_path
from controlplane.model.value import Labels, Value
from controlplane.ports import PROXY_OWN
from controlplane.translate import tables

_SLICES_BY_SERVICE = Index(tables.ENDPOINT_SLICES, lambda endpoint_slice: [(endpoint_slice.service, endpoint_slice)])
_PODS_BY_LABEL = LabelIndex(tables.PODS, lambda pod: [((pod.key.namespace, pod.labels), pod.key)])
_PODS_AT = Index(tables.PODS, lambda pod: [] if pod.has_finished else [(address, pod) for address in pod.addresses])
_NODES_AT = Index(tables.NODES, lambda node: [(address, True) for address in node.addresses])
_WORKLOADS_BY_LABEL = LabelIndex(tables.WORKLOAD_ENTRIES, lambda entry: [((entry.key.namespace, entry.labels), entry)])
_BY_DNS = (Resolution.DNS, Resolution.DNS_ROUND_ROBIN)


class Backend(Value, frozen=True):
    """One endpoint of the Service's port `port`. `is_spare` marks a dual-stack pod's address in the second family.

    `awaits_pod` marks an entry whose Pod we have yet to see, or have seen go before its slice caught up.
    """

    port: int
    endpoint: Endpoint
    workload: Pod | WorkloadEntry | None = None
    is_draining: bool = False
    is_spare: bool = False
    awaits_pod: bool = False
    node: str = ""


def selected_pods(db: Database, namespace: str, selector: Labels) -> Iterator[Pod]:
    for key in db.find(_PODS_BY_LABEL, (namespace, selector)):
        pod = db.get(tables.PODS, key)
        if pod and not pod.has_finished:
            yield pod


def locality_of(db: Database, pod: Pod | None, node: str) -> Locality:
    if pod and pod.locality:
        return pod.locality
    return found.locality if (found := db.get(tables.NODES, NODE.key("", node))) else Locality()


def _slices_from_selector(db: Database, service: Service, selector: Labels) -> Iterator[EndpointSlice]:
    """What Kubernetes' own controller would write."""
    for pod in selected_pods(db, service.meta.namespace, selector):
        if pod.is_ready or service.publishes_unready:
            is_draining = pod.is_terminating and not service.publishes_unready
            ports = tuple((port.name, target) for port in service.ports if (target := pod.resolve(port.target)))
            endpoints = tuple(SliceEndpoint(address, is_draining, pod.key, pod.node, "") for address in pod.addresses)
            of_udp = [port for port in service.exposure.ports if port.transport == "UDP"] if service.exposure else []
            udp_ports = tuple((port.name, target) for port in of_udp if (target := pod.resolve(port.target, True)))
            yield EndpointSlice(service.meta.key, ports, endpoints, udp_ports)


def slices_of(db: Database, service: Service) -> list[EndpointSlice]:
    slices = db.find(_SLICES_BY_SERVICE, service.meta.key)
    if service.selector and tables.settings(db).derives_endpoints:
        slices += _slices_from_selector(db, service, service.selector)
    return slices


def _pod_of(db: Database, entry: SliceEndpoint) -> Pod | None:
    """A StatefulSet's pod has the name of the one that it replaces, which may have had no sidecar."""
    pod = db.get(tables.PODS, entry.pod) if entry.pod else None
    return None if pod and pod.uid and entry.pod_uid and pod.uid != entry.pod_uid else pod


def _slice_backends(db: Database, service: Service, slices: list[EndpointSlice]) -> Iterator[Backend]:
    def is_preferred(entry: SliceEndpoint) -> bool:
        return is_ipv6(entry.address) == service.prefers_ipv6

    numbers = {port.name: port.number for port in service.ports}
    listed = (entry for endpoint_slice in slices for entry in endpoint_slice.endpoints)
    covered = {entry.pod for entry in listed if entry.pod and is_preferred(entry)}
    for endpoint_slice in slices:
        for entry in endpoint_slice.endpoints:
            pod = _pod_of(db, entry)
            locality = locality_of(db, pod, entry.node)
            locality = replace(locality, zone=locality.zone or entry.zone)
            is_spare = entry.pod in covered and not is_preferred(entry)
            for name, target in endpoint_slice.ports:
                if name in numbers:
                    endpoint = Endpoint(locality, entry.address, target)
                    awaits_pod = bool(entry.pod and not pod)
                    yield Backend(numbers[name], endpoint, pod, entry.is_draining, is_spare, awaits_pod, entry.node)


def pods_at(db: Database, address: str) -> list[Pod]:
    """A pod on its node's network has no address of its own. Two have the same while the end of one is not yet seen."""
    return [] if db.find(_NODES_AT, address) else db.find(_PODS_AT, address)


def selected_entries(db: Database, namespace: str, selector: Labels) -> list[WorkloadEntry]:
    return db.find(_WORKLOADS_BY_LABEL, (namespace, selector))


def can_reach(service: Service, entry: WorkloadEntry) -> bool:
    return not (is_socket_path if service.resolution in _BY_DNS else is_dns_name)(entry.address)


def _target(port: ServicePort, entry: WorkloadEntry) -> int:
    own = dict(entry.ports)
    usual = port.target if isinstance(port.target, int) else own.get(port.target, port.number)
    return 0 if is_socket_path(entry.address) else own.get(port.name, usual)


def _entry_backends(service: Service, entries: Iterable[WorkloadEntry]) -> Iterator[Backend]:
    for entry in entries:
        if not can_reach(service, entry):
            continue
        for port in service.ports:
            endpoint = Endpoint(entry.locality, entry.address, _target(port, entry), weight=entry.weight)
            yield Backend(port.number, endpoint, entry)


def _of_kubernetes_service(db: Database, service: Service) -> Iterator[Backend]:
    yield from _slice_backends(db, service, slices_of(db, service))
    if service.selector:
        yield from _entry_backends(service, selected_entries(db, service.meta.namespace, service.selector))
    if service.external_name:
        for port in service.ports:
            yield Backend(port.number, Endpoint(Locality(), service.external_name, port.number))


def _of_service_entry(db: Database, key: ObjectKey, host: str) -> Iterator[Backend]:
    entry = db.get(tables.SERVICE_ENTRIES, key)
    service = entry and next((defined for defined in entry.services if defined.host == host), None)
    if not (entry and service):
        return
    if entry.selector is not None:
        yield from _slice_backends(db, service, list(_slices_from_selector(db, service, entry.selector)))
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
    service = db.get(tables.SERVICES, key) if key.is_a(SERVICE) else None
    found = _of_kubernetes_service(db, service) if service else _of_service_entry(db, key, host)
    return tuple(backend for backend in found if not _is_own_port(backend.endpoint))


def backends(db: Database, service: Service) -> list[Backend]:
    return [backend for key in (service.meta.key, *service.merged) for backend in _backends(db, key, service.host)]


def workloads_behind(db: Database, service: Service) -> Iterator[Pod | WorkloadEntry]:
    """Pods that are not ready too."""
    yield from (backend.workload for backend in backends(db, service) if backend.workload)
    entries = [db.get(tables.SERVICE_ENTRIES, key) for key in (service.meta.key, *service.merged) if service.is_entry]
    for selector in (service.selector or None, *(entry.selector for entry in entries if entry)):
        if selector is not None:
            yield from selected_pods(db, service.meta.namespace, selector)


def usable_backends(candidates: Iterable[Backend], port: int, labels: Labels) -> list[Backend]:
    """The ready ones. If there are none, those that are shutting down but still serve, as with kube-proxy."""
    on_port = (backend for backend in candidates if backend.port == port and not backend.is_spare)
    chosen = [backend for backend in on_port if not labels or (backend.workload and labels <= backend.workload.labels)]
    chosen = [backend for backend in chosen if not backend.is_draining] or chosen
    # While an endpoint moves between slices, both list it.
    distinct = {(backend.endpoint.address, backend.endpoint.port): backend for backend in chosen}
    return sorted(distinct.values(), key=lambda backend: backend.endpoint)


@query
def picks_any(db: Database, namespace: str, selector: Labels) -> bool:
    return any(selected_pods(db, namespace, selector)) or bool(selected_entries(db, namespace, selector))


def pod_targets(db: Database, service: Service, port: ServicePort) -> Iterator[tuple[Pod, int]]:
    """Each pod, ready or not, with the number that it has for the port."""
    if service.selector:
        pods = selected_pods(db, service.meta.namespace, service.selector)
        yield from ((pod, target) for pod in pods if (target := pod.resolve(port.target)))
        return
    for backend in backends(db, service):
        if backend.port == port.number and isinstance(backend.workload, Pod):
            yield backend.workload, backend.endpoint.port
