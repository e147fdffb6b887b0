"""The pods that a sidecar's application may call by their own addresses, and which of them take mutual TLS."""

from collections import defaultdict
from collections.abc import Iterator

from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.kubernetes.service import Protocol, Service
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.proxies.sidecar.egress_scope import NamespaceImport, hosts_of, namespace_imports
from controlplane.translate.registry.endpoints import pod_targets
from controlplane.translate.registry.services import service_at
from controlplane.translate.security.policies import accepts_mutual_tls

_Ports = dict[int, frozenset[Protocol]]


@query
def _listed_ports(db: Database, service: Service) -> frozenset[tuple[int, Protocol]]:
    """A number counts while there is no pod too, since a listener that goes closes others' connections to its port."""
    found = {
        (port.target, port.protocol) for port in service.ports if service.selector and isinstance(port.target, int)
    }
    for port in service.ports:
        if not (service.selector and isinstance(port.target, int)):
            found.update((target, port.protocol) for _, target in pod_targets(db, service, port))
    return frozenset(pair for pair in found if pair[0] not in PROXY_OWN)


def _services(db: Database, imported: NamespaceImport) -> Iterator[Service]:
    return filter(None, (service_at(db, imported.egress.scope, host) for host in hosts_of(db, imported)))


@query
def _listed_in(db: Database, imported: NamespaceImport) -> dict[int, list[tuple[Service, Protocol]]]:
    found = defaultdict(list)
    for service in _services(db, imported):
        for number, protocol in sorted(_listed_ports(db, service), key=str):
            found[number].append((service, protocol))
    return dict(found)


@query
def listed_ports(db: Database, scope: Scope, egress: EgressListener) -> _Ports:
    """The ports that imported Services list for their pods, with the protocols that they have there."""
    found = defaultdict[int, frozenset[Protocol]](frozenset)
    if not scope.has_keys:
        return {}
    for imported in namespace_imports(db, scope, egress):
        for number, services in _listed_in(db, imported).items():
            if not imported.egress.is_bound and egress.port in (0, number):
                found[number] |= {protocol for _, protocol in services}
    return dict(found)


@query
def imports_by_pod_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[NamespaceImport]]:
    found = defaultdict(list)
    for imported in namespace_imports(db, scope, egress):
        for number in _listed_in(db, imported):
            found[number].append(imported)
    return dict(found)


@query
def _meshed_behind(db: Database, service: Service, number: int) -> frozenset[str]:
    pods = {pod for port in service.ports for pod, target in pod_targets(db, service, port) if target == number}
    return frozenset(address for pod in pods if accepts_mutual_tls(db, pod, number) for address in pod.addresses)


@query
def meshed_addresses(db: Database, imported: NamespaceImport, number: int, with_http: bool) -> list[str]:
    """Of each pod that takes mutual TLS on the port. Those that declare it as HTTP may be left out."""
    services = (
        service for service, protocol in _listed_in(db, imported).get(number, ()) if with_http or not protocol.is_http
    )
    return sorted(frozenset[str]().union(*(_meshed_behind(db, service, number) for service in services)))
