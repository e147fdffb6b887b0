"""The pod behind a proxy, and the Services that select it."""

from typing import NamedTuple

from controlplane.config.keys import POD
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.model.value import Labels
from controlplane.translate.mesh_settings import trust_domains
from controlplane.translate.tables import PODS, SERVICE_ENTRIES, SERVICES, settings

# A pod has all of a selector's labels or it is not selected, so filing under any one of them is enough.
_BY_SELECTOR = Index(
    SERVICES, lambda service: [((service.meta.namespace, min(service.selector)), service)] if service.selector else []
)
_ENTRIES_BY_SELECTOR = Index(
    SERVICE_ENTRIES,
    lambda entry: (
        [] if entry.selector is None else [((entry.meta.namespace, min(entry.selector, default=None)), entry)]
    ),
)
_GATEWAY_PODS = Index(PODS, lambda pod: [(None, pod)] if pod.is_gateway else [])


class TargetPort(NamedTuple):
    service: Service
    port: ServicePort
    target: int


def pod_of(db: Database, proxy: Proxy) -> Pod:
    """A proxy can connect before its Pod is seen. Until then, the labels that it reports stand in."""
    key = POD.key(proxy.namespace, proxy.name)
    return db.get(PODS, key) or Pod(key, proxy.labels)


@query
def proxy_with(db: Database, identity: PodIdentity) -> Proxy | None:
    """All of it comes from the Pod, and none from what the proxy says of itself."""
    pod = db.get(PODS, POD.key(identity.namespace, identity.name))
    if pod is None or pod.uid != identity.uid or pod.has_finished or not pod.addresses:
        return None
    return Proxy(
        identity.name,
        identity.namespace,
        pod.addresses,
        pod.is_gateway,
        is_authenticated=True,
        trust_domain=trust_domains(db)[0],
        node=pod.node if serves_node(db, pod) else None,
    )


def serves_node(db: Database, pod: Pod) -> bool:
    """A node's proxy is shown Services that are not exported to it, so the label counts only in our namespace."""
    return pod.is_node_proxy and bool(pod.node) and pod.key.namespace == settings(db).namespace


def services_selecting(db: Database, namespace: str, labels: Labels) -> list[Service]:
    """The oldest Service comes first, and ServiceEntries last."""
    services = oldest_first(service for label in labels for service in db.find(_BY_SELECTOR, (namespace, label)))
    filed = (entry for label in (None, *labels) for entry in db.find(_ENTRIES_BY_SELECTOR, (namespace, label)))
    entries = (entry for entry in oldest_first(filed) if labels.issuperset(entry.selector or ()))
    return [each for each in services if each.selector <= labels] + [each for one in entries for each in one.services]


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


def gateway_workload(db: Database, pod: Pod) -> GatewayWorkload:
    targets = {exposed.port.number: exposed.target for exposed in reversed(exposed_ports(db, pod))}
    return GatewayWorkload(pod.key.namespace, pod.labels, tuple(sorted(targets.items())))


@query
def _gateway_workloads(db: Database) -> frozenset[GatewayWorkload]:
    return frozenset(gateway_workload(db, pod) for pod in db.find(_GATEWAY_PODS, None))


def selected_gateways(db: Database, selector: Labels) -> list[GatewayWorkload]:
    return [workload for workload in _gateway_workloads(db) if selector <= workload.labels]
