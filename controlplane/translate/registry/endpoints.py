"""The endpoints of a host: pods, WorkloadEntries, and what a ServiceEntry lists.

They are kept in parts, such as one for each EndpointSlice, so that a change to a large Service costs about one part.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from controlplane.config.istio.service_entry import WorkloadEntry
from controlplane.config.keys import ENDPOINTS, NODE, SERVICE, ObjectKey
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice, SliceEndpoint
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service, ServicePort
from controlplane.incremental import Database, Index, LabelIndex, Part, for_each, query, split
from controlplane.model.cluster import TOPOLOGY_LABELS, Endpoint, Locality
from controlplane.model.names import is_dns_name, is_ipv6, is_loopback, is_socket_path
from controlplane.model.value import Labels, Value
from controlplane.ports import PROXY_OWN
from controlplane.translate import tables

H = TypeVar("H", bound=Hashable)
Workload = Pod | WorkloadEntry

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


_Slices = tuple[EndpointSlice, ...]
_ByPort = dict[int, Part[Backend]]


def selected_pods(db: Database, namespace: str, selector: Labels) -> Iterator[Pod]:
    for key in db.find(_PODS_BY_LABEL, (namespace, selector)):
        pod = db.get(tables.PODS, key)
        if pod and not pod.has_finished:
            yield pod


def without_readiness(pod: Pod) -> Pod:
    """A backend's readiness is what its slice says. If its pod said so too, each change would be compiled twice."""
    return pod if pod.is_ready and not pod.is_terminating else replace(pod, is_ready=True, is_terminating=False)


@query
def _pods(db: Database, keys: Part[ObjectKey]) -> Part[Pod]:
    return Part(tuple([pod for key in keys.items if (pod := db.get(tables.PODS, key)) and not pod.has_finished]))


@query
def pod_parts(db: Database, namespace: str, selector: Labels) -> tuple[Part[Pod], ...]:
    """The selected pods, for a reader that goes through all of them."""
    return tuple(for_each(db, _pods, split(db.find(_PODS_BY_LABEL, (namespace, selector)), attrgetter("name"))))


def locality_of(db: Database, pod: Pod | None, node: str) -> Locality:
    if pod and pod.locality:
        return pod.locality
    return found.locality if (found := db.get(tables.NODES, NODE.key("", node))) else Locality()


def place_of(workload: Workload | None, locality: Locality, node: str = "") -> dict[str, str]:
    """A workload's labels, and as in Istio those for its locality and its node's name."""
    node = node or (workload.node if isinstance(workload, Pod) else "")
    known = zip(TOPOLOGY_LABELS, (*locality.parts, node), strict=True)
    return dict(workload.labels if workload else ()) | {name: value for name, value in known if value}


def labels_in_place(db: Database, workload: Workload) -> Labels:
    """The same, for a workload that need not be an endpoint."""
    if not isinstance(workload, Pod):
        return workload.labels
    return frozenset(place_of(workload, locality_of(db, workload, workload.node)).items())


@functools.lru_cache(maxsize=256)
def names_topology(selector: Labels) -> bool:
    return any(name in TOPOLOGY_LABELS for name, _ in selector)


def _slices_of_pods(service: Service, pods: Iterable[Pod]) -> Iterator[EndpointSlice]:
    """What Kubernetes' own controller would write."""
    for pod in pods:
        if pod.is_ready or service.publishes_unready:
            is_draining = pod.is_terminating and not service.publishes_unready
            ports = tuple((port.name, target) for port in service.ports if (target := pod.resolve(port.target)))
            endpoints = tuple(SliceEndpoint(address, is_draining, pod.key, pod.node, "") for address in pod.addresses)
            targets = ((port.name, pod.resolve(port.target, True)) for port in service.udp_ports)
            udp_ports = tuple((name, target) for name, target in targets if target)
            yield EndpointSlice(service.meta.key, ports, endpoints, udp_ports)


@query
def _derived_slices(_: Database, pods: Part[Pod], service: Service) -> _Slices:
    return tuple(_slices_of_pods(service, pods.items))


