"""Which gateway pods are a Gateway's: those with its name in a label, or those of the Services that it binds to."""

from collections.abc import Iterator

from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.keys import KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index
from controlplane.model.value import Labels
from controlplane.translate.frontends.gatewayapi.classes import our_gateway
from controlplane.translate.registry.services import service_spelt
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways
from controlplane.translate.tables import KUBERNETES_GATEWAYS

_BOUND = Index(
    KUBERNETES_GATEWAYS, lambda gateway: [(gateway.meta.namespace, gateway.meta.key)] if gateway.service_hosts else []
)


def bound_service(db: Database, gateway: Gateway, host: str) -> Service | None:
    """Only one of its own namespace counts, or whoever writes a Gateway could take over anyone's proxies."""
    service = service_spelt(db, host, gateway.meta.namespace)
    return service if service and service.selector and service.meta.namespace == gateway.meta.namespace else None


def selectors(db: Database, gateway: Gateway) -> list[Labels]:
    if not gateway.service_hosts:
        return [frozenset({(GATEWAY_NAME_LABEL, gateway.meta.name)})]
    return [service.selector for host in gateway.service_hosts if (service := bound_service(db, gateway, host))]


def gateways_served_by(db: Database, namespace: str, labels: Labels) -> Iterator[ObjectKey]:
    named = [KUBERNETES_GATEWAY.key(namespace, name) for label, name in labels if label == GATEWAY_NAME_LABEL]
    for key in dict.fromkeys((*named, *db.find(_BOUND, namespace))):
        if (gateway := our_gateway(db, key)) and any(selector <= labels for selector in selectors(db, gateway)):
            yield key


def workloads_of(db: Database, gateway: Gateway) -> Iterator[GatewayWorkload]:
    """With no pod yet, one like those that will come."""
    namespace = gateway.meta.namespace
    for selector in selectors(db, gateway):
        own = [workload for workload in selected_gateways(db, selector) if workload.namespace == namespace]
        yield from own or [GatewayWorkload(namespace, selector)]
