"""Whether a Gateway has proxies that clients can reach, and at which addresses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.gatewayapi.gateway import Gateway
from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import NoProxy, Pod
from controlplane.config.kubernetes.reported import PENDING, PROGRAMMED, StatusCondition
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, query
from controlplane.model.names import is_address
from controlplane.model.value import Labels
from controlplane.translate.frontends.gatewayapi.classes import our_gateway
from controlplane.translate.frontends.gatewayapi.infrastructure import NAME_LABEL, settled_infrastructure
from controlplane.translate.registry.endpoints import selected_pods
from controlplane.translate.registry.gateway_pods import bound_service
from controlplane.translate.tables import DEPLOYMENT_FAILURES, SERVICES

_NOT_ASSIGNED, _NOT_USABLE, _NO_RESOURCES = "AddressNotAssigned", "AddressNotUsable", "NoResources"
_ISTIOS_NAME_LABEL = "istio.io/gateway-name"  # Its older releases select by this.


class Reachability(NamedTuple):
    """Each address is its type and its value. `obstacle` is the condition Programmed, if it must be false."""

    addresses: tuple[tuple[str, str], ...] = ()
    obstacle: StatusCondition | None = None


def ready_proxies(db: Database, namespace: str, selector: Labels) -> list[Pod]:
    """A proxy with a bootstrap of its own is not marked as a gateway, so only Istio's pods are left out."""
    pods = (pod for pod in selected_pods(db, namespace, selector) if pod.no_proxy is not NoProxy.ISTIO_GATEWAY)
    return [pod for pod in pods if pod.is_ready and pod.addresses and not pod.is_terminating]


@query
def _has_ready_proxy(db: Database, namespace: str, selector: Labels) -> bool:
    return bool(ready_proxies(db, namespace, selector))


def _addresses_of(service: Service) -> tuple[str, ...]:
    outside = tuple(filter(None, (*service.reported.addresses, *service.external_addresses)))
    return outside if outside or service.is_load_balancer else service.addresses


def _reachability(addresses: Iterable[str], reason: str = "", message: str = "") -> Reachability:
    typed = tuple(("IPAddress" if is_address(value) else "Hostname", value) for value in dict.fromkeys(addresses))
    return Reachability(typed[:16], StatusCondition(PROGRAMMED, "False", reason, message) if reason else None)


def _through(db: Database, services: Sequence[Service], asked: Sequence[str]) -> Reachability:
    addresses = [address for service in services for address in _addresses_of(service)]
    missing = ", ".join(address for address in asked if address not in addresses)
    if missing and (addresses or len(asked) > 1):
        hint = "ask for one address that the load balancer can give, with a Service of type LoadBalancer"
        message = f"{services[0].meta.key} has not been given {missing} (hint: {hint})"
        return _reachability(addresses, _NOT_USABLE, message)
    for service in services:
        if not _addresses_of(service):
            message = f"no load balancer has given {service.meta.key} {missing or 'an address'}"
            hint = "in a cluster without load balancers, use a Service of type NodePort or ClusterIP"
            return _reachability(addresses, _NOT_ASSIGNED, f"{message} (hint: {hint})")
        if not _has_ready_proxy(db, service.meta.namespace, service.selector):
            return _reachability(addresses, PENDING, f"no gateway pod of {service.meta.key} is ready")
    return _reachability(addresses)


def services_of(db: Database, gateway: Gateway) -> list[Service]:
    """Those that it names, or else its own. One that only has the name of its own does not count."""
    if gateway.service_hosts:
        return [service for host in gateway.service_hosts if (service := bound_service(db, gateway, host))]
    own = db.get(SERVICES, SERVICE.key(gateway.meta.namespace, gateway.workload_name))
    by_name = {(NAME_LABEL, gateway.meta.name), (_ISTIOS_NAME_LABEL, gateway.meta.name)}
    return [own] if own and own.selector & by_name else []


@query
def reachability(db: Database, key: ObjectKey) -> Reachability:
    if not ((gateway := our_gateway(db, key)) and (settled := settled_infrastructure(db, key))):
        return Reachability()
    for host in gateway.service_hosts:
        if not bound_service(db, gateway, host):
            return _reachability((), _NOT_USABLE, f"{host} is not a Service with a selector in {key.namespace}")
    if services := services_of(db, gateway):
        found = _through(db, services, settled.infrastructure.addresses)
    else:
        hint = "meshctl makes it, unless its value deployGateways is false"
        found = _reachability((), PENDING, f"there is no Service {gateway.workload_name} for it yet (hint: {hint})")
    if failure := db.get(DEPLOYMENT_FAILURES, key):
        return found._replace(obstacle=StatusCondition(PROGRAMMED, "False", _NO_RESOURCES, failure))
    return found


def check_gateway(db: Database, gateway: Gateway, report: Report) -> None:
    if not our_gateway(db, gateway.meta.key):
        return
    named = (address for address in gateway.addresses if address.type == "Hostname" and address.value)
    for address, host in zip(named, gateway.service_hosts, strict=True):
        if not bound_service(db, gateway, host):
            message = f"{host} is not a Service with a selector in the Gateway's own namespace; it is ignored"
            hint = "name the Service of a gateway in this namespace, or remove the address to get proxies of its own"
            absent = [SERVICE.key(gateway.meta.namespace, host.partition(".")[0])]
            report.add(Code.MISSING_HOST, (*address.path, "value"), message, hint, absent)
