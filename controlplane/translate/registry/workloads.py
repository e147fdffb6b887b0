"""The pod behind a proxy, and the Services and the Sidecar that select it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener, Sidecar
from controlplane.config.keys import POD
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index, SelectorIndex, query
from controlplane.model.listener import can_bind
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.model.value import Labels
from controlplane.translate import tables
from controlplane.translate.registry.endpoints import backends, entry_target, selected_pods

INGRESS_GATEWAY = frozenset({("istio", "ingressgateway")})  # The labels of the gateway that is installed with the mesh.
_BY_SELECTOR = SelectorIndex(
    tables.SERVICES, lambda service: [((service.meta.namespace, service.selector), service)] if service.selector else []
)
_ENTRIES_BY_SELECTOR = SelectorIndex(
    tables.SERVICE_ENTRIES,
    lambda entry: [] if entry.selector is None else [((entry.meta.namespace, entry.selector), entry)],
)
_WITHOUT_SELECTOR = Index(
    tables.SERVICES, lambda service: [] if service.selector else [(service.meta.namespace, service)]
)
_ENTRIES_AT = Index(
    tables.SERVICE_ENTRIES,
    lambda entry: [((entry.meta.namespace, at), entry) for at in {own.address for own in entry.workloads or ()}],
)
_WORKLOADS_AT = Index(tables.WORKLOAD_ENTRIES, lambda entry: [((entry.key.namespace, entry.address), entry)])
_GATEWAY_PODS = Index(tables.PODS, lambda pod: [(None, pod)] if pod.is_gateway else [])
_SIDECARS = SelectorIndex(tables.SIDECARS, lambda sidecar: [((sidecar.meta.namespace, sidecar.selector), sidecar)])
_EVERY_PORT = (EgressListener(EVERYTHING),)


class TargetPort(NamedTuple):
    service: Service
    port: ServicePort
    target: int


def pod_of(db: Database, proxy: Proxy) -> Pod:
    """A proxy can connect before its Pod is seen. Until then, the labels that it reports stand in."""
    key = POD.key(proxy.namespace, proxy.name)
    return db.get(tables.PODS, key) or Pod(key, proxy.labels)


def any_replica(pod: Pod) -> Pod:
    """A pod's namespace, labels and ports, without what tells it from its replicas."""
    key = POD.key(pod.key.namespace, "")
    return Pod(key, pod.labels, pod.named_ports, excluded_ports=pod.excluded_ports, only_ports=pod.only_ports)


@query
def proxy_with(db: Database, identity: PodIdentity) -> Proxy | None:
    """All of it comes from the Pod, and none from what the proxy says of itself."""
    pod = db.get(tables.PODS, POD.key(identity.namespace, identity.name))
    if pod is None or pod.uid != identity.uid or pod.has_finished or not pod.addresses:
        return None
    return Proxy(
        identity.name,
        identity.namespace,
        pod.addresses,
        pod.is_gateway,
        is_authenticated=True,
        trust_domain=tables.trust_domains(db)[0],
        node=pod.node if serves_node(db, pod) else None,
    )


def serves_node(db: Database, pod: Pod) -> bool:
    """A node's proxy is shown Services that are not exported to it, so the label counts only in our namespace."""
    return pod.is_node_proxy and bool(pod.node) and pod.key.namespace == tables.settings(db).namespace


def services_selecting(db: Database, namespace: str, labels: Labels) -> list[Service]:
    """The oldest Service comes first, and ServiceEntries last."""
    entries = oldest_first(db.find(_ENTRIES_BY_SELECTOR, (namespace, labels)))
    of_entries = [service for entry in entries for service in entry.services]
    return oldest_first(db.find(_BY_SELECTOR, (namespace, labels))) + of_entries


def exposed_ports(db: Database, pod: Pod) -> list[TargetPort]:
    return [
        TargetPort(service, port, target)
        for service in services_selecting(db, pod.key.namespace, pod.labels)
        for port in service.ports
        if (target := pod.resolve(port.target))
    ]


class GatewayWorkload(NamedTuple):
    """All that listeners depend on of a gateway pod. `target_ports` are those that its Services lead each port to."""

    namespace: str
    labels: Labels
    target_ports: tuple[tuple[int, int], ...] = ()


