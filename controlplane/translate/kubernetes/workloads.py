"""The pod behind a proxy, and the Services that select it."""

from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.meta import oldest_first
from controlplane.config.pod import Pod
from controlplane.config.service import Service, ServicePort
from controlplane.incremental import Database, Index, query
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.translate.tables import PODS, SERVICES

# A pod has all of a selector's labels or it is not selected, so filing under any one of them is enough.
_BY_SELECTOR = Index(
    SERVICES, lambda service: [((service.meta.namespace, min(service.selector)), service)] if service.selector else []
)


class ExposedPort(NamedTuple):
    service: Service
    port: ServicePort
    target: int


def pod_of(db: Database, proxy: Proxy) -> Pod:
    """A proxy can connect before its Pod is seen. Until then, the labels that it reports stand in."""
    key = ObjectKey("Pod", proxy.namespace, proxy.name)
    return db.get(PODS, key) or Pod(key, proxy.labels)


@query
def proxy_with(db: Database, identity: PodIdentity) -> Proxy | None:
    """All of it comes from the Pod, and none from what the proxy says of itself."""
    pod = db.get(PODS, ObjectKey("Pod", identity.namespace, identity.name))
    if pod is None or pod.uid != identity.uid or pod.has_finished or not pod.addresses:
        return None
    return Proxy(identity.name, identity.namespace, pod.addresses, pod.is_gateway, is_authenticated=True)


def exposed_ports(db: Database, pod: Pod) -> list[ExposedPort]:
    """The oldest Service's ports come first."""
    candidates = (service for label in pod.labels for service in db.find(_BY_SELECTOR, (pod.key.namespace, label)))
    return [
        ExposedPort(service, port, target)
        for service in oldest_first(candidates)
        if service.selector <= pod.labels
        for port in service.ports
        if (target := pod.resolve(port.target))
    ]
