"""Which of our Gateways a gateway pod serves, and which pods serve a Gateway."""

from collections.abc import Iterator

from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.keys import KUBERNETES_GATEWAY, ObjectKey
from controlplane.incremental import Database
from controlplane.model.value import Labels
from controlplane.translate.frontends.gatewayapi.classes import our_gateway
from controlplane.translate.registry.gateway_pods import selectors, with_gateway_names
from controlplane.translate.registry.workloads import GatewayWorkload, selected_gateways


def gateways_served_by(db: Database, namespace: str, labels: Labels) -> Iterator[ObjectKey]:
    for name in sorted(
        name for label, name in with_gateway_names(db, namespace, labels) if label == GATEWAY_NAME_LABEL
    ):
        key = KUBERNETES_GATEWAY.key(namespace, name)
        if (gateway := our_gateway(db, key)) and any(selector <= labels for selector in selectors(db, gateway)):
            yield key


def workloads_of(db: Database, gateway: Gateway) -> Iterator[GatewayWorkload]:
    """With no pod yet, one like those that will come."""
    namespace = gateway.meta.namespace
    for selector in selectors(db, gateway):
        own = [workload for workload in selected_gateways(db, selector) if workload.namespace == namespace]
        yield from own or [GatewayWorkload(namespace, selector)]