def _entry_ports(db: Database, namespace: str, address: str) -> Iterator[TargetPort]:
    """Those of the namespace's hosts that have the address as a WorkloadEntry's, or among their own endpoints."""
    found = [
        (own, entry.services) for entry in db.find(_ENTRIES_AT, (namespace, address)) for own in entry.workloads or ()
    ]
    for own in db.find(_WORKLOADS_AT, (namespace, address)):
        found.append((own, tuple(services_selecting(db, namespace, own.labels))))
    for own, services in found:
        if own.address == address:
            yield from (TargetPort(one, port, entry_target(port, own)) for one in services for port in one.ports)


def _listed_ports(db: Database, pod: Pod) -> Iterator[TargetPort]:
    """Those of the namespace's Services that have no selector, and whose endpoints list the pod."""
    for service in db.find(_WITHOUT_SELECTOR, pod.key.namespace):
        for backend in backends(db, service):
            if backend.endpoint.address in pod.addresses and (port := service.port(backend.port)):
                yield TargetPort(service, port, backend.endpoint.port)


def gateway_workload(db: Database, pod: Pod) -> GatewayWorkload:
    """As in Istio, the oldest Service or ServiceEntry with a port translates it, and among those the first host."""
    listed = (exposed for address in pod.addresses for exposed in _entry_ports(db, pod.key.namespace, address))
    own = exposed_ports(db, pod) or _listed_ports(db, pod)
    ports = (exposed for exposed in (*own, *listed) if exposed.service.translates_gateway_ports)
    ranked = sorted(ports, key=lambda exposed: (exposed.service.meta.created, exposed.service.host))
    targets = {exposed.port.number: exposed.target for exposed in reversed(ranked)}
    return GatewayWorkload(pod.key.namespace, pod.labels, tuple(sorted(targets.items())))


@query
def _gateway_workloads(db: Database) -> frozenset[GatewayWorkload]:
    return frozenset(gateway_workload(db, pod) for pod in db.find(_GATEWAY_PODS, None))


def selected_gateways(db: Database, selector: Labels) -> list[GatewayWorkload]:
    return [workload for workload in _gateway_workloads(db) if selector <= workload.labels]


def is_ingress_gateway(db: Database, namespace: str, labels: Labels) -> bool:
    """Such a pod is sent keys from every namespace, so a label alone must not be enough."""
    return labels >= INGRESS_GATEWAY and namespace == tables.settings(db).namespace


def ingress_gateway_pods(db: Database) -> list[Pod]:
    """A proxy with a bootstrap of its own is not marked as a gateway, but neither is Istio's gateway beside ours."""
    pods = list(selected_pods(db, tables.settings(db).namespace, INGRESS_GATEWAY))
    return [pod for pod in pods if pod.is_gateway] or pods


def sidecars_for(db: Database, namespace: str, labels: Labels) -> list[Sidecar]:
    """Those that select the workload, then its namespace's default, then the mesh's. Only the first is used."""
    found = oldest_first(sidecar for sidecar in db.find(_SIDECARS, (namespace, labels)) if sidecar.selector)
    for place in dict.fromkeys((namespace, tables.naming(db).root_namespace)):
        found += oldest_first(db.find(_SIDECARS, (place, frozenset())))
    return found


@query
def sidecar_for(db: Database, namespace: str, labels: Labels) -> Sidecar | None:
    return next(iter(sidecars_for(db, namespace, labels)), None)


def sidecar_of(db: Database, proxy: Proxy) -> Sidecar | None:
    return sidecar_for(db, proxy.namespace, pod_of(db, proxy).labels) if proxy.role == "sidecar" else None


@query
def egress_of(db: Database, proxy: Proxy) -> tuple[tuple[EgressListener, ...], OutboundPolicy]:
    """The listeners that the proxy can have, the one for every other port first, and what it does with the rest."""
    sidecar = sidecar_of(db, proxy)
    written = _EVERY_PORT if sidecar is None or sidecar.egress is None else sidecar.egress
    listeners = (
        replace(egress, imports=egress.imports.seen_from(proxy.namespace))
        for egress in sorted(written, key=lambda egress: not egress.is_for_every_port)
        if not egress.has_socket or can_bind(egress.bind, proxy.addresses)
    )
    return tuple(listeners), (sidecar and sidecar.outbound_policy) or tables.mesh_outbound_policy(db)
