"""The pods that a sidecar's application may call by their own addresses, and which of them take mutual TLS."""

from collections import defaultdict

from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.kubernetes.service import Protocol, Service
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.proxies.sidecar.egress_scope import (
    NamespaceImport,
    group_by_port,
    namespace_imports,
    services_in,
)
from controlplane.translate.registry.endpoints import pod_targets
from controlplane.translate.security.policies import accepts_mutual_tls


@query
def _listed_ports(db: Database, service: Service) -> frozenset[tuple[int, Protocol]]:
    """A number counts while there is no pod too, since a listener that goes closes others' connections to its port."""
    found = set()
    for port in service.ports:
        if service.selector and isinstance(port.target, int):
            found.add((port.target, port.protocol))
        else:
            found.update((target, port.protocol) for _, target in pod_targets(db, service, port))
    return frozenset(pair for pair in found if pair[0] not in PROXY_OWN)


@query
def _listed_in(db: Database, imported: NamespaceImport) -> dict[int, list[tuple[Service, Protocol]]]:
    found = defaultdict(list)
    for service in services_in(db, imported):
        for number, protocol in sorted(_listed_ports(db, service), key=str):
            found[number].append((service, protocol))
    return dict(found)


@query
def listed_ports(db: Database, scope: Scope, egress: EgressListener) -> dict[int, frozenset[Protocol]]:
    """The ports that imported Services list for their pods, with the protocols that they have there."""
    if not scope.has_keys:
        return {}
    found = defaultdict[int, frozenset[Protocol]](frozenset)
    for imported in namespace_imports(db, scope, egress):
        for number, services in _listed_in(db, imported).items():
            if not imported.egress.is_bound and egress.port in (0, number):
                found[number] |= {protocol for _, protocol in services}
    return dict(found)


@query
def imports_by_pod_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, list[NamespaceImport]]:
    return group_by_port(db, scope, egress, _listed_in)


@query
def _meshed_behind(db: Database, service: Service, number: int) -> frozenset[str]:
    pods = {pod for port in service.ports for pod, target in pod_targets(db, service, port) if target == number}
    return frozenset(address for pod in pods if accepts_mutual_tls(db, pod, number) for address in pod.addresses)


@query
def meshed_addresses(db: Database, imported: NamespaceImport, number: int, with_http: bool) -> list[str]:
    """Of each pod that takes mutual TLS on the port. Those that declare it as HTTP may be left out."""
    listed = _listed_in(db, imported).get(number, ())
    services = (service for service, protocol in listed if with_http or not protocol.is_http)
    return sorted({address for service in services for address in _meshed_behind(db, service, number)})
