"""The Gateway API's Gateways: whose each is, which proxies serve it, and which of its listeners are left out."""

from collections.abc import Iterator

from controlplane.config.diagnostics import Diagnostic
from controlplane.config.gatewayapi.gateway import CONTROLLER
from controlplane.config.istio.policy_target import GATEWAY_NAME_LABEL
from controlplane.config.keys import GATEWAY_API, GATEWAY_CLASS, KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.listener import GatewayListener, Traffic
from controlplane.incremental import Database
from controlplane.model.proxy import Proxy
from controlplane.translate.checks import findings, has_checks
from controlplane.translate.checks.gatewayapi.proxies import reachability
from controlplane.translate.frontends.gatewayapi.classes import is_our_class, our_gateway, our_gateways
from controlplane.translate.frontends.gatewayapi.infrastructure import Settled, settled_infrastructure
from controlplane.translate.frontends.gatewayapi.listeners import gateway_listeners, settled_listeners
from controlplane.translate.frontends.gatewayapi.proxies import gateways_served_by, workloads_of
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.routing.inputs import listeners_for
from controlplane.translate.tables import BY_KIND, GATEWAY_CLASSES, KUBERNETES_GATEWAYS


def managed_gateways(db: Database) -> Iterator[Settled]:
    """What each Gateway of ours that binds to no gateway asks of its own proxies."""
    for key in our_gateways(db):
        gateway, settled = our_gateway(db, key), settled_infrastructure(db, key)
        if gateway and settled and not gateway.service_hosts:
            yield settled


def managing_gateway(db: Database, pod: Pod) -> ObjectKey | None:
    """The Gateway that the pod is an own proxy of."""
    key = KUBERNETES_GATEWAY.key(pod.key.namespace, dict(pod.labels).get(GATEWAY_NAME_LABEL, ""))
    return key if (gateway := our_gateway(db, key)) and not gateway.service_hosts else None


def planned_proxy(db: Database, key: ObjectKey) -> Proxy | None:
    """One like those that will serve a Gateway of ours. None if it binds only to Services that do not exist."""
    for workload in workloads_of(db, gateway) if (gateway := our_gateway(db, key)) else ():
        return Proxy("", key.namespace, (), is_gateway=True, labels=workload.labels, is_authenticated=True)
    return None


def served_gateways(db: Database, proxy: Proxy) -> list[ObjectKey]:
    return list(gateways_served_by(db, proxy.namespace, pod_of(db, proxy).labels))


def serves(db: Database, proxy: Proxy, gateway: ObjectKey) -> bool:
    """For a Gateway of either API."""
    listeners = listeners_for(db, proxy.namespace, pod_of(db, proxy).labels)
    return gateway in served_gateways(db, proxy) or any(listener.parent == gateway for listener in listeners)


def gateways_at(db: Database, address: str) -> list[ObjectKey]:
    """Those that have the address, or ask for it."""

    def addresses(key: ObjectKey) -> list[str]:
        asked = gateway.addresses if (gateway := our_gateway(db, key)) else ()
        return [*(own.value for own in asked), *(value for _, value in reachability(db, key).addresses)]

    return [key for key in our_gateways(db) if address in addresses(key)]


def tcp_listeners(db: Database) -> list[GatewayListener]:
    """Those of all our Gateways, whether or not a pod opens them."""
    return [own for key in our_gateways(db) for own in gateway_listeners(db, key) if own.traffic is not Traffic.UDP]


def refused_listeners(db: Database, proxy: Proxy) -> list[tuple[GatewayListener, Diagnostic]]:
    """Those of a proxy's Gateways that take no traffic, each with the reason."""
    settled = (
        own for key in served_gateways(db, proxy) for some in settled_listeners(db, key).values() for own in some
    )
    return [(own.routing, (own.refusal or own.unresolved[0]).diagnostic) for own in settled if not own.is_open]


def controller_of(db: Database, gateway_class: ObjectKey) -> str:
    return found.controller if (found := db.get(GATEWAY_CLASSES, gateway_class)) else ""


def missing_class(db: Database, key: ObjectKey) -> str:
    """Names the class that would say whose a Gateway is, if that does not exist."""
    if (gateway := db.get(KUBERNETES_GATEWAYS, key)) is None or is_our_class(db, gateway.class_name):
        return ""
    named = GATEWAY_CLASS.key("", gateway.class_name)
    return "" if db.get(GATEWAY_CLASSES, named) else str(named)


def why_not_ours(db: Database, key: ObjectKey) -> str:
    """Empty for a Gateway that meshctl serves, and for any other object."""
    if (gateway := db.get(KUBERNETES_GATEWAYS, key)) is None or is_our_class(db, gateway.class_name):
        return ""
    if missing := missing_class(db, key):
        return f"the input has no {missing} with the controller {CONTROLLER}"
    return f"its class {gateway.class_name} is another controller's"


def problems(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    """What the parser found in an object of the Gateway API, if that is ours."""
    row = db.get(BY_KIND[key.group_kind], key) if key.group == GATEWAY_API and has_checks(key) else None
    return tuple(found for found in getattr(row, "problems", ()) if found in findings(db, key))