@query
def _pods_in(db: Database, pods: Part[Pod], place: Labels) -> Part[Pod]:
    return Part(tuple([pod for pod in pods.items if place <= labels_in_place(db, pod)]))


def _slices_from_selector(
    db: Database, service: Service, selector: Labels, place: Labels = frozenset()
) -> list[_Slices]:
    parts = pod_parts(db, service.meta.namespace, selector)
    return for_each(db, _derived_slices, for_each(db, _pods_in, parts, place) if place else parts, service)


def _slice_parts(db: Database, service: Service) -> list[_Slices]:
    parts: list[_Slices] = [(written,) for written in db.find(_SLICES_BY_SERVICE, service.meta.key)]
    if tables.settings(db).derives_endpoints:
        if service.selector:
            parts += _slices_from_selector(db, service, service.selector)
        elif mirrored := db.get(tables.ENDPOINTS, ENDPOINTS.key(service.meta.namespace, service.meta.name)):
            parts.append(mirrored)
    return parts


def slices_of(db: Database, service: Service) -> list[EndpointSlice]:
    return [endpoint_slice for part in _slice_parts(db, service) for endpoint_slice in part]


def _pod_of(db: Database, entry: SliceEndpoint) -> Pod | None:
    """A StatefulSet's pod has the name of the one that it replaces, which may have had no sidecar."""
    pod = db.get(tables.PODS, entry.pod) if entry.pod else None
    if pod is None or (pod.uid and entry.pod_uid and pod.uid != entry.pod_uid):
        return None
    return without_readiness(pod)


def _is_own_port(endpoint: Endpoint) -> bool:
    """Whether the calling proxy could reach itself there. Any name can resolve to loopback."""
    return endpoint.port in PROXY_OWN and (is_loopback(endpoint.address) or is_dns_name(endpoint.address))


def _by_port(found: Iterable[Backend]) -> _ByPort:
    filed = defaultdict(list)
    for backend in found:
        if not _is_own_port(backend.endpoint):
            filed[backend.port].append(backend)
    return {port: Part(tuple(on_port)) for port, on_port in filed.items()}


@query
def _pods_listed(_: Database, slices: _Slices, ipv6: bool) -> frozenset[ObjectKey]:
    entries = (entry for endpoint_slice in slices for entry in endpoint_slice.endpoints)
    return frozenset([entry.pod for entry in entries if entry.pod and is_ipv6(entry.address) == ipv6])


@query
def _slice_backends(db: Database, part: tuple[_Slices, frozenset[ObjectKey]], service: Service) -> _ByPort:
    """With the slices come those of their pods that have an address in each family."""
    (slices, dual_stack), numbers, found = part, {port.name: port.number for port in service.ports}, []
    for endpoint_slice in slices:
        ports = [(numbers[name], target) for name, target in endpoint_slice.ports if name in numbers]
        for entry in endpoint_slice.endpoints:
            pod = _pod_of(db, entry)
            node = entry.node or (pod.node if pod else "")
            locality = locality_of(db, pod, node)
            if entry.zone and not locality.zone:
                locality = replace(locality, zone=entry.zone)
            is_spare = entry.pod in dual_stack and is_ipv6(entry.address) != service.prefers_ipv6
            awaits_pod = bool(entry.pod and not pod)
            for number, target in ports:
                endpoint = Endpoint(locality, entry.address, target)
                found.append(Backend(number, endpoint, pod, entry.is_draining, is_spare, awaits_pod, node))
    return _by_port(found)


def _of_slices(db: Database, service: Service, parts: list[_Slices]) -> list[_ByPort]:
    dual_stack = for_each(db, _pods_listed, parts, not service.prefers_ipv6)
    if any(dual_stack):
        covered = frozenset[ObjectKey]().union(*for_each(db, _pods_listed, parts, service.prefers_ipv6))
        dual_stack = [pods & covered for pods in dual_stack]
    return for_each(db, _slice_backends, list(zip(parts, dual_stack, strict=True)), service)


