"""The addresses behind a Service."""

from collections.abc import Iterable, Iterator
from ipaddress import ip_address

from msgspec.structs import replace

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.endpoint_slice import EndpointSlice, SliceEndpoint
from controlplane.config.pod import Pod
from controlplane.config.service import Service
from controlplane.incremental import Database, Index, query
from controlplane.model.cluster import Endpoint, Locality
from controlplane.model.names import is_ipv6
from controlplane.model.value import Labels, Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.kubernetes.services import service_at
from controlplane.translate.tables import ENDPOINT_SLICES, NODES, PODS, settings

_SLICES_BY_SERVICE = Index(ENDPOINT_SLICES, lambda endpoint_slice: [(endpoint_slice.service, endpoint_slice)])
_PODS_BY_LABEL = Index(PODS, lambda pod: [((pod.key.namespace, label), pod.key) for label in pod.labels])


class Backend(Value, frozen=True):
    """`is_spare` marks a dual-stack pod's address in the Service's second family.

    `awaits_pod` marks an entry whose Pod we have yet to see, or have seen go before its slice caught up.
    """

    port_name: str
    endpoint: Endpoint
    pod: Pod | None
    is_draining: bool
    is_spare: bool
    awaits_pod: bool


def selected_pods(db: Database, service: Service) -> Iterator[Pod]:
    for key in db.find(_PODS_BY_LABEL, (service.meta.namespace, min(service.selector))) if service.selector else ():
        pod = db.get(PODS, key)
        if pod and not pod.has_finished and service.selector <= pod.labels:
            yield pod


def _slices_from_selector(db: Database, service: Service) -> Iterator[EndpointSlice]:
    """What Kubernetes' own controller would write."""
    for pod in selected_pods(db, service):
        if pod.is_ready or service.publishes_unready:
            is_draining = pod.is_terminating and not service.publishes_unready
            ports = tuple((port.name, target) for port in service.ports if (target := pod.resolve(port.target)))
            endpoints = tuple(SliceEndpoint(address, is_draining, pod.key, pod.node, "") for address in pod.addresses)
            yield EndpointSlice(service.meta.key, ports, endpoints)


@query
def backends(db: Database, host: str) -> tuple[Backend, ...]:
    service = service_at(db, host)
    if service is None:
        return ()
    slices = db.find(_SLICES_BY_SERVICE, service.meta.key)
    if settings(db).derives_endpoints:
        slices += _slices_from_selector(db, service)

    def is_preferred(entry: SliceEndpoint) -> bool:
        return is_ipv6(entry.address) == service.prefers_ipv6

    covered = {entry.pod for each in slices for entry in each.endpoints if entry.pod and is_preferred(entry)}
    found = []
    for endpoint_slice in slices:
        for entry in endpoint_slice.endpoints:
            pod = db.get(PODS, entry.pod) if entry.pod else None
            locality = db.get(NODES, ObjectKey("Node", "", entry.node)) or Locality()
            locality = replace(locality, zone=locality.zone or entry.zone)
            is_spare = entry.pod in covered and not is_preferred(entry)
            for name, number in endpoint_slice.ports:
                if number in PROXY_OWN and ip_address(entry.address).is_loopback:
                    continue  # That would be the calling proxy's own port.
                endpoint = Endpoint(locality, entry.address, number)
                found.append(Backend(name, endpoint, pod, entry.is_draining, is_spare, bool(entry.pod and not pod)))
    return tuple(found)


def usable_backends(candidates: Iterable[Backend], port_name: str, labels: Labels) -> list[Backend]:
    """The ready ones. If there are none, those that are shutting down but still serve, as with kube-proxy."""
    on_port = (each for each in candidates if each.port_name == port_name and not each.is_spare)
    chosen = [each for each in on_port if not labels or (each.pod and labels <= each.pod.labels)]
    chosen = [backend for backend in chosen if not backend.is_draining] or chosen
    # While an endpoint moves between slices, both list it.
    distinct = {(each.endpoint.address, each.endpoint.port): each for each in chosen}
    return sorted(distinct.values(), key=lambda backend: backend.endpoint)
