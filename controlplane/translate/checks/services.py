"""Services, ServiceEntries and WorkloadEntries: the hosts and addresses that two claim, and what selectors pick."""

from collections.abc import Iterator

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.service_entry import ServiceEntry, WorkloadEntry
from controlplane.config.keys import SERVICE
from controlplane.config.kubernetes.service import Protocol, Resolution, Service
from controlplane.config.meta import Visibility, oldest_first
from controlplane.incremental import Database, Index
from controlplane.translate.checks import hints
from controlplane.translate.checks.references import any_of, check_selector, home_scope
from controlplane.translate.registry.endpoints import can_reach
from controlplane.translate.registry.services import address_owner, can_merge, clients_pick_endpoint, definitions
from controlplane.translate.registry.workloads import services_selecting, sidecar_for
from controlplane.translate.tables import SERVICE_ENTRIES, mesh_outbound_policy


def _sockets(entry: ServiceEntry) -> Iterator[tuple[str, int]]:
    """The addresses and ports on which nothing in a connection says which host it is for. No address is any."""
    for service in entry.services[:1]:
        for port in service.ports:
            if port.protocol is Protocol.TCP:
                yield from ((address, port.number) for address in (service.addresses + service.subnets or ("",)))
            elif not port.protocol.is_http:
                yield from ((address, port.number) for address in service.addresses)


_BY_SOCKET = Index(SERVICE_ENTRIES, lambda entry: [(socket, entry.services[0]) for socket in _sockets(entry)])


def check_service(db: Database, service: Service, report: Report) -> None:
    for address in service.addresses:
        if (owner := address_owner(db, address)) and owner != service:
            report.add(
                Code.CONFLICT,
                ("spec", "clusterIP"),
                f"{address} belongs to {owner.meta.key}",
                "give each Service its own",
            )
    for port in service.ports:
        path = ("spec", "ports", port.position)
        if port.protocol.is_opaque and not service.addresses and not clients_pick_endpoint(service):
            message = "TCP is routed by address, and the Service has none"
            report.add(Code.NO_EFFECT, path, message, "set spec.clusterIP")


def _adds_to(service: Service, other: Service) -> bool:
    known = {(port.number, port.target, port.protocol) for port in other.ports}
    has_more = any((port.number, port.target, port.protocol) not in known for port in service.ports)
    return has_more or service.resolution != other.resolution


def _definition(service: Service, number: int) -> object:
    port = service.port(number)
    return port and (port.protocol, port.target, service.resolution)


def _check_host(db: Database, service: Service, report: Report) -> None:
    namespace, host, path = home_scope(service.meta, service.visibility).namespace, service.host, ("spec", "hosts")
    everyone = definitions(db, host)
    older = [other for other in everyone[: everyone.index(service)] if other.visibility.includes(namespace)]
    rivals = [other for other in older if not other.is_entry or other.meta.namespace == service.meta.namespace]
    first = next(iter(rivals), None)
    if first and can_merge(first, service):
        for port in service.ports:
            owner = next((rival for rival in rivals if rival.port(port.number)), service)
            if _definition(owner, port.number) != _definition(service, port.number):
                message = f"{owner.meta.key} defines port {port.number} of {host} differently, and is used instead"
                hint = "give the port the same protocol, targetPort and resolution in both, or remove it from one"
                report.add(Code.CONFLICT, ("spec", "ports", port.position), message, hint)
    elif first:
        hint = "remove the host, and change the Service instead"
        report.add(Code.CONFLICT, path, f"{first.meta.key} also defines {host}, and is used instead", hint)
    elif older and older[0].visibility == service.visibility == Visibility() and _adds_to(service, older[0]):
        message = f"{older[0].meta.key} defines {host} differently, and is used outside {namespace}"
        report.add(Code.CONFLICT, path, message, "set exportTo to . in both")


