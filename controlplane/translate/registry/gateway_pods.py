"""Which pods a Gateway of the Gateway API asks for: those with its name in a label, or those of its Services."""

from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL, PolicyTarget
from controlplane.config.keys import KUBERNETES_GATEWAY
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Labels
from controlplane.translate.registry.services import service_spelt
from controlplane.translate.tables import KUBERNETES_GATEWAYS

_BOUND = Index(
    KUBERNETES_GATEWAYS, lambda gateway: [(gateway.meta.namespace, gateway.meta.key)] if gateway.service_hosts else []
)


def bound_service(db: Database, gateway: Gateway, host: str) -> Service | None:
    """Only one of its own namespace counts, or whoever writes a Gateway could take over anyone's proxies."""
    service = service_spelt(db, host, gateway.meta.namespace)
    return service if service and service.selector and service.meta.namespace == gateway.meta.namespace else None


def name_selector(name: str) -> Labels:
    return frozenset({(GATEWAY_NAME_LABEL, name)})


def selectors(db: Database, gateway: Gateway) -> list[Labels]:
    if not gateway.service_hosts:
        return [name_selector(gateway.meta.name)]
    return [service.selector for host in gateway.service_hosts if (service := bound_service(db, gateway, host))]


@query
def _bound_in(db: Database, namespace: str) -> list[tuple[str, Labels]]:
    gateways = filter(None, (db.get(KUBERNETES_GATEWAYS, key) for key in db.find(_BOUND, namespace)))
    return [(gateway.meta.name, selector) for gateway in gateways for selector in selectors(db, gateway)]


def with_gateway_names(db: Database, namespace: str, labels: Labels) -> Labels:
    """A pod's labels, and the name label of each Gateway that binds to it. That label can so have several values."""
    if not db.find(_BOUND, namespace):
        return labels
    return labels.union((GATEWAY_NAME_LABEL, name) for name, selector in _bound_in(db, namespace) if selector <= labels)


def gateway_selectors(db: Database, namespace: str, name: str) -> list[Labels]:
    """Those of a Gateway that a policy names, which need not exist."""
    gateway = db.get(KUBERNETES_GATEWAYS, KUBERNETES_GATEWAY.key(namespace, name))
    return (selectors(db, gateway) if gateway else []) or [name_selector(name)]


def target_selectors(db: Database, namespace: str, target: PolicyTarget) -> list[Labels]:
    """A policy's selectors, in the labels that its pods really have."""
    of_gateways = (selector for name in target.gateways for selector in gateway_selectors(db, namespace, name))
    return list(dict.fromkeys(of_gateways if target.gateways else target.selectors))
