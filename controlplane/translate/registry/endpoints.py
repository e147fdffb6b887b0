"""The pods and addresses behind a Kubernetes Service."""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.istio.workload_entry import WorkloadEntry
from controlplane.config.keys import NODE
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice, SliceEndpoint
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index
from controlplane.model.endpoint import Endpoint, Locality
from controlplane.model.names import is_ipv6
from controlplane.model.value import Labels, Value
from controlplane.translate.tables import ENDPOINT_SLICES, NODES, PODS, settings

_SLICES_BY_SERVICE = Index(ENDPOINT_SLICES, lambda endpoint_slice: [(endpoint_slice.service, endpoint_slice)])
_PODS_BY_LABEL = Index(PODS, lambda pod: [((pod.key.namespace, label), pod.key) for label in (None, *pod.labels)])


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
    for key in db.find(_PODS_BY_LABEL, (namespace, min(selector, default=None))):
        pod = db.get(PODS, key)
        if pod and not pod.has_finished and selector <= pod.labels:
            yield pod


def locality_of(db: Database, pod: Pod | None, node: str) -> Locality:
    if pod and pod.locality:
        return pod.locality
    return found.locality if (found := db.get(NODES, NODE.key("", node))) else Locality()


def slices_from_selector(db: Database, service: Service, selector: Labels) -> Iterator[EndpointSlice]:
    """What Kubernetes' own controller would write."""
    for pod in selected_pods(db, service.meta.namespace, selector):
        if pod.is_ready or service.publishes_unready:
            is_draining = pod.is_terminating and not service.publishes_unready
            ports = tuple((port.name, target) for port in service.ports if (target := pod.resolve(port.target)))
            endpoints = tuple(SliceEndpoint(address, is_draining, pod.key, pod.node, "") for address in pod.addresses)
            of_udp = (each for each in (service.exposure.ports if service.exposure else ()) if each.transport == "UDP")
            udp_ports = tuple((port.name, target) for port in of_udp if (target := pod.resolve(port.target, True)))
            yield EndpointSlice(service.meta.key, ports, endpoints, udp_ports)


def slices_of(db: Database, service: Service) -> list[EndpointSlice]:
    slices = db.find(_SLICES_BY_SERVICE, service.meta.key)
    if service.selector and settings(db).derives_endpoints:
        slices += slices_from_selector(db, service, service.selector)
    return slices


def _pod_of(db: Database, entry: SliceEndpoint) -> Pod | None:
    """A StatefulSet's pod has the name of the one that it replaces, which may have had no sidecar."""
    pod = db.get(PODS, entry.pod) if entry.pod else None
    return None if pod and pod.uid and entry.pod_uid and pod.uid != entry.pod_uid else pod


def slice_backends(db: Database, service: Service, slices: list[EndpointSlice]) -> Iterator[Backend]:
    def is_preferred(entry: SliceEndpoint) -> bool:
        return is_ipv6(entry.address) == service.prefers_ipv6

    numbers = {port.name: port.number for port in service.ports}
    covered = {entry.pod for each in slices for entry in each.endpoints if entry.pod and is_preferred(entry)}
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