def _is_known_in(db: Database, namespace: str, service: Service) -> bool:
    default = sidecar_for(db, namespace, frozenset())
    imports = [egress.imports.seen_from(namespace) for egress in default.egress or ()] if default else []
    is_imported = not imports or any(imported.has_service(service.meta.namespace, service.host) for imported in imports)
    return is_imported and service.visibility.includes(namespace)


def _check_sockets(db: Database, entry: ServiceEntry, report: Report) -> None:
    for address, port in _sockets(entry):
        own = entry.services[0]
        namespace = home_scope(own.meta, own.visibility).namespace
        where = f"port {port} of {address or 'every address'}"
        path, hint = ("spec", "addresses" if address else "ports"), "give each host an address of its own"
        owner = address_owner(db, address)
        rivals = [*([owner] if owner and owner.port(port) else []), *oldest_first(db.find(_BY_SOCKET, (address, port)))]
        first = next((rival for rival in rivals if _is_known_in(db, namespace, rival)), own)
        both_pass_on = first.resolution is own.resolution is Resolution.NONE
        if rivals.index(first) < rivals.index(own) and first.host != own.host and not both_pass_on:
            report.add(Code.CONFLICT, path, f"{first.meta.key} takes the connections to {where}", hint)
        looks_up_hosts = entry.workloads is None and own.resolution in (Resolution.DNS, Resolution.DNS_ROUND_ROBIN)
        if looks_up_hosts and len(entry.services) > 1:
            report.add(Code.CONFLICT, path, f"all connections to {where} go to one of the hosts", hint)


def _check_addresses(db: Database, service: Service, report: Report) -> None:
    """With no address, nothing tells a TCP connection to the host from any other to the same port."""
    if service.addresses or service.subnets or service.visibility.namespaces == frozenset():
        return
    for port in (port for port in service.ports if port.protocol in (Protocol.TCP, Protocol.DETECTED)):
        what = "connection" if port.protocol is Protocol.TCP else "connection that is not HTTP"
        start = f"the entry has no address, so every {what} to port {port.number} outside the mesh"
        if service.resolution is not Resolution.NONE:
            message = f"{start} is sent to {service.host}"
        elif not mesh_outbound_policy(db).allows_any:
            message = f"{start} is let out, in spite of REGISTRY_ONLY"
        else:
            continue
        hint = "list the host's addresses under addresses, or name the protocol if it is HTTP or TLS"
        report.add(Code.NO_ADDRESS, ("spec", "ports", port.position), message, hint)


def check_service_entry(db: Database, entry: ServiceEntry, report: Report) -> None:
    check_selector(db, entry.selector, ("spec", "workloadSelector"), report)
    for service in entry.services:
        _check_host(db, service, report)
    _check_sockets(db, entry, report)
    if entry.services and not any(found.code is Code.CONFLICT for found in report.diagnostics):
        _check_addresses(db, entry.services[0], report)


def check_workload_entry(db: Database, entry: WorkloadEntry, report: Report) -> None:
    namespace = entry.key.namespace
    services, absent = services_selecting(db, namespace, entry.labels), [any_of(SERVICE, namespace)]
    if not services:
        message = f"no Service or ServiceEntry in {namespace} selects these labels"
        report.add(
            Code.NO_EFFECT,
            ("spec", "labels"),
            message,
            "give it the labels in a Service's selector or a ServiceEntry's workloadSelector",
            absent,
        )
    elif not any(can_reach(service, entry) for service in services):
        message = f"{services[0].meta.key} cannot reach this address with its resolution"
        report.add(Code.NO_EFFECT, ("spec", "address"), message, "a name needs a ServiceEntry with the resolution DNS")
    names = {name for service in services for port in service.ports for name in (port.name, port.target)}
    for name, _ in entry.ports:
        if services and name not in names:
            message = f"nothing that selects this has a port named {name}"
            known = (other for other in names if other and isinstance(other, str))
            hint = hints.choices(name, known, "the ports are named", "use the name that the Service gives the port")
            report.add(Code.MISSING_PORT, ("spec", "ports", name), message, hint, absent)
