"""The pods that a sidecar's application may call by their own addresses, and which of them take mutual TLS."""

import itertools
from collections import defaultdict

from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.incremental import Database, Part, for_each, query
from controlplane.model.proxy import Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.proxies.sidecar.egress_scope import (
    NamespaceImport,
    group_by_port,
    namespace_imports,
    services_in,
)
from controlplane.translate.registry.endpoints import Backend, target_parts, targets_in
from controlplane.translate.security.policies import accepts_mutual_tls


@query
def _target_numbers(_: Database, part: Part[Pod] | Part[Backend], port: ServicePort) -> set[int]:
    return {target for _, target in targets_in(part, port)}


@query
def _listed_ports(db: Database, service: Service) -> dict[int, tuple[ServicePort, ...]]:
    """The Service's ports, by the numbers that its pods have for them.

    A number counts while there is no pod too, since a listener that goes closes others' connections to its port.
    """
    found: dict[int, tuple[ServicePort, ...]] = {}
    for port in service.ports:
        if service.selector and isinstance(port.target, int):
            numbers = {port.target}
        else:
            numbers = set[int]().union(*for_each(db, _target_numbers, target_parts(db, service, port), port))
        for number in sorted(numbers - PROXY_OWN):
            found[number] = (*found.get(number, ()), port)
    return found


@query
def _listed_in(db: Database, imported: NamespaceImport) -> dict[int, list[tuple[Service, Protocol]]]:
    found = defaultdict[int, list[tuple[Service, Protocol]]](list)
    for service in services_in(db, imported):
        for number, ports in _listed_ports(db, service).items():
            found[number] += dict.fromkeys([(service, port.protocol) for port in ports])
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
def imports_by_pod_port(db: Database, scope: Scope, egress: EgressListener) -> dict[int, dict[str, NamespaceImport]]:
    return group_by_port(db, scope, egress, _listed_in)


@query
def _meshed_in(db: Database, part: Part[Pod] | Part[Backend], port: ServicePort, number: int) -> list[str]:
    pods = (pod for pod, target in targets_in(part, port) if target == number)
    return [address for pod in pods if accepts_mutual_tls(db, pod, number) for address in pod.addresses]


@query
def _meshed_behind(db: Database, service: Service, number: int) -> frozenset[str]:
    ports = _listed_ports(db, service).get(number, ())
    lists = (for_each(db, _meshed_in, target_parts(db, service, port), port, number) for port in ports)
    return frozenset[str]().union(*itertools.chain(*lists))


@query
def meshed_addresses(db: Database, imported: NamespaceImport, number: int, with_http: bool) -> list[str]:
    """Of each pod that takes mutual TLS on the port. Those that declare it as HTTP may be left out."""
    listed = _listed_in(db, imported).get(number, ())
    services = (service for service, protocol in listed if with_http or not protocol.is_http)
    return sorted(set[str]().union(*(_meshed_behind(db, service, number) for service in services)))