def pods_at(db: Database, address: str) -> list[Pod]:
    """A pod on its node's network has no address of its own. Two have the same while the end of one is not yet seen."""
    return [] if db.find(_NODES_AT, address) else db.find(_PODS_AT, address)


def selected_entries(db: Database, namespace: str, selector: Labels) -> list[WorkloadEntry]:
    return db.find(_WORKLOADS_BY_LABEL, (namespace, selector))


def can_reach(service: Service, entry: WorkloadEntry) -> bool:
    return not (is_socket_path if service.resolution in _BY_DNS else is_dns_name)(entry.address)


def entry_target(port: ServicePort, entry: WorkloadEntry) -> int:
    own = dict(entry.ports)
    usual = port.target if isinstance(port.target, int) else own.get(port.target, port.number)
    return 0 if is_socket_path(entry.address) else own.get(port.name, usual)


@query
def _entry_backends(_: Database, entries: Part[WorkloadEntry], service: Service) -> _ByPort:
    return _by_port(
        Backend(
            port.number, Endpoint(entry.locality, entry.address, entry_target(port, entry), weight=entry.weight), entry
        )
        for entry in entries.items
        if can_reach(service, entry)
        for port in service.ports
    )


def _of_entries(db: Database, service: Service, entries: Sequence[WorkloadEntry]) -> list[_ByPort]:
    return for_each(db, _entry_backends, split(entries, attrgetter("address")), service) if entries else []


def _of_kubernetes_service(db: Database, service: Service) -> Iterator[_ByPort]:
    yield from _of_slices(db, service, _slice_parts(db, service))
    if service.selector:
        yield from _of_entries(db, service, selected_entries(db, service.meta.namespace, service.selector))
    if name := service.external_name:
        yield _by_port(Backend(port.number, Endpoint(Locality(), name, port.number)) for port in service.ports)


def _of_service_entry(db: Database, key: ObjectKey, host: str) -> Iterator[_ByPort]:
    entry = db.get(tables.SERVICE_ENTRIES, key)
    service = entry and next((defined for defined in entry.services if defined.host == host), None)
    if not (entry and service):
        return
    if entry.selector is not None:
        yield from _of_slices(db, service, _slices_from_selector(db, service, entry.selector, entry.place))
        yield from _of_entries(db, service, selected_entries(db, key.namespace, entry.selector | entry.place))
    elif entry.workloads is not None:
        yield from _of_entries(db, service, entry.workloads)
    elif service.resolution in _BY_DNS:
        yield from _of_entries(db, service, [WorkloadEntry(key, host)])


@query
def _backends(db: Database, key: ObjectKey, host: str) -> tuple[_ByPort, ...]:
    service = db.get(tables.SERVICES, key) if key.is_a(SERVICE) else None
    return tuple(_of_kubernetes_service(db, service) if service else _of_service_entry(db, key, host))


def _parts(db: Database, service: Service) -> list[_ByPort]:
    if service.by_port:
        return [{port: part} for port, own in service.by_port for part in backend_parts(db, own, port)]
    return [part for key in (service.meta.key, *service.merged) for part in _backends(db, key, service.host)]


def backend_parts(db: Database, service: Service, port: int) -> list[Part[Backend]]:
    return [by_port[port] for by_port in _parts(db, service) if port in by_port]


def backends(db: Database, service: Service) -> list[Backend]:
    return [backend for by_port in _parts(db, service) for part in by_port.values() for backend in part.items]


@query
def _by_node(db: Database, service: Service) -> dict[str, list[Backend]]:
    filed = defaultdict(list)
    for backend in backends(db, service):
        filed[backend.node].append(backend)
    return dict(filed)


@query
def _on_node(db: Database, service: Service, node: str) -> _ByPort:
    return _by_port(_by_node(db, service).get(node, ()))


def backend_parts_on(db: Database, service: Service, port: int, node: str) -> list[Part[Backend]]:
    return [part] if (part := _on_node(db, service, node).get(port)) else []


def _selectors(db: Database, service: Service) -> list[Labels]:
    if not service.is_entry:
        return [service.selector] if service.selector else []
    entries = (db.get(tables.SERVICE_ENTRIES, key) for key in (service.meta.key, *service.merged))
    return [entry.selector for entry in entries if entry and entry.selector is not None]


