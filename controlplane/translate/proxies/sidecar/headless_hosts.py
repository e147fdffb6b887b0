"""The virtual hosts for requests whose Host is the address of a headless Service's pod.

Only a sidecar that does not pass unknown hosts through has them, because they change with the pods.
"""

from collections import defaultdict

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model.names import is_address, url_host
from controlplane.model.proxy import Scope
from controlplane.model.route import VirtualHost
from controlplane.translate.proxies.routes import plain_route
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope, NamespaceImport
from controlplane.translate.proxies.sidecar.outbound_hosts import imports_by_port, other_hosts, service_hosts_by_port
from controlplane.translate.registry.endpoints import backend_parts, pod_targets
from controlplane.translate.registry.services import address_owner, kubernetes_service
from controlplane.translate.routing.selection import RouteContext


@query
def _addresses(db: Database, service: Service, number: int) -> list[str]:
    """Of the endpoints that listen on the Service's own port. Peers call each other before they are ready."""
    found = {
        (one.endpoint.address, one.endpoint.port) for part in backend_parts(db, service, number) for one in part.items
    }
    if port := service.port(number):
        found |= {(address, target) for pod, target in pod_targets(db, service, port) for address in pod.addresses}
    usable = (address for address, target in found if target == number and is_address(address))
    return sorted(url_host(address) for address in usable if not address_owner(db, address))


@query
def _headless_in(db: Database, imported: NamespaceImport) -> dict[int, list[Service]]:
    found = defaultdict(list)
    for port, hosts in service_hosts_by_port(db, imported).items():
        for host in hosts:
            if (service := kubernetes_service(db, host)) and service.is_headless:
                found[port].append(service)
    return dict(found)


@query
def _domains(db: Database, scope: Scope, egress: EgressListener, port: int) -> dict[str, tuple[str, ...]]:
    imports = imports_by_port(db, scope, egress).get(port, {}).values()
    services = [service for imported in imports for service in _headless_in(db, imported).get(port, ())]
    if not services:
        return {}
    found, taken = {}, {domain for other in other_hosts(db, scope, egress, port).values() for domain in other.domains}
    for service in sorted(services, key=lambda service: service.meta):
        if domains := tuple(address for address in _addresses(db, service, port) if address not in taken):
            found[service.host] = domains
            taken.update(domains)
    return dict(sorted(found.items()))


def pod_domains(
    db: Database, scope: Scope, egress: EgressListener, policy: OutboundPolicy, port: int
) -> dict[str, tuple[str, ...]]:
    """By host. Envoy refuses a table that has a domain twice, so a pod is only the oldest Service's."""
    passes_through = policy.allows_any and not policy.via
    return {} if passes_through or EgressScope(scope, egress).is_bound else _domains(db, scope, egress, port)


def pod_host(db: Database, scope: Scope, host: str, port: int, domains: tuple[str, ...]) -> VirtualHost:
    """As under ALLOW_ANY, the request goes on to its pod, and the Service's routing rules do not apply."""
    route = plain_route(db, "default", Destination((), host, port=port), RouteContext(scope, MESH, port, host))
    return VirtualHost(f"pods|{host}:{port}", domains, (route,))