def workloads_behind(db: Database, service: Service) -> Iterator[Pod | WorkloadEntry]:
    """Pods that are not ready too."""
    yield from (backend.workload for backend in backends(db, service) if backend.workload)
    for selector in _selectors(db, service):
        yield from selected_pods(db, service.meta.namespace, selector)


@query
def _of_backends(_: Database, parts: tuple[Part[Backend], ...], trait: Callable[[Workload], Any]) -> frozenset[Any]:
    return frozenset(map(trait, {backend.workload for part in parts for backend in part.items if backend.workload}))


@query
def _of_pods(_: Database, pods: Part[Pod], trait: Callable[[Pod], Any]) -> frozenset[Any]:
    return frozenset(map(trait, pods.items))


def pod_traits(db: Database, namespace: str, selector: Labels, trait: Callable[[Pod], H]) -> frozenset[H]:
    """The values that a function has for the selected pods. It is part of a key, so it must be no closure."""
    return frozenset[H]().union(*for_each(db, _of_pods, pod_parts(db, namespace, selector), trait))


def workload_traits(db: Database, service: Service, trait: Callable[[Workload], H]) -> frozenset[H]:
    """The same for the workloads behind a Service."""
    listed = for_each(db, _of_backends, [tuple(by_port.values()) for by_port in _parts(db, service)], trait)
    selected = [pod_traits(db, service.meta.namespace, selector, trait) for selector in _selectors(db, service)]
    return frozenset[H]().union(*listed, *selected)


def is_in_subset(backend: Backend, labels: Labels) -> bool:
    """A dual-stack pod is there once."""
    if backend.is_spare or not labels:
        return not backend.is_spare
    if names_topology(labels):
        return labels.issubset(place_of(backend.workload, backend.endpoint.locality, backend.node).items())
    return backend.workload is not None and labels <= backend.workload.labels


@query
def has_subset_in_place(db: Database, service: Service, labels: Labels) -> bool:
    """Whether a subset with topology labels has an endpoint, or a pod that is not ready."""
    if any(is_in_subset(backend, labels) for backend in backends(db, service)):
        return True
    return any(labels <= labels_in_place(db, workload) for workload in workloads_behind(db, service))


def usable_backends(candidates: Iterable[Backend], port: int, labels: Labels) -> list[Backend]:
    """The ready ones. If there are none, those that are shutting down but still serve, as with kube-proxy."""
    chosen = [backend for backend in candidates if backend.port == port and is_in_subset(backend, labels)]
    chosen = sorted([backend for backend in chosen if not backend.is_draining] or chosen, key=attrgetter("endpoint"))
    # While an endpoint moves between slices, both list it.
    distinct = {(backend.endpoint.address, backend.endpoint.port): backend for backend in chosen}
    return sorted(distinct.values(), key=attrgetter("endpoint"))


@query
def picks_any(db: Database, namespace: str, selector: Labels) -> bool:
    return any(selected_pods(db, namespace, selector)) or bool(selected_entries(db, namespace, selector))


def pod_targets(db: Database, service: Service, port: ServicePort) -> Iterator[tuple[Pod, int]]:
    """Each pod, ready or not, with the number that it has for the port."""
    return (pair for part in target_parts(db, service, port) for pair in targets_in(part, port))


def target_parts(db: Database, service: Service, port: ServicePort) -> Sequence[Part[Pod] | Part[Backend]]:
    """What `pod_targets` is made of. `targets_in` reads each part."""
    if service.selector:
        return pod_parts(db, service.meta.namespace, service.selector)
    return backend_parts(db, service, port.number)


def targets_in(part: Part[Pod] | Part[Backend], port: ServicePort) -> Iterator[tuple[Pod, int]]:
    for item in part.items:
        if isinstance(item, Pod) and (target := item.resolve(port.target)):
            yield item, target
        elif isinstance(item, Backend) and isinstance(item.workload, Pod):
            yield item.workload, item.endpoint.port
